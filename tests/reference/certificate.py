"""The KKT gap and dual objective of a fitted kernel machine, from its public attributes alone."""

from typing import NamedTuple

import numpy as np

from .kernels import dense


class Certificate(NamedTuple):
    """One entry per machine."""

    gap: np.ndarray  # of the maximal violating pair; without an equality, the projected gradient
    intercept_error: np.ndarray  # how far the intercept lies outside the range that the gap spans
    objective: np.ndarray


def machine_coefficients(model):
    """(n_machines, n_support): each machine's coefficient for each support vector."""
    dual = dense(model.dual_coef_)
    n_classes = len(getattr(model, "classes_", ()))
    if n_classes < 3 or getattr(model, "multi_class", "ovo") != "ovo":
        return dual
    owner = np.repeat(np.arange(n_classes), model.n_support_)
    return np.array(
        [
            dual[j - 1] * (owner == i) + dual[i] * (owner == j)
            for i in range(n_classes)
            for j in range(i + 1, n_classes)
        ]
    )


def _signs(model, y):
    """(n_machines, n_samples): each sample's label in each machine, or 0."""
    code = getattr(model, "code_", None)
    if code is None:  # scikit-learn's one-vs-one
        n = len(model.classes_)
        pairs = [np.eye(n)[i] - np.eye(n)[j] for i in range(n) for j in range(i + 1, n)]
        code = np.array(pairs) * (-1 if n == 2 else 1)
    return code[:, np.searchsorted(model.classes_, y)].astype(float)


def tilted(model, lower, upper):
    """The bounds on the coefficients after the factors that a quantile gives them."""
    quantile = getattr(model, "quantile", 0.5)
    return 2 * (1 - quantile) * lower, 2 * quantile * upper


def _extremes(residual, b, lower, upper, epsilon):
    """The highest score among coefficients that can rise, and the lowest that can fall."""
    slack = 1e-12 * np.abs(b)  # bounds recovered from public attributes carry rounding
    rise = np.where(b < 0, residual + epsilon, residual - epsilon)[b + slack < upper]
    fall = np.where(b > 0, residual - epsilon, residual + epsilon)[b - slack > lower]
    return rise.max(initial=-np.inf), fall.min(initial=np.inf)


def _one_machine(model, b, products, target, lower, upper, intercept):
    """`products` is Kb."""
    epsilon, name = getattr(model, "epsilon", 0.0), type(model).__name__
    objective = b @ products / 2 - target @ b + epsilon * np.abs(b).sum()
    residual = target - products
    if name.startswith("Sequential"):
        high, low = _extremes(residual - intercept, b, lower, upper, epsilon)
        error = abs(intercept - model.bias_scale**2 * b.sum())
        return max(high, -low, 0), error, objective + intercept * b.sum() / 2
    if name in ("NuSVC", "NuSVR"):  # each sign has an equality of its own
        if name == "NuSVC":
            objective = b @ products / 2
        positive = _extremes(residual, np.maximum(b, 0), 0, upper, 0)
        negative = _extremes(residual, np.minimum(b, 0), lower, 0, 0)
        ends = np.add(np.sort(positive), np.sort(negative)) / 2
        error = max(ends[0] - intercept, intercept - ends[1], 0)
        return max(positive[0] - positive[1], negative[0] - negative[1], 0), error, objective
    high, low = _extremes(residual, b, lower, upper, epsilon)
    error = max(min(high, low) - intercept, intercept - max(high, low), 0)
    return max(high - low, 0), error, objective


def certify(model, products, y=None, sample_weight=None):
    """`products` is (n_samples, n_machines): K[:, support_] @ machine_coefficients(model).T."""
    n_samples, name = len(products), type(model).__name__
    weights = np.ones(n_samples) if sample_weight is None else np.asarray(sample_weight, float)
    coefficients = machine_coefficients(model)
    if hasattr(model, "classes_"):
        weights = weights * model.class_weight_[np.searchsorted(model.classes_, y)]
        signs = _signs(model, y)
    results = []
    for m, intercept in enumerate(model.intercept_):
        b = np.zeros(n_samples)
        b[model.support_] = coefficients[m]
        if hasattr(model, "classes_"):
            target, rises, falls = signs[m], signs[m] > 0, signs[m] < 0
        elif name == "OneClassSVM":
            target, rises, falls = np.zeros(n_samples), True, False
        else:
            target, rises, falls = np.asarray(y, float), True, True
        rises, falls = rises & (weights > 0), falls & (weights > 0)
        if hasattr(model, "classes_") and not (rises.any() and falls.any()):
            results.append((0, 0, 0))  # a side has no weight, so the machine is a constant
            continue
        if name == "NuSVC":  # the coefficients were divided by the margin
            C = np.abs(b).sum() / (model.nu * weights[rises | falls].sum() or 1)
        else:
            C = 1.0 if name == "OneClassSVM" else model.C
        bound = C * np.where(weights > 0, weights, 1)
        lower, upper = tilted(model, np.where(falls, -bound, 0), np.where(rises, bound, 0))
        results.append(_one_machine(model, b, products[:, m], target, lower, upper, intercept))
    return Certificate(*np.array(results).T)
