"""In onnxruntime, an exported graph gives the model's own answers."""

import datetime
import pickle
import warnings

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import skl2onnx
from helpers.stored_models import CASES, fitted
from hypothesis import given
from hypothesis import strategies as st
from reference.kernels import dense
from sklearn import ensemble, svm
from sklearn.base import clone, is_regressor
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.datasets import load_breast_cancer
from sklearn.decomposition import PCA
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import RFE
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, QuantileTransformer, StandardScaler

import widemargin as wm
from widemargin._core import runtime
from widemargin.io import from_sklearn, read_libsvm_model, to_onnx

_random = np.random.default_rng(0)
LABELS = np.arange(150) % 5
ROWS = _random.random((150, 6)) + np.eye(5, 6)[LABELS]
QUERIES = 2 * _random.random((300, 6))
VALUES = ROWS[:, 0] * ROWS[:, 1] - ROWS[:, 2]
KERNELS = ("linear", "poly", "rbf", "sigmoid", "laplacian", "chi2", "cosine", "tanimoto")
WITHOUT_GRAPH = ("singular_value_map", "svd_twin", "table_reader")


def session_of(model, X):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "The graph differs")
        graph = to_onnx(model, X)
    onnx.checker.check_model(graph, full_check=True)
    # skl2onnx splits text with an operator of onnxruntime's own.
    domains = {node.domain for node in graph.graph.node if node.op_type != "Tokenizer"}
    assert domains <= {"", "ai.onnx.ml"}
    return onnxruntime.InferenceSession(graph.SerializeToString())


def run(model, X):
    return session_of(model, X[:1]).run(None, {"X": dense(X) if sp.issparse(X) else X})


def assert_same_answers(model, X, tolerance=1e-9, found=None):
    found = run(model, X) if found is None else found
    if is_regressor(model):
        expected = model.predict(X).reshape(X.shape[0], -1)
    else:
        np.testing.assert_array_equal(found[0], model.predict(X))
        method = "predict_proba" if hasattr(model, "predict_proba") else "decision_function"
        if (expected := getattr(model, method)(X)).ndim == 1:
            expected = expected[:, None] * ([-1, 1] if hasattr(model, "classes_") else 1)
    np.testing.assert_allclose(found[-1], expected, rtol=tolerance, atol=tolerance)
    assert found[-1].shape == expected.shape


@pytest.mark.parametrize("name", [name for name in CASES if not name.startswith(WITHOUT_GRAPH)])
def test_every_kind_of_model(name):
    model, X = fitted(name)
    X = X * 1.01  # a training row may have a score of exactly zero
    if name == "relevance":
        np.testing.assert_allclose(run(model, X)[0], model.transform(X))
    else:
        assert_same_answers(model, X)


@pytest.mark.parametrize("name", [name for name in CASES if not name.startswith(WITHOUT_GRAPH)])
def test_a_stored_model_gives_the_same_graph(name, tmp_path):
    model, X = fitted(name)
    wm.save(model, tmp_path / "model")
    expected = run(model, X)
    for stored in (wm.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_equal(run(stored, X), expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("kernel", KERNELS)
def test_every_kernel(kernel, form, dtype):
    rows, queries = (np.where(each > 0.4, each, 0) for each in (ROWS, QUERIES))
    rows[:, 3], rows[0], queries[0] = rows[:, 3] > 0, 0, 0
    for model, y in ((wm.SVC(kernel=kernel), LABELS), (wm.SVR(kernel=kernel), VALUES)):
        model.fit(form(rows), y)
        assert_same_answers(model, queries.astype(dtype), 1e-9 if dtype is np.float64 else 1e-3)


@pytest.mark.parametrize("weightless", [(), (0,), (1, 2, 4)])
@pytest.mark.parametrize("scheme", ["ovo", "ovr", "tree"])
@pytest.mark.parametrize(
    "model",
    [
        wm.SVC(),
        wm.SVC(probability=True, random_state=0),
        wm.SVC(break_ties=True),
        wm.SVC(decision_function_shape="ovo"),
        wm.TwinSVC(kernel="rbf", normalize_distance=True),
        wm.MultiRankSVC(matrix_shape=(2, 3)),
    ],
    ids=repr,
)
def test_every_scheme(model, scheme, weightless):
    model = clone(model).set_params(multi_class=scheme)
    assert_same_answers(model.fit(ROWS, LABELS, ~np.isin(LABELS, weightless)), QUERIES)


@pytest.mark.parametrize("y", [LABELS > 2, LABELS, np.eye(5)[LABELS, :3]], ids=["2", "5", "labels"])
@pytest.mark.parametrize("cls", [wm.SVC, wm.LinearSVC, wm.ReducedSVC])
def test_probabilities(cls, y):
    assert_same_answers(cls(probability=True, random_state=0).fit(ROWS, y), QUERIES)


@given(st.integers(0, 10**6), st.sampled_from(["rbf", "laplacian", "chi2"]), st.booleans())
def test_float32_labels_are_exact_on_dirty_rows(seed, kernel, is_raw):
    rng = np.random.default_rng(seed)
    X = rng.random((200, 5)) * 10.0 ** rng.integers(-2, 4, 5) ** is_raw
    X[:, 0] += rng.choice([0, 1e3, 1.7e9])
    X[rng.random(X.shape) < 0.01] = rng.choice([0, 9999, 1e20])
    X = X.astype(np.float32)
    model = wm.SVC(kernel=kernel, gamma=rng.choice([0.01, 1]), C=rng.choice([1, 1000]))
    model.fit(X[:100].repeat(2, axis=0), rng.integers(rng.integers(2, 4), size=100).repeat(2))
    np.testing.assert_array_equal(run(model, X)[0], model.predict(X))


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_rows_next_to_the_boundary_are_computed_again(kernel):
    model = wm.SVC(kernel=kernel, C=1e4, gamma=0.1).fit(ROWS, _random.permutation(LABELS) > 2)
    sides = model.predict(QUERIES)
    low, high = (QUERIES[sides == side][:30].astype(np.float32) for side in (False, True))
    for _ in range(30):  # bisect down to neighbouring values of float32
        middle = (low + high) / 2
        is_high = model.predict(middle)[:, None]
        low, high = np.where(is_high, low, middle), np.where(is_high, middle, high)
    with runtime.recording_routes() as taken:
        found = run(model, np.vstack([low, high]))[0]
    assert "onnx/float32" in taken
    assert found.tolist() == [0] * 30 + [1] * 30


@pytest.mark.parametrize(
    ("far", "routes"),
    [(1, {"onnx/float32"}), (500, set()), (1e20, {"onnx/levels", "onnx/differences"})],
)
def test_far_vectors_rule_out_float32_and_then_products(far, routes):
    X = np.column_stack([ROWS, np.arange(150) == 0]) * [1, 1, 1, 1, 1, 1, far]
    model = wm.SVR(gamma=1, epsilon=0).fit(X, VALUES)
    with runtime.recording_routes() as taken:
        to_onnx(model, X.astype(np.float32))
    assert {route for route in taken if route.startswith("onnx/")} == routes
    assert_same_answers(model, X.astype(np.float32), 1e-4)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
def test_raw_features_keep_their_labels(kernel):
    X, y = load_breast_cancer(return_X_y=True)
    assert_same_answers(wm.SVC(kernel=kernel, C=10).fit(X, y), X.astype(np.float32), 1e-3)


@pytest.mark.parametrize("norm", ["l1", "l2"])
@pytest.mark.parametrize("offset", [0, 1e6])
@pytest.mark.parametrize("y", [LABELS, LABELS > 2], ids=["5", "2"])
def test_subspaces(norm, offset, y):
    model = wm.SubspaceClassifier(2, norm=norm).fit(ROWS + offset, y)
    assert_same_answers(model, QUERIES + offset, 1e-7)


@pytest.mark.parametrize("n_rows", [0, 1, 1025, 3000])
def test_any_number_of_rows(n_rows):
    model = wm.SVC(probability=True).fit(ROWS, LABELS)
    queries = np.resize(QUERIES, (n_rows, 6)).astype(np.float32)
    found = session_of(model, queries).run(None, {"X": queries})
    assert found[1].shape == (n_rows, 5)
    if n_rows:
        assert_same_answers(model, queries, 1e-4, found)


def test_models_without_support_vectors_and_imported_ones(tmp_path):
    assert_same_answers(wm.SVR(epsilon=100).fit(ROWS, np.ones(150)), QUERIES)
    assert_same_answers(from_sklearn(svm.NuSVC().fit(ROWS, LABELS)), QUERIES)
    assert_same_answers(from_sklearn(svm.LinearSVC().fit(ROWS, LABELS)), QUERIES)
    header = "svm_type c_svc\nkernel_type linear\nnr_class 3\ntotal_sv 3\nrho 0 0 0\nlabel 2 0 1\n"
    (tmp_path / "model").write_text(header + "nr_sv 1 1 1\nSV\n1 1 1:1\n-1 1 2:1\n-1 -1 3:1\n")
    corners = np.stack(np.meshgrid(*[[0.0, 1.0]] * 3), axis=-1).reshape(-1, 3)
    model = read_libsvm_model(tmp_path / "model")
    np.testing.assert_array_equal(run(model, corners)[0], model.predict(corners))


NAMES = np.array(list("edcba"))[LABELS]
SOFT = wm.SVC(probability=True, random_state=0)
NESTED = [
    (make_pipeline(StandardScaler(), PCA(4), wm.SVC()), NAMES),
    (
        make_pipeline(
            StandardScaler(), wm.RelevanceScaler(regression=True), wm.ReducedSVR(n_basis=20)
        ),
        VALUES,
    ),
    (make_pipeline(StandardScaler(), wm.OneClassSVM()), None),
    (make_pipeline(StandardScaler(), wm.PathSearchCV(wm.TwinSVC(), {"C": [0.1, 1]})), LABELS),
    (wm.PathSearchCV(make_pipeline(StandardScaler(), SOFT), {"svc__C": [1, 2]}), LABELS),
    (RandomizedSearchCV(wm.SVR(), {"C": [1, 2]}, n_iter=1), VALUES),
    (make_pipeline("passthrough", StandardScaler(), wm.SVR()), VALUES),
    (GridSearchCV(wm.LinearSVC(), {"C": [1, 2]}), NAMES),
    (CalibratedClassifierCV(wm.SVC(kernel="laplacian"), cv=2), LABELS),
    (CalibratedClassifierCV(wm.LinearSVC(), ensemble=False), LABELS > 2),
    (MultiOutputRegressor(wm.SVR()), ROWS[:, :2]),
    (ensemble.BaggingClassifier(SOFT, 3, max_features=4, random_state=0), LABELS),
    (ensemble.BaggingRegressor(wm.LinearSVR(), 3, random_state=0), VALUES),
    (ensemble.VotingRegressor([("a", wm.SVR()), ("b", wm.AutoSVR(random_state=0))]), VALUES),
    (ensemble.StackingClassifier([("a", wm.SVC()), ("b", SOFT)]), LABELS),
    (ensemble.StackingClassifier([("a", SOFT), ("b", SOFT)]), LABELS > 2),
    (
        ensemble.VotingClassifier(
            [("a", SOFT), ("b", LogisticRegression())], voting="soft", flatten_transform=False
        ),
        NAMES,
    ),
]


@pytest.mark.parametrize(("model", "y"), NESTED, ids=lambda each: type(each).__name__)
def test_models_inside_those_of_scikit_learn(model, y):
    assert_same_answers(clone(model).fit(ROWS, y), QUERIES.astype(np.float32), 1e-3)


@pytest.mark.parametrize("inner", [SOFT, wm.LinearSVC()])
def test_one_against_the_rest_labels_by_scores(inner):
    model = make_pipeline(StandardScaler(), OneVsRestClassifier(inner)).fit(ROWS, NAMES)
    np.testing.assert_array_equal(run(model, QUERIES.astype(np.float32))[0], model.predict(QUERIES))


def test_a_graph_that_differs_from_its_model_warns():
    model = make_pipeline(StandardScaler(), wm.SVR()).fit(ROWS, VALUES)
    model[0].transform = lambda X: X  # which skl2onnx does not see
    with pytest.warns(UserWarning, match="differs from this Pipeline"):
        to_onnx(model, ROWS)


def feed(session, frame):
    """The inputs of a graph that takes one for each column."""
    feeds = {}
    for each in session.get_inputs():
        column = frame[each.name]
        if each.type == "tensor(string)":
            column = column.astype(object).fillna("").map(str)
        elif column.dtype.kind == "M":
            column = (column - pd.Timestamp(0)).dt.total_seconds()
        feeds[each.name] = column.to_numpy(object if "string" in each.type else None)[:, None]
    return feeds


def homes(n_rows, seed):
    rng = np.random.default_rng(seed)
    hours = rng.integers(-(10**6), 10**6, n_rows).astype("m8[h]")
    frame = pd.DataFrame(
        {
            "id": range(n_rows),
            "area": np.where(rng.random(n_rows) < 0.1, np.nan, rng.lognormal(size=n_rows).round(1)),
            "town": rng.choice([None, *"abcdefghijklmnopqrstuvwxyz"[: 12 + 5 * seed]], n_rows),
            "label": pd.Categorical(rng.choice([True, False], n_rows)),
            "sold": np.where(
                rng.random(n_rows) < 0.05, np.datetime64("NaT"), np.datetime64(0, "s") + hours
            ),
        }
    )
    return frame, frame["area"].fillna(1) * (1 + (frame["town"] == "b")) + frame[
        "sold"
    ].dt.month.fillna(0)


@pytest.mark.parametrize("scaler", [None, StandardScaler(), QuantileTransformer(n_quantiles=32)])
@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_tables_of_mixed_columns(n_classes, scaler):
    (frame, y), queries = homes(200, 0), homes(500, 1)[0]
    y = pd.qcut(y, n_classes, labels=False) if n_classes else y
    model = (wm.AutoSVC if n_classes else wm.AutoSVR)(kernels=["rbf"], random_state=0).fit(frame, y)
    if scaler:
        steps = [clone(step) for _, step in model.best_estimator_.steps]
        model = make_pipeline(*steps[:2], clone(scaler), steps[-1]).fit(frame, y)
    session = session_of(model, frame)
    assert [each.name for each in session.get_inputs()] == ["area", "town", "label", "sold"]
    assert_same_answers(model, queries, 1e-8, session.run(None, feed(session, queries)))


def test_every_day_of_four_centuries_has_its_parts():
    days = pd.DataFrame(
        {"day": np.arange("1801-01-01", "2201-01-01", dtype="M8[D]").astype("M8[s]")}
    )
    model = make_pipeline(wm.TableReader(), wm.RelevanceScaler(n_rounds=0))
    session = session_of(model.fit(days, np.arange(len(days)) % 2), days)
    seconds = days.to_numpy().astype(np.float64)
    np.testing.assert_array_equal(session.run(None, {"day": seconds})[0], model.transform(days))


def test_word_counts_and_numeric_frames():
    counts = sp.csr_array(_random.poisson(ROWS).astype(float))
    model = wm.AutoSVC(kernels=["linear"], random_state=0).fit(counts, LABELS)
    assert_same_answers(model, counts)
    for library in (pd, pl):
        frame = library.DataFrame(dict(zip("abcdef", ROWS.T, strict=True)))
        model = make_pipeline(StandardScaler(), wm.SVR()).fit(frame, VALUES)
        assert_same_answers(model, frame, found=session_of(model, frame).run(None, {"X": ROWS}))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("as_given", [lambda frame: frame, lambda frame: frame.to_numpy()])
@pytest.mark.parametrize(
    "column",
    [
        pd.array([None, *LABELS[1:]], "Int64"),
        ["?", *LABELS[1:].astype(str)],
        LABELS.astype(str),
        pd.to_timedelta(LABELS, unit="D"),
        [datetime.time(each) for each in LABELS],
    ],
)
def test_a_table_of_numbers_has_a_numeric_input_however_they_are_typed(column, as_given):
    table = as_given(pd.DataFrame({"a": ROWS[:, 0], "b": column}))
    imputer = SimpleImputer(keep_empty_features=True)
    model = make_pipeline(wm.TableReader(), imputer, StandardScaler(), wm.SVR())
    session = session_of(model.fit(table, VALUES), table)
    assert_same_answers(model, table, found=session.run(None, {"X": model[0].transform(table)}))
    assert session_of(model, table[:0]).get_inputs()[0].type == "tensor(double)"


def test_a_category_that_is_a_whole_number_needs_no_point():
    frame = pd.DataFrame({"x": ["1.0", "2.0", "other"]})
    model = make_pipeline(wm.TableReader(), wm.RelevanceScaler(n_rounds=0)).fit(frame, [0, 1, 0])
    found = session_of(model, frame).run(None, {"x": [["1"], ["2.0"], ["other"]]})[0]
    np.testing.assert_array_equal(found, model.transform(frame))


def test_a_column_transformer_gets_an_input_for_each_column():
    frame = pd.DataFrame({"size (cm)": ROWS[:, 0].astype(np.float32), "kind": NAMES[::-1]})
    parts = [("a", StandardScaler(), ["size (cm)"]), ("b", OneHotEncoder(), ["kind"])]
    model = make_pipeline(ColumnTransformer(parts), wm.SVC()).fit(frame, LABELS > 2)
    session = session_of(model, frame)
    assert_same_answers(model, frame, 1e-4, session.run(None, feed(session, frame)))


def test_columns_are_found_by_name_or_their_order_is_checked():
    frame = pd.DataFrame(ROWS[:, :3], columns=["label", "label_", "c"])
    model = wm.AutoSVC(kernels=["rbf"], random_state=0).fit(frame, LABELS)
    with pytest.raises(ValueError, match="reads columns by position"):
        to_onnx(model, frame.iloc[:, ::-1])
    model = make_pipeline(model).fit(frame.assign(id=[f"r{i}" for i in range(150)]), LABELS)
    session = session_of(model, frame)
    assert_same_answers(model, frame, found=session.run(None, feed(session, frame)))


def test_documents():
    texts = np.array([f"Word{label} and w{row % 7}" for row, label in enumerate(LABELS)], object)
    assert_same_answers(
        make_pipeline(TfidfVectorizer(), wm.LinearSVC()).fit(texts, NAMES), texts, 1e-5
    )


def test_targets_below_the_range_of_float32():
    model = wm.SVR(C=1e-60, epsilon=1e-61).fit(ROWS, VALUES * 1e-60)
    np.testing.assert_allclose(run(model, QUERIES)[0][:, 0], model.predict(QUERIES), rtol=1e-9)


def test_a_large_classifier_screens_float64_input_too():
    X = np.random.default_rng(0).normal(size=(1500, 4))
    model = wm.SVC().fit(X, np.arange(1500) % 3)
    with runtime.recording_routes() as taken:
        assert_same_answers(model, X, 1e-3)
    assert "onnx/float32" in taken


class Subclass(wm.SVC):
    pass


@pytest.mark.parametrize(
    ("model", "y", "cause"),
    [
        (wm.SVC(kernel=np.inner), LABELS, "SVC cannot be exported to ONNX: its kernel is a Python"),
        (wm.SVDTwinSVC(matrix_shape=(2, 3)), LABELS, "SVDTwinSVC .* singular values"),
        (
            make_pipeline(wm.SingularValueMap(matrix_shape=(2, 3)), wm.SVC()),
            LABELS,
            "SingularValueMap",
        ),
        (make_pipeline(wm.SubspaceClassifier(), wm.SVC()), LABELS, "only as a classifier"),
        (make_pipeline(wm.TableReader(), PCA(), wm.SVC()), LABELS, r"its step PCA\(\)"),
        (TransformedTargetRegressor(wm.SVR()), VALUES, "TransformedTargetRegressor"),
        (wm.SVC(), np.datetime64(datetime.date(2020, 1, 1)) + LABELS, "its labels"),
        (
            make_pipeline(
                wm.TableReader(), OneHotEncoder(handle_unknown="infrequent_if_exist"), wm.SVC()
            ),
            LABELS,
            "its step OneHotEncoder",
        ),
        (RFE(wm.LinearSVC()), LABELS, "skl2onnx cannot convert RFE"),
        (Subclass(), LABELS, "Subclass"),
        (make_pipeline(StandardScaler(), Subclass()), LABELS, "Subclass"),
    ],
)
def test_what_cannot_be_exported_is_named(model, y, cause):
    with pytest.raises(TypeError, match=cause):
        to_onnx(clone(model).fit(ROWS, y), ROWS)


def test_bad_arguments():
    with pytest.raises(NotFittedError):
        to_onnx(wm.SVC(), ROWS)
    with pytest.raises(ValueError, match="samples of 6 values"):
        to_onnx(wm.SVC().fit(ROWS, LABELS), ROWS[:, :5])
    wide = sp.eye_array(40, 10**7, format="csr")
    with pytest.raises(TypeError, match="an ONNX file cannot hold"):
        to_onnx(wm.SVC().fit(wide, np.arange(40) % 2), wide)
    to_onnx(model := make_pipeline(StandardScaler(), wm.SVR()).fit(ROWS, VALUES), ROWS)
    with pytest.raises(TypeError, match=r"widemargin\.io\.to_onnx"):
        skl2onnx.to_onnx(model, ROWS)
