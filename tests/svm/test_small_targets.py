"""Regression does not depend on the unit of the targets."""

import warnings

import numpy as np
import pytest
from helpers.machines import assert_certified, blobs
from sklearn.exceptions import ConvergenceWarning

from widemargin import SVR, NuSVR, PathSearchCV, SequentialSVR
from widemargin._core import runtime

X = blobs(400, 3)[0]
y = 0.5 * np.cos(X[:, 0]) + 0.2 * X[:, 1]


def scaled_model(machine, scale, **options):
    if machine is not NuSVR:
        options["epsilon"] = 0.02 * scale
    return machine(C=20 * scale, **options)


@pytest.mark.parametrize("scale", [0.1, 1e-6, 1e-40, 1e-200])
@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
@pytest.mark.parametrize("machine", [SVR, NuSVR, SequentialSVR])
def test_scaling_y_c_and_epsilon_scales_the_model(machine, kernel, scale):
    expected = scaled_model(machine, 1.0, kernel=kernel).fit(X, y).predict(X)
    with runtime.recording_routes() as taken:
        model = scaled_model(machine, scale, kernel=kernel).fit(X, scale * y)
    assert ("targets/magnified" in taken) == (scale < 0.1)
    assert model.kkt_violation_[0] <= 1.05 * model.tol * scale * y.std()
    for dtype in (np.float64, np.float32):
        np.testing.assert_allclose(model.predict(X.astype(dtype)) / scale, expected, atol=3e-3)


def test_float32_scores_of_small_targets_meet_tol_in_their_unit(simd):
    model = SVR(C=1e5 * 1e-6, epsilon=1e-9, gamma=1e-3).fit(X, 1e-6 * y)
    queries = X.astype(np.float32)
    error = model.predict(queries) - model.predict(queries.astype(np.float64))
    assert np.abs(error).max() <= model.tol * 1e-6


def test_the_gap_follows_the_weighted_spread_and_not_the_size():
    weights, offset = 1.0 * (np.arange(400) > 0), 1e3 + 1e-4 * y
    offset[0] = 1e9
    assert_certified(SVR(C=1e-3, epsilon=1e-6).fit(X, offset, weights), X, offset, weights)


def test_targets_too_far_from_zero_to_resolve_tol_are_warned_about():
    with pytest.warns(ConvergenceWarning):
        SVR(C=1e4).fit(X, 1.7e18 + 1e4 * y)


def test_a_search_on_small_targets_scores_as_on_large_ones():
    def scores(scale):
        grid = {"C": scale * np.array([0.1, 1, 10])}
        search = PathSearchCV(SVR(epsilon=0.02 * scale), grid, cv=3).fit(X, scale * y)
        return search.cv_results_["mean_test_score"]

    np.testing.assert_allclose(scores(1e-7), scores(1.0), atol=1e-3)


@pytest.mark.parametrize("machine", [SVR, SequentialSVR])
def test_a_tube_that_swallows_every_target_is_warned_about(machine):
    with pytest.warns(UserWarning, match="epsilon=0.1 puts every target") as caught:
        machine().fit(X, 1e-3 * y)
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        machine().fit(X, np.full(400, 0.05))
        machine().fit(X, y * 0.21 / np.ptp(y))


@pytest.mark.parametrize("code", [-999.0, 1e30])
@pytest.mark.parametrize("scale", [1e-4, 1e-9])
def test_a_missing_value_code_does_not_hide_small_targets(scale, code):
    def predictions(unit, far):
        return scaled_model(SVR, unit).fit(X, np.r_[far, unit * y[1:]]).predict(X) / unit

    np.testing.assert_allclose(
        predictions(scale, code), predictions(1, np.sign(code) * 99), atol=0.03
    )
    with pytest.warns(UserWarning, match="within the tube"):
        SVR().fit(X, np.r_[code, scale * y[1:]])
