"""The linear machines fit a Dask array as they fit its rows."""

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.reduced import curved
from helpers.routes import named_routes
from sklearn.base import clone

from widemargin import LinearSVC, LinearSVR
from widemargin._core import runtime
from widemargin._passes import driver, planes

da = pytest.importorskip("dask.array")
X, Y, TARGET = curved(2000, n_classes=3)
X = X * [1, 30, 1, 0.1, 1] + [0, 100, 0, 0, 0]
WEIGHTS = np.arange(len(X)) % 3
SQUARED = "squared_epsilon_insensitive"


def assert_same_planes(found, expected):
    assert found.kkt_violation_.max() <= found.tol
    np.testing.assert_allclose(found.objective_, expected.objective_, rtol=found.tol)
    for name in ("coef_", "intercept_"):
        np.testing.assert_allclose(
            getattr(found, name), getattr(expected, name), atol=3e-3, strict=True
        )


@pytest.mark.parametrize(
    "model, y",
    [
        (LinearSVC(class_weight={0: 4.0}, intercept_scaling=3), Y),
        (LinearSVC(class_weight="balanced", fit_intercept=False, C=30), Y == 0),
        (LinearSVC(class_weight="balanced"), np.column_stack([Y == 0, Y == 1, Y < 0])),
        (LinearSVR(loss=SQUARED, epsilon=0.3), TARGET),
        (LinearSVR(loss=SQUARED), np.column_stack([TARGET, X[:, 2] ** 2])),
    ],
)
def test_chunks_give_the_local_model(model, y, monkeypatch):
    monkeypatch.setattr(driver, "_SMALL_PASS", 1e5)
    model = clone(model).set_params(tol=1e-9)
    local = clone(model).fit(X, y, WEIGHTS)
    model.fit(da.from_array(X, (700, 3)), da.from_array(y, 900), da.from_array(WEIGHTS))
    assert_same_planes(model, local)
    np.testing.assert_allclose(model.predict(da.from_array(X)).compute(), model.predict(X))


def test_sparse_chunks_under_either_preconditioner(monkeypatch):
    rows = sp.random_array((600, 80), density=0.1, format="csr", random_state=0)
    data = da.from_array(rows.toarray(), (250, -1)).map_blocks(sp.csr_matrix)
    local = LinearSVC(tol=1e-9).fit(rows, Y[:600])
    with runtime.recording_routes() as routes:
        for most in (81, 80):
            monkeypatch.setattr(planes, "_ALWAYS_HESSIAN", most)
            monkeypatch.setattr(planes, "_MOST_HESSIAN", most)
            assert_same_planes(clone(local).fit(data, Y[:600]), local)
    assert named_routes("planes") <= routes


def test_a_diagonal_gives_way_to_the_whole_hessian_if_features_are_correlated(monkeypatch):
    monkeypatch.setattr(planes, "_ALWAYS_HESSIAN", 10)
    monkeypatch.setattr(driver, "_PASS_OVERHEAD", 0)
    rng = np.random.default_rng(0)
    rows = X @ rng.normal(size=(5, 900)) + 0.1 * rng.normal(size=(len(X), 900))
    with runtime.recording_routes() as routes:
        model = LinearSVR(loss=SQUARED).fit(da.from_array(rows[:1000], (500, -1)), TARGET[:1000])
    assert named_routes("planes") <= routes
    assert model.kkt_violation_.max() <= model.tol


@pytest.mark.parametrize("C, unit", [(1e-13, 1), (1e-170, 1), (1e-300, 1), (1, 1e-170)])
def test_a_tiny_gradient_does_not_leave_the_weights_at_zero(C, unit):
    model = LinearSVC(C=C, fit_intercept=False).fit(da.from_array(X * unit), Y == 0)
    np.testing.assert_allclose(model.coef_[0] / C / unit, 2 * np.where(Y, -1, 1) @ X, rtol=1e-3)


def test_weights_that_underflow_are_named():
    with pytest.warns(RuntimeWarning, match="underflow"):
        LinearSVR(loss=SQUARED, C=1e-170).fit(da.from_array(X), 1e-170 * TARGET)


@pytest.mark.parametrize("epsilon", [0, 0.3])
def test_tiny_targets_scale_the_weights_even_from_a_warm_start(epsilon):
    model = LinearSVR(loss=SQUARED, epsilon=epsilon, warm_start=True, tol=1e-9)
    expected = model.fit(da.from_array(X), TARGET).coef_
    model.set_params(epsilon=1e-250 * epsilon).fit(da.from_array(X, (700, -1)), 1e-250 * TARGET)
    np.testing.assert_allclose(model.coef_ / 1e-250, expected, atol=1e-3)


def test_a_warm_start_and_probabilities():
    model, data = LinearSVC(warm_start=True, probability=True), da.from_array(X, (700, -1))
    local = clone(model).fit(X, Y)
    np.testing.assert_allclose(
        model.fit(data, Y).predict_proba(X), local.predict_proba(X), atol=0.05
    )
    assert model.n_iter_ > 0 == model.fit(data, Y).n_iter_


@pytest.mark.parametrize(
    "model, message",
    [
        (LinearSVC(loss="hinge"), "Use loss='squared_hinge'"),
        (LinearSVC(penalty="l1"), "Use penalty='l2'"),
        (LinearSVC(multi_class="crammer_singer"), "Use multi_class='ovr'"),
        (LinearSVR(), f"Use loss='{SQUARED}'"),
        (LinearSVC(), "NaN or infinity, in sample 1500"),
    ],
)
def test_what_cannot_be_fitted_is_named(model, message):
    data = np.where(np.arange(len(X))[:, None] == 1500, np.nan, X)
    with pytest.raises(ValueError, match=message):
        model.fit(da.from_array(data, (700, -1)), Y)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_tiny_rows_at_a_tiny_C_are_named():
    X = np.random.default_rng(0).normal(size=(50, 3))
    with pytest.warns(RuntimeWarning, match="underflow float64"):
        LinearSVC(C=1e-300).fit(da.from_array(X * 1e-100, chunks=(20, 3)), X[:, 0] > 0)
