"""`TableReader`: from a data frame of mixed columns to a matrix of numbers."""

import re
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import TransformerMixin
from sklearn.utils import Tags, check_array

from .._base.estimator import Estimator, fit_method
from .._checks.data import check_matrix, require_unmasked
from .._checks.fields import Field
from .._checks.parameters import Rule, integer
from .._checks.sparse import dense
from .._checks.stack import user_stacklevel
from .._typing import Array, Data, Matrix
from .columns import DATE_PARTS, Column, Levels

# The variance of larger numbers would overflow, in float64 and in float32.
LARGEST_VALUE, _LARGEST_FLOAT32 = 1e150, 1e18
# A column identifies its rows if it has at least this many distinct values per row, and in all.
_IDENTIFYING_SHARE, _FEWEST_IDENTIFIERS = 0.9, 20
# Whole numbers that never repeat may be measurements, so they also need a name such as these.
_IDENTIFIER_NAME = re.compile(
    r"(?i:(^|[\W_])(id|idx|index|key)$|^id[\W_]|^unnamed: 0$|^$)|[a-z]I[Dd]$"
)
# Arrow and Parquet keep the unnamed index of a pandas frame as a column of this name.
_STORED_INDEX = re.compile(r"__index_level_\d+__")
_KINDS = ("number", "date", "category", "constant", "identifier")
_TUPLE = Rule(lambda value: isinstance(value, tuple), "a tuple")


def is_frame(X: Data) -> bool:
    return hasattr(X, "columns") and (hasattr(X, "iloc") or hasattr(X, "to_series"))


def as_table(X: Data) -> Data:
    """A data frame, a CSR matrix, or a two-dimensional array of any type."""
    if sp.issparse(X):
        return check_matrix(X, sparse=True)
    if hasattr(type(X), "from_pydict"):  # an Arrow table, whose names an array would lose
        X = X.to_pandas(ignore_metadata=True, integer_object_nulls=True)
    if is_frame(X):
        if not min(X.shape):
            raise ValueError(f"X must have rows and columns; its shape is {X.shape}.")
        return X
    require_unmasked(X)
    if isinstance(X, (list, tuple)) and (X := np.array(rows := X)).dtype.kind in "US":
        X = np.array(rows, dtype=object)  # so that the numbers among text stay numbers
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind != "c":
        return X
    if getattr(X, "ndim", 2) == 1 and len(X) and isinstance(np.asarray(X)[0], str):
        raise ValueError(
            "X is one column of text. Pass documents through TfidfVectorizer first, or reshape "
            "categories to (n_samples, 1)."
        )
    return check_array(X, dtype=None, ensure_all_finite=False, input_name="X")


def _names_of(X: Data, wanted: Sequence[str] | None = None) -> tuple[str, ...]:
    """The names of a frame's columns, as text. All, or the wanted ones, must be unique."""
    names = tuple(map(str, X.columns)) if is_frame(X) else ()
    if len(set(names)) < len(names):
        counts = Counter(names)
        if repeated := [name for name in wanted or names if counts[name] > 1]:
            raise ValueError(f"X has several columns named {repeated[0]!r}.")
    return names


def _is_numeric(X: Data) -> bool:
    return not is_frame(X) and X.dtype.kind in "biuf"


def _column(X: Data, place: int, name: Any) -> Column:
    if hasattr(X, "iloc"):
        return Column(name, X[X.columns[place]])
    return Column(name, X.to_series(place) if is_frame(X) else X[:, place])


def _varies(values: Array) -> bool:
    """Whether the values differ, in size or in being missing."""
    return bool(values.min() != values.max() and not np.isnan(values).all())


def _identifies(n_distinct: int, n_rows: int) -> bool:
    return n_distinct >= max(_IDENTIFYING_SHARE * n_rows, _FEWEST_IDENTIFIERS)


def _describe(column: Column, n_rows: int) -> tuple[str, tuple[str, ...]]:
    """A column's kind, and its categories or the parts of its dates that vary."""
    if _STORED_INDEX.fullmatch(str(column.name)):
        return "identifier", ()
    kind = column.kind()
    if kind == "date":
        time, *parts = column.date_parts().T
        named = zip(DATE_PARTS[1:], parts, strict=True)
        varying = [name for name, part in named if np.fmin.reduce(part) < np.fmax.reduce(part)]
        return ("date", (DATE_PARTS[0], *varying)) if _varies(time) else ("constant", ())
    if kind == "category":
        categories = tuple(column.categories())
        identifies = _identifies(len(categories), n_rows)
        if len(categories) >= _FEWEST_IDENTIFIERS and (cause := column.misreading()):
            fate = "left out" if identifies else f"read as {len(categories)} categories"
            warnings.warn(
                f"Column {column.name!r} is {fate}: {cause}.", stacklevel=user_stacklevel()
            )
        if identifies:
            return "identifier", ()
        if len(categories) > 1 or _varies(column.map(lambda value: 0, 1)):
            return kind, categories
        return "constant", ()
    values = column.numbers()
    if (
        _IDENTIFIER_NAME.search(str(column.name))
        and np.array_equal(values, np.rint(values), equal_nan=True)
        and _identifies(len(np.unique(values)), n_rows)
    ):
        return "identifier", ()
    return (kind if _varies(values) else "constant"), ()


class TableReader(TransformerMixin, Estimator):
    """Reads a pandas or polars frame, an Arrow table, or any array, as a matrix of numbers.

    It is the first step of the pipelines that `AutoSVC` and `AutoSVR` make. It decides what kind
    each column is, and learns nothing about y or about the size of the values.

    ==============  ================================================================================
    "number"        Numbers, booleans, durations, and text that spells numbers. Missing is NaN.
    "date"          Dates, and ISO 8601 text. It gives the time in days, the month, day, weekday and
                    hour, as far as they vary. Missing is NaN.
    "category"      Anything else. It gives the index in `levels_`, -1 if missing and -2 if unseen.
    "constant"      Left out.
    "identifier"    Left out: categories, or whole numbers with a name such as "id", of which nearly
                    every row has its own; and a pandas index that Arrow has stored as a column.
    ==============  ================================================================================

    After a fit on a frame, the columns of a frame are found by name, in any order, and others are
    ignored. A numeric array or a sparse matrix passes through whole.

    Attributes
    ----------
    kinds_ : tuple of str
        The kind of each column.
    levels_ : tuple of tuples of str
        For each column, its categories or the parts of its dates that are kept.
    n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> from widemargin import TableReader
    >>> reader = TableReader().fit([[1.5, "red", 7], [None, "blue", 7]])
    >>> reader.kinds_, reader.transform([[2, "red", 7]]).tolist()
    (('number', 'category', 'constant'), [[2.0, 1.0]])
    """

    _derived = ("_indexes",)
    _stored: ClassVar[Mapping[str, Field]] = {
        "n_features_in_": Field(integer(1)),
        "kinds_": Field(_TUPLE),
        "levels_": Field(_TUPLE),
        "_names": Field(_TUPLE),
    }

    n_features_in_: int

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = tags.input_tags.string = True
        return tags

    def _check_state(self) -> None:
        width = self.n_features_in_
        if not (len(self.kinds_) == len(self.levels_) == width and len(self._names) in (0, width)):
            raise ValueError("it does not describe each of its columns")
        for kind, levels in zip(self.kinds_, self.levels_, strict=True):
            is_known = DATE_PARTS.__contains__ if kind == "date" else lambda v: isinstance(v, str)
            if kind not in _KINDS or type(levels) is not tuple or not all(map(is_known, levels)):
                raise ValueError("a column has an unknown kind or level")
        if not self._outputs():
            raise ValueError("it uses no column")

    def _rebuild(self) -> None:
        self._indexes: dict[int, tuple[tuple[str, ...], Levels]] = {}

    def _index(self, place: int) -> Levels:
        """The index of a column's categories. It is kept for as long as they are not replaced."""
        if self._indexes.get(place, [None])[0] is not (names := self.levels_[place]):
            self._indexes[place] = names, Levels(names)
        return self._indexes[place][1]

    def fit(self, X: Data, y: Data = None) -> Self:
        """Decide the kind of each column. y is ignored."""
        self.fit_transform(X)
        return self

    @fit_method
    def fit_transform(self, X: Data, y: Data = None) -> Matrix:
        """`fit` and `transform`, reading each column once."""
        X = as_table(X)
        self.__dict__.pop("feature_names_in_", None)
        self.n_features_in_ = X.shape[1]
        self._names = _names_of(X)
        self._rebuild()
        if self._names and all(isinstance(name, str) for name in X.columns):
            self.feature_names_in_ = np.array(self._names, dtype=object)
        if _is_numeric(X):
            self.kinds_, self.levels_ = ("number",) * X.shape[1], ((),) * X.shape[1]
            return self._checked(X)
        columns = [_column(X, place, name) for place, name in enumerate(self._labels())]
        self.kinds_, self.levels_ = zip(*(_describe(c, len(X)) for c in columns), strict=True)
        if not self._used():
            raise ValueError(
                f"X has no column to learn from in its {len(X)} sample(s). Each is a constant or "
                f"an identifier: {dict(zip(self._labels(), self.kinds_, strict=True))}."
            )
        return self._read({place: columns[place] for place in self._used()})

    def transform(self, X: Data) -> Matrix:
        """The columns that are kept, as numbers."""
        return self._transform(X, type(self).__name__)

    def _transform(self, X: Data, owner: str) -> Matrix:
        self._check_fitted()
        X, labels, used = as_table(X), self._labels(), self._used()
        if (fitted := self._names) and (names := _names_of(X, [fitted[p] for p in used])):
            found = {name: place for place, name in enumerate(names)}
            if absent := [fitted[place] for place in used if fitted[place] not in found]:
                raise ValueError(f"X lacks the columns {absent}, which {owner} was fitted on.")
            return self._read({p: _column(X, found[fitted[p]], fitted[p]) for p in used})
        if X.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {X.shape[1]} features, but {owner} is expecting {self.n_features_in_} "
                "features as input."
            )
        if _is_numeric(X) and self.kinds_.count("number") == X.shape[1]:
            return self._checked(X)
        X = dense(X)
        return self._read({place: _column(X, place, labels[place]) for place in used})

    def get_feature_names_out(self, input_features: Data = None) -> Array:
        """The name of each column of the result. A date's parts are named as in "sold_month"."""
        self._check_fitted()
        labels = getattr(self, "feature_names_in_", range(self.n_features_in_))
        labels = labels if input_features is None else list(input_features)
        if len(labels) != self.n_features_in_:
            raise ValueError(
                f"input_features should have length equal to the {self.n_features_in_} columns "
                f"seen in fit; got {len(labels)}."
            )
        names = [label if isinstance(label, str) else f"x{label}" for label in labels]
        return np.array([names[place] + suffix for place, suffix in self._outputs()], dtype=object)

    def _labels(self) -> Any:
        """What messages call each column: its name, or else its position."""
        return self._names or range(self.n_features_in_)

    def _used(self) -> list[int]:
        return [p for p, kind in enumerate(self.kinds_) if kind not in ("constant", "identifier")]

    def _outputs(self) -> list[tuple[int, str]]:
        """For each column of the result, the column that it comes from and its name's suffix."""
        return [
            (place, f"_{part}" if part else "")
            for place in self._used()
            for part in (self.levels_[place] if self.kinds_[place] == "date" else ("",))
        ]

    def _read(self, columns: dict[int, Column]) -> Matrix:
        blocks = []
        for place, column in columns.items():
            kind, levels = self.kinds_[place], self.levels_[place]
            if kind == "number":
                blocks.append(column.numbers())
            elif kind == "date":
                blocks.append(column.date_parts()[:, list(map(DATE_PARTS.index, levels))])
            else:
                blocks.append(column.codes(self._index(place)))
        return self._checked(np.column_stack(blocks))

    def _checked(self, X: Matrix) -> Matrix:
        """X, in a type that can be scaled, unless it has a value that no later step could use."""
        values = X.data if sp.issparse(X) else X
        if values.dtype.kind != "f" or not values.size:
            return X
        # A sparse matrix is not imputed, so its NaN must be found too.
        least, most = (np.minimum, np.maximum) if sp.issparse(X) else (np.fmin, np.fmax)
        size = float(np.maximum(-least.reduce(values, None), most.reduce(values, None)))
        if size <= LARGEST_VALUE or (np.isnan(size) and not sp.issparse(X)):
            is_narrow = values.itemsize < 4 or (values.itemsize == 4 and size > _LARGEST_FLOAT32)
            return X.astype(np.float64) if is_narrow else X
        is_bad = np.isnan(values) if np.isnan(size) else np.abs(values) == size
        index = X.indices[is_bad.argmax()] if sp.issparse(X) else is_bad.any(axis=0).argmax()
        what = "NaN, in a sparse matrix" if np.isnan(size) else f"a value of size {size:.3g}"
        raise ValueError(
            f"Column {self._labels()[self._outputs()[index][0]]!r} of X has {what}. Values must "
            f"be below {LARGEST_VALUE:.0e}, and missing ones NaN in a dense table."
        )


def category_counts(reader: TableReader) -> dict[int, int]:
    """The number of categories of each column of the reader's result that holds their codes."""
    if "category" not in reader.kinds_:
        return {}
    places = [place for place, _ in reader._outputs()]
    return {
        i: len(reader.levels_[p]) for i, p in enumerate(places) if reader.kinds_[p] == "category"
    }
