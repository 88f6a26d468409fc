"""LinearSVC and LinearSVR reach the optimum: against Clarabel, and on every route of the solver."""

import tracemalloc
import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.dirty import dirt, soiled
from helpers.linear_models import FORMS, assert_optimal, documents, targets_for
from helpers.routes import named_routes
from helpers.strategies import edge_sizes, seeds
from hypothesis import given, settings
from hypothesis import strategies as st
from reference.lockstep import problems_of
from sklearn import svm
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_diabetes, load_iris
from sklearn.exceptions import ConvergenceWarning
from threadpoolctl import threadpool_limits

from widemargin import LinearSVC, LinearSVR
from widemargin._base.limits import Control
from widemargin._core import runtime
from widemargin._solvers import span

forms = pytest.mark.parametrize("form", FORMS)


@forms
@settings(max_examples=6)
@given(
    seed=seeds,
    n_rows=edge_sizes(97, 5),
    width=edge_sizes(33),
    n_columns=st.sampled_from([1, 1, 3, 5]),
    C=st.sampled_from([1e-3, 1.0, 100.0]),
    bias=st.sampled_from([0, 1, 30]),
    sparse=st.booleans(),
)
def test_optimum_is_clarabels(form, simd, seed, n_rows, width, n_columns, C, bias, sparse):
    rng = np.random.default_rng(seed)
    model = FORMS[form](C=C, fit_intercept=bias > 0, intercept_scaling=bias or 1)
    X = rng.normal(size=(n_rows, width)) * (rng.random((n_rows, width)) < (0.3 if sparse else 1))
    y, weights = targets_for(model, rng, X, n_columns), rng.integers(3, size=n_rows) / 2
    weights[:2] = 1
    X = sp.csr_array(X) if sparse else X
    assert_optimal(model.fit(X, y, weights), X, y, weights)


@forms
@settings(max_examples=20)
@given(seed=seeds, kinds=dirt, width=st.sampled_from([2, 9, 50]), n_columns=st.sampled_from([1, 3]))
def test_dirty_data_is_solved_unless_float64_cannot_hold_it(form, seed, kinds, width, n_columns):
    rng, model = np.random.default_rng(seed), FORMS[form]()
    clean = rng.normal(size=(70, width))
    X, y = soiled(rng, clean, kinds), targets_for(model, rng, clean, n_columns)
    try:
        model.fit(X, y)
    except ValueError as error:
        assert "overflow" in str(error)
        assert np.abs(X).max() > 1e130
    except ConvergenceWarning:
        is_huge = np.abs(X).max() > (1e7 if form == "joint" else 1e18)
        assert "extreme scale" in kinds or ("fill value" in kinds and is_huge)
    else:
        with np.errstate(all="ignore"):
            assert_optimal(model, X, y)


@pytest.mark.parametrize(
    ("model", "load", "objective"),
    [
        (LinearSVC(), load_breast_cancer, 56.49),
        (LinearSVC(loss="hinge", dual=False), load_breast_cancer, 49.96),
        (LinearSVC("l1", dual=True), load_breast_cancer, 59.74),
        (LinearSVC(multi_class="crammer_singer"), load_iris, 20.018),
        (LinearSVR(), lambda **options: load_diabetes(scaled=False, **options), 19928),
    ],
)
def test_raw_tables_reach_their_known_objectives(model, load, objective):
    assert model.fit(*load(return_X_y=True)).objective_[0] == pytest.approx(objective, rel=2e-4)


@forms
@pytest.mark.parametrize(
    "change",
    [
        lambda X: X + 1e6,
        lambda X: np.c_[X, 1.7e18 + 3e16 * np.sin(np.arange(len(X)))],
        lambda X: X * 1e-9,
        lambda X: X * 1e9,
        lambda X: X * 1e100,
    ],
    ids=["offset", "nanoseconds", "tiny", "large", "huge"],
)
def test_features_of_any_scale(form, change):
    rng, model = np.random.default_rng(1), FORMS[form]()
    X = rng.normal(size=(100, 4))
    y = targets_for(model, rng, X, 1)
    assert_optimal(model.fit(change(X), y), change(X), y)


def _with_columns(X, *columns):
    return np.column_stack([X, *columns])


def _with_fill(X, value, rows):
    X = X.copy()
    X[rows, 1] = value
    return X


@forms
@pytest.mark.parametrize(
    "change",
    [
        lambda X: _with_columns(X[:, 2:], 1.7e9 + 1e4 * X[:, 0], 1.7e9 + 1e4 * X[:, 0] + X[:, 1]),
        lambda X: _with_columns(X[:, 2:], 1.7e18 + 1e15 * X[:, 0], 1.7e18 + 1e12 * X[:, 1]),
        lambda X: _with_columns(X[:, 2:], 1e12 + 100 * X[:, 0], 1e15 + 1e5 * X[:, 1]),
        lambda X: X + 1e9,
        lambda X: _with_fill(X, 9.97e36, [3, 40, 41, 42, 77]),
        lambda X: _with_fill(X, 1e20, slice(0, None, 3)),
    ],
    ids=["start and end", "two clocks", "identifiers", "offset", "few fills", "many fills"],
)
def test_columns_that_differ_in_their_last_digits(form, change):
    """The rival is fitted on the same rows at a tighter tolerance, which Clarabel cannot reach."""
    rng, model = np.random.default_rng(2), FORMS[form]()
    X = rng.normal(size=(200, 5))
    y, X = targets_for(model, rng, X, 1), change(X)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        tight = clone(model).set_params(tol=1e-8).fit(X, y)
    assert_optimal(model.fit(X, y), X, y, rival=tight)


@forms
@pytest.mark.parametrize("fill", [1e15, -1e20, 9.97e36, -3.4e38])
def test_a_lone_fill_value_costs_only_its_column_or_its_row(form, fill):
    """The model may give the column no weight, or let it carry the row far beyond its margin."""
    rng, model = np.random.default_rng(3), FORMS[form]()
    X = rng.normal(size=(150, 4))
    y, X = targets_for(model, rng, X, 1), _with_fill(X, fill, 7)
    others = np.arange(150) != 7
    bounds = [clone(model).fit(X[others][:, kept], y[others]) for kept in ([0, 2, 3], slice(None))]
    is_carried = isinstance(model, LinearSVC) and bounds[1].predict(X[7:8]) == y[7]
    expected = bounds[int(np.all(is_carried))].objective_
    assert model.fit(X, y).objective_ == pytest.approx(expected, rel=2e-4)


@forms
@pytest.mark.parametrize("n_columns", [1, 3])
@pytest.mark.parametrize(("features", "targets"), [(-460, 0), (400, 0), (0, -600), (-100, 350)])
def test_a_change_of_units_changes_no_prediction(form, n_columns, features, targets):
    rng, model = np.random.default_rng(0), FORMS[form](tol=1e-7)
    X = rng.normal(size=(80, 4))
    y = targets_for(model, rng, X, n_columns)
    x, t = 2.0**features, 2.0**targets if isinstance(model, LinearSVR) else 1
    C = 1 / x if form == "l1" else (1 if model.loss.startswith("squared") else t) / x / x
    scaled = clone(model).set_params(C=C, intercept_scaling=x)
    if isinstance(model, LinearSVR):
        scaled.epsilon *= t
    scaled.fit(x * X, t * y), model.fit(X, y)
    np.testing.assert_allclose(scaled.coef_ * x / t, model.coef_, atol=2e-3)
    np.testing.assert_allclose(scaled.intercept_ / t, model.intercept_, atol=2e-3)


@pytest.mark.filterwarnings("ignore:The model's weights or scores underflow")
@pytest.mark.parametrize("form", ["absolute", "ridge"])
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    ("x", "t", "fill", "weight"),
    [(1, 1, 1e300, 0), (1, 1, 1e70, 1e-150), (1, 1e-200, 1, 0), (1e-170, 1e100, 1, 0)],
)
def test_rows_without_weight_do_not_set_the_units(form, layout, x, t, fill, weight):
    rng, model = np.random.default_rng(0), FORMS[form](fit_intercept=False)
    X, kept = rng.normal(size=(200, 4)), np.arange(200) >= 120
    X, y = x * X, t * (X.sum(axis=1) + rng.normal(size=200))
    expected = clone(model).fit(X[kept], y[kept]).coef_
    X[~kept], y[~kept] = 1, fill
    model.fit(layout(X), y, np.where(kept, 1, weight))
    np.testing.assert_allclose(model.coef_, expected, rtol=0.01)


def test_a_change_of_units_makes_one_copy():
    X = np.random.default_rng(0).random((2000, 100))
    tracemalloc.start()
    LinearSVC(C=1e-40).fit(X, X[:, 0] > 0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * X.nbytes


@pytest.mark.parametrize("form", ["squared hinge", "hinge", "absolute", "ridge"])
def test_what_float64_cannot_hold_is_named(form):
    X, y = np.eye(4), [0, 1, 0, 1]
    with pytest.warns(RuntimeWarning, match="underflow"):
        FORMS[form](C=1e-200).fit(X, y, np.full(4, 1e-200))
    with pytest.warns(RuntimeWarning, match="underflow"):
        assert FORMS[form](fit_intercept=False).fit(1e-200 * X, y).coef_.max() > 0
    with pytest.raises(ValueError, match="overflows"):
        FORMS[form](C=1e300).fit(X, y, np.full(4, 1e300))


@forms
def test_values_near_overflow_are_named(form):
    with pytest.raises(ValueError, match="overflows"):
        FORMS[form]().fit(1e200 * np.eye(4), [0, 1, 0, 1])


@pytest.mark.parametrize("form", ["squared hinge", "hinge", "absolute"])
@pytest.mark.parametrize(("C", "weight"), [(1e-9, 1), (1e-170, 1), (1, 1e-250), (1e200, 1e-290)])
def test_a_tiny_c_still_gives_the_direction(form, C, weight):
    rng = np.random.default_rng(0)
    X, model = rng.normal(size=(300, 5)), FORMS[form](C=C)
    y = targets_for(model, rng, X, 1)
    model.fit(X, y, np.full(300, weight))
    pull = np.sign(y - 0.5 if form != "absolute" else y) @ X * (2 if "squared" in form else 1)
    assert np.linalg.norm(model.coef_ / (C * weight) - pull) < 0.04 * np.linalg.norm(pull)


@pytest.mark.parametrize("outlier", [1e7, 1e20])
def test_a_huge_target_does_not_hide_the_others(outlier):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 5))
    y = X @ np.arange(5) + 0.1 * rng.normal(size=300)
    mild, wild = (LinearSVR().fit(X, np.r_[value, y[1:]]) for value in (100, outlier))
    np.testing.assert_allclose(wild.coef_, mild.coef_, atol=0.01)


def _route_cases():
    """Fits that between them take every route. They are too large for Clarabel to be quick."""
    rng = np.random.default_rng(0)
    text, wide, table = (
        documents(rng, 400, 700),
        documents(rng, 200, 9000),
        rng.normal(size=(90, 30)),
    )
    tall, hot = rng.normal(size=(9000, 3)), sp.csr_array(1.0 * (rng.random((400, 150)) < 0.02))
    crowded = sp.csr_array(documents(rng, 1500, 3200) * 40)
    doubled = sp.csr_array((text.data.repeat(2) / 2, text.indices.repeat(2), 2 * text.indptr))
    yield from ((form, text, n_columns) for form in FORMS for n_columns in (1, 3))
    yield from ((form, tall, 1) for form in ("squared hinge", "hinge", "l1"))
    yield from ((form, wide, 20) for form in ("squared hinge", "joint"))
    yield from ((form, table + 1e7, 1) for form in ("squared hinge", "tube"))
    yield "hinge", text.toarray().astype(np.float32), 9
    yield "hinge", text.toarray(), 1
    yield "squared hinge", doubled, 1
    yield "l1", table[:, :5], 3
    yield (
        "squared hinge",
        sp.csr_array(documents(rng, 200, 3500) * 10 ** rng.uniform(-3, 4, 3500)),
        3,
    )
    yield "squared hinge", np.c_[table[:, :3], 1.7e18 + 1e16 * table[:, 3]], 1
    yield "squared hinge", 30 * hot, 2
    yield "ridge", sp.hstack([crowded, sp.csr_array(1e9 + 1e7 * rng.random((1500, 1)))], "csr"), 1
    yield from (("hinge", scale * table[:80], 3) for scale in (1e3, 1e6))
    yield "squared hinge", rng.normal(size=(50, 2000)), 9
    yield "l1", table[:, :5] + 1e9, 1
    yield "joint", table[:, :5] + 1e9, 3
    yield "ridge", _with_fill(table[:, :5], 1e20, 0), 1
    yield "hinge", 1e9 * table[:40], 1


def test_every_route_meets_a_tight_solution(simd):
    rng = np.random.default_rng(0)
    with runtime.recording_routes() as routes:
        for form, X, n_columns in _route_cases():
            model = FORMS[form](warm_start=True)
            y = targets_for(model, rng, X if sp.issparse(X) else X - X.mean(axis=0), n_columns)
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                tight = clone(model).set_params(tol=1e-7).fit(X, y)
            assert_optimal(model.fit(X, y), X, y, rival=tight)
        LinearSVC(C=1e-200).fit(X, y)
        model.coef_ = -model.coef_
        assert_optimal(model.fit(X, y), X, y, rival=tight)
    subjects = "descent", "direction", "hessian", "lasso", "duality gap", "gram rows"
    assert named_routes(*subjects, "cohort start", "lockstep rows") <= routes


@pytest.mark.parametrize("form", [form for form in FORMS if form != "l1"])
@settings(max_examples=3)
@given(seed=seeds, kinds=dirt, dtype=st.sampled_from([np.float32, np.float64]))
def test_the_span_of_wide_rows_changes_no_objective(form, seed, kinds, dtype):
    rng, model = np.random.default_rng(seed), FORMS[form]()
    clean = rng.normal(size=(40, 8)) @ rng.normal(size=(8, 2500)) + rng.normal(size=(40, 2500))
    kinds = [kind for kind in kinds if kind not in ("fill value", "extreme scale")]
    X, y = soiled(rng, clean / 100, kinds, dtype), targets_for(model, rng, clean, 3)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        direct = clone(model).set_params(max_iter=100).fit(X, y)  # a limit rules the span out
        model.fit(X, y)
    if direct.kkt_violation_.max() <= model.tol:
        assert_optimal(model, X, y, rival=direct)


@pytest.mark.parametrize("n_rows", [7, 300])
def test_weights_in_the_span_give_the_same_scores_and_penalty(n_rows, simd):
    """A fit would hide a fault here, which only makes it slower."""
    rng = np.random.default_rng(0)
    X, inner = rng.normal(size=(n_rows, 1200)), rng.normal(size=(n_rows, 3))
    factor = span.factor_products(X, Control.of(LinearSVC()))
    weights = span.weights_from_span(X, factor, inner, 1)
    np.testing.assert_allclose(X @ weights, factor[:n_rows, :n_rows].T @ inner, atol=1e-8)
    np.testing.assert_allclose(weights.T @ weights, inner.T @ inner, atol=1e-8)


def test_the_span_does_not_depend_on_any_number_of_threads():
    """Worker processes limit the threads of BLAS, which changes the rounding of its factors."""
    rng, found = np.random.default_rng(0), []
    X, y = rng.normal(size=(300, 1200)), rng.integers(10, size=300)
    for n_threads in (1, 2):
        with threadpool_limits(n_threads), runtime.recording_routes() as routes:
            found.append(LinearSVC(n_jobs=n_threads).fit(X, y).coef_)
        assert "lockstep rows/span" in routes
    np.testing.assert_array_equal(*found)


def test_the_span_of_many_narrow_rows_would_take_too_much_memory():
    assert span.is_wide(np.broadcast_to(np.float32(1), (5000, 20000)))
    assert not span.is_wide(np.broadcast_to(np.uint8(1), (5000, 20000)))


@pytest.mark.parametrize("size", [0, 1e-170, 1e-160])
def test_wide_rows_whose_products_underflow_leave_the_intercept(size):
    rng = np.random.default_rng(0)
    X, y = size * rng.normal(size=(50, 2000)), np.arange(50) % 9
    np.testing.assert_allclose(
        LinearSVC().fit(X, y).intercept_, LinearSVC().fit(X[:, :1], y).intercept_, atol=1e-2
    )


@forms
@settings(max_examples=2)
@given(seed=seeds, n_columns=st.sampled_from([1, 3]))
def test_descent_on_text_reaches_clarabels_optimum(form, simd, seed, n_columns):
    rng, model = np.random.default_rng(seed), FORMS[form]()
    X = documents(rng, 80, 400, words=25)
    y = targets_for(model, rng, X, n_columns)
    assert_optimal(model.fit(X, y), X, y)


@pytest.mark.parametrize("form", ["squared hinge", "hinge", "l1", "joint"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_class_weights(form, n_classes):
    rng, model = np.random.default_rng(0), FORMS[form](class_weight={0: 5, 1: 0.2})
    X = rng.normal(size=(80, 4))
    y = targets_for(model, rng, X, n_classes)
    assert_optimal(model.fit(X, y), X, y)


@forms
def test_the_problem_is_scikit_learns(form):
    rng, model = np.random.default_rng(0), FORMS[form](intercept_scaling=3)
    X, weights = rng.normal(size=(80, 4)), rng.random(80) + 0.5
    y = targets_for(model, rng, X, 3 if isinstance(model, LinearSVC) else 1)
    model.set_params(**{"class_weight": {0: 2}} if isinstance(model, LinearSVC) else {})
    theirs = getattr(svm, type(model).__name__)()
    given = {name: model.get_params()[name] for name in theirs.get_params()}
    # For Crammer-Singer, scikit-learn 1.7 reports an uninitialised n_iter_, and may warn about it.
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        theirs.set_params(**given | {"max_iter": 10**6, "tol": 1e-8}).fit(X, y, weights)
    model.set_params(tol=1e-10).fit(X, y, weights)
    (problem, found), *_ = problems_of(model, X, y, weights)
    assert problem.objective(found) == pytest.approx(model.objective_[0])
    np.testing.assert_allclose(model.coef_, theirs.coef_, atol=2e-3)
    np.testing.assert_allclose(model.intercept_, theirs.intercept_, atol=2e-3)
