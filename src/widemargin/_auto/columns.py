"""Reading one column of a table as numbers, dates or categories, without importing its library."""

import datetime
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from itertools import compress
from numbers import Real
from typing import Any

import numpy as np

from .._typing import Array, Floats, Indices

# Text that stands for a missing number or date, in lower case. Among categories it is one of them,
# since "NA" may be Namibia.
_MISSING_TEXT = frozenset(("?", "-", "--", ".", "na", "n/a", "#n/a", "nan", "nat", "none", "null"))
TRUTH_VALUES = {"true": "1", "false": "0"}
_ISO_DATE = re.compile(
    r"\d{4}-\d\d(-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?)?)?(?=(Z|[+-]\d\d:?\d\d)?$)"
)
# Digits with a leading zero are a code, such as a postcode, and not an amount.
_PADDED_CODE = re.compile(r"0\d+$")
# Text such as "$1,200.50", "3,5 kg" or "12 Jan 2020", whose meaning depends on local custom.
_FORMATTED = re.compile(r"\W*\d+(\W+(\d+|[A-Za-z]{1,3}))*\W*$")
# Text is judged by this many of its distinct values. It is prose if most have this many words.
_SURVEYED_VALUES, _PROSE_WORDS = 200, 8
_SECOND, _DAY = np.timedelta64(1, "s"), np.timedelta64(1, "D")

DATE_PARTS = ("time", "month", "day", "weekday", "hour")


def _is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas.NA is neither equal nor unequal to itself
        return True


def _marks_a_gap(value: Any) -> bool:
    return isinstance(value, str) and value.strip().lower() in _MISSING_TEXT


def _as_number(value: Any) -> float:
    """Durations and times of day are counted in seconds."""
    if _marks_a_gap(value):
        return np.nan
    if isinstance(value, datetime.time):
        return 3600.0 * value.hour + 60 * value.minute + value.second
    return value.total_seconds() if isinstance(value, datetime.timedelta) else float(value)


def _as_date(value: Any) -> np.datetime64:
    """The time that a clock on the spot showed: any time zone is dropped."""
    if isinstance(value, datetime.datetime):
        return np.datetime64(value.replace(tzinfo=None), "ms")
    if _marks_a_gap(value):
        return np.datetime64("NaT", "ms")
    if found := _ISO_DATE.match(str(value).strip()):
        return np.datetime64(found[0], "ms")
    raise ValueError("not a date")


def _is_readable(value: Any) -> bool:
    for read in (_as_number, _as_date):
        with suppress(TypeError, ValueError, OverflowError):
            read(value)
            return True
    return False


def as_category(value: Any) -> str:
    """A category's name, which is the same however a file's reader has typed or padded it.

    So 1, 1.0, True and " true" are one category.
    """
    is_whole = isinstance(value, Real) and float(value).is_integer()
    name = str(int(value) if is_whole else value).strip()
    return TRUTH_VALUES.get(name.lower(), name)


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


def _factorize(series: Any) -> tuple[list[Any], Indices]:
    """The distinct values and each row's index among them. A null may have the index -1."""
    if hasattr(series, "iloc"):
        with suppress(TypeError):
            places, distinct = series.factorize()
            return distinct.tolist(), places
    elif hasattr(series, "replace_strict") and str(series.dtype) == "String":
        distinct = series.drop_nulls().unique(maintain_order=True)
        if len(distinct):
            places = series.replace_strict(distinct, np.arange(len(distinct)), default=-1)
            return distinct.to_list(), places.to_numpy()
    values = _as_array(series).tolist()
    try:
        distinct = list(dict.fromkeys(values))
    except TypeError:  # such as lists, which have no hash
        return _factorize(np.array([v if v is None else str(v) for v in values], dtype=object))
    index = dict(zip(distinct, range(len(distinct)), strict=True))
    return distinct, np.fromiter(map(index.__getitem__, values), np.intp, len(values))


class Column:
    """A column's values. Those that are Python objects are interpreted once per distinct value."""

    def __init__(self, name: Any, series: Any) -> None:
        self.name, self._series, dtype = name, series, str(series.dtype).lower()
        self.is_categorical = dtype.startswith(("categor", "enum"))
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
        is_present = np.array([*(not _is_missing(each) for each in distinct), False])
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
        if not self._has_padded_codes():
            for kind, read in (("number", self.numbers), ("date", self.date_parts)):
                with suppress(ValueError):
                    read()
                    return kind
        return "category"

    def _has_padded_codes(self) -> bool:
        return any(isinstance(v, str) and _PADDED_CODE.match(v) for v in self._distinct[0])

    def misreading(self) -> str | None:
        """For text of many distinct values, why its user probably did not mean categories."""
        values = self._distinct[0]
        some = [str(each) for each in values[:: len(values) // _SURVEYED_VALUES + 1]]
        if 2 * sum(len(text.split()) >= _PROSE_WORDS for text in some) > len(some):
            return "it is free text. Pass it through TfidfVectorizer"
        is_formatted = 2 * sum(bool(_FORMATTED.match(text)) for text in some) > len(some)
        if self.is_categorical or not is_formatted or self._has_padded_codes():
            return None
        odd = next((each for each in values if not _is_readable(each)), values[0])
        return (
            f"{odd!r} is not a plain number or an ISO 8601 date, or not of one kind with the rest. "
            "Convert the column to numbers, dates or a categorical type"
        )
