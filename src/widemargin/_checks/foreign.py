"""Arrays that are not read into local memory: Dask's, and those of the array API."""

import sys
from typing import Any

import numpy as np
from sklearn import get_config

from .._compat import array_api
from .._core.runtime import NotFiniteError
from .._typing import Array, Data
from .data import check_features, readable

_DLPACK_CPU = 1


def is_dask(X: Data) -> bool:
    """Whether X is a Dask array. Dask is optional, and is never imported to find that out."""
    module = sys.modules.get("dask.array")
    return module is not None and isinstance(X, getattr(module, "Array", ()))


def device_namespace(X: Data) -> Any:
    """The array API namespace in which to compute on X, or None to read it with NumPy.

    As in scikit-learn, the `array_api_dispatch` setting turns this on. An array that is not in the
    CPU's memory does not need the setting, since NumPy could not read it.
    """
    if isinstance(X, np.ndarray) or not hasattr(X, "__dlpack_device__"):
        return None
    if not get_config()["array_api_dispatch"] and X.__dlpack_device__()[0] == _DLPACK_CPU:
        return None
    return namespace_of(X)


def namespace_of(X: Data) -> Any:
    """The namespace of an array of the array API other than NumPy's, and None for all else."""
    if isinstance(X, np.ndarray) or not array_api.is_array_api_obj(X) or is_dask(X):
        return None
    return array_api.array_namespace(X)


def to_host(values: Data) -> Any:
    """An array of the array API as a NumPy array. Anything else is returned as it is."""
    if (xp := namespace_of(values)) is None:
        return values
    if array_api.is_torch_array(values):
        return values.detach().cpu().numpy()
    if array_api.is_cupy_array(values):
        return values.get()
    if values.__dlpack_device__()[0] == _DLPACK_CPU:
        return np.from_dlpack(xp.asarray(values, copy=True))
    return np.asarray(values)


def like(values: Array, X: Data, dtype: Any = None) -> Any:
    """NumPy's `values` on the device of X, an array of the array API."""
    values = np.require(values, requirements=["C", "W"])  # PyTorch refuses other arrays
    return namespace_of(X).asarray(values, dtype=dtype, device=array_api.device(X))


def take_to_host(X: Data, rows: Array) -> Any:
    """Some rows of a checked matrix, or of an array on a device, as a matrix for the core."""
    if (xp := namespace_of(X)) is None:
        return X[rows]
    return readable(to_host(xp.take(X, like(rows, X), axis=0)))


def require_finite_rows(X: Data, first_row: int = 0) -> None:
    """Raise `NotFiniteError` for the first row of an array on a device that is not finite."""
    xp = namespace_of(X)
    if not xp.all(finite := xp.all(xp.isfinite(X), axis=1)):
        raise NotFiniteError(first_row + int(to_host(finite).argmin()))


def check_foreign_features(estimator: Any, X: Data, *, reset: bool) -> Data:
    """The checks of `check_features` that need only X's shape and type. Returns X to use."""
    if X.ndim != 2:
        raise ValueError(f"X must have two dimensions; got an array of shape {tuple(X.shape)}.")
    if not X.shape[0]:
        raise ValueError("X has 0 samples, while a minimum of 1 is required.")
    if "complex" in str(X.dtype):
        raise ValueError("Complex data not supported in X.")
    check_features(estimator, np.broadcast_to(0.0, (1, X.shape[1])), reset=reset)
    return X.detach() if array_api.is_torch_array(X) else X  # or PyTorch would record gradients
