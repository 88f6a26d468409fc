"""Class probabilities: Platt's sigmoid on held-out scores, and their coupling."""

from dataclasses import replace

import numpy as np
from scipy.special import expit

from .._base.calibration import N_FOLDS, against_rest_probabilities, stratified_folds
from .._base.classes import along_paths, trained_code
from .._base.limits import Control, Outcome
from .._base.sides import Sides
from .._core.multiclass import combine_pairs, fit_sigmoids
from .._solvers.choice import Solves
from .._solvers.problems import Problems, Solution
from .._solvers.scale import typical_ranges
from .._typing import Array, Floats

# The solver's `reuse` for a fit with calibration: how many solves need each kernel value. The folds
# start from the solution on all rows, so they count for less than five more.
REUSE = 3.0
# The slope of a sigmoid that turns scores of +1 and -1 into probabilities of 1 and 0.
CERTAIN_SLOPE = 50.0

# The folds are solved only to this gap, which moves the log loss by under 1%. If the scores range
# over less than _FULL_SPAN, as at a small C, the gap is lowered in proportion.
_FOLD_TOL = 0.1
_FULL_SPAN = 4.0
# The five folds are solved in one batch if they have at most this many variables in all.
_VARIABLES_TOGETHER = 1 << 18
# The problems of very many classes are calibrated in parts of about this size, to bound the memory.
_VARIABLES_AT_A_TIME, _LEAST_PROBLEMS = 1 << 19, 256


def _without(problems: Problems, held_out: Array, coef: Floats, products: Floats) -> Problems:
    """A copy of the problems for each fold, which starts from the solution on all rows.

    Each row of `held_out` marks one fold's test rows, whose bounds become zero.
    """
    n_folds, n_sets = len(held_out), len(problems.bounds)
    numbers = np.tile(np.arange(len(problems.sides)), n_folds)
    rest = replace(
        problems.chosen(problems.sides.tiled(n_folds), numbers),
        bounds=np.where(held_out[:, None], 0.0, problems.bounds).reshape(n_folds * n_sets, -1),
        bound_set=(problems.bound_set + n_sets * np.arange(n_folds)[:, None]).ravel(),
        start=np.concatenate([coef] * n_folds) if n_folds > 1 else coef,
        start_products=np.concatenate([products] * n_folds) if n_folds > 1 else products,
    )
    return rest.with_totals_like(problems)


def calibrate(
    solver: Solves,
    problems: Problems,
    solution: Solution,
    weights: Floats,
    control: Control,
    random: np.random.RandomState,
) -> tuple[Floats, Floats]:
    """Fit Platt's sigmoid to each problem's cross-validated scores.

    Returns the slopes a and offsets b, for which expit(a f + b) is the probability of a problem's
    positive side at the score f. LIBSVM's probA and probB have the opposite signs.

    The folds are stratified, and the same for all problems. Multi-label rows are stratified by
    their label count.
    """
    sizes = np.diff(problems.group_start)
    strata = np.arange(len(sizes)).repeat(sizes)
    if problems.target is not None and problems.is_multilabel:
        strata = np.count_nonzero(problems.target > 0, axis=0)
    fold_of = stratified_folds(strata, N_FOLDS, random)

    offsets, sigmoids = problems.offsets(), []
    n_problems = len(offsets) - 1
    step = max(_VARIABLES_AT_A_TIME // problems.largest(), _LEAST_PROBLEMS)
    for first in range(0, n_problems, step):
        end = min(first + step, n_problems)
        part = problems.between(first, end), solution.between(first, end, offsets)
        sigmoids.append(_calibrate_part(solver, *part, fold_of, weights, control))
    slopes, intercepts = map(np.concatenate, zip(*sigmoids, strict=True))
    return slopes, intercepts


def _calibrate_part(
    solver: Solves,
    problems: Problems,
    solution: Solution,
    fold_of: Array,
    weights: Floats,
    control: Control,
) -> tuple[Floats, Floats]:
    offsets, places = problems.variables()
    counts, variable_folds = np.diff(offsets), fold_of[places]
    signs = problems.variable_sides()
    if Outcome.MAX_TIME in solution.outcome:
        # No time is left for folds. The model is usually that of a sample, which holds out the
        # other rows.
        scores = solution.scores
        if problems.totals is not None:
            scores = scores / solution.divisors().repeat(counts)
        return fit_sigmoids(offsets, scores, signs * weights[places], control.n_threads)
    products = solution.scores - solution.intercept.repeat(counts)
    spans = typical_ranges(problems, products)
    closeness = np.minimum(spans / solution.divisors() / _FULL_SPAN, 1).mean()
    tol, scores = max(control.tol, _FOLD_TOL * float(closeness)), np.empty(len(places))
    together = N_FOLDS * len(places) <= _VARIABLES_TOGETHER
    for folds in np.arange(N_FOLDS, dtype=np.int8).reshape(1 if together else N_FOLDS, -1):
        rest = _without(problems, fold_of == folds[:, None], solution.coef, products)
        found = solver.solve(replace(rest, start_missing=solution.missing), control, tol)
        fold_scores = found.scores
        if problems.totals is not None:
            fold_scores = fold_scores / found.divisors().repeat(np.tile(counts, len(folds)))
        for fold, row in zip(folds, fold_scores.reshape(len(folds), -1), strict=True):
            held_out = (variable_folds == fold).nonzero()[0]
            scores[held_out] = row[held_out]
    return fit_sigmoids(offsets, scores, signs * weights[places], control.n_threads)


def combine(
    scheme: str,
    code: Sides,
    scores: Floats,
    sigmoids: tuple[Floats, Floats],
    weighted: Array,
    n_threads: int,
) -> Floats:
    """Class probabilities, from each machine's score and LIBSVM's sigmoid parameters (A, B)."""
    if len(weighted) == 2:
        return expit((sigmoids[1] - sigmoids[0] * scores) * code.signs)
    if weighted.all():
        return _combine_trained(scheme, code, scores, sigmoids, n_threads)
    trained, code = trained_code(code, weighted)
    sigmoids = sigmoids[0][trained], sigmoids[1][trained]
    result = np.zeros((len(scores), len(weighted)))
    scores = scores.compress(trained, axis=1)
    result[:, weighted] = _combine_trained(scheme, code, scores, sigmoids, n_threads)
    return result


def _combine_trained(
    scheme: str, code: Sides, scores: Floats, sigmoids: tuple[Floats, Floats], n_threads: int
) -> Floats:
    if scheme == "ovo":
        return combine_pairs(scores, code.n_groups, n_threads, sigmoids)
    logits = -sigmoids[0] * scores - sigmoids[1]
    if scheme == "tree":
        return along_paths(np.multiply, code, expit, logits)
    return against_rest_probabilities(logits)
