"""The multi-rank machines follow the papers' alternation, and descend."""

import numpy as np
import pytest
from helpers.strategies import dtypes, edge_sizes, in_layout, layouts, random_values, seeds
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import linear as reference
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning

from widemargin import MultiRankSVC, MultiRankTwinSVC, TwinSVC
from widemargin._planes.multirank import first_factor

machines = pytest.mark.parametrize("machine", [MultiRankSVC, MultiRankTwinSVC])


def matrices(seed, n, height, width):
    rng = np.random.default_rng(seed)
    y = np.arange(n) % 2
    pattern = rng.normal(size=(height, width)) / np.sqrt(height * width)
    return rng.normal(size=(n, height, width)) + y[:, None, None] * pattern, y


@pytest.fixture(scope="module")
def digits():
    data = load_digits()
    return data.images[:400] * 16, data.target[:400] % 2


@machines
@pytest.mark.filterwarnings("ignore:.*max_iter:sklearn.exceptions.ConvergenceWarning")
@settings(max_examples=12)
@given(seed=seeds, height=edge_sizes(17, 3), width=edge_sizes(17, 3), rank=st.integers(1, 2))
def test_steps_match_the_literal_alternation(simd, machine, seed, height, width, rank):
    X, y = matrices(seed, 30, height, width)
    model = machine(C=0.1, rank=rank, max_iter=3, tol=1e-9).fit(X, y)

    def fit(features):
        if machine is MultiRankSVC:
            return reference.linear_svm(features, 2.0 * y - 1, 0.1)
        return reference.twin_plane(features[y == 0], features[y == 1], 0.1, 1)

    tall = X if width <= height else X.mT
    W, _, path = reference.alternate(tall, first_factor(min(height, width), rank).T, fit, 3)
    found = model.objective_path_[0]  # it ends early where rounding makes a step rise
    assert_allclose(np.pad(found, (0, len(path) - len(found)), "edge"), path, rtol=1e-5)
    assert_allclose(model.coef_[0], W if width <= height else W.T, atol=1e-4)


@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (4, 4), (1, 6)])
def test_full_rank_is_the_linear_machine(shape):
    X, y = matrices(0, 80, *shape)
    rows = X.reshape(80, -1)
    single = MultiRankSVC(rank=99, tol=1e-8).fit(X, y)
    w, b, best = reference.linear_svm(rows, 2.0 * y - 1, 1)
    assert_allclose(single.decision_function(X), rows @ w + b, atol=1e-6)
    assert single.objective_[0] == pytest.approx(best, rel=1e-8)
    options = {"C": (0.1, 0.2), "ridge": (0.3, 4), "normalize_distance": True, "tol": 1e-8}
    twin, linear = MultiRankTwinSVC(rank=99, **options).fit(X, y), TwinSVC(**options).fit(rows, y)
    assert_allclose(twin.coef_.reshape(2, -1), linear.coef_, atol=1e-7)
    assert_allclose(twin.decision_function(X), linear.decision_function(rows), atol=1e-6)


@machines
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("C", [1e-7, 1e-3, 1, 1e4, 1e7])
def test_the_objective_falls_to_that_of_weights_of_the_rank_asked_for(machine, rank, C, digits):
    X, y = digits
    model = machine(rank=rank, C=C).fit(X, y)
    assert (np.diff(model.objective_path_) <= 0).all()
    assert_array_equal(model.objective_path_[:, -1], model.objective_)
    assert (np.linalg.matrix_rank(model.coef_) == rank).all()
    assert (model.kkt_violation_ <= model.tol).all()
    rows, w, b = X.reshape(len(X), -1), model.coef_[0].ravel(), model.intercept_[0]
    if machine is MultiRankSVC:
        found = w @ w / 2 + reference.hinge((2 * y - 1) * (rows @ w + b), C)
    else:
        found = reference.twin_objective(rows[y == 0], rows[y == 1], w, b, C, 1)
    assert model.objective_[0] == pytest.approx(found, rel=1e-6)


@pytest.mark.parametrize("rank", [1, 3])
def test_the_last_step_is_certified(rank, digits):
    X, y = digits[0] / 256, digits[1]
    model = MultiRankSVC(rank=rank, C=10).fit(X, y)
    U, V, dual = model.left_factors_[0], model.right_factors_[0], model.dual_coef_[0]
    features = X @ V if np.allclose(V.T @ V, np.eye(rank)) else X.mT @ U
    features, signs = features.reshape(len(X), -1), 2.0 * y - 1
    scores = features @ (features.T @ dual)
    assert_allclose(scores + model.intercept_, model.decision_function(X), atol=1e-4)
    bounds = np.minimum(10 * signs, 0), np.maximum(10 * signs, 0)
    least, most = reference.intercept_interval(signs - scores, dual, *bounds)
    assert least - most <= 1.1 * model.tol
    assert abs(dual.sum()) < 1e-10


@given(seed=seeds, height=edge_sizes(9), width=edge_sizes(9), dtype=dtypes, layout=layouts)
def test_any_type_and_layout_gives_the_same_bits(simd, seed, height, width, dtype, layout):
    X = random_values(np.random.default_rng(seed), (20, height, width), dtype)
    y = np.arange(20) % 2
    model = MultiRankSVC(C=1e-3).fit(in_layout(X, layout), y)
    assert_array_equal(model.coef_, MultiRankSVC(C=1e-3).fit(X.astype("f8"), y).coef_)


@machines
def test_classes_that_differ_in_one_corner_of_centred_rows_are_found(machine):
    X, y = matrices(0, 60, 6, 6)
    X *= 0.1
    X[y == 1, 5, 4:] += [3, -3]
    assert machine(rank=1).fit(X - X.mean(axis=2, keepdims=True), y).score(X, y) == 1


def test_a_zigzag_is_cut_short():
    """Noise that a plane can nearly interpolate takes the literal alternation hundreds of steps."""
    X, y = matrices(0, 60, 12, 12)
    X *= 100
    model = MultiRankTwinSVC().fit(X, y)
    _, _, literal = reference.alternate(
        X,
        first_factor(12, 2).T,
        lambda features: reference.twin_plane(features[y == 0], features[y == 1], 1, 1),
        model.n_iter_[0],
    )
    assert model.objective_[0] < 0.8 * literal[-1]


def test_hard_margin(digits):
    X, y = digits
    assert MultiRankSVC(C=np.inf).fit(X[:40], y[:40]).score(X[:40], y[:40]) == 1
    with pytest.warns(ConvergenceWarning, match="hard margin"):
        model = MultiRankSVC(C=np.inf, rank=1).fit(X[:, 3:5, 3:5], y)
    assert np.isfinite(model.decision_function(X[:, 3:5, 3:5])).all()


@machines
def test_shapes_are_checked(machine, digits):
    X, y = digits
    rows = X.reshape(len(X), -1)
    model = machine().fit(X, y)
    assert_array_equal(machine(matrix_shape=(8, -1)).fit(rows, y).coef_, model.coef_)
    with pytest.raises(ValueError, match="matrix_shape"):
        machine().fit(rows, y)
    with pytest.raises(ValueError, match="Sample 2"):
        machine().fit([X[0], X[1], X[2, 1:]], y[:3])
    with pytest.raises(ValueError, match="shape"):
        model.predict(X.reshape(-1, 4, 16))


@machines
def test_the_warning_gives_no_gap_that_is_within_the_tolerance(machine, digits):
    with pytest.warns(ConvergenceWarning, match="sub-problems: it reached max_iter"):
        machine(max_iter=1).fit(*digits)
