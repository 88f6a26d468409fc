"""Helpers of all the plots: getting axes, and finding the estimator inside a pipeline or search."""

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.pipeline import Pipeline

from .._typing import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _subplots(*args: Any, **options: Any) -> Any:
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError(
            "widemargin.plot needs matplotlib: pip install 'widemargin[plot]'"
        ) from error
    return pyplot.subplots(*args, layout="constrained", **options)[1]


def one_axes(ax: "Axes | None") -> "Axes":
    """The given axes, or those of a new figure."""
    if ax is None:
        return _subplots()
    if not hasattr(ax, "imshow"):
        raise TypeError(f"ax must be one matplotlib Axes; got {type(ax).__name__}.")
    return ax


def image_axes(ax: Any, n_rows: int, n_columns: int, inches: tuple[float, float]) -> Array:
    """A grid of axes without ticks or frames.

    `ax` is None for a new figure with cells of size `inches`, an array with axes for every cell, or
    one subplot to divide.
    """
    if ax is None:
        size = (inches[0] * n_columns, inches[1] * n_rows + 0.3)  # room for the titles
        grid = _subplots(n_rows, n_columns, figsize=size, squeeze=False)
    elif np.size(ax) == n_rows * n_columns:
        grid = np.reshape(ax, (n_rows, n_columns))
    elif np.ndim(ax) == 0 and ax.get_subplotspec() is not None:
        ax.set_axis_off()
        grid = ax.get_subplotspec().subgridspec(n_rows, n_columns).subplots(squeeze=False)
    else:
        raise ValueError(
            f"ax must be one subplot, or {n_rows} x {n_columns} axes; got {np.size(ax)}."
        )
    for each in grid.flat:
        each.set(xticks=[], yticks=[], frame_on=False)
    return grid


def final_estimator(model: Any) -> Any:
    """The last step of a pipeline or the best estimator of a search, at any depth of nesting."""
    if isinstance(model, Pipeline):
        return final_estimator(model[-1])
    return final_estimator(model.best_estimator_) if hasattr(model, "best_estimator_") else model
