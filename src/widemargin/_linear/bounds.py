"""`l1_min_c`."""

import numpy as np
import scipy.sparse as sp

from .._checks.data import check_finite, check_labels, check_matrix
from .._checks.parameters import BOOLEAN, POSITIVE, check_parameters, one_of
from .._checks.targets import check_label_columns
from .._typing import Data

# Minus the slope of each loss at a score of zero.
_SLOPES = {"squared_hinge": 2.0, "log": 0.5}
_RULES = {"loss": one_of(*_SLOPES), "fit_intercept": BOOLEAN, "intercept_scaling": POSITIVE}


def l1_min_c(
    X: Data,
    y: Data,
    *,
    loss: str = "squared_hinge",
    fit_intercept: bool = True,
    intercept_scaling: float = 1.0,
) -> float:
    """The C up to which an L1-penalised classifier without class weights has only zero weights.

    Zero is optimal while C times the largest entry of the loss's gradient there is at most 1.

    Parameters
    ----------
    X : array-like or sparse matrix of shape (n_samples, n_features)
    y : array-like of shape (n_samples,), or indicator matrix of shape (n_samples, n_labels)
    loss : {"squared_hinge", "log"}, default="squared_hinge"
        That of `LinearSVC`, or of scikit-learn's `LogisticRegression`.
    fit_intercept : bool, default=True
    intercept_scaling : float, default=1.0
        As in the classifier.

    Examples
    --------
    >>> from widemargin import l1_min_c
    >>> l1_min_c([[-1.0], [1.0]], [0, 1])
    0.25
    """
    check_parameters("l1_min_c", locals(), _RULES)
    X = check_matrix(X, sparse=True)
    check_finite(X)
    n_samples = X.shape[0]
    if (indicator := check_label_columns(y, n_samples)) is None:
        labels = check_labels(y, n_samples)[1]
        indicator = sp.csr_array((np.ones(n_samples), labels, np.arange(n_samples + 1)))
    # A machine's signs are 2 * indicator - 1.
    positive = sp.csr_array(indicator.T, dtype=np.float64)
    sums = 2 * (positive @ X) - X.sum(axis=0, dtype=np.float64)
    largest = float(np.abs(sums).max())
    if fit_intercept:
        largest = max(
            largest, intercept_scaling * np.abs(2 * positive.sum(axis=1) - n_samples).max()
        )
    if largest == 0:
        raise ValueError(
            "Ill-posed l1_min_c calculation: no feature is correlated with y, so all weights are "
            "zero at every C."
        )
    return float(1 / (_SLOPES[loss] * largest))
