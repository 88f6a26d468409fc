"""Warm starts: the coefficients from which a kernel machine is fitted again.

Each support vector passes its coefficients to the new row that has the same values and class. The
solver repairs the equalities that dropped rows break.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp

from .._base.config import thread_count
from .._core.runtime import note_route
from .._solvers.deadline import Fallback
from .._typing import Floats, Indices, Matrix
from .matching import match, row_hashes, row_keys
from .products import Previous

if TYPE_CHECKING:
    from .machine import KernelMachine
    from .steps import Setup

# A stopped fit's model is good enough for a fit that resumes it with up to this many times its
# `max_time`. With more time, larger samples are worth solving.
_LONGER_TIME = 2.0


def _previous_model(
    model: "KernelMachine", setup: "Setup", previous: dict[str, Any]
) -> "KernelMachine | None":
    """The model in the `previous` state, or None if it is no start for these problems.

    With an indefinite kernel a start could lead to another stationary point, so it is then used
    only to resume a fit that did not converge, with the same kernel on as many rows.
    """
    if "shape_fit_" not in previous:
        return None
    if not (kernel := model._given_kernel()).is_semidefinite:
        is_same = kernel._replace(gamma=previous["_kernel"][1]) == previous["_kernel"]
        if not (previous["fit_status_"] and is_same and model.shape_fit_ == previous["shape_fit_"]):
            return None
    old = type(model).__new__(type(model))
    old.__dict__.update(previous)
    try:
        old._check_fitted()
    except ValueError:  # its attributes were edited and no longer fit together
        return None
    return old if len(old.intercept_) == len(setup.intercept) else None


def _samples(model: "KernelMachine", rows: Matrix) -> Matrix | None:
    """`rows`, or for a kernel matrix the samples behind it, if they are rows of numbers."""
    if callable(model.kernel):
        rows = model._training_data
        is_table = isinstance(rows, np.ndarray) and rows.ndim == 2 and rows.dtype.kind in "biuf"
        return rows if (is_table and rows.size) or getattr(rows, "format", "") == "csr" else None
    return None if model.kernel == "precomputed" else rows


def _rows_by_value(old: "KernelMachine", setup: "Setup", n_threads: int) -> Indices | None:
    """The new row of each old support vector, or -1 if it is gone. None if most of them are."""
    vectors, support, problems = old.support_vectors_, old.support_, setup.problems
    if old._fitted_kernel().is_precomputed:
        vectors = _samples(old, None)
        vectors = None if vectors is None else vectors[support]
    if vectors is None or setup.hashes is None:
        return None
    wanted = row_keys(row_hashes(vectors, n_threads), np.append(0, old.n_support_.cumsum()))
    keys = row_keys(setup.hashes[problems.order], problems.group_start)
    key_of = np.zeros(max(len(setup.hashes), support.max() + 1), np.uint64)
    key_of[problems.order] = keys
    if (key_of[support] == wanted).all():
        note_route("warm start/rows in place")
        return support

    coef = old._dense_dual_coef()
    sizes = np.abs(coef).sum(axis=0)
    if problems.target is None or problems.has_own_targets or not problems.target.any():
        places = match(wanted, sizes, keys, problems.bounds[0])
    else:
        # Among copies of a row, the positive coefficients belong to the highest targets, and the
        # negative ones to the lowest.
        places = np.full(len(wanted), -1)
        for sign in (1, -1):
            side = sign * coef[0] > 0
            places[side] = match(wanted[side], sizes[side], keys, sign * problems.target)
    if 2 * np.count_nonzero(places >= 0) <= len(places):
        return None
    note_route("warm start/rows by value")
    return np.where(places >= 0, problems.order[places], -1)


def _by_variable(setup: "Setup", by_row: Matrix) -> Floats:
    """The entries of a sparse (n_machines, n_rows) array, laid out as `Problems.start`."""
    offsets, places = setup.problems.variables()
    rows = setup.problems.order[places]
    if by_row.shape[0] == 1:
        return by_row.toarray()[0, rows]
    return by_row[setup.trained.repeat(np.diff(offsets)), rows]


def by_row(setup: "Setup", coef: Floats) -> Matrix:
    """The inverse of `_by_variable`."""
    offsets, places = setup.problems.variables()
    used = coef.nonzero()[0]
    machines = setup.trained[offsets.searchsorted(used, side="right") - 1]
    shape = len(setup.intercept), setup.X.shape[0]
    return sp.csr_array((coef[used], (machines, setup.problems.order[places[used]])), shape)


def with_warm_start(model: "KernelMachine", setup: "Setup", previous: dict[str, Any]) -> "Setup":
    """`setup`, starting from the model in the `previous` state if that is of any use."""
    n_threads = thread_count(model.n_jobs)
    if (samples := _samples(model, setup.X)) is not None:
        setup = replace(setup, hashes=row_hashes(samples, n_threads))
    old = _previous_model(model, setup, previous)
    if old is None or not len(old.support_):
        return setup
    if (rows := _rows_by_value(old, setup, n_threads)) is not None:
        setup = replace(setup, previous=Previous(old, rows))
    elif model.shape_fit_[0] >= old.shape_fit_[0] > old.support_.max():
        # The values are unknown or have changed, as after scaling them again. The rows may still be
        # in their places, with any new ones after them.
        note_route("warm start/rows by position")
        rows = old.support_
    else:
        return setup
    terms = old._machines().matrix(len(rows)).tocoo()
    kept = rows[terms.col] >= 0
    machines, shape = terms.row[kept], (len(setup.intercept), model.shape_fit_[0])
    coef = terms.data[kept] * old._dual_scale[machines]
    start = _by_variable(setup, sp.csr_array((coef, (machines, rows[terms.col[kept]])), shape))

    unfinished = old._unfinished
    if unfinished is not None and unfinished.shape == shape and rows is old.support_:
        note_route("warm start/unfinished")
        if model.max_time is not None and model.max_time <= _LONGER_TIME * (old._time_allowed or 0):
            scale = old._dual_scale[setup.trained]
            fallback = Fallback(start, old.intercept_[setup.trained] * scale, scale)
            setup = replace(setup, fallback=fallback)
        start = _by_variable(setup, unfinished)
    return replace(setup, problems=replace(setup.problems, start=start))
