"""Shared work gives GridSearchCV's scores, is really shared, and leaks nothing from a test fold."""

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.searches import MARGIN, TIGHT, WIDE, classes, compare, count_calls, curve, textures
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from sklearn.model_selection import ShuffleSplit, TimeSeriesSplit
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, StandardScaler

import widemargin as wm
from widemargin import PathSearchCV
from widemargin._core import svd
from widemargin._planes.base import PlaneClassifier
from widemargin._solvers.smo import Engine

COSTS = [10, 0.1, 1, 100]
KERNEL_CASES = [
    (wm.SVC(), {"C": COSTS, "gamma": ["scale", "auto", 0.02]}),
    (wm.SVC(), {"C": [1, 100, np.inf], "gamma": [0.5]}),
    (wm.SVC(class_weight="balanced", gamma=0.01), {"C": COSTS, "multi_class": ["ovr", "tree"]}),
    (wm.SVC(gamma=0.01), {"C": COSTS, "class_weight": [{0: 3}, {1: 0}]}),
    (wm.SVC(gamma=0.01, coef0=1), {"C": COSTS[:3], "kernel": ["linear", "poly", "sigmoid"]}),
    (wm.NuSVC(gamma=0.05), {"nu": [0.6, 0.3, 0.45]}),
    (wm.SequentialSVC(gamma=0.05), {"C": COSTS[:3], "bias_scale": [0, 2]}),
    (wm.SVR(gamma=0.05), {"C": COSTS, "epsilon": [0, 0.3]}),
    (wm.NuSVR(gamma=0.05), {"C": COSTS[:3], "nu": [0.2, 0.6]}),
    (wm.SequentialSVR(gamma=0.05), {"C": COSTS[:3], "epsilon": [0.1, 0.3]}),
    (wm.OneClassSVM(gamma=0.05), {"nu": [0.5, 0.1]}),
]


@pytest.mark.parametrize("n_features", [4, WIDE])
@pytest.mark.parametrize(("model", "grid"), KERNEL_CASES, ids=lambda each: str(each)[:30])
def test_kernel_machines(model, grid, n_features, monkeypatch):
    regression = "SVR" in type(model).__name__
    X, y = curve(210, n_features) if regression else classes(210, n_features, 3)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y)) * (np.arange(len(y)) % 9 > 0)
    fits = count_calls(monkeypatch, type(model), "fit")
    model = model.set_params(tol=TIGHT)
    with pytest.warns(UserWarning, match="does not support sample_weight"):
        path, _ = compare(
            model,
            grid,
            X,
            y,
            fit={"sample_weight": weights},
            scoring=MARGIN,
            refit=False,
            atol=1e-4,
        )
    assert len(fits) == 3 * len(path.cv_results_["params"])  # all of them GridSearchCV's


@settings(max_examples=15)
@given(
    costs=st.lists(st.floats(1e-3, 1e3), min_size=1, max_size=4),
    n_classes=st.integers(2, 4),
    n_features=st.sampled_from([2, WIDE]),
    class_weight=st.sampled_from([None, "balanced"]),
    sparse=st.booleans(),
    seed=st.integers(0, 99),
)
def test_any_path(costs, n_classes, n_features, class_weight, sparse, seed):
    X, y = classes(200, n_features, n_classes, seed)
    model = wm.SVC(tol=TIGHT, gamma=1 / n_features, class_weight=class_weight)
    model.decision_function_shape = "ovo"
    cv = ShuffleSplit(2, test_size=0.2, random_state=seed)
    X = sp.csr_array(X) if sparse else X
    compare(model, {"C": costs}, X, y, cv=cv, scoring=MARGIN, atol=1e-4)


@pytest.mark.parametrize("n_features", [5, WIDE])
def test_default_tolerance_on_threads(n_features):
    grid = {"C": COSTS, "gamma": [0.3 / n_features, 3 / n_features]}
    X, y = classes(900, n_features, 3)
    compare(wm.SVC(n_jobs=3), grid, X, y, atol=0.004, return_train_score=True)
    X, y = curve(600, n_features)
    found = [
        compare(wm.SVR(n_jobs=n), grid, X, y, atol=0.002)[0].cv_results_["mean_test_score"]
        for n in (1, 3)
    ]
    np.testing.assert_array_equal(*found)


@pytest.mark.parametrize(
    ("n_features", "gamma", "n_engines"), [(4, 0.1, 3), (WIDE, 0.01, 1), (WIDE, "scale", 3)]
)
def test_one_engine_serves_a_path_or_all_folds(n_features, gamma, n_engines, monkeypatch):
    engines = count_calls(monkeypatch, Engine, "__init__")
    PathSearchCV(wm.SVC(gamma=gamma), {"C": COSTS}, cv=3, refit=False).fit(*classes(90, n_features))
    assert len(engines) == n_engines


def test_a_solution_inside_its_bounds_is_not_solved_again(monkeypatch):
    solves = count_calls(monkeypatch, Engine, "solve")
    grid = {"C": [1e3, 1e4, 1e5]}
    search = PathSearchCV(wm.SVC(gamma=2.0), grid, cv=3, refit=False, scoring=lambda m, X, y: m.C)
    assert search.fit(*classes()).cv_results_["mean_test_score"].tolist() == grid["C"]
    assert len(solves) == 3


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("model", [wm.SVC(max_iter=20), wm.TwinSVC(max_iter=2)], ids=str)
def test_fits_that_are_cut_short_start_afresh(model):
    compare(model, {"C": COSTS}, *classes(150), scoring=MARGIN, atol=1e-9)


def test_probabilities():
    model = wm.SVC(probability=True, random_state=0, tol=TIGHT, gamma=1.0)
    compare(model, {"C": [*COSTS, 1e4]}, *classes(120, 4, 3), scoring="neg_log_loss", atol=2e-3)


def test_precomputed_and_callable_kernels():
    X, y = classes()
    compare(wm.SVC(kernel="precomputed", tol=TIGHT), {"C": COSTS}, wm.kernel_matrix(X), y)
    compare(wm.SVC(kernel=wm.kernel_matrix, tol=TIGHT), {"C": COSTS}, X, y)
    with pytest.raises(ValueError, match="square"):
        PathSearchCV(wm.SVC(kernel="precomputed"), {"C": COSTS}).fit(X, y)


def test_unusual_folds_on_wide_data():
    X, y = classes(100, WIDE, 3)
    rows = np.arange(100)
    repeated, short_of_a_class = (np.r_[rows[:70], rows[:30]], rows[70:]), (rows[y > 0], rows[:20])
    model = wm.SVC(gamma=0.01, tol=TIGHT)
    for cv in ([repeated, short_of_a_class], TimeSeriesSplit(4)):
        compare(model, {"C": COSTS}, X, y, cv=cv, scoring=MARGIN)


@pytest.mark.parametrize("n_features", [4, WIDE])
@pytest.mark.parametrize("gamma", ["scale", 0.01])
@pytest.mark.parametrize("scaled", [False, True])
def test_the_test_fold_cannot_change_the_model(n_features, gamma, scaled):
    X, y = classes(300, n_features, 3)
    model = wm.SVC(gamma=gamma, class_weight="balanced", tol=TIGHT, multi_class="tree")
    model = Pipeline([("scale", StandardScaler() if scaled else None), ("svc", model)])
    model = model if scaled else model[-1]
    grid, cv = {"svc__C" if scaled else "C": COSTS}, [(np.arange(200), np.arange(200, 300))]
    search = PathSearchCV(model, grid, cv=cv, scoring=MARGIN, return_train_score=True)
    before = search.fit(X, y).cv_results_["mean_train_score"]
    X[200:], y[200:] = 30 * X[200:] + 5, 0
    np.testing.assert_allclose(search.fit(X, y).cv_results_["mean_train_score"], before, atol=1e-5)


def test_each_unchanged_step_is_fitted_once_per_fold(monkeypatch):
    pipeline = make_pipeline(StandardScaler(copy=False), PCA(copy=False), wm.SVC(tol=TIGHT))
    grid = {"pca__n_components": [2, 3], "svc__C": COSTS, "svc__gamma": [0.1, 1.0]}
    compare(pipeline, grid, *classes(), scoring=MARGIN)
    scalings = count_calls(monkeypatch, StandardScaler, "fit")
    reductions = count_calls(monkeypatch, PCA, "fit_transform")
    PathSearchCV(pipeline, grid, cv=3, refit=False).fit(*classes())
    assert (len(scalings), len(reductions)) == (3, 6)


def test_steps_as_parameters():
    pipeline = Pipeline([("scale", StandardScaler()), ("model", wm.SVC(tol=TIGHT))])
    grid = [
        {"scale": [MinMaxScaler(), "passthrough", None], "model__C": [1, 10]},
        {"scale__with_std": [True, False], "model": [wm.TwinSVC()], "model__C": [1, 10]},
        {"model": [wm.SubspaceClassifier(1), wm.SubspaceClassifier(2)]},
    ]
    compare(pipeline, grid, *classes(), scoring=MARGIN)


class LeakyEncoder(FunctionTransformer):
    """Like a target encoder, it treats the rows that it is fitted on differently."""

    def fit_transform(self, X, y):
        return self.fit(X).transform(X) + 3 * y[:, None]


def test_training_scores_use_transform_and_not_fit_transform():
    pipeline = make_pipeline(LeakyEncoder(), wm.SVC(tol=TIGHT))
    path, _ = compare(pipeline, {"svc__C": [1, 10]}, *classes(), return_train_score=True)
    assert path.cv_results_["mean_train_score"].max() < 0.9


@pytest.mark.parametrize(
    ("model", "grid"),
    [
        (wm.TwinSVC(tol=TIGHT), {"C": [10, (1, 2), 0.1], "ridge": [0.1, 10]}),
        (wm.TwinSVC(kernel="rbf", tol=TIGHT), {"C": COSTS}),
        (wm.MultiRankSVC(matrix_shape=(8, 8)), {"C": [0.01, 0.1, 1], "rank": [1, 2]}),
        (wm.MultiRankTwinSVC(matrix_shape=(8, 8)), {"C": [0.01, 0.1, 1], "rank": [1, 2]}),
        (wm.SVDTwinSVC(matrix_shape=(8, 8), tol=1e-9), {"C": COSTS, "n_components": [3, None]}),
    ],
    ids=lambda each: str(each)[:30],
)
def test_twin_and_matrix_machines(model, grid, monkeypatch):
    X, y = textures()
    fits = count_calls(monkeypatch, PlaneClassifier, "fit")
    path, _ = compare(model, grid, X.reshape(36, -1), y, scoring=MARGIN, refit=False, atol=1e-3)
    assert len(fits) == 3 * len(path.cv_results_["params"])


@pytest.mark.parametrize("ragged", [False, True])
@pytest.mark.parametrize(
    ("model", "grid"),
    [
        (wm.SVDTwinSVC(), {"C": [1, 10], "ridge": [1, 10], "n_components": [2, 5]}),
        (
            make_pipeline(wm.SingularValueMap(), StandardScaler(), wm.SVC(tol=TIGHT)),
            {"singularvaluemap__n_components": [2, 5], "svc__C": [1, 10]},
        ),
        (
            make_pipeline(wm.SingularValueMap(output="diagonal"), wm.MultiRankTwinSVC(rank=5)),
            {"singularvaluemap__n_components": [2, 5]},
        ),
    ],
    ids=["twin", "vector", "diagonal"],
)
def test_each_matrix_is_decomposed_once(model, grid, ragged, monkeypatch):
    X, y = textures()
    X = [matrix[index % 3 :] for index, matrix in enumerate(X)] if ragged else X
    compare(model, grid, X, y, return_train_score=True)
    compare(model, grid, X, y, scoring=lambda model, X, y: model.score(X, y))
    calls = count_calls(monkeypatch, svd, "singular_values")
    PathSearchCV(model, grid, cv=3, refit=False, return_train_score=True).fit(X, y)
    assert sum(len(call[0]) for call in calls) == len(y)


def test_singular_values_behind_a_step_are_computed_once_per_fold(monkeypatch):
    pipeline = make_pipeline(FunctionTransformer(np.abs), wm.SVDTwinSVC(4))
    grid = {"svdtwinsvc__C": [1, 10], "svdtwinsvc__ridge": [1, 10]}
    compare(pipeline, grid, *textures())
    calls = count_calls(monkeypatch, svd, "singular_values")
    PathSearchCV(pipeline, grid, cv=3, refit=False).fit(*textures())
    assert sum(len(call[0]) for call in calls) == 3 * 36


def test_one_decomposition_serves_all_subspace_sizes(monkeypatch):
    grid = {"n_components": [2, 7, 4], "norm": ["l1", "l2"]}
    compare(wm.SubspaceClassifier(), grid, *textures(), scoring=MARGIN)
    calls = count_calls(monkeypatch, svd, "fit_subspaces")
    PathSearchCV(wm.SubspaceClassifier(), grid, cv=3, refit=False).fit(*textures())
    assert len(calls) == 3


def test_a_default_that_cannot_change_along_a_path_gets_its_own():
    grid = [{"n_components": [1, 2]}, {"norm": ["l2"]}]
    compare(wm.SubspaceClassifier(), grid, *textures(), scoring=MARGIN)


def test_a_support_matrix_that_falls_to_zero_keeps_nothing_of_its_start():
    X, y = np.random.RandomState(0).randn(150, 12), np.repeat([0, 1, 2], 50)
    X[:, 0] += y
    model = wm.SupportMatrixClassifier(matrix_shape=(3, 4), multi_class="ovr")
    compare(model, {"nuclear": [0.1, 30, 100]}, X, y, cv=2)
