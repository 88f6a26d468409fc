"""A model that is saved, pickled or mapped comes back as it was."""

import copy
import os
import pickle
import stat
import zipfile

import joblib
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from helpers.stored_models import (
    CASES,
    LABELS,
    NAMES,
    ROWS,
    STACK,
    VALUES,
    assert_same_outputs,
    fitted,
    outputs,
)
from sklearn import config_context, svm
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import PredefinedSplit, RepeatedKFold, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from widemargin._core import runtime
from widemargin.io._registry import ESTIMATORS


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.wm"


def through_file(model, path):
    wm.save(model, path)
    return wm.load(path)


def through_pickle(model, path):
    return pickle.loads(pickle.dumps(model))


def through_mapped_file(model, path):
    joblib.dump(model, path)
    return joblib.load(path, mmap_mode="r")


ROUTES = [through_file, through_pickle, through_mapped_file]


def assert_same(found, expected):
    assert type(found) is type(expected)
    if hasattr(expected, "get_params"):
        assert_same(found.__getstate__(), expected.__getstate__())
    elif isinstance(expected, dict):
        assert found.keys() == expected.keys()
        for key in expected.keys() - {"scorer_"}:
            assert_same(found[key], expected[key])
    elif isinstance(expected, (list, tuple)):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif hasattr(expected, "split") and not isinstance(expected, str):
        assert repr(found) == repr(expected)
    elif np.ma.isMaskedArray(expected):
        assert (found.dtype, found.tolist()) == (expected.dtype, expected.tolist())
    elif sp.issparse(expected):
        assert_same(found.toarray(), expected.toarray())
    else:
        np.testing.assert_array_equal(found, expected, strict=True)


def test_every_estimator_has_a_case():
    assert {type(model) for model, _, _ in CASES.values()} == set(ESTIMATORS.values())
    classes = {name for name in wm.__all__ if isinstance(getattr(wm, name), type)}
    assert set(ESTIMATORS) == classes


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("name", CASES)
def test_outputs_and_attributes_are_identical(name, route, path):
    model, X = fitted(name)
    loaded = route(model, path)
    assert_same_outputs(outputs(loaded, X), outputs(model, X))
    if route is not through_mapped_file:
        assert_same(loaded, model)
    assert_same_outputs(outputs(loaded.fit(X, CASES[name][2]), X), outputs(model, X))


@pytest.mark.parametrize("name", CASES)
def test_a_pickle_holds_nothing_of_its_instruction_set(name, simd):
    model, X = fitted(name)
    expected = outputs(model, X)
    stored = pickle.dumps(model)
    assert b"widemargin._core" not in stored
    for other in runtime.instruction_sets():
        runtime.use_instruction_set(other)
        assert_same_outputs(outputs(pickle.loads(stored), X), expected, 1e-10)


def test_mapped_support_vectors_stay_on_disk(path):
    loaded = through_mapped_file(fitted("svc")[0], path)
    assert isinstance(loaded.support_vectors_.base, np.memmap)


@pytest.mark.parametrize("name", CASES)
def test_arrays_of_another_byte_order_and_layout_load(name):
    model, X = fitted(name)
    if not hasattr(model, "_rebuild"):
        model = model.best_estimator_
    state = model.__getstate__()
    for key, value in state.items():
        if type(value) is np.ndarray and value.dtype.kind in "fi":
            state[key] = value.astype(value.dtype.newbyteorder("S"), order="F")
    loaded = type(model).__new__(type(model))
    loaded.__setstate__(state)
    assert_same_outputs(outputs(loaded, X), outputs(model, X))


@pytest.mark.parametrize(
    "labels",
    [
        NAMES.astype(object),
        np.array(["é", "樹", "a\0b"])[LABELS],
        pd.Series(NAMES, dtype="category"),
        LABELS == 1,
        LABELS.astype(np.uint64) + np.uint64(2**63),
        LABELS.astype(np.float32),
        LABELS.astype("datetime64[D]"),
    ],
)
def test_labels_keep_their_type(labels, path):
    model = wm.SVC().fit(ROWS, labels)
    assert_same(through_file(model, path).predict(ROWS), model.predict(ROWS))


def test_feature_names_are_still_checked(path):
    frame = pd.DataFrame(ROWS, columns=list("abcdéf"))
    loaded = through_file(wm.SVR().fit(frame, VALUES), path)
    assert loaded.feature_names_in_.tolist() == list("abcdéf")
    with pytest.raises(ValueError, match="feature names"):
        loaded.predict(frame[list("fabcdé")])


@pytest.mark.parametrize(
    "model",
    [
        wm.SVC(C=np.inf, gamma=np.float32(0.1), degree=np.int16(2), shrinking=np.False_),
        wm.SVC(class_weight={0: 1, np.int64(1): np.float64(2.5), 2: 0.1 + 0.2}),
        wm.SVC(class_weight={True: 2.0, False: 1.0}, tol=np.longdouble(0.5)),
        wm.SVC(class_weight={np.str_("a"): 2.0, "1": 1.0}, C="not checked until a fit"),
        wm.TwinSVC(C=[1, 2], ridge=np.array([0.5, 2.0])),
        wm.MultiRankSVC(matrix_shape=(2, -1)),
        wm.SVC(class_weight={np.datetime64("2020-01-01"): 2.0}),
        wm.PathSearchCV(wm.SVC(), {"kernel": np.array(["rbf"], np.dtypes.StringDType())}),
    ],
)
def test_parameters_of_an_unfitted_model_keep_their_types(model, path):
    loaded = through_file(model, path)
    assert_same(loaded, model)
    with pytest.raises(NotFittedError):
        loaded.predict(ROWS)


@pytest.mark.parametrize("generator", ["MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64"])
def test_a_random_state_goes_on_where_it_was(generator, path):
    random = np.random.RandomState(getattr(np.random, generator)(1))
    model = wm.SVC(probability=True, random_state=random).fit(ROWS, LABELS)
    random.normal()
    assert_same(through_file(model, path).random_state.normal(size=3), random.normal(size=3))


def test_output_and_routing_settings_are_kept(path):
    framed = wm.SingularValueMap().set_output(transform="pandas").fit(STACK)
    assert isinstance(through_file(framed, path).transform(STACK), pd.DataFrame)
    with config_context(enable_metadata_routing=True):
        routed = wm.SVC().set_fit_request(sample_weight="w").set_score_request(sample_weight=False)
    assert str(through_file(routed, path).get_metadata_routing()) == str(
        routed.get_metadata_routing()
    )


@pytest.mark.parametrize("route", ROUTES)
def test_a_model_without_support_vectors_travels(route, path):
    model = wm.SVR(epsilon=100).fit(ROWS, VALUES)
    assert not len(model.support_)
    assert_same(route(model, path).predict(ROWS), model.predict(ROWS))


@pytest.mark.parametrize("route", ROUTES)
def test_a_loaded_model_resumes_from_its_solution(route, path):
    model = wm.SVR(warm_start=True, C=10).fit(ROWS, VALUES)
    assert route(model, path).fit(ROWS, VALUES).n_iter_ < model.n_iter_


def test_pipelines_travel(path):
    ours = make_pipeline(wm.SingularValueMap(), wm.SVC()).fit(STACK, NAMES)
    assert_same_outputs(outputs(through_file(ours, path), STACK), outputs(ours, STACK))
    mixed = make_pipeline(StandardScaler(), wm.SVC(kernel=np.inner)).fit(ROWS, NAMES)
    assert_same_outputs(outputs(through_pickle(mixed, path), ROWS), outputs(mixed, ROWS))


@pytest.mark.parametrize(
    "options",
    [
        {"cv": RepeatedKFold(n_splits=2, n_repeats=2, random_state=0), "scoring": "f1_macro"},
        {"cv": PredefinedSplit(np.arange(24) % 2), "return_train_score": True},
        {"cv": ShuffleSplit(2, test_size=0.3), "refit": False},
        {"cv": [(np.arange(12), np.arange(12, 24))]},
        {"cv": 2, "scoring": ["accuracy", "f1_macro"], "refit": "f1_macro"},
    ],
)
def test_searches_travel(options, path):
    grid = [
        {"svc__C": np.logspace(0, 1, 2), "svc__class_weight": [None, {"ash": 2}]},
        {"svc": [wm.TwinSVC()], "singularvaluemap__n_components": range(1, 3)},
    ]
    search = wm.PathSearchCV(make_pipeline(wm.SingularValueMap(), wm.SVC()), grid, **options)
    assert_same(through_file(search, path), search)
    loaded = through_file(search.fit(STACK, NAMES), path)
    assert repr(pd.DataFrame(loaded.cv_results_)) == repr(pd.DataFrame(search.cv_results_))
    assert repr(loaded.scorer_) == repr(search.scorer_)
    if search.refit:
        assert_same(loaded.best_estimator_, search.best_estimator_)
        assert loaded.score(STACK, NAMES) == search.score(STACK, NAMES)


class Subclass(wm.SVC):
    pass


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (wm.SVC(kernel=np.inner), r"SVC\.kernel holds a callable"),
        (make_pipeline(StandardScaler(), Subclass()), "subclasses"),
        (wm.PathSearchCV(wm.SVC(), {}, scoring=lambda *_: 0), r"scoring holds a callable"),
        (svm.SVC(), "sklearn.svm"),
        (Subclass(), "subclasses"),
    ],
)
def test_a_model_that_cannot_be_saved_says_so(model, cause, path):
    with pytest.raises(TypeError, match=cause):
        wm.save(clone(model).fit(ROWS, LABELS), path)
    assert not list(path.parent.iterdir())


def test_save_refuses_what_load_would(path):
    model = fitted("svr")[0].set_params(n_jobs="all")
    with pytest.raises(ValueError, match="n_jobs"):
        wm.save(model, path)
    assert copy.deepcopy(model).n_jobs == "all"


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    def disk_full(descriptor):
        raise OSError("No space left on device")

    wm.save(wm.SVR(C=2), path)
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(OSError, match="No space"):
        wm.save(wm.SVR(C=3), path)
    assert wm.load(path).C == 2
    assert list(path.parent.iterdir()) == [path]


def test_an_error_names_the_path_that_was_given(path):
    with pytest.raises(FileNotFoundError, match=r"model\.wm"):
        wm.save(wm.SVR(), path.parent / "absent" / path.name)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and links")
def test_links_and_permissions_are_kept(path):
    path.touch(mode=0o600)
    link = path.with_name("latest")
    link.symlink_to(path)
    wm.save(wm.SVR(C=3), link)
    assert link.is_symlink()
    assert wm.load(path).C == 3
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_the_file_is_repeatable_and_opens_in_numpy(path):
    model = fitted("svc")[0]
    wm.save(model, path)
    first = path.read_bytes()
    wm.save(wm.load(path), path)
    assert path.read_bytes() == first
    with zipfile.ZipFile(path) as archive:
        (member,) = (name for name in archive.namelist() if "support_vectors_" in name)
    with np.load(path, allow_pickle=False) as arrays:
        assert_same(arrays[member], model.support_vectors_)


def test_a_model_whose_callable_kernel_was_replaced_is_neither_used_nor_saved(tmp_path):
    X, y = np.eye(4), [0, 1, 0, 1]
    model = wm.SVC(kernel=lambda A, B: A @ B.T).fit(X, y).set_params(kernel="rbf")
    for call in (lambda: model.predict(X), lambda: wm.save(model, tmp_path / "model.wm")):
        with pytest.raises(ValueError, match="callable kernel"):
            call()
    assert not list(tmp_path.iterdir())
