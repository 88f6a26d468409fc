"""Narrow kernels: local working sets, and residuals that are updated by cells."""

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.dirty import dirt, soiled
from helpers.machines import MACHINES, assert_certified, assert_identical, blobs, regions
from helpers.routes import named_routes
from helpers.strategies import seeds
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from widemargin import SVC, SVR, NuSVC
from widemargin._core.runtime import Fault, recording_routes
from widemargin._solvers import smo


@pytest.fixture(autouse=True, scope="module")
def _small_problems_are_large():
    """Quick problems take the routes of large ones."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(smo, "_LARGE_PROBLEM", 500)
        patch.setattr(smo, "_MOST_MEMBERS", 128)
        yield


@settings(max_examples=14)
@given(
    seeds,
    st.sampled_from(MACHINES),
    dirt,
    st.sampled_from([0.3, 3.0]),
    st.sampled_from([3, 30]),
    st.sampled_from([1e-3, 1e-7]),
)
def test_fits_are_certified_and_repeat(simd, seed, machine, kinds, gamma, width, tol):
    X, y = regions(600, width, seed=seed)
    X = soiled(np.random.default_rng(seed), X, kinds, np.float32).astype(float)
    model = machine(gamma=gamma, tol=tol, n_jobs=1)
    if "nu" in model.get_params():
        model.set_params(nu=0.99 if kinds else 0.7)
    assert_certified(model.fit(X, y), X, y)
    with Fault("thread", 0, 0):
        assert_identical(clone(model).set_params(n_jobs=3).fit(X, y), model)


def test_every_route_is_taken():
    with recording_routes() as taken:
        X, y = regions(1500, 24)
        assert_certified(SVC(gamma=3, C=10).fit(X, y), X, y)
        for seed in range(4):  # only some have sets that overshoot together
            X, y = blobs(1500, 8, 2, seed)
            assert_certified(SVR(gamma=0.15, C=100).fit(X, y), X, y)
        assert_certified(SVC(gamma=1000, C=10).fit(X, y), X, y)
    assert taken >= named_routes("cells", "local sets")


@pytest.mark.parametrize("model", [SVC(gamma=1000, C=10), NuSVC(gamma=1000)])
def test_a_diagonal_kernel_matrix_takes_sampled_rounds(model):
    X, y = blobs(1500, 8, 2)
    with recording_routes() as taken:
        assert_certified(clone(model).fit(X, y), X, y)
    assert {route for route in taken if route.startswith("local")} == {"local sets/no neighbours"}


def test_a_wide_kernel_skips_nothing():
    X, y = regions(1000)
    with recording_routes() as taken:
        assert_certified(SVC().fit(X, y), X, y)
    assert {route for route in taken if route.startswith(("cells", "local"))} <= {
        "cells/sums",
        "local sets/one",
    }
    assert "cells/sums" in taken


@pytest.mark.parametrize("form", ["sparse", "cached", "quantised"])
def test_local_sets_need_no_cells(form):
    X, y = regions(700, 20)
    X = {
        "sparse": sp.csr_array(X),
        "cached": X @ np.random.default_rng(0).normal(size=(23, 100)) / 10,
        "quantised": np.rint(4 * np.clip(X, -3, 3)) / 4,
    }[form]
    with recording_routes() as taken:
        assert_certified(SVC(gamma=2, C=10).fit(X, y), X, y)
    assert "local sets/several" in taken


def test_several_sets_share_max_iter():
    X, y = regions(1500, 24)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = SVC(gamma=3, C=10, max_iter=2500).fit(X, y)
    assert model.n_iter_[0] == 2500


def test_a_warm_start_after_skipping_is_certified():
    X, y = regions(1000, 4)
    model = SVC(gamma=3, tol=0.5, warm_start=True, probability=True).fit(X, y)
    assert_certified(model.set_params(tol=1e-8, C=3).fit(X, y), X, y)
