"""`save` and `load` of models that hold scikit-learn's objects, and of arrays in fewer bytes."""

import io
import json
import os
import zipfile

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from helpers.stored_models import LABELS, NAMES, ROWS, VALUES, assert_same_outputs, outputs
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import (
    compose,
    config_context,
    ensemble,
    feature_selection,
    model_selection,
    multiclass,
    multioutput,
    preprocessing,
)
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, make_scorer
from sklearn.pipeline import make_pipeline, make_union
from skops import io as skops

import widemargin as wm
from widemargin.io._narrow import as_float32, as_indices

SCALED = make_pipeline(preprocessing.StandardScaler(), wm.SVC(probability=True, random_state=0))
GRID = {"svc__C": [1, 10], "svc__class_weight": [None, {False: 2.0, True: 1.0}]}
FRAME = pd.DataFrame({"size": ROWS[:, 0], "kind": NAMES[::-1]})
TEXTS = [" ".join(f"w{word}" for word in range(20 * i, 20 * i + 30)) for i in range(24)]
COLUMNS = compose.make_column_transformer(
    (SimpleImputer(), compose.make_column_selector(dtype_include=np.number)),
    (preprocessing.OneHotEncoder(), ["kind"]),
)
MODELS = [
    (SCALED, ROWS, NAMES),
    (make_pipeline(COLUMNS, wm.SVR()), FRAME, VALUES),
    (make_pipeline(TfidfVectorizer(), wm.LinearSVC()), TEXTS, NAMES),
    (make_pipeline(make_union(PCA(2), feature_selection.SelectKBest(k=2)), wm.SVC()), ROWS, NAMES),
    (make_pipeline(feature_selection.RFE(wm.LinearSVC()), wm.TwinSVC()), ROWS, NAMES),
    (model_selection.GridSearchCV(SCALED, GRID, cv=model_selection.KFold(2)), ROWS, LABELS == 1),
    (model_selection.GridSearchCV(SCALED, {"svc": [wm.SVC(), wm.NuSVC()]}, cv=2), ROWS, NAMES),
    (
        model_selection.RandomizedSearchCV(wm.SVR(), {"C": stats.loguniform(1, 9)}, cv=2),
        ROWS,
        VALUES,
    ),
    (wm.PathSearchCV(SCALED, GRID, cv=2, scoring=make_scorer(f1_score)), ROWS, LABELS == 1),
    (CalibratedClassifierCV(wm.LinearSVC(), cv=2), ROWS, NAMES),
    (CalibratedClassifierCV(wm.SVC(), method="isotonic", cv=2), ROWS, NAMES),
    (multiclass.OneVsRestClassifier(SCALED), ROWS, NAMES),
    (multioutput.RegressorChain(wm.SVR()), ROWS, ROWS[:, :2]),
    (ensemble.BaggingRegressor(wm.SVR(), 3, random_state=np.random.RandomState(0)), ROWS, VALUES),
    (
        ensemble.StackingClassifier([("a", wm.SVC()), ("b", LogisticRegression())], cv=2),
        ROWS,
        NAMES,
    ),
    (ensemble.VotingClassifier([("a", SCALED), ("b", wm.AutoSVC(random_state=0))]), ROWS, NAMES),
    (
        compose.TransformedTargetRegressor(wm.SVR(), func=np.log, inverse_func=np.exp),
        ROWS,
        VALUES**2,
    ),
    (wm.AutoSVR(random_state=0), FRAME, VALUES),
    (
        make_pipeline(
            compose.make_column_transformer((SimpleImputer(), pd.Index(["size"], object))), wm.SVR()
        ),
        FRAME,
        VALUES,
    ),
    (model_selection.TunedThresholdClassifierCV(wm.SVC(), cv=2), ROWS, LABELS == 1),
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.wm"


def document_of(path):
    with zipfile.ZipFile(path) as archive:
        return archive.read("model.json").decode()


@pytest.mark.parametrize(("model", "X", "y"), MODELS, ids=lambda each: type(each).__name__)
def test_a_model_with_foreign_parts_comes_back_whole(model, X, y, path):
    wm.save(model, path)
    assert type(wm.load(path)) is type(model)
    wm.save(model := clone(model).fit(X, y), path)
    loaded = wm.load(path)
    assert_same_outputs(outputs(loaded, X), outputs(model, X))
    assert vars(loaded).keys() == vars(model).keys()
    if hasattr(model, "cv_results_"):
        assert repr(pd.DataFrame(loaded.cv_results_)) == repr(pd.DataFrame(model.cv_results_))
        assert loaded.score(X, y) == model.score(X, y)
    assert '"estimator": [' in document_of(path)  # our models are in our own format
    loaded.fit(X, y)


def test_a_model_that_is_held_twice_is_still_one(path):
    wm.save(ensemble.VotingClassifier([("a", wm.SVC())]).fit(ROWS, NAMES), path)
    loaded = wm.load(path)
    assert loaded.named_estimators_["a"] is loaded.estimators_[0]


def test_requests_for_metadata_are_kept(path):
    with config_context(enable_metadata_routing=True):
        scaler = preprocessing.StandardScaler().set_fit_request(sample_weight=False)
        model = make_pipeline(scaler, wm.SVC().set_fit_request(sample_weight="w"))
        model.note = "kept"
        wm.save(model.fit(ROWS, NAMES, w=LABELS + 1), path)
        loaded = wm.load(path)
        assert (str(loaded.get_metadata_routing()), loaded.note) == (
            str(model.get_metadata_routing()),
            "kept",
        )
        assert_same_outputs(
            outputs(loaded.fit(ROWS, NAMES, w=LABELS + 1), ROWS), outputs(model, ROWS)
        )


def halve(X):
    return X / 2


@pytest.mark.parametrize(
    ("step", "name"),
    [
        (preprocessing.FunctionTransformer(halve), f"{__name__}.halve"),
        (
            feature_selection.SelectFromModel(ensemble.ExtraTreesClassifier(2)),
            "sklearn.tree._tree.Tree",
        ),
    ],
)
def test_other_types_must_be_trusted_by_name(step, name, path):
    model = make_pipeline(step, wm.SVC()).fit(ROWS, NAMES)
    with pytest.raises(TypeError, match=name):
        wm.save(model, path)
    wm.save(model, path, trusted=[name])
    with pytest.raises(ValueError, match=f"may be unsafe.*{name}"):
        wm.load(path)
    assert_same_outputs(outputs(wm.load(path, trusted=[name]), ROWS), outputs(model, ROWS))


def test_a_function_without_a_name_is_refused_even_if_trusted(path):
    model = make_pipeline(preprocessing.FunctionTransformer(lambda X: X), wm.SVC())
    with pytest.raises(TypeError, match="skops cannot store"):
        wm.save(model, path, trusted=[f"{__name__}.<lambda>"])


def write_shell(path, data):
    part = {"skops": [{"array": "shell.npy"}, []]}
    np.save(buffer := io.BytesIO(), np.frombuffer(data, np.uint8))
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(
            "model.json", json.dumps({"format": "widemargin", "version": 2, "model": part})
        )
        archive.writestr("shell.npy", buffer.getvalue())


def test_a_file_cannot_bring_in_a_function(path):
    write_shell(path, skops.dumps(preprocessing.FunctionTransformer(os.getcwd)))
    with pytest.raises(ValueError, match=r"may be unsafe.*getcwd"):
        wm.load(path)


def test_a_damaged_or_compressed_shell_is_refused(path):
    scaler = preprocessing.StandardScaler().fit(np.zeros((2, 9999)))
    for data in (
        b"",
        skops.dumps(scaler)[:-40],
        skops.dumps(scaler, compression=zipfile.ZIP_DEFLATED),
    ):
        write_shell(path, data)
        with pytest.raises(ValueError, match="damaged"):
            wm.load(path)


@given(st.integers(0, 10**6), st.sampled_from([1, 2, 255, 256, 300]))
def test_a_table_holds_every_bit_or_is_not_used(seed, n_distinct):
    rng = np.random.default_rng(seed)
    values = np.r_[-0.0, np.nan, -np.inf, 5e-324, rng.normal(size=300)][:n_distinct]
    array = np.r_[rng.choice([0, values[0]], 9000), values, rng.choice(values, 9000)]
    found = as_indices(array)
    assert (found is None) == (n_distinct > 255)
    assert found is None or found[0][found[1]].tobytes() == array.tobytes()


def test_float32_is_used_only_if_it_holds_every_value():
    array = np.arange(20_000.0)
    assert as_float32(array).dtype == np.float32
    for value in (0.1, 1e300, 1e-300, np.nan):
        assert as_float32(np.r_[array, value]) is None


@pytest.mark.parametrize(
    ("convert", "most_bytes"),
    [
        (np.uint8, 1),
        (lambda X: X / 255, 1),
        (lambda X: np.float32(np.sqrt(X + X.mean(0))), 4),
        (sp.csr_array, 5),
    ],
)
def test_support_vectors_take_the_room_of_their_values(convert, most_bytes, path):
    pixels = np.random.default_rng(0).integers(256, size=(200, 400))
    model = wm.SVC().fit(convert(pixels), np.arange(200) % 2)
    wm.save(model, path)
    assert path.stat().st_size < 1.2 * most_bytes * pixels.size
    found, expected = (each.support_vectors_ for each in (wm.load(path), model))
    assert found.dtype == np.float64
    assert not (found != expected).sum()
