"""Data for the kernel machines' tests, and the check of a fitted machine against the reference."""

import numpy as np
from reference.certificate import certify, machine_coefficients, tilted
from reference.kernels import dense, kernel, scale_gamma
from scipy.spatial.distance import cdist
from sklearn.base import is_classifier, is_regressor

from widemargin import SVC, SVR, NuSVC, NuSVR, OneClassSVM, SequentialSVC, SequentialSVR

CLASSIFIERS = [SVC, NuSVC, SequentialSVC]
REPLACEMENTS = [SVC, NuSVC, SVR, NuSVR, OneClassSVM]
MACHINES = [*REPLACEMENTS, SequentialSVC, SequentialSVR]


def blobs(n_samples=200, n_features=5, n_classes=3, seed=0, spread=1.0):
    """Overlapping classes of equal size. The labels serve as regression targets too."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(n_samples) % n_classes
    centres = rng.normal(size=(n_classes, n_features)) * 2 / np.sqrt(n_features)
    return centres[y] + spread * rng.normal(size=(n_samples, n_features)), y


def scores_of(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def gram_of(model, queries, X, weights=None):
    """The reference kernel between `queries` and the training rows `X`."""
    if model.kernel == "precomputed":
        return dense(queries)
    gamma = 1 / X.shape[1] if model.gamma == "auto" else model.gamma
    gamma = scale_gamma(X, weights, model.kernel) if gamma == "scale" else gamma
    if model.kernel == "rbf":  # SciPy sums the same squared differences many times sooner.
        return np.exp(-gamma * cdist(dense(queries), dense(X), "sqeuclidean"))
    return kernel(queries, X, model.kernel, gamma, model.degree, model.coef0)


def products_of(model, gram):
    """Each machine's score without its intercept."""
    return gram[:, model.support_] @ machine_coefficients(model).T


def gap_tolerance(model, y, weights=None):
    """The gap that a fit must reach."""
    if is_regressor(model):
        y = np.asarray(y, np.longdouble)
        y = y - y[0 if weights is None else np.argmax(weights)]
        variance = np.average((y - np.average(y, weights=weights)) ** 2, weights=weights)
        return model.tol * float(min(np.sqrt(variance), 1) or 1)
    return model.tol * (model.nu if isinstance(model, OneClassSVM) else 1)


def assert_certified(model, X, y, weights=None):
    """The gap, intercept and objective that a model reports are those recomputed in float64."""
    found = certify(model, products_of(model, gram_of(model, X, X, weights)), y, weights)
    tol = gap_tolerance(model, y, weights)
    assert model.fit_status_ == 0
    assert found.gap.max() <= 1.1 * tol
    assert found.intercept_error.max() <= 0.1 * tol
    assert (found.gap - 0.1 * tol <= model.kkt_violation_).all()
    assert (model.kkt_violation_ <= 1.1 * tol).all()
    np.testing.assert_allclose(model.objective_, found.objective, rtol=0.1 * tol, atol=0.1 * tol)
    _assert_feasible(model, y, weights)
    return found


def _assert_feasible(model, y, weights):
    b = machine_coefficients(model)
    weights = np.ones(len(y)) if weights is None else np.asarray(weights, dtype=float)
    total, bounds = np.abs(b).sum(axis=1), weights[model.support_]
    assert (bounds > 0).all()
    if is_classifier(model):
        labels = np.searchsorted(model.classes_, y)[model.support_]
        bounds = bounds * model.class_weight_[labels]
        assert (b * model.code_[:, labels] == np.abs(b)).all()
    if isinstance(model, OneClassSVM):
        assert (b > 0).all()
        np.testing.assert_allclose(total, model.nu * weights.sum())
    elif not isinstance(model, SequentialSVC | SequentialSVR):
        assert (np.abs(b.sum(axis=1)) <= 1e-9 * total + 1e-12).all()
    if not isinstance(model, NuSVC):
        largest = getattr(model, "C", 1) * bounds * (1 + 1e-12)
        lower, upper = tilted(model, -largest, largest)
        assert ((lower <= b) & (b <= upper)).all()


def assert_identical(one, other):
    for name in ("support_", "intercept_", "n_iter_", "objective_", "kkt_violation_"):
        np.testing.assert_array_equal(getattr(one, name), getattr(other, name), err_msg=name)
    np.testing.assert_array_equal(dense(one.dual_coef_), dense(other.dual_coef_))


def regions(n_samples, n_regions=6, n_classes=2, seed=0):
    """Three numbers and a one-hot region, with labels that change within each region."""
    rng = np.random.default_rng(seed)
    numbers, region = rng.normal(size=(n_samples, 3)), rng.integers(n_regions, size=n_samples)
    wave = np.sin(2 * numbers[:, 0] + region) + numbers[:, 1] + 0.3 * rng.normal(size=n_samples)
    y = wave.argsort().argsort() * n_classes // n_samples
    return np.hstack([numbers, 2 * np.eye(n_regions)[region]]), y
