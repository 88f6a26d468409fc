"""Reading one column of a table as numbers, dates or categories, without importing its library."""

import warnings
from collections.abc import Callable, Sequence, Sized
from contextlib import suppress
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from .._checks.stack import user_stacklevel
from .._typing import Array, Floats, Indices
from . import entries

# Text is judged by this many of its distinct values.
_SURVEYED_VALUES = 200
_SECOND, _DAY = np.timedelta64(1, "s"), np.timedelta64(1, "D")

MISSING_CODE, UNSEEN_CODE = -1.0, -2.0
DATE_PARTS = ("time", "month", "day", "weekday", "hour")


def _as_array(series: Any) -> Array:
    """A column of pandas, polars or NumPy as numbers or dates if it has such a type."""
    dtype = series.dtype
    if hasattr(series, "iloc"):
        if dtype.kind in "biuf":
            return series.to_numpy(np.float64, na_value=np.nan)
        series = series.dt.tz_localize(None) if getattr(dtype, "tz", None) else series
    elif getattr(dtype, "time_zone", None):
        series = series.dt.replace_time_zone(None)
    elif str(dtype).endswith("Int128"):  # which NumPy lacks
        series = series.cast(float)
    return series if isinstance(series, np.ndarray) else series.to_numpy()


def _factorize(series: Any) -> tuple[list[Any], Indices]:
    """The distinct values and each row's index among them. A null may have the index -1."""
    if hasattr(series, "iloc"):
        with suppress(TypeError, NotImplementedError):  # as Arrow raises for lists
            places, distinct = series.factorize()
            return distinct.tolist(), places
    elif hasattr(series, "replace_strict") and str(series.dtype) == "String":
        distinct = series.drop_nulls().unique(maintain_order=True)
        if len(distinct):
            places = series.replace_strict(distinct, np.arange(len(distinct)), default=-1)
            return distinct.to_list(), places.to_numpy()
    # Through NumPy, one null would turn a column of polars' integers into floats.
    values = series.to_list() if hasattr(series, "to_list") else series.tolist()
    try:
        distinct = list(dict.fromkeys(values))
    except TypeError:  # such as lists, which have no hash
        texts = [
            str(v) if isinstance(v, Sized) or not entries.is_missing(v) else None for v in values
        ]
        return _factorize(np.array(texts, dtype=object))
    index = dict(zip(distinct, range(len(distinct)), strict=True))
    return distinct, np.fromiter(map(index.__getitem__, values), np.intp, len(values))


class Levels:
    """A column's categories, indexed for reading its values."""

    def __init__(self, names: Sequence[str]) -> None:
        self.codes = {name: float(code) for code, name in enumerate(names)}

    @cached_property
    def by_spelling(self) -> dict[str, float]:
        """The code of each name, and of its other spelling unless that is a name too."""
        others = {entries.other_spelling(name): code for name, code in self.codes.items()}
        return others | self.codes

    @cached_property
    def by_number(self) -> dict[float | None, list[str]]:
        """The names that spell each number."""
        found: dict[float | None, list[str]] = {}
        for name in self.codes:
            found.setdefault(entries.number_named(name), []).append(name)
        return found


class Column:
    """A column's values. Those that are Python objects are interpreted once per distinct value."""

    def __init__(self, name: Any, series: Any) -> None:
        self.name, self._series, dtype = name, series, str(series.dtype).lower()
        self.is_categorical = dtype.startswith(("categor", "enum", "dictionary"))
        # Text is read only through `_distinct`, so it need not be converted to an array.
        is_text = self.is_categorical or dtype.startswith("str")
        self._values = np.empty(0, object) if is_text else _as_array(series)
        if self._values.dtype.kind == "c":
            raise ValueError(f"Complex data not supported: column {name!r} holds complex numbers.")
        if self._values.ndim != 1:
            raise ValueError(f"Column {name!r} holds several values in each row.")

    @cached_property
    def _distinct(self) -> tuple[list[Any], Indices]:
        """The distinct values that are not missing, and each row's index among them, or -1."""
        distinct, places = _factorize(self._series)
        is_present = np.array([*(not entries.is_missing(each) for each in distinct), False])
        renumbered = np.where(is_present, is_present.cumsum() - 1, -1)
        return list(compress(distinct, is_present)), renumbered[places]

    def map(self, convert: Callable[[Any], Any], missing: Any, expected: str = "") -> Array:
        """Each row's converted value. An error names the column and the value."""
        present, places = self._distinct
        converted = []
        for value in present:
            try:
                converted.append(convert(value))
            except (TypeError, ValueError, OverflowError):
                raise ValueError(
                    f"Column {self.name!r} held {expected} in fit, but now has {value!r}."
                ) from None
        return np.array([*converted, missing])[places]

    def numbers(self) -> Floats:
        if self._values.dtype.kind in "biuf":
            return self._values.astype(np.float64, copy=False)
        if self._values.dtype.kind == "m":
            return self._values / _SECOND
        if self._values.dtype.kind == "M":
            if np.isnat(self._values).all():  # pandas takes NaT alone for dates, not durations
                return np.full(len(self._values), np.nan)
            raise ValueError(f"Column {self.name!r} held numbers in fit, but now has dates.")
        return self.map(entries.as_number, np.nan, "numbers")

    def date_parts(self) -> Floats:
        """A column for each of `DATE_PARTS`. The time is in days since 1970, and Monday is 0."""
        times = self._values
        if times.dtype.kind != "M":
            times = self.map(entries.as_date, np.datetime64("NaT", "ms"), "dates")
        days, months, epoch = times.astype("M8[D]"), times.astype("M8[M]"), np.datetime64(0, "D")
        parts = [
            (times - epoch) / _DAY,
            (months - times.astype("M8[Y]")) / np.timedelta64(1, "M") + 1,
            (days - months) / _DAY + 1,
            ((days - epoch) / _DAY + 3) % 7,
            (times - days) / np.timedelta64(1, "h"),
        ]
        return np.column_stack(parts)

    def categories(self) -> list[str]:
        return sorted(set(map(entries.as_category, self._distinct[0])))

    def codes(self, levels: Levels) -> Floats:
        """Each row's index among the levels, `MISSING_CODE` or `UNSEEN_CODE`.

        A file's reader gives "01" as text beside "AB", and as 1 in a batch of digits alone. So a
        number is the level that spells it. Text is matched by name: "1.10" is not "1.1".
        """

        def code_of(value: Any) -> float:
            name = entries.as_category(value)
            is_exact = isinstance(value, str) or (self.is_categorical and name in levels.codes)
            if not is_exact and (number := entries.number_named(name)) is not None:
                names = levels.by_number.get(number, [])
                if len(names) > 1:
                    warnings.warn(
                        f"Column {self.name!r} has the number {value!r}, which could be any of the "
                        f"categories {names}. Read the column as text.",
                        stacklevel=user_stacklevel(),
                    )
                name = names[0] if len(names) == 1 else name
            return levels.by_spelling.get(name, UNSEEN_CODE)

        return self.map(code_of, MISSING_CODE)

    def kind(self) -> str:
        """What the values are: "number", "date" or "category"."""
        if self.is_categorical:
            return "category"
        if self._values.dtype.kind in "biufmM":
            return "date" if self._values.dtype.kind == "M" else "number"
        if not any(map(entries.is_never_an_amount, self._distinct[0])):
            for kind, read in (("number", self.numbers), ("date", self.date_parts)):
                with suppress(ValueError):
                    read()
                    return kind
        return "category"

    def misreading(self) -> str | None:
        """For text of many distinct values, why its user probably did not mean categories."""
        values = self._distinct[0]
        some = [str(each) for each in values[:: len(values) // _SURVEYED_VALUES + 1]]

        def mostly(test: Callable[[str], bool]) -> bool:
            return 2 * sum(map(test, some)) > len(some)

        if mostly(entries.is_prose):
            return "it is free text. Pass it through TfidfVectorizer"
        if self.is_categorical or not mostly(entries.is_quantity):
            return None
        widths = {len(each) for each in values if entries.is_padded_code(each)}
        if mostly(lambda text: len(text) in widths):  # such as postcodes
            return None
        return (
            f"{entries.first_odd(values)!r} is not a plain number or an ISO 8601 date, or not of "
            "one kind with the rest. Convert the column to numbers, dates or a categorical type"
        )
