"""A best value on the edge of the grid is pointed out."""

import matplotlib
import numpy as np
import pytest
from sklearn.datasets import make_moons

from widemargin import SVC, PathSearchCV, plot
from widemargin._search.edges import grid_edges

X, Y = make_moons(100, noise=0.1, random_state=0)


@pytest.mark.parametrize(
    ("gammas", "message"),
    [
        ([1e-3, 1e-2, 1], "The best gamma is the highest tried: extend the grid."),
        ([1e-3, 1, 1e4], ""),
    ],
)
def test_the_plot_and_verbose_name_the_edge(gammas, message, capsys):
    matplotlib.use("Agg")
    search = PathSearchCV(SVC(C=10), {"gamma": gammas}).fit(X, Y)
    assert capsys.readouterr() == ("", "")
    assert plot.search_results(search).get_title() == message
    search.set_params(verbose=1).fit(X, Y)
    assert capsys.readouterr().err.rpartition("]\n")[2].strip() == message


def test_what_counts_as_an_edge():
    def edges(values, best):
        return grid_edges([{"p": value} for value in values], values.index(best))

    assert edges([3, 1, 2], 1) == {"p": "lowest"}
    assert edges([np.float32(1), 2, 3, "scale", None], 3) == {"p": "highest"}
    assert edges([1, 2], 2) == edges([0, 1, 2], 0) == edges([1, 2, np.inf], np.inf) == {}
    grid = [{"kernel": k, "C": C * s} for k, s in (("rbf", 1), ("linear", 10)) for C in (1, 2, 3)]
    assert grid_edges(grid, 2) == {"C": "highest"}
