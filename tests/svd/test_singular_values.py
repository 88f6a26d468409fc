"""singular_values and low_rank against LAPACK, on every route through the core."""

import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers.spectra import KINDS, hard_matrix, orthonormal_rows
from helpers.strategies import dtypes, edge_sizes, in_layout, layouts, random_values, seeds
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import svd as reference

from widemargin import low_rank, singular_values

# Shapes for each route (a matrix per lane, one at a time, Gram matrix), then very thin ones.
SHAPES = [(9, 7), (28, 28), (70, 81), (210, 190), (40, 700), (3000, 3)]
shapes = st.tuples(edge_sizes(257), edge_sizes(257))
functions = pytest.mark.parametrize("function", [singular_values, low_rank])


def assert_right_values(found, matrix, tolerance=1e-10):
    expected = reference.singular_values(matrix, len(found))
    assert_allclose(found, expected, rtol=0, atol=tolerance * expected[0])
    assert (np.diff(found) <= 0).all() and found[-1] >= 0


def assert_best_approximation(found, matrix, rank):
    """Holds even where equal singular values make the answer ambiguous."""
    values = reference.singular_values(matrix)
    kept, left = values * (np.arange(len(values)) < rank), np.zeros_like(values)
    left[: len(values) - rank] = values[rank:]
    assert_allclose(reference.singular_values(found), kept, rtol=0, atol=1e-10 * values[0])
    assert_allclose(reference.singular_values(matrix - found), left, rtol=0, atol=1e-10 * values[0])


@given(seeds, shapes, st.integers(1, 10), dtypes, layouts, st.data())
def test_values_match_reference(simd, seed, shape, n_samples, dtype, layout, data):
    X = in_layout(random_values(np.random.default_rng(seed), (n_samples, *shape), dtype), layout)
    count = data.draw(st.integers(1, min(shape)))
    values = singular_values(X, count)
    assert values.shape == (n_samples, count)
    assert values.dtype == ("f4" if dtype == "f4" else "f8")
    for found, matrix in zip(values, X, strict=True):
        assert_right_values(found, matrix, 1e-7 if dtype == "f4" else 1e-10)


@given(seeds, shapes, dtypes, layouts, st.data())
def test_low_rank_matches_reference(simd, seed, shape, dtype, layout, data):
    X = in_layout(random_values(np.random.default_rng(seed), (2, *shape), dtype), layout)
    rank = data.draw(st.integers(1, min(shape)))
    result = low_rank(X, rank)
    assert result.dtype == ("f4" if dtype == "f4" else "f8")
    for found, matrix in zip(result, X, strict=True):
        values = np.append(reference.singular_values(matrix), 0)
        if values[rank - 1] - values[rank] > 1e-6 * values[0]:
            tolerance = (1e-7 if dtype == "f4" else 1e-10) * values[0]
            assert_allclose(found, reference.low_rank(matrix, rank), rtol=0, atol=tolerance)


@pytest.mark.parametrize("kind", KINDS)
def test_hard_matrices(simd, kind):
    rng = np.random.default_rng(0)
    for shape in SHAPES:
        matrix = hard_matrix(rng, kind, shape)
        for count in {min(count, *shape) for count in (2, 5, 14, 1000)}:
            assert_right_values(singular_values(matrix, count), matrix)
        for rank in {min(rank, *shape) for rank in (2, 14)}:
            assert_best_approximation(low_rank(matrix, rank), matrix, rank)


def test_stopping_early_misses_no_value(simd):
    """In a block-diagonal matrix, the first steps of the reduction see only one of the blocks."""
    rng = np.random.default_rng(0)
    block = hard_matrix(rng, "decaying", (150, 150))
    for weights in ([1, 1], [0.3, 1], [1, 0.3]):
        matrix = np.kron(np.diag(weights), block)
        assert_right_values(singular_values(matrix, 4), matrix)
        assert_best_approximation(low_rank(matrix, 4), matrix, 4)


@pytest.mark.parametrize("shape", SHAPES)
def test_extreme_scales(simd, shape):
    matrix = np.random.default_rng(0).normal(size=shape)
    scales = np.array([1e-310, 1e-300, 1e-150, 1, 1e150, 1e300])[:, None, None]
    for found in singular_values(matrix * scales, 2) / scales[:, 0]:
        assert_right_values(found, matrix)
    for found in low_rank(matrix * scales, 2) / scales:
        assert_best_approximation(found, matrix, 2)


@pytest.mark.parametrize("largest", [255, 362, 363, 32767])
def test_integer_products_are_exact(simd, largest):
    matrix = largest - np.random.default_rng(0).integers(0, 9, (600, 40))
    assert_right_values(singular_values(matrix, 5), matrix)


@pytest.mark.parametrize("shape", [(1100, 70), (135, 513), (128, 129)])
def test_bytes_give_the_same_bits_as_floats(simd, shape):
    matrix = np.random.default_rng(0).choice(np.array([0, 1, 127, 128, 255], "u1"), shape)
    matrix[:, 3] = matrix[5] = 255
    assert_array_equal(singular_values(matrix, 9), singular_values(matrix.astype(float), 9))


def test_steps_large_enough_for_threads_to_share():
    rng = np.random.default_rng(0)
    expected = np.sort(rng.uniform(1, 2, 2060))[::-1]
    reflect = orthonormal_rows(rng, 1, 2060)
    matrix = np.diag(expected) - 2 * reflect.T * (reflect * expected)
    shared = singular_values(matrix, 3, n_jobs=3)
    assert_allclose(shared, expected[:3], rtol=1e-12)
    assert_array_equal(shared, singular_values(matrix, 3, n_jobs=1))
    flat = hard_matrix(rng, "graded", (50_000, 45))
    shared = singular_values(flat, n_jobs=3)
    assert_right_values(shared, flat)
    assert_array_equal(shared, singular_values(flat, n_jobs=1))


@functions
def test_result_depends_on_its_matrix_alone(simd, function):
    rng = np.random.default_rng(0)
    sizes = [*SHAPES, *rng.integers(3, 70, (30, 2)), (3, 1300), (64, 64)]
    matrices = [random_values(rng, size, rng.choice(["f8", "u1"])) for size in sizes]
    matrices += [np.diag([3.0, 2, 1]), np.eye(5), np.zeros((4, 4))]
    for n_jobs in (1, 3):
        for found, matrix in zip(function(matrices, 3, n_jobs=n_jobs), matrices, strict=True):
            assert_array_equal(found, function(matrix, 3, n_jobs=1))
    stack, large = rng.normal(size=(403, 12, 10)), rng.normal(size=(500, 600))
    assert_array_equal(function(stack, 3, n_jobs=3)[5:], function(stack[5:], 3, n_jobs=1))
    assert_array_equal(function(large, 20, n_jobs=3), function(large, 20, n_jobs=1))


def test_concurrent_calls_agree():
    stack = np.random.default_rng(0).normal(size=(8, 150, 140))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: singular_values(stack, 9, n_jobs=2), range(8)))
    assert_array_equal(results, [singular_values(stack, 9, n_jobs=1)] * 8)


def test_integer_stack_is_not_widened():
    stack = np.ones((100, 200, 200), "u1")[:, ::-1, 1:]
    tracemalloc.start()
    try:
        singular_values(stack, 2)
        assert tracemalloc.get_traced_memory()[1] < stack.size / 10
    finally:
        tracemalloc.stop()


def test_default_is_the_values_that_all_have():
    assert singular_values(np.ones((2, 40, 30))).shape == (2, 30)
    assert singular_values([np.ones((5, 4)), np.ones((3, 9))]).shape == (2, 3)
    assert singular_values(np.ones((5, 4))).shape == (4,)


@functions
def test_memory_mapped_stack(tmp_path, function):
    stack = random_values(np.random.default_rng(0), (6, 130, 140), "u1")
    np.save(tmp_path / "stack.npy", stack)
    mapped = np.load(tmp_path / "stack.npy", mmap_mode="r")
    assert_array_equal(function(mapped, 4), function(stack, 4), strict=True)


@functions
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_error_names_the_sample_that_is_not_finite(simd, function, shape, value):
    X = np.ones((11, *shape))
    X[9, -1, -1] = value
    with pytest.raises(ValueError, match="NaN or infinity, in sample 9"):
        function(X, 2)
    with pytest.raises(ValueError, match="NaN or infinity, in sample 10"):
        function([np.ones((2, 2)), *X.astype("f4")], 2)


@functions
@pytest.mark.parametrize(
    ("X", "count", "message"),
    [
        ([np.ones((4, 4)), np.ones((2, 9))], 3, r"n_components=3 .* sample 1 .* \(2, 9\)"),
        (np.ones((2, 3, 4)), 4, "n_components=4 is too large"),
        (np.ones((2, 3, 4)), 0, "n_components"),
        (np.ones((2, 3, 4)), 1.5, "n_components"),
        (np.ones(4), 1, "X must be a matrix"),
        (np.ones((2, 2, 2, 2, 2)), 1, "X must have shape"),
        (np.ones((0, 2, 2)), 1, "X must have shape"),
        ([np.ones((2, 2)), np.ones(2)], 1, "Sample 1 of X"),
        ([np.ones((2, 2)), [[1, 2], [3]]], 1, "Sample 1 of X"),
        ([[[1, 2], [3]]], 1, "Sample 0 of X"),
        (np.ones((2, 2, 2), complex), 1, "X must be an array of real numbers"),
        (np.ma.masked_equal(np.eye(2)[None], 0), 1, "masked"),
    ],
)
def test_bad_input(function, X, count, message):
    with pytest.raises(ValueError, match=message):
        function(X, count)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_overflow_is_an_error(dtype):
    largest = np.finfo(dtype).max
    X = np.array([np.eye(2), [[largest, largest], [largest, 0]]], dtype)
    with pytest.raises(ValueError, match="sample 1 of X overflows"):
        singular_values(X)
    with pytest.raises(ValueError, match="sample 1 of X overflows"):
        low_rank(X, 1)


def test_long_sums_whose_rounding_errors_add_up():
    """Every block of rows is the same, so each addition to a Gram matrix rounds the same way."""
    rng = np.random.default_rng(0)
    block, n_copies = hard_matrix(rng, "cliff", (16, 12)), 2**17
    found = singular_values(np.tile(block, (n_copies, 1)))
    assert_right_values(found / np.sqrt(n_copies), block)


@given(seeds, edge_sizes(65), edge_sizes(63), dtypes, layouts)
def test_a_small_matrix_alone_gets_the_bits_of_a_batch(simd, seed, height, width, dtype, layout):
    stack = random_values(np.random.default_rng(seed), (8, height, width), dtype)
    stack[0, height // 2 :] = stack[0, 0]
    for matrix, expected in zip(stack[:2], singular_values(stack), strict=False):
        assert_array_equal(singular_values(in_layout(matrix, layout)), expected)


def test_a_small_matrix_alone_is_checked_like_any_other():
    for matrix, count, message in [
        (np.full((2, 2), np.nan), None, "NaN"),
        (np.full((2, 2), 1e308), None, "overflows"),
        (np.eye(2), 3, "too large"),
        (np.eye(2), 0, "n_components"),
        (np.empty((0, 2)), None, "0 sample"),
    ]:
        with pytest.raises(ValueError, match=message):
            singular_values(matrix, count)
