"""`SingularValueMap`: singular values as a step of a pipeline."""

from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from .._base.estimator import Estimator, fit_method
from .._checks.fields import Field
from .._checks.matrices import (
    DEFAULT_N_VALUES,
    MATRIX_RULES,
    check_matrices,
    count_values,
    require_finite,
    require_representable,
)
from .._checks.parameters import check_parameters, integer, one_of
from .._typing import Array, Data
from .spectra import Spectra, spectra_for


class SingularValueMap(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Describe each matrix by its largest singular values.

    Singular values ignore flips, transposition and permutations of rows or columns, so they suit
    textures better than shapes. The matrices need not have one size, in `fit` or after it. If they
    have a last axis of channels, each channel gives its own values, one channel after another.

    Parameters
    ----------
    n_components : int, optional
        How many values to keep from each channel. The default is 25, or the least height or width
        in `fit`.
    output : {"vector", "diagonal"}, default="vector"
        Whether each sample becomes a row of values, or the diagonal matrix that holds them.
    matrix_shape : (int, int) or (int, int, int), optional
        The height, width and any channels to which flat rows are reshaped. One may be -1.
    n_jobs : int, optional
        The number of threads. The default is the cores that the process may use.

    Attributes
    ----------
    n_components_ : int
        The number of values kept from each channel.
    n_channels_ : int
        The number of channels, if the samples had an axis of them.
    matrix_shape_ : (int, int) or (int, int, int)
        The shape of the matrices seen in `fit`, if all had the same shape.
    n_features_in_ : int
        The number of entries in a matrix of that shape.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The column names, if `X` was a data frame with string names.

    Examples
    --------
    >>> from widemargin import SingularValueMap
    >>> SingularValueMap(matrix_shape=(2, 2)).fit_transform([[3, 0, 0, 4], [1, 1, 1, 1]]).round(3)
    array([[4., 3.],
           [2., 0.]])
    """

    _rules = MATRIX_RULES | {"output": one_of("vector", "diagonal")}
    _stored: ClassVar[dict[str, Field]] = {"n_components_": Field(integer(1))}

    def __init__(
        self,
        n_components: int | None = None,
        *,
        output: str = "vector",
        matrix_shape: tuple[int, ...] | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._keep(locals())

    def _output(self, spectra: Spectra) -> Array:
        values = require_representable(spectra.values.copy(), spectra.dtype)
        if self.output == "vector":
            return values
        return values[:, np.newaxis] * np.eye(values.shape[1], dtype=values.dtype)

    @fit_method
    def fit(self, X: Data, y: Data = None) -> Self:
        """Check the matrices and set `n_components_`. `y` is ignored."""
        batch = check_matrices(self, X, reset=True, unequal=True)
        self.n_components_ = count_values(batch, self.n_components, DEFAULT_N_VALUES)
        require_finite(batch)
        return self

    @fit_method
    def fit_transform(self, X: Data, y: Data = None) -> Array:
        """`fit` and `transform` in one pass over `X`. `y` is ignored."""
        spectra = spectra_for(self, X, self.n_components, reset=True)
        self.n_components_ = spectra.count
        return self._output(spectra)

    def transform(self, X: Data) -> Array:
        """The singular values of a stack, a list of matrices, or flat rows.

        Returns
        -------
        ndarray of shape (n_samples, k), or (n_samples, k, k), for k = channels * n_components_
            float32 for float32 input, and otherwise float64.
        """
        self._check_fitted()
        check_parameters(type(self).__name__, self.__dict__, self._rules)
        return self._output(spectra_for(self, X, self.n_components_, reset=False))

    @property
    def _n_features_out(self) -> int:
        return int(self.n_components_ * self.__dict__.get("n_channels_", 1))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
