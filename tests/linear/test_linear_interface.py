"""LinearSVC and LinearSVR as users call them: input, state, limits, and scikit-learn's tools."""

import pickle
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.svm
from helpers.linear_models import FORMS, assert_optimal, documents, targets_for
from helpers.strategies import dtypes, edge_sizes, in_layout, layouts, random_values, seeds
from hypothesis import given
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

import widemargin as wm
from widemargin import LinearSVC, LinearSVR, l1_min_c
from widemargin._core import runtime
from widemargin.io import from_sklearn, to_sklearn

forms = pytest.mark.parametrize("form", FORMS)
IRIS = load_iris(return_X_y=True)


def table(model, n_rows=120, width=6, n_columns=3):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n_rows, width))
    return X, targets_for(model, rng, X, n_columns)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "model",
    [*(make() for make in FORMS.values()), LinearSVC(probability=True, random_state=0)],
    ids=repr,
)
def test_estimator_checks(model):
    excused = {}
    if getattr(model, "probability", False):
        reason = "copies of a row fall in different calibration folds"
        excused = {
            f"check_sample_weight_equivalence_on_{kind}_data": reason
            for kind in ("dense", "sparse")
        }
        excused["check_classifiers_train"] = "the most probable class need not have the top score"
    check_estimator(model, expected_failed_checks=excused)
    check_dataframe_column_names_consistency(type(model).__name__, model)


def test_the_module_has_what_scikit_learns_has():
    assert set(wm.svm.__all__) == set(sklearn.svm.__all__)
    for name in ("LinearSVC", "LinearSVR"):
        theirs, ours = (getattr(module, name)().get_params() for module in (sklearn.svm, wm.svm))
        assert {key for key in theirs if ours[key] != theirs[key]} == {"max_iter"}


@given(seeds, edge_sizes(65), edge_sizes(33), edge_sizes(17), dtypes, layouts, st.booleans())
def test_scores_are_numpys(simd, seed, n_rows, width, n_machines, dtype, layout, sparse):
    rng, model = np.random.default_rng(seed), LinearSVR()
    model.coef_, model.intercept_ = (
        rng.normal(size=(n_machines, width)),
        rng.normal(size=n_machines),
    )
    X = in_layout(random_values(rng, (n_rows, width), dtype), layout)
    expected = X.astype(np.float64) @ model.coef_.T + model.intercept_
    X = sp.csr_array(X) if sparse and dtype not in ("f2", ">f8") else X
    np.testing.assert_allclose(model.predict(X).reshape(n_rows, -1), expected, atol=1e-10)
    np.testing.assert_array_equal(model.predict(X[-1:]), model.predict(X)[-1:])


@given(seeds, st.sampled_from([1, 6, 16_389]), st.sampled_from([1, 5, 16, 17]), dtypes, layouts)
def test_one_machine_scores_narrow_rows_in_place(seed, n_rows, width, dtype, layout):
    rng, model = np.random.default_rng(seed), LinearSVR()
    model.coef_, model.intercept_ = rng.normal(size=width) * (np.arange(width) > 0), [0.5]
    X = in_layout(random_values(rng, (n_rows, width), dtype), layout)
    with runtime.recording_routes() as routes:
        found = model.predict(X)
    assert ("linear scores/in place" in routes) == (width <= 16)
    np.testing.assert_allclose(found, X.astype(np.float64) @ model.coef_ + 0.5, atol=1e-10)
    np.testing.assert_array_equal(model.predict(X[-1:]), found[-1:])
    spoiled = X.astype(np.float32)
    spoiled[-1, 0] = np.inf  # in the column without weight
    with pytest.raises(ValueError, match="infinity"):
        model.predict(spoiled)


@given(seeds, dtypes, layouts, st.sampled_from(list(FORMS)))
def test_any_type_and_layout_gives_the_model_of_its_values(simd, seed, dtype, layout, form):
    rng, model = np.random.default_rng(seed), FORMS[form]()
    X = in_layout(random_values(rng, (70, 11), dtype), layout)
    y = targets_for(model, rng, X.astype(float) - X.astype(float).mean(), 3)
    np.testing.assert_array_equal(model.fit(X, y).coef_, clone(model).fit(X.astype(float), y).coef_)


@pytest.mark.parametrize("form", ["squared hinge", "hinge", "l1"])
def test_sparse_input_in_any_form(form):
    rng, model = np.random.default_rng(0), FORMS[form](C=0.1, tol=1e-10)
    X = sp.csr_array(rng.integers(1, 4, (200, 40)) * (rng.random((200, 40)) < 0.1))
    y = targets_for(model, rng, X, 3)
    expected = clone(model).fit(X.toarray(), y).decision_function(X.toarray())
    wide = X.copy()
    wide.indices, wide.indptr = wide.indices.astype(np.int64), wide.indptr.astype(np.int64)
    backwards = sp.csr_array((X.data[::-1], X.indices[::-1], X.nnz - X.indptr[::-1]), X.shape)[::-1]
    for rows in (X.astype("u1"), X.astype("f4"), wide, backwards, X.tocsc(), X.tocoo(), X.todok()):
        np.testing.assert_allclose(model.fit(rows, y).decision_function(rows), expected, atol=1e-4)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_missing_values_are_refused(form, value):
    X, y = table(LinearSVC())
    model, weights = LinearSVC("l1", C=1e-9).fit(X, y), np.arange(120) != 7
    X[7, 2] = value
    for call in (lambda: LinearSVC().fit(form(X), y, weights), lambda: model.predict(form(X))):
        with pytest.raises(ValueError, match=r"NaN|infinity"):
            call()


@pytest.mark.parametrize("part, value", [("indices", 6), ("indices", -1), ("indptr", 10**6)])
def test_a_corrupt_sparse_matrix_is_refused(part, value):
    X, y = table(LinearSVC())
    model, rows = LinearSVC().fit(X, y), sp.csr_array(X)
    getattr(rows, part)[5] = value
    for call in (lambda: LinearSVC().fit(rows, y), lambda: model.predict(rows)):
        with pytest.raises(ValueError, match="not a valid sparse matrix"):
            call()


def test_l1_with_the_plain_hinge_is_refused():
    with pytest.raises(ValueError, match="Unsupported set of arguments"):
        LinearSVC("l1", "hinge").fit(*IRIS)


@forms
def test_integer_weights_are_repeated_rows(form):
    model = FORMS[form]()
    X, y = table(model, 25)
    weights = np.arange(25) % 4
    repeated = clone(model).fit(X.repeat(weights, axis=0), y.repeat(weights, axis=0))
    np.testing.assert_allclose(model.fit(X, y, weights).coef_, repeated.coef_, atol=1e-7)


@forms
@pytest.mark.parametrize("sparse", [False, True])
def test_one_model_for_any_threads_and_seed(form, sparse):
    rng = np.random.default_rng(0)
    X = documents(rng, 500, 600) if sparse else rng.normal(size=(2500, 12))
    y = targets_for(FORMS[form](), rng, X, 20 if sparse else 3)

    def fit(n_jobs):
        return FORMS[form](n_jobs=n_jobs, random_state=n_jobs, C=0.1).fit(X, y).coef_

    with runtime.Fault("thread", 0, 0), ThreadPoolExecutor(2) as pool:  # every loop is shared
        np.testing.assert_array_equal(*pool.map(fit, [1, 3]))


@pytest.mark.parametrize("form", ["squared hinge", "hinge", "l1"])
@pytest.mark.parametrize("kind", [np.asarray, sp.csr_array])
def test_each_label_is_its_own_problem(form, kind):
    X, signal = table(LinearSVR(), n_columns=19)
    Y = 1 * (signal > 0.5)
    Y[:, 3] = 0
    model = FORMS[form]().fit(X, kind(Y))
    assert_optimal(model, X, Y)
    np.testing.assert_array_equal(model.predict(X), model.decision_function(X) > 0)
    assert not model.predict(X)[:, 3].any()


def test_a_labels_classes_are_weighted_as_in_its_own_fit():
    X, signal = table(LinearSVR())
    model = LinearSVC(class_weight="balanced", tol=1e-10)
    alone = [clone(model).fit(X, column).coef_[0] for column in (signal > 1).T]
    np.testing.assert_allclose(model.fit(X, signal > 1).coef_, alone, atol=1e-5)
    with pytest.raises(ValueError, match="one label for each sample"):
        LinearSVC(multi_class="crammer_singer").fit(X, signal > 1)


@pytest.mark.parametrize("form", ["squared hinge", "l1", "joint"])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_probabilities_are_as_good_as_scikit_learns_calibration(form, n_classes):
    model = FORMS[form](random_state=0)
    X, y = table(model, 1200, n_columns=n_classes)
    rival = CalibratedClassifierCV(clone(model), ensemble=False).fit(X[:600], y[:600])
    assert not hasattr(model, "predict_proba")
    found = model.set_params(probability=True).fit(X[:600], y[:600]).predict_proba(X[600:])
    np.testing.assert_allclose(found.sum(axis=1), 1)
    assert log_loss(y[600:], found) < log_loss(y[600:], rival.predict_proba(X[600:])) + 0.01


def test_probabilities_of_labels_that_are_noise_stay_near_their_rates():
    rng = np.random.default_rng(0)
    X, Y = documents(rng, 400, 3000), rng.random((400, 70)) < 0.3
    found = LinearSVC(probability=True, random_state=0).fit(X, Y).predict_proba(X)
    assert found.shape == Y.shape
    assert np.median(np.abs(found - Y.mean(axis=0))) < 0.05


@forms
def test_a_warm_start_resumes_and_survives_other_data(form):
    model = FORMS[form](warm_start=True)
    X, y = table(model)
    assert model.fit(X, y).n_iter_ > 0
    assert model.fit(X, y).n_iter_ == 0
    for rows, targets in ((X[::-1], y), (X[:90], y[:90]), (1e6 * X, y), (X[:, :2], y)):
        assert_optimal(model.set_params(C=model.C / 2).fit(rows, targets), rows, targets)


@forms
@pytest.mark.parametrize("limit", [{"max_iter": 1}, {"max_time": 0}])
def test_a_limit_leaves_a_usable_model(form, limit):
    model = FORMS[form](C=10, **limit)
    X, y = table(model)
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.fit(X, y)
    assert model.n_iter_ <= 1
    assert bool(caught) == (model.kkt_violation_.max() > model.tol)
    assert caught or form == "ridge"
    assert all(
        each.category is ConvergenceWarning and next(iter(limit)) in str(each.message)
        for each in caught
    )
    assert model.score(X, y) > (0.6 if "max_iter" in limit else -0.1)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("loss", ["epsilon_insensitive", "squared_epsilon_insensitive"])
@pytest.mark.parametrize("n_jobs", [1, 2])
def test_time_that_easy_machines_leave_goes_to_the_hard_ones(loss, n_jobs):
    model, (X, y) = LinearSVR(loss=loss, n_jobs=n_jobs), table(LinearSVR(), 2000, 100, 16)
    y = np.hstack([y, np.zeros((len(y), 304))])
    begun = time.monotonic()
    optimum = model.fit(X, y).objective_
    limit, begun = 2 * (time.monotonic() - begun), time.monotonic()
    model.set_params(max_time=limit).fit(X, y)
    if time.monotonic() - begun < limit:  # which on a busy machine it may not be
        assert model.kkt_violation_.max() <= model.tol
        np.testing.assert_allclose(model.objective_, optimum, rtol=model.tol)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("most_duals", [0, 1 << 25])
def test_a_resumed_machine_keeps_its_progress(most_duals, monkeypatch):
    monkeypatch.setattr("widemargin._solvers.lockstep._MOST_DUALS", most_duals)
    rng = np.random.default_rng(0)
    X = documents(rng, 2000, 4000)
    y = np.hstack([X @ rng.normal(size=(4000, 16)), np.zeros((2000, 48))])
    model, begun = LinearSVR(max_iter=40, n_jobs=1), time.monotonic()
    optimum = model.fit(X, y).objective_.sum()
    seconds = time.monotonic() - begun
    for limit in seconds * np.arange(1.5, 3, 0.15):
        begun = time.monotonic()
        model.set_params(max_time=limit).fit(X, y)
        assert model.n_iter_ <= 40
        if time.monotonic() - begun < limit:  # which on a busy machine it may not be
            assert model.objective_.sum() < (1.02 if most_duals else 1.5) * optimum


def test_crammer_singer_can_start_from_one_against_the_rest():
    model = LinearSVC(warm_start=True).fit(*IRIS).set_params(multi_class="crammer_singer")
    assert_optimal(model.fit(*IRIS), *IRIS)


def test_prediction_names_the_sparse_row_that_is_not_valid():
    X, y = table(LinearSVC())
    model, X = LinearSVC().fit(X, y), sp.csr_array(X)
    X.indices[X.indptr[77]] = 6
    with pytest.raises(ValueError, match="sample 77"):
        model.predict(X)


def test_weights_may_be_sparsified_edited_or_given(tmp_path):
    X, y = IRIS
    model = LinearSVC("l1", C=0.1).fit(X, y)
    scores = model.decision_function(X)
    assert sp.issparse(model.sparsify().coef_)
    wm.save(model, tmp_path / "model.wm")
    for each in (
        model,
        wm.load(tmp_path / "model.wm"),
        pickle.loads(pickle.dumps(model)).densify(),
    ):
        for rows in (X, sp.csr_array(X)):
            np.testing.assert_allclose(each.decision_function(rows), scores, atol=1e-12)
    model.densify().coef_[0] = 0
    np.testing.assert_array_equal(model.decision_function(X)[:, 0], model.intercept_[0])
    made = LinearSVC()
    with pytest.raises(NotFittedError):
        made.sparsify()
    made.coef_, made.intercept_, made.classes_ = [[1.0, -1.0]], [0.0], ["low", "high"]
    assert made.predict([[2, 1], [1, 2]]).tolist() == ["high", "low"]
    made.intercept_ = [0.0, 1.0]
    with pytest.raises(ValueError, match="inconsistent"):
        made.predict([[2, 1]])


def test_a_pickle_is_about_the_size_of_the_weights():
    rng = np.random.default_rng(0)
    X, model = documents(rng, 3000, 2000), LinearSVC(loss="hinge", warm_start=True)
    model.fit(X, targets_for(model, rng, X, 3))
    assert len(pickle.dumps(model)) < model.coef_.nbytes + 2000


@forms
@pytest.mark.parametrize("n_columns", [1, 3])
def test_a_search_gives_grid_searchs_scores(form, n_columns):
    model = FORMS[form](tol=1e-9)
    X, y = table(model, n_columns=n_columns)
    grid = {"C": list(np.logspace(-2, 1, 7))}
    ours, theirs = (
        search(model, grid, cv=2).fit(X, y) for search in (wm.PathSearchCV, GridSearchCV)
    )
    for name in ("split0_test_score", "split1_test_score"):
        np.testing.assert_allclose(ours.cv_results_[name], theirs.cv_results_[name], atol=1e-3)


@forms
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_conversion_keeps_the_predictions(form, fit_intercept):
    model = FORMS[form](fit_intercept=fit_intercept, dual=False)
    X, y = table(model, n_columns=3 if isinstance(model, LinearSVC) else 1)
    ours = make_pipeline(StandardScaler(), model).fit(X, y)
    theirs = to_sklearn(ours)
    assert type(theirs[-1]) is getattr(sklearn.svm, type(model).__name__)
    np.testing.assert_allclose(theirs.predict(X), ours.predict(X), atol=1e-12)
    with warnings.catch_warnings(action="ignore"):
        theirs.fit(X, y)
    back = from_sklearn(theirs)
    assert type(back[-1]) is type(model)
    np.testing.assert_allclose(back.predict(X), theirs.predict(X), atol=1e-12)


def test_what_scikit_learn_cannot_hold_is_refused():
    X, Y = table(LinearSVR())
    for model, y, cause in [
        (LinearSVR(), Y, "3 columns"),
        (LinearSVC(), Y > 0, "3 columns"),
        (LinearSVC(probability=True), Y[:, 0] > 0, "lose its probabilities"),
    ]:
        with pytest.raises(ValueError, match=cause):
            to_sklearn(model.fit(X, y))


@pytest.mark.parametrize("data", [IRIS, load_breast_cancer(return_X_y=True)])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize("options", [{}, {"fit_intercept": False}, {"intercept_scaling": 1e5}])
def test_l1_min_c_is_where_the_first_weight_appears(data, form, options):
    X, y = form(data[0]), data[1]
    least = l1_min_c(X, y, **options)
    assert l1_min_c(X, y, loss="log", **options) == pytest.approx(
        sklearn.svm.l1_min_c(X, y, loss="log", **options)
    )
    for factor in (0.999, 1.001):
        model = LinearSVC("l1", C=factor * least, **options).fit(X, y)
        assert (model.coef_.any() or model.intercept_.any()) == (factor > 1)
    with pytest.raises(ValueError, match="Ill-posed"):
        l1_min_c([[0, 0], [0, 0]], [0, 1])


def test_the_order_of_the_rows_does_not_choose_among_l1_optima():
    X, y = np.array([[1, 3], [2, 1], [3, 3], [4, 1]]).repeat(4, axis=0), np.arange(16) // 4 % 2
    expected = LinearSVC("l1").fit(X, y).coef_
    for seed in range(5):
        order = np.random.default_rng(seed).permutation(32)
        found = LinearSVC("l1").fit(np.r_[X, X][order], np.r_[y, 1 - y][order], order < 16)
        np.testing.assert_array_equal(found.coef_, expected)


def test_one_number_may_be_every_intercept():
    model = LinearSVC().fit(*IRIS)
    model.intercept_ = 0.0
    np.testing.assert_allclose(model.decision_function(IRIS[0]), IRIS[0] @ model.coef_.T)


def test_calibration_that_a_limit_stops_is_reported():
    model = LinearSVC(warm_start=True).fit(*IRIS)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model.set_params(probability=True, max_time=0).fit(*IRIS)
