"""Each picture shows what its model computes."""

import subprocess
import sys

import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import pyplot
from sklearn.datasets import load_digits, make_blobs
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import widemargin as wm
from widemargin import plot

matplotlib.use("agg")

X, CLASSES = make_blobs(60, centers=3, random_state=0)
LINE = np.linspace(0, 6, 40)[:, None]
WAVE = np.sin(LINE[:, 0]) + np.random.default_rng(0).normal(0, 0.2, 40)


@pytest.fixture(autouse=True)
def close_figures():
    pyplot.close("all")  # the manual's samples leave theirs open
    yield
    pyplot.close("all")


def drawn(ax, label):
    handles, labels = ax.get_legend_handles_labels()
    return handles[labels.index(label)]


def test_matplotlib_is_imported_only_to_draw():
    script = (
        "import sys, widemargin; assert 'matplotlib' not in sys.modules; "
        "sys.modules['matplotlib'] = None; widemargin.plot.low_rank_series([[1]])"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "pip install 'widemargin[plot]'" in result.stderr


@pytest.mark.parametrize("model", [wm.SVC(), wm.TwinSVC(), wm.SubspaceClassifier()])
def test_each_region_has_the_colour_of_its_class(model):
    names = np.array(["c", "a", "b"])[CLASSES]
    ax = plot.decision_regions(model.fit(X, names), X, names, resolution=20)
    (image,) = ax.images
    left, right, bottom, top = image.get_extent()
    grid = np.stack(np.meshgrid(np.linspace(left, right, 20), np.linspace(bottom, top, 20)), -1)
    colours = [drawn(ax, name).get_facecolor()[0] for name in model.predict(grid.reshape(-1, 2))]
    np.testing.assert_allclose(image.get_array().reshape(-1, 4), colours)
    np.testing.assert_array_equal(drawn(ax, "a").get_offsets(), X[names == "a"])


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.filterwarnings("error")
def test_margins_and_support_vectors_are_drawn_through_a_pipeline(frame):
    table, given = frame({"length": X[:, 0], "width": X[:, 1]}), pyplot.subplots()[1]
    model = make_pipeline(StandardScaler(), wm.SVC()).fit(table, CLASSES == 0)
    ax = plot.decision_regions(model, table, CLASSES == 0, resolution=100, ax=given)
    assert ax is given
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("length", "width")
    np.testing.assert_array_equal(drawn(ax, "support vectors").get_offsets(), X[model[-1].support_])
    contours = [each for each in ax.collections if hasattr(each, "levels")]
    assert sorted(each.levels[0] for each in contours) == [-1, 0, 1]
    for each in contours:
        points = frame(dict(zip(table.columns, each.allsegs[0][0].T, strict=True)))
        np.testing.assert_allclose(model.decision_function(points), each.levels[0], atol=0.01)


def test_other_samples_are_not_ringed():
    model = wm.OneClassSVM().fit(X)
    ax = plot.decision_regions(model, X[:30], resolution=20)
    assert ax.get_legend_handles_labels()[1] == ["inliers", "outliers"]
    assert len(drawn(ax, "outliers").get_offsets()) == np.sum(model.predict(X[:30]) < 0)


@pytest.mark.parametrize("model", [wm.SVR(epsilon=0.2), wm.SequentialSVR(), wm.NuSVR()])
def test_the_tube_holds_all_but_the_support_vectors(model):
    ax = plot.regression_tube(model.fit(LINE, WAVE), LINE, WAVE)
    along, curve = drawn(ax, "prediction").get_data()
    np.testing.assert_allclose(curve, model.predict(along[:, None]))
    half_width = ax.collections[-1].get_paths()[0].vertices[:, 1].max() - curve.max()
    errors = np.abs(WAVE - model.predict(LINE))
    assert np.delete(errors, model.support_).max() - 2e-3 < half_width
    assert half_width < errors[model.support_].min() + 2e-3


def test_basis_images_are_the_components():
    rows, labels = load_digits(n_class=3, return_X_y=True)
    model = wm.SubspaceClassifier(2).fit(rows, labels)
    grid = plot.subspace_bases(model, matrix_shape=(8, -1))
    assert [ax.get_title() for ax in grid[0]] == ["0", "1", "2"]
    for (component, label), ax in np.ndenumerate(grid):
        product = ax.images[0].get_array().ravel() @ model.components_[label, component]
        assert abs(product) == pytest.approx(1)
    with pytest.raises(ValueError, match="pass matrix_shape"):
        plot.subspace_bases(model)
    with pytest.raises(ValueError, match="do not fill"):
        plot.subspace_bases(model, matrix_shape=(7, -1))


@pytest.mark.parametrize("n_given", [0, 1, 3])
def test_a_series_rises_in_rank_in_any_axes(n_given):
    given = pyplot.subplots(1, n_given)[1] if n_given else None
    row = plot.low_rank_series(np.diag([4, 3, 0]), ax=given)
    titles = ["rank 1, error 60%", "rank 2, error 0%", "original"]
    assert [ax.get_title() for ax in row] == titles
    np.testing.assert_allclose(row[0].images[0].get_array(), np.diag([4, 0, 0]), atol=1e-12)
    assert len(pyplot.get_fignums()) == 1


RESULTS = {
    "params": [
        {"C": C, "kernel": kernel, "tol": tol}
        for C in (10, 1, np.inf)
        for kernel in ("rbf", "poly")
        for tol in (0.1, 0.2)
    ],
    "mean_test_score": np.array([1, 2, 9, 3, 4, 9, 5, 6, np.nan, 7, np.nan, np.nan]),
    "std_test_score": np.ones(12),
}


@pytest.mark.parametrize("form", [dict, pd.DataFrame])
def test_a_cell_is_the_best_over_the_other_parameters(form):
    ax = plot.search_results(form(RESULTS))
    assert [label.get_text() for label in ax.get_xticklabels()] == ["1", "10", "inf"]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["rbf", "poly"]
    table = ax.images[0].get_array().filled(np.nan)
    np.testing.assert_array_equal(table, [[9, 2, 7], [6, 9, np.nan]])
    assert ax.patches[0].get_center().tolist() == [1, 1]  # the first of the two best candidates
    assert plot.search_results(RESULTS, "tol", "C").images[0].get_array().shape == (3, 2)


def test_one_parameter_gives_a_curve_of_the_refit_metric():
    grid, scoring = {"C": [0.01, 1], "gamma": [1]}, ["accuracy", "f1_macro"]
    search = GridSearchCV(wm.SVC(), grid, scoring=scoring, refit="f1_macro").fit(X, CLASSES)
    ax = plot.search_results(search)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), search.cv_results_["mean_test_f1_macro"])
    assert plot.decision_regions(search, X, resolution=9).images


@pytest.mark.parametrize(
    ("draw", "cause"),
    [
        (lambda: plot.decision_regions(wm.SVC(), X), "not fitted"),
        (lambda: plot.decision_regions(wm.SVC(), np.eye(3)), "X has 3"),
        (lambda: plot.decision_regions(wm.SVR(), X), "must be a classifier"),
        (lambda: plot.decision_regions(wm.SVC(), X, resolution=1), "resolution"),
        (lambda: plot.decision_regions(wm.SVC().fit(X, CLASSES), X, CLASSES + 1), "label 3"),
        (lambda: plot.regression_tube(wm.SVC(), LINE, WAVE), "must be a regressor"),
        (lambda: plot.subspace_bases(wm.SVC()), "SubspaceClassifier"),
        (lambda: plot.low_rank_series(np.ones((2, 4, 4, 3))), "one matrix"),
        (lambda: plot.low_rank_series(np.eye(3), [4]), "from 1 to 3"),
        (lambda: plot.low_rank_series(np.eye(3), ax=[None, None]), "1 x 3 axes"),
        (lambda: plot.search_results(GridSearchCV(wm.SVC(), {})), "not fitted"),
        (lambda: plot.search_results(RESULTS, "gamma"), "among the parameters"),
        (lambda: plot.search_results(RESULTS, metric="f1"), "metric must be"),
    ],
)
def test_bad_input_is_named_and_opens_no_figure(draw, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        draw()
    assert not pyplot.get_fignums()


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_low_rank_errors_do_not_depend_on_the_scale(scale):
    first, _ = plot.low_rank_series(scale * np.diag([4.0, 3.0]), [1])
    assert first.get_title() == "rank 1, error 60%"


def test_a_single_picture_refuses_several_axes():
    X, y = [[0, 0], [1, 1]], [0, 1]
    with pytest.raises(TypeError, match="ax must be one"):
        plot.decision_regions(wm.SVC().fit(X, y), X, resolution=2, ax=pyplot.subplots(1, 2)[1])


def test_the_view_of_a_chi2_machine_has_no_negative_values():
    X = np.random.default_rng(0).random((30, 2))
    labels = X[:, 0] > X[:, 1]
    model = make_pipeline(MinMaxScaler(), wm.SVC(kernel="chi2")).fit(X, labels)
    ax = plot.decision_regions(model, X, labels, resolution=10)
    assert ax.images[0].get_extent()[0] == X[:, 0].min()
    model = wm.SVR(kernel="chi2").fit(X[:, :1], X[:, 1])
    assert plot.regression_tube(model, X[:, :1], X[:, 1]).get_xlim()[0] == X[:, 0].min()
