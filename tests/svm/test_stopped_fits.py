"""A fit that max_time stops is a good model.

These tests count time on a clock of their own, which a solve advances by its number of kernel
values. A solve that would pass the deadline is stopped after a few steps.
"""

import pickle
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.machines import (
    MACHINES,
    assert_certified,
    assert_identical,
    blobs,
    gram_of,
    products_of,
    scores_of,
)
from reference.certificate import certify
from sklearn.base import clone, is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss, recall_score

from widemargin import SVC, SVR, OneClassSVM, kernel_matrix
from widemargin._base import limits
from widemargin._base.limits import Outcome
from widemargin._core.runtime import recording_routes
from widemargin._solvers import deadline
from widemargin._solvers.smo import Engine

N_ROWS = 4000


@pytest.fixture
def clock(monkeypatch):
    """A problem of N_ROWS variables takes one second. A stopped solve takes `clock.steps` steps."""
    clock, solve = SimpleNamespace(now=0.0, steps=30), Engine._solve
    clock.monotonic = lambda: clock.now

    def timed(engine, problems, control):
        unlimited = replace(control, deadline=np.inf)
        if control.max_iter == 0:
            return solve(engine, problems, unlimited)
        end = clock.now + np.sum(np.diff(problems.offsets()) ** 2) / N_ROWS**2
        clock.now = min(end, control.deadline)
        if end <= control.deadline:
            return solve(engine, problems, unlimited)
        found = solve(engine, problems, replace(unlimited, max_iter=clock.steps))
        outcome = np.where(found.outcome == Outcome.MAX_ITER, Outcome.MAX_TIME, found.outcome)
        return replace(found, outcome=outcome)

    monkeypatch.setattr(Engine, "_solve", timed)
    for module in (limits, deadline):
        monkeypatch.setattr(module, "time", clock)
    return clock


def stopped(model, X, y, match="max_time"):
    with pytest.warns(ConvergenceWarning, match=match):
        return model.fit(X, y)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("n_classes", [2, 5])
def test_a_stopped_fit_is_as_good_as_a_solved_sample(clock, machine, n_classes):
    X, y = blobs(N_ROWS, 4, n_classes, spread=0.7)
    model = stopped(machine(max_time=0.2), X, y)
    assert model.fit_status_ == 1
    assert model.kkt_violation_.max() > model.tol
    if machine is OneClassSVM:
        assert np.mean(model.predict(X) == 1) == pytest.approx(0.5, abs=0.05)
    else:
        assert model.score(X, y) > machine().fit(X[:1000], y[:1000]).score(X, y) - 0.015


@pytest.mark.parametrize("form", ["dense", "sparse", "precomputed"])
def test_class_weights_and_a_rare_class(clock, form):
    X, y = blobs(N_ROWS, 4, 2)
    y[np.flatnonzero(y == 1)[150:]], y[:3], X[:3] = 0, 2, X[:3] / 10 + 4
    model = SVC(class_weight="balanced", gamma=0.1, max_time=0.3)
    if form == "precomputed":
        X, model = kernel_matrix(X.astype("f4"), gamma=0.1), model.set_params(kernel=form)
    X = sp.csr_array(X) if form == "sparse" else X
    assert recall_score(y, stopped(model, X, y).predict(X), average=None).min() > 0.4


def test_the_warning_says_that_the_model_is_that_of_a_sample(clock):
    X, y = blobs(N_ROWS // 2, 4, 2, spread=0.5)
    clock.steps = 0
    with recording_routes() as taken:
        model = stopped(SVC(max_time=0.05), X, y, "sample of the rows")
    assert "deadline/fallback" in taken
    found = certify(model, products_of(model, gram_of(model, X, X)), y)
    np.testing.assert_allclose(model.kkt_violation_, found.gap, rtol=1e-3)


def test_probabilities_of_a_stopped_fit(clock):
    X, y = blobs(N_ROWS, 4, 2)
    model = stopped(SVC(probability=True, random_state=0, max_time=0.2), X, y)
    whole = clone(model).set_params(max_time=None).fit(X, y)
    assert log_loss(y, model.predict_proba(X)) < 1.1 * log_loss(y, whole.predict_proba(X))


def test_small_targets(clock):
    X, _ = blobs(N_ROWS, 4, 2)
    y = 1e-6 * np.sin(X[:, 0])
    assert stopped(SVR(C=1e-6, epsilon=1e-8, max_time=0.2), X, y).score(X, y) > 0.98


def test_an_iterate_that_is_nearly_optimal_is_kept(clock):
    X, y = blobs(N_ROWS, 4, 2)
    clock.steps = int(0.9 * SVC(C=10).fit(X, y).n_iter_[0])
    model = stopped(SVC(C=10, tol=1e-9, max_time=0.2), X, y, "max_time")
    assert len(model.support_) > 0.9 * len(SVC(C=10).fit(X, y).support_)


@pytest.mark.parametrize("machine", MACHINES)
def test_a_generous_limit_changes_nothing_and_costs_little(clock, machine):
    X, y = blobs(N_ROWS, 4, 2, spread=0.7)
    model = machine(max_time=5).fit(X, y)
    assert clock.now < 1.05
    assert_identical(model, machine().fit(X, y))


def test_a_tight_limit_that_is_met_gives_the_optimum(clock):
    X, y = blobs(2 * N_ROWS, 4, 2, spread=0.5)
    clock.steps = -1  # the whole problem ends just in time
    with recording_routes() as taken:
        model = SVC(max_time=2).fit(X, y)
    assert "deadline/started from a sample" in taken
    assert model.fit_status_ == 0
    np.testing.assert_allclose(scores_of(model, X), scores_of(SVC().fit(X, y), X), atol=0.01)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("machine", MACHINES)
def test_resumed_fits_stay_good_and_reach_the_optimum(clock, machine):
    X, y = blobs(N_ROWS, 4, 2, spread=0.7)
    model = stopped(machine(max_time=0.2, warm_start=True), X, y)
    first = model.score(X, y) if is_classifier(model) else None
    for _ in range(30):
        model, clock.steps = pickle.loads(pickle.dumps(model)).fit(X, y), 2 * clock.steps
        assert first is None or model.score(X, y) > first - 0.02
        if not model.fit_status_:
            break
    assert_certified(model, X, y)


def test_a_warm_fit_from_a_useless_start_falls_back_on_a_sample(clock):
    X, y = blobs(N_ROWS, 4, 2, spread=0.7)
    model = SVC(warm_start=True).fit(X, y)
    best = model.score(X, y)
    assert stopped(model.set_params(max_time=0.3), X, 1 - y).score(X, 1 - y) > best - 0.02


@pytest.mark.parametrize(
    ("scale", "options", "steps", "advice"),
    [
        (1, {}, 30, "warm_start=True to go on.$"),
        (1e5, {}, 30, "differ widely in scale"),
        (1, {"C": 1e7, "gamma": 0.01}, 4000, "a lower C"),
    ],
)
def test_the_advice_fits_the_cause(clock, scale, options, steps, advice):
    X, y = blobs(300, 4, 2)
    X[:, 0], clock.steps = scale * X[:, 0], steps
    stopped(SVC(max_time=1e-6, **options), X, y, advice)


def test_the_advice_for_a_fit_that_is_nearly_done(clock):
    X, y = blobs(300, 4, 2)
    clock.steps = SVC().fit(X, y).n_iter_[0] - 10
    stopped(SVC(max_time=1e-6), X, y, "close to the optimum")


def test_many_rows_and_no_time(clock):
    X, y = blobs(100_000, 2, 2, spread=0.5)
    model = stopped(SVC(max_time=0), X, y, "ReducedSVC is made for")
    assert model.score(X[:1000], y[:1000]) > 0.55  # from the first sample, which is always solved


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_a_linear_fit_with_no_time_takes_the_first_sample(monkeypatch, machine, container):
    monkeypatch.setattr(deadline, "_LEAST_SECONDS", 60)
    X, y = blobs(2400, 20, 3, spread=0.7)
    X = container(X + 1)
    model = stopped(machine(kernel="linear", max_time=0, warm_start=True), X, y)
    if machine is OneClassSVM:
        assert np.mean(model.predict(X) == 1) == pytest.approx(0.5, abs=0.1)
    else:
        sample = machine(kernel="linear").fit(X[:400], y[:400])
        assert model.score(X, y) > sample.score(X, y) - 0.03
    assert model.set_params(max_time=None).fit(X, y).fit_status_ == 0
