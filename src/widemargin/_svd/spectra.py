"""The input of the estimators that look only at each matrix's largest singular values."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from .._checks.matrices import (
    DEFAULT_N_VALUES,
    Batch,
    check_matrices,
    count_values,
    float_type,
)
from .._typing import Data, Floats
from .values import top_values

# What a fit records about the matrices that it was given.
_RECORDED = ("matrix_shape_", "n_features_in_", "feature_names_in_")


@dataclass(frozen=True)
class Spectra:
    """Singular values that stand for their matrices, so that a search decomposes each only once."""

    values: Floats  # (n_samples, at least as many as any estimator will take)
    dtype: type[np.floating] = np.float64  # of the results that the matrices would give
    recorded: dict[str, Any] = field(default_factory=dict)  # what a fit on them would record

    @classmethod
    def of(cls, estimator: Any, batch: Batch, count: int) -> Self:
        """Decompose a batch that `check_matrices` has recorded in the estimator."""
        recorded = {name: value for name, value in vars(estimator).items() if name in _RECORDED}
        return cls(top_values(batch, count, estimator.n_jobs), float_type(batch), recorded)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, values=self.values[rows])


def spectra_for(estimator: Any, X: Data, count: int | None, *, reset: bool) -> Spectra:
    """The top `count` singular values of matrices, or of `Spectra`. None is the default number.

    `reset` is as in `check_matrices`.
    """
    if not isinstance(X, Spectra):
        batch = check_matrices(estimator, X, reset=reset, unequal=True)
        return Spectra.of(estimator, batch, count_values(batch, count, DEFAULT_N_VALUES))
    if reset:
        vars(estimator).update(X.recorded)
    return X[:, : count or DEFAULT_N_VALUES]
