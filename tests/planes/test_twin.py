"""TwinSVC and SVDTwinSVC reach the optimum, and say so truthfully."""

import itertools
import pickle
import tracemalloc
import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.machines import blobs
from helpers.strategies import edge_sizes, seeds
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import conic
from reference import linear as reference
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_digits, load_wine, make_circles
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import scale

from widemargin import MultiRankTwinSVC, PathSearchCV, SVDTwinSVC, TwinSVC, load, save
from widemargin._core.runtime import recording_routes
from widemargin._svd.spectra import Spectra

DECADES = [1e-7, 1e-3, 1, 1e3, 1e7]


def two_classes(seed, n, d):
    rng = np.random.default_rng(seed)
    y = np.arange(n) % 2
    return rng.normal(size=(n, d)) + y[:, None] * rng.normal(size=d), y


def digits(first, second, count):
    """Raw images, with blank borders that make each class's rows rank-deficient."""
    data = load_digits()
    chosen = np.flatnonzero(np.isin(data.target, [first, second]))[:count]
    return data.images[chosen] * 16, 1 * (data.target[chosen] == second)


def flat(images, y):
    return images.reshape(len(y), -1), y


def spectra(images):
    return np.linalg.svd(images, compute_uv=False)


def collapses(model, *data):
    """Fit, and return whether that warned of two flat planes. Any other warning is an error."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Both planes collapsed.*Lower C", ConvergenceWarning)
        model.fit(*data)
    return bool(caught)


def overlapping(n_classes=2):
    """Classes that a feature hardly tells apart, as flat 2 x 3 matrices. Class 1 is largest."""
    rng = np.random.default_rng(0)
    y = rng.choice(np.r_[np.repeat(np.arange(n_classes), 3), 1], 300 * n_classes)
    return rng.normal(size=(len(y), 6)) + 0.1 * y[:, None], y


def objective(model, X, y, c, rank=None):
    plane = model.coef_[c], model.intercept_[c]
    return reference.twin_objective(X[y == c], X[y != c], *plane, model.C, model.ridge, rank)


@given(seed=seeds, n=edge_sizes(65, 4), d=edge_sizes(65), C=st.sampled_from([0.01, 1, 100]))
def test_planes_match_the_reference(simd, seed, n, d, C):
    X, y = two_classes(seed, n, d)
    costs, ridges = (C, 3 * C), (0.5, 2.0)
    model = TwinSVC(C=costs, ridge=ridges, tol=1e-8)
    assert collapses(model, X, y) == (not model.coef_.any())
    for c in (0, 1):
        w, b, best = reference.twin_plane(X[y == c], X[y != c], costs[c], ridges[c])
        assert_allclose(np.r_[model.coef_[c], model.intercept_[c]], np.r_[w, b], atol=1e-5)
        assert model.objective_[c] == pytest.approx(best, rel=1e-7)


@pytest.mark.parametrize("C", [0.01, 1, 1e3, np.inf])
def test_the_certificate_can_be_recomputed_from_the_dual(C):
    X, y = load_breast_cancer(return_X_y=True)
    model = TwinSVC(C=C).fit(X, y)
    rows = np.c_[X, np.ones(len(X))]
    for c in (0, 1):
        H, G, alpha = rows[y == c], rows[y != c], model.dual_coef_[c, y != c]
        assert not model.dual_coef_[c, y == c].any()
        assert ((alpha >= 0) & (alpha <= C)).all()
        z = -np.linalg.solve(H.T @ H + np.eye(31), G.T @ alpha)
        assert_allclose(rows @ z, X @ model.coef_[c] + model.intercept_[c], atol=1e-4)
        least, most = reference.intercept_interval(1 + G @ z, alpha, 0, C)
        assert max(least, -most) <= 1.1 * model.tol
        assert model.kkt_violation_[c] == pytest.approx(max(least, -most, 0), abs=1e-4)


@pytest.mark.parametrize(
    ("X", "y"),
    [
        flat(*digits(3, 8, 120)),
        flat(*digits(1, 7, 30)),
        [part[::5] for part in load_breast_cancer(return_X_y=True)],
        (scale(load_breast_cancer().data[::5]), load_breast_cancer().target[::5]),
    ],
    ids=["raw pixels", "wide", "raw table", "scaled table"],
)
def test_planes_are_no_worse_than_the_conic_solvers(X, y):
    for C, ridge in itertools.product(DECADES, DECADES):
        model = TwinSVC(C=C, ridge=ridge, tol=1e-7).fit(X, y)
        found = objective(model, X, y, 0)
        assert found <= conic.twin_plane(X[y == 0], X[y == 1], C, ridge)[2] * (1 + 1e-6)
        assert model.objective_[0] == pytest.approx(found, rel=1e-6)


@pytest.mark.parametrize("unit", [1, 1e-3])
@pytest.mark.parametrize("rank", range(1, 9))
def test_svd_planes_are_no_worse_than_the_conic_solvers(rank, unit):
    images, y = digits(1, 4, 90)
    images = images * unit
    values = spectra(images)
    for C, ridge in itertools.product(DECADES, DECADES):
        model = SVDTwinSVC(C=C, ridge=ridge, rank=rank).fit(images, y)
        found = objective(model, values, y, 0, rank)
        best = conic.twin_plane(values[y == 0], values[y == 1], C, ridge, rank)[2]
        assert found <= best * (1 + 1e-5)
        assert model.objective_[0] == pytest.approx(found, rel=1e-5)


@given(seed=seeds, d=edge_sizes(17), rank=st.integers(1, 5), ridge=st.sampled_from([0.1, 10, 1e3]))
def test_the_duality_gap_can_be_recomputed(simd, seed, d, rank, ridge):
    X, y = two_classes(seed, 150, d)
    model = SVDTwinSVC(rank=rank, ridge=ridge).fit(Spectra(X), y)
    rows = np.c_[X, np.ones(len(X))]
    for c in (0, 1):
        alpha, near = model.dual_coef_[c], X[y == c] @ model.coef_[c] + model.intercept_[c]
        *pull, pull_on_b = rows.T @ alpha + rows[y == c].T @ near
        dual_norm = np.sort(np.square(pull))[-rank:].sum() + pull_on_b**2
        bound = alpha.sum() - near @ near / 2 - dual_norm / (2 * ridge)
        primal = objective(model, X, y, c, rank)
        assert -1e-9 <= 1 - bound / primal <= 1.1 * model.tol


@pytest.mark.parametrize("seed", range(30))
def test_rows_graded_by_a_class_of_low_rank(seed):
    """With a tiny ridge, whitening makes some of the other rows millions of times the rest."""
    rng = np.random.default_rng(seed)
    X = np.sort(np.abs(rng.normal(size=(400, 12))) * np.geomspace(1e4, 1, 12))[:, ::-1]
    y = np.arange(400) % 4 > 0
    X = X * (
        np.arange(12) < np.where(y, rng.integers(5, 13, 400), rng.integers(4, 8, 400))[:, None]
    )
    model = SVDTwinSVC(C=10.0 ** rng.integers(-5, 8), ridge=1e-7, rank=seed % 4 + 1).fit(
        Spectra(X), y
    )
    assert model.kkt_violation_.max() <= model.tol


@pytest.mark.parametrize("rank", [1, 2, 4, 8])
@pytest.mark.parametrize("ridge", [1e-3, 1, 1e4])
def test_the_svd_machine_is_never_worse_than_alternation(rank, ridge):
    images, y = digits(2, 5, 200)
    diagonals = spectra(images)[:, None, :] * np.eye(8)
    exact = SVDTwinSVC(rank=rank, ridge=ridge, tol=1e-8).fit(images, y)
    alternated = MultiRankTwinSVC(rank=rank, ridge=ridge, tol=1e-6).fit(diagonals, y)
    assert (exact.objective_ <= alternated.objective_ * (1 + 1e-7)).all()


@pytest.mark.parametrize("normalize", [False, True])
def test_scores_are_differences_of_distances(normalize):
    images, y = digits(2, 5, 100)
    twin = TwinSVC(normalize_distance=normalize).fit(*flat(images, y))
    svd = SVDTwinSVC(5, ridge=1e3, normalize_distance=normalize).fit(images, y)
    assert (twin.coef_.shape, svd.coef_.shape) == ((2, 64), (2, 5))
    for model, X, features, rank in [
        (twin, flat(images, y)[0], flat(images, y)[0], 64),
        (svd, images, spectra(images)[:, :5], 2),
    ]:
        distances = np.abs(features @ model.coef_.T + model.intercept_)
        if normalize:
            distances /= np.sqrt([reference.k_support_squared(w, rank) for w in model.coef_])
        assert_allclose(model.decision_function(X), distances @ [1, -1], atol=1e-7)
        assert_array_equal(model.predict(X), distances.argmin(axis=1))


def test_the_svd_machine_takes_matrices_of_any_size_and_ignores_their_order():
    rng = np.random.default_rng(0)
    y = np.arange(30) % 2
    images = [rng.normal(size=(10 + i % 3, 14 - i % 4)) * (1 + 2 * c) for i, c in enumerate(y)]
    model = SVDTwinSVC().fit(images, y)
    assert model.coef_.shape == (2, 10)
    assert model.score(images, y) == 1
    turned = [image[::-1].T for image in images]
    assert_allclose(model.decision_function(turned), model.decision_function(images), atol=1e-9)
    with pytest.raises(ValueError, match="sample 1"):
        model.predict([images[0], np.ones((3, 20))])


@pytest.mark.parametrize(
    "kernel", [{"kernel": "rbf"}, {"kernel": "poly", "degree": 2, "coef0": 1.0}], ids=str
)
def test_the_kernel_form_is_the_linear_one_on_kernel_values(kernel):
    X, y = make_circles(80, noise=0.15, factor=0.5, random_state=0)
    model = TwinSVC(**kernel, gamma=0.7, ridge=0.1, normalize_distance=True, tol=1e-8).fit(X, y)
    assert not hasattr(model, "coef_")
    assert_array_equal(model.basis_vectors_, X[model.basis_])
    K = pairwise_kernels(
        X, model.basis_vectors_, kernel["kernel"], filter_params=True, gamma=0.7, degree=2, coef0=1
    )
    distances = []
    for c in (0, 1):
        u, b, best = reference.twin_plane(K[y == c], K[y != c], 1, 0.1)
        assert model.objective_[c] == pytest.approx(best, rel=1e-7)
        assert_allclose(model.basis_coef_[c], u, atol=1e-5)
        distances.append(np.abs(K @ u + b) / np.sqrt(u @ K[model.basis_] @ u))
    assert_allclose(model.decision_function(X), distances[0] - distances[1], atol=1e-5)


def test_a_pair_of_classes_is_the_two_class_machine():
    X, y = load_wine(return_X_y=True)
    X = scale(X)
    options = {"kernel": "rbf", "gamma": 0.1, "tol": 1e-8}
    whole, pair = TwinSVC(**options).fit(X, y), TwinSVC(**options).fit(X[y != 1], y[y != 1])
    assert_array_equal(whole.code_[1], [1, 0, -1])
    assert_allclose(whole.objective_[1], pair.objective_[::-1], rtol=1e-7)


def test_a_reduced_basis_bounds_memory_and_covers_a_rare_class():
    X, y = make_circles((20000, 30), noise=0.05, factor=0.3, random_state=0)
    tracemalloc.start()
    model = TwinSVC(kernel="rbf", n_basis=100, class_weight="balanced").fit(X, y)
    predicted = model.predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(np.bincount(y[model.basis_]), [70, 30])
    assert peak < 2 * 8 * len(X) * 100
    assert_array_equal(predicted, y)


def test_changing_the_kernel_leaves_nothing_of_the_last_fit():
    X, y = two_classes(0, 30, 3)
    model = TwinSVC().fit(X, y).set_params(kernel="rbf").fit(X, y)
    assert_array_equal(
        model.decision_function(X), TwinSVC(kernel="rbf").fit(X, y).decision_function(X)
    )
    assert not hasattr(model.set_params(kernel="linear").fit(X, y), "basis_")


@pytest.mark.parametrize(
    "options",
    [{"kernel": "sigmoid"}, {"ridge": 0}, {"ridge": (1, 2, 3)}, {"C": (1, -1)}, {"n_basis": 0}],
    ids=str,
)
def test_bad_parameters_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        TwinSVC(**options).fit(*two_classes(0, 10, 2))


@pytest.mark.parametrize("scheme", ["ovo", "tree"])
@pytest.mark.parametrize("density", [0.1, 0.9])
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_sparse_input_gives_the_dense_model(kernel, density, scheme, tmp_path):
    rng = np.random.default_rng(0)
    y, weights = np.arange(90) % 3, rng.integers(0, 3, 90)
    X = (rng.normal(size=(90, 20)) + y[:, None]) * (rng.random((90, 20)) < density)
    dense = TwinSVC(
        kernel=kernel, n_basis=40, normalize_distance=True, multi_class=scheme, tol=1e-8
    )
    expected = dense.fit(X, y, weights).decision_function(X)
    save(clone(dense).fit(sp.coo_matrix(X), y, weights), tmp_path / "model.wm")
    for model, queries in itertools.product(
        [dense, load(tmp_path / "model.wm")], [X, sp.csr_array(X)]
    ):
        scores = model.decision_function(queries)
        assert_allclose(scores, expected, atol=1e-6)
        assert_array_equal(model.decision_function(queries[7:8]), scores[7:8])


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_very_wide_sparse_input_gives_a_small_model(kernel, tmp_path):
    y = np.arange(200) % 2
    X = sp.csr_array((1.0 + np.arange(200) % 3, (np.arange(200), y * 999_999)))
    model = TwinSVC(kernel=kernel).fit(X, y)
    assert len(pickle.dumps(model)) < 30_000
    save(model, tmp_path / "model.wm")
    assert load(tmp_path / "model.wm").score(X, y) == 1


@pytest.mark.parametrize("shape", [(60, 2000), (600, 80)])
def test_rows_that_stay_sparse_give_the_dense_planes(simd, shape):
    rng = np.random.default_rng(0)
    X = rng.random(shape) * (rng.random(shape) < 0.03)
    X[0], X[1], X[:, 5], y = 0, X[2], 1e4 * rng.random(len(X)), np.arange(len(X)) % 3
    options = {"C": 0.5, "tol": 1e-8, "normalize_distance": True}
    dense, model = TwinSVC(**options).fit(X, y), TwinSVC(**options).fit(sp.csr_array(X), y)
    assert_allclose(model.coef_, dense.coef_, atol=1e-6)
    for queries in (X, sp.csr_array(X)):
        assert_allclose(model.decision_function(queries), dense.decision_function(X), atol=1e-5)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_distances_may_be_normalised_after_the_fit(kernel):
    X, y = make_circles(80, noise=0.15, factor=0.5, random_state=0)
    expected = TwinSVC(kernel=kernel, C=0.1, normalize_distance=True).fit(X, y).decision_function(X)
    model = TwinSVC(kernel=kernel, C=0.1).fit(X, y)
    for each in (pickle.loads(pickle.dumps(model)), model):
        assert_array_equal(each.set_params(normalize_distance=True).decision_function(X), expected)


def test_sparse_planes_of_an_impossible_size_are_refused():
    with pytest.raises(ValueError, match="order 30000"):
        TwinSVC().fit(sp.eye_array(30_000, format="csr"), np.arange(30_000) % 2)


TWINS = [
    TwinSVC(),
    TwinSVC(kernel="rbf", n_basis=10),
    MultiRankTwinSVC(rank=1, matrix_shape=(2, 3)),
    SVDTwinSVC(matrix_shape=(2, 3)),
]


@pytest.mark.parametrize("twin", TWINS, ids=str)
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("tol", [0.1, 1e-3, 1e-9])
@pytest.mark.parametrize("scheme", [None, "ovo", "ovr"])
def test_collapsed_planes_give_the_heavier_class(twin, normalize, tol, scheme):
    X, y = overlapping(3 if scheme else 2)
    model = clone(twin).set_params(C=100, tol=tol, normalize_distance=normalize)
    assert collapses(model.set_params(multi_class=scheme or "ovo"), X, y)
    assert set(model.predict(X)) == set(pickle.loads(pickle.dumps(model)).predict(10 * X)) == {1}
    assert_allclose(model.intercept_, -1, atol=1e-9)
    assert collapses(model, X, y, np.where(y == 0, 2, 1))
    assert set(model.predict(X)) == {0}


@pytest.mark.parametrize("twin", TWINS, ids=str)
def test_where_collapse_begins_does_not_depend_on_tol(twin):
    X, y = overlapping()
    X = X + 0.4 * y[:, None]
    verdicts = [
        [collapses(clone(twin).set_params(C=C, tol=tol), X, y) for C in np.geomspace(0.5, 50, 25)]
        for tol in (1e-2, 1e-8)
    ]
    assert verdicts[0] == verdicts[1] == sorted(verdicts[0])
    assert set(verdicts[0]) == {False, True}


def test_one_flat_plane_leaves_the_decision_to_the_other():
    X, y = overlapping()
    X = X + 0.5 * y[:, None]
    model = TwinSVC(C=(100, 1)).fit(X, y)
    assert not model.coef_[0].any()
    expected = np.abs(X @ model.coef_[1] + model.intercept_[1]) < 1
    assert_array_equal(model.predict(X), expected)
    assert_array_equal(model.set_params(normalize_distance=True).predict(X), expected)
    assert model.score(X, y) > 0.55


def test_an_alternation_leaves_a_flat_first_step():
    """The class shows in one entry, which the first factor mixes with a great deal of noise."""
    rng = np.random.default_rng(0)
    y = np.arange(400) % 2
    X = rng.normal(size=(400, 6, 5)) * [100, 100, 100, 100, 0.1]
    X[:, 3, 4] += 2 * y
    model = MultiRankTwinSVC(rank=1, C=100).fit(X, y)
    assert_array_equal(model.objective_path_[:, 0], 100.5)
    assert model.score(X, y) == 1


def test_searches_agree_over_collapsed_planes():
    grid, (X, y) = {"C": [0.1, 10, 100, 1e4]}, overlapping()
    searches = [search(TwinSVC(), grid, cv=3) for search in (PathSearchCV, GridSearchCV)]
    assert all(collapses(search, X, y) for search in searches)
    assert_allclose(*(search.cv_results_["mean_test_score"] for search in searches))


def test_machines_that_max_time_leaves_no_time_for_compute_no_kernel_values(monkeypatch):
    rows, labels = np.random.default_rng(0).normal(size=(40, 3)), np.arange(40) % 10
    calls, kernel_values = [], TwinSVC._kernel_values
    monkeypatch.setattr(
        TwinSVC, "_kernel_values", lambda *given: calls.append(1) or kernel_values(*given)
    )
    model = TwinSVC(kernel="rbf", C=(1, 2), max_time=0, class_weight={9: 0})
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model.fit(rows, labels)
    assert len(calls) == 1  # the first machine's
    np.testing.assert_array_equal(model.objective_[1], [4, 8])
    np.testing.assert_array_equal(model.kkt_violation_[[1, 8]], [[1, 1], [0, 0]])
    assert 9 not in pickle.loads(pickle.dumps(model)).predict(rows)


def test_kernel_machines_trained_side_by_side_are_the_same():
    X, y = blobs(900, 6, 4)
    with recording_routes() as taken:
        threaded = TwinSVC(kernel="rbf", n_basis=300, n_jobs=3).fit(X, y)
    assert "twin/machines side by side" in taken
    alone = TwinSVC(kernel="rbf", n_basis=300, n_jobs=1).fit(X, y)
    np.testing.assert_array_equal(threaded.basis_coef_, alone.basis_coef_)
    np.testing.assert_array_equal(threaded.intercept_, alone.intercept_)
