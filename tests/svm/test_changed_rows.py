"""Warm starts after rows are added, dropped or reordered."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.machines import MACHINES, assert_certified, blobs
from helpers.strategies import dtypes, edge_sizes, in_layout, layouts, random_values, seeds
from hypothesis import given, settings
from hypothesis import strategies as st
from reference import hashes as reference
from sklearn.base import clone

from widemargin import SVC, SVR, kernel_matrix, load, save
from widemargin._core.runtime import recording_routes
from widemargin._svm.matching import match, row_hashes

KEPT = "warm start/kept products"


def changed(n_rows):
    """The rows of a first fit, and those of a second: some dropped, some added, all shuffled."""
    step = n_rows // 100
    return np.arange(n_rows - step), step + np.random.default_rng(0).permutation(n_rows - step)


def refit(model, X, y):
    with recording_routes() as taken:
        model.fit(X, y)
    return taken


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_a_pickled_model_finds_its_rows_again(machine, container):
    X, y = blobs(2100, 4, 3, spread=0.7)
    first, second = changed(len(y))
    model = machine(gamma=0.2, warm_start=True).fit(container(X[first]), y[first])
    model = pickle.loads(pickle.dumps(model))
    assert {KEPT, "warm start/rows by value"} <= set(refit(model, container(X[second]), y[second]))
    assert_certified(model, X[second], y[second])
    assert np.sum(model.n_iter_) < np.sum(clone(model).fit(X[second], y[second]).n_iter_)


@pytest.mark.parametrize("options", [{}, {"multi_class": "ovr"}, {"kernel": "poly"}], ids=str)
def test_reordering_leaves_nothing_to_do(options, tmp_path):
    X, y = blobs(2100, 4, 3)
    model = SVC(gamma=0.2, warm_start=True, **options).fit(X, y)
    n_steps = model.n_iter_.sum()
    save(model, tmp_path / "model.wm")
    model = load(tmp_path / "model.wm")
    assert KEPT in refit(model, X[::-1], y[::-1])
    assert model.n_iter_.sum() < n_steps / 20
    assert_certified(model, X[::-1], y[::-1])


@pytest.mark.parametrize("machine", [SVC, SVR])
def test_copies_of_a_row_with_other_targets(machine):
    X, y = blobs(900, 3, 2)
    X, y = X[np.arange(900) % 150], y if machine is SVC else y + X[:, 0]
    model = machine(warm_start=True).fit(X, y)
    n_steps = np.sum(model.n_iter_)
    assert np.sum(model.fit(X[::-1], y[::-1]).n_iter_) < n_steps / 20
    assert_certified(model, X[::-1], y[::-1])


@pytest.mark.parametrize("change", ["gamma", "scale", "dual_coef_", "support_vectors_", "labels"])
def test_products_are_kept_only_for_the_same_model_and_kernel(change):
    X, y = blobs(2100, 4, 2)
    model = SVC(gamma="scale" if change == "scale" else 0.2, warm_start=True).fit(X, y)
    if change == "gamma":
        model.set_params(gamma=0.2001)
    elif change == "labels":
        y = 1 - y
    elif change != "scale":
        getattr(model, change)[0, 0] /= 2
    assert KEPT not in refit(model, X[5:], y[5:])
    assert_certified(model, X[5:], y[5:])


def test_kept_products_follow_a_stream_of_changes():
    X, y = blobs(2400, 4, 2)
    X[7, 0] = 1e20
    model, weights = SVC(gamma=0.2, warm_start=True).fit(X[:2100], y[:2100]), np.ones(2100)
    for step, C in enumerate([1, 3, 0.5, 0.5], 1):
        rows, weights[step::50] = slice(60 * step, 2100 + 60 * step), 0
        with recording_routes() as taken:
            model.set_params(C=C).fit(X[rows], y[rows], weights * 1.0)
        assert KEPT in taken or step == 4
        assert_certified(model, X[rows], y[rows], weights)


def test_the_certificate_allows_for_terms_that_the_kept_products_lack():
    X = np.random.default_rng(0).uniform(size=(3000, 2))
    y = np.sin(4 * X[:, 0]) + X[:, 1]
    model = SVR(gamma=300, epsilon=0.05, warm_start=True).fit(X, y)
    assert model._kept_missing > 0
    # One row moves to just outside the tube, and an error within the stated bound hides that.
    row = np.setdiff1d(np.arange(len(X)), model.support_)[1]
    y[row] = model.predict(X[[row]])[0] + 0.055
    model._kept_products[row] += 0.02
    model._kept_missing = 0.025
    assert KEPT in refit(model, X, y)
    assert_certified(model, X, y)


def test_a_model_without_warm_start_keeps_nothing_of_its_rows():
    X, y = blobs(2100, 4, 2)
    model = SVC(warm_start=True).fit(X, y).set_params(warm_start=False).fit(X, y)
    assert not any(name.startswith("_kept") for name in vars(model))


def test_appended_rows_that_are_scaled_again_are_found_by_position():
    X, y = blobs(600, 4, 2)
    model = SVC(warm_start=True).fit(X[:594], y[:594])
    assert "warm start/rows by position" in refit(model, 1.001 * X, y)
    assert_certified(model, 1.001 * X, y)


def test_a_callable_kernel_finds_its_samples():
    X, y = blobs(300, 4, 2)
    model = SVC(kernel=kernel_matrix, warm_start=True).fit(X, y)
    n_steps = model.n_iter_[0]
    assert model.fit(X[::-1], y[::-1]).n_iter_[0] < n_steps / 20


def test_hashes_depend_only_on_the_values():
    X = np.random.default_rng(0).integers(0, 3, (500, 30))
    X[0], X[1], X[2] = 0, np.eye(30)[0], np.eye(30)[1]
    hashes = row_hashes(X, 1)
    assert len(set(hashes)) == len(X)
    for same in (X.astype("u1"), np.asfortranarray(X, "f4"), -(0.0 - X), sp.csr_array(1.0 * X)):
        np.testing.assert_array_equal(row_hashes(same, 1), hashes)


@pytest.mark.parametrize("values", [(-1, 1), (0, 2), (0, 1), (-0.25, 0.25), (1e300, -1e300)])
def test_every_bit_of_a_hash_varies_on_two_valued_rows(values):
    hashes = row_hashes(np.random.default_rng(0).choice(values, (5000, 64)), 1)
    for shift in range(0, 64, 8):
        assert len(set(hashes >> np.uint64(shift) & np.uint64(255))) >= 128


@given(seeds, st.integers(0, 700), edge_sizes(257), dtypes, layouts, st.integers(1, 3))
def test_hashes_match_the_reference(simd, seed, n_rows, n_features, dtype, layout, n_threads):
    rng = np.random.default_rng(seed)
    X = random_values(rng, (n_rows, n_features), dtype)
    X[rng.random(X.shape) < 0.5] = 0
    expected = reference.row_hashes(X)
    np.testing.assert_array_equal(row_hashes(in_layout(X, layout), n_threads), expected)
    np.testing.assert_array_equal(row_hashes(sp.csr_array(X.astype("f8")), n_threads), expected)


@settings(max_examples=50)
@given(st.lists(st.integers(0, 5)), st.lists(st.integers(0, 5), min_size=1))
def test_each_key_is_matched_once(wanted, keys):
    wanted, keys = np.array(wanted, np.uint64), np.array(keys, np.uint64)
    found = match(wanted, np.zeros(len(wanted)), keys, np.zeros(len(keys)))
    places = found[found >= 0]
    assert (keys[places] == wanted[found >= 0]).all()
    assert len(set(places)) == sum(min(sum(wanted == k), sum(keys == k)) for k in range(6))
