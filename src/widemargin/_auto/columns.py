"""Reading one column of a table as numbers, dates or categories, without importing its library."""

import datetime
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from .._typing import Array, Floats, Indices

# Text that stands for a missing value, in lower case.
_MISSING_TEXT = frozenset(("", "?", "na", "n/a", "nan", "nat", "null"))
_ISO_DATE = re.compile(
    r"\d{4}-\d\d(-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?)?(?=(Z|[+-]\d\d:?\d\d)?$)"
)
# Digits with a leading zero are a code, such as a postcode, and not an amount.
_PADDED_CODE = re.compile(r"0\d+$")
_SECOND, _DAY = np.timedelta64(1, "s"), np.timedelta64(1, "D")

DATE_PARTS = ("time", "month", "day", "weekday", "hour")


def _is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return value.strip().lower() in _MISSING_TEXT
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas.NA is neither equal nor unequal to itself
        return True


def _as_number(value: Any) -> float:
    """Durations and times of day are counted in seconds."""
    if isinstance(value, datetime.time):
        return 3600.0 * value.hour + 60 * value.minute + value.second
    return value.total_seconds() if isinstance(value, datetime.timedelta) else float(value)


def _as_date(value: Any) -> np.datetime64:
    """The time that a clock on the spot showed: any time zone is dropped."""
    if isinstance(value, datetime.datetime):
        return np.datetime64(value.replace(tzinfo=None), "ms")
    if found := _ISO_DATE.match(str(value)):
        return np.datetime64(found[0], "ms")
    raise ValueError("not a date")


def as_category(value: Any) -> str:
    """A category's name. 1 and 1.0 are one category, since a gap turns integers into floats."""
    is_whole = isinstance(value, Real) and float(value).is_integer()
    return str(int(value) if is_whole else value)


def _as_array(series: Any) -> Array:
    """A column of pandas, polars or NumPy as numbers or dates if it has such a type."""
    dtype = series.dtype
    if hasattr(series, "iloc"):
        if dtype.kind in "biuf":
            return series.to_numpy(np.float64, na_value=np.nan)
        series = series.dt.tz_localize(None) if getattr(dtype, "tz", None) else series
    elif getattr(dtype, "time_zone", None):
        series = series.dt.replace_time_zone(None)
    return series if isinstance(series, np.ndarray) else series.to_numpy()


class Column:
    """A column's values. Those that are Python objects are interpreted once per distinct value."""

    def __init__(self, name: Any, series: Any) -> None:
        self.name, self._values = name, _as_array(series)
        self.is_categorical = str(series.dtype).lower().startswith(("categor", "enum"))
        if self._values.dtype.kind == "c":
            raise ValueError(f"Complex data not supported: column {name!r} holds complex numbers.")
        if self._values.ndim != 1:
            raise ValueError(f"Column {name!r} holds several values in each row.")

    @cached_property
    def _distinct(self) -> tuple[list[Any], Indices]:
        """The distinct values that are not missing, and each row's index among them, or -1."""
        values = self._values.tolist()
        try:
            places = dict.fromkeys(values, -1)
        except TypeError:  # such as lists, which have no hash
            values = [each if each is None else str(each) for each in values]
            places = dict.fromkeys(values, -1)
        present = [each for each in places if not _is_missing(each)]
        places.update(zip(present, range(len(present)), strict=True))
        return present, np.fromiter(map(places.__getitem__, values), np.intp, len(values))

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
            raise ValueError(f"Column {self.name!r} held numbers in fit, but now has dates.")
        return self.map(_as_number, np.nan, "numbers")

    def date_parts(self) -> Floats:
        """A column for each of `DATE_PARTS`. The time is in days since 1970, and Monday is 0."""
        times = self._values
        if times.dtype.kind != "M":
            times = self.map(_as_date, np.datetime64("NaT", "ms"), "dates")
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
        return sorted(set(map(as_category, self._distinct[0])))

    def kind(self) -> str:
        """What the values are: "number", "date" or "category"."""
        if self.is_categorical:
            return "category"
        if self._values.dtype.kind in "biufmM":
            return "date" if self._values.dtype.kind == "M" else "number"
        if not any(isinstance(v, str) and _PADDED_CODE.match(v) for v in self._distinct[0]):
            for kind, read in (("number", self.numbers), ("date", self.date_parts)):
                with suppress(ValueError):
                    read()
                    return kind
        return "category"
