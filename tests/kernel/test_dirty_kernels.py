"""Kernel values, scores and labels on dirty data, against references in extended precision."""

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.dirty import dirt, soiled
from helpers.routes import named_routes
from helpers.strategies import edge_sizes, seeds
from hypothesis import given, settings
from hypothesis import strategies as st
from reference.kernels import (
    NAMES,
    TERMS,
    has_extreme_row,
    in_domain,
    kernel,
    one_vs_one_winners,
    rounding,
)

from widemargin import kernel_matrix
from widemargin._checks.data import check_matrix
from widemargin._core import runtime
from widemargin._kernel.expansion import Accuracy, Expansion, Machines
from widemargin._kernel.kernels import Kernel

names = st.sampled_from(["rbf", *NAMES])
gammas = st.sampled_from([1e-12, 1e-3, 0.05, 1.0])
floats = st.sampled_from([np.float64, np.float32])


def draw_rows(rng, n, width, kinds, dtype, sparse):
    X = rng.normal(size=(n, width))
    stored = rng.random(X.shape) < (0.1 if sparse else 1)
    stored[:, rng.integers(width, size=2)] = True
    return soiled(rng, X, kinds, dtype) * stored


def check_matrix_values(X, Y, chosen):
    """The values are right to rounding, or there is an error and they do overflow."""
    X, Y = (each if each is None else in_domain(chosen.name, each) for each in (X, Y))
    dtype, other = np.result_type(X.dtype, np.float32), X if Y is None else Y
    expected = kernel(X, other, *chosen, np.longdouble)
    options = dict(zip(("kernel", "gamma", "degree", "coef0"), chosen, strict=True))
    try:
        found = kernel_matrix(X, Y, **options)
    except ValueError as error:
        if chosen.name == "tanimoto":
            assert "Scale X" in str(error)
            assert has_extreme_row(X, other)
            return
        assert "overflows" in str(error)
        largest = max(np.abs(expected).max(), rounding(X, other, "linear").max() * 1e16)
        assert largest > np.finfo(dtype).max / 2
    else:
        assert (np.abs(found - expected) <= rounding(X, other, *chosen, dtype)).all()


@settings(max_examples=250)
@given(seeds, names, gammas, dirt, floats, edge_sizes(70, 5), st.integers(0, 5))
def test_kernel_matrices(simd, seed, name, gamma, kinds, dtype, width, form):
    rng = np.random.default_rng(seed)
    rows = draw_rows(rng, 100, width, kinds, dtype, sparse=form > 2)
    n_rows = rng.choice([1, 32, 33, 33])  # up to 32 rows take routes of their own
    X, Y = rows[:n_rows], rows[n_rows // 2 :]
    if form in (2, 5):  # only one side is dirty
        X = draw_rows(rng, n_rows, width, [], dtype, sparse=form > 2)
    if form > 2:
        X, Y = sp.csr_array(X), sp.csr_array(Y) if seed % 2 else Y
    pair = (X, Y) if seed % 3 else (Y, X)
    check_matrix_values(pair[0], pair[1] if form % 3 else None, Kernel(name, gamma, 3, 0.5))


@given(seeds, names, gammas, dirt, floats, st.sampled_from([24, 64, 65, 200, 256]))
def test_dense_rows_that_are_mostly_zero(simd, seed, name, gamma, kinds, dtype, width):
    rng = np.random.default_rng(seed)
    rows = draw_rows(rng, 100, width, kinds, dtype, sparse=True)
    rows[rng.integers(100)] = 1
    if seed % 2:  # as after standardising
        rows += rng.normal(size=width).astype(dtype)
    check_matrix_values(rows[:71], rows[20:] if seed % 3 else None, Kernel(name, gamma, 3, 0.5))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("share", "masked"), [(0.15, True), (0.7, False)])
def test_skipping_zeros_changes_no_bit(simd, dtype, share, masked):
    """Only a full panel skips zeros, so the first and the last of 65 columns differ in route."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(65, 70)) * (rng.random((65, 70)) < share) + rng.normal(size=70)
    rows[-1] = rows[0]
    with runtime.recording_routes() as taken:
        found = kernel_matrix(rows[:41].astype(dtype), rows.astype(dtype), gamma=0.01)
    assert ("zeros/masked" in taken) == masked
    np.testing.assert_array_equal(found[:, 0], found[:, -1])


@pytest.mark.parametrize("dtype", ["i4", "u4", "i8", "u8", "i2"])
@pytest.mark.parametrize("name", ["rbf", "laplacian", "chi2", "tanimoto", "poly"])
def test_an_integer_fill_at_the_limit_of_its_type(simd, dtype, name):
    X = np.random.default_rng(0).integers(0, 5, size=(40, 12)).astype(dtype)
    X[3, 4] = np.iinfo(dtype).max
    found, chosen = kernel_matrix(X, kernel=name, gamma=0.1), Kernel(name, 0.1)
    assert (np.abs(found - kernel(X, X, *chosen, np.longdouble)) <= rounding(X, X, *chosen)).all()


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize(("gamma", "on_grid"), [(0.1, True), (1e9, False)])
@pytest.mark.parametrize("name", ["rbf", "laplacian"])
def test_a_grid_serves_only_a_kernel_too_wide_to_see_its_error(simd, name, dtype, gamma, on_grid):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 2, size=(4, 12)).repeat(10, axis=0).astype(dtype)
    X += (X == 0) * np.finfo(dtype).eps * rng.random(X.shape).astype(dtype) / 2
    with runtime.recording_routes() as taken:
        check_matrix_values(X, None, Kernel(name, gamma))
    assert any("quantised" in route for route in taken) == (on_grid and simd != "baseline")


def test_a_kernel_without_width_is_one_for_any_distance():
    assert (kernel_matrix([[1e308, 0.0], [-1e308, 1.0]], gamma=0) == 1).all()


def draw_machines(rng, vectors, n_machines, size):
    """Coefficients that repeat along with their support vectors, so that errors can add up."""
    _, copy_of = np.unique(vectors.astype(np.float16), axis=0, return_inverse=True)
    coef = size * rng.choice([-1.0, 1.0], size=(n_machines, len(vectors)))[:, copy_of.ravel()]
    coef *= rng.random(coef.shape) < (0.4 if n_machines > 1 else 1)
    support, machine = np.nonzero(coef.T)
    return coef, Machines.from_terms(machine, support, coef[machine, support], np.zeros(n_machines))


def check_scores_and_labels(rng, chosen, vectors, X, n_classes, size, sparse):
    vectors, X = in_domain(chosen.name, vectors), in_domain(chosen.name, X)
    with np.errstate(over="ignore"):
        coef, machines = draw_machines(rng, vectors, n_classes * (n_classes - 1) // 2, size)
    values = kernel(X, vectors, *chosen, np.longdouble)
    if not max(np.abs(values).max(), rounding(X, vectors, "linear").max()) < 1e280:
        return
    sums = values @ coef.T
    allowed = (rounding(X, vectors, *chosen) + 1e-14 * np.abs(values)) @ np.abs(coef.T)
    # The first query lies nearer to every boundary than float32 can tell.
    machines.intercept[:] = 30 * allowed[0] * rng.choice([-1, 1], len(coef)) - sums[0]
    exact, allowed = sums + machines.intercept, allowed + 1e-15 * np.abs(machines.intercept)
    layout = (lambda rows: check_matrix(sp.csr_array(rows), sparse=True)) if sparse else np.asarray
    expansion, X = Expansion(chosen, layout(vectors.astype(np.float64)), machines), layout(X)

    assert (np.abs(expansion.scores(X, 2) - exact) <= allowed).all()
    rough, clear = expansion.scores(X, 2, Accuracy(1e-3)), np.abs(exact) > allowed
    assert (np.abs(rough - exact) <= np.maximum(1e-3 * np.maximum(np.abs(exact), 1), allowed)).all()
    assert (np.sign(rough) == np.sign(exact))[clear].all()
    right = expansion.winners(X, n_classes, 2) == one_vs_one_winners(exact, n_classes)
    assert right[clear.all(axis=1)].all()


@settings(max_examples=90)
@given(seeds, names, gammas, dirt, st.sampled_from([2, 2, 4]), st.sampled_from([0.1, 3, 100]))
def test_scores_and_labels(simd, seed, name, gamma, kinds, n_classes, size):
    rng, sparse = np.random.default_rng(seed), seed % 3 == 0
    rows = draw_rows(rng, 330, 24, kinds, np.float32, sparse)
    X = soiled(rng, rows[:40], ["fill value"] if seed % 5 == 0 else [], np.float32)
    chosen = Kernel(name, gamma, 3, 0.5)
    check_scores_and_labels(rng, chosen, rows[30:], X, n_classes, size, sparse)


def test_small_products_that_a_large_one_absorbs_do_not_change_a_label(simd):
    """In float32 each of them rounds the same way, so the error grows with the width itself."""
    rng = np.random.default_rng(0)
    vectors, X = np.full((2, 4000), 2.4e-4), np.full((20, 4000), 2.4e-4, dtype=np.float32)
    vectors[:, 0], vectors[1, 1:], X[:, 0] = 1, 0, 1
    machines = Machines.from_terms(np.zeros(2, int), np.arange(2), np.array([1.0, -1]), np.zeros(1))
    X[:, 1:] *= rng.uniform(0.5, 1, size=(20, 1)).astype(np.float32)
    machines.intercept[0] = -1.7e-4
    exact = X.astype(np.float64) @ (vectors[0] - vectors[1]) - 1.7e-4
    found = Expansion(Kernel("poly", 1.0, 1), vectors, machines).winners(X, 2, 1)
    assert 0 < found.sum() < 20
    np.testing.assert_array_equal(found, exact > 0)


@pytest.mark.parametrize("name", TERMS)
def test_sparse_distances_do_not_cancel(simd, name):
    X = np.abs(draw_rows(np.random.default_rng(0), 200, 40, [], np.float64, sparse=True))
    X[:, 3] += 1e9  # a column to subtract
    X[:10, 7] += 1e12  # too few rows for that
    with runtime.recording_routes() as taken:
        check_matrix_values(sp.csr_array(X), None, Kernel(name, 0.05))
    assert taken == {"kernel/float64 sparse differences", "sparse distance/merged"}


def test_every_route_is_taken_and_right(simd):
    rng, rbf = np.random.default_rng(0), Kernel("rbf", 0.05)
    with runtime.recording_routes() as taken:
        for kinds in ([], ["grid"], ["timestamp"], ["missing code"]):
            for sparse in (False, True):
                rows = draw_rows(np.random.default_rng(1), 300, 24, kinds, np.float32, sparse)
                rows[:20, 7] += 1e3 * (kinds == ["missing code"])  # too few rows to subtract
                rows = rows / (rows.max() if kinds == ["grid"] else 1)
                for n_classes, size in ((2, 0.01), (2, 10), (3, 1), (30, 1)):
                    check_scores_and_labels(rng, rbf, rows, rows[:12], n_classes, size, sparse)
    taken -= named_routes("zeros")
    expected = named_routes("kernel", "scoring", "float32 score", "sparse distance")
    expected -= {route for route in expected if "quantised" in route and simd == "baseline"}
    assert taken - {"scored cell/near"} == expected - {"kernel/precomputed"}
