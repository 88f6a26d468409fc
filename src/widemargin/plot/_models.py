"""Plots of a classifier of two features, and of a regressor of one, over their data."""

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.base import is_classifier, is_outlier_detector, is_regressor
from sklearn.utils import check_array, check_consistent_length, column_or_1d, get_tags

from .._checks.parameters import check_parameters, integer
from .._checks.sparse import dense
from .._svm.nu import NuSVR
from .._typing import Array, Data, Floats
from ._axes import final_estimator, one_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_RULES = {"resolution": integer(2)}
_INK = "0.15"
# The view reaches beyond the data by this share of their range.
_BORDER = 0.08
# A longer legend would hide the picture.
_MOST_IN_LEGEND = 12
# More rings than this would merge, and hide the samples.
_MOST_RINGS = 200
_LARGEST_DOT = 20


def _points(X: Data, n_features: int, picture: str) -> Floats:
    points = check_array(X, accept_sparse=True, dtype=np.float64, input_name="X")
    if points.shape[1] != n_features:
        raise ValueError(
            f"{picture} draws a model of {n_features} feature(s), but X has {points.shape[1]}. "
            "Fit one on fewer columns, or on principal components."
        )
    return dense(points)


def _like(X: Data, points: Floats) -> Data:
    """The points as the same kind of data frame as `X`, since a model checks the column names."""
    if not hasattr(X, "columns"):
        return points
    return type(X)(dict(zip(X.columns, points.T, strict=True)))


def _ticks(values: Floats, resolution: int, machine: Any) -> Floats:
    """Evenly spaced coordinates that span the values, with a border.

    If the machine refuses negative input, there is no border below the least value, which a
    pipeline may map to zero.
    """
    border = _BORDER * (np.ptp(values) or max(abs(values[0]), 1.0))
    below = 0 if get_tags(machine).input_tags.positive_only else border
    return np.linspace(values.min() - below, values.max() + border, resolution)


def _dot_area(n_points: int) -> float:
    """The area of a sample's marker, in square points. It shrinks as the samples multiply."""
    return float(np.clip(4000 / n_points, 2, _LARGEST_DOT))


def _dots(ax: "Axes", across: Floats, up: Floats, n_points: int, **style: Any) -> None:
    """Some of `n_points` samples. Thousands are translucent, so that overlaps and density show."""
    alpha = float(np.clip((2000 / n_points) ** 0.5, 0.1, 1))
    ax.scatter(across, up, _dot_area(n_points), alpha=alpha, linewidths=0, zorder=3, **style)


def _support_rows(machine: Any, points: Floats) -> Array:
    """The rows that are support vectors, or none if the points cannot be the training data."""
    if getattr(machine, "shape_fit_", (None,))[0] != len(points):
        return np.empty(0, dtype=np.intp)
    return machine.support_


def _ring(ax: "Axes", points: Floats, n_points: int) -> None:
    if not len(points):
        return
    label, area = "support vectors", max(_dot_area(n_points), 5)
    if len(points) > _MOST_RINGS:
        label = f"{_MOST_RINGS} of {len(points):,} {label}"
        points = np.random.default_rng(0).choice(points, _MOST_RINGS, replace=False)
    width = 0.15 * area**0.5  # thinner around small markers, so as not to hide them
    style: dict[str, Any] = {"facecolors": "none", "edgecolors": _INK, "linewidths": width}
    ax.scatter(points[:, 0], points[:, 1], 3 * area, label=label, zorder=4, **style)


def _legend(ax: "Axes") -> None:
    if 0 < len(ax.get_legend_handles_labels()[0]) <= _MOST_IN_LEGEND:
        legend = ax.legend(loc="best", fontsize="small", framealpha=0.9)
        legend.set_zorder(6)
        for handle in legend.legend_handles:
            if handle and hasattr(handle, "set_sizes"):  # a marker, which may be tiny and faint
                handle.set(sizes=[_LARGEST_DOT], alpha=1)


def _class_colours(n_classes: int) -> Floats:
    from matplotlib import colormaps

    if n_classes <= colormaps["tab10"].N:
        return colormaps["tab10"](np.arange(n_classes))
    return colormaps["turbo"](np.linspace(0, 1, n_classes))


def _contour(ax: "Axes", ticks: list[Floats], values: Floats, level: float, style: str) -> bool:
    """Draw the contour at `level` if the values cross it, and return whether they do."""
    if not values.min() < level < values.max():
        return False
    width = 1.2 if style == "solid" else 0.8
    ax.contour(*ticks, values, [level], colors=_INK, linestyles=style, linewidths=width, zorder=5)
    return True


def _draw_lines(ax: "Axes", ticks: list[Floats], scores: Floats, machine: Any) -> None:
    """Draw the contour at a score of 0, and for a kernel classifier the margins at -1 and +1."""
    _contour(ax, ticks, scores, 0.0, "solid")
    if is_classifier(machine) and hasattr(machine, "support_"):
        drawn = [_contour(ax, ticks, scores, level, "dashed") for level in (-1.0, 1.0)]
        if any(drawn):
            ax.plot([], [], color=_INK, linestyle="dashed", linewidth=0.8, label="margins")


def _one_column(predicted: Array) -> Array:
    if predicted.ndim > 1 and predicted.shape[1] > 1:
        raise ValueError(f"model must predict one column, but it predicts {predicted.shape[1]}.")
    return predicted


def decision_regions(
    model: Any, X: Data, y: Data = None, *, resolution: int = 300, ax: "Axes | None" = None
) -> "Axes":
    """Colour the plane by predicted class, with the samples, margins and support vectors.

    Margins are drawn for two classes. Support vectors are ringed if `X` is the training data.

    Parameters
    ----------
    model : estimator
        A fitted classifier or `OneClassSVM` of two features, or a pipeline or search around one.
    X : array-like of shape (n_samples, 2)
    y : array-like of shape (n_samples,), default=None
        The labels that colour the samples. None stands for the predicted ones.
    resolution : int, default=300
        The number of grid points along each axis.
    ax : matplotlib.axes.Axes, default=None
        None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from sklearn.datasets import make_moons
    >>> from widemargin import SVC, plot
    >>> X, y = make_moons(noise=0.2, random_state=0)
    >>> ax = plot.decision_regions(SVC().fit(X, y), X, y)
    """
    check_parameters("decision_regions", locals(), _RULES)
    machine, points = final_estimator(model), _points(X, 2, "decision_regions")
    if not (is_classifier(machine) or is_outlier_detector(machine)):
        raise TypeError(f"model must be a classifier or OneClassSVM; got {type(machine).__name__}.")
    ticks = [_ticks(column, resolution, machine) for column in points.T]
    grid = _like(X, np.stack(np.meshgrid(*ticks), axis=-1).reshape(-1, 2))
    predicted = _one_column(model.predict(grid)).reshape(resolution, resolution)
    labels = model.predict(X) if y is None else column_or_1d(y)
    check_consistent_length(points, labels)
    classes = machine.classes_ if is_classifier(machine) else np.array([1, -1])
    names = list(map(str, classes)) if is_classifier(machine) else ["inliers", "outliers"]
    if len(unknown := labels[~np.isin(labels, classes)]):
        raise ValueError(f"y has the label {unknown[0]}, which is not among {classes.tolist()}.")

    ax = one_axes(ax)
    colours, image = _class_colours(len(classes)), np.zeros((resolution, resolution, 4))
    for label, name, colour in zip(classes, names, colours, strict=True):
        image[predicted == label] = colour
        across, up = points[labels == label].T
        _dots(ax, across, up, len(points), color=colour, label=name)
    extent = (ticks[0][0], ticks[0][-1], ticks[1][0], ticks[1][-1])
    ax.imshow(image, extent=extent, origin="lower", aspect="auto", alpha=0.2)
    if len(classes) == 2 and hasattr(model, "decision_function"):
        _draw_lines(ax, ticks, model.decision_function(grid).reshape(predicted.shape), machine)
    _ring(ax, points[_support_rows(machine, points)], len(points))
    if hasattr(X, "columns"):
        ax.set(xlabel=X.columns[0], ylabel=X.columns[1])
    _legend(ax)
    return ax


def _half_width(machine: Any, errors: Floats, support: Array) -> float:
    """The tube's epsilon. `NuSVR` does not store it, but it is its support vectors' least error."""
    if isinstance(machine, NuSVR):
        return float(np.abs(errors[support]).min()) if len(support) else 0.0
    return float(getattr(machine, "epsilon", 0.0))


def regression_tube(
    model: Any, X: Data, y: Data, *, resolution: int = 500, ax: "Axes | None" = None
) -> "Axes":
    """Draw a regression function, its epsilon-insensitive tube, and the samples.

    If `X` is the training data, support vectors are ringed. `NuSVR` shows its tube only then.

    Parameters
    ----------
    model : estimator
        A fitted regressor of one feature, or a pipeline or search around one.
    X : array-like of shape (n_samples, 1)
    y : array-like of shape (n_samples,)
    resolution : int, default=500
        The number of points along the curve.
    ax : matplotlib.axes.Axes, default=None
        None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> import numpy as np
    >>> from widemargin import SVR, plot
    >>> X = np.linspace(0, 6, 40)[:, None]
    >>> y = np.sin(X[:, 0])
    >>> ax = plot.regression_tube(SVR().fit(X, y), X, y)
    """
    check_parameters("regression_tube", locals(), _RULES)
    machine, points = final_estimator(model), _points(X, 1, "regression_tube")
    if not is_regressor(machine):
        raise TypeError(f"model must be a regressor; got {type(machine).__name__}.")
    targets = column_or_1d(y, dtype=np.float64)
    check_consistent_length(points, targets)
    along, support = _ticks(points[:, 0], resolution, machine), _support_rows(machine, points)
    curve = _one_column(model.predict(_like(X, along[:, None])))
    epsilon = _half_width(machine, targets - model.predict(X), support)

    ax = one_axes(ax)
    _dots(ax, points[:, 0], targets, len(points), color="C1", label="samples")
    _ring(ax, np.column_stack([points, targets])[support], len(points))
    ax.plot(along, curve, color="C0", label="prediction", zorder=5)
    if epsilon:
        edges, label = (curve - epsilon, curve + epsilon), f"tube, ±{epsilon:.3g}"
        ax.fill_between(along, *edges, color="C0", alpha=0.25, linewidth=0, label=label, zorder=4)
    ax.set_xlim(along[0], along[-1])
    if hasattr(X, "columns"):
        ax.set(xlabel=X.columns[0], ylabel=getattr(y, "name", None))
    _legend(ax)
    return ax
