"""Grids of images: the bases of class subspaces, and a matrix at rising ranks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.linalg import norm
from sklearn.utils import check_array

from .._checks.data import require_unmasked
from .._checks.matrices import MATRIX_RULES
from .._checks.parameters import check_parameters, integer
from .._svd.subspace import SubspaceClassifier
from .._svd.values import low_rank
from .._typing import Array, Data
from ._axes import final_estimator, image_axes

# More basis images than this per class are mostly noise, and too small to see.
_DEFAULT_BASES = 6
_DEFAULT_RANKS = (1, 2, 5, 10, 25)

# The length of one image's longer side, in a new figure.
_BASIS_INCHES = 0.75
_SERIES_INCHES = 1.9


def _inches(shape: tuple[int, ...], longer: float) -> tuple[float, float]:
    """The width and height of a cell, kept within 2:1 so that labels have room."""
    height, width = (longer * max(side / max(shape[:2]), 0.5) for side in shape[:2])
    return width, height


def _picture(image: Array, low: float, high: float) -> Array:
    """What to draw: three channels as red, green and blue, and any other number side by side."""
    if image.ndim == 2:
        return image
    if image.shape[2] == 3:
        return np.asarray(np.clip((image / 2 - low / 2) / (high / 2 - low / 2 or 1.0), 0, 1))
    return image.mT.reshape(len(image), -1)


def subspace_bases(
    model: Any,
    n_components: int | None = None,
    *,
    matrix_shape: tuple[int, ...] | None = None,
    ax: Any = None,
) -> Array:
    """Show each class's leading basis vectors as a column of images, red where positive.

    Three channels are drawn in colour, with grey for zero, and any other number side by side.

    Parameters
    ----------
    model : SubspaceClassifier
        Fitted, or a pipeline or search around one.
    n_components : int, default=None
        The images per class, at most as many as the model has. None stands for 6.
    matrix_shape : (int, int) or (int, int, int), default=None
        The shape of an image, if the model saw only flat rows. One side may be -1.
    ax : matplotlib.axes.Axes or array of them, default=None
        One subplot to divide, or axes for every image. None makes a new figure.

    Returns
    -------
    ndarray of matplotlib.axes.Axes, of shape (n_components, n_classes)

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from widemargin import SubspaceClassifier, plot
    >>> digits = load_digits()
    >>> plot.subspace_bases(SubspaceClassifier().fit(digits.images, digits.target), 4).shape
    (4, 10)
    """
    check_parameters("subspace_bases", locals(), MATRIX_RULES)
    model = final_estimator(model)
    if not isinstance(model, SubspaceClassifier):
        raise TypeError(f"model must be a SubspaceClassifier; got {type(model).__name__}.")
    model._check_fitted()
    bases = model.components_[:, : n_components or _DEFAULT_BASES]
    shape = getattr(model, "matrix_shape_", None) if matrix_shape is None else matrix_shape
    if shape is None:
        raise ValueError("The model was fitted on flat rows: pass matrix_shape=(height, width).")
    try:
        images = bases.reshape(*bases.shape[:2], *map(int, shape)).swapaxes(0, 1)
    except ValueError:
        raise ValueError(
            f"The model's {bases.shape[2]} features do not fill matrix_shape={tuple(shape)}."
        ) from None

    cell = _inches(_picture(images[0, 0], -1, 1).shape, _BASIS_INCHES)
    grid = image_axes(ax, len(images), len(bases), cell)
    for place, each in np.ndenumerate(grid):
        # A singular vector's sign is arbitrary. With a positive sum, the first resembles its class.
        image = images[place] if images[place].sum() >= 0 else -images[place]
        limit = np.abs(image).max() or 1.0
        each.imshow(_picture(image, -limit, limit), cmap="RdBu_r", vmin=-limit, vmax=limit)
    for each, label in zip(grid[0], model.classes_, strict=True):
        each.set_title(str(label), fontsize="medium")
    for number, each in enumerate(grid[:, 0], 1):
        each.set_ylabel(f"$u_{{{number}}}$", rotation=0, ha="right", va="center")
    return grid


def low_rank_series(X: Data, ranks: Sequence[int] | None = None, *, ax: Any = None) -> Array:
    """Show a matrix's best approximation at each rank, with its error, beside the original.

    An error is the Frobenius norm of the difference, relative to that of the matrix.

    Parameters
    ----------
    X : array-like of shape (height, width) or (height, width, channels)
        An image, or any matrix. Each channel is approximated by itself. Three channels are drawn
        in colour, and any other number side by side.
    ranks : sequence of int, default=None
        None stands for those of 1, 2, 5, 10 and 25 that lie below the shorter side.
    ax : matplotlib.axes.Axes or array of them, default=None
        One subplot to divide, or axes for every image. None makes a new figure.

    Returns
    -------
    ndarray of matplotlib.axes.Axes, of shape (len(ranks) + 1,)

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from widemargin import plot
    >>> plot.low_rank_series(load_digits().images[0], [1, 2, 4]).shape
    (4,)
    """
    if np.ndim(X) not in (2, 3):
        raise ValueError(
            "X must be one matrix of shape (height, width) or (height, width, channels); "
            f"got {np.shape(X)}."
        )
    require_unmasked(X)
    matrix = check_array(X, dtype=np.float64, allow_nd=True, input_name="X")
    side = min(matrix.shape[:2])
    if ranks is None:
        ranks = [rank for rank in _DEFAULT_RANKS if rank < side]
    if np.ndim(ranks) != 1 or not all(map(integer(1, side).accepts, ranks)):
        raise ValueError(f"ranks must be a sequence of integers from 1 to {side}; got {ranks!r}.")
    images = [low_rank(matrix[np.newaxis], rank)[0] for rank in ranks]
    # SciPy's norm of a vector, unlike NumPy's, cannot overflow or underflow in the squares.
    size = norm(matrix.ravel()) or 1.0
    titles = [
        f"rank {rank}, error {norm((matrix - image).ravel()) / size:.0%}"
        for rank, image in zip(ranks, images, strict=True)
    ]
    low, high = matrix.min(), matrix.max()
    pictures = [_picture(image, low, high) for image in (*images, matrix)]
    (row,) = image_axes(ax, 1, len(pictures), _inches(pictures[0].shape, _SERIES_INCHES))
    for each, picture, title in zip(row, pictures, [*titles, "original"], strict=True):
        each.imshow(picture, cmap="gray", vmin=low, vmax=high)
        each.set_title(title, fontsize="medium")
    return row
