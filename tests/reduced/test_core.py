"""The compiled passes, factors and Gram matrices, against NumPy."""

import math

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.strategies import edge_sizes, in_layout, layouts, seeds
from hypothesis import given, settings
from hypothesis import strategies as st
from reference.kernels import dense, kernel
from reference.reduced import pass_sums

from widemargin._checks.data import readable
from widemargin._checks.sparse import compressed_rows
from widemargin._core import reduced, runtime
from widemargin._kernel.kernels import Kernel
from widemargin._reduced.columns import KernelColumns

kernels = st.sampled_from(
    [
        Kernel("rbf", 0.2),
        Kernel("laplacian", 0.1),
        Kernel("cosine"),
        Kernel("tanimoto"),
        Kernel("poly", 0.1, 2, 1.0),
        Kernel("linear"),
    ]
)


def rows_of(rng, n_rows, width, sparse):
    X = rng.normal(size=(n_rows, width)) * (rng.random((n_rows, width)) < 0.7)
    return compressed_rows(X) if sparse else X


@given(seeds, edge_sizes(130), edge_sizes(257), st.integers(1, 6), kernels, layouts, st.data())
def test_a_pass_sums_what_the_reference_sums(
    simd, seed, n_basis, n_rows, k, function, layout, data
):
    rng, float32 = np.random.default_rng(seed), data.draw(st.booleans())
    epsilon, sparse = data.draw(st.sampled_from([None, 0.0, 0.3])), rng.random(2) < 0.4
    Z, X = rows_of(rng, n_basis, 7, sparse[0]), rows_of(rng, 4 * n_rows, 7, sparse[1])
    X = X if sparse[1] else readable(in_layout(X, layout))
    rows = rng.permutation(4 * n_rows)[: 3 * n_rows]
    coef, intercept = rng.normal(size=(k, n_basis)) / n_basis, rng.normal(size=k)
    targets, costs = rng.normal(size=(len(rows), k)), rng.integers(3, size=(len(rows), k)) / 2
    targets = np.sign(targets) if epsilon is None else targets
    columns, values = KernelColumns(function, Z), kernel(X[rows], Z, *function)
    if stored := data.draw(st.booleans()):  # with further columns, as a larger basis leaves
        X = np.pad(columns.values(X, 2), ((0, 0), (0, 3)), constant_values=np.nan)
        np.testing.assert_allclose(X[rows, :-3], values, atol=1e-12)
    model = columns.samples(float32), X, rows, coef, intercept

    scores = reduced.pass_scores(*model, 2, stored)
    error = 1e-5 if float32 else 1e-12
    np.testing.assert_allclose(scores, values @ coef.T + intercept, atol=error * 10)
    sums = reduced.pass_sums(*model, targets, costs, epsilon, 3, stored)
    expected = pass_sums(values, scores, targets, costs, epsilon)
    np.testing.assert_allclose(sums, expected, atol=error * np.abs(expected).max())
    np.testing.assert_array_equal(
        sums, reduced.pass_sums(*model, targets, costs, epsilon, 1, stored)
    )


@given(seeds, edge_sizes(130), edge_sizes(129), st.booleans(), st.booleans())
def test_the_nearest_vector_has_the_largest_value(simd, seed, n_basis, n_rows, float32, sparse):
    rng, function = np.random.default_rng(seed), Kernel("rbf", 0.2)
    Z, X = rows_of(rng, n_basis, 6, sparse), rows_of(rng, n_rows + 1, 6, False)
    X[-1] = 1e6
    nearest = reduced.find_nearest(KernelColumns(function, Z).samples(float32), X, None, 2)
    values = kernel(X[:-1], Z, *function)
    np.testing.assert_allclose(values[np.arange(n_rows), nearest[:-1]], values.max(axis=1), 1e-5)
    assert nearest[-1] == -1 < nearest[:-1].min()


@given(seeds, edge_sizes(257), st.sampled_from([1, 3, 12]), kernels, st.booleans())
@settings(max_examples=20)
def test_the_pivoted_factor_explains_the_kernel_matrix(simd, seed, n, width, function, sparse):
    rng = np.random.default_rng(seed)
    Z = rows_of(rng, n, width, sparse)
    samples = KernelColumns(function, Z).samples(False)
    factor, rank, order, diagonal, remaining = reduced.factor_basis(samples, 1e-10, math.inf, 2)
    gram, R = kernel(Z, Z, *function)[np.ix_(order, order)], factor[:rank, :n]
    assert sorted(order) == list(range(n))
    np.testing.assert_allclose(diagonal, gram.diagonal(), 1e-12)
    np.testing.assert_allclose(R.T @ R, gram, atol=2e-10 * gram.max())
    np.testing.assert_allclose(R.diagonal() ** 2, remaining[:rank])
    assert not np.tril(R, -1).any()
    assert (np.diff(remaining[:rank] / diagonal[:rank]) <= 1e-15).all()

    vectors, square = rng.normal(size=(3, rank)), R[:, :rank]
    for transposed, matrix in enumerate((square.T, square)):
        solved = reduced.solve_triangular(factor, vectors, transposed, 2)
        np.testing.assert_allclose(solved @ matrix, vectors, atol=1e-7)


@given(seeds, edge_sizes(257), st.sampled_from([1, 47, 500, 2000]), st.booleans(), st.booleans())
@settings(max_examples=8)
def test_grams_are_those_of_the_transformed_rows(simd, seed, n_basis, n_rows, float32, sparse):
    rng, function = np.random.default_rng(seed), Kernel("rbf", 0.2)
    Z, X = rows_of(rng, n_basis, 12, sparse), rows_of(rng, n_rows, 12, False)
    order = reduced.padded_order(n_basis)
    factor = np.triu(rng.normal(size=(order, order))) / order + np.eye(order)
    multipliers = rng.integers(3, size=(2, n_rows)) * [[1e-60], [1e60]]
    columns, stored = KernelColumns(function, Z), rng.random() < 0.4
    operands = columns.samples(float32), factor, columns.values(X, 1) if stored else X
    grams = reduced.feature_grams(*operands, multipliers, math.inf, 2, stored)

    rows = kernel(X, Z, *function) @ np.linalg.inv(factor[:n_basis, :n_basis])
    rows = np.pad(rows, ((0, 0), (0, len(grams[0]) - n_basis)))
    rows[:, n_basis] = 1
    for gram, each in zip(grams, multipliers, strict=True):
        expected, error = np.triu(rows.T * each @ rows), 1e-5 if float32 else 1e-13
        np.testing.assert_allclose(np.triu(gram), expected, atol=error * expected.max())
    hessian = np.triu(grams[1]) / 1e60 + np.eye(len(grams[1]))
    R = np.triu(reduced.factor_hessian(hessian, 2))
    np.testing.assert_allclose(np.triu(R.T @ R), hessian, atol=1e-12 * hessian.max())
    assert reduced.feature_grams(*operands, multipliers, 0.0, 2, stored) is None


def test_sparse_panels_that_are_too_large_to_keep_are_rebuilt():
    rng, function = np.random.default_rng(0), Kernel("rbf", 0.2)
    narrow = [rows_of(rng, n_rows, 6, True) for n_rows in (70, 1000)]
    wide = [
        compressed_rows(
            sp.csr_array((each.data, each.indices, each.indptr), (each.shape[0], 1 << 24))
        )
        for each in narrow
    ]
    coef, scores = rng.normal(size=(1, 70)), []
    for (Z, X), route in ((narrow, "band/panels kept"), (wide, "band/panels rebuilt")):
        with runtime.recording_routes() as routes:
            samples = KernelColumns(function, Z).samples(False)
            scores.append(reduced.pass_scores(samples, X, None, coef, np.zeros(1), 2))
        assert route in routes
    np.testing.assert_array_equal(*scores)
    np.testing.assert_allclose(scores[0], kernel(*map(dense, narrow[::-1]), *function) @ coef.T)


def test_a_hessian_that_is_not_finite_is_an_overflow():
    with pytest.raises(ValueError, match="overflows"):
        reduced.factor_hessian(np.full((16, 16), np.nan), 1)
