"""Checks of the SVD module on one seeded dirty case each, against its stated accuracy.

Residuals are formed in extended precision. LAPACK gives the singular values, since its error is far
below the 1e-10 of the largest that is promised. All is scaled by a power of two to avoid overflow.
"""

import numpy as np
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from reference import svd as reference

from helpers.dirty import soiled
from widemargin import (
    SingularValueMap,
    SubspaceClassifier,
    low_rank,
    projection_distances,
    singular_values,
)

TYPES = ["f8", "f4", "f8", "f4", "u1", "i2", "i4", "i8", "u8"]
NORMS = ["l2", "l1"]
# Side by side, one at a time, and through a Gram matrix.
SHAPES = [(3, 3), (9, 7), (28, 28), (70, 81), (1500, 3), (130, 140), (16, 1100), (400, 45)]


def dirty_array(rng, shape, kinds, dtype):
    """For an integer type, dirt beyond its range becomes a fill at its limit."""
    clean, dtype = rng.normal(size=shape), np.dtype(dtype)
    if dtype.kind == "f":
        return soiled(rng, clean, kinds, dtype)
    X, limits = np.rint(soiled(rng, 8 * np.abs(clean), kinds)), np.iinfo(dtype)
    high, low = limits.max <= X, limits.min >= X
    X = np.where(high | low, 0, X).astype(dtype)
    X[high], X[low] = limits.max, limits.min
    return X


def unit_of(X, axis=None):
    """A power of two within a factor of two of the largest magnitude."""
    largest = np.abs(X.astype(float)).max(axis=axis, keepdims=axis is not None)
    return np.ldexp(1.0, np.frexp(largest)[1] - 1)


def unless_overflow(call, sizes, units, dtype):
    """The result, or None after an error that a result of `sizes` x `units` justifies."""
    try:
        return call()
    except ValueError as error:
        assert "overflows" in str(error)
        assert np.any(sizes / float(np.finfo(dtype).max) * units > 0.999)
        return None


def check_values_and_low_rank(seed, shape, kinds, dtype):
    rng = np.random.default_rng(seed)
    matrix, clean = dirty_array(rng, shape, kinds, dtype), dirty_array(rng, shape, [], dtype)
    count = int(rng.integers(1, min(*shape, rng.choice([12, 200])) + 1))
    result_type, tolerance = ("f4", 1e-7) if dtype == "f4" else ("f8", 1e-10)
    unit, batch = unit_of(matrix), np.array([clean, matrix, clean])
    expected = np.append(reference.singular_values(matrix.astype(float) / unit), 0)
    tolerance = tolerance * expected[0] + float(np.finfo(result_type).smallest_subnormal) / unit

    found = unless_overflow(lambda: singular_values(batch, count), expected[0], unit, result_type)
    if found is not None:
        assert_allclose(found[1].astype(float) / unit, expected[:count], rtol=0, atol=tolerance)
        assert (np.diff(found) <= 0).all()
        assert_array_equal(found[0], singular_values(clean, count))
        assert_array_equal(SingularValueMap(count).fit_transform([matrix, clean]), found[1::-1])

    found = unless_overflow(lambda: low_rank(batch, count), expected[0], unit, result_type)
    if found is not None:
        kept = found[1].astype(float) / unit
        left = reference.singular_values(matrix.astype(float) / unit - kept)
        assert abs(left[0] - expected[count]) <= tolerance
        assert_allclose(
            reference.singular_values(kept, count), expected[:count], rtol=0, atol=tolerance
        )
        assert_array_equal(found[0], low_rank(clean, count))


def assert_right_basis(basis, values, rows):
    unit, rank = unit_of(rows), np.count_nonzero(values)
    scaled = rows.astype(float) / unit
    expected = np.append(reference.singular_values(scaled), np.zeros(len(basis) + 1))
    tolerance = 1e-10 * expected[0]
    rounding = 2.0**-24 * np.linalg.norm(scaled) if rows.dtype == "f4" else 0
    assert_allclose(basis @ basis.T, np.diag(np.arange(len(basis)) < rank), rtol=0, atol=1e-13)
    assert_allclose(values[:rank] / unit, expected[:rank], rtol=0, atol=tolerance)
    assert (values[1:] <= values[:-1]).all()
    assert rank == len(basis) or expected[rank] <= tolerance + rounding
    assert_allclose(np.linalg.norm(scaled @ basis.T, axis=0), values / unit, rtol=0, atol=tolerance)
    assert np.linalg.norm(scaled - scaled @ basis.T @ basis, 2) <= expected[rank] + tolerance


def check_classifier(seed, training_kinds, query_kinds, dtype, norm):
    rng = np.random.default_rng(seed)
    n_features, sizes = rng.choice([2, 5, 17, 70]), rng.choice([1, 4, 30, 150], 3)
    y = rng.permutation(np.repeat(np.arange(3), sizes))
    X = dirty_array(rng, (len(y), n_features), training_kinds, dtype)
    container = sp.csr_array if rng.random() < 0.2 else np.asarray
    model = SubspaceClassifier(int(rng.integers(1, min(n_features, 20))), norm=norm)
    size = np.linalg.norm(X.astype(float) / unit_of(X))
    if unless_overflow(lambda: model.fit(container(X), y), size, unit_of(X), "f8") is None:
        return
    bases = model.components_
    for label in range(3):
        assert_right_basis(bases[label], model.singular_values_[label], X[y == label])

    queries = np.vstack([X[:20], dirty_array(rng, (50, n_features), query_kinds, dtype)])
    units = unit_of(queries, axis=1)
    scaled = queries.astype(np.longdouble) / units
    expected = reference.projection_distances(scaled, bases, norm, np.longdouble)
    tolerance = 1e-10 * np.linalg.norm(scaled, axis=1, keepdims=True)
    labels = model.predict(container(queries))
    at_label = np.take_along_axis(expected, labels[:, None], 1)
    assert (at_label <= expected.min(axis=1, keepdims=True) + 2 * tolerance).all()
    assert_array_equal(labels[::7], model.predict(queries[::7]))

    found = unless_overflow(lambda: model.transform(container(queries)), expected, units, "f8")
    if found is None:
        return
    assert (np.abs(found / units - expected) <= tolerance).all()
    assert_array_equal(labels, found.argmin(axis=1))
    assert_array_equal(found[:20], model.transform(queries[:20]))
    result_type = "f4" if dtype == "f4" else "f8"
    rounded = unless_overflow(
        lambda: projection_distances(queries, bases, norm=norm), expected, units, result_type
    )
    if rounded is not None:
        assert_array_equal(rounded, found.astype(result_type))
