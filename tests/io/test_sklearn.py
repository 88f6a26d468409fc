"""Conversion to and from `sklearn.svm`, and on to ONNX."""

import pickle

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import scipy.sparse as sp
import skl2onnx
from sklearn import svm
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, make_blobs
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import widemargin as wm
from widemargin._core import runtime
from widemargin.io import from_sklearn, to_sklearn

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated in.* 1.9:FutureWarning")

X, CLASSES = make_blobs(80, 4, centers=4, center_box=(-2, 2), random_state=0)
QUERIES = X[::-1] * 0.9
NAMES = np.array(["d", "b", "a", "c"])[CLASSES]
PROBLEMS = [(name, y) for name in ("SVC", "NuSVC") for y in (CLASSES % 2, NAMES)]
PROBLEMS += [(name, X[:, 0] * X[:, 1]) for name in ("SVR", "NuSVR", "OneClassSVM")]
SEQUENTIAL = [("SequentialSVC", CLASSES), ("SequentialSVR", X[:, 0])]
INPUTS = [(kernel, np.asarray) for kernel in ("linear", "poly", "rbf", "sigmoid", np.inner)]
INPUTS += [("linear", sp.csr_matrix), ("rbf", sp.csr_array), ("precomputed", lambda Q: Q @ X.T)]


def dense(matrix):
    return matrix.toarray() if sp.issparse(matrix) else matrix


def assert_same_predictions(found, expected, queries):
    labels = expected.predict(queries)
    if labels.dtype.kind == "f":
        np.testing.assert_allclose(found.predict(queries), labels, atol=1e-8)
        return
    np.testing.assert_array_equal(found.predict(queries), labels)
    scores = expected.decision_function(queries)
    np.testing.assert_allclose(found.decision_function(queries), scores, rtol=1e-7, atol=1e-8)


@pytest.mark.parametrize(("kernel", "form"), INPUTS)
@pytest.mark.parametrize(("name", "y"), PROBLEMS)
@pytest.mark.parametrize(
    ("source", "convert", "target"), [(wm, to_sklearn, svm), (svm, from_sklearn, wm)]
)
def test_conversion_keeps_the_model(source, convert, target, name, y, kernel, form):
    model = getattr(source, name)(kernel=kernel, degree=2, coef0=0.1).fit(form(X), y)
    converted = pickle.loads(pickle.dumps(convert(model)))
    assert type(converted) is getattr(target, name)
    assert_same_predictions(converted, model, form(QUERIES))
    for attribute in ("support_", "n_support_", "dual_coef_", "intercept_", "coef_", "offset_"):
        assert hasattr(converted, attribute) == hasattr(model, attribute)
        if hasattr(model, attribute):
            found, expected = (dense(getattr(each, attribute)) for each in (converted, model))
            np.testing.assert_allclose(found, expected, atol=1e-7)


@pytest.mark.parametrize("y", [CLASSES % 2, NAMES])
@pytest.mark.parametrize(("source", "convert"), [(wm, to_sklearn), (svm, from_sklearn)])
def test_probabilities_parameters_and_names_are_kept(source, convert, y):
    frame = pd.DataFrame(X, columns=list("abcd"))
    parameters = {"C": 3, "probability": True, "break_ties": True, "class_weight": {y[0]: 2}}
    model = source.SVC(**parameters, random_state=0).fit(frame, y)
    converted = convert(model)
    assert parameters.items() <= converted.get_params().items()
    assert converted.feature_names_in_.tolist() == list("abcd")
    assert_same_predictions(converted, model, frame)
    # scikit-learn stops its coupling early.
    np.testing.assert_allclose(
        converted.predict_proba(frame), model.predict_proba(frame), atol=6e-3
    )


@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize(("source", "convert"), [(wm, to_sklearn), (svm, from_sklearn)])
def test_a_model_without_support_vectors_converts(source, convert, form):
    model = source.SVR(epsilon=100).fit(form(X), X[:, 0])
    assert_same_predictions(convert(model), model, form(X))


@pytest.mark.parametrize(("source", "convert"), [(wm, to_sklearn), (svm, from_sklearn)])
def test_the_result_is_a_copy_that_can_be_refitted(source, convert):
    model = make_pipeline(StandardScaler(), source.SVC()).fit(X, NAMES)
    scores, converted = model.decision_function(X), convert(model)
    assert_same_predictions(converted, model, X)
    assert not np.shares_memory(converted[-1].support_vectors_, model[-1].support_vectors_)
    assert_same_predictions(converted.fit(-X, CLASSES), clone(converted).fit(-X, CLASSES), X)
    np.testing.assert_array_equal(model.decision_function(X), scores)


def test_a_class_without_weight_leaves_but_does_not_enter():
    weights = (CLASSES != 1) * 1.0
    model = wm.SVC().fit(X, CLASSES, weights)
    with pytest.warns(UserWarning, match="classes .1. have no weight"):
        np.testing.assert_array_equal(to_sklearn(model).predict(X), model.predict(X))
    with pytest.raises(ValueError, match="class has no weight"):
        from_sklearn(svm.SVC().fit(X, CLASSES, weights))


@pytest.mark.parametrize(
    ("convert", "model", "cause"),
    [
        (to_sklearn, wm.SVC(multi_class="tree"), "multi_class='tree'"),
        (to_sklearn, wm.SubspaceClassifier(), "no model like.*SubspaceClassifier"),
        (to_sklearn, make_pipeline(StandardScaler(), wm.TwinSVC()), "TwinSVC"),
        (from_sklearn, StandardScaler(), "StandardScaler"),
        (from_sklearn, wm.SVC(), "an estimator of sklearn.svm"),
    ],
)
def test_what_the_other_side_cannot_express_is_refused(convert, model, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        convert(model.fit(X, CLASSES))


@pytest.mark.parametrize(("source", "convert"), [(wm, to_sklearn), (svm, from_sklearn)])
def test_an_unfitted_model_is_refused(source, convert):
    with pytest.raises(ValueError, match="not fitted"):
        convert(source.SVC())


def run_in_onnx(model, queries=QUERIES, **options):
    queries = queries.astype(np.float32)
    graph = skl2onnx.to_onnx(to_sklearn(model), queries[:1], options=options or None)
    return onnxruntime.InferenceSession(graph.SerializeToString()).run(None, {"X": queries})


@pytest.mark.filterwarnings("error:In float32")
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf"])
@pytest.mark.parametrize(("name", "y"), PROBLEMS + SEQUENTIAL)
def test_onnxruntime_agrees(name, y, kernel):
    model = make_pipeline(MinMaxScaler(), getattr(wm, name)(kernel=kernel, gamma=0.5)).fit(X, y)
    found, expected = run_in_onnx(model)[0].ravel(), model.predict(QUERIES)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, atol=1e-4)
    else:
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("y", [CLASSES % 2, NAMES])
def test_onnxruntime_gives_our_probabilities(y):
    model = wm.SVC(probability=True, random_state=0).fit(X, y)
    found = run_in_onnx(model, zipmap=False)[1]
    np.testing.assert_allclose(found, model.predict_proba(QUERIES), atol=6e-3)


def raw_tables():
    """Rows that are exact in float32, and labels."""
    cancer, ill = load_breast_cancer(return_X_y=True)
    points, many = make_blobs(120, 2, centers=12, random_state=0)
    tables = {"raw": (cancer, ill), "offset": (X + 300, CLASSES), "many": (points + 100, many)}
    return {name: (rows.astype("f4").astype(float), y) for name, (rows, y) in tables.items()}


RAW = raw_tables()


@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize("table", RAW)
@pytest.mark.parametrize("name", ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "SequentialSVC"])
def test_linear_models_survive_float32_where_their_dual_terms_cancel(name, table, form):
    rows, y = RAW[table]
    model = getattr(wm, name)(kernel="linear").fit(form(rows), y)
    found = run_in_onnx(model, rows)
    if name == "OneClassSVM":
        scores = model.decision_function(rows)
        np.testing.assert_allclose(found[1].ravel(), scores, atol=1e-3 * scores.std())
    else:
        np.testing.assert_allclose(found[0].ravel(), model.predict(rows), atol=1e-3)


@pytest.mark.parametrize("weights_form", [np.asarray, sp.csr_array, lambda weights: None])
@pytest.mark.parametrize(
    ("rows", "y", "route"),
    [
        (X, CLASSES, "support vectors"),
        (*RAW["offset"], "weights"),
        (*RAW["many"], "unit vectors"),
    ],
)
def test_each_form_of_a_linear_model_gives_its_scores(rows, y, route, weights_form):
    rows = sp.csr_matrix(rows)
    model = wm.SVC(kernel="linear", decision_function_shape="ovo").fit(rows, y)
    scores, model._weights = model.decision_function(rows), weights_form(model.coef_.toarray())
    if model._weights is None:
        scores = rows @ model.coef_.toarray().T + model.intercept_
    with runtime.recording_routes() as taken:
        converted = to_sklearn(model)
    assert f"export/{route}" in taken
    np.testing.assert_allclose(converted.decision_function(rows), scores, atol=1e-5)


def test_many_linear_machines_keep_their_vectors_if_only_float32_objects():
    rows, y = make_blobs(400, 100, centers=200, random_state=0)
    model = wm.SVC(kernel="linear").fit(rows + 3000, y)
    with pytest.warns(UserWarning, match="In float32"):
        converted = to_sklearn(model)
    np.testing.assert_array_equal(converted.support_, model.support_)
    np.testing.assert_array_equal(converted.predict(rows[:5] + 3000), y[:5])


@pytest.mark.parametrize(
    ("model", "rows"),
    [
        (wm.SVC(C=1e5, gamma=1e-7), X),
        (wm.SVC(kernel="poly", degree=2, gamma=1), X + 30),
    ],
)
def test_a_sum_that_float32_cannot_hold_warns(model, rows):
    model.fit(rows, CLASSES % 2)
    with pytest.warns(UserWarning, match="In float32"):
        to_sklearn(model)


def test_tiny_targets_are_held_to_their_own_scale():
    rows, y = RAW["raw"]
    model = wm.SVR(kernel="linear", C=1e-8, epsilon=1e-9, tol=1e-11).fit(rows, 1e-8 * y)
    np.testing.assert_allclose(run_in_onnx(model, rows)[0].ravel(), model.predict(rows), atol=1e-11)


def test_scikit_learns_one_class_scores_of_zero_stay_outliers():
    rows = np.ones((4, 2))
    model = svm.OneClassSVM().fit(rows)
    assert not model.decision_function(rows).any()
    np.testing.assert_array_equal(from_sklearn(model).predict(rows), model.predict(rows))
