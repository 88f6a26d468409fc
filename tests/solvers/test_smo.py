"""The solver's routes: partial working sets, shrinking, the cache, mirroring and Newton steps.

A small `cache_size` makes working sets small, so that quick problems take the routes of large ones.
"""

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.machines import MACHINES, assert_certified, assert_identical, blobs
from helpers.strategies import seeds
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import scale

from widemargin import SVC, SVR, NuSVC, NuSVR, OneClassSVM, SequentialSVR
from widemargin._core.runtime import recording_routes


def draw_data(seed, form, n_samples, n_classes):
    X, y = blobs(n_samples, {"narrow": 4, "duplicates": 3}.get(form, 130), n_classes, seed)
    if form in ("grid", "duplicates"):
        X = np.clip(np.rint(X), -2, 2) + 2
    return (sp.csr_array(X * (X > 1)) if form == "sparse" else X), y


@settings(max_examples=25)
@given(
    seeds,
    st.sampled_from(MACHINES),
    st.sampled_from(["narrow", "wide", "grid", "sparse", "duplicates"]),
    st.integers(2, 4),
    st.sampled_from([0.01, 0.6, 1024]),
    st.sampled_from([1e-3, 1e-7]),
    st.booleans(),
)
def test_every_route_is_certified_and_repeats(
    simd, seed, machine, form, n_classes, cache_size, tol, shrinking
):
    X, y = draw_data(seed, form, 500, n_classes)
    model = machine(cache_size=cache_size, tol=tol, shrinking=shrinking, n_jobs=1)
    if "nu" in model.get_params():
        model.set_params(nu=0.85)
    assert_certified(model.fit(X, y), X, y)
    threaded = clone(model).set_params(n_jobs=3).fit(X, y)
    np.testing.assert_array_equal(threaded.support_, model.support_)
    np.testing.assert_array_equal(threaded.intercept_, model.intercept_)
    np.testing.assert_array_equal(threaded.objective_, model.objective_)


@pytest.mark.parametrize("multi_class", ["ovo", "ovr"])
def test_blocks_between_sparse_classes_are_mirrored(simd, multi_class):
    X, y = blobs(750, 400, 3)
    X = sp.csr_array(X * (X > 1))
    with recording_routes() as taken:
        model = SVC(multi_class=multi_class).fit(X, y)
    assert "mirrored submatrix/by groups" in taken
    assert_certified(model, X, y)


def test_violators_drawn_by_several_threads_are_the_same():
    X, y = blobs(10000, 3, 2, spread=0.5)
    first, *others = (SVC(n_jobs=n_jobs).fit(X, y) for n_jobs in (1, 2, 7))
    assert first.kkt_violation_ <= first.tol
    for other in others:
        np.testing.assert_array_equal(other.dual_coef_, first.dual_coef_)


@pytest.mark.parametrize("machine", [SVC, SVR])
def test_newton_steps_finish_a_nearly_singular_problem(simd, machine):
    X, y = blobs(300, 3, 2)
    model = machine(gamma=1e-3, C=1e6).fit(X, y)
    assert_certified(model, X, y)
    assert np.max(model.n_iter_) < 300_000  # pair steps alone take millions


@pytest.mark.parametrize("model", [SVR(C=100), NuSVR(C=100), SequentialSVR(C=100), SVC(C=1e4)])
def test_momentum_lowers_the_objective_and_keeps_the_constraints(simd, model):
    X, y = blobs(600, 4, 2)
    with recording_routes() as taken:
        assert_certified(whole := clone(model).fit(X, y), X, y)
    assert "solver/momentum" in taken
    objectives = []
    for max_iter in range(100, 2500, 200):  # periods are 80 steps long
        with pytest.warns(ConvergenceWarning, match="max_iter"):
            stopped = clone(model).set_params(max_iter=max_iter).fit(X, y)
        assert np.abs(stopped.dual_coef_).max() <= model.C
        assert isinstance(model, SequentialSVR) or abs(stopped.dual_coef_.sum()) < 1e-11 * model.C
        objectives.append(np.sum(stopped.objective_))
    optimum = np.sum(whole.objective_)
    assert np.diff([*objectives, optimum]).max() < 1e-3 * abs(optimum)  # float32's error


@pytest.mark.parametrize("machine", [SVC, SVR])
@pytest.mark.parametrize("gamma", [0.02, 0.5])
def test_standardised_counts_are_certified_and_repeat(simd, machine, gamma):
    X, y = blobs(2100, 40, 2)
    X = scale(X * (X > 1))
    with recording_routes() as taken:
        model = machine(gamma=gamma, n_jobs=1).fit(X, y)
    assert "zeros/masked" in taken
    assert_certified(model, X, y)
    assert_identical(clone(model).set_params(n_jobs=3).fit(X, y), model)
    np.testing.assert_array_equal(model.predict(X[:3]), model.predict(X)[:3])


@pytest.mark.parametrize("kernel", ["rbf", "laplacian", "cosine", "tanimoto"])
def test_sparse_residuals_are_updated_from_few_rows_and_from_many(simd, kernel):
    X, y = blobs(2300, 30, 2)
    X = sp.csr_array(np.pad(X * (X > 1), [(0, 0), (0, 100)]))  # too wide to be made dense
    with recording_routes() as taken:
        model = SVC(kernel=kernel, n_jobs=1).fit(X, y)
    assert "sparse sums/transposed" in taken
    assert_certified(model, X, y)
    assert_identical(clone(model).set_params(n_jobs=3).fit(X, y), model)


def test_heavy_duplicates_do_not_hide_float32_errors(simd):
    """The errors of identical rows add up, where those of distinct ones cancel."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(12, 5))[rng.integers(0, 12, size=1500)]
    y = rng.random(1500) < 0.5
    assert_certified(SVC(C=3000).fit(X, y), X, y)


def test_a_nu_with_next_to_no_margin_ends_with_a_warning():
    X, y = blobs(3000, 4, 2, spread=2.0)
    with pytest.warns(ConvergenceWarning, match="nu"):
        model = NuSVC(nu=0.1).fit(X, y)
    assert model.n_iter_[0] < 1_000_000


@pytest.mark.parametrize("machine", [NuSVC, OneClassSVM])
def test_a_start_past_the_deadline_is_measured_on_a_sample(machine):
    X, y = blobs(6000, 4, 2, spread=0.5)
    with recording_routes() as taken, pytest.warns(ConvergenceWarning, match="max_time"):
        model = machine(max_time=1e-9).fit(X, y)
    assert "deadline/estimated start" in taken
    assert 0 < np.max(model.kkt_violation_) < np.inf
    right = np.mean(model.predict(X) == (y if machine is NuSVC else 1))
    assert right > 0.8 if machine is NuSVC else right == pytest.approx(1 - model.nu, abs=0.05)
    assert_certified(model.set_params(max_time=None, warm_start=True).fit(X, y), X, y)


def test_a_start_computed_in_passes_is_certified_and_repeats():
    X, y = blobs(3000, 800, 2)
    first, second = (OneClassSVM(nu=0.9, max_time=1e6, n_jobs=n).fit(X) for n in (1, 3))
    assert_certified(first, X, y)
    np.testing.assert_array_equal(first.dual_coef_, second.dual_coef_)
