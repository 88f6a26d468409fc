"""Checks that every call on matrices shares."""

import numpy as np
import pytest

import widemargin as wm

ROWS = np.random.default_rng(0).normal(size=(10, 4))
LABELS = np.arange(10) % 2


@pytest.mark.parametrize("shape", [(10, 4), (10, 2, 2)])
@pytest.mark.parametrize(
    "call",
    [
        wm.singular_values,
        lambda X: wm.low_rank(X, 1),
        lambda X: wm.projection_distances(X, np.eye(4)[None, :2]),
        lambda X: wm.SingularValueMap(matrix_shape=(2, 2)).fit(X),
        lambda X: wm.SubspaceClassifier().fit(ROWS, LABELS).predict(X),
        lambda X: wm.MultiRankSVC(matrix_shape=(2, 2)).fit(X, LABELS),
    ],
)
def test_masked_entries_are_refused_in_rows_as_in_stacks(call, shape):
    call(np.ma.masked_greater(ROWS.reshape(shape), 100))
    with pytest.raises(ValueError, match="X has masked entries"):
        call(np.ma.masked_greater(ROWS.reshape(shape), 1))


@pytest.mark.parametrize("shape", [(True, -1), np.array([1, 4], np.uint8)])
def test_a_shape_may_hold_any_integers(shape):
    assert wm.SingularValueMap(matrix_shape=shape).fit(ROWS).matrix_shape_ == (1, 4)


def test_bases_of_unequal_size_are_named():
    with pytest.raises(ValueError, match="bases must be"):
        wm.projection_distances(ROWS, [np.eye(4)[:1], np.eye(4)[:2]])
