"""Colour images and other matrices with a last axis of channels, in every call that takes them."""

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import widemargin as wm
from widemargin import plot

matplotlib.use("agg")

_rng = np.random.default_rng(0)
LABELS = np.arange(36) % 3
IMAGES = _rng.normal(size=(36, 7, 5, 3)) * (1 + np.eye(3)[LABELS, None, None])
RAGGED = [image[: 5 + index % 3] for index, image in enumerate(IMAGES)]
PLANES = [wm.MultiRankSVC(), wm.MultiRankTwinSVC(), wm.SupportMatrixClassifier(tol=1e-9)]
CLASSIFIERS = [*PLANES, wm.SVDTwinSVC(3), wm.SubspaceClassifier(3)]


def side_by_side(stack):
    return np.concatenate(np.moveaxis(stack, -1, 0), axis=-1)


def by_numpy(image, count):
    """The joined singular values, and the approximation of each channel."""
    u, s, vt = np.linalg.svd(np.moveaxis(image, -1, 0).astype(float), full_matrices=False)
    approximation = u[..., :count] * s[:, None, :count] @ vt[:, :count]
    return s[:, :count].ravel(), np.moveaxis(approximation, 0, -1)


@pytest.mark.parametrize(
    "X",
    [IMAGES, RAGGED, IMAGES[..., :1], _rng.integers(256, size=(2, 70, 90, 4), dtype=np.uint8)],
    ids=["stack", "list", "one channel", "large bytes"],
)
def test_channels_are_decomposed_one_by_one(simd, X):
    for image, values, low in zip(X, wm.singular_values(X, 2), wm.low_rank(X, 2), strict=True):
        expected = by_numpy(image, 2)
        assert_allclose(values, expected[0], rtol=1e-10)
        assert_allclose(low, expected[1], atol=1e-8)


def test_float32_stays_float32():
    X = IMAGES.astype(np.float32)
    assert wm.singular_values(X).dtype == wm.low_rank(X, 1).dtype == np.float32


def test_the_map_joins_the_channels():
    model = wm.SingularValueMap().fit(RAGGED)
    assert (model.n_components_, model.n_channels_) == (5, 3)
    assert len(model.get_feature_names_out()) == 15
    values = model.fit_transform(IMAGES)
    assert_array_equal(values, wm.singular_values(IMAGES))
    assert_array_equal(model.transform(IMAGES.reshape(36, -1)), values)
    assert_array_equal(model.set_params(output="diagonal").transform(IMAGES)[4], np.diag(values[4]))
    assert not hasattr(model.fit(IMAGES[..., 0]), "n_channels_")


def test_the_svd_twin_machine_takes_the_joined_values():
    pair = wm.SVDTwinSVC(2).fit(RAGGED, LABELS == 0)
    distances = np.abs(wm.singular_values(RAGGED, 2) @ pair.coef_.T + pair.intercept_)
    assert_allclose(pair.decision_function(RAGGED), distances @ [1, -1], atol=1e-12)


@pytest.mark.parametrize("model", PLANES, ids=lambda model: type(model).__name__)
@pytest.mark.parametrize("width", [2, 5])
def test_planes_see_the_channels_side_by_side(model, width):
    X = IMAGES[:, :, :width]
    colour, wide = clone(model).fit(X, LABELS), clone(model).fit(side_by_side(X), LABELS)
    assert colour.coef_.shape[-3:] == colour.matrix_shape_ == (7, width, 3)
    assert_allclose(side_by_side(colour.coef_), wide.coef_, atol=1e-5)
    assert_allclose(colour.decision_function(X), wide.decision_function(side_by_side(X)), atol=1e-4)


def test_subspaces_see_the_channels_side_by_side():
    model, wide = wm.SubspaceClassifier(3), side_by_side(IMAGES)
    expected = clone(model).fit(wide, LABELS).transform(wide)
    assert_allclose(model.fit(IMAGES, LABELS).transform(IMAGES), expected)
    assert_allclose(wm.projection_distances(IMAGES, model.components_), expected)


@pytest.mark.parametrize("model", CLASSIFIERS, ids=lambda model: type(model).__name__)
def test_lists_flat_rows_and_files_give_the_same_scores(model, tmp_path):
    expected = clone(model).fit(IMAGES, LABELS).decision_function(list(IMAGES))
    flat = clone(model).set_params(matrix_shape=(7, -1, 3)).fit(IMAGES.reshape(36, -1), LABELS)
    wm.save(flat, tmp_path / "model.wm")
    assert_array_equal(wm.load(tmp_path / "model.wm").decision_function(IMAGES), expected)


@pytest.mark.parametrize("model", CLASSIFIERS, ids=lambda model: type(model).__name__)
def test_other_channels_and_bad_values_are_refused(model):
    fitted, spoilt = clone(model).fit(IMAGES, LABELS), IMAGES.copy()
    for X in (IMAGES[..., 0], IMAGES[..., :2], [IMAGES[0], IMAGES[1, ..., 0]], IMAGES[None]):
        with pytest.raises(ValueError, match=r"shape|channel"):
            fitted.predict(X)
    spoilt[4, 0, 0, 2] = np.nan
    with pytest.raises(ValueError, match="sample 4"):
        fitted.fit(spoilt, LABELS)


@pytest.mark.parametrize("X", [IMAGES, RAGGED], ids=["stack", "list"])
@pytest.mark.parametrize(
    "model, name",
    [
        (wm.SVDTwinSVC(), "n_components"),
        (make_pipeline(wm.SingularValueMap(), wm.SVC()), "singularvaluemap__n_components"),
    ],
)
def test_a_search_shares_the_values_of_each_channel(X, model, name):
    ours, theirs = (
        search(model, {name: [1, 2, None]}, cv=2, scoring="roc_auc").fit(X, LABELS == 1).cv_results_
        for search in (wm.PathSearchCV, GridSearchCV)
    )
    assert_allclose(ours["mean_test_score"], theirs["mean_test_score"])


@pytest.mark.parametrize("n_channels, drawn", [(1, (7, 5)), (2, (7, 10)), (3, (7, 5, 3))])
def test_three_channels_are_drawn_in_colour_and_others_side_by_side(n_channels, drawn):
    X = IMAGES[..., :n_channels]
    bases = plot.subspace_bases(wm.SubspaceClassifier(1).fit(X, LABELS))
    series = plot.low_rank_series(X[0], [1])
    assert {ax.images[0].get_array().shape for ax in (*bases.flat, *series)} == {drawn}
    original = (X[0] - X[0].min()) / np.ptp(X[0]) if n_channels == 3 else side_by_side(X[0])
    assert_allclose(series[-1].images[0].get_array(), original, atol=1e-12)
    plt.close("all")
