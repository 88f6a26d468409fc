"""The survey of samples, and the scores and votes of machines over shared support vectors."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
import scipy.stats
from helpers.strategies import dtypes, edge_sizes, in_layout, layouts, random_values, seeds
from hypothesis import given
from hypothesis import strategies as st
from reference.kernels import NAMES, TERMS, in_domain, kernel, one_vs_one_winners, scale_gamma

from widemargin import kernel_matrix
from widemargin._checks.data import check_matrix
from widemargin._checks.sparse import compressed_rows
from widemargin._core.kernel import KERNEL_NAMES
from widemargin._core.runtime import recording_routes
from widemargin._kernel import kernels
from widemargin._kernel.expansion import Accuracy, Expansion, Machines
from widemargin._kernel.kernels import Kernel, resolve_gamma, survey_rows

names = st.sampled_from(NAMES)
forms = st.sampled_from(["dense", "grid", "sparse"])


@given(seeds, edge_sizes(130, 2), edge_sizes(70), dtypes, layouts)
def test_the_survey_gives_the_weighted_mean_variance_and_norms(simd, seed, n, width, dtype, layout):
    rng = np.random.default_rng(seed)
    X = check_matrix(in_layout(random_values(rng, (n, width), dtype), layout))
    order, weights = rng.permutation(n)[1:], rng.uniform(0.1, 3, size=n - 1)
    survey, rows = survey_rows(X, "rbf", 2, order, weights), X[order].astype(float)
    centre, sample = (
        np.average(rows, axis=0, weights=weights),
        rows[np.arange(1, 24, 2) * len(rows) // 24],
    )
    for half in (sample[0::2], sample[1::2]):
        centre = np.clip(centre, half.min(axis=0), half.max(axis=0))
    commonest, counts = scipy.stats.mode(sample)
    if width >= 24 and counts[counts > 6].sum() >= 0.6 * sample.size:
        centre = np.where(counts > 6, commonest, centre)
    np.testing.assert_allclose(survey.centre, centre, atol=1e-11)
    np.testing.assert_allclose(survey.norms, ((rows - centre) ** 2).sum(axis=1), atol=1e-8)
    if np.ptp(rows):
        np.testing.assert_allclose(
            resolve_gamma("scale", "rbf", survey), scale_gamma(rows, weights)
        )


@pytest.mark.parametrize("layout", [np.asarray, compressed_rows])
@pytest.mark.parametrize("name", TERMS)
def test_the_scale_of_each_distance_cancels_that_of_the_data(name, layout):
    rng = np.random.default_rng(0)
    X, weights = rng.poisson(0.5, size=(30, 9)).astype(float), rng.uniform(0.1, 3, size=30)
    gamma = resolve_gamma("scale", name, survey_rows(layout(X), name, 1, None, weights))
    np.testing.assert_allclose(gamma, scale_gamma(X, weights, name))
    larger = resolve_gamma("scale", name, survey_rows(layout(7 * X), name, 1, None, weights))
    np.testing.assert_allclose(kernel(7 * X, 7 * X, name, larger), kernel(X, X, name, gamma))
    assert resolve_gamma("scale", name, survey_rows(layout(0 * X), name, 1)) == 1


def draw_rows(rng, n, form, name="rbf"):
    if form == "grid":
        return rng.integers(0, 17, size=(n, 12)) / 16
    rows = in_domain(name, rng.normal(size=(n, 12)))
    return rows if form == "dense" else compressed_rows(sp.csr_array(rows * (rows > 1)))


def draw_model(rng, name, form, n_support, n_machines, size=1.0):
    vectors, chosen = draw_rows(rng, n_support, form, name), Kernel(name, 0.1, 3, 0.2)
    coef = size * rng.normal(size=(n_machines, n_support))
    coef *= rng.random(coef.shape) < (0.4 if n_machines > 1 else 1)
    intercept, (support, machine) = rng.normal(size=n_machines), np.nonzero(coef.T)
    machines = Machines.from_terms(machine, support, coef[machine, support], intercept)
    return Expansion(
        chosen, vectors, machines
    ), lambda X: kernel(X, vectors, *chosen) @ coef.T + intercept


@given(seeds, names, forms, forms, edge_sizes(260), edge_sizes(130), st.sampled_from([1, 3, 10]))
def test_scores(simd, seed, name, form, query_form, n_support, n_queries, n_machines):
    rng = np.random.default_rng(seed)
    expansion, exact = draw_model(rng, name, form, n_support, n_machines)
    X = draw_rows(rng, n_queries, query_form, name)
    if query_form == "grid":
        X[::3] += 0.01  # a batch may lie only partly on the grid
    scores = expansion.scores(X, 2)
    np.testing.assert_allclose(scores, exact(X), rtol=0, atol=2e-12)
    np.testing.assert_array_equal(
        expansion.scores(check_matrix(X[-1:], sparse=True), 1), scores[-1:]
    )


@given(seeds, names, forms, st.sampled_from([1e-2, 1.0, 1e5]), st.sampled_from([1e-3, 1e-6]))
def test_float32_is_used_only_within_its_tolerance(simd, seed, name, form, size, tol):
    rng = np.random.default_rng(seed)
    expansion, exact = draw_model(rng, name, form, 100, 3, size)
    X = draw_rows(rng, 70, form, name)
    expected = exact(X)
    assert (
        np.abs(expansion.scores(X, 2, Accuracy(tol)) - expected)
        <= tol * np.maximum(np.abs(expected), 1)
    ).all()


@given(seeds, names, forms, st.integers(2, 6), edge_sizes(130))
def test_votes_are_those_of_the_exact_scores(simd, seed, name, form, n_classes, n_queries):
    rng = np.random.default_rng(seed)
    expansion, exact = draw_model(rng, name, form, 90, n_classes * (n_classes - 1) // 2)
    X = draw_rows(rng, n_queries, form, name)
    # Put the first query nearer to every boundary than float32 can tell.
    intercept = expansion.machines.intercept
    intercept += 1e-10 * rng.choice([-1, 1], size=len(intercept)) - exact(X)[0]
    expected = one_vs_one_winners(exact(X), n_classes)
    np.testing.assert_array_equal(expansion.winners(X, n_classes, 2), expected)


@given(seeds, forms, st.sampled_from([1.0, 10.0, 100.0]), st.sampled_from([3, 30, 3000]))
def test_measured_float32_errors_hold_for_repeated_vectors(simd, seed, form, size, n_distinct):
    rng = np.random.default_rng(seed)
    chosen, which = Kernel("rbf", 0.1), rng.integers(0, n_distinct, size=3000)
    vectors, X = draw_rows(rng, n_distinct, form)[which], draw_rows(rng, 60, form)
    coef, each = size * rng.choice([-1.0, 1.0], size=n_distinct)[which], np.arange(3000)
    expansion = Expansion(chosen, vectors, Machines.from_terms(0 * each, each, coef, np.zeros(1)))
    expected = kernel(X, vectors, *chosen) @ coef
    error = np.abs(expansion.scores(X, 2, Accuracy(1e-3))[:, 0] - expected)
    assert (error <= 1e-3 * np.maximum(np.abs(expected), 1)).all()


@pytest.mark.parametrize("use", ["scores", "winners", "rows", "columns"])
def test_dense_rows_meet_sparse_ones_in_bounded_memory(use, monkeypatch):
    rng, each = np.random.default_rng(0), np.arange(20)
    vectors = sp.csr_array(rng.random((20, 2000)) * (rng.random((20, 2000)) < 0.01))
    machines = Machines.from_terms(0 * each, each, rng.normal(size=20), np.zeros(1))
    expansion, X = Expansion(Kernel("rbf", 1e-3), vectors, machines), rng.random((200, 2000))
    call = {
        "scores": lambda: expansion.scores(X, 2),
        "winners": lambda: expansion.winners(X, 2, 2),
        "rows": lambda: kernel_matrix(X, vectors),
        "columns": lambda: kernel_matrix(vectors, X),
    }[use]
    expected = call()
    monkeypatch.setattr(kernels, "_BLOCK_VALUES", 1 << 14)
    tracemalloc.start()
    with recording_routes() as taken:
        found = call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "dense against sparse/in blocks" in taken
    assert peak < X.nbytes / 2
    np.testing.assert_array_equal(found, expected)
    X[150, 3] = np.nan
    with pytest.raises(ValueError, match="Input Y" if use == "columns" else "sample 150"):
        call()


@pytest.mark.parametrize("name", KERNEL_NAMES)
def test_python_describes_each_kernel_as_the_core_computes_it(name):
    X = in_domain(name, np.random.default_rng(0).normal(size=(40, 3)))
    X[5], chosen = 0, Kernel(name, 0.7, 3, 0.2)
    gram = X @ X.T if chosen.is_precomputed else kernel_matrix(X, X.copy(), **as_arguments(chosen))
    survey = survey_rows(gram if chosen.is_precomputed else X, name, 1)
    np.testing.assert_allclose(chosen.diagonal(survey.norms), gram.diagonal())
    assert chosen.is_semidefinite == (np.linalg.eigvalsh(gram).min() > -1e-9)


def as_arguments(chosen):
    return {"kernel": chosen.name} | {name: getattr(chosen, name) for name in chosen.parameters}


def test_an_unknown_kernel_is_an_error():
    unknown, X = Kernel("laplace"), np.eye(3)
    for call in (
        lambda: unknown.diagonal(1.0),
        lambda: survey_rows(X, unknown.name, 1),
        lambda: survey_rows(X, "linear", 1).encoded(unknown, False, False),
    ):
        with pytest.raises(ValueError, match="Unknown kernel 'laplace'"):
            call()
