"""What one entry of a table means: a gap, a number, a date or a category."""

import datetime
import re
from collections.abc import Sequence
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np

# Text that stands for a missing number or date, in lower case. Among categories it is one of them,
# since "NA" may be Namibia.
_MISSING_TEXT = frozenset(("?", "-", "--", ".", "na", "n/a", "#n/a", "nan", "nat", "none", "null"))
TRUTH_VALUES = {"true": "1", "false": "0"}
# These match ISO 8601 up to any zone. They leave out the forms that are more likely serial numbers,
# such as "2020-01-01-05" or "2020-01-01 1030", and dates of digits alone.
_ISO_DAY = re.compile(r"\d{4}-\d\d($|-\d\d(?=(Z|[+-]\d\d:\d\d)?$))")
_ISO_TIME = re.compile(
    r"""(\d{8}T | \d{4}-\d\d-\d\d(T|\ (?=\d\d(:|$))))
    \d\d(:?\d\d(:?\d\d([.,]\d+)?)?)? (?=\ ?(Z|UTC|[+-]\d\d(:?\d\d)?)?$)""",
    re.VERBOSE,
)
# Names that pandas writes with an ending or without, depending on the rest of their column.
_OPTIONAL_ENDINGS = {".0": re.compile(r"-?\d+"), " 00:00:00": re.compile(r"\d{4}-\d\d-\d\d")}
_PADDED_CODE = re.compile(r"0\d+")
_LOCAL_AMOUNT = re.compile(
    r"""^\W*\d+(\W+(\d+|[A-Za-z]{1,3}))*\W*$                  # "$1,200" or "3 sq ft"
    | ^\W*\d[\d.,]*(\ [^\W\d]\S*|[a-z]{2,}(/[a-z]+)?)$        # "36 months" or "80km/h"
    | ^\W*\d[\d.,]*([dghkmsKLMW]|[KMGT]B)$                    # "$120k", but not the seat "12C"
    | ^\W*\d+[.,]\d+[^\W\d]+\d?$                              # "10.5m2"
    | ^[A-Z]\w{,2}\.?[\ $]+\d+[.,][\d.,]+$                    # "Rs. 9.50"
    | ^(USD|EUR|GBP|JPY|CNY|INR|CHF|CAD|AUD)\ ?\d[\d.,]*$""",
    re.VERBOSE,
)
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_LOCAL_TIME = re.compile(
    rf"""\d:\d\d                                              # a time of day, among any words
    | ^\d\d\d\d(\W?[QW]|年)\d                                 # "2020Q1" or "2020-W01-6"
    | ^\d\d?\ [^\W\d]+\ \d\d(\d\d)?$                          # "1 février 2020"
    | ^(\d\d?{_MONTH}\d+ | {_MONTH}\W+\d\d?)$                 # "04Jan2020" or "Jan 04"
    | \b{_MONTH}[a-z]*\W+(\d\d?(st|nd|rd|th)?\W+)?\d\d\d\d$   # "January 4th, 2020"
    """,
    re.VERBOSE | re.IGNORECASE,
)
_PROSE_WORDS = 8


def is_missing(value: Any) -> bool:
    if isinstance(value, str):
        return not value.strip()
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas.NA is neither equal nor unequal to itself
        return True


def is_padded_code(value: Any) -> bool:
    """Digits with a leading zero are a code, such as a postcode, and not an amount."""
    return isinstance(value, str) and bool(_PADDED_CODE.fullmatch(value))


def is_never_an_amount(value: Any) -> bool:
    """Whether a column with this value holds categories, although it can be read as a number."""
    return isinstance(value, str) and (
        is_padded_code(value) or value.strip().lower() in TRUTH_VALUES
    )


def as_number(value: Any) -> float:
    """Durations and times of day are counted in seconds."""
    if isinstance(value, str):
        text = value.strip().lower()
        if "_" in text:  # Python would read the codes "1_12" and "11_2" as one number.
            raise ValueError("not a number")
        return np.nan if text in _MISSING_TEXT else float(TRUTH_VALUES.get(text, text))
    if isinstance(value, datetime.time):
        return 3600.0 * value.hour + 60 * value.minute + value.second
    if isinstance(value, np.datetime64):  # float() would count its ticks, in whatever unit
        raise TypeError("not a number")
    if isinstance(value, np.timedelta64):
        return float(value / np.timedelta64(1, "s"))
    return value.total_seconds() if isinstance(value, datetime.timedelta) else float(value)


def as_date(value: Any) -> np.datetime64:
    """The time that a clock on the spot showed: any time zone is dropped."""
    if isinstance(value, datetime.datetime):
        return np.datetime64(value.replace(tzinfo=None), "ms")
    text = str(value).strip()
    if text.lower() in _MISSING_TEXT:
        return np.datetime64("NaT", "ms")
    if found := _ISO_DAY.match(text):
        return np.datetime64(found[0], "ms")
    if found := _ISO_TIME.match(text):
        return np.datetime64(datetime.datetime.fromisoformat(found[0]), "ms")
    raise ValueError("not a date")


def as_category(value: Any) -> str:
    """A category's name, which is the same for 1, 1.0, True and " true"."""
    is_number = isinstance(value, Real) and not isinstance(value, np.timedelta64)
    is_whole = is_number and float(value).is_integer()
    name = str(int(value) if is_whole else value).strip()
    return TRUTH_VALUES.get(name.lower(), name)


def other_spelling(name: str) -> str:
    """The name "1.0" for "1", or a day's midnight for the day, and the reverse."""
    for ending, pattern in _OPTIONAL_ENDINGS.items():
        if pattern.fullmatch(stem := name.removesuffix(ending)):
            return name + ending if stem == name else stem
    return name


def number_named(name: str) -> float | None:
    """The number that a file's reader could make of a category's name, if any."""
    try:
        number = as_number(name)
        if name.lstrip("+-").isdigit():
            return int(name)  # which float64 may not hold
    except ValueError:
        return None
    if not np.isfinite(number):
        return None
    if number.is_integer():
        return number
    # A fraction that was stored in float32 gets back the digits that it was written with.
    single = np.float32(number)
    return float(str(single)) if float(single) == number else number


def _is_plain(value: Any) -> bool:
    for read in (as_number, as_date):
        with suppress(TypeError, ValueError, OverflowError):
            read(value)
            return not is_never_an_amount(value)
    return False


def is_prose(text: str) -> bool:
    return len(text.split()) >= _PROSE_WORDS


def is_quantity(text: str) -> bool:
    """Whether the text looks like a number or a date, plain or in some local format."""
    return _is_plain(text) or bool(_LOCAL_AMOUNT.search(text) or _LOCAL_TIME.search(text))


def first_odd(values: Sequence[Any]) -> Any:
    """The first value that is neither a plain number nor an ISO 8601 date, or else the first."""
    return next((each for each in values if not _is_plain(each)), values[0])
