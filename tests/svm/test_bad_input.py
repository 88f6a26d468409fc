"""Bad input gets an error that names the argument and the cause, and nothing is lost."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from helpers.machines import CLASSIFIERS, MACHINES, blobs, scores_of
from sklearn.exceptions import NotFittedError

from widemargin import SVC, SVR, NuSVR

X, y = blobs(30, 4)


def spoiled(array, value, dtype=float):
    array = np.array(array, dtype=dtype)
    array.flat[-1] = value
    return array


def with_parts(**parts):
    matrix = sp.csr_array(X)
    vars(matrix).update(parts)
    return matrix


BAD_ROWS = {
    "NaN": (spoiled(X, np.nan), "X contains NaN"),
    "infinity": (spoiled(X, -np.inf, "f4"), "X contains .*infinity"),
    "sparse NaN": (sp.csr_array(spoiled(X * (X > 1), np.nan)), "X contains NaN"),
    "None": (spoiled(X, None, object), "X contains NaN"),
    "missing": (pd.DataFrame(spoiled(X, np.nan), dtype="Float64"), "X contains NaN"),
    "text": (spoiled(X, "a", object), "could not convert string"),
    "complex": (X + 1j, "Complex data"),
    "ragged": ([*X[:-1].tolist(), [1.0]], "inhomogeneous"),
    "flat": (X[:, 0], "Expected 2D"),
    "stacked": (X.reshape(30, 2, 2), "dim 3"),
    "no rows": (X[:0], "0 sample"),
    "no features": (X[:, :0], "0 feature"),
    "column outside": (with_parts(indices=np.full(120, 4, "i4")), "X is not a valid sparse"),
    "negative column": (with_parts(indices=np.full(120, -1, "i4")), "X is not a valid sparse"),
    "rows overlap": (with_parts(indptr=np.array([0, 9] * 15 + [0], "i4")), "X is not a valid"),
}


@pytest.mark.parametrize("model", [SVC(), SVC(multi_class="tree"), SVR(kernel="linear")], ids=repr)
@pytest.mark.parametrize(("rows", "message"), BAD_ROWS.values(), ids=BAD_ROWS)
def test_bad_rows(model, rows, message):
    expected = scores_of(model.fit(X, y), X)
    for call in (lambda: model.fit(rows, y), lambda: model.predict(rows)):
        with pytest.raises(ValueError, match=message):
            call()
    np.testing.assert_array_equal(scores_of(model, X), expected)


def test_nan_in_a_row_without_weight():
    with pytest.raises(ValueError, match="X contains NaN"):
        SVC().fit(spoiled(X, np.nan), y, spoiled(np.ones(30), 0))


@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning")
@pytest.mark.parametrize("name", ["rbf", "linear", "poly", "sigmoid"])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("size", [1e30, 1e154, 5e307])
def test_huge_values_never_give_nan(name, container, size):
    huge = container(X * size)
    for call in (
        lambda: SVC(kernel=name, probability=True).fit(X, y).predict_proba(huge),
        lambda: SVC(kernel=name).fit(X, y).decision_function(huge),
        lambda: SVC(kernel=name).fit(huge, y).decision_function(huge),
    ):
        try:
            assert np.isfinite(call()).all()
        except (ValueError, UserWarning) as error:  # the test run makes errors of warnings
            assert "Scale" in str(error)


@pytest.mark.parametrize(
    ("machine", "targets", "message"),
    [
        (SVC, None, "requires y"),
        (SVC, y[1:], "X has 30, y has 29"),
        (SVC, np.zeros(30), "classes in y"),
        (SVC, y + 0.5, "continuous"),
        (SVC, np.column_stack([y, y]), "y should be a 1d|indicator matrix"),
        (SVC, spoiled(y, np.nan), "y contains NaN"),
        (SVC, spoiled(y, "a", object), "y mixes strings"),
        (SVC, spoiled(y.astype(str), None, object), "y mixes strings"),
        (SVC, pd.Series(spoiled(y.astype(str), None, object), dtype="string"), "y contains"),
        (SVR, spoiled(y, np.inf), "y contains infinity"),
        (SVR, spoiled(y, None, object), "y contains NaN"),
        (SVR, ["a"] * 30, "y must hold numbers"),
        (SVR, y + 1j, "Complex data"),
    ],
)
def test_bad_targets(machine, targets, message):
    with pytest.raises((ValueError, TypeError), match=message):
        machine().fit(X, targets)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize(
    "weights",
    [np.zeros(30), -y, y[1:], X, spoiled(y, np.nan), spoiled(y, np.inf), ["a"] * 30, y + 1j, {}],
)
def test_bad_weights(machine, weights):
    with pytest.raises(ValueError, match="sample_weight"):
        machine().fit(X, y, weights)


@pytest.mark.parametrize("machine", CLASSIFIERS)
def test_one_weighted_class_is_named(machine):
    with pytest.raises(ValueError, match=r"class_weight leave \['b'\]"):
        machine().fit(X, np.array(["a", "b", "c"])[y], y == 1)


@pytest.mark.parametrize(
    "weights", [{0: -1}, {0: np.nan}, {0: None}, {0: "a"}, {0: [1, 2]}, {7: 1}, "even", [1, 1, 1]]
)
def test_bad_class_weights(weights):
    with pytest.raises(ValueError, match="class_weight"):
        SVC(class_weight=weights).fit(X, y)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("value", ["wrong", -2.5, np.nan, [1]], ids=str)
def test_every_parameter_is_checked(machine, value):
    for name in machine().get_params().keys() - ({"coef0"} if value == -2.5 else set()):
        with pytest.raises(ValueError, match=name):
            machine(**{name: value}).fit(X, y)


def test_nu_regression_needs_a_finite_penalty():
    with pytest.raises(ValueError, match="'C' parameter of NuSVR"):
        NuSVR(C=np.inf).fit(X, y)


@pytest.mark.parametrize(
    ("name", "rows", "message"),
    [
        ("precomputed", X, "square matrix. X is a 30x4"),
        ("precomputed", spoiled(X @ X.T, np.nan), "X contains NaN"),
        ("precomputed", sp.csr_array(X @ X.T), "X must be dense"),
        (lambda A, B: A, X, r"kernel\(X, Y\) returned the shape \(30, 4\)"),
        (lambda A, B: spoiled(A @ B.T, np.nan), X, r"kernel\(X, Y\) contains NaN"),
        (lambda A, B: A @ B.T, 3.0, "X must be a sequence"),
    ],
)
def test_bad_kernel_values(name, rows, message):
    with pytest.raises((ValueError, TypeError), match=message):
        SVC(kernel=name).fit(rows, y)


def test_queries_of_the_wrong_width():
    with pytest.raises(ValueError, match="X has 3 features, but SVC is expecting 4"):
        SVC().fit(X, y).predict(X[:, :3])
    with pytest.raises(ValueError, match="X has 4 features, but SVC is expecting 30"):
        SVC(kernel="precomputed").fit(X @ X.T, y).predict(X)
    with pytest.raises(ValueError, match=r"should be equal to \(5, 30\)"):
        SVC(kernel=lambda A, B: A @ A.T).fit(X, y).predict(X[:5])


@pytest.mark.parametrize("machine", MACHINES)
def test_a_failed_first_fit_leaves_no_model(machine):
    model = machine(kernel="linear")
    with pytest.raises(ValueError, match="NaN"):
        model.fit(spoiled(X, np.nan), y)
    assert vars(model) == model.get_params()
    for call in (lambda: model.predict(X), lambda: model.coef_):
        with pytest.raises(NotFittedError):
            call()


def test_masked_entries_are_refused():
    X, y = blobs(20)
    model, masked = SVC().fit(X, y), np.ma.masked_greater(X, 1)
    for call in (lambda: SVC().fit(masked, y), lambda: model.predict(masked)):
        with pytest.raises(ValueError, match="masked entries"):
            call()
