"""projection_distances against explicit residuals."""

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.spectra import orthonormal_rows
from helpers.strategies import dtypes, edge_sizes, in_layout, layouts, random_values, seeds
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import svd as reference

from widemargin import projection_distances

norms = pytest.mark.parametrize("norm", ["l2", "l1"])


def random_bases(rng, n_subspaces, count, n_features):
    return np.array([orthonormal_rows(rng, count, n_features) for _ in range(n_subspaces)])


def assert_right_distances(found, X, bases, norm, tolerance=1e-10):
    errors = np.abs(found - reference.projection_distances(X, bases, norm))
    assert (errors <= tolerance * np.linalg.norm(X.astype(float), axis=1, keepdims=True)).all()


@norms
@given(seeds, edge_sizes(129), edge_sizes(257), st.integers(1, 7), dtypes, layouts, st.data())
def test_matches_reference(
    simd, norm, seed, n_samples, n_features, n_subspaces, dtype, layout, data
):
    rng = np.random.default_rng(seed)
    X = in_layout(random_values(rng, (n_samples, n_features), dtype), layout)
    count = data.draw(st.integers(1, min(n_features, 20)))
    bases = random_bases(rng, n_subspaces, count, n_features)
    bases[0, count // 2 :] = 0
    found = projection_distances(X, in_layout(bases, layout), norm=norm)
    assert found.dtype == ("f4" if dtype == "f4" else "f8")
    assert_right_distances(found, X, bases, norm, 1e-5 if dtype == "f4" else 1e-10)


@norms
@pytest.mark.parametrize("basis_type", ["f8", "f4"])
@pytest.mark.parametrize("n_features", [5, 3000])
def test_queries_in_and_near_a_subspace(simd, norm, basis_type, n_features):
    rng = np.random.default_rng(0)
    bases = random_bases(rng, 2, 3, n_features)
    offsets = np.append(np.logspace(0, -18, 70), 0)[:, None] * rng.normal(size=n_features)
    X = rng.normal(size=(len(offsets), 3)) @ bases[1] + offsets
    bases = bases.astype(basis_type)
    assert_right_distances(projection_distances(X, bases, norm=norm), X, bases, norm)


def test_constant_vectors_whose_rounding_errors_add_up(simd):
    n_features = 50_000
    bases = np.full((1, 1, n_features), n_features**-0.5)
    X = 0.1 + np.logspace(-1, -6, 12)[:, None] * (-1) ** np.arange(n_features)
    assert_right_distances(projection_distances(X, bases), X, bases, "l2")


@norms
def test_extreme_scales(simd, norm):
    rng = np.random.default_rng(0)
    bases, x = random_bases(rng, 2, 3, 20), rng.normal(size=(1, 20))
    scales = np.array([[0], [1e-300], [1e-150], [1], [1e150], [1e300]])
    expected = scales * reference.projection_distances(x, bases, norm)
    assert_allclose(projection_distances(scales * x, bases, norm=norm), expected, rtol=1e-13)


@norms
def test_result_depends_on_its_row_alone(simd, norm):
    rng = np.random.default_rng(0)
    bases, X = random_bases(rng, 5, 9, 300), rng.normal(size=(1500, 300))
    X[::7] = X[::7] @ bases[0].T @ bases[0] + 1e-9
    together = projection_distances(X, bases, norm=norm, n_jobs=3)
    assert_array_equal(together[3:], projection_distances(X[3:], bases, norm=norm, n_jobs=1))
    for i in range(9):
        assert_array_equal(together[[i]], projection_distances(X[[i]], bases, norm=norm))


@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_sparse_rows_and_matrices(dtype):
    rng = np.random.default_rng(0)
    bases, X = random_bases(rng, 2, 3, 12), rng.poisson(0.4, (9, 12)).astype(dtype)
    for same in (sp.csc_array(X), X.reshape(9, 3, 4), list(X.reshape(9, 3, 4))):
        found = projection_distances(same, bases)
        assert_array_equal(found, projection_distances(X, bases), strict=True)


@pytest.mark.parametrize(
    ("X", "bases", "message"),
    [
        ([[1, 2], [3, np.inf]], [[[1, 0]]], "NaN or infinity, in sample 1"),
        ([[1, 2]], [[[1, np.nan]]], "bases contains NaN"),
        ([[1, 2]], [[[1, 0]], [[1, 1]]], r"bases\[1\] must be orthonormal"),
        ([[1, 2]], [[[1, 0], [1, 0]]], r"bases\[0\] must be orthonormal"),
        ([[1, 2]], [[1, 0]], "bases must have shape"),
        ([[1, 2]], [[[1, 0, 0]]], "bases must have shape"),
        ([[1, 2]], np.zeros((0, 1, 2)), "bases must have shape"),
        ([[1.5e308, 1.5e308]], [[[0, 0]]], "sample 0 of X overflows"),
    ],
)
def test_bad_input(X, bases, message):
    with pytest.raises(ValueError, match=message):
        projection_distances(X, bases)
