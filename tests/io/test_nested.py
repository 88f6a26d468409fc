"""Conversion reaches models at any depth, and never loses what a model predicts with."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.machines import blobs
from sklearn import ensemble, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsOneClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

import widemargin as wm
from widemargin.io import _sklearn, from_sklearn, to_sklearn

pytestmark = pytest.mark.filterwarnings("ignore:.*deprecated in.* 1.9:FutureWarning")
directions = pytest.mark.parametrize(("source", "convert"), [(wm, to_sklearn), (svm, from_sklearn)])

X, y = blobs(60, 4)
HOLDERS = {
    "calibrated": lambda lib: make_pipeline(StandardScaler(), CalibratedClassifierCV(lib.SVC())),
    "search": lambda lib: GridSearchCV(
        make_pipeline(lib.SVC()), {"svc": [lib.SVC(), lib.NuSVC()]}, cv=2
    ),
    "path search": lambda lib: make_pipeline(wm.PathSearchCV(lib.SVC(), {"C": [1, 3]}, cv=2)),
    "bagging": lambda lib: ensemble.BaggingRegressor(lib.NuSVR(), 3, random_state=0),
    "stacking": lambda lib: ensemble.StackingClassifier([("a", lib.SVC())], lib.SVC(), cv=2),
    "pairs": lambda lib: OneVsOneClassifier(lib.SVC()),
    "target": lambda lib: TransformedTargetRegressor(lib.SVR(), transformer=StandardScaler()),
    "frozen": lambda lib: CalibratedClassifierCV(FrozenEstimator(lib.SVC().fit(X, y))),
    "columns": lambda lib: make_pipeline(
        make_column_transformer((RFE(lib.SVC(kernel="linear")), [0, 1, 2])), lib.SVC()
    ),
}


@directions
@pytest.mark.parametrize("holder", HOLDERS.values(), ids=HOLDERS)
def test_models_are_converted_at_any_depth(source, convert, holder):
    model = holder(source).fit(X, y)
    expected, before = model.predict(X), pickle.dumps(model)
    converted = convert(model)
    assert pickle.dumps(model) == before
    assert (b"widemargin." if source is wm else b"sklearn.svm") not in pickle.dumps(converted)
    np.testing.assert_allclose(converted.predict(X), expected, atol=1e-8)
    assert converted.fit(X, y).score(X, y) > 0.3


@directions
def test_containers_keep_their_shape_and_their_shared_models(source, convert):
    model, boxed = source.SVC().fit(X, y), np.empty(1, dtype=object)
    boxed[0] = source.SVR().fit(X, y)
    root = {"list": [model, (model,)], "other": SimpleNamespace(boxed=boxed, call=model.predict)}
    root |= {"itself": root, "code": FunctionTransformer(lambda rows: rows)}
    converted, target = convert(root), svm if source is wm else wm
    first, (second,) = converted["list"]
    assert type(first) is target.SVC and first is second is converted["other"].call.__self__
    assert type(converted["other"].boxed[0]) is target.SVR
    assert converted["itself"] is converted and root["list"][0] is model


@directions
def test_an_unfitted_holder_is_refused(source, convert):
    with pytest.raises(ValueError, match="CalibratedClassifierCV is not fitted"):
        convert(CalibratedClassifierCV(source.SVC()))


def test_a_nested_model_without_a_counterpart_is_named():
    with pytest.raises(TypeError, match="TwinSVC"):
        to_sklearn([OneVsOneClassifier(wm.TwinSVC()).fit(X, y)])


@directions
@pytest.mark.parametrize(
    ("kernel", "rows"),
    [("rbf", X), ("linear", sp.csr_matrix(X)), ("precomputed", X @ X.T), (np.inner, X)],
)
def test_a_subclass_that_predicts_as_its_base_is_converted(source, convert, kernel, rows):
    class Tuned(source.SVC):
        def __init__(self, strength=3):
            super().__init__(C=strength, kernel=kernel, probability=True)
            self.strength = strength

    model = Tuned().fit(rows, y)
    converted = convert(model)
    assert converted.C == 3
    np.testing.assert_allclose(converted.predict_proba(rows), model.predict_proba(rows), atol=6e-3)


@directions
@pytest.mark.parametrize("method", ["decision_function", "predict", "predict_proba"])
def test_a_subclass_that_predicts_otherwise_is_refused(source, convert, method):
    def scaled(self, rows):
        return getattr(source.SVC, method)(self, 3 * rows + 1)

    model = type("Scaling", (source.SVC,), {method: scaled})(probability=True).fit(X, y)
    with pytest.raises(ValueError, match=f"Scaling cannot be converted.*its {method}"):
        convert(make_pipeline(model))


def test_a_subclass_may_keep_float32_and_unused_sigmoids():
    plain = svm.SVC().fit(X, y)

    class Accelerated(svm.SVC):
        decision_function, predict = plain.decision_function, plain.predict

    model = Accelerated().fit(X, y)
    model._probA = model._probB = np.zeros(3)
    for name in ("support_vectors_", "dual_coef_", "intercept_"):
        setattr(model, name, getattr(model, name).astype("f4"))
    converted = from_sklearn(model)
    assert not converted.probA_.size
    np.testing.assert_allclose(
        converted.decision_function(X), plain.decision_function(X), atol=1e-5
    )


class WithoutProbability(svm.SVC):
    """`SVC` as scikit-learn 1.11 is announced to have it."""

    def __init__(self, *, C=1.0, kernel="rbf", degree=3, gamma="scale", coef0=0.0):
        super().__init__(C=C, kernel=kernel, degree=degree, gamma=gamma, coef0=coef0)
        del self.probability

    @property
    def predict_proba(self):
        raise AttributeError("predict_proba")


def test_probabilities_are_not_lost_silently_where_scikit_learn_has_none(monkeypatch):
    monkeypatch.setitem(_sklearn._THEIRS, wm.SVC, WithoutProbability)
    model = wm.SVC(probability=True).fit(X, y)
    with pytest.raises(ValueError, match=r"lose its probabilities.*CalibratedClassifierCV"):
        to_sklearn(model)
    converted = to_sklearn(model.set_params(probability=False))
    assert type(converted) is WithoutProbability
    np.testing.assert_array_equal(converted.predict(X), model.predict(X))


def test_a_model_with_no_trace_of_probabilities_enters(monkeypatch):
    monkeypatch.setitem(_sklearn._OURS, WithoutProbability, wm.SVC)
    plain, model = svm.SVC().fit(X, y), WithoutProbability()
    vars(model).update({k: v for k, v in vars(plain).items() if "prob" not in k})
    np.testing.assert_array_equal(from_sklearn(model).predict(X), plain.predict(X))
