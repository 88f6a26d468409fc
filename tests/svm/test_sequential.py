"""The sequential machines: the paper's sweeps at a numeric rate, and their optimum at "auto"."""

import re

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.machines import assert_certified, blobs, gram_of, scores_of
from helpers.strategies import seeds
from hypothesis import given, settings
from hypothesis import strategies as st
from reference.certificate import machine_coefficients
from reference.sequential import classification_sweeps, regression_sweeps
from sklearn.exceptions import ConvergenceWarning

from widemargin import SequentialSVC, SequentialSVR

RATE_LIMITS = {SequentialSVC: 2, SequentialSVR: 1}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("machine", RATE_LIMITS)
@settings(max_examples=20)
@given(
    seed=seeds,
    n_samples=st.sampled_from([9, 47, 48, 49, 143, 144, 145, 300]),
    name=st.sampled_from(["rbf", "linear", "poly", "sigmoid"]),
    form=st.sampled_from(["dense", "sparse", "precomputed"]),
    bias_scale=st.sampled_from([1.0, 0.0, 2.5]),
    share=st.floats(0.05, 0.99),
    weighted=st.booleans(),
)
def test_sweeps_match_the_reference_one_by_one(
    simd, machine, seed, n_samples, name, form, bias_scale, share, weighted
):
    X, y = blobs(n_samples, 7, 2, seed)
    X[np.abs(X) < (1.3 if form == "sparse" else 0)] = 0
    weights = np.random.default_rng(seed).choice([0, 0.5, 2] if weighted else [1], n_samples)
    weights[np.unique(y, return_index=True)[1]] = 1
    model = machine(C=0.7, kernel=name, gamma=0.1, coef0=0.5, bias_scale=bias_scale, tol=1e-13)
    gram = gram_of(model, X, X)
    rate = share * RATE_LIMITS[machine] / (gram.diagonal().max() + bias_scale**2)
    if machine is SequentialSVC:
        sweeps = classification_sweeps(gram, 2 * y - 1, 0.7 * weights, bias_scale, rate)
    else:
        y = y + X[:, 0]
        sweeps = regression_sweeps(gram, y, 0.7 * weights, bias_scale, rate, model.epsilon)
    model.set_params(learning_rate=rate, kernel=form if form == "precomputed" else name)
    given_X = {"dense": X, "sparse": sp.csr_array(X), "precomputed": gram}[form]
    for n_sweeps, expected in zip(range(1, 5), sweeps, strict=False):
        model.set_params(max_iter=n_sweeps).fit(given_X, y, weights)
        found = np.zeros(n_samples)
        found[model.support_] = machine_coefficients(model)[0]
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-9)
        np.testing.assert_allclose(model.intercept_, bias_scale**2 * expected.sum(), atol=1e-9)
        assert model.n_iter_ == n_sweeps or model.kkt_violation_ < 1e-12


@pytest.mark.parametrize("machine", RATE_LIMITS)
@pytest.mark.parametrize("n_classes", [2, 3])
def test_sweeps_and_auto_reach_one_optimum(machine, n_classes):
    X, y = blobs(160, 5, n_classes)
    swept = machine(learning_rate=0.45, tol=1e-6).fit(X, y)
    auto = machine(tol=1e-6).fit(X, y)
    assert_certified(swept, X, y)
    np.testing.assert_allclose(swept.objective_, auto.objective_, rtol=1e-8)
    np.testing.assert_allclose(scores_of(swept, X), scores_of(auto, X), atol=1e-4)


@pytest.mark.parametrize("machine", RATE_LIMITS)
@pytest.mark.parametrize("share", [-0.1, 0, 1, 3])
def test_a_rate_out_of_range_is_told_the_bound(machine, share):
    X, y = blobs(30)
    bound = RATE_LIMITS[machine] / ((X**2).sum(axis=1).max() + 4)
    model = machine(kernel="linear", bias_scale=2, learning_rate=share * bound * (1 + 1e-12))
    with pytest.raises(ValueError, match=re.escape(f"learning_rate must lie in (0, {bound:.6g})")):
        model.fit(X, y)


@pytest.mark.parametrize("machine", RATE_LIMITS)
def test_a_tiny_rate_is_not_taken_for_convergence(machine):
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = machine(learning_rate=1e-9, max_iter=20).fit(*blobs(30, n_classes=2))
    assert model.kkt_violation_ > 0.8
