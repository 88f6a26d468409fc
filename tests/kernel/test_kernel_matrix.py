from unittest.mock import patch

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.strategies import dtypes, edge_sizes, in_layout, layouts, random_values, seeds
from hypothesis import given, settings
from hypothesis import strategies as st
from reference.kernels import NAMES, RATIOS, TERMS, dense, kernel

from widemargin import kernel_matrix
from widemargin._core import runtime
from widemargin._kernel import matrix

names = st.sampled_from(NAMES)


def assert_matches(X, Y, name, degree=3, coef0=0.5, gamma=None):
    if name == "chi2":
        X, Y = (each if each is None or dense(each).min() >= 0 else abs(each) for each in (X, Y))
    other = X if Y is None else Y
    size = max((dense(X) ** 2).sum(axis=1).max(), (dense(other) ** 2).sum(axis=1).max(), 1)
    gamma = 1 / size if gamma is None else gamma
    found = kernel_matrix(X, Y, kernel=name, gamma=gamma, degree=degree, coef0=coef0)
    assert found.flags.c_contiguous
    narrow = X.dtype == other.dtype == np.float32
    assert found.dtype == (np.float32 if narrow else np.float64)
    scale = {"linear": size, "poly": (1 + abs(coef0)) ** degree * (degree + 1)}.get(name, 1)
    expected = kernel(X, other, name, gamma, degree, coef0)
    np.testing.assert_allclose(found, expected, rtol=0, atol=scale * (2e-6 if narrow else 1e-14))
    return found


@given(seeds, names, edge_sizes(130), edge_sizes(130), edge_sizes(70), dtypes, layouts, layouts)
def test_any_size_type_and_layout(simd, seed, name, n_x, n_y, width, dtype, x_layout, y_layout):
    rng = np.random.default_rng(seed)
    X, Y = (random_values(rng, (n, width), dtype) for n in (n_x, n_y))
    if X.dtype.kind == "f":
        X, Y = X.astype(X.dtype.newbyteorder("=")), Y.astype(Y.dtype.newbyteorder("="))
    assert_matches(in_layout(X, x_layout), in_layout(Y, y_layout), name, degree=seed % 7)


@given(seeds, names, edge_sizes(260), st.sampled_from([3, 40, 300, 700]), dtypes)
def test_a_matrix_with_itself_is_symmetric(simd, seed, name, n, width, dtype):
    found = assert_matches(
        random_values(np.random.default_rng(seed), (n, width), dtype), None, name
    )
    np.testing.assert_array_equal(found, found.T)
    assert name not in TERMS or ((found.diagonal() == 1).all() and found.max() == 1)


@given(
    seeds,
    names,
    edge_sizes(130),
    edge_sizes(260),
    st.sampled_from([0.02, 0.2, 0.6]),
    st.integers(0, 3),
)
def test_sparse_and_mixed_input(simd, seed, name, n_x, n_y, density, mix):
    rng = np.random.default_rng(seed)
    X, Y = (rng.normal(size=(n, 90)) * (rng.random((n, 90)) < density) for n in (n_x, n_y))
    X, Y = (each.astype([np.float64, np.float32][seed % 2]) for each in (X, Y))
    pairs = [(sp.csr_array(X), sp.csc_matrix(Y)), (sp.coo_array(X), Y), (X, sp.csr_array(Y))]
    assert_matches(*[*pairs, (sp.csr_array(Y), None)][mix], name)


@given(
    seeds,
    names,
    st.sampled_from([1, 16, 255]),
    st.sampled_from([0.0, -1.0, 7.0]),
    edge_sizes(70, 8),
)
def test_values_on_a_grid(simd, seed, name, n_steps, origin, width):
    rng = np.random.default_rng(seed)
    X, Y = origin + rng.integers(0, n_steps + 1, size=(2, 40, width)) / n_steps
    assert_matches(X, Y, name)
    assert_matches(X.astype(np.float32), Y.astype(np.float32), name)
    Y[-1, -1] += 1e-9
    assert_matches(X, Y, name)
    assert_matches(Y, None, name)


@settings(max_examples=12)
@given(
    seeds,
    st.sampled_from(["linear", "poly", "rbf", "sigmoid"]),
    st.sampled_from([16001, 32000, 32003]),
    edge_sizes(65),
    st.booleans(),
)
def test_integer_rows_that_are_cut_into_parts(simd, seed, name, width, n, narrow):
    rows = np.random.default_rng(seed).integers(0, 256, size=(n + 7, width))
    X, Y = np.split(rows.astype(np.float32 if narrow else np.uint8), [7])
    with runtime.recording_routes() as taken, patch.object(matrix, "_FEW_ROWS", 0):
        found = kernel_matrix(X, Y, kernel=name, gamma=1e-9, coef0=0.5)
    # Centred, a lone row is zero, which gives float32 no scale for distances.
    bits = 32 if narrow and (n > 1 or name != "rbf") else 64
    assert simd == "baseline" or taken == {f"kernel/float{bits} quantised"}
    expected = kernel(X, Y, name, 1e-9, 3, 0.5)
    np.testing.assert_allclose(found, expected, rtol=3e-5 if narrow else 1e-12)


@pytest.mark.parametrize("width", [16000, 16001, 100_000])
def test_the_widest_integer_rows_do_not_overflow(simd, width):
    X = np.zeros((3, width), dtype=np.uint8)
    X[1], X[2, ::2] = 255, 1
    for name in (*TERMS, *RATIOS):
        found = kernel_matrix(X, X.copy(), kernel=name, gamma=1e-9)
        np.testing.assert_allclose(found, kernel(X, X, name, 1e-9), rtol=1e-12)
    np.testing.assert_array_equal(kernel_matrix(X, kernel="linear"), kernel(X, X, "linear"))


@pytest.mark.parametrize("highest", [1, 9, 255])
@pytest.mark.parametrize("name", ["laplacian", *RATIOS])
def test_fingerprints_and_counts_are_compared_as_integers(simd, name, highest):
    rng = np.random.default_rng(0)
    X = rng.integers(1, highest + 1, size=(70, 167)) * (rng.random((70, 167)) < 0.2)
    X[:2] = 0
    with runtime.recording_routes() as taken:
        found = kernel_matrix(X[:40], X, kernel=name, gamma=1e-3)
    assert simd == "baseline" or taken == {"kernel/float64 quantised"} | (
        {"levels/as bits"} if highest == 1 else set()
    )
    expected = kernel(X[:40], X, name, 1e-3)
    np.testing.assert_allclose(found, expected, rtol=0 if name == "tanimoto" else 1e-14)


@pytest.mark.parametrize("width", [15, 16, 17])
@pytest.mark.parametrize("name", ["rbf", "laplacian", "poly", *RATIOS])
def test_binary_rows_are_bits_unless_they_are_short(simd, name, width):
    X = np.random.default_rng(0).integers(2, size=(70, width))
    with runtime.recording_routes() as taken:
        found = kernel_matrix(X[:40], X, kernel=name, gamma=0.1)
    assert ("levels/as bits" in taken) == (simd != "baseline" and width >= 16)
    np.testing.assert_allclose(found, kernel(X[:40], X, name, 0.1), rtol=1e-14)


@pytest.mark.parametrize("width", [8, 167])
@pytest.mark.parametrize("levels", [(0, 1), (0, 0.3), (1, 2), (0, 1, 2)])
def test_chi2_compares_bits_only_if_one_of_two_levels_is_zero(simd, levels, width):
    X = np.random.default_rng(0).choice(levels, size=(70, width))
    with runtime.recording_routes() as taken:
        found = kernel_matrix(X[:40], X, kernel="chi2", gamma=1e-2)
    assert ("levels/as bits" in taken) == (simd != "baseline" and max(levels) <= 1)
    np.testing.assert_allclose(found, kernel(X[:40], X, "chi2", 1e-2), rtol=1e-14)


@given(
    seeds,
    names,
    edge_sizes(260, 127),
    edge_sizes(70, 2),
    st.sampled_from([0.0, -1.0]),
    st.booleans(),
)
def test_rows_of_two_levels(simd, seed, name, width, n, origin, narrow):
    rng = np.random.default_rng(seed)
    rows = origin + 2 * (rng.random((n + 9, width)) < rng.choice([0.05, 0.9]))
    X, Y = np.split(rows.astype(np.float32 if narrow else np.float64), [9])
    assert_matches(X, Y, name)
    X[-1, -1] = origin + 4  # on the grid, but not a bit
    assert_matches(X, Y, name)


@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
def test_a_cosine_ignores_the_scale_of_each_row(simd, layout):
    X = np.random.default_rng(0).normal(size=(6, 30)) * (np.arange(30) < 5)
    scaled = layout(X * np.array([1e-300, 1e-160, 0, 1, 1e160, 1e307])[:, None])
    X[2] = 0
    np.testing.assert_allclose(kernel_matrix(scaled, kernel="cosine"), kernel(X, X, "cosine"))


def test_exp_and_tanh_keep_their_digits_over_their_range(simd):
    t = np.geomspace(1e-8, 26, 4000)[:, None]
    found = kernel_matrix(t, [[0.0]], gamma=1.0)
    # An exponent of 676 is itself known only to about 1e-13.
    assert (np.abs(found / np.exp(-(t**2)) - 1) <= 1e-15 * (1 + t**2)).all()
    assert kernel_matrix([[40.0]], [[0.0]], gamma=1.0) == 0
    t = np.concatenate([-t, t, [[0.0], [1e300]]])
    found = kernel_matrix(t, [[1.0]], kernel="sigmoid", gamma=1.0)
    np.testing.assert_allclose(found, np.tanh(t), rtol=3e-15)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("layout", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("name", TERMS)
def test_near_neighbours_far_from_the_mean(simd, name, dtype, layout):
    rng = np.random.default_rng(0)
    X = np.zeros((60, 20), dtype=dtype)
    X[:, :3] = rng.normal(size=(60, 3)) + 1e6 * rng.integers(0, 3, size=(60, 1))
    assert_matches(layout(X), layout(X[::2]), name, gamma=0.5)


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_rbf_follows_the_scale_of_the_data(scale):
    X = np.random.default_rng(0).normal(size=(20, 5))
    found = kernel_matrix(scale * X, gamma=0.2 / scale**2)
    np.testing.assert_allclose(found, kernel_matrix(X), rtol=1e-13)


def test_threads_change_nothing():
    X = np.random.default_rng(0).normal(size=(900, 200))
    for Y in (None, X[:700]):
        np.testing.assert_array_equal(kernel_matrix(X, Y, n_jobs=1), kernel_matrix(X, Y, n_jobs=5))


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (([[1.0, np.nan]],), {}, "X contains NaN"),
        (([[1.0]], [[np.inf]]), {}, "Y contains infinity"),
        (([[1.0, 2.0]], [[1.0]]), {}, "2 features, but Y has 1"),
        (([1.0, 2.0],), {}, "2D array"),
        (([[1.0]],), {"kernel": "precomputed"}, "'kernel' parameter"),
        (([[1.0]],), {"gamma": -1}, "'gamma' parameter"),
        (([[1.0]],), {"n_jobs": 0}, "'n_jobs' parameter"),
        (([[1.0, -1e-300]],), {"kernel": "chi2"}, "Negative values"),
        (([[1.0] + 9 * [0]], -sp.eye_array(10)), {"kernel": "chi2"}, "Negative values"),
        (([[1e-300]],), {"kernel": "chi2", "gamma": 1e300}, "underflows float64"),
        (([[1e160]],), {"kernel": "tanimoto"}, "overflows float64"),
        (([[1e-160]],), {"kernel": "tanimoto"}, "underflows float64"),
        (([[1e-320]],), {"kernel": "cosine"}, "underflows float64"),
        (([[1e100]],), {"kernel": "poly"}, "overflows float64"),
        ((np.full((1, 1), 1e30, dtype=np.float32),), {"kernel": "linear"}, "overflows float32"),
    ],
)
def test_bad_input_is_named(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        kernel_matrix(*arguments, **options)


@pytest.mark.parametrize("name", ["linear", "poly", "sigmoid"])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_products_with_one_row_take_a_shortcut_if_they_are_finite(name, order, dtype):
    Y = np.array(np.random.default_rng(0).normal(size=(70, 9)), dtype, order=order)
    row = Y[:1] * (np.arange(9) != 4)
    with runtime.recording_routes() as taken:
        assert_matches(row, Y, name)
        assert_matches(Y, row, name)
    assert taken == {"kernel matrix/one row"}
    for bad in (np.nan, np.inf):
        for column in (3, 4):  # the row is zero in one of them
            spoiled = Y.copy(order)
            spoiled[5, column] = bad
            with pytest.raises(ValueError, match="Y contains"):
                kernel_matrix(row, spoiled, kernel=name)
    if name != "sigmoid":
        huge = np.finfo(dtype).max ** dtype(0.75)
        with pytest.raises(ValueError, match="overflow"):
            kernel_matrix(huge * row, huge * Y, kernel=name)


@pytest.mark.parametrize(("width", "gamma"), [(257, 1e-3), (9, 1e42)])
def test_float32_products_that_are_long_or_tiny_take_no_shortcut(width, gamma):
    Y = np.float32(np.random.default_rng(0).normal(size=(70, width)) / np.sqrt(gamma * width))
    with runtime.recording_routes() as taken:
        assert_matches(Y[:1], Y, "poly", degree=1, gamma=gamma)
    assert "kernel matrix/few rows" in taken


@pytest.mark.parametrize("name", ["rbf", "laplacian", "linear", "cosine"])
@pytest.mark.parametrize("form", [np.asarray, np.asfortranarray, sp.csr_array])
@pytest.mark.parametrize("n_few", [2, 32, 33])
def test_few_rows_against_many_match_either_way_round(name, form, n_few):
    rng = np.random.default_rng(0)
    Y = rng.normal(size=(700, 80)) * (rng.random((700, 80)) < 0.02)
    with runtime.recording_routes() as taken:
        assert_matches(form(Y[:n_few]), form(Y), name)
        assert_matches(form(Y), form(Y[:n_few]), name)
    assert ("kernel matrix/few rows" in taken) == (n_few <= 32)
    Y[650, 3] = np.nan
    with pytest.raises(ValueError, match="Y contains NaN"):
        kernel_matrix(form(Y[:n_few]), form(Y), kernel=name)
