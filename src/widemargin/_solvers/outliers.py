"""A usable model when outliers make the optimum impossible to resolve in float64.

With a polynomial kernel, one entry of 1e8 gives its row kernel values 1e24 times the others'. If
that row becomes a support vector, its residual is lost in rounding and the solver stalls, with
coefficients that fit the other rows badly too. Such problems are solved again without the outliers.
The result is in general not the optimum, so the fit warns, and reports its gap over all rows.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from .._base.limits import Control, Outcome
from .._core.runtime import note_route
from .._typing import Array, Floats
from .problems import BOTH_SIDES, Formulation, Problems, Solution
from .scale import clipped_targets

# A row is an outlier if its size, such as its kernel value with itself, is this many times the
# median of the non-zero sizes.
_OUTLYING = 1e6
# A fit that stalls within this many times tol is a good model already.
_USABLE_GAP = 1e3
# The stalled model has also learnt from the outliers, which matters more the more of them there
# are. So it is kept if its loss on the other rows is below 1 + _LOSS_PER_SHARE * s times that of
# the model without outliers, where s is the outliers' share of the rows.
_LOSS_PER_SHARE = 5.0
# Without the outliers a nu machine keeps its total, if at least this share of the sum of its bounds
# remains. Otherwise the total shrinks in proportion.
_NEARLY_ALL = 0.95


def not_outlying(sizes: Floats) -> Array:
    """A mask of the rows that are not outliers, given a non-negative size for each."""
    return sizes <= _OUTLYING * np.median(sizes[sizes > 0] if sizes.any() else sizes)


def _on_rows(problems: Problems, kept: Array) -> Problems:
    """The problems on the kept rows, with no start."""
    rest = problems.on_rows(kept)
    if problems.totals is None or rest.totals is None:
        return rest
    # Keep the original totals where they are feasible. The result is then also optimal for all
    # rows, provided that no outlier violates its margin.
    same = (problems.totals <= rest.largest_totals()) & (
        rest.totals >= _NEARLY_ALL * problems.totals
    )
    return replace(rest, totals=np.where(same, problems.totals, rest.totals))


def _losses(problems: Problems, scores: Floats) -> Floats:
    """Each problem's number of misclassified rows, or in regression its pinball loss."""
    offsets, signs = problems.offsets(), problems.variable_sides()
    errors = np.zeros(len(signs))
    if problems.target is not None:  # clipped, so that no far target decides the sum
        errors = clipped_targets(problems, 0.05) - scores
        errors = np.abs(errors) * problems.factors_toward(errors)
    losses = np.where(signs == BOTH_SIDES, errors, ~(signs * scores > 0))
    return np.add.reduceat(losses, offsets[:-1])


def solve_without_outliers(
    problems: Problems,
    stalled: Solution,
    diagonal: Floats,
    solve: Callable[[Problems, Control], Solution],
    control: Control,
    certify: Callable[[Solution], Solution] | None = None,
) -> tuple[Array, Solution] | None:
    """Which problems outliers have ruined, and the batch solved on the other rows. None if none.

    The solution has an entry for every variable of `problems`, and any weights that `solve` gave.
    `diagonal` holds each row's kernel value with itself. `solve` takes problems on any of the rows.
    A solver whose scores come from weights gives `certify`, which measures a solution on all rows.
    """
    sizes = np.abs(diagonal)
    kept = not_outlying(sizes)
    ruined = (stalled.outcome == Outcome.STALLED) & (stalled.gap > _USABLE_GAP * control.tol)
    counts = np.r_[0, kept.cumsum()][problems.group_start]
    loses_a_class = (np.diff(counts) == 0) & (np.diff(problems.group_start) > 0)
    if kept.all() or not ruined.any() or loses_a_class.any():
        return None
    rest = _on_rows(problems, kept)
    found = solve(rest, control)
    ruined &= (found.outcome == Outcome.CONVERGED) | (found.gap < stalled.gap / _USABLE_GAP)
    places = problems.variables()[1]
    if problems.formulation != Formulation.ONE_CLASS:  # which has no labels to judge it by
        before = _losses(rest, stalled.scores[kept[places]])
        allowed = 1 + _LOSS_PER_SHARE * (1 - kept.mean())
        ruined &= ~(before < allowed * _losses(rest, found.scores))
    if not ruined.any():
        return None
    note_route("solver/without outliers")

    coef = np.zeros(len(places))
    coef[kept[places]] = found.coef
    if certify:
        measured = certify(replace(found, coef=coef))
    else:  # a solve with max_iter=0 only computes the scores and the gap of its start
        start = replace(problems, totals=rest.totals, start=coef, start_products=None)
        measured = solve(start, replace(control, max_iter=0))
    scores = measured.scores_with(found.intercept, problems)
    if certify:  # the weights give more accurate scores than X'b does
        scores[kept[places]] = found.scores
    optimal = (measured.outcome == Outcome.CONVERGED) & (rest.totals == problems.totals)
    return ruined, replace(
        found,
        coef=coef,
        scores=scores,
        gap=measured.gap,
        n_iter=stalled.n_iter + found.n_iter,
        outcome=np.where(optimal, found.outcome, Outcome.OUTLIERS),
    )
