"""The products Kb that a fit with `warm_start=True` keeps for the next one.

Computing Kb for its start would be most of a warm fit's work. So the model keeps those of its
training rows, with a hash of each row. The next fit computes only the products of the new rows, and
the terms of the support vectors that are gone.

The products serve only the very same kernel. ``gamma="scale"`` changes with the rows, and although
it changes by only about 0.1%, that moves the products by several times tol.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import scipy.sparse as sp

from .._checks.sparse import compressed_rows
from .._core.checksum import checksum
from .._core.runtime import note_route
from .._kernel.expansion import Expansion, Machines
from .._kernel.kernels import Kernel
from .._solvers.problems import Problems, Solution
from .._typing import Array, Floats, Indices, Matrix
from .matching import row_hashes, row_keys

if TYPE_CHECKING:
    from .machine import KernelMachine
    from .steps import Setup

KEPT_FIELDS = ("_kept_keys", "_kept_groups", "_kept_products", "_kept_missing", "_kept_seal")

# With fewer rows than this, computing the products is as quick as looking them up.
_LEAST_ROWS = 2000
# A correction scores a row with every machine, though only those of its class are wanted. So
# nothing is kept if there are more than this many machines per class.
_MOST_MACHINES = 8


def _seal(model: "KernelMachine", setup: "Setup", vectors: Array) -> int:
    """A checksum of all that the products depend on, which shows whether the model was edited."""
    machines, sides = model._machines(), setup.problems.sides
    parts = (*machines[:3], vectors, setup.trained, sides.start, sides.groups, sides.signs)
    return checksum(np.array([checksum(np.ascontiguousarray(p)) for p in parts], np.uint64)) >> 1


def keep_products(model: "KernelMachine", setup: "Setup", solution: Solution) -> None:
    """Store the products of a fitted model's training rows, if they will be of use."""
    problems, kernel = setup.problems, model._fitted_kernel()
    if (
        setup.hashes is None
        or kernel.is_linear
        or kernel.is_precomputed
        or solution.outcome.any()
        or len(problems.order) < _LEAST_ROWS
        or len(setup.intercept) > _MOST_MACHINES * problems.sides.n_groups
    ):
        return
    model._kept_keys = row_keys(setup.hashes[problems.order], problems.group_start).view(np.int64)
    model._kept_groups = problems.group_start.copy()
    model._kept_products = solution.scores - solution.intercept.repeat(np.diff(problems.offsets()))
    model._kept_missing = float(solution.missing)
    model._kept_seal = _seal(model, setup, setup.hashes[model.support_])


@dataclass(frozen=True)
class Previous:
    """The model that a warm fit starts from."""

    model: "KernelMachine"
    rows: Indices  # the new row of each support vector, or -1

    def _scores(self, kernel: Kernel, chosen: Indices | slice, X: Matrix, n_threads: int) -> Floats:
        """Each machine's sum over the chosen support vectors, for each row of X."""
        old = self.model
        terms = old._machines().matrix(len(self.rows))[:, chosen]
        machines = Machines.of_csr(terms, np.zeros(terms.shape[0]))
        expansion = Expansion(kernel, old.support_vectors_[chosen], machines)
        return (
            expansion.scores(compressed_rows(X) if sp.issparse(X) else X, n_threads)
            * old._dual_scale
        )

    def _suits(self, setup: "Setup", kernel: Kernel, n_threads: int) -> bool:
        """Whether the kept products are those of this kernel and of the model as it now is."""
        old, problems = self.model, setup.problems
        if any(getattr(old, name, None) is None for name in KEPT_FIELDS):
            return False
        sizes = np.diff(old._kept_groups)
        return bool(
            old._fitted_kernel() == kernel
            and old.n_features_in_ == setup.X.shape[1]
            and len(sizes) == problems.sides.n_groups
            and sizes[problems.sides.groups].sum() == len(old._kept_products)
            and old._kept_seal == _seal(old, setup, row_hashes(old.support_vectors_, n_threads))
        )

    def with_products(self, setup: "Setup", kernel: Kernel, n_threads: int) -> Problems:
        """The problems, with `start_products` unless the solver must compute them."""
        old, problems, hashes = self.model, setup.problems, setup.hashes
        if hashes is None or not self._suits(setup, kernel, n_threads):
            return problems
        keys = row_keys(hashes[problems.order], problems.group_start).view(np.int64)
        old_order, order = old._kept_keys.argsort(), keys.argsort()
        old_places = np.empty_like(order)
        old_places[order] = old_order.take(
            old._kept_keys[old_order].searchsorted(keys[order]), mode="clip"
        )
        is_new = old._kept_keys[old_places] != keys
        is_gone = self.rows < 0
        if 4 * np.count_nonzero(is_new) > len(keys) or 4 * np.count_nonzero(is_gone) > len(is_gone):
            return problems
        note_route("warm start/kept products")

        offsets, places = problems.variables()
        groups, machines = problems.sides.groups, setup.trained.repeat(np.diff(offsets))
        shifts = np.diff(old._kept_groups)[groups].cumsum() - old._kept_groups[1:][groups]
        old_variables = shifts.repeat(problems.entry_sizes()) + old_places[places]
        products = old._kept_products.take(old_variables, mode="clip")
        if is_new.any():
            X, new = setup.X[problems.order[is_new]], is_new[places]
            scores = self._scores(kernel, slice(None), X, n_threads)
            products[new] = scores[(is_new.cumsum() - 1)[places[new]], machines[new]]
        if is_gone.any():  # the new rows' products include these terms too
            gone = self._scores(kernel, is_gone.nonzero()[0], setup.X, n_threads)
            products -= gone[problems.order[places], machines]
        return replace(problems, start_products=products, start_missing=old._kept_missing)
