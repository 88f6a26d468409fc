"""Data for the reduced machines, and their problems as the reference states them."""

import numpy as np
from reference.kernels import kernel
from reference.reduced import relative_gap


def curved(n_rows, n_features=5, n_classes=2, seed=0):
    """Rows, noisy labels, and the noisy smooth target from which those are cut."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_features))
    target = np.sin(2 * X[:, 0]) + X[:, 0] * X[:, -1] + 0.5 * rng.normal(size=n_rows)
    return X, target.argsort().argsort() * n_classes // n_rows, target


def problems_of(model, y, weights=None):
    """Each machine's targets, costs and epsilon."""
    y, epsilon = np.asarray(y), getattr(model, "epsilon", None)
    costs = model.C * (np.ones(len(y)) if weights is None else weights)
    if epsilon is not None:
        return [(column, costs, epsilon) for column in y.reshape(len(y), -1).T]
    if y.ndim == 2:
        return [(2.0 * column - 1, costs, None) for column in y.T]
    costs = costs * model.class_weight_[model.classes_.searchsorted(y)]
    return [
        (2.0 * (y == label) - 1, costs, None) for label in model.classes_[-len(model.intercept_) :]
    ]


def kernel_values(model, X, dtype=np.float64):
    """The kernel matrices of X and of the basis against the basis."""
    return (kernel(rows, model.basis_, *model._kernel, dtype=dtype) for rows in (X, model.basis_))


def recomputed(model, X, y, weights=None, dtype=np.float64):
    """The objectives and the gaps, from the public attributes."""
    values, gram = kernel_values(model, X, dtype)
    machines = zip(model.dual_coef_, model.intercept_, problems_of(model, y, weights), strict=True)
    return np.transpose([relative_gap(values, gram, a, b, *problem) for a, b, problem in machines])


def assert_certified(model, X, y, weights=None):
    objective, gap = recomputed(model, X, y, weights)
    np.testing.assert_allclose(model.objective_, objective, rtol=1e-7, atol=1e-20)
    np.testing.assert_allclose(model.kkt_violation_, gap, rtol=0.01, atol=1e-8)
    assert model.kkt_violation_.max() <= model.tol


def assert_same_model(found, expected, X):
    """Both are certified on the same basis, so their objectives and scores are close."""
    dense = [
        each.basis_ if isinstance(each.basis_, np.ndarray) else each.basis_.toarray()
        for each in (found, expected)
    ]
    np.testing.assert_allclose(*dense, rtol=1e-9, atol=1e-12)
    np.testing.assert_allclose(found.objective_, expected.objective_, rtol=expected.tol)
    method = "decision_function" if hasattr(found, "classes_") else "predict"
    scores = (getattr(each, method)(X) for each in (found, expected))
    np.testing.assert_allclose(*scores, atol=expected.tol)
