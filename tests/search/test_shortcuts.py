"""Each shortcut of a search is taken where it cannot change the result, and only there."""

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.dirty import dirt, soiled
from helpers.searches import (
    MARGIN,
    TIGHT,
    WIDE,
    assert_same_results,
    classes,
    compare,
    curve,
    textures,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import widemargin as wm
from widemargin import PathSearchCV
from widemargin._core import runtime


def routes_of(model, grid, X, y, **options):
    """Compare the two searches, and return the routes that ours took."""
    with runtime.recording_routes() as taken:
        compare(model, grid, X, y, **{"scoring": MARGIN, "refit": False} | options)
    return {route.removeprefix("search ") for route in taken if route.startswith("search ")}


def _indefinite(X, Y):
    return np.cos(X @ Y.T)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("n_features", [4, WIDE])
@pytest.mark.parametrize("kernel", ["precomputed", _indefinite, "poly", "sigmoid"])
@pytest.mark.parametrize(
    ("machine", "grid"),
    [
        (wm.SVC, {"C": [0.3, 1, 3]}),
        (wm.NuSVC, {"nu": [0.3, 0.5]}),
        (wm.SVR, {"C": [0.3, 1], "epsilon": [0.1, 0.2]}),
        (wm.OneClassSVM, {"nu": [0.2, 0.5]}),
        (wm.SequentialSVC, {"C": [0.3, 1]}),
    ],
)
def test_a_kernel_that_may_be_indefinite_gets_its_own_fits(machine, grid, kernel, n_features):
    X, y = classes(270, n_features)
    X = _indefinite(X, X) if kernel == "precomputed" else X
    model = machine(kernel=kernel, gamma=2 / n_features, degree=2, coef0=-1.0)
    assert routes_of(model, grid, X, y, atol=0, rtol=0, cv=KFold(3)) == {"start/own fit"}


@pytest.mark.parametrize(
    ("kernel", "coef0"), [("poly", 0.0), ("poly", 1.0), ("rbf", -1.0), ("linear", -1.0)]
)
def test_a_semidefinite_kernel_is_shared_and_warm_started(kernel, coef0):
    model = wm.SVC(kernel=kernel, gamma=0.005, coef0=coef0, tol=TIGHT)
    taken = routes_of(model, {"C": [0.002, 0.004, 1, 1e3, 1e4]}, *classes(100, WIDE))
    assert taken >= {"kernel/all folds", "start/zero", "start/warm", "start/repeated"}


@pytest.mark.parametrize("n_features", [4, WIDE])
def test_scores_within_tol_of_each_other_come_from_their_own_fits(n_features):
    X, y = classes(400, n_features, 4)
    model, options = wm.SVC(gamma=0.1 / n_features), {"scoring": "roc_auc", "atol": 0}
    assert "start/unsettled" in routes_of(model, {"C": [1e-4, 3e-4, 1e-3]}, X, y == 0, **options)
    taken = routes_of(model, {"C": [1e-4, 10, 20, 40]}, X, y < 2, scoring="roc_auc", atol=2e-3)
    assert taken >= {"start/unsettled", "start/warm"}


def test_labels_that_hang_on_an_intercept_near_zero_come_from_their_own_fits():
    X, y = classes(450, 8, 3)
    taken = routes_of(wm.SVC(gamma=6.0), {"C": [0.9, 1.5, 3, 9]}, X, y, scoring=None, atol=0)
    assert "start/unsettled" in taken


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_warm_start_that_fails_to_converge_is_not_kept():
    X, y = classes(90, 2)
    X, y = np.r_[X, X], np.r_[y, 1 - y[:9], y[9:]]
    cv = [(np.arange(120), np.arange(120, 180))]
    taken = routes_of(wm.SVC(), {"C": [1, np.inf]}, X, y, cv=cv, atol=0)
    assert taken >= {"start/warm", "start/unsettled"}


def test_each_fit_draws_from_its_own_copy_of_a_generator():
    model = wm.SVC(probability=True, random_state=np.random.RandomState(0), tol=TIGHT)
    compare(model, {"C": [0.5, 1, 2]}, *classes(), scoring="neg_log_loss", atol=2e-3)


def test_a_basis_is_not_cut_between_equal_singular_values():
    random, y = np.random.default_rng(0), np.arange(90) % 2
    X = random.normal(size=(90, 12))
    grid, cv = {"n_components": [2, 4, 6]}, [(np.arange(60), np.arange(60, 90))]
    assert routes_of(wm.SubspaceClassifier(), grid, X, y, cv=cv) == {"subspaces/cut"}
    for label in (0, 1):
        X[label:60:2] = np.linalg.qr(X[label:60:2])[0] * np.r_[9, 8, np.ones(10)]
    taken = routes_of(wm.SubspaceClassifier(), grid, X, y, cv=cv)
    assert taken == {"subspaces/cut", "subspaces/fitted"}


@pytest.mark.filterwarnings("ignore:One or more", "ignore:Scoring failed")
@pytest.mark.parametrize("change", ["none", "overflow", "two types"])
def test_singular_values_are_shared_only_if_every_fold_would_get_the_same(change):
    X, y = textures()
    X, cv = list(X.astype(np.float32)), [(np.arange(24), np.arange(24, 36))]
    if change != "none":
        X[30] = np.full_like(X[30], 3e38) if change == "overflow" else X[30].astype(np.float64)
    bounded = FunctionTransformer(np.tanh)
    model = make_pipeline(wm.SingularValueMap(), StandardScaler(), bounded, wm.SVC(tol=TIGHT))
    taken = routes_of(model, {"svc__C": [1, 10]}, X, y, cv=cv)
    # Shared values are float64, so one that overflows float32 fails only in the folds that use it.
    assert ("spectra/all folds" in taken) == (change != "two types")


def test_singular_values_behind_a_step_are_not_shared_between_folds():
    model = make_pipeline(FunctionTransformer(np.abs), wm.SVDTwinSVC(4, tol=1e-9))
    assert routes_of(model, {"svdtwinsvc__ridge": [1, 10]}, *textures()) == {"spectra/one fold"}


@pytest.mark.filterwarnings("ignore:One or more", "ignore::sklearn.exceptions.FitFailedWarning")
@pytest.mark.parametrize("multi_class", ["ovo", "ovr", "tree"])
def test_folds_in_which_a_class_is_missing_or_has_no_weight(multi_class):
    X, y = classes(120, WIDE, 4)
    rows, weights = np.arange(120), np.where((y == 1) & (np.arange(120) < 100), 0, 1.0)
    cv = [(rows[y != label], rows[::3]) for label in (0, 3)]
    cv += [(rows[99::-1], rows[100:]), (rows[y == 2], rows[:9])]
    model = wm.SVC(gamma=0.01, tol=TIGHT, multi_class=multi_class, class_weight="balanced")
    with pytest.warns(UserWarning, match="sample_weight"):
        taken = routes_of(model, {"C": [0.5, 1, 9]}, X, y, cv=cv, fit={"sample_weight": weights})
    assert "kernel/all folds" in taken


def _typical(y, scores):
    return np.median(np.tanh(np.abs(scores)))


# A row with a fill value may magnify the solver's tolerance without limit.
TYPICAL = make_scorer(_typical, response_method=("decision_function", "predict"))

DIRTY_CASES = [
    (wm.SVC(gamma=0.01, tol=TIGHT), {"C": [0.5, 1, 10]}, classes(90, WIDE)),
    (wm.SVC(tol=TIGHT), {"C": [0.5, 1, 10]}, classes(90, 4)),
    (wm.NuSVR(gamma=0.01, tol=TIGHT), {"C": [0.5, 1], "nu": [0.3, 0.5]}, curve(90, WIDE)),
    (wm.OneClassSVM(gamma=0.01, tol=TIGHT), {"nu": [0.2, 0.4]}, classes(90, WIDE)),
    (wm.SubspaceClassifier(), {"n_components": [1, 3, 9]}, textures()),
    (
        make_pipeline(wm.SingularValueMap(), wm.SVC(tol=TIGHT)),
        {"singularvaluemap__n_components": [2, 5], "svc__C": [1, 10]},
        textures(),
    ),
]


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=30)
@given(
    case=st.sampled_from(DIRTY_CASES),
    kinds=dirt,
    dtype=st.sampled_from([np.float32, np.float64]),
    sparse=st.booleans(),
    seed=st.integers(0, 999),
)
def test_dirty_data(case, kinds, dtype, sparse, seed):
    model, grid, (X, y) = case
    X = soiled(np.random.default_rng(seed), X, kinds, dtype)
    X = sp.csr_array(X) if sparse and X.ndim == 2 else X
    path, plain = (
        kind(model, grid, cv=KFold(3), scoring=TYPICAL, refit=False)
        for kind in (PathSearchCV, GridSearchCV)
    )
    try:
        plain.fit(X, y)
    except ValueError:
        with pytest.raises(ValueError, match="fits failed"):
            path.fit(X, y)
    else:
        assert_same_results(path.fit(X, y).cv_results_, plain.cv_results_, atol=1e-4)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("kind", ["duplicates", "identifier", "timestamp", "heavy tails"])
@pytest.mark.parametrize(
    ("model", "data"),
    [
        (wm.TwinSVC(), classes(90, 4, 3)),
        (wm.TwinSVC(kernel="rbf"), classes(90, 4, 3)),
        (wm.SVDTwinSVC(), textures()),
    ],
    ids=["linear", "rbf", "singular values"],
)
def test_twin_machines_on_dirty_data(model, data, kind):
    X = soiled(np.random.default_rng(0), data[0], [kind])
    compare(model, {"C": [0.1, 1, 10, 100]}, X, data[1], scoring=MARGIN, atol=1e-9)


def test_a_few_far_rows_do_not_make_tied_scores_look_settled():
    random = np.random.default_rng(1)
    X, y = classes(300, 6, 2)
    X = X * np.exp(2 * random.normal(size=(300, 1)))
    model, grid = wm.OneClassSVM(kernel="poly"), {"nu": [0.05, 0.1, 0.3, 0.5]}
    assert "start/unsettled" in routes_of(model, grid, X, y, scoring="roc_auc")


@pytest.mark.filterwarnings("error::sklearn.exceptions.FitFailedWarning")
@pytest.mark.parametrize(("kernel", "value"), [("linear", 1e200), ("poly", 1e150), ("rbf", np.nan)])
def test_a_bad_row_that_a_fold_does_not_train_on_does_not_fail_it(kernel, value):
    X, y = classes(90, WIDE, 3)
    X[89, 0], cv = value, [(np.arange(70), np.arange(70, 89))]
    model = wm.SVC(kernel=kernel, gamma=0.01, tol=TIGHT)
    assert "kernel/refused" in routes_of(model, {"C": [0.1, 1, 10]}, X, y, cv=cv)
