"""Whatever `sklearn.svm` takes as data, weights or parameters gives the model of plain numbers."""

import enum
import pickle
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from helpers.machines import MACHINES
from sklearn import svm
from sklearn.base import clone, is_classifier

import widemargin as wm
from widemargin._checks.data import check_features, check_kernel_result, check_matrix

y = np.arange(24) % 3
X = np.random.default_rng(0).integers(9, size=(24, 4)) / 4 + y[:, None]
ON_MATRICES = [wm.MultiRankSVC, wm.MultiRankTwinSVC, wm.SVDTwinSVC, wm.SubspaceClassifier]
ON_MATRICES += [wm.SupportMatrixClassifier]
MODELS = [cls() for cls in (*MACHINES, wm.TwinSVC)]
MODELS += [cls(matrix_shape=(2, 2)) for cls in (*ON_MATRICES, wm.SingularValueMap)]

TEXT = {
    "list": lambda A: A.astype(str).tolist(),
    "unicode": lambda A: A.astype(str),
    "bytes": lambda A: A.astype("S"),
    "StringDType": lambda A: A.astype(str).astype("T"),
    "padded": lambda A: np.char.add(" ", A.astype(str)),
    "decimal": lambda A: np.vectorize(Decimal)(A).tolist(),
}
TABLES = TEXT | {
    "mixed": lambda A: [[str(row[0]), *row[1:]] for row in A],
    "pandas": lambda A: pd.DataFrame(A).astype({0: str, 1: "category"}),
    "record": lambda A: A.astype([("value", "f8")]),
}


class Level(enum.IntEnum):
    ZERO = 0
    TWO = 2


class Word(enum.StrEnum):
    POLY = "poly"
    BALANCED = "balanced"


class Share(float):
    pass


def answers(model, rows=X):
    methods = ("decision_function", "predict", "transform")
    return next(getattr(model, name) for name in methods if hasattr(model, name))(rows)


@pytest.mark.parametrize("form", TABLES.values(), ids=TABLES)
def test_every_estimator_reads_numbers_from_text(form):
    svm.SVC().fit(form(X), y)
    for model in MODELS:
        found = answers(clone(model).fit(form(X), y), form(X))
        np.testing.assert_allclose(found, answers(clone(model).fit(X, y)), atol=1e-9)


@pytest.mark.parametrize("form", TEXT.values(), ids=TEXT)
def test_functions_and_kernel_matrices_read_numbers_from_text(form):
    stack, gram = X.reshape(-1, 2, 2), X @ X.T
    for call, data in [
        (wm.kernel_matrix, X),
        (wm.singular_values, stack),
        (lambda A: wm.low_rank(A, 1), stack),
        (lambda A: answers(wm.MultiRankSVC().fit(A, y), A), stack),
        (lambda A: answers(wm.SVC(kernel="precomputed").fit(A, y), A), gram),
        (lambda A: answers(wm.SVC(kernel=lambda *_: A).fit(X, y)), gram),
        (lambda A: answers(wm.SVR().fit(X, A, sample_weight=A)), y + 0.5),
    ]:
        np.testing.assert_allclose(call(form(data)), call(data), atol=1e-9)


def test_numbers_keep_their_type():
    assert wm.kernel_matrix(pl.DataFrame(X.astype("f4"))).dtype == np.float32


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "form", [np.asmatrix, sp.coo_array, lambda A: pd.DataFrame(A).astype("Sparse[float]")]
)
def test_a_kernel_may_return_any_matrix(form):
    np.testing.assert_array_equal(check_kernel_result(form(X), "kernel"), X, strict=True)


def test_complex_values_serve_only_if_they_are_real():
    with pytest.warns(np.exceptions.ComplexWarning):
        np.testing.assert_array_equal(check_kernel_result(X + 0j, "kernel"), X, strict=True)
    with pytest.raises(ValueError, match=r"kernel must return.*complex"):
        check_kernel_result(X + 1j, "kernel")
    with pytest.warns(np.exceptions.ComplexWarning):
        model = wm.SVC().fit(X, y, y + 1 + 0j)
    np.testing.assert_array_equal(answers(model), answers(wm.SVC().fit(X, y, y + 1)))


def test_empty_weights_are_no_weights():
    np.testing.assert_array_equal(answers(wm.SVC().fit(X, y, [])), answers(wm.SVC().fit(X, y)))


def assert_stored_whole(model, path):
    wm.save(model, path)
    for copy in (wm.load(path), pickle.loads(pickle.dumps(model))):
        assert copy.get_params() == model.get_params()
        np.testing.assert_array_equal(answers(copy), answers(model))


@pytest.mark.parametrize("key", [0, Level.ZERO, Decimal(0)], ids=repr)
@pytest.mark.parametrize(
    "weight",
    [np.array(0.5), Decimal("0.1"), Fraction(1, 3), np.True_, Share(2), "2", b"2", Level.TWO],
    ids=repr,
)
def test_class_weights_may_be_anything_that_is_a_number(key, weight, tmp_path):
    expected = svm.SVC(class_weight={int(key): weight}).fit(X, y).class_weight_
    for cls in (wm.SVC, wm.TwinSVC):
        model = cls(class_weight={key: weight}).fit(X, y)
        np.testing.assert_array_equal(model.class_weight_, expected)
        assert_stored_whole(model, tmp_path / "model")


@pytest.mark.parametrize("key", [1, "1"])
def test_a_class_of_digits_is_weighted_by_its_text_or_its_number(key):
    assert wm.SVC(class_weight={key: 5}).fit(X, y.astype(str)).class_weight_.tolist() == [1, 5, 1]


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_a_class_of_infinite_weight_has_a_hard_margin(kernel, tmp_path):
    parameters = {"kernel": kernel, "gamma": 0.5, "tol": 1e-6, "class_weight": {0: np.inf}}
    weights = np.arange(24) % 7 > 0
    model = wm.SVC(**parameters).fit(X, y > 0, weights)
    expected = svm.SVC(**parameters).fit(X[weights], y[weights] > 0)
    np.testing.assert_allclose(answers(model), answers(expected), atol=1e-4)
    assert_stored_whole(model, tmp_path / "model")
    for cls in (wm.NuSVC, wm.TwinSVC):
        with pytest.raises(ValueError, match=f"class_weight must be finite for {cls.__name__}"):
            cls(**parameters).fit(X, y)


@pytest.mark.parametrize("cls", MACHINES)
@pytest.mark.parametrize("kind", [np.float16, np.longdouble, Fraction, Share])
def test_parameters_may_be_any_real_number(cls, kind, tmp_path):
    names = {"C", "nu", "epsilon", "gamma", "coef0", "tol", "bias_scale"} & set(cls().get_params())
    plain = cls(kernel="poly", degree=2, **dict.fromkeys(names, 0.25))
    model = cls(kernel=Word.POLY, degree=Level.TWO, **dict.fromkeys(names, kind(0.25)))
    if is_classifier(model):
        plain.class_weight, model.class_weight = "balanced", Word.BALANCED
    np.testing.assert_array_equal(answers(model.fit(X, y)), answers(plain.fit(X, y)))
    assert_stored_whole(model, tmp_path / "model")


@pytest.mark.parametrize("kind", [int, float, str, "datetime64[D]"])
@pytest.mark.parametrize("model", [each for each in MODELS if is_classifier(each)], ids=repr)
def test_labels_that_look_like_a_regression_target_warn_once(model, kind):
    with pytest.warns(UserWarning, match="number of unique classes") as caught:
        clone(model).fit(X, (np.arange(24) % 13).astype(kind))
    assert sum("unique classes" in str(each.message) for each in caught) == 1


def test_fewer_labels_or_classes_do_not_warn():
    assert len(wm.SVC().fit(X, np.arange(24) % 12).classes_) == 12
    assert len(wm.SVC().fit(X[:20], np.arange(20)).classes_) == 20


@pytest.mark.parametrize("n_rows", [16, 17])
@pytest.mark.parametrize("kind", ["f4", "f8", "i8", "u1", "bool", "Float64"])
def test_booleans_beside_numbers_are_read_as_scikit_learn_reads_them(n_rows, kind):
    frame = pd.DataFrame(4 * X[:n_rows]).add_prefix("x").astype(kind).assign(flag=y[:n_rows] > 0)
    found, expected = check_features(wm.SVC(), frame, reset=True), check_matrix(frame)
    np.testing.assert_array_equal(found, expected, strict=True)
    np.testing.assert_array_equal(found, frame.to_numpy(float))
