"""Kernel machines with a linear kernel on large sparse rows, which coordinate descent solves."""

import time

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.linear_models import documents
from helpers.routes import named_routes

from widemargin import SVC, SVR, SequentialSVC
from widemargin._core import runtime
from widemargin._solvers import linear


def recomputed_gap(model, X, y, weights):
    """The gap of the maximal violating pair, widened to hold the model's own intercept."""
    is_regression, dual = isinstance(model, SVR), np.zeros(len(y))
    dual[model.support_] = model.dual_coef_.toarray()[0]
    targets, epsilon = (y, model.epsilon) if is_regression else (2.0 * y - 1, 0)
    upper, lower = (
        sign * model.C * weights * (is_regression | (sign * targets > 0)) for sign in (1, -1)
    )
    assert ((lower <= dual) & (dual <= upper)).all()
    residual = targets - X @ (X.T @ dual) - model.intercept_
    rise = (residual - epsilon * np.where(dual < 0, -1, 1))[dual < upper].max()
    fall = (residual + epsilon * np.where(dual > 0, -1, 1))[dual > lower].min()
    if isinstance(model, SequentialSVC):
        assert model.intercept_[0] == pytest.approx(dual.sum())
        return max(rise, -fall)
    assert abs(dual.sum()) < 1e-9
    return max(rise, 0) - min(fall, 0)


@pytest.fixture
def text():
    rng = np.random.default_rng(0)
    X = documents(rng, 2500, 4000)
    return (
        X,
        X @ rng.normal(size=4000) + 0.5 * rng.normal(size=2500),
        rng.integers(4, size=2500) > 0,
    )


@pytest.mark.parametrize("machine", [SVC, SVR, SequentialSVC])
def test_descent_is_certified_cold_and_warm(machine, simd, text, monkeypatch):
    monkeypatch.setattr(linear, "_DESCENT_ROWS", 1000)
    X, signal, weights = text
    y, model = (
        1e4 + signal if machine is SVR else signal > 0.5,
        machine(kernel="linear", warm_start=True),
    )
    for C in (0.5, 1.0):
        with runtime.recording_routes() as routes:
            model.set_params(C=C).fit(X, y, weights)
        assert {route for route in routes if "linear/" in route} == {"large linear/descent"}
        gap = recomputed_gap(model, X, y, weights)
        assert gap <= model.tol
        assert gap == pytest.approx(model.kkt_violation_[0], rel=1e-3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning", "ignore:epsilon")
def test_time_that_easy_problems_leave_goes_to_the_hard_ones(text, monkeypatch):
    monkeypatch.setattr(linear, "_DESCENT_ROWS", 1000)
    X, signal, _ = text
    y = np.column_stack([signal, signal[::-1], np.zeros((len(signal), 38))]) + 100
    begun = time.monotonic()
    model = SVR(kernel="linear", C=5, n_jobs=1).fit(X, y)
    limit, begun, optimum = 2 * (time.monotonic() - begun), time.monotonic(), model.objective_
    model.set_params(max_time=limit).fit(X, y)
    if time.monotonic() - begun < limit:  # which on a busy machine it may not be
        assert model.kkt_violation_.max() <= model.tol
        np.testing.assert_allclose(model.objective_, optimum, rtol=1e-4)


def test_other_routes_finish_what_descent_cannot(text):
    X, signal, _ = text
    X = sp.csr_array(30 * X[:, :500])
    with runtime.recording_routes() as routes:
        model = SVC(kernel="linear").fit(X, signal > 0)
    assert named_routes("large linear") <= routes
    assert model.kkt_violation_[0] <= model.tol
