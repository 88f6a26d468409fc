"""PathSearchCV takes what GridSearchCV takes, and fails as it fails."""

import _thread
import inspect
import pickle
import threading
import time

import joblib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers.searches import TIGHT, assert_same_results, classes, compare, curve, textures
from sklearn import clone, config_context
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score, make_scorer
from sklearn.model_selection import GridSearchCV, GroupKFold, LeaveOneOut, cross_val_score
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import widemargin as wm
from widemargin import PathSearchCV

GRID = {"C": [10, 0.1, 1], "gamma": [0.1, 1.0]}
PIPED = {f"svc__{name}": values for name, values in GRID.items()}


def svc(**parameters):
    return wm.SVC(tol=TIGHT, **parameters)


def test_it_has_the_parameters_of_grid_search():
    assert str(inspect.signature(PathSearchCV)) == str(inspect.signature(GridSearchCV))


@pytest.mark.filterwarnings("ignore")
def test_scikit_learn_checks():
    results = check_estimator(PathSearchCV(wm.SVC(), {"C": [1, 3]}, cv=2), on_fail=None)
    theirs = check_estimator(GridSearchCV(wm.SVC(), {"C": [1, 3]}, cv=2), on_fail=None)
    failed = [
        {each["check_name"] for each in run if each["status"] == "failed"}
        for run in (results, theirs)
    ]
    assert failed[0] <= failed[1]


def test_the_best_candidate_is_refitted_and_answers():
    X, y = classes()
    y = np.array(["no", "yes"])[y]
    path, plain = compare(svc(), GRID, X, y)
    np.testing.assert_array_equal(*(each.cv_results_["rank_test_score"] for each in (path, plain)))
    assert (path.best_params_, path.best_index_) == (plain.best_params_, plain.best_index_)
    assert (path.best_score_, path.score(X, y)) == (plain.best_score_, plain.score(X, y))
    for each in (path, pickle.loads(pickle.dumps(path))):
        np.testing.assert_array_equal(each.decision_function(X), plain.decision_function(X))
    assert path.best_estimator_.get_params() == plain.best_estimator_.get_params()
    assert not hasattr(path.estimator, "classes_")
    assert not hasattr(path.set_params(refit=False).fit(X, y), "best_estimator_")


def _two_metrics(model, X, y):
    return {"a": model.score(X, y), "b": np.float32(len(model.support_))}


@pytest.mark.parametrize(
    ("scoring", "refit"),
    [
        ("roc_auc", True),
        ("accuracy", False),
        (["accuracy", "roc_auc"], "roc_auc"),
        (("f1", "recall"), False),
        ({"f": make_scorer(f1_score), "own": lambda model, X, y: -model.C}, "own"),
        (_two_metrics, "a"),
        (None, lambda results: 2),
    ],
)
def test_scorers_and_refit(scoring, refit):
    options = {"scoring": scoring, "refit": refit, "return_train_score": True}
    path, plain = compare(svc(), GRID, *classes(), **options)
    assert getattr(path, "best_index_", None) == getattr(plain, "best_index_", None)
    assert (path.multimetric_, repr(path.scorer_)) == (plain.multimetric_, repr(plain.scorer_))


def test_a_scorer_of_the_users_sees_the_whole_pipeline_and_raw_rows():
    def scorer(pipeline, X, y):
        assert [name for name, _ in pipeline.steps] == ["standardscaler", "svc"]
        return X.mean() + pipeline[0].mean_.sum() + pipeline.decision_function(X).mean()

    X, y = classes()
    pipeline = make_pipeline(StandardScaler(copy=False), svc())
    compare(pipeline, PIPED, X + 9, y, scoring=scorer, error_score="raise", refit=False)


def test_a_scorer_of_the_users_is_not_entered_twice_at_once():
    inside = threading.Lock()

    def scorer(model, X, y):
        assert inside.acquire(blocking=False)
        time.sleep(0.002)
        inside.release()
        return model.kkt_violation_.max()

    search = PathSearchCV(wm.SVC(n_jobs=4), GRID, scoring=scorer, error_score="raise")
    assert search.fit(*classes(500)).best_score_ <= 1.1e-3


def test_splitters_groups_and_weights():
    X, y = classes()
    groups, weights = np.arange(90) % 7, np.arange(90) % 3 + 0.5
    compare(svc(), GRID, X, y, cv=GroupKFold(3), fit={"groups": groups, "sample_weight": weights})
    compare(svc(), GRID, X.tolist(), y.tolist(), fit={"sample_weight": weights.tolist()})
    compare(svc(), GRID, X[:12], y[:12], cv=LeaveOneOut())
    compare(
        svc(), GRID, X, y, cv=[(list(range(60)), list(range(60, 90))), (groups > 1, groups < 2)]
    )
    fit = {"svc__sample_weight": weights, "standardscaler__sample_weight": weights[::-1]}
    compare(make_pipeline(StandardScaler(), svc()), PIPED, X, y, fit=fit, scoring="roc_auc")


@pytest.mark.parametrize("own_scorer", [False, True])
def test_metadata_routing(own_scorer):
    X, y = classes()
    weights = np.arange(90) % 3 + 0.5
    with config_context(enable_metadata_routing=True):
        model = svc().set_fit_request(sample_weight="cost").set_score_request(sample_weight=True)
        pipeline = make_pipeline(StandardScaler().set_fit_request(sample_weight=True), model)
        pipeline.set_score_request(sample_weight=True)
        scorer = make_scorer(accuracy_score).set_score_request(sample_weight=True)
        fit = {"cost": weights, "sample_weight": weights[::-1], "groups": np.arange(90) % 7}
        options = {"scoring": scorer if own_scorer else None, "cv": GroupKFold(3)}
        options["error_score"] = "raise"
        compare(model, GRID, X, y, fit=fit, **options)
        compare(pipeline, PIPED, X, y, fit=fit, **options)
        with pytest.raises(TypeError, match="unknown"):
            PathSearchCV(model, GRID).fit(X, y, unknown=weights)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_data_frames(frame):
    X, y = curve()
    X = frame(dict(zip("abc", X.T, strict=True)))
    path, _ = compare(wm.SVR(tol=TIGHT), GRID, X, pd.Series(y, index=np.arange(90)[::-1]))
    assert path.feature_names_in_.tolist() == ["a", "b", "c"]
    columns = make_column_transformer((StandardScaler(), ["c", "a"]))
    compare(make_pipeline(columns, svc()), PIPED, X, y > 0)


class Shifted(wm.SVR):
    def fit(self, X, y):
        return super().fit(X, y + 1)


def test_other_estimators():
    X, y = classes(450)
    compare(LogisticRegression(), {"C": [0.01, 1]}, X, y, fit={"sample_weight": y + 1.0})
    compare(KMeans(random_state=0), {"n_clusters": [2, 3]}, X, None)
    compare(Shifted(), {"C": [0.1, 1]}, X, y)
    mixed = Pipeline([("model", svc(n_jobs=2))])
    compare(mixed, {"model": [svc(n_jobs=2), LogisticRegression()], "model__C": [0.1, 1]}, X, y)


def test_nested_in_cross_validation():
    found, expected = (
        cross_val_score(kind(svc(), {"C": [0.01, 1]}, cv=2), *classes(), cv=2)
        for kind in (PathSearchCV, GridSearchCV)
    )
    np.testing.assert_array_equal(found, expected)


@pytest.mark.filterwarnings("ignore:One or more")
@pytest.mark.parametrize("error_score", [np.nan, -1])
@pytest.mark.parametrize(
    ("model", "grid", "data", "message"),
    [
        (svc(), {"C": [1, -1, "a", 10]}, classes(), "'C' parameter"),
        (
            wm.NuSVC(tol=TIGHT, class_weight={0: 3}),
            {"nu": [0.3, 0.9, 0.4]},
            classes(),
            "infeasible",
        ),
        (wm.SubspaceClassifier(), {"n_components": [2, 99, 3]}, textures(), "must be below"),
        (wm.SVDTwinSVC(), {"n_components": [2, 99], "C": [1, 2]}, textures(), "too large"),
        (
            make_pipeline(StandardScaler(), svc()),
            {"standardscaler__copy": [True, "a"]},
            classes(),
            "'copy' parameter",
        ),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_failing_candidate_fails_alone(model, grid, data, message, error_score):
    with pytest.warns(FitFailedWarning, match=message) as caught:
        path, plain = compare(model, grid, *data, error_score=error_score, return_train_score=True)
    assert [each.category for each in caught].count(FitFailedWarning) == 2
    np.testing.assert_array_equal(*(each.cv_results_["rank_test_score"] for each in (path, plain)))
    with pytest.raises(ValueError, match=message):
        PathSearchCV(model, grid, error_score="raise").fit(*data)


@pytest.mark.filterwarnings("ignore:One or more", "ignore::sklearn.exceptions.FitFailedWarning")
@pytest.mark.parametrize(
    ("model", "data"), [(svc(gamma=0.01), classes(90, 120)), (wm.SVDTwinSVC(), textures(90))]
)
def test_nan_in_one_row_fails_the_fits_and_scores_that_meet_it(model, data):
    X, y = data[0].copy(), data[1]
    X[0, 0] = np.nan
    cv = [(np.arange(5, 70), np.arange(70, 90)), (np.arange(5, 70), [0]), (np.arange(70), [80])]
    with pytest.warns(UserWarning, match="Scoring failed"):
        path, _ = compare(model, {"C": [1, 10]}, X, y, cv=cv, refit=False)
    assert np.isfinite(path.cv_results_["split0_test_score"]).all()


@pytest.mark.filterwarnings("ignore:One or more")
@pytest.mark.parametrize("scoring", [None, ["accuracy", "f1"]])
def test_a_step_that_refuses_test_rows_fails_the_score(scoring):
    X, y = classes()
    pipeline = make_pipeline(OneHotEncoder(), svc())
    with pytest.warns(UserWarning, match="(?s)Scoring failed.*unknown categories"):
        compare(pipeline, PIPED, X, y, scoring=scoring, refit=False)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"param_grid": {"C": [-1]}}, ValueError, "All the 5 fits failed"),
        ({"param_grid": {"D": [1]}}, ValueError, "Invalid parameter 'D'"),
        ({"param_grid": {"C": 1}}, TypeError, "needs to be a list"),
        ({"param_grid": []}, ValueError, "No fits"),
        ({"cv": []}, ValueError, "No fits"),
        ({"estimator": 3}, ValueError, "'estimator'"),
        ({"error_score": "ignore"}, ValueError, "'error_score'"),
        ({"n_jobs": 0}, ValueError, "'n_jobs'"),
        ({"scoring": "speed"}, ValueError, "'scoring'"),
        ({"scoring": ["f1", "recall"]}, ValueError, "refit must be set"),
        ({"scoring": _two_metrics}, ValueError, "refit must be set"),
        ({"scoring": lambda *_: "high"}, ValueError, "must return a number"),
        ({"refit": lambda results: 99}, IndexError, "out of range"),
        ({"refit": lambda results: "a"}, TypeError, "not an integer"),
    ],
)
def test_mistakes_are_named_and_leave_the_search_as_it_was(options, error, message):
    search = PathSearchCV(svc(), GRID).fit(*classes())
    results = search.cv_results_
    vars(search).update(options)
    with pytest.raises(error, match=message):
        search.fit(*classes())
    assert search.cv_results_ is results


def test_warnings_and_errors_come_back_from_threads():
    search = PathSearchCV(wm.SVC(max_iter=3, n_jobs=2), GRID, refit=False)
    with pytest.warns(ConvergenceWarning, match="max_iter") as caught:
        search.fit(*classes(500))
    assert len(caught) == 30
    with pytest.raises(ConvergenceWarning):
        clone(search).set_params(error_score="raise").fit(*classes(500))


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_interruption_stops_the_threads(n_jobs):
    X, y = curve(3000)
    search = PathSearchCV(wm.SVR(n_jobs=2, tol=1e-9, epsilon=0), {"C": [1e5], "gamma": [1, 2, 3]})
    before = set(threading.enumerate())
    threading.Timer(0.2, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt), joblib.parallel_config(backend="threading"):
        search.set_params(n_jobs=n_jobs).fit(X, y)
    for thread in set(threading.enumerate()) - before:
        thread.join(5)
        assert not thread.is_alive()


@pytest.mark.parametrize("n_granted", [0, 1, 2])
def test_a_search_goes_on_without_the_threads_that_it_is_refused(n_granted, monkeypatch):
    X, y = classes(500)
    search = PathSearchCV(wm.SVC(n_jobs=4), GRID, cv=3, error_score="raise")
    expected, asked, start = search.fit(X, y).cv_results_, [], threading.Thread.start

    def start_or_refuse(thread):
        asked.append(thread)
        if len(asked) > n_granted:
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", start_or_refuse)
    assert_same_results(search.fit(X, y).cv_results_, expected, atol=0)
    assert len(asked) > n_granted
    assert not any(thread.is_alive() for thread in asked)


try:
    from sklearn.callback import FitCallback
except ImportError:  # before scikit-learn 1.9
    FitCallback = object


class Listener(FitCallback):
    """A scikit-learn callback that records every task that begins."""

    def __init__(self):
        self.heard = []

    def setup(self, estimator, context):
        self.heard.append(type(estimator).__name__)

    def teardown(self, estimator, context):
        pass

    def on_fit_task_begin(self, estimator, context):
        self.heard.append(context.task_name)

    def on_fit_task_end(self, estimator, context):
        pass


@pytest.mark.skipif(not hasattr(Pipeline, "set_callbacks"), reason="needs scikit-learn 1.9")
@pytest.mark.parametrize("place", ["search", "pipeline", "step", "nested step", "grid"])
def test_callbacks_see_every_fit(place):
    def heard(kind):
        listener, inner = Listener(), make_pipeline(StandardScaler())
        step = make_column_transformer((inner, [0, 1])) if place == "nested step" else inner
        pipeline = Pipeline([("first", None if place == "grid" else step), ("svc", svc())])
        grid = {"svc__C": [1, 10]} | ({"first": [step]} if place == "grid" else {})
        search = kind(pipeline, grid, cv=3)
        {"search": search, "pipeline": pipeline}.get(place, inner).set_callbacks(listener)
        search.fit(*classes())
        return [name.replace(kind.__name__, "search") for name in listener.heard]

    expected = heard(GridSearchCV)
    assert len(expected) >= 7
    assert heard(PathSearchCV) == expected


def test_progress_is_shown_only_when_asked_for(capsys):
    PathSearchCV(svc(), GRID, cv=3).fit(*classes())
    assert capsys.readouterr() == ("", "")
    PathSearchCV(svc(), GRID, cv=3, verbose=1).fit(*classes())
    assert "18/18" in capsys.readouterr().err
