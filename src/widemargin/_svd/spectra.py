"""Precomputed singular values, as input to the estimators that use nothing else of a matrix."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from .._checks.matrices import (
    DEFAULT_N_VALUES,
    INPUT_ATTRIBUTES,
    Batch,
    check_matrices,
    count_values,
    float_type,
)
from .._typing import Data, Floats
from .values import top_values


@dataclass(frozen=True)
class Spectra:
    """The largest singular values of a batch of matrices, which can be passed in place of `X`.

    A search uses this to decompose each matrix once, rather than once per fold and candidate.
    """

    # (n_samples, channels * k), where k is the most that any estimator will ask of a channel
    values: Floats
    dtype: type[np.floating] = np.float64  # the output type that the matrices would give
    recorded: dict[str, Any] = field(default_factory=dict)  # their `INPUT_ATTRIBUTES`

    @classmethod
    def of(cls, estimator: Any, batch: Batch, count: int) -> Self:
        """Decompose `batch`, which `check_matrices` has just validated for `estimator`."""
        recorded = {
            name: value for name, value in vars(estimator).items() if name in INPUT_ATTRIBUTES
        }
        return cls(top_values(batch, count, estimator.n_jobs), float_type(batch), recorded)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def count(self) -> int:
        """The number of values from each channel."""
        return int(self.values.shape[1] // self.recorded.get("n_channels_", 1))

    def leading(self, count: int) -> Self:
        """Only the first `count` values of each channel."""
        by_channel = self.values.reshape(len(self.values), -1, self.count)
        return replace(self, values=by_channel[..., :count].reshape(len(self.values), -1))

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, values=self.values[rows])


def spectra_for(estimator: Any, X: Data, count: int | None, *, reset: bool) -> Spectra:
    """The `count` largest singular values of each channel, where `X` is matrices or `Spectra`.

    A `count` of None means the default number. With `reset`, as in a fit, the attributes that
    describe the input are set on the estimator; otherwise matrices are checked against them.
    """
    if not isinstance(X, Spectra):
        batch = check_matrices(estimator, X, reset=reset, unequal=True)
        return Spectra.of(estimator, batch, count_values(batch, count, DEFAULT_N_VALUES))
    if reset:
        vars(estimator).update(X.recorded)
    return X.leading(count or DEFAULT_N_VALUES)
