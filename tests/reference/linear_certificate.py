"""The certificate of a fitted machine with a linear kernel, from its public attributes alone.

The residuals come from `coef_` and `intercept_`, and `coef_` must equal the sum over the support
vectors to the rounding of that sum. All arithmetic is in extended precision.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from .certificate import _signs, machine_coefficients, tilted

EPS = np.finfo(np.float64).eps


class LinearCertificate(NamedTuple):
    """One entry per machine."""

    gap: np.ndarray  # of the maximal violating pair, widened to include the intercept
    mismatch: np.ndarray  # of coef_ from the sum, as a share of the most that rounding allows
    infeasibility: np.ndarray  # of dual_coef_ in its bounds and equalities, relative to its size

    def holds(self, tol):
        return bool(
            (self.gap <= 1.1 * tol).all()
            and (self.mismatch <= 1).all()
            and (self.infeasibility <= 1e-9).all()
        )


def _extended(matrix):
    return np.asarray(matrix.toarray() if sp.issparse(matrix) else matrix, dtype=np.longdouble)


def _share(error, allowed):
    return np.max(np.abs(error) / np.maximum(allowed, np.finfo(np.float64).tiny), initial=0)


def _interval(residual, b, lower, upper, epsilon=0.0):
    """The least shift of the intercept at which no b gains by rising, and the most for falling."""
    slack = 1e-12 * np.abs(b)  # bounds recovered from public attributes carry rounding
    rise = np.where(b < 0, residual + epsilon, residual - epsilon)[b + slack < upper]
    fall = np.where(b > 0, residual - epsilon, residual + epsilon)[b - slack > lower]
    return rise.max(initial=-np.inf), fall.min(initial=np.inf)


def _gap(model, residual, b, lower, upper):
    name = type(model).__name__
    if name == "NuSVR":  # each sign has a multiplier, and the intercept is their mean
        plus = _interval(residual, np.maximum(b, 0), 0, upper)
        minus = _interval(residual, np.minimum(b, 0), lower, 0)
        low, high = np.add(np.sort(plus), np.sort(minus)) / 2  # where the intercept may lie
        return max(plus[0] - plus[1], minus[0] - minus[1], 0) + max(low, -high, 0)
    if name == "NuSVC":  # each class has a multiplier of its own
        parts = [(np.maximum(b, 0), 0, upper), (np.minimum(b, 0), lower, 0)]
        ends = [_interval(residual, *part) for part in parts]
        return max(max(high, 0) + max(-low, 0) for high, low in ends)
    high, low = _interval(residual, b, lower, upper, getattr(model, "epsilon", 0.0))
    return max(high, -low, 0) if hasattr(model, "bias_scale") else max(high, 0) + max(-low, 0)


def _infeasibility(model, b, lower, upper):
    name, mass = type(model).__name__, np.abs(b).sum()
    errors = [np.maximum(lower - b, b - upper).max(initial=0)]
    if name == "OneClassSVM":
        errors.append(b.sum() - model.nu * upper.sum())
    elif not hasattr(model, "bias_scale"):
        errors.append(b.sum())
    if name == "NuSVR":
        given = model.nu * upper.sum()  # the parts that cancel in b have the rest of it
        return _share(np.array([*errors, max(mass - given, 0)]), given)
    return _share(np.array(errors), mass)


def _hides_a_gap(model, w, b, terms, rows):
    """Whether rounding swamps linearly dependent columns of the sum, as rows of fill values do."""
    sizes, share = np.abs(terms).sum(axis=0), min(model.tol, 1e-3)
    error = np.abs(w - terms.sum(axis=0)) + EPS * sizes
    parts = error**2 / 2 / max(w @ w + np.abs(b).sum(), np.finfo(np.float64).tiny)
    least = np.abs(rows).min(axis=0, where=rows != 0, initial=np.inf)
    swamped = (parts * len(w) > share) & (error / least > share * np.abs(b).sum())
    shares = (terms[:, swamped] / sizes[swamped]).astype(np.float64)
    return parts[swamped].sum() > share and np.linalg.matrix_rank(shares, 1e-7) < swamped.sum()


def certify_linear(model, X, y=None, sample_weight=None):
    """The certificate of any kernel machine that was fitted on these data with kernel="linear".

    The fit should have warned if and only if ``not result.holds(tol)``, where tol is the model's,
    times nu for `OneClassSVM`.
    """
    name, n_samples, coef = type(model).__name__, X.shape[0], model.coef_
    if sp.issparse(X):  # only the columns in use are spread out
        used = np.union1d(sp.csr_array(X).indices, coef.indices)
        X, coef = sp.csr_array(X)[:, used], coef[:, used]
    X, coef = _extended(X), _extended(coef)
    weights = np.ones(n_samples) if sample_weight is None else np.asarray(sample_weight, float)
    if hasattr(model, "classes_"):
        weights = weights * model.class_weight_[np.searchsorted(model.classes_, y)]
        targets = _signs(model, y)
    else:
        targets = [np.zeros(n_samples) if name == "OneClassSVM" else np.asarray(y, float)]

    results = []
    duals = machine_coefficients(model)
    for target, dual, w, intercept in zip(targets, duals, coef, model.intercept_, strict=True):
        rises, falls = weights > 0, (weights > 0) & (name != "OneClassSVM")
        if hasattr(model, "classes_"):
            rises, falls = rises & (target > 0), falls & (target < 0)
            if not (rises.any() and falls.any()):
                results.append((0, 0, 0))  # a side has no weight, so the machine is a constant
                continue
        b = np.zeros(n_samples, dtype=np.longdouble)
        b[model.support_] = dual
        if name == "NuSVC":  # the coefficients were divided by the margin
            C = np.abs(b).sum() / (model.nu * weights[rises | falls].sum())
        else:
            C = getattr(model, "C", 1.0)
        bound = C * np.where(weights > 0, weights, 1)
        lower, upper = tilted(model, np.where(falls, -bound, 0), np.where(rises, bound, 0))

        rounding, terms = (np.count_nonzero(b) + 20) * EPS, b[b != 0, None] * X[b != 0]
        mismatch = _share(w - terms.sum(axis=0), rounding * np.abs(terms).sum(axis=0))
        if mismatch <= 1 and _hides_a_gap(model, w, b, terms, X[b != 0]):
            mismatch = np.inf
        if hasattr(model, "bias_scale"):
            terms = model.bias_scale**2 * b
            mismatch = max(mismatch, _share(intercept - terms.sum(), rounding * abs(terms).sum()))
        gap = _gap(model, target - (X @ w + intercept), b, lower, upper)
        results.append((gap, mismatch, _infeasibility(model, b, lower, upper)))
    return LinearCertificate(*np.array(results, dtype=np.longdouble).T)


def twin_violation(model, X, y):
    """The largest violation of the margins in a two-class linear twin or multi-rank machine.

    The labels are 0 and 1, and the samples have no weights.
    """
    X, worst = _extended(X).reshape(len(y), -1), 0
    planes = zip(model.coef_, model.intercept_, np.abs(model.dual_coef_), strict=True)
    for own, (w, intercept, alpha) in enumerate(planes):
        scores, twin = X @ _extended(w).ravel() + intercept, len(model.coef_) == 2
        shortfall = (1 + scores)[y != own] if twin else 1 - (2 * y - 1) * scores
        high, low = _interval(shortfall, alpha[y != own] if twin else alpha, 0, model.C)
        worst = max(worst, high, -low)
    return worst
