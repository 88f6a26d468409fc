"""The subspace classifier on classes of a few long rows, and on data near one line."""

import numpy as np
import pytest
from helpers.dirty import dirt
from helpers.dirty_svd import TYPES, assert_right_basis, dirty_array
from helpers.strategies import seeds
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from reference import svd as reference

from widemargin import SubspaceClassifier
from widemargin._core.runtime import recording_routes


@settings(max_examples=20)
@given(seeds, st.integers(1, 25), st.sampled_from([1024, 1283]), dirt, st.sampled_from(TYPES))
def test_classes_of_a_few_long_rows(simd, seed, size, n_features, kinds, dtype):
    rng = np.random.default_rng(seed)
    X, y = dirty_array(rng, (size + 3, n_features), kinds, dtype), np.arange(size + 3) < 3
    X = X / 4096 if dtype == "f8" else X  # so that no singular value overflows
    X[1] = 0
    with recording_routes() as taken:
        model = SubspaceClassifier(int(rng.integers(1, 12))).fit(X, y)
    assert "svd Gram/long columns" in taken
    for label in (0, 1):
        assert_right_basis(model.components_[label], model.singular_values_[label], X[y == label])


@pytest.mark.parametrize("size", [1e3, 1e5, 1e9, 1e14])
@pytest.mark.parametrize("direction", [np.ones(40), np.eye(40)[7]], ids=["offset", "column"])
def test_data_near_one_line(simd, size, direction):
    rng = np.random.default_rng(0)
    y = np.arange(200) % 4
    X = rng.normal(size=(200, 40)) + rng.normal(size=(4, 40))[y] + size * direction
    model = SubspaceClassifier(5).fit(X, y)
    with recording_routes() as taken:
        model.predict(X)
    assert "svd distances/common direction" in taken
    assert size > 1e9 or "svd distances/residual" not in taken

    # Rows inside a subspace, far from the line, of zeros, and of extreme size.
    inside = X[:9] @ model.components_[2].T @ model.components_[2]
    queries = np.vstack([X[:70], inside, X[:9] - size * direction, 0 * X[:1], 1e100 * X[:3]])
    found = model.transform(queries)
    expected = reference.projection_distances(queries, model.components_, "l2", np.longdouble)
    assert (abs(found - expected) <= 1e-10 * np.linalg.norm(queries, axis=1, keepdims=True)).all()
    assert_array_equal(model.predict(queries), found.argmin(axis=1))
    assert_array_equal(model.transform(queries[:70]), found[:70])
    queries[5, 3] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        model.predict(queries)
