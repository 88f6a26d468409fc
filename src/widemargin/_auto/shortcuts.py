"""Quicker ways to fit and apply the commonest steps of the pipeline, on rows that were checked.

The steps stay scikit-learn's own. But their methods check their input in more time than a small
prediction takes, and `QuantileTransformer` loops over the columns in Python.

A fitted step transforms as its own method would, to rounding. Quantiles that are fitted here are
NumPy's, on a sample without replacement, and scikit-learn's differ a little from release to
release. So the final fit calls its own methods, and a clone of the pipeline then fits the same.
"""

from typing import Any

import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import QuantileTransformer, StandardScaler

from .._core.ranks import replace_by_ranks
from .._typing import Array, Matrix


def _is_plain(X: Matrix) -> bool:
    """Whether X is a dense array of a usual type, without NaN. `TableReader` refuses infinities."""
    return (
        type(X) is np.ndarray
        and (X.dtype.kind in "biu" or X.dtype in (np.float32, np.float64))
        and X.size > 0
        and not np.isnan(X.min())
    )


def _fit_quantiles(step: QuantileTransformer, X: Array) -> None:
    if len(X) > step.subsample:
        X = X[np.random.RandomState(step.random_state).permutation(len(X))[: step.subsample]]
    ordered = X.T.astype(np.float64, order="C")
    ordered.sort()
    places = np.linspace(0, len(X) - 1, step.n_quantiles)
    below, above = ordered.T[places.astype(np.intp)], ordered.T[np.ceil(places).astype(np.intp)]
    step.quantiles_ = np.minimum(below + (places % 1)[:, None] * (above - below), above)
    step.references_ = np.linspace(0, 1, step.n_quantiles)
    step.n_quantiles_, step.n_features_in_ = step.quantiles_.shape


def fit_transform(step: Any, X: Matrix, y: Array) -> Matrix:
    """``step.fit_transform(X, y)``, for a step that `Task` has made."""
    if type(step) is QuantileTransformer and _is_plain(X):
        _fit_quantiles(step, X)
    elif type(step) is StandardScaler:
        step.fit(X)
    else:
        return step.fit_transform(X, y)
    return transform(step, X)


def fills_only_nan(step: SimpleImputer) -> bool:
    """Whether the imputer replaces NaN, and keeps every column."""
    gap = step.missing_values
    return bool(step.keep_empty_features and isinstance(gap, float) and np.isnan(gap))


def _filled(step: SimpleImputer, X: Array) -> Array | None:
    marks_gaps = step.add_indicator and len(step.indicator_.features_)
    if marks_gaps or not fills_only_nan(step):
        return None
    return X if X.dtype == np.float32 else X.astype(np.float64, copy=False)


def _standardised(step: StandardScaler, X: Array) -> Array | None:
    # Releases of scikit-learn differ in where they round float32.
    if X.dtype == np.float32 or not (step.with_mean and step.with_std):
        return None
    centred = X - step.mean_
    centred /= step.scale_
    return centred


def _ranked(step: QuantileTransformer, X: Array) -> Array | None:
    if step.output_distribution != "uniform" or len(step.references_) < 2:
        return None
    ranks = X.astype(np.float64)
    replace_by_ranks(ranks, step.quantiles_.astype(np.float64, copy=False), step.references_)
    return ranks.astype(np.float32) if X.dtype == np.float32 else ranks


# Each gives None if the step's settings are not those that it was written for.
_SHORTCUTS: dict[type, Any] = {
    SimpleImputer: _filled,
    StandardScaler: _standardised,
    QuantileTransformer: _ranked,
}


def transform(step: Any, X: Matrix) -> Matrix:
    """``step.transform(X)``, except that the result may be X itself."""
    shortcut = _SHORTCUTS.get(type(step))
    if shortcut and _is_plain(X) and X.shape[1] == step.n_features_in_:
        result = shortcut(step, X)
        if result is not None:
            return result
    return step.transform(X)
