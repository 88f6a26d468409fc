"""Checks of data, targets and weights.

Arrays keep their type and layout: the core reads them in place, and looks for NaN as it reads.
scikit-learn's checks take longer than a small fit, so common, valid ("plain") input is accepted
without them. All other input goes through scikit-learn's checks, and gets its error messages.
"""

import warnings
from contextlib import suppress
from typing import Any, Literal

import numpy as np
import scipy.sparse as sp
from sklearn.utils import assert_all_finite, check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import validate_data

from .._core.runtime import DTYPES
from .._typing import Array, Data, Floats, Indices, Matrix
from .sparse import compressed_rows, dense
from .stack import user_stacklevel

# Whether sparse input is accepted. See `_sparse_rows` for the third value.
Sparse = bool | Literal["unchecked"]

_READABLE = frozenset(DTYPES)
_PLAIN_SPARSE = frozenset(
    getattr(sp, f"{form}_{kind}") for form in ("csr", "csc", "coo") for kind in ("array", "matrix")
)
# A data frame of up to this many values is converted with `to_numpy`. A larger one goes through
# scikit-learn's checks, which keep sparse columns sparse and make no array of Python objects.
_SMALL_FRAME = 1 << 17
# Converting this many rows is quicker than asking for the types of the columns.
_FEW_FRAME_ROWS = 16
# Up to this many samples, scikit-learn never warns that the labels look like a regression target.
_FEW_LABELS = 20


def readable(array: Array) -> Array:
    """The array itself if the core can read it in place, and otherwise a converted copy."""
    if array.dtype == np.bool_:
        return array.view(np.uint8)
    if array.dtype in _READABLE:
        return array if array.flags.aligned else array.copy()
    native = array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")
    return array.astype(native if native in _READABLE else np.float64)


def _sparse_rows(X: Data, sparse: Sparse) -> Matrix:
    """A CSR matrix in the core's form.

    An "unchecked" one keeps its type and its order, for code that checks the rows as it reads them.
    """
    if sparse != "unchecked" or X.shape[1] >= 2**31:
        return compressed_rows(X)
    if (values := readable(X.data)) is X.data:
        return X
    return sp.csr_array((values, X.indices, X.indptr), shape=X.shape)


def _is_small_frame(X: Data) -> bool:
    return (
        type(X).__name__ == "DataFrame"
        and type(X).__module__.startswith(("pandas", "polars"))
        and X.shape[0] * X.shape[1] <= _SMALL_FRAME
    )


def _frame_values(frame: Data) -> Array:
    """The frame as an array. Left to itself, pandas makes objects of booleans beside numbers."""
    if len(frame) <= _FEW_FRAME_ROWS and (values := frame.to_numpy()).dtype.kind != "O":
        return values
    types = frame.dtypes  # a list in polars, and a series in pandas
    types = set() if type(types) is list else set(types.to_numpy())
    if types and all(isinstance(each, np.dtype) and each.kind in "biuf" for each in types):
        return frame.to_numpy(np.result_type(*types))
    return frame.to_numpy()


def _plain_matrix(X: Data, sparse: Sparse) -> Matrix | None:
    """An array, nested list or sparse matrix of numbers, in the core's form. None for all else."""
    if type(X) is list:
        with suppress(ValueError):
            X = np.array(X)
    if type(X) is np.ndarray:
        return readable(X) if X.ndim == 2 and X.size and X.dtype in _READABLE else None
    if sparse and type(X) in _PLAIN_SPARSE and X.ndim == 2:
        return _sparse_rows(X.tocsr(), sparse) if min(X.shape) and X.dtype in _READABLE else None
    return None


def require_unmasked(X: Data, name: str = "X") -> None:
    """Converting a masked array would silently use the values under its mask."""
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        raise ValueError(f"{name} has masked entries; fill them first.")


def numeric_array(X: Data, **options: Any) -> Matrix:
    """scikit-learn's `check_array`, except that NaN passes.

    Numbers keep their type. Anything else, such as text, is converted to float64, as
    `sklearn.svm.SVC` converts all its input.
    """
    with suppress(TypeError, ValueError):
        return check_array(X, ensure_all_finite=False, **options)
    return check_array(X, dtype=np.float64, ensure_all_finite=False, **options)


def check_matrix(X: Data, *, name: str = "X", sparse: Sparse = False, owner: Any = None) -> Matrix:
    """A non-empty two-dimensional array, or CSR array, that the core can read.

    The values are not checked: see `check_finite`.
    """
    if (matrix := _plain_matrix(X, sparse)) is not None:
        return matrix
    require_unmasked(X, name)
    X = numeric_array(X, accept_sparse="csr" if sparse else False, input_name=name, estimator=owner)
    return _sparse_rows(X, sparse) if sp.issparse(X) else readable(X)


def _real_part(values: Array) -> Array:
    """Complex values as real ones, with NumPy's warning, provided that nothing is lost."""
    if values.dtype.kind != "c":
        return values
    if values.imag.any():
        raise ValueError("complex ones are not supported")
    return values.astype(np.float64)


def check_kernel_result(values: Data, name: str) -> Array:
    """`check_matrix` for what a callable kernel returns, which may be anything that NumPy reads."""
    require_unmasked(values, name)
    try:
        gram = _real_part(np.asarray(dense(values)))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must return a matrix of numbers: {error}") from None
    return check_matrix(gram, name=name)


def check_finite(X: Matrix, name: str = "X") -> None:
    """For input that does not pass through the core, which checks values itself."""
    assert_all_finite(X, input_name=name)


def _plain_features(estimator: Any, X: Data, reset: bool, sparse: Sparse) -> Matrix | None:
    """The fast path of `check_features`, for a plain matrix or a small data frame.

    Returns None for other input, and if the number or the names of the features differ from those
    of the fit.
    """
    names = None
    if type(X) is not np.ndarray and _is_small_frame(X):
        columns = X.columns if type(X.columns) is list else X.columns.tolist()
        if (kinds := set(map(type, columns))) == {str} and len(set(columns)) == len(columns):
            names = columns
        elif kinds != {int}:
            return None
        X = _frame_values(X)
    if (matrix := _plain_matrix(X, sparse)) is None:
        return None
    fitted = estimator.__dict__
    if not reset:
        known = fitted["feature_names_in_"].tolist() if "feature_names_in_" in fitted else None
        return matrix if names == known and matrix.shape[1] == fitted["n_features_in_"] else None
    fitted["n_features_in_"] = matrix.shape[1]
    fitted.pop("feature_names_in_", None)
    if names:
        fitted["feature_names_in_"] = np.array(names, dtype=object)
    return matrix


def check_features(estimator: Any, X: Data, *, reset: bool, sparse: Sparse = False) -> Matrix:
    """`check_matrix`, also recording (`reset`) or comparing the number and names of features."""
    if (matrix := _plain_features(estimator, X, reset, sparse)) is not None:
        return matrix
    matrix = check_matrix(X, sparse=sparse, owner=estimator)
    validate_data(estimator, X, reset=reset, skip_check_array=True)
    return matrix


def holds_text(column: Array) -> bool:
    return column.dtype.kind == "O" and set(map(type, column)) == {str}


def plain_column(values: Data) -> Array | None:
    """An array, list or series of finite numbers or of strings, as an array. None for all else."""
    if type(values) in (np.ndarray, list) or type(values).__name__ == "Series":
        with suppress(ValueError):
            column = np.asarray(values)
            if column.ndim == 1 and (
                np.isfinite(column).all()
                if column.dtype.kind == "f"
                else column.dtype.kind in "biuU" or holds_text(column)
            ):
                return column
    return None


def _check_column(y: Data, n_samples: int) -> Array:
    if y is None:
        raise ValueError("This estimator requires y to be passed, but the target y is None.")
    if type(y) is np.ndarray and y.dtype.kind == "T":  # scikit-learn cannot read NumPy's strings
        y = y.astype(object)
    if (column := plain_column(y)) is None:
        column = column_or_1d(y, warn=True)
        try:
            check_finite(column, "y")
        except (TypeError, ValueError):  # pandas.NA is neither equal nor unequal to itself
            if column.dtype.kind != "O":
                raise
            raise ValueError("Input y contains NaN or another missing value.") from None
    if len(column) != n_samples:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: X has {n_samples}, y has {len(column)}."
        )
    return column


def check_targets(y: Data, n_samples: int) -> Floats:
    """Regression targets, as float64."""
    column = _check_column(y, n_samples)
    try:
        targets = np.ascontiguousarray(column, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"y must hold numbers: {error}") from None
    if column.dtype.kind not in "biuf":
        check_finite(targets, "y")
    return targets


def check_labels(y: Data, n_samples: int, *, is_part: bool = False) -> tuple[Array, Indices]:
    """The sorted classes, and each sample's position among them. A part of y may have one class."""
    y, checked = _check_column(y, n_samples), False
    if holds_text(y):  # hashing these is far quicker than sorting them
        positions = {label: position for position, label in enumerate(sorted(set(y)))}
        classes = np.array(list(positions), dtype=object)
        labels = np.fromiter(map(positions.__getitem__, y), np.intp, len(y))
    else:
        if y.dtype.kind == "O" and any(isinstance(label, str) for label in y):
            if not all(isinstance(label, str) for label in y):
                raise TypeError("y mixes strings with other labels, or with missing values.")
        elif y.dtype.kind not in "biuU" and not (y.dtype.kind == "f" and (y == np.rint(y)).all()):
            check_classification_targets(y)
            checked = True
        classes = np.unique(y)
        labels = np.asarray(classes.searchsorted(y))
    if is_part:
        return classes, labels
    if len(classes) < 2:
        raise ValueError("The number of classes in y has to be greater than one; got 1 class.")
    if n_samples > _FEW_LABELS and 2 * len(classes) > n_samples and not checked:
        check_classification_targets(y)  # warns that y looks like a regression target
    return classes, labels


def finite_weights(sample_weight: Data, n_samples: int) -> Floats:
    """One finite weight per sample, of any sign."""
    try:
        weights = np.asarray(_real_part(np.asarray(sample_weight)), dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold numbers: {error}") from None
    if weights.shape == (0,):  # scikit-learn reads an empty array as None
        return np.ones(n_samples)
    if weights.ndim == 0:
        weights = np.full(n_samples, weights)
    if weights.shape != (n_samples,):
        raise ValueError(f"sample_weight has shape {weights.shape}, expected ({n_samples},).")
    if not np.isfinite(weights).all():
        raise ValueError("Input sample_weight contains NaN or infinity.")
    return weights


def warn_of_negative_weights(n_negative: int, n_samples: int) -> None:
    if n_negative:
        warnings.warn(
            f"sample_weight is negative for {n_negative} of {n_samples} samples, which are left "
            "out as if it were zero.",
            stacklevel=user_stacklevel(),
        )


def check_weights(sample_weight: Data, n_samples: int) -> Floats:
    """One finite weight per sample, not all zero. As in scikit-learn, a negative one is zero."""
    if sample_weight is None:
        return np.ones(n_samples)
    weights = finite_weights(sample_weight, n_samples)
    if weights.max() <= 0:
        raise ValueError(
            "Invalid input - all samples have zero or negative weights. "
            "sample_weight must hold at least one non-zero number that is positive."
        )
    n_negative = int(np.count_nonzero(weights < 0))
    warn_of_negative_weights(n_negative, n_samples)
    return np.maximum(weights, 0) if n_negative else weights
