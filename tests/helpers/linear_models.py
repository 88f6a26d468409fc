"""Every form of LinearSVC and LinearSVR, data for them, and the check of a fit's optimality."""

import numpy as np
import scipy.sparse as sp
from reference.lockstep import problems_of

from widemargin import LinearSVC, LinearSVR

FORMS = {
    "squared hinge": lambda **options: LinearSVC(**options),
    "hinge": lambda **options: LinearSVC(loss="hinge", **options),
    "l1": lambda **options: LinearSVC("l1", **options),
    "joint": lambda **options: LinearSVC(multi_class="crammer_singer", **options),
    "absolute": lambda **options: LinearSVR(**options),
    "tube": lambda **options: LinearSVR(epsilon=0.3, **options),
    "ridge": lambda **options: LinearSVR(loss="squared_epsilon_insensitive", **options),
    "squared tube": lambda **options: LinearSVR(
        loss="squared_epsilon_insensitive", epsilon=0.3, **options
    ),
}


def targets_for(model, rng, X, n_columns, noise=0.5):
    """Noisy linear targets: `n_columns` of them, or labels of that many classes, two at least."""
    signal = X @ rng.normal(size=(X.shape[1], max(n_columns, 2)))
    signal = signal / (signal.std() or 1) + noise * rng.normal(size=signal.shape)
    if isinstance(model, LinearSVR):
        return signal[:, 0] if n_columns == 1 else signal
    labels = signal.argmax(axis=1)
    labels[:2] = 0, 1
    return labels


def documents(rng, n_rows, width, words=12):
    """Sparse rows of unit norm, in which a few columns are common and most are rare."""
    columns = (width ** rng.random((n_rows, words))).astype(int) - 1
    starts = np.arange(n_rows + 1) * words
    X = sp.csr_array((np.ones(columns.size), columns.ravel(), starts), shape=(n_rows, width))
    X.sum_duplicates()
    return sp.csr_array(X / sp.linalg.norm(X, axis=1)[:, None])


def assert_optimal(model, X, y, sample_weight=None, rival=None):
    """The reported gap meets tol, and no better objective refutes it.

    The rival weights are those of another fitted model, or else Clarabel's.
    """
    assert model.kkt_violation_.max() <= model.tol
    rivals = rival and problems_of(rival, X, y, sample_weight)
    for m, (problem, weights) in enumerate(problems_of(model, X, y, sample_weight)):
        found = problem.objective(weights)
        # Rounding the weights to float64 changes each score by this much.
        sizes = np.abs(problem.rows) @ np.abs(weights)
        noise = 64 * np.finfo(float).eps * (sizes + np.abs(problem.targets))
        slack = problem.costs @ noise.reshape(len(noise), -1).max(axis=1) * (1 + np.sqrt(found))
        assert abs(model.objective_[m] - found) <= 1e-9 * found + slack
        best = problem.objective(rivals[m][1] if rivals else problem.solve())
        assert found - best <= (model.kkt_violation_[m] + 1e-9) * found + slack
