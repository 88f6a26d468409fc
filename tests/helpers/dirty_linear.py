"""Dirty tables for everything on the linear solver, and the check of the planes."""

import re
import warnings

import numpy as np
import scipy.sparse as sp
from reference.kernels import dense
from reference.linear_certificate import twin_violation
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning

from helpers.dirty import soiled
from widemargin import MultiRankSVC, MultiRankTwinSVC, SVDTwinSVC, TwinSVC

PLANES = [
    TwinSVC(),
    TwinSVC(kernel="rbf", n_basis=20),
    MultiRankSVC(),
    MultiRankTwinSVC(),
    SVDTwinSVC(),
]
# Rows, features and density.
SHAPES = [(30, 4, 1), (200, 6, 1), (20, 60, 1), (70, 130, 1), (300, 70, 0.05), (60, 900, 0.02)]
COSTS = [0.01, 1.0, 100.0, 1e4]


def table(seed, shape, kinds=(), dtype=np.float64, noise=0.5):
    """Soiled rows, sparse if their density is under 1, and a target that the clean ones explain."""
    rng, (n_rows, n_features, density) = np.random.default_rng(seed), shape
    X, stored = rng.normal(size=(n_rows, n_features)), rng.random((n_rows, n_features)) < density
    signal = (X * stored) @ rng.normal(size=n_features)
    target, X = (
        signal / signal.std() + noise * rng.normal(size=n_rows),
        soiled(rng, X, kinds, dtype),
    )
    if density < 1:
        stored[:, np.abs(X).max(axis=0).argmax()] = True  # which keeps the dirt in
        X = sp.csr_array(X * stored)
    return X, target


def labels_for(model, target, n_classes=2):
    return target.argsort().argsort() * n_classes // len(target) if is_classifier(model) else target


def warnings_of(model, X, y):
    """Fit, and return the convergence warnings' texts; or None for an overflow that X explains."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ConvergenceWarning)
        try:
            model.fit(X, y)
        except ValueError as error:
            assert re.search("overflow|too large", str(error))
            assert not 1e-150 < float(abs(X).max()) < 1e70
            return None
    return [str(each.message) for each in caught]


def check_planes(seed, model, shape, kinds, C):
    X, target = table(seed, shape, kinds)
    model, y = clone(model).set_params(C=C), labels_for(model, target)
    if not isinstance(model, TwinSVC):
        X, model.matrix_shape = dense(X), (2, -1)
    if (warned := warnings_of(model, X, y)) is None:
        return
    assert np.isfinite(model.decision_function(X)).all()
    if any("terminated early" in text for text in warned):
        return
    assert model.kkt_violation_.max() <= model.tol
    if hasattr(model, "coef_") and not isinstance(model, SVDTwinSVC):
        assert twin_violation(model, dense(X), y) <= 1.1 * model.tol
