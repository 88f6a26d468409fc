"""The problems of LinearSVC and LinearSVR: their objectives, and their optima by Clarabel."""

from typing import NamedTuple

import clarabel
import numpy as np
from scipy import sparse

from .conic import _solve
from .kernels import dense


class Problem(NamedTuple):
    """One machine, or all of Crammer and Singer's, whose `targets` are then a column per class."""

    rows: np.ndarray  # with the constant feature last
    targets: np.ndarray
    costs: np.ndarray
    is_squared: bool
    is_l1: bool = False
    epsilon: float | None = None  # None for a classifier

    def objective(self, weights):
        """In extended precision. `weights` has a column per class for a joint problem."""
        weights = weights.astype(np.longdouble)
        scores = self.rows.astype(np.longdouble) @ weights
        if self.targets.ndim == 2:
            excess = (scores + 1 - self.targets).max(axis=1) - (scores * self.targets).sum(axis=1)
        elif self.epsilon is None:
            excess = np.maximum(1 - self.targets * scores, 0)
        else:
            excess = np.maximum(np.abs(self.targets - scores) - self.epsilon, 0)
        penalty = np.abs(weights).sum() if self.is_l1 else (weights**2).sum() / 2
        return float(penalty + self.costs @ excess ** (1 + self.is_squared))

    def solve(self):
        """Clarabel's weights. Its unknowns are the weights of scaled columns, and then slacks."""
        scales = np.maximum(np.abs(self.rows).max(axis=0), 1)
        rows, (n, d) = self.rows / scales, self.rows.shape
        k, identity = self.targets.shape[1] if self.targets.ndim == 2 else 1, sparse.identity(n)
        # Each pair (G, h) asks for slack >= G v + h.
        if k > 1:
            turns = (np.eye(k)[c] - self.targets for c in range(k))
            pieces = [
                ((rows[:, :, None] * turn[:, None]).reshape(n, -1), 1 - own)
                for turn, own in zip(turns, self.targets.T, strict=True)
            ]
        elif self.epsilon is None:
            pieces = [(-self.targets[:, None] * rows, np.ones(n)), (0 * rows, np.zeros(n))]
        else:
            pieces = [(sign * rows, -sign * self.targets - self.epsilon) for sign in (1, -1)]
            pieces.append((0 * rows, np.zeros(n)))
        A = sparse.bmat([[sparse.coo_matrix(G), -identity] for G, _ in pieces])
        b = -np.concatenate([h for _, h in pieces])
        curvature = np.r_[
            (not self.is_l1) / scales.repeat(k) ** 2, 2 * self.is_squared * self.costs
        ]
        linear = np.r_[np.zeros(d * k), (not self.is_squared) * self.costs]
        if self.is_l1:
            both = sparse.vstack([sparse.eye(d, d + n), -sparse.eye(d, d + n)])
            A = sparse.bmat([[A, None], [both, -sparse.vstack([sparse.identity(d)] * 2)]])
            b, linear = np.r_[b, np.zeros(2 * d)], np.r_[linear, 1 / scales]
        found = _solve(np.diag(curvature), linear, A, b, [clarabel.NonnegativeConeT(len(b))], 1e-10)
        weights = np.nan_to_num(found[: d * k]).reshape(d, k) / scales[:, None]
        return weights if k > 1 else weights[:, 0]


def problems_of(model, X, y, sample_weight=None):
    """Each problem that a fitted model should have solved, with the model's weights for it."""
    X, y = dense(X).astype(np.float64), dense(y)
    bias = model.intercept_scaling if model.fit_intercept else 0.0
    rows = np.c_[X, np.full(len(X), bias)]
    weights = np.c_[np.atleast_2d(dense(model.coef_)), model.intercept_ / (bias or 1)]
    costs = model.C * (
        np.ones(len(X)) if sample_weight is None else np.asarray(sample_weight, float)
    )
    is_squared = model.loss.startswith("squared")
    if not hasattr(model, "classes_"):
        columns = y.reshape(len(X), -1).T
        return [
            (Problem(rows, column, costs, is_squared, epsilon=model.epsilon), own)
            for column, own in zip(columns, weights, strict=True)
        ]
    members = y == 1 if y.ndim == 2 else y[:, None] == model.classes_
    is_joint = model.multi_class == "crammer_singer"
    if y.ndim == 1 and (is_joint or len(weights) == 1):
        costs = costs * (members @ model.class_weight_)
    if is_joint:
        joint = weights.T if len(weights) > 1 else weights.T * [-0.5, 0.5]
        return [(Problem(rows, 1.0 * members, costs, False), joint)]
    factors = model.class_weight_ if len(weights) > 1 else [1.0]
    is_l1 = model.penalty == "l1"
    return [
        (Problem(rows, 2.0 * own - 1, costs * np.where(own, factor, 1), is_squared, is_l1), plane)
        for own, factor, plane in zip(members.T[-len(weights) :], factors, weights, strict=True)
    ]
