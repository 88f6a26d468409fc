"""Every SVD function and estimator on dirty data, and on every route through the core."""

import tracemalloc
from itertools import product

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.dirty import KINDS, dirt
from helpers.dirty_svd import (
    NORMS,
    SHAPES,
    TYPES,
    assert_right_basis,
    check_classifier,
    check_values_and_low_rank,
)
from helpers.routes import named_routes
from helpers.spectra import hard_matrix
from helpers.strategies import seeds
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import svd as reference

from widemargin import SubspaceClassifier, low_rank, singular_values
from widemargin._core import runtime

types = st.sampled_from(TYPES)


@given(seeds, st.sampled_from(SHAPES), dirt, types)
def test_values_and_low_rank(simd, seed, shape, kinds, dtype):
    check_values_and_low_rank(seed, shape, kinds, dtype)


@given(seeds, dirt, dirt, types, st.sampled_from(NORMS))
def test_classifier(simd, seed, training_kinds, query_kinds, dtype, norm):
    check_classifier(seed, training_kinds, query_kinds, dtype, norm)


def test_every_kind_of_dirt_and_every_route(simd):
    with runtime.recording_routes() as taken:
        for seed, (kind, dtype) in enumerate(product(KINDS, TYPES)):
            check_values_and_low_rank(seed, SHAPES[seed % len(SHAPES)], [kind], dtype)
            check_classifier(seed, [kind], [kind], dtype, NORMS[seed % 2])
        check_routes_of_plain_data()
    lacking = {"svd Gram/bytes"} if simd == "baseline" else set()
    assert named_routes(r"svd [\w ]+") - taken <= lacking
    assert len(taken) >= 20


def check_routes_of_plain_data():
    """Reach three routes: an early stop, all-zero features, and float32 rounding in the rank."""
    rng = np.random.default_rng(0)
    X = hard_matrix(rng, "decaying", (300, 200))
    assert_allclose(singular_values(X, 3), reference.singular_values(X, 3), rtol=1e-12)
    X = rng.normal(size=X.shape)
    model = SubspaceClassifier(20).fit(X, np.arange(300) % 3)
    X[:, ::2] = 0
    expected = reference.projection_distances(X, model.components_)
    assert_allclose(model.transform(X), expected, rtol=1e-10)
    model.fit(hard_matrix(rng, "deficient", (60, 30)).astype("f4"), np.arange(60) % 2)
    assert_array_equal(np.count_nonzero(model.singular_values_, axis=1), [3, 3])


@pytest.mark.parametrize("fill", [1e6, 99999999, 1e12, 1e20, 1e160, 1e300])
def test_fill_value_keeps_a_large_matrix_on_the_gram_route(simd, fill):
    matrix = np.random.default_rng(0).normal(size=(200, 180))
    matrix[3, 5], matrix[70, 9] = fill, -fill / 3
    with runtime.recording_routes() as taken:
        found = singular_values(matrix, 10)
    assert "svd values/deflated Gram" in taken
    assert_allclose(found, reference.singular_values(matrix, 10), rtol=0, atol=1e-12 * fill)


@pytest.mark.parametrize("drops", [(1e-3, 1e-2), (1e-3, 1e-6), (1e-5, 1e-3), (1e-4, 1e-9)])
@pytest.mark.parametrize("n_dominant", [1, 15, 16])
def test_values_on_both_sides_of_what_deflation_resolves(simd, drops, n_dominant):
    rng = np.random.default_rng(0)
    expected = np.repeat(np.cumprod([1, *drops]), [n_dominant, 3, 137 - n_dominant])
    left, right = (np.linalg.qr(rng.normal(size=(side, 140)))[0] for side in (150, 140))
    found = singular_values(left * expected @ right.T, 30)
    assert_allclose(found, expected[:30], rtol=0, atol=1e-10)


def test_low_rank_of_float32_keeps_what_lies_beside_a_fill_value(simd):
    matrix = np.random.default_rng(0).normal(size=(20, 12)).astype("f4")
    matrix[3, 5] = 99999999
    assert_allclose(low_rank(matrix, 12), matrix, rtol=1e-7, atol=1e-5)
    assert_allclose(low_rank(matrix, 6), reference.low_rank(matrix, 6), rtol=1e-7, atol=1e-5)


PLACES = {
    "one cell": (3, 5),
    "two in a row": (3, [5, 7]),
    "two in a column": ([3, 4], 5),
    "apart": ([3, 4], [5, 7]),
    "a row": (3, slice(None)),
    "a column": (slice(None), 5),
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("shape", [(60, 20), (12, 50)])
@pytest.mark.parametrize(
    ("dtype", "fill"),
    [("f4", 99999999), ("f4", 3.4e38), ("f8", 1e20), ("f8", -1e300), ("i8", 2**63 - 1)],
)
def test_huge_entries_do_not_hide_the_rest_of_a_class(simd, place, shape, dtype, fill):
    """The subspace converges as the fill grows. LAPACK with a fill of 1e9 is within 1e-7 of it."""
    rows = (np.random.default_rng(0).normal(size=shape) * (9 if dtype == "i8" else 1)).astype(dtype)
    moderate, clean = rows.astype(float), rows.copy()
    rows[PLACES[place]], moderate[PLACES[place]] = fill, 1e9
    model = SubspaceClassifier(6).fit(np.vstack([rows, clean]), np.repeat([0, 1], len(rows)))
    basis, expected = model.components_[0], reference.subspace(moderate, 6)
    assert_right_basis(basis, model.singular_values_[0], rows)
    assert_allclose(basis.T @ basis, expected.T @ expected, atol=1e-5)
    assert_allclose(
        model.singular_values_[0, 2:], reference.singular_values(moderate, 6)[2:], rtol=1e-5
    )


@pytest.mark.parametrize("shape", [(60, 20), (12, 50)])
@pytest.mark.parametrize(("time", "fill", "column"), [(1.7e9, 1e15, 1), (1.7e18, 3.4e38, 0)])
def test_fill_value_beside_or_among_timestamps(simd, shape, time, fill, column):
    rows = np.random.default_rng(0).normal(size=shape)
    rest = rows[1:, column + 1 :].copy()
    rows[:, 0], rows[0, column] = time, fill
    if column:  # the timestamps' left singular vector is the constant vector
        rest -= rest.mean(axis=0)
    model = SubspaceClassifier(6).fit(np.vstack([rows, rows]), np.repeat([0, 1], len(rows)))
    assert_right_basis(model.components_[0], model.singular_values_[0], rows)
    expected = reference.singular_values(rest, 5 - column)
    assert_allclose(model.singular_values_[0, column + 1 :], expected, rtol=1e-5)


def test_fill_values_of_several_sizes(simd):
    X = np.random.default_rng(0).normal(size=(80, 15))
    X[[0, 1, 2], [0, 1, 2]] = 1e300, 1e100, 1e20
    model = SubspaceClassifier(7).fit(X, np.arange(80) // 40)
    expected = [1e300, 1e100, 1e20, *reference.singular_values(X[3:40, 3:], 4)]
    assert_allclose(model.singular_values_[0], expected, rtol=1e-10)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_rounding_beside_a_fill_value_is_not_taken_for_rank(simd, container, dtype):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(90, 3)) @ rng.normal(size=(3, 20))).astype(dtype)
    X[0, 0], X[30, 0] = 1e20, 99999999
    model = SubspaceClassifier(8).fit(container(X), np.arange(90) // 30)
    assert_array_equal(np.count_nonzero(model.singular_values_, axis=1), [4, 4, 3])


def test_rounded_zeros_are_not_taken_for_rank():
    waves = np.sin(np.pi / 6 * np.add.outer(np.arange(40), np.arange(24)))
    model = SubspaceClassifier(5).fit(waves, np.arange(40) // 20)
    assert_array_equal(np.count_nonzero(model.singular_values_, axis=1), [2, 2])


@pytest.mark.parametrize("norm", NORMS)
def test_query_whose_distances_overflow_has_a_label(simd, norm):
    rng = np.random.default_rng(0)
    model = SubspaceClassifier(2, norm=norm).fit(rng.normal(size=(30, 20)), np.arange(30) % 5)
    signs = rng.choice([-1.0, 1.0], (70, 20))
    assert_array_equal(model.predict(signs * 2.0**1023), model.predict(signs))
    with pytest.raises(ValueError, match="sample 0 of X overflows"):
        model.transform(signs * 2.0**1023)


def test_singular_value_that_overflows_is_an_error():
    with pytest.raises(ValueError, match="singular value of class b overflows"):
        SubspaceClassifier().fit([[1, 2], [1.5e308, 0], [1.5e308, 1]], ["a", "b", "b"])


def test_many_small_sparse_classes_match_dense_ones():
    rng = np.random.default_rng(0)
    y = rng.permutation(np.repeat(np.arange(1000), rng.integers(3, 6, 1000)))
    X = rng.normal(size=(len(y), 90)) * (rng.random((len(y), 90)) < 0.1)
    X[y == 7], X[y == 500] = 0, rng.normal(size=90)
    dense, sparse = (SubspaceClassifier(4).fit(each, y) for each in (X, sp.csr_array(X)))
    assert_allclose(sparse.components_, dense.components_, atol=1e-9)
    assert_allclose(sparse.singular_values_, dense.singular_values_, atol=1e-12)


def test_labels_need_no_table_of_distances():
    """With a large offset float32 proves no label, so all come from the float64 route."""
    rng = np.random.default_rng(0)
    X, y = 1e7 + rng.normal(size=(3000, 8)), np.arange(3000) // 3
    model = SubspaceClassifier(3).fit(X, y)
    tracemalloc.start()
    try:
        labels = model.predict(X)
        assert tracemalloc.get_traced_memory()[1] < 3000 * 1000
    finally:
        tracemalloc.stop()
    assert_array_equal(labels, y)
