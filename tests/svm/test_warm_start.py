"""Warm starts save work, and never change the optimum."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.machines import MACHINES, assert_certified, assert_identical, blobs, scores_of
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from widemargin import SVC, SVR, NuSVC, NuSVR, OneClassSVM, SequentialSVC, SequentialSVR


def separated(seed=0, n_samples=300, n_features=5, n_classes=3):
    """Classes that leave every machine a margin."""
    X, y = blobs(n_samples, n_features, n_classes, seed)
    X[:, 0] = X[:, 0] / 2 + 1.5 * y + 1
    return X, y


def assert_reaches_the_cold_optimum(model, X, y, weights=None):
    assert_certified(model.fit(X, y, weights), X, y, weights)
    cold = clone(model).fit(X, y, weights)
    np.testing.assert_allclose(model.objective_, cold.objective_, rtol=2e-3, atol=1e-3)
    return cold


@pytest.mark.parametrize("name", ["rbf", "linear"])
@pytest.mark.parametrize(
    ("machine", "change"),
    [
        *((each, {"C": C}) for each in (SVC, SVR, NuSVR, SequentialSVC) for C in (0.01, 1.1, 100)),
        *((each, {"epsilon": value}) for each in (SVR, SequentialSVR) for value in (0, 0.5)),
        *((each, {"nu": nu}) for each in (NuSVC, NuSVR, OneClassSVM) for nu in (0.4, 0.7)),
        *((each, {"tol": 1e-7}) for each in MACHINES),
        (SVC, {"kernel": "poly"}),
        (SVC, {"multi_class": "ovr"}),
        (SVC, {"multi_class": "tree"}),
        (SVC, {"probability": True}),
        (SequentialSVC, {"bias_scale": 5}),
    ],
)
def test_changed_parameters(machine, change, name):
    X, y = separated()
    model = machine(kernel=name, warm_start=True).fit(X, y)
    assert_reaches_the_cold_optimum(model.set_params(**change), X, y)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_an_unchanged_fit_has_little_left_to_do(machine, container):
    X, y = separated(n_samples=600)
    model = machine(warm_start=True).fit(container(X), y)
    cold = assert_reaches_the_cold_optimum(model, container(X), y)
    assert np.sum(model.n_iter_) < np.sum(cold.n_iter_) / 5
    assert_identical(model.set_params(warm_start=False).fit(container(X), y), cold)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("name", ["rbf", "linear"])
@pytest.mark.parametrize(
    "change",
    [{"seed": 1}, {"n_samples": 200}, {"n_features": 9}, {"n_classes": 2}, {"n_classes": 4}],
)
def test_changed_data(machine, name, change):
    model = machine(kernel=name, warm_start=True).fit(*separated())
    X, y = separated(**change)
    assert_reaches_the_cold_optimum(model, X, y)
    assert_reaches_the_cold_optimum(model, X, y, (np.arange(len(y)) % 4) / 2)
    assert_reaches_the_cold_optimum(model, X, y, y != 1 if y.max() > 1 else None)
    assert_reaches_the_cold_optimum(model, X, y.max() - y)


@pytest.mark.parametrize("machine", [SVC, SVR, SequentialSVC])
@pytest.mark.parametrize("name", ["rbf", "linear"])
@pytest.mark.parametrize("C", [1.0, np.inf])
def test_a_diverged_hard_margin_is_no_start(machine, name, C):
    X, y = blobs(150, 2, 2)
    X[75:], y[75:] = X[:75], 1 - y[:75]
    with pytest.warns(ConvergenceWarning):
        model = machine(kernel=name, C=np.inf, warm_start=True).fit(X, y)
    assert_reaches_the_cold_optimum(model.set_params(C=C), X / 50 + y[:, None], y)


@pytest.mark.parametrize("machine", [SVC, SequentialSVC])
@pytest.mark.parametrize("n_samples", [60, 300])
def test_a_start_of_the_wrong_magnitude(machine, n_samples):
    X, y = blobs(n_samples, 3, 2)
    X[:, 0] = X[:, 0] / 10 + 2 * y - 1
    model = machine(kernel="poly", degree=1, gamma=1, C=np.inf, warm_start=True)
    model.set_params(**{"bias_scale": 0} if machine is SequentialSVC else {}).fit(1e-7 * X, y)
    assert_reaches_the_cold_optimum(model, X, y)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("name", ["rbf", "linear"])
def test_resuming_after_max_iter(machine, name):
    X, y = separated()
    n_steps = np.max(machine(kernel=name).fit(X, y).n_iter_)
    model = machine(kernel=name, warm_start=True, max_iter=n_steps // 2 + 1)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model.fit(X, y)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        assert any(model.fit(X, y).fit_status_ == 0 for _ in range(12))
    assert_certified(model, X, y)


@pytest.mark.parametrize("machine", MACHINES)
def test_resuming_after_max_time(machine):
    X, y = separated()
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = machine(warm_start=True, max_time=0).fit(X, y)
    assert_reaches_the_cold_optimum(model.set_params(max_time=None), X, y)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_resumed_sweeps_continue_where_they_stopped():
    X, y = separated()
    model = SequentialSVC(learning_rate=0.3, max_iter=3, warm_start=True).fit(X, y).fit(X, y)
    expected = SequentialSVC(learning_rate=0.3, max_iter=6).fit(X, y)
    np.testing.assert_allclose(scores_of(model, X), scores_of(expected, X), atol=1e-10)


@pytest.mark.parametrize(
    "options", [{"kernel": "sigmoid"}, {"kernel": "poly", "coef0": -1}], ids=str
)
def test_an_indefinite_kernel_resumes_only_a_fit_that_was_cut_short(options):
    X, y = blobs(300, 5, 2)
    cold, model = SVC(C=10, **options).fit(X, y), SVC(C=0.1, warm_start=True, **options).fit(X, y)
    np.testing.assert_array_equal(model.set_params(C=10).fit(X, y).dual_coef_, cold.dual_coef_)
    with pytest.warns(ConvergenceWarning):
        model.set_params(max_iter=int(cold.n_iter_[0]) - 5).fit(X, y)
    assert model.set_params(max_iter=-1).fit(X, y).n_iter_ < cold.n_iter_
    with pytest.warns(ConvergenceWarning):
        model = SVC(C=10, max_iter=30, warm_start=True).fit(X, y)
    model.set_params(max_iter=-1, **options).fit(X, y)
    np.testing.assert_array_equal(model.dual_coef_, cold.dual_coef_)


@pytest.mark.filterwarnings("ignore:epsilon")
@pytest.mark.parametrize("n_rows", [150, 400])
@pytest.mark.parametrize("seed", range(4))
def test_a_start_leaves_no_trace_once_all_targets_lie_in_the_tube(n_rows, seed):
    X = np.random.default_rng(seed).normal(size=(n_rows, 5))
    y = X[:, 0] / 100
    model = SVR(warm_start=True).fit(X, 100 * y).fit(X, y)
    np.testing.assert_allclose(model.predict(X), (y.min() + y.max()) / 2, atol=1e-6)
