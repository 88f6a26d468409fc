"""The kernels that LIBSVM lacks, in every estimator that takes a kernel."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from helpers import reduced
from helpers.dirty_fits import FURTHER_KERNELS, Case
from helpers.machines import MACHINES, assert_certified, assert_identical, regions, scores_of
from helpers.strategies import seeds
from hypothesis import given, settings
from reference.kernels import kernel, scale_gamma
from sklearn.base import clone
from sklearn.utils import get_tags

import widemargin as wm
from widemargin._core.runtime import recording_routes

each_kernel = pytest.mark.parametrize("name", FURTHER_KERNELS)
each_layout = pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])


def counts(n_rows, width=30):
    """Sparse counts, of which the first row is empty, and three noisy classes."""
    rng = np.random.default_rng(0)
    X = rng.poisson(0.2, size=(n_rows, width)) * (np.arange(n_rows) > 0)[:, None]
    signal = X @ rng.normal(size=width) + rng.normal(size=n_rows)
    return X.astype(np.float64), signal.argsort().argsort() * 3 // n_rows


@each_kernel
@settings(max_examples=6)
@given(seed=seeds)
def test_a_fit_on_dirty_data_is_certified_or_warns_or_names_an_overflow(simd, name, seed):
    assert Case.of_seed(seed, name).run() in ("certified", "warned", "overflow", "refused")


@each_kernel
@each_layout
def test_every_kernel_machine_is_certified(name, layout):
    X, y = counts(300)
    for machine in MACHINES:
        assert_certified(machine(kernel=name).fit(layout(X), y), X, y)


@each_kernel
@each_layout
def test_the_reduced_machines_are_certified(name, layout):
    X, y = counts(400)
    for machine in (wm.ReducedSVC, wm.ReducedSVR):
        model = machine(kernel=name, n_basis=40, random_state=0).fit(layout(X), y)
        reduced.assert_certified(model, X, y)
        assert model._kernel[1] == pytest.approx(scale_gamma(X, None, name))
        expected = kernel(X, model.basis_, *model._kernel) @ model.dual_coef_.T + model.intercept_
        np.testing.assert_allclose(scores_of(model, layout(X)), expected.squeeze(), atol=1e-9)


@each_kernel
@each_layout
def test_a_twin_machine_is_the_linear_one_on_its_kernel_values(name, layout):
    X, y = counts(150)
    model = wm.TwinSVC(kernel=name, n_basis=30, tol=1e-8).fit(layout(X), y > 0)
    values = kernel(X, X[model.basis_], name, scale_gamma(X, None, name))
    expected = wm.TwinSVC(tol=1e-8).fit(values, y > 0).decision_function(values)
    np.testing.assert_allclose(model.decision_function(layout(X)), expected, atol=1e-6)


@each_kernel
def test_threads_and_storage_change_nothing(name, tmp_path):
    X, y = counts(900)
    model = wm.SVC(kernel=name, n_jobs=1).fit(X, y)
    assert_identical(model, clone(model).set_params(n_jobs=3).fit(X, y))
    wm.save(model, tmp_path / "model")
    for copy in (wm.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.decision_function(X), model.decision_function(X))


@pytest.mark.parametrize(
    ("dtype", "noise", "level", "as_bits"),
    [
        ("f4", 6e-8, 1e3, True),
        ("f8", 3e-16, 1e9, True),
        ("f4", 1e-7, 1e13, False),
        ("f8", 3e-16, 1e30, False),
    ],
)
def test_chi2_tells_apart_large_values_that_are_nearly_one_level(
    simd, dtype, noise, level, as_bits
):
    rng = np.random.default_rng(0)
    bits, y = (rng.random((10, 60)) < 0.5).repeat(30, axis=0), rng.integers(2, size=300)
    X = (bits * level * (1 - noise * rng.random(bits.shape))).astype(dtype)
    with recording_routes() as taken:
        model = wm.SVC(kernel="chi2", gamma=1, C=10).fit(X, y)
    assert ("levels/as bits" in taken) == (as_bits and simd != "baseline")
    assert_certified(model, X.astype(float), y)
    np.testing.assert_array_equal(model.predict(X), model.decision_function(X.astype(float)) > 0)


@pytest.mark.parametrize("name", ["tanimoto", "laplacian", "chi2", "rbf"])
def test_a_model_of_fingerprints_also_scores_counts(simd, name):
    X, y = counts(400, 200)
    bits = X > 0
    with recording_routes() as taken:
        model = wm.SVC(kernel=name).fit(bits, y > 0)
    assert ("levels/as bits" in taken) == (simd != "baseline")
    assert_certified(model, bits, y > 0)
    queries = np.vstack([bits[:30], X[:30]])
    expected = kernel(queries, model.support_vectors_, *model._kernel) @ model.dual_coef_[0]
    np.testing.assert_allclose(
        model.decision_function(queries) - model.intercept_, expected, atol=1e-11
    )


def test_a_narrow_laplacian_fit_skips_distant_cells(simd):
    X, y = regions(2200)
    with recording_routes() as taken:
        model = wm.SVC(kernel="laplacian", gamma=6.0).fit(X, y)
    assert "cells/skipped by boxes" in taken
    assert_certified(model, X, y)


@each_layout
@pytest.mark.parametrize("gamma", ["scale", 1.0])
@pytest.mark.parametrize("machine", [wm.SVC, wm.ReducedSVC, wm.TwinSVC])
def test_chi2_refuses_negative_values(machine, gamma, layout):
    X, y = counts(60)
    model, spoilt = machine(kernel="chi2", gamma=gamma).fit(layout(X), y), X.copy()
    assert get_tags(model).input_tags.positive_only
    spoilt[41, 7] = -1e-9
    for rows in (layout(spoilt), layout(-X)):
        with pytest.raises(ValueError, match="Negative values"):
            model.predict(rows)
        with pytest.raises(ValueError, match="Negative values"):
            clone(model).fit(rows, y)


@each_kernel
def test_the_exports_say_that_they_lack_the_kernel(name, tmp_path):
    model = wm.SVC(kernel=name).fit(*counts(40))
    with pytest.raises(ValueError, match=f"LIBSVM.* has no {name} kernel"):
        wm.io.write_libsvm_model(model, tmp_path / "model")
    with pytest.raises(ValueError, match=f"scikit-learn has no {name} kernel"):
        wm.io.to_sklearn(model)
    assert not list(tmp_path.iterdir())
