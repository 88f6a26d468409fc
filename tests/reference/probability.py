"""Platt's (1999) sigmoid, and what is made of one-vs-one scores."""

from itertools import combinations

import numpy as np


def sigmoid(logits):
    return np.exp(-np.logaddexp(0, -logits))


def clipped(scores):
    """Held-out scores, limited so that a few huge ones cannot flatten the sigmoid."""
    sizes = np.sort(np.abs(scores))
    median, high = sizes[len(sizes) // 2], sizes[(len(sizes) - 1) * 19 // 20]
    limit = max(20 * median, min(20 * high, 1)) if high else 1
    return np.clip(scores, -limit, limit)


def platt_targets(positive, weights):
    n_positive, n_negative = weights[positive].sum(), weights[~positive].sum()
    return np.where(positive, (n_positive + 1) / (n_positive + 2), 1 / (n_negative + 2))


def platt_loss(slope, offset, scores, positive, weights):
    logits = slope * scores + offset
    return weights @ (np.logaddexp(0, logits) - platt_targets(positive, weights) * logits)


def platt_sigmoid(scores, positive, weights):
    """The slope and offset of least loss, by Newton's method with halved steps."""
    design, best = np.column_stack([scores, np.ones(len(scores))]), np.zeros(2)
    for _ in range(50):
        p = sigmoid(design @ best)
        gradient = design.T @ (weights * (p - platt_targets(positive, weights)))
        step = np.linalg.solve(design.T * (weights * p * (1 - p)) @ design, gradient)
        least = platt_loss(*best, scores, positive, weights)
        while platt_loss(*(best - step), scores, positive, weights) > least:
            step /= 2
        best -= step
    return best


def tally(scores, n_classes):
    """One row's votes per class, plus its summed scores squeezed to under a third of a vote."""
    votes, sums = np.zeros(n_classes), np.zeros(n_classes)
    for score, (i, j) in zip(scores, combinations(range(n_classes), 2), strict=True):
        votes[i if score >= 0 else j] += 1
        sums[[i, j]] += score, -score
    return votes + sums / (3 * (np.abs(sums) + 1))


def couple(pairwise, n_classes):
    """Wu, Lin and Weng (2004): minimise sum (r_ji p_i - r_ij p_j)^2 subject to sum(p) = 1."""
    r, (i, j) = np.zeros((n_classes, n_classes)), np.triu_indices(n_classes, 1)
    r[i, j] = np.clip(pairwise, 1e-7, 1 - 1e-7)
    r[j, i] = 1 - r[i, j]
    hessian, ones = np.diag((r**2).sum(axis=0)) - r * r.T, np.ones((1, n_classes))
    system = np.block([[hessian, ones.T], [ones, np.zeros((1, 1))]])
    return np.linalg.solve(system, np.eye(n_classes + 1)[-1])[:-1]
