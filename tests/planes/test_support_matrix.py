"""The support matrix machine, against its certificate in NumPy and against a conic solver."""

import warnings

import numpy as np
import pytest
from helpers.dirty import dirt, soiled
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import conic
from reference.support_matrix import dual, primal, shrink
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GridSearchCV

from widemargin import SVC, PathSearchCV, SupportMatrixClassifier
from widemargin._base.paths import Training
from widemargin._core import runtime


def problem(seed, n_samples=60, shape=(6, 5)):
    """Noisy labels from a weight matrix of rank 2, with both classes present."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_samples, *shape))
    truth = rng.normal(size=(shape[0], 2)) @ rng.normal(size=(2, shape[1]))
    scores = np.sum(X * truth, axis=(1, 2)) + rng.normal(size=n_samples)
    return X, np.where(scores > np.quantile(scores, 0.4), 1.0, -1.0)


def assert_honest(model, X, signs, weights=1.0):
    """The reported objective is the model's, and the reported gap is at least the true one."""
    fixed = X, signs, model.C * weights, model.nuclear
    upper = primal(*fixed, model.coef_[0], model.intercept_[0])
    lower = dual(*fixed, model.dual_coef_[0])
    assert model.objective_[0] == pytest.approx(upper, rel=1e-2 * model.tol)
    assert 1 - max(lower, 0) / upper <= model.kkt_violation_[0] + 1e-2 * model.tol


@given(
    seed=st.integers(0, 2**32 - 1),
    n_samples=st.integers(2, 120),
    shape=st.tuples(st.integers(1, 14), st.integers(1, 14)),
    C=st.sampled_from([0.01, 1, 100]),
    nuclear=st.sampled_from([0, 0.01, 1, 30]),
    tol=st.sampled_from([1e-3, 1e-6]),
)
def test_fits_are_certified(simd, seed, n_samples, shape, C, nuclear, tol):
    X, signs = problem(seed, n_samples, shape)
    weights = np.random.default_rng(seed).uniform(0.5, 2, n_samples)
    model = SupportMatrixClassifier(C=C, nuclear=nuclear, tol=tol).fit(X, signs, weights)
    assert model.kkt_violation_[0] <= tol
    assert_honest(model, X, signs, weights)


@settings(max_examples=25)
@given(seed=st.integers(0, 2**32 - 1), kinds=dirt, n_samples=st.sampled_from([15, 80]))
def test_dirty_fits_are_certified_or_warn(simd, seed, kinds, n_samples):
    X, signs = problem(seed, n_samples)
    X = soiled(np.random.default_rng(seed), X, kinds, np.float32).astype(np.float64)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = SupportMatrixClassifier().fit(X, signs)
    assert bool(caught) == (model.kkt_violation_[0] > model.tol)
    if not caught:
        assert_honest(model, X, signs)


@pytest.mark.parametrize("n_samples", [12, 70])
@pytest.mark.parametrize("C, nuclear", [(1, 1), (0.1, 0.5), (10, 40)])
def test_the_optimum_is_a_conic_solvers(n_samples, C, nuclear):
    X, signs = problem(0, n_samples)
    W, _, objective = conic.support_matrix(X, signs, C, nuclear)
    model = SupportMatrixClassifier(C=C, nuclear=nuclear).fit(X, signs)
    assert objective * (1 - 1e-8) <= model.objective_[0] <= objective * (1 + model.tol)
    model.set_params(tol=1e-9).fit(X, signs)
    assert_allclose(model.coef_[0], W, atol=1e-4)
    terms = np.tensordot(model.dual_coef_[0], X, 1)
    assert_allclose(model.coef_[0], shrink(terms, nuclear), atol=1e-3)
    assert model.rank_ == np.linalg.matrix_rank(W, 1e-6)


def test_the_rank_falls_from_the_linear_svms_to_zero():
    X, signs = problem(1, 150, (20, 24))
    models = [SupportMatrixClassifier(C=0.1, nuclear=t).fit(X, signs) for t in (0, 0.3, 3, 100)]
    ranks = [int(model.rank_[0]) for model in models]
    assert ranks[0] == 20 > ranks[1] > ranks[2] > ranks[3] == 0
    assert_array_equal(models[-1].predict(X), 1)  # the larger class
    linear = SVC(kernel="linear", C=0.1, tol=1e-8).fit(X.reshape(len(X), -1), signs)
    assert_allclose(
        models[0].set_params(tol=1e-9).fit(X, signs).coef_.ravel(), linear.coef_[0], atol=1e-5
    )


def test_a_hard_margin_is_met_or_warned_of():
    X, signs = problem(2, 25)
    model = SupportMatrixClassifier(C=np.inf).fit(X, signs)
    assert (signs * model.decision_function(X)).min() >= 1
    assert_honest(model, X, signs)
    with pytest.warns(ConvergenceWarning, match="finite C"):
        model.fit(np.r_[X, X], np.r_[signs, -signs])


def test_a_huge_column_is_certified_at_full_rank():
    X, signs = problem(3, 80)
    X[:, 2, 3] = 1.7e9 + 1e8 * np.random.default_rng(0).random(len(X))
    with runtime.recording_routes() as routes:
        model = SupportMatrixClassifier(nuclear=10).fit(X, signs)
    assert "support matrix/full rank" in routes
    assert_honest(model, X, signs)


def test_a_wide_problem_with_missing_codes_is_certified():
    with runtime.recording_routes() as routes:
        for seed in range(12):
            X, signs = problem(seed, 15)
            X.flat[np.random.default_rng(seed).choice(X.size, 3, replace=False)] = 1e9
            assert_honest(SupportMatrixClassifier().fit(X, signs), X, signs)
    assert "support matrix/again outside the span" in routes


@pytest.mark.parametrize("is_timestamp", [True, False])
def test_an_entry_beyond_float64s_reach_gets_the_optimum_of_a_smaller_one(is_timestamp):
    X, signs = problem(3, 200)
    draws = np.random.default_rng(0).random(len(X))
    pattern = 17 + draws if is_timestamp else 1e3 * (draws < 0.2)
    X[:, 2, 3] = 1e3 * pattern
    expected = SupportMatrixClassifier().fit(X, signs).objective_
    X[:, 2, 3] = 1e17 * pattern
    with pytest.warns(ConvergenceWarning), runtime.recording_routes() as routes:
        model = SupportMatrixClassifier().fit(X, signs)
    assert "support matrix/huge entries scaled" in routes
    assert_allclose(model.objective_, expected, rtol=2 * model.tol)
    assert_honest(model, X, signs)


@pytest.mark.parametrize("n_samples", [15, 90])
@pytest.mark.parametrize("harmless", [False, True])
def test_a_fill_value_leaves_the_model_of_the_other_rows(n_samples, harmless):
    X, signs = problem(1, n_samples)
    expected = SupportMatrixClassifier().fit(X[1:], signs[1:])
    X[0, 1, 2] = 1e37 * signs[0] * np.sign(expected.coef_[0, 1, 2]) * (1 if harmless else -1)
    with warnings.catch_warnings(record=True) as caught, runtime.recording_routes() as routes:
        warnings.simplefilter("always")
        model = SupportMatrixClassifier().fit(X, signs)
    assert ["fill values" in str(each.message) for each in caught] == [True] * (not harmless)
    assert harmless or "support matrix/without outliers" in routes
    assert_allclose(model.coef_, expected.coef_, atol=0.02)
    assert_honest(model, X, signs)


def test_a_fill_value_among_mostly_blank_samples():
    X, signs = problem(1, 90)
    X[40:] = 0
    expected = SupportMatrixClassifier().fit(X[1:], signs[1:])
    X[0, 1, 2] = -1e37 * signs[0] * np.sign(expected.coef_[0, 1, 2])
    with pytest.warns(ConvergenceWarning, match="fill values"):
        model = SupportMatrixClassifier().fit(X, signs)
    assert_allclose(model.coef_, expected.coef_, atol=0.02)


@pytest.mark.parametrize("n_samples, shape", [(40, (9, 12)), (90, (9, 10)), (200, (6, 5))])
@pytest.mark.parametrize("scale", [1, 1e6])
def test_wide_problems_step_through_their_products(simd, n_samples, shape, scale):
    X, signs = problem(7, n_samples, shape)
    X[:, 0, 0] *= scale
    with runtime.recording_routes() as routes:
        model = SupportMatrixClassifier().fit(X, signs)
    if scale == 1:
        assert ("support matrix/step through products" in routes) == (n_samples < 200)
    assert_honest(model, X, signs)


def test_few_support_vectors_among_many_rows_are_solved_on_working_sets(simd):
    with runtime.recording_routes() as routes:
        for seed, C, nuclear in [(0, 1, 1), (1, 1, 100), (2, 100, 3000)]:
            X, signs = problem(seed, 900)
            model = SupportMatrixClassifier(C=C, nuclear=nuclear).fit(X, signs)
            assert_honest(model, X, signs)
    assert {"support matrix/working set", "support matrix/working set too small"} <= routes


@pytest.mark.parametrize("max_iter", [0, 1, 4])
def test_a_stopped_fit_reports_its_true_gap(max_iter):
    X, signs = problem(4)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = SupportMatrixClassifier(max_iter=max_iter).fit(X, signs)
    assert model.n_iter_ == max_iter
    assert max_iter == 0 or model.score(X, signs) > 0.9
    assert_honest(model, X, signs)


def test_every_model_of_a_path_is_certified():
    X, signs = problem(5)
    wanted = [(C, t) for t in (0, 0.5, 2, 1e4) for C in (0.001, 1, 3)]
    models = [SupportMatrixClassifier(C=C, nuclear=t) for C, t in wanted]
    fold = Training(X, signs, None, np.arange(len(X)), lambda: 1)
    with runtime.recording_routes() as routes:
        path = [fitted.model for fitted in SupportMatrixClassifier._fit_path(models, fold)]
    assert "support matrix/resumed" in routes
    assert [(model.C, model.nuclear) for model in path] == wanted
    for model in path:
        assert_honest(model, X, signs)


def test_a_search_scores_as_a_grid_search_does():
    X, signs = problem(6)
    model, grid = SupportMatrixClassifier(tol=1e-8), {"C": [1, 0.1], "nuclear": [0.3, 0, 1]}
    ours, theirs = (
        search(model, grid, cv=2).fit(X, signs) for search in (PathSearchCV, GridSearchCV)
    )
    assert_array_equal(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])


@pytest.mark.parametrize("nuclear", [-1, np.inf, np.nan, "auto"])
def test_nuclear_is_checked(nuclear):
    with pytest.raises(ValueError, match="nuclear"):
        SupportMatrixClassifier(nuclear=nuclear).fit(*problem(0))
