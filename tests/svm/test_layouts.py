"""Sparse rows that are short or binary are made dense, with the same model as a result."""

import numpy as np
import pytest
import scipy.sparse as sp

import widemargin as wm
from widemargin._core import runtime


@pytest.mark.parametrize(
    ("width", "every", "value", "kernel", "route"),
    [
        (120, 10, 0.7, "rbf", "layout/short rows"),
        (120, 12, 0.7, "rbf", None),
        (130, 10, 0.7, "rbf", None),
        (120, 10, 0.7, "linear", None),
        (280, 28, 1.0, "tanimoto", "layout/binary rows"),
        (280, 35, 1.0, "tanimoto", None),
        (280, 28, 1e20, "laplacian", None),
    ],
)
def test_both_sides_of_each_condition(simd, width, every, value, kernel, route):
    rng = np.random.default_rng(0)
    X = rng.permuted(np.tile(np.arange(width) % every == 0, (1000, 1)), axis=1) * value
    y, queries = rng.normal(size=1000), X[:20] * rng.choice([1, 2.5], (20, 1))
    with runtime.recording_routes() as taken:
        model = wm.SVR(kernel=kernel, tol=1e-8).fit(sp.csr_array(X), y)
    is_skipped = route is None or (simd == "baseline" and value == 1)
    assert {name for name in taken if name.startswith("layout/")} == (
        set() if is_skipped else {route}
    )
    assert sp.issparse(model.support_vectors_)
    expected = wm.SVR(kernel=kernel, tol=1e-8).fit(X, y).predict(queries)
    for form in (np.asarray, sp.csr_array):
        np.testing.assert_allclose(model.predict(form(queries)), expected, atol=1e-6)
