"""Scoring by cells of neighbouring support vectors, which skips the distant ones."""

import numpy as np
import pytest
from helpers.dirty import dirt, soiled
from helpers.machines import regions
from helpers.routes import named_routes
from helpers.strategies import edge_sizes, seeds
from hypothesis import given, settings
from hypothesis import strategies as st
from reference.kernels import TERMS, in_domain, kernel, one_vs_one_winners

from widemargin._core.runtime import recording_routes
from widemargin._kernel import expansion
from widemargin._kernel.expansion import Accuracy, Expansion, Machines
from widemargin._kernel.kernels import Kernel, survey_rows


@pytest.fixture(autouse=True, scope="module")
def _arrange_small_models():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(expansion, "_LEAST_ARRANGED", 100)
        yield


def random_model(rng, name, vectors, gamma, n_machines, size=1.0):
    coef = size * rng.normal(size=(n_machines, len(vectors)))
    coef *= rng.random(coef.shape) < (0.6 if n_machines > 1 else 1)
    support, machine = np.nonzero(coef.T)
    intercept = rng.normal(size=n_machines)
    machines = Machines.from_terms(machine, support, coef[machine, support], intercept)
    return Expansion(Kernel(name, gamma), vectors, machines), coef


@settings(max_examples=50)
@given(
    seeds,
    st.sampled_from(list(TERMS)),
    dirt,
    st.sampled_from([0.05, 1.0, 8.0]),
    st.sampled_from([2, 4]),
    st.sampled_from([1.0, 1e4]),
    edge_sizes(140),
)
def test_scores_and_labels_keep_their_accuracy(simd, seed, name, kinds, gamma, n_classes, size, n):
    rng = np.random.default_rng(seed)
    rows = in_domain(name, soiled(rng, regions(310 + n, 14, seed=seed)[0], kinds))
    vectors, X = rows[n:], rows[:n]
    model, coef = random_model(rng, name, vectors, gamma, n_classes * (n_classes - 1) // 2, size)
    products = (kernel(X, vectors, name, gamma, dtype=np.longdouble) @ coef.T).astype(float)
    intercept = model.machines.intercept
    intercept[:] = 1e-7 * size * rng.choice([-1, 1], size=len(coef)) - products[0]  # a near tie
    expected = products + intercept

    exact, rough = model.scores(X, 2), model.scores(X, 2, Accuracy(1e-3))
    assert (np.abs(exact - expected) <= 2e-12 * np.abs(coef).sum(axis=1)).all()
    assert (np.abs(rough - expected) <= 1e-3 * np.maximum(np.abs(expected), 1)).all()
    np.testing.assert_array_equal(
        model.winners(X, n_classes, 2), one_vs_one_winners(exact, n_classes)
    )
    for part in (slice(-1, None), slice(None, None, 3)):
        np.testing.assert_array_equal(model.scores(X[part], 1), exact[part])
        np.testing.assert_array_equal(model.scores(X[part], 1, Accuracy(1e-3)), rough[part])


@pytest.mark.parametrize(("gamma", "skips"), [(0.05, False), (20.0, True)])
@pytest.mark.parametrize("name", TERMS)
def test_only_a_narrow_kernel_skips_cells(simd, name, gamma, skips):
    X = in_domain(name, regions(1200)[0])
    model, _ = random_model(np.random.default_rng(0), name, X[:1000], gamma, 1)
    with recording_routes() as taken:
        model.scores(X[1000:], 2)
    assert "scored cell/near" in taken
    assert (taken >= named_routes("scored cell")) == skips


@given(seeds, dirt, edge_sizes(700), st.booleans())
def test_an_arrangement_is_a_permutation(simd, seed, kinds, n, float32):
    X = soiled(np.random.default_rng(seed), regions(n, seed=seed)[0], kinds)
    if samples := survey_rows(X, "rbf", 1).encoded(Kernel("rbf"), float32, False):
        order = samples.arrangement(3)
        np.testing.assert_array_equal(np.sort(order), np.arange(n))
        np.testing.assert_array_equal(samples.arrangement(1), order)


def test_an_arrangement_brings_neighbours_together(simd):
    X = regions(4000)[0]
    samples = survey_rows(X, "rbf", 1).encoded(Kernel("rbf"), True, False)
    region = X[samples.arrangement(1), 3:].argmax(axis=1)
    assert np.count_nonzero(np.diff(region)) < 100  # 3,300 as they come


@pytest.mark.parametrize(
    ("gamma", "n_regions", "narrow", "mostly_constant"),
    [(0.05, 2, False, False), (0.05, 40, False, True), (5.0, 2, True, False)],
)
def test_locality_is_judged_from_the_rows(simd, gamma, n_regions, narrow, mostly_constant):
    survey = survey_rows(regions(500, n_regions)[0], "rbf", 1)
    found, constant_share = survey.encoded(Kernel("rbf", gamma), True, False).locality()
    assert (found, constant_share > 0.5) == (narrow, mostly_constant)
    assert survey_rows(survey.X, "poly", 1).encoded(Kernel("poly"), True, False).locality() is None
