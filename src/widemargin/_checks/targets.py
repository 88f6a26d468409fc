"""Checks of a y that may have several columns, for estimators that fit a machine to each."""

import numpy as np
import scipy.sparse as sp

from .._typing import Data, Floats, Matrix
from .data import check_finite, check_matrix, check_targets
from .sparse import dense


def _several_columns(y: Data, n_samples: int) -> Matrix | None:
    """`y` as a finite matrix, dense or CSR, or None unless it has two columns or more."""
    shape = getattr(y, "shape", None)
    if shape is None:
        is_nested = isinstance(y, (list, tuple)) and len(y) > 0 and np.ndim(y[0]) > 0
        shape = np.asarray(y).shape if is_nested or hasattr(y, "__array__") else ()
    if len(shape) != 2 or shape[1] < 2:
        return None
    if shape[0] != n_samples:
        raise ValueError(
            f"X and y have inconsistent numbers of samples: X has {n_samples}, y has {shape[0]}."
        )
    try:
        columns = check_matrix(y, name="y", sparse=True)
    except (TypeError, ValueError) as error:
        raise ValueError(f"A y of several columns must hold numbers: {error}") from None
    check_finite(columns, "y")
    return columns


def check_label_columns(y: Data, n_samples: int) -> Matrix | None:
    """A multi-label `y` as a CSC array that stores only its ones. None if it is a single column."""
    if (columns := _several_columns(y, n_samples)) is None:
        return None
    indicator = sp.csc_array(columns)
    indicator.eliminate_zeros()
    if len(others := indicator.data[indicator.data != 1]):
        raise ValueError(
            f"y has {indicator.shape[1]} columns, so it must be an indicator matrix of 0 and 1, "
            f"but it holds {others[0]:g}. For several multi-class targets, use scikit-learn's "
            "MultiOutputClassifier."
        )
    return indicator


def check_target_columns(y: Data, n_samples: int) -> Floats:
    """Regression targets in float64: (n_samples, n_targets), or (n_samples,) for one column."""
    if (columns := _several_columns(y, n_samples)) is None:
        return check_targets(y, n_samples)
    return np.ascontiguousarray(dense(columns), np.float64)
