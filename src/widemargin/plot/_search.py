"""The scores of a search: a heat map or a curve for a grid, and a history for a race."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .._search.edges import edge_advice, grid_edges, is_number
from .._typing import Floats, Indices
from ._axes import one_axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# With more columns or rows than this, a cell has no room for its score.
_MOST_ANNOTATED = 9
# This share of the scores, the worst, gets one colour, so that the good ones can be told apart.
_WORST_SHARE = 0.25
# In a history, this share of the scores, the worst, is drawn as triangles along the bottom.
_HIDDEN_SHARE = 0.1
# The x labels are slanted if their number times the length of the longest exceeds this.
_TICK_CHARACTERS = 40


class _Axis(NamedTuple):
    """A parameter's distinct values, and the index among them of each candidate's value."""

    name: str
    labels: list[str]
    places: Indices


def _axis(candidates: list[dict[str, Any]], name: str) -> _Axis:
    """Numbers come first, in ascending order. A candidate that lacks the parameter is "default"."""
    values = [candidate.get(name, "default") for candidate in candidates]
    keys = [float(v) if is_number(v) else str(v) for v in values]
    distinct = sorted(dict.fromkeys(keys), key=lambda k: math.inf if isinstance(k, str) else k)
    labels = [key if isinstance(key, str) else f"{key:.4g}" for key in distinct]
    return _Axis(name, labels, np.array([distinct.index(key) for key in keys], dtype=np.intp))


def _choose_axes(candidates: list[dict[str, Any]], names: list[str | None]) -> list[_Axis]:
    """One axis or two, for the `names` of x and y.

    None stands for the parameter with the most values among those not named. There is only one axis
    if no second parameter is named or varies.
    """
    known = dict.fromkeys(name for candidate in candidates for name in candidate)
    if not known or any(name not in (*known, None) for name in names):
        raise ValueError(f"x and y must be among the parameters {list(known)}; got {names}.")
    others = [_axis(candidates, name) for name in known if name not in names]
    others.sort(key=lambda axis: -len(axis.labels))
    x = _axis(candidates, names[0] or names[1] or "") if names[0] or not others else others.pop(0)
    if names[1] not in (None, x.name):
        return [x, _axis(candidates, str(names[1]))]
    return [x, *(axis for axis in others[:1] if len(axis.labels) > 1)]


def _metric(search: Any, results: Mapping[str, Any], metric: str | None) -> str:
    known = [key.removeprefix("mean_test_") for key in results if key.startswith("mean_test_")]
    if metric is None:
        refit = getattr(search, "refit", None)
        metric = refit if refit in known else known[0]
    if metric not in known:
        raise ValueError(f"metric must be one of {known}; got {metric!r}.")
    return metric


def _heat_map(ax: "Axes", table: Floats, best: tuple[int, ...], label: str) -> None:
    from matplotlib.patches import Rectangle

    scores = table[np.isfinite(table)]
    floor = np.quantile(scores, _WORST_SHARE, method="lower")
    floor = floor if floor < scores.max() else scores.min()
    image = ax.imshow(table, cmap="viridis", origin="lower", aspect="auto", vmin=floor)
    extend = "min" if floor > scores.min() else "neither"
    ax.figure.colorbar(image, ax=ax, label=label, extend=extend)
    if max(table.shape) <= _MOST_ANNOTATED:
        style: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": "small"}
        for row, column in np.argwhere(np.isfinite(table)):
            score = table[row, column]
            text = f"{score:.3f}" if 0.01 <= abs(score) < 10 else f"{score:.3g}"
            is_light = score > floor + 0.6 * (scores.max() - floor)
            ax.text(column, row, text, color="k" if is_light else "w", **style)
    corner = (best[0] - 0.5, best[1] - 0.5)
    ax.add_patch(Rectangle(corner, 1, 1, fill=False, color="C3", lw=2, clip_on=False, zorder=3))


def _history(ax: "Axes", results: Mapping[str, Any], scores: Floats) -> "Axes":
    """A race's scores in the order of trial, with a colour for each kernel and a band per rung."""
    finite, grid = scores[np.isfinite(scores)], results["params"]
    floor, best = np.quantile(finite, _HIDDEN_SHARE), np.argmin(results["rank_test_score"])
    floor = min(floor, np.nan_to_num(scores[best], nan=floor))
    shown, rungs = np.maximum(scores, floor), np.asarray(results["iter"])
    names = np.array([c["kernel"] + ", reduced" * (c["machine"] == "reduced") for c in grid])
    for number, name in enumerate(dict.fromkeys(names)):
        own, colour = names == name, f"C{number + (number >= 3)}"  # C3 marks the best
        inside, below = (
            np.flatnonzero(own & (scores >= floor)),
            np.flatnonzero(own & (scores < floor)),
        )
        ax.scatter(inside, shown[inside], color=colour, label=name)
        ax.scatter(below, shown[below], color=colour, marker="v")
    ax.scatter(best, shown[best], s=160, facecolors="none", edgecolors="C3", linewidths=2)
    middles, sizes = [], []
    for rung in np.unique(rungs):
        places = np.flatnonzero(rungs == rung)
        ax.axvspan(places[0] - 0.5, places[-1] + 0.5, color="0.5", alpha=0.12 * (rung % 2), lw=0)
        middles.append(places.mean())
        sizes.append(f"{np.max(results['n_resources'][places]):,}")
    ax.set_xticks(middles, sizes)
    ax.set(xlabel="training rows, with the candidates in order of trial", ylabel="mean test score")
    words = (f"{k}={v:.3g}" if isinstance(v, float) else f"{k}={v}" for k, v in grid[best].items())
    ax.set_title(", ".join(words), fontsize="small", wrap=True)
    ax.legend()
    return ax


def search_results(
    search: Any,
    x: str | None = None,
    y: str | None = None,
    *,
    metric: str | None = None,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the mean test scores as a heat map over two parameters, and mark the best.

    A cell shows the best score over any other parameters, and is blank if no fit succeeded. If only
    one parameter varies, the picture is a curve, with a band of one standard deviation. The title
    names any best value that lies on the edge of the grid.

    For `AutoSVC` and `AutoSVR`, the picture is every candidate's score in the order of trial.

    Parameters
    ----------
    search : PathSearchCV, GridSearchCV, AutoSVC, AutoSVR or dict
        A fitted search, or its `cv_results_`.
    x, y : str, default=None
        The parameters along each side. None stands for the one with the most values.
    metric : str, default=None
        One of several scorers. None stands for the search's `refit`, or else the first.
    ax : matplotlib.axes.Axes, default=None
        None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from widemargin import SVC, PathSearchCV, plot
    >>> search = PathSearchCV(SVC(), {"C": [0.1, 1, 10], "gamma": [0.1, 1]})
    >>> plot.search_results(search.fit(*load_iris(return_X_y=True))).get_xlabel()
    'C'
    """
    if hasattr(search, "fit"):
        check_is_fitted(search)
    results = getattr(search, "cv_results_", search)
    if not (hasattr(results, "keys") and "params" in results):
        raise TypeError(f"search must be a search or its cv_results_; got {type(search).__name__}.")
    metric, grid = _metric(search, results, metric), list(results["params"])
    scores = np.asarray(results[f"mean_test_{metric}"], dtype=np.float64)
    if not np.isfinite(scores).any():
        raise ValueError("No candidate of this search has a finite score.")
    if "param_weighting_rounds" in results and "iter" in results:
        if x or y:
            raise ValueError("x and y do not apply to AutoSVC and AutoSVR, which search no grid.")
        return _history(one_axes(ax), results, scores)
    axes = _choose_axes(grid, [x, y])
    table, deviation = np.full((2, *(len(axis.labels) for axis in axes)), np.nan)
    # Candidates are written from the worst to the best, so each cell keeps its best and `cell` ends
    # at the overall best. Among equal scores the first candidate wins, as it does in a search.
    for candidate in sorted(np.flatnonzero(np.isfinite(scores))[::-1], key=scores.item):
        cell = tuple(axis.places[candidate] for axis in axes)
        table[cell], deviation[cell] = scores[candidate], results[f"std_test_{metric}"][candidate]

    ax, label = one_axes(ax), f"mean test {metric}"
    if len(axes) == 2:
        _heat_map(ax, table.T, cell, label)
        ax.set_yticks(range(table.shape[1]), axes[1].labels)
        ax.set_ylabel(axes[1].name)
    else:
        ax.plot(table, color="C0", marker="o")
        ax.fill_between(
            range(len(table)), table - deviation, table + deviation, alpha=0.2, linewidth=0
        )
        ax.plot(cell[0], table[cell], "o", color="C3")
        ax.set_ylabel(label)
    crowded = len(table) * max(map(len, axes[0].labels)) > _TICK_CHARACTERS
    slant: dict[str, Any] = {"rotation": 45, "ha": "right"} if crowded else {}
    ax.set_xticks(range(len(table)), axes[0].labels, **slant)
    ax.set_xlabel(axes[0].name)
    if edges := grid_edges(grid, candidate):
        ax.set_title(edge_advice(edges), color="C3", fontsize="medium", wrap=True)
    return ax
