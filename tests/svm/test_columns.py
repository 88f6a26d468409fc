"""A y of several columns: each gets the machine of its own fit."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.dirty import soiled
from helpers.machines import assert_identical, blobs, scores_of
from reference.kernels import dense
from sklearn import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV

from widemargin import SVC, SVR, NuSVC, NuSVR, PathSearchCV, io, load, plot, save
from widemargin._core import runtime

TOL = 1e-6


def problem(machine, n_samples=200, n_features=5, n_columns=3):
    X, random = blobs(n_samples, n_features)[0], np.random.default_rng(1)
    Y = X @ random.normal(size=(n_features, n_columns)) / np.sqrt(n_features)
    Y += 0.3 * random.normal(size=Y.shape)
    thresholds = np.quantile(Y, np.linspace(0.5, 0.8, n_columns), axis=0).diagonal()
    return X, (thresholds < Y).astype(int) if machine is SVC else Y


def assert_as_own_fits(model, X, Y, weights=None, units=1.0):
    scores = scores_of(model, X)
    assert scores.shape == Y.shape
    assert dense(model.dual_coef_).shape == (Y.shape[1], len(model.support_))
    for m, unit in enumerate(np.broadcast_to(units, Y.shape[1])):
        own = clone(model).fit(X, Y[:, m], weights)
        np.testing.assert_allclose(scores[:, m], scores_of(own, X), atol=30 * model.tol * unit)
        assert model.kkt_violation_[m] <= 1.1 * model.tol * unit


@pytest.mark.parametrize("machine", [SVC, SVR])
@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly", "precomputed", rbf_kernel])
@pytest.mark.parametrize("n_samples", [60, 300])
def test_each_column_equals_its_own_fit(machine, kernel, n_samples):
    X, Y = problem(machine, n_samples)
    X = rbf_kernel(X) if kernel == "precomputed" else X
    weights = np.random.default_rng(0).integers(0, 3, n_samples) * 0.7
    options = {"class_weight": "balanced"} if machine is SVC else {"quantile": 0.3}
    model = machine(kernel=kernel, tol=TOL, **options).fit(X, Y, weights)
    assert_as_own_fits(model, X, Y, weights)


@pytest.mark.parametrize("machine", [SVC, SVR])
@pytest.mark.parametrize(("n_columns", "shared"), [(3, False), (8, True)])
@pytest.mark.parametrize("kind", ["fill value", "offset", "duplicates"])
def test_many_columns_share_one_kernel_matrix(machine, n_columns, shared, kind):
    X, Y = problem(machine, 200, 120, n_columns)
    X = soiled(np.random.default_rng(0), X, [kind])
    with runtime.recording_routes() as taken:
        model = machine(gamma=0.01, tol=TOL, n_jobs=2).fit(X, Y)
    assert ("targets/one float64 matrix" in taken) == shared
    assert_as_own_fits(model, X, Y)
    assert_identical(model, clone(model).set_params(n_jobs=1).fit(X, Y))


@pytest.mark.parametrize(
    ("machine", "options"), [(SVC, {"class_weight": {0: 1, 1: 3}}), (SVR, {"quantile": 0.8})]
)
def test_large_sparse_linear_columns_go_to_coordinate_descent(machine, options):
    random = np.random.default_rng(0)
    X = sp.random_array((2500, 3000), density=0.005, random_state=random, format="csr")
    Y = X @ random.normal(size=(3000, 2))
    Y = (Y > 0).astype(int) if machine is SVC else Y
    with runtime.recording_routes() as taken:
        model = machine(kernel="linear", C=0.1, **options).fit(X, Y)
    assert "large linear/descent" in taken
    assert "large linear/descent then others" not in taken
    exact = machine(kernel="precomputed", C=0.1, **options).fit((X @ X.T).toarray(), Y)
    np.testing.assert_allclose(model.objective_, exact.objective_, rtol=1e-4)
    assert_as_own_fits(model, X, Y)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_each_target_has_the_tolerance_of_its_own_scale(kernel, layout):
    X, Y = problem(SVR, n_columns=4)
    X, sizes = layout(X * (X > 0.8)), np.array([1e-9, 1e3, 1e-4, 1e-9])
    model = SVR(kernel=kernel, epsilon=0, C=1e-3, warm_start=True, tol=1e-5)
    with runtime.recording_routes() as taken:
        model.fit(X, Y * sizes).fit(X, Y * sizes)
    assert "targets/by scale" in taken
    assert_as_own_fits(model, X, Y * sizes, units=np.minimum((Y * sizes).std(axis=0), 1))


def test_a_path_judges_each_target_by_its_own_tolerance():
    # At this C, the scores of the large target span only a few times its own tolerance.
    X, Y = problem(SVR, n_columns=2)
    search = PathSearchCV(SVR(epsilon=0), {"C": [2e-4, 4e-4]}, cv=2, refit=False)
    with runtime.recording_routes() as taken:
        search.fit(X, Y * [1e-4, 1])
    assert "search start/warm" not in taken
    assert "search start/unsettled" in taken


def test_shuffles_of_few_long_rows():
    X, y = blobs(100, 4000, 2)
    Y = np.random.default_rng(0).permuted(np.tile(y, (16, 1)), axis=1).T
    with runtime.recording_routes() as taken:
        model = SVC(kernel="linear", tol=TOL).fit(X, Y)
    assert {"solver/cache", "weights/dense product"} <= set(taken)
    assert_as_own_fits(model, X, Y)


def test_a_fill_value_among_the_targets_of_a_linear_fit():
    X, Y = problem(SVR)
    Y[0, 1], Y[1, 2] = 1e20, -1e20
    assert_as_own_fits(SVR(kernel="linear", quantile=0.7, tol=TOL).fit(X, Y), X, Y)


@pytest.mark.parametrize("n_columns", [2, 4])
def test_labels_and_probabilities(n_columns):
    X, Y = problem(SVC, n_columns=n_columns)
    model = SVC(probability=True, random_state=0).fit(X, sp.csr_array(Y))
    assert model.classes_.tolist() == list(range(n_columns))
    np.testing.assert_array_equal(model.predict(X), model.decision_function(X) > 0)
    for column, found in zip(Y.T, model.predict_proba(X).T, strict=True):
        own = clone(model).fit(X, column).predict_proba(X)[:, 1]
        assert log_loss(column, found) == pytest.approx(log_loss(column, own), abs=0.03)
    assert model.fit(X, Y[:, 0]).predict(X).shape == (len(X),)


def test_a_constant_label_gets_a_constant_machine():
    X, Y = problem(SVC)
    Y[:, 0], Y[:, 2] = 0, 1
    model = SVC(probability=True).fit(X, Y)
    assert (model.decision_function(X)[:, ::2] == [-1, 1]).all()
    np.testing.assert_allclose(model.predict_proba(X)[:, ::2], Y[:, ::2], atol=1e-12)
    with pytest.raises(ValueError, match="both a 0 and a 1"):
        model.fit(X, Y[:, ::2])


@pytest.mark.parametrize("machine", [SVC, SVR])
def test_a_warm_start_follows_moved_rows_and_changed_columns(machine):
    X, Y = problem(machine, 2100)
    model = machine(gamma=0.2, warm_start=True).fit(X, Y)
    cold = model.n_iter_.sum()
    assert model.fit(X[:4:-1], Y[:4:-1]).n_iter_.sum() < cold / 2
    assert_as_own_fits(model.fit(X, Y[:, ::-1]), X, Y[:, ::-1])


@pytest.mark.parametrize("machine", [SVC, SVR])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_a_stopped_fit_is_a_good_model(machine, kernel):
    X, Y = problem(machine, 6000)
    if machine is SVC:
        Y[:, 2] = np.arange(len(Y)) == 7  # a label that the samples lack
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = machine(kernel=kernel, max_time=0).fit(X, Y)
    assert model.score(X, Y) > 0.6


@pytest.mark.parametrize("machine", [SVC, SVR])
@pytest.mark.parametrize("n_features", [5, 110])
def test_a_search_scores_as_a_grid_search(machine, n_features):
    X, Y = problem(machine, n_features=n_features)
    if machine is SVC:
        Y[:, 0] = np.arange(len(Y)) < 9  # constant in the first fold
    options = {"class_weight": "balanced"} if machine is SVC else {"quantile": 0.8}
    model, grid = machine(gamma=1 / n_features, tol=TOL, **options), {"C": [0.1, 1, 30, 100]}
    found, expected = (
        search(model, grid, cv=3).fit(X, Y).cv_results_["mean_test_score"]
        for search in (PathSearchCV, GridSearchCV)
    )
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("machine", [SVC, SVR])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_saving_editing_and_exporting(machine, kernel, tmp_path):
    X, Y = problem(machine, n_columns=2)
    model = machine(kernel=kernel).fit(X, Y)
    scores = scores_of(model, X)
    save(model, tmp_path / "model")
    for again in (load(tmp_path / "model"), pickle.loads(pickle.dumps(model)), copy.copy(model)):
        np.testing.assert_array_equal(again.predict(X), model.predict(X))
    model.dual_coef_[1] *= 2
    model.intercept_[1] *= 2
    np.testing.assert_allclose(scores_of(model, X), scores * [1, 2], atol=1e-8)
    with pytest.raises(ValueError, match=r"scikit-learn has no .* several columns"):
        io.to_sklearn(model)
    with pytest.raises(ValueError, match=r"LIBSVM has no .* several columns"):
        io.write_libsvm_model(model, tmp_path / "libsvm")


@pytest.mark.parametrize(
    ("machine", "draw", "n_features"),
    [(SVC, plot.decision_regions, 2), (SVR, plot.regression_tube, 1)],
)
def test_a_plot_needs_one_column(machine, draw, n_features):
    X, Y = problem(machine, n_features=n_features)
    with pytest.raises(ValueError, match="predict one column"):
        draw(machine().fit(X, Y), X, Y[:, 0], resolution=5)


def test_columns_that_cannot_be_fitted_are_explained():
    X, Y = problem(SVC)
    with pytest.raises(ValueError, match="indicator matrix"):
        SVC().fit(X, 2 * Y)
    for machine in (NuSVC, NuSVR):
        with pytest.raises(ValueError, match="1d array"):
            machine().fit(X, Y)
    with pytest.warns(UserWarning, match="in column 1 of y"):
        SVR().fit(X, Y * [1, 0.1, 1])
