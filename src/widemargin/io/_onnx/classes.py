"""Graphs from machines' scores to class scores, votes and probabilities.

They follow `_base/classes.py` and `_svm/probability.py`. A `code` has a row per machine and a
column per class.
"""

import numpy as np

from ..._typing import Array, Floats
from .graph import Value, in_blocks, op, side_by_side

# As in the core, pairwise probabilities are kept this far from 0 and 1.
_LEAST_PAIRWISE = 1e-7
_BLOCK_VALUES = 1 << 17


def votes(first_wins: Value, code: Array) -> Value:
    """Each class's one-vs-one votes, given a mask of the pairs that their first class wins."""
    return first_wins.cast(np.float32) @ code + np.count_nonzero(code < 0, axis=0)


def class_scores(scheme: str, code: Array, scores: Value) -> Value:
    if scheme == "ovr":
        return scores
    if scheme == "ovo":
        sums = scores @ code
        return votes(scores >= 0, code).cast(np.float64) + sums / (3 * (abs(sums) + 1))
    # Each class's path through the tree, repeated to fill the longest. The second half of the
    # columns holds the negated scores.
    paths = [np.flatnonzero(np.concatenate([signs > 0, signs < 0])) for signs in code.T]
    padded = [np.resize(path, max(map(len, paths))) for path in paths]
    return side_by_side(scores, -scores).take(padded, axis=1).reduce("Min", axis=2, keep=False)


def expit(logits: Value) -> Value:
    return 1 / (1 + op("Exp", -logits))


def _log_expit(logits: Value) -> Value:
    return op("Min", logits, 0) - op("Log", 1 + op("Exp", -abs(logits)))


def _coupled(logits: Value, code: Array) -> Value:
    """Wu, Lin and Weng's coupling: p is proportional to (Q + E)^-1 1, as in `pairwise.simd.c`.

    ONNX has no linear solver, so the steps of Gauss-Jordan elimination are written out. The matrix
    is positive definite and needs no pivoting. The rows' axis comes last, where it is vectorised.
    """
    n_pairs, n_classes = code.shape
    wins = op("Clip", expit(logits), _LEAST_PAIRWISE, 1 - _LEAST_PAIRWISE).transposed()
    losses = 1 - wins
    diagonal = (code > 0).T @ (losses * losses) + (code < 0).T @ (wins * wins)
    entries = 1 + op("Concat", -(wins * losses), diagonal, wins.between(0, 1, axis=0) * 0, axis=0)
    places = np.full((n_classes, n_classes + 1), n_pairs + n_classes)
    first, second = np.triu_indices(n_classes, 1)
    places[first, second] = places[second, first] = np.arange(n_pairs)
    np.fill_diagonal(places, n_pairs + np.arange(n_classes))
    system = entries.take(places)
    for step, unit in enumerate(np.eye(n_classes)[:, :, None, None]):
        column, rest = system.between(0, 1, axis=1), system.between(1, n_classes + 1, axis=1)
        pivot_row = rest.take([step]) / column.take([step])
        system = rest - (column - unit) * pivot_row
    shares = op("Max", system.reshape(n_classes, -1).transposed(), np.finfo(np.float64).eps)
    return shares / shares.reduce("Sum")


def probabilities(scheme: str, code: Array, logits: Value) -> Value:
    """For three classes or more, from the logit of each machine's positive side."""
    if scheme == "ovo":
        n_classes = code.shape[1]
        most_rows = max(_BLOCK_VALUES // n_classes**2, 16)
        return in_blocks(lambda block: _coupled(block, code), logits, most_rows, n_classes)
    if scheme == "ovr":
        return op("Softmax", _log_expit(logits), axis=1)
    return op("Exp", _log_expit(logits) @ (code > 0) + _log_expit(-logits) @ (code < 0))


def among_all(live: Value, others: Value, weighted: Array) -> Value:
    """A column for every class, from those of the classes with weight and one for the rest."""
    places = np.where(weighted, weighted.cumsum() - 1, np.count_nonzero(weighted))
    return live if weighted.all() else side_by_side(live, others).take(places, axis=1)


def two_sided(scores: Value) -> Value:
    """A two-class machine's scores as a column for each class, as skl2onnx expects them."""
    signs: Floats = np.array([-1.0, 1.0])
    return scores * signs
