"""Every estimator answers a Dask array with a lazy Dask array."""

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.stored_models import CASES, LABELS, METHODS, ROWS, fitted
from sklearn.exceptions import NotFittedError

import widemargin as wm

da = pytest.importorskip("dask.array")


def never_computed(chunk):
    raise AssertionError("The array was computed.")


@pytest.mark.parametrize("name", sorted(CASES.keys() - {"singular_value_map"}))
def test_answers_are_lazy_and_are_those_of_the_rows(name):
    model, X = fitted(name)
    X = X.toarray() if sp.issparse(X) else X
    data = da.from_array(X, ((7, 0, 17), *[2] * (X.ndim - 1)))
    for method in (getattr(model, each) for each in METHODS[:-1] if hasattr(model, each)):
        lazy, expected = method(data.map_blocks(never_computed, meta=X[:0])), method(X)
        assert (type(lazy), lazy.shape, lazy.dtype) == (da.Array, expected.shape, expected.dtype)
        np.testing.assert_array_equal(method(data).compute(), expected, strict=True)


def test_a_later_fit_does_not_change_a_lazy_answer():
    model = wm.SVC().fit(ROWS, LABELS)
    data = da.from_array(ROWS, (5, -1))
    lazy = model.predict(data[data[:, 0] > 0].map_blocks(sp.csr_matrix))
    expected = model.predict(ROWS[ROWS[:, 0] > 0])
    model.fit(ROWS, LABELS + 7)
    np.testing.assert_array_equal(lazy.compute(), expected)
    assert model.score(data, da.from_array(LABELS + 7)) == model.score(ROWS, LABELS + 7)


def test_an_override_is_applied_once():
    class Shifted(wm.SVR):
        def predict(self, X):
            return super().predict(X) + 1

    model = Shifted().fit(ROWS, LABELS)
    np.testing.assert_array_equal(
        model.predict(da.from_array(ROWS, 5)).compute(), model.predict(ROWS)
    )


def test_errors_that_need_no_rows_are_raised_at_once():
    with pytest.raises(NotFittedError):
        wm.SVC().predict(da.from_array(ROWS))
    with pytest.raises(ValueError, match="expecting 6 features"):
        wm.SVC().fit(ROWS, LABELS).predict(da.from_array(ROWS[:, :5]))
