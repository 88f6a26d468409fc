"""Graphs of the steps that `AutoSVC` and `AutoSVR` put before their machine, all in float64.

skl2onnx converts some of these steps, but not with the options that these pipelines use.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.compose import ColumnTransformer
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import (
    MaxAbsScaler,
    OneHotEncoder,
    QuantileTransformer,
    StandardScaler,
    TargetEncoder,
)

from ..._auto.columns import MISSING_CODE, UNSEEN_CODE, Levels
from ..._auto.entries import TRUTH_VALUES
from ..._auto.reader import TableReader
from ..._auto.relevance import RelevanceScaler
from ..._auto.shortcuts import fills_only_nan
from ..._checks.sparse import dense
from .graph import Value, op, side_by_side
from .kernels import unit_rows

_DAY = 86_400
_MOST_CODES = 1_000_000


def _floor(value: Value) -> Value:
    return op("Floor", value)


def _date_parts(seconds: Value) -> dict[str, Value]:
    """The parts that `TableReader` gives, of a time in seconds since 1970."""
    days = _floor(seconds / _DAY)
    # Years are counted from 1 March of the year 0, so that a leap day ends its year. Putting back
    # the leap days that centuries omit gives a calendar in which every four years have 1461 days.
    count = days + 719_468
    centuries = _floor((count * 4 + 3) / 146_097)
    count = count + centuries - _floor(centuries / 4)
    day_of_year = count - _floor(_floor((count * 4 + 3) / 1461) * 1461 / 4)
    month = _floor((day_of_year * 5 + 2) / 153)  # from March, every five months have 153 days
    return {
        "time": seconds / _DAY,
        "month": (month > 9).where(month - 9, month + 3),
        "day": day_of_year - _floor((month * 153 + 2) / 5) + 1,
        "weekday": days + 3 - _floor((days + 3) / 7) * 7,
        "hour": (seconds - days * _DAY) / 3600,
    }


def _codes(text: Value, levels: Sequence[str]) -> Value:
    codes = {name: int(code) for name, code in Levels(levels).by_spelling.items()}
    for word, name in TRUTH_VALUES.items():
        if name in codes:
            codes |= dict.fromkeys((word, word.title(), word.upper()), codes[name])
    codes[""] = int(MISSING_CODE)
    tables = {"keys_strings": list(codes), "values_int64s": list(codes.values())}
    found = op(
        "LabelEncoder",
        text,
        dtype=np.int64,
        domain="ai.onnx.ml",
        default_int64=int(UNSEEN_CODE),
        **tables,
    )
    return found.cast(np.float64)


def read_columns(reader: TableReader, columns: Sequence[Value]) -> Value:
    """The reader's result, from an input of shape (n_rows, 1) for each column that it uses."""
    blocks = []
    for place, column in zip(reader._used(), columns, strict=True):
        kind, levels = reader.kinds_[place], reader.levels_[place]
        if kind == "date":
            parts = _date_parts(column)
            blocks += [parts[name] for name in levels]
        else:
            blocks.append(_codes(column, levels) if kind == "category" else column)
    return side_by_side(*blocks)


def _imputed(step: SimpleImputer, rows: Value) -> Value:
    is_missing, width = op("IsNaN", rows), step.n_features_in_
    filled = is_missing.where(step.transform(np.full((1, width), np.nan))[0, :width], rows)
    if not step.add_indicator or not len(step.indicator_.features_):
        return filled
    return side_by_side(filled, is_missing.take(step.indicator_.features_, axis=1).cast(np.float64))


def _reads_codes(step: OneHotEncoder | TargetEncoder) -> bool:
    """Whether all its categories can be codes of `TableReader`."""
    known = np.concatenate(step.categories_)
    return bool(np.isin(known, np.arange(MISSING_CODE, _MOST_CODES)).all())


def _encoded(step: OneHotEncoder | TargetEncoder, codes: Value) -> Value:
    """Look each code up in a table of what the encoder gives for it."""
    names = step.get_feature_names_out([f"x{j}" for j in range(step.n_features_in_)])
    source = np.array([int(re.findall(r"\d+", name)[0]) for name in names])
    # The last entry stands for every later code, which the encoder has not seen either.
    last = np.array([known.max() + 1 for known in step.categories_])
    every = np.arange(UNSEEN_CODE, last.max() + 1)
    table = np.asarray(dense(step.transform(every[:, None].repeat(len(last), axis=1))))
    places = (op("Min", codes, last) - UNSEEN_CODE).cast(np.int64)
    blocks = [
        codes.graph.constant(table[every <= last[j]][:, source == j]).take(places.take(j, axis=1))
        for j in range(len(last))
    ]
    return side_by_side(*blocks)


def _ranked(step: QuantileTransformer, rows: Value) -> Value:
    """Interpolate between the quantiles. A value that equals several gets the middle one's rank."""
    knots, ranks = step.quantiles_.T, step.references_
    n_steps, width = len(ranks).bit_length(), len(knots)
    # For a value that has i knots at or below it, column i of each table has the last of those
    # knots, that knot's own rank, and the line on to the next knot.
    below = np.full((width, 2**n_steps), np.inf)
    own, start, slope = np.zeros((3, *below.shape))
    used = slice(1, len(ranks) + 1)
    below[:, 0], below[:, used], start[:, used] = knots[:, 0], knots, ranks
    own[:, used] = step.transform(step.quantiles_).T
    gaps = np.diff(knots, axis=1)
    np.divide(np.diff(ranks), gaps, out=slope[:, 1 : len(ranks)], where=gaps > 0)
    tables = [rows.graph.constant(each.ravel()) for each in (below, own, start, slope)]
    places = rows.integers(np.arange(width) * 2**n_steps)
    for bit in reversed(range(n_steps)):  # a binary search
        places = places + (rows >= tables[0].take(places + 2**bit)).cast(np.int64) * 2**bit
    knot, own_rank, start_rank, rise = (table.take(places) for table in tables)
    return rows.equals(knot).where(own_rank, start_rank + rise * (rows - knot))


def transformed(step: Any, rows: Value) -> Value:
    # A subclass may transform in its own way.
    match step if type(step).__module__.partition(".")[0] in ("sklearn", "widemargin") else None:
        case RelevanceScaler():
            return rows * step.weights_
        case StandardScaler(with_mean=True, with_std=True):
            return (rows - step.mean_) / step.scale_
        case MaxAbsScaler() if not getattr(step, "clip", False):
            return rows / step.scale_
        case QuantileTransformer(output_distribution="uniform"):
            return _ranked(step, rows)
        case TfidfTransformer(norm="l2", use_idf=True, sublinear_tf=True):
            return unit_rows(rows.equals(0).where(0, op("Log", rows) + 1) * step.idf_)
        case SimpleImputer() if fills_only_nan(step):
            return _imputed(step, rows)
        case OneHotEncoder(handle_unknown="infrequent_if_exist") | TargetEncoder() if _reads_codes(
            step
        ):
            return _encoded(step, rows)
        case ColumnTransformer(remainder="drop", transformer_weights=None):
            parts = [
                (part, columns)
                for name, part, columns in step.transformers_
                if len(columns) and name != "remainder"
            ]
            return side_by_side(*(transformed(p, rows.take(c, axis=1)) for p, c in parts))
    raise TypeError(f"its step {step!r} is not one that AutoSVC or AutoSVR would choose")
