"""Encoding a model as JSON, with each array replaced by the name of a member of the archive.

None, booleans, integers, finite floats, strings and lists stand for themselves. Any other value is
an object with one key, which names its kind. docs/saving.md lists the kinds.
"""

import math
from collections.abc import Iterable, Mapping
from decimal import Decimal
from fractions import Fraction
from numbers import Integral
from typing import Any

import numpy as np
import scipy.sparse as sp
from scipy import stats

from .._base.estimator import MALFORMED
from .._typing import Array
from . import _foreign
from ._narrow import narrowed
from ._nested import full_name
from ._registry import CONSTRUCTED, ESTIMATORS, arguments_of, is_ours_or_derived, state_of

# skops takes hundreds of bytes for each entry of a dict, so we store longer ones than this.
_LONGEST_FOREIGN_DICT = 200


def _is_distribution(value: Any) -> bool:
    """Whether this is one of SciPy's own frozen distributions, as a random search holds."""
    if not type(value).__module__.startswith("scipy.stats"):
        return False
    family = getattr(value, "dist", None)
    return type(family) is type(getattr(stats, getattr(family, "name", ""), 0))


def _is_pandas_index(value: Any) -> bool:
    return type(value).__module__.startswith("pandas") and type(value).__name__ in (
        "Index",
        "RangeIndex",
    )


def _is_part(value: Any) -> bool:
    """Whether we store this value ourselves, even where another library's object holds it.

    skops turns a dict's keys into text, and cannot load a distribution without running its code.
    """
    if type(value) is dict:
        return len(value) > _LONGEST_FOREIGN_DICT or any(type(key) is not str for key in value)
    tests = (is_ours_or_derived, _is_distribution, _is_pandas_index)
    return type(value) is np.random.RandomState or any(test(value) for test in tests)


class Encoder:
    """Encodes values, and collects their arrays by member name in `arrays`."""

    def __init__(self, trusted: Iterable[str] = ()) -> None:
        self._trusted = trusted
        self.arrays: dict[str, Array] = {}

    def encode(self, value: Any, where: str) -> Any:
        """The JSON form of a value. `where` is its path in the model, for error messages."""
        if isinstance(value, np.generic) and value.dtype.kind in "biufU":
            plain = float(value) if isinstance(value, np.floating) else value.item()
            return {"scalar": [value.dtype.str, self.encode(plain, where)]}
        if value is None or type(value) in (bool, int, str):
            return value
        if type(value) is float:
            return value if math.isfinite(value) else {"float": repr(value)}
        if isinstance(value, Decimal):
            return {"decimal": str(value)}
        if isinstance(value, Fraction):
            return {"fraction": [int(value.numerator), int(value.denominator)]}
        if type(value) is bytes:
            return {"bytes": value.hex()}
        if isinstance(value, list):
            return self._each(value, where)
        if isinstance(value, tuple):
            return {"tuple": self._each(value, where)}
        if isinstance(value, range):
            return {"range": [value.start, value.stop, value.step]}
        if isinstance(value, Mapping):
            return {"dict": [self._each(pair, f"{where}[{pair[0]!r}]") for pair in value.items()]}
        if isinstance(value, (np.ndarray, np.generic)):
            return self._array(value, where)
        if sp.issparse(value) and value.format == "csr":
            parts = [value.data, value.indices, value.indptr, value.shape]
            return {"csr_matrix" if sp.isspmatrix(value) else "csr_array": self._each(parts, where)}
        return self._object(value, where)

    def _each(self, values: Iterable[Any], where: str) -> list[Any]:
        return [self.encode(value, where) for value in values]

    def _named(self, values: Mapping[str, Any], where: str) -> dict[str, Any]:
        return {name: self.encode(value, f"{where}.{name}") for name, value in values.items()}

    def _array(self, array: Any, where: str) -> Any:
        if np.ma.isMaskedArray(array):
            mask = np.ma.getmaskarray(array)
            data = array.data.copy()
            data[mask] = np.zeros((), data.dtype)  # masked entries may be uninitialised
            return {"masked": self._each([data, mask], where)}
        if array.dtype.hasobject:
            kind = "strings" if array.dtype.kind == "T" else "objects"
            return {kind: [list(array.shape), self._each(array.flat, where)]}
        match narrowed(array):
            case [values, indices]:
                return {"table": self._each([values, indices], where)}
            case [narrow]:
                return {"widened": self._array(narrow, where)}
        name = f"{len(self.arrays)}-{where.rpartition('.')[2].partition('[')[0]}.npy"
        self.arrays[name] = array
        return {"array" if isinstance(array, np.ndarray) else "element": name}

    def _object(self, value: Any, where: str) -> Any:
        cls, name = type(value), type(value).__name__
        if ESTIMATORS.get(name) is cls:
            return {"estimator": [name, self._named(state_of(value), where)]}
        # A pipeline that has attributes beyond its arguments is left to skops.
        if CONSTRUCTED.get(name) is cls and (
            name != "Pipeline" or vars(value).keys() <= arguments_of(value).keys()
        ):
            return {"sklearn": [name, self._named(arguments_of(value), where)]}
        if cls is np.random.RandomState:
            return {"random_state": self.encode(value.get_state(legacy=False), where)}
        # An enum member, or another library's number, is saved as its plain value.
        if isinstance(value, str):
            return str.__str__(value)
        if isinstance(value, Integral):
            return int(value)
        if hasattr(cls, "__float__") and np.ndim(value) == 0:
            return self.encode(float(value), where)
        if _is_pandas_index(value):  # for the columns of a step, a list does as well
            return self._each(value.tolist(), where)
        if _is_distribution(value):
            return {"distribution": self._each([value.dist.name, value.args, value.kwds], where)}
        return self._foreign(value, where)

    def _foreign(self, value: Any, where: str) -> Any:
        refusal = f"This model cannot be saved: {where} holds"
        what = "a callable" if callable(value) else f"a {full_name(value)}"
        if is_ours_or_derived(value):
            raise TypeError(f"{refusal} {what}. Use pickle or joblib for subclasses.")
        try:
            data, parts = _foreign.split(value, _is_part, self._trusted)
        except _foreign.UntrustedError as error:
            raise TypeError(
                f"{refusal} {what}, and a model file holds only data and trusted types. If you "
                f"trust them, pass trusted={error.names} to save and load. Or use pickle or joblib."
            ) from None
        except (*MALFORMED, ImportError, RecursionError) as error:
            raise TypeError(
                f"{refusal} {what}, which skops cannot store ({error}). Use pickle or joblib."
            ) from error
        return {"skops": self._each([np.frombuffer(data, np.uint8), parts], where)}
