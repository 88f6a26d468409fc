"""The reduced machines, with every kernel value stored. An `epsilon` of None is the hinge."""

import numpy as np
from scipy.optimize import brentq


def residuals(scores, targets, epsilon):
    if epsilon is None:
        return targets * np.maximum(1 - targets * scores, 0)
    return np.sign(targets - scores) * np.maximum(np.abs(targets - scores) - epsilon, 0)


def pass_sums(values, scores, targets, costs, epsilon):
    """For each machine and side: the weighted sum of `values`, and then the four totals."""
    r = residuals(scores, targets, epsilon)
    sums = np.zeros((scores.shape[1], 2, values.shape[1] + 4))
    for machine, side in np.ndindex(sums.shape[:2]):
        rows = costs[:, machine] * r[:, machine] * (1 - 2 * side) > 0
        cost, size = costs[rows, machine], np.abs(r[rows, machine])
        totals = [2 * cost @ size, cost @ size**2, rows.sum(), cost.sum()]
        sums[machine, side] = np.append(2 * cost * size @ values[rows], totals)
    return sums


def features(values, gram, least=1e-13):
    """Rows u with u.u' = values K^+ values', from the eigenvectors of K at a unit diagonal."""
    scale = 1 / np.sqrt(np.where(gram.diagonal() > 0, gram.diagonal(), 1))
    eigenvalues, vectors = np.linalg.eigh(np.asarray(gram * scale * scale[:, None], np.float64))
    kept = eigenvalues > least
    return np.asarray(values * scale, np.float64) @ (vectors[:, kept] / np.sqrt(eigenvalues[kept]))


def solve(rows, targets, costs, epsilon, intercept=True):
    """The least |w|^2 / 2 + sum costs r^2, and its scores, by Newton steps with exact searches."""
    rows = np.column_stack([rows, np.full(len(rows), float(intercept))])
    penalty, point = np.append(np.ones(rows.shape[1] - 1), 0), np.zeros(rows.shape[1])

    def gradient(point):
        return penalty * point - 2 * costs * residuals(rows @ point, targets, epsilon) @ rows

    for _ in range(200):
        active = 2 * costs * (residuals(rows @ point, targets, epsilon) != 0)
        hessian = np.diag(penalty + 1e-9) + rows.T * active @ rows
        step = -np.linalg.solve(hessian, gradient(point))
        if gradient(point) @ step > -1e-20:
            break
        slope = lambda length: gradient(point + length * step) @ step  # noqa: B023, E731
        point = point + step * (brentq(slope, 0, 2) if slope(2) > 0 else 2)
    scores = rows @ point
    return penalty @ point**2 / 2 + costs @ residuals(scores, targets, epsilon) ** 2, scores


def relative_gap(values, gram, coef, intercept, targets, costs, epsilon):
    """The primal objective, and (primal - dual) / primal at the manual's dual point."""
    r = residuals(values @ coef + intercept, targets, epsilon)
    primal, dual = coef @ gram @ coef / 2 + costs @ r**2, 2 * costs * r
    up, down = dual[dual > 0].sum(), -dual[dual < 0].sum()
    if up != down:
        dual[dual * (up - down) > 0] *= min(up, down) / max(up, down)
    used, paying = (coef != 0) | (not coef.any()), costs > 0
    w = dual @ features(values[:, used], gram[np.ix_(used, used)])
    value = dual @ targets - (epsilon or 0) * np.abs(dual).sum() - w @ w / 2
    value -= (dual[paying] ** 2 / (4 * costs[paying])).sum()
    return float(primal), float((primal - value) / primal) if primal else 0.0
