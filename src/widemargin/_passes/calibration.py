"""Platt's sigmoids for machines that were fitted by passes. Only scores leave the blocks."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from .._base.calibration import N_FOLDS
from .._base.limits import Control
from .._checks.stack import user_stacklevel
from .._core.multiclass import fit_sigmoids
from .._core.runtime import note_route
from .._typing import Floats
from .driver import Minimum, minimise
from .loss import Columns, Query, SquaredLoss
from .rows import Block
from .sources import Source
from .space import Space

# The sigmoids are fitted to this many rows, or to fewer so that there are at most _MOST_SCORES.
_MOST_ROWS, _MOST_SCORES = 1 << 18, 1 << 23
# A row's score moves when the row is left out by its leverage, whose mean is at most the number of
# coordinates over that of the active rows. Below this share, the training scores serve as they are.
_NEGLIGIBLE_LEVERAGE = 0.02
# The folds are solved to this gap.
_FOLD_TOL = 1e-2


def _score_sample(
    columns: Columns, query: Query, shares: Floats, block: Block, n_threads: int
) -> Floats:
    """The scores and the signed weights of the sampled rows, in the held-out fold if any."""
    rows, groups = block.sample(shares)
    weights = block.weights_of(rows) / np.minimum(shares[groups], 1)
    if query.loss.held_out is not None:
        own = block.folds(rows, N_FOLDS) == query.loss.held_out[0]
        rows, weights = rows[own], weights[own]
    if not len(rows):
        return np.empty((2, 0, len(query.machines)))
    signs = query.loss.terms(block, rows, query.machines)[0]
    return np.stack([columns.scores(block.X, rows, query, n_threads), signs * weights[:, None]])


def calibrate(
    source: Source, space: Space, loss: SquaredLoss, found: Minimum, control: Control
) -> Floats:
    """Platt's A and B for each machine, as two rows, from scores of rows that were left out."""
    machines, losses, parts = np.arange(len(found.points)), [loss], []
    needs_folds = space.size > _NEGLIGIBLE_LEVERAGE * found.n_active.min()
    if needs_folds and control.seconds_left() > 0:
        losses = [replace(loss, held_out=(fold, N_FOLDS)) for fold in range(N_FOLDS)]
    note_route("sigmoids/folds" if len(losses) > 1 else "sigmoids/training scores")
    shares = source.sample_shares(min(_MOST_ROWS, _MOST_SCORES // len(machines)))
    columns = source.rows.share(space.columns)
    for each in losses:
        points = found.points
        if each.held_out is not None:
            points = minimise(
                source.rows, space, each, points, control, max(control.tol, _FOLD_TOL)
            ).points
        query = Query(each, machines, space.coefficients(points[:, :-1]), points[:, -1].copy())
        parts += source.rows.map(partial(_score_sample, columns, query, shares))
    if needs_folds and control.seconds_left() <= 0 and not found.outcome.any():
        warnings.warn(
            "The fit reached max_time before its calibration folds were solved, so predict_proba "
            "may be overconfident. Raise max_time.",
            ConvergenceWarning,
            stacklevel=user_stacklevel(),
        )
    if len(losses) == 1:  # the progress bar has counted on the folds
        control.progress(len(machines) * (1 + N_FOLDS), float(found.gap.max()))
    scores, signed_weights = np.concatenate(parts, axis=1).transpose(0, 2, 1)
    offsets = np.arange(len(machines) + 1) * scores.shape[1]
    return -np.array(
        fit_sigmoids(offsets, scores.ravel(), signed_weights.ravel(), control.n_threads)
    )
