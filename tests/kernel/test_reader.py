"""Reading rows of any type and layout. Long rows that are stored by columns are read together."""

import numpy as np
import pytest
from helpers.routes import named_routes
from helpers.strategies import dtypes, edge_sizes, in_layout, layouts, random_values, seeds
from hypothesis import given
from hypothesis import strategies as st

from widemargin import SVC, ReducedSVC, SubspaceClassifier, kernel_matrix
from widemargin._checks.data import readable
from widemargin._core.kernel import copy_rows
from widemargin._core.runtime import recording_routes


@given(seeds, st.integers(0, 100), edge_sizes(257), dtypes, layouts, st.integers(1, 3))
def test_copied_rows_match_numpy(simd, seed, n_rows, n_features, dtype, layout, n_threads):
    rng = np.random.default_rng(seed)
    X = random_values(rng, (70, n_features), dtype)
    rows = rng.integers(len(X), size=n_rows).astype(np.intp)
    copied = copy_rows(readable(in_layout(X, layout)), rows, n_threads)
    np.testing.assert_array_equal(copied, X[rows].astype(np.float64))


@pytest.mark.parametrize(
    ("n_features", "together"), [(63, False), (64, True), (2**17, True), (2**17 + 1, False)]
)
def test_only_long_rows_that_fit_the_buffer_are_read_together(n_features, together):
    X = np.random.default_rng(0).normal(size=(n_features, 2)).T
    with recording_routes() as taken:
        np.testing.assert_array_equal(copy_rows(X, np.arange(2, dtype=np.intp), 1), X)
    assert taken == (named_routes("reader") if together else set())


@pytest.mark.parametrize(
    "model", [SVC(), SVC(kernel="laplacian"), ReducedSVC(random_state=0), SubspaceClassifier()]
)
@pytest.mark.parametrize("dtype", ["f8", "f4", "u1"])
def test_a_table_stored_by_columns_gives_the_same_bits(model, dtype):
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=601)
    X = (100 * rng.random((601, 131)) + 9 * y[:, None]).astype(dtype)
    scores = model.fit(X, y).decision_function(X)
    for stored in (np.asfortranarray(X), np.asfortranarray(X[::-1, ::-1])[::-1, ::-1]):
        np.testing.assert_array_equal(model.fit(stored, y).decision_function(stored), scores)
        np.testing.assert_array_equal(kernel_matrix(stored), kernel_matrix(X))


def test_a_missing_value_is_found_among_rows_that_are_read_together():
    X = np.asfortranarray(np.random.default_rng(0).normal(size=(90, 70)))
    model = SVC().fit(X, np.arange(90) % 2)
    X[77, 69] = np.nan
    for call in (lambda: model.predict(X), lambda: model.fit(X, np.arange(90) % 2)):
        with pytest.raises(ValueError, match="NaN") as raised:
            call()
        assert raised.value.sample == 77
