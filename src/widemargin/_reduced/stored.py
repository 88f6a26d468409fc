"""Computing the kernel values of wide rows once, where they are few enough to keep."""

import math
from dataclasses import replace

from .._base.limits import Control
from .._checks.foreign import namespace_of
from .._passes.rows import LocalRows
from .._passes.sources import Source
from .space import Span

# These take 64 MB.
_MOST_STORED = 1 << 23
# A kernel value of fewer features is as quick to compute as to read.
_FEWEST_FEATURES = 100


def with_stored_values(source: Source, span: Span, control: Control) -> tuple[Source, Span]:
    """The same problem, on rows that hold their kernel values if that pays.

    Storing them costs a pass over all the rows. So a fit with a time limit does not begin with it.
    """
    rows, space = source.rows, span.space
    if not (
        isinstance(rows, LocalRows)
        and namespace_of(rows.whole.X) is None
        and rows.n_rows * space.size <= _MOST_STORED
        and space.row_values >= _FEWEST_FEATURES
        and control.deadline == math.inf
    ):
        return source, span
    X, y, weights = rows.whole[:3]
    rows = LocalRows(space.columns.values(X, control.n_threads), y, weights, control.n_threads)
    space.columns.is_stored = True
    return source._replace(rows=rows), span._replace(space=replace(space, row_values=0))
