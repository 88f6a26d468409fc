"""The base of every estimator.

It checks parameters, undoes a fit that fails, and defines the versioned state that pickles and
model files hold.
"""

from collections.abc import Callable, Mapping
from functools import wraps
from math import prod
from typing import Any, ClassVar, Self, TypeVar, cast

import numpy as np
import scipy.sparse as sp
from sklearn.exceptions import NotFittedError

from .._checks.fields import Field, as_stored, check_fields
from .._checks.parameters import RULES, Rule, check_parameters, integer
from .._compat import KnownParameters
from .edits import FittedArray, Watch, follow_edits_in_place
from .lazy import accept_dask

FORMAT_VERSION = 2

# The errors that Python and NumPy raise when given a stored value of the wrong type or shape.
MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)

_IMMUTABLE = frozenset((type(None), bool, int, float, str))

Fit = TypeVar("Fit", bound=Callable[..., Any])


def fit_method(fit: Fit) -> Fit:
    """Make a `fit` check the parameters, and leave the estimator as it was if the fit fails."""

    @wraps(fit)
    def guarded(self: "Estimator", *args: Any, **kwargs: Any) -> Any:
        before = self.__dict__.copy()
        check_parameters(type(self).__name__, before, self._rules)
        try:
            result = fit(self, *args, **kwargs)
        except BaseException:
            self.__dict__.clear()
            self.__dict__.update(before)
            raise
        self._mark_ready()
        return result

    return cast(Fit, guarded)


def check_version(version: Any, subject: str) -> None:
    """Raise `ValueError` unless this release reads that version of the format."""
    if type(version) is not int or version < 1:
        raise ValueError(f"{subject} has no valid format version: found {version!r}.")
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{subject} was stored in format version {version}, but this release of widemargin "
            f"reads up to version {FORMAT_VERSION}. Upgrade widemargin."
        )


def _in_core_layout(value: Any, field: Field) -> Any:
    """An array as the C code needs it: aligned, in its field's order and in native byte order.

    It is copied only if necessary, so a memory-mapped array stays mapped.
    """
    if type(value) not in (np.ndarray, np.memmap) or value.dtype.hasobject:
        return value
    if value.dtype.isnative and value.flags.aligned and value.flags[field.order]:
        return np.asarray(value)
    return np.require(value, value.dtype.newbyteorder("="), [field.order, "A", "E"])


def _is_matrix_shape(value: Any) -> bool:
    return isinstance(value, tuple) and len(value) in (2, 3) and all(map(integer(1).accepts, value))


class Estimator(KnownParameters):
    """Base of all estimators.

    A fitted model has two kinds of attribute, and each class lists those that it adds:

    - `_stored` describes, as a `Field`, each attribute that is saved. These must be arrays, sparse
      arrays, numbers, strings, or tuples of these.
    - `_derived` names the attributes that are never saved, such as packed support vectors.
      `_rebuild` computes them from the stored ones.

    The C code trusts what it is given. So after a model is loaded or edited, its attributes are
    checked against their fields and by `_check_state`, and it is rebuilt, before it predicts.
    `edits.py` explains how edits are detected.
    """

    _rules: ClassVar[Mapping[str, Rule]] = RULES
    _derived: ClassVar[tuple[str, ...]] = ("_watch",)
    _stored: ClassVar[Mapping[str, Field]] = {
        "n_features_in_": Field(integer(1), optional=True),
        "feature_names_in_": Field("name", ("n_features_in_",), optional=True),
        "matrix_shape_": Field(Rule(_is_matrix_shape, "two or three sides"), optional=True),
        "n_channels_": Field(integer(1), optional=True),
    }
    _fields: ClassVar[dict[str, Field]]  # the `_stored` of this class and its bases, merged
    _properties: ClassVar[list[str]]  # the fields that are properties

    def __init_subclass__(cls, **options: Any) -> None:
        """Merge the bases' `_stored` and `_derived`, and give each public array a descriptor."""
        super().__init_subclass__(**options)
        if cls.__module__.startswith("widemargin."):  # a user's own methods are left as they are
            accept_dask(cls)
        layers = [vars(base) for base in reversed(cls.__mro__)]
        cls._fields = {name: f for each in layers for name, f in each.get("_stored", {}).items()}
        cls._derived = tuple({name: 0 for each in layers for name in each.get("_derived", ())})
        cls._properties = [n for n in cls._fields if isinstance(getattr(cls, n, None), property)]
        for name, field in cls._fields.items():
            if not isinstance(field.kind, str) or name.startswith("_"):
                continue
            inherited = getattr(cls, name, None)
            if not hasattr(cls, name) or (field.copied and isinstance(inherited, FittedArray)):
                setattr(cls, name, FittedArray(name, field))

    def _keep(self, parameters: dict[str, Any]) -> None:
        """Store a constructor's `locals()` as attributes, as scikit-learn requires."""
        for name, value in parameters.items():
            if name != "self":
                setattr(self, name, value)

    def __sklearn_clone__(self) -> Self:
        """One of our own classes that holds only immutable parameters needs no deep copies."""
        state, cls = self.__dict__, type(self)
        if (
            cls.__module__ == "widemargin"
            and _IMMUTABLE.issuperset(map(type, state.values()))
            and state.keys() == self.get_params(deep=False).keys()
        ):
            return cls(**state)
        return super().__sklearn_clone__()

    def __sklearn_is_fitted__(self) -> bool:
        return any(name.endswith("_") and not name.startswith("_") for name in self.__dict__)

    def _has_fields(self) -> bool:
        """Whether any stored attribute is set.

        scikit-learn's test for a fitted model accepts any name that ends in an underscore, which a
        subclass's constructor may have set.
        """
        return not self._fields.keys().isdisjoint(self.__dict__)

    def _check_fitted(self) -> None:
        """Raise an error unless the model can predict, and apply any edits of its attributes."""
        state = self.__dict__
        watch = state.get("_watch")
        if watch is not None and not watch.exposed and not watch.stale:
            return
        if not self._has_fields():
            raise NotFittedError(
                f"This {type(self).__name__} instance is not fitted yet. Call 'fit' first."
            )
        follow_edits_in_place(self, state.setdefault("_watch", Watch(stale=True)).exposed)
        if state["_watch"].stale:
            self._check_consistent(f"This {type(self).__name__}", self._rebuild)
        self._drop_temporaries()
        checksums = state["_watch"].checksums.items()
        state["_watch"] = Watch({name: e for name, e in checksums if e[0] is state.get(name)})

    def _stop_watching(self) -> None:
        """Called by a fit before it sets its attributes, so that those do not count as edits."""
        self.__dict__.pop("_watch", None)

    def _mark_ready(self) -> None:
        """Record that the model has just been fitted or loaded, and has not been edited since."""
        self.__dict__["_watch"] = Watch()

    def _before_edit(self, name: str) -> None:
        """Called before a user reads or replaces a `copied` array, and so before any edit of it."""

    def _drop_temporaries(self) -> None:
        """Free the arrays that were built only for a user to read. Any edits have been applied."""

    def _follow_edit(self, name: str) -> None:
        """Called after an array changes, to update the stored attributes that depend on it."""

    def _check_state(self) -> None:
        """Raise `ValueError` if the stored attributes, each valid alone, contradict each other."""

    def _rebuild(self) -> None:
        """Compute the `_derived` attributes from the stored ones, which have been checked."""

    def _check_consistent(self, subject: str, then: Callable[[], None] = lambda: None) -> None:
        """Check the stored attributes and call `then`. An error message starts with `subject`."""
        state = self.__dict__
        try:
            # A subclass may keep a field elsewhere, behind a property.
            check_fields(
                state | {n: getattr(self, n, None) for n in self._properties}, self._fields
            )
            if (shape := state.get("matrix_shape_")) and prod(shape) != state["n_features_in_"]:
                raise ValueError("matrix_shape_ does not match n_features_in_")
            self._check_state()
            then()
        except MALFORMED as error:
            raise ValueError(f"{subject} is inconsistent: {str(error).rstrip('.')}.") from error

    @classmethod
    def _migrate(cls, state: dict[str, Any], version: int) -> None:
        """Bring a state of an earlier format version up to date."""
        if version == 1:  # an assigned value, such as a list, was stored without conversion
            for name in state.keys() & cls._fields.keys():
                if isinstance(getattr(cls, name, None), FittedArray):
                    state[name] = as_stored(state[name], cls._fields[name])

    def __copy__(self) -> Self:
        """A shallow copy, but with fitted arrays of its own, so that an edit changes one model."""
        state = dict(self.__getstate__())
        for name in state.keys() & self._fields.keys():
            value, public = state[name], not name.startswith("_")
            is_writeable = isinstance(value, np.ndarray) and value.flags.writeable
            if public and (is_writeable or sp.issparse(value)):
                state[name] = value.copy()
        new = object.__new__(type(self))
        new.__setstate__(state)
        return new

    def __getstate__(self) -> dict[str, Any]:
        marks: dict[str, Any] = {"_format_version": FORMAT_VERSION}
        try:
            if self._has_fields():
                self._check_fitted()
                # Check again, to catch edits in place of arrays that have no checksum. The check
                # can set attributes, so it runs on a shallow copy while other threads may use this
                # model.
                stand_in = object.__new__(type(self))
                stand_in.__dict__.update(self.__dict__)
                del stand_in.__dict__["_watch"]
                stand_in._check_consistent(f"This {type(self).__name__}")
        except ValueError:  # the copy raises this error when it is used, as the original does
            marks["_inconsistent"] = True
        return {name: v for name, v in self.__dict__.items() if name not in self._derived} | marks

    def __setstate__(self, state: dict[str, Any]) -> None:
        owner = type(self).__name__
        state = {name: value for name, value in state.items() if name not in self._derived}
        # A subclass's own `__getstate__` may record no version. Version 1 is a safe guess, since
        # migrating a state that is already current does not change it.
        version, inconsistent = state.pop("_format_version", 1), state.pop("_inconsistent", False)
        check_version(version, f"This {owner}")
        self._migrate(state, version)
        for name in self._derived:
            self.__dict__.pop(name, None)
        for name, value in state.items():
            field = self._fields.get(name)
            self.__dict__[name] = _in_core_layout(value, field) if field else value
        if inconsistent:
            self.__dict__["_watch"] = Watch(stale=True)
        elif self._has_fields():
            self._check_consistent(f"The stored {owner}", self._rebuild)
            self._mark_ready()
