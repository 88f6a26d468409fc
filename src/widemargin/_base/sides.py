"""Which groups of samples each problem takes, and on which side.

One-vs-one on k classes has k (k - 1) / 2 problems of two groups each. A dense table of problems by
groups would be cubic in k, so the table is kept as compressed rows.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from .._typing import Array, Indices


def sort_by_group(groups: Array, n_groups: int) -> tuple[Indices, Indices]:
    """The stable order that sorts these group numbers, and where each group starts in it."""
    groups = groups.astype(np.min_scalar_type(n_groups))  # NumPy radix-sorts small types
    start = np.zeros(n_groups + 1, dtype=np.intp)
    np.bincount(groups, minlength=n_groups).cumsum(out=start[1:])
    return groups.argsort(kind="stable"), start


@dataclass(frozen=True)
class Sides:
    """A sparse table of small integers, with a row per problem and a column per group."""

    start: Indices  # (n_problems + 1,): where each row's entries begin
    groups: Array  # int32, ascending within a row
    signs: Array  # int8, never zero
    n_groups: int

    @classmethod
    def of(cls, table: Array) -> Self:
        """From a dense table."""
        rows, groups = table.nonzero()
        start = rows.searchsorted(np.arange(len(table) + 1))
        signs = table[rows, groups].astype(np.int8)
        return cls(start, groups.astype(np.int32), signs, table.shape[1])

    def __len__(self) -> int:
        return len(self.start) - 1

    def dense(self) -> Array:
        table = np.zeros((len(self), self.n_groups), dtype=np.int8)
        table[self.rows(), self.groups] = self.signs
        return table

    def counts(self) -> Indices:
        """The number of entries in each row."""
        return self.start[1:] - self.start[:-1]

    def rows(self) -> Indices:
        """The row of each entry."""
        return np.arange(len(self)).repeat(self.counts())

    def running_totals(self, counts: Array) -> Indices:
        """Given a count per entry, the total before each row, and then the total of all."""
        totals = np.zeros(len(counts) + 1, dtype=np.intp)
        counts.cumsum(out=totals[1:])
        return totals[self.start]

    def only_entries(self, kept: Array) -> Self:
        """The same rows, with only the entries that the mask keeps."""
        start = self.running_totals(kept)
        return type(self)(start, self.groups[kept], self.signs[kept], self.n_groups)

    def blank_except(self, kept: Array) -> Self:
        """The same table, in which the rows that the mask does not keep are empty."""
        return self if kept.all() else self.only_entries(kept.repeat(self.counts()))

    def only_rows(self, kept: Array) -> Self:
        """The rows that the mask keeps."""
        if (blanked := self.blank_except(kept)) is self:
            return self
        start = blanked.start[np.append(kept, True)]
        return type(self)(start, blanked.groups, blanked.signs, self.n_groups)

    def between(self, first: int, end: int) -> Self:
        """The rows from `first` up to `end`."""
        start = self.start[first : end + 1]
        entries = slice(start[0], start[-1])
        return type(self)(
            start - start[0], self.groups[entries], self.signs[entries], self.n_groups
        )

    def only_groups(self, kept: Array) -> Self:
        """The columns that the mask keeps."""
        rest = self.only_entries(kept[self.groups])
        groups = kept.cumsum(dtype=np.int32)[rest.groups] - 1
        return type(self)(rest.start, groups, rest.signs, int(np.count_nonzero(kept)))

    def tiled(self, n_copies: int) -> Self:
        """`n_copies` copies of the table, one below the other."""
        start = np.append(0, np.tile(self.counts(), n_copies).cumsum())
        groups, signs = np.tile(self.groups, n_copies), np.tile(self.signs, n_copies)
        return type(self)(start, groups, signs, self.n_groups)
