"""Fitting Dask arrays, on the local schedulers and on worker processes."""

import itertools
import os
import pickle
import signal

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.reduced import assert_same_model, curved
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from widemargin import LinearSVC, ReducedSVC, ReducedSVR
from widemargin._passes import driver

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
distributed = pytest.importorskip("distributed")
cluster = pytest.importorskip("widemargin._passes.cluster")
X, Y, TARGET = curved(3000, n_classes=3)
WEIGHTS = np.arange(len(X)) // 700
SMALL = {"n_basis": 30, "random_state": 0}


@pytest.fixture(autouse=True)
def large_soon(monkeypatch):
    monkeypatch.setattr(driver, "_SMALL_PASS", 1e6)


@pytest.mark.parametrize("chunks", [-1, (170, 2), ((1, 0, 2998, 1), 5)])
def test_any_chunks_give_the_local_model(chunks):
    names = np.array(["ash", "elm", "oak"])[Y]
    local = ReducedSVC(class_weight="balanced", **SMALL).fit(X, names, WEIGHTS)
    data = da.from_array(X, chunks), da.from_array(names, 999), WEIGHTS
    model = clone(local).fit(*data)
    assert_same_model(model, local, X)
    np.testing.assert_array_equal(model.classes_, local.classes_, strict=True)


@pytest.mark.parametrize(
    "model, y",
    [
        (ReducedSVR(epsilon=0.1, **SMALL), np.column_stack([TARGET, X[:, 1]])),
        (ReducedSVR(**SMALL), TARGET.tolist()),
        (ReducedSVC(probability=True, **SMALL), np.column_stack([Y == 0, Y == 1])),
        (ReducedSVC(**SMALL), sp.csr_array(np.column_stack([Y == 0, Y == 1]))),
    ],
)
def test_sparse_chunks_and_every_kind_of_target(model, y):
    local = clone(model).fit(X, y)
    model = clone(model).fit(da.from_array(X, (1100, -1)).map_blocks(sp.csr_matrix), y)
    assert_same_model(model, local, X)
    if hasattr(model, "predict_proba"):
        np.testing.assert_allclose(model.predict_proba(X), local.predict_proba(X), atol=1e-3)


def test_negative_weights_in_chunks_get_one_warning():
    weights = np.where(np.arange(len(X)) % 700 == 0, -1, WEIGHTS)
    message = f"negative for {np.count_nonzero(weights < 0)} of {len(X)} samples"
    with pytest.warns(UserWarning, match=message) as caught:
        model = ReducedSVR(**SMALL).fit(da.from_array(X, 500), TARGET, da.from_array(weights, 500))
    assert len(caught) == 1
    assert_same_model(model, clone(model).fit(X, TARGET, weights.clip(0)), X)


def test_chunks_of_unknown_size_are_measured():
    data, y = da.from_array(X, (1000, -1)), da.from_array(TARGET, 1000)
    model = ReducedSVR(**SMALL).fit(data[y > 0], y[y > 0])
    assert_same_model(model, clone(model).fit(X[TARGET > 0], TARGET[TARGET > 0]), X)


def test_bad_input_in_a_chunk_is_named():
    model, spoilt = ReducedSVC(**SMALL), X.copy()
    spoilt[2345] = np.nan
    data = da.from_array(X, (1000, -1))
    for given, message in [
        ((da.from_array(spoilt, (1000, -1)), Y), "sample 2345"),
        ((data, Y[1:]), "inconsistent numbers of samples"),
        ((data, None), "requires y"),
        ((data, TARGET), "Unknown label type"),
        ((data, 0 * Y), "1 class"),
        ((data, Y, 0 * WEIGHTS), "zero or negative weights"),
        ((data[:, 0], Y), "two dimensions"),
        ((data, Y[:, None, None]), "dim 3"),
        ((data, Y, np.full(len(X), 1e305)), "sample_weight overflows"),
        ((data, Y, data[:, :2]), r"sample_weight has shape \(3000, 2\)"),
        ((data.map_blocks(lambda rows: rows[::2]), Y), "chunk of X at row .* declares"),
        ((data.map_blocks(lambda rows: rows[:, :2]), Y), "chunk of X at row .* declares"),
        ((data, da.from_array(Y, 1000).map_blocks(np.repeat, 2)), "inconsistent numbers"),
        ((data, Y, data[:, 0].map_blocks(np.repeat, 2)), "chunk of sample_weight"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(*given)
    with pytest.raises(TypeError, match="missing values"):
        model.fit(data, np.array(["ash", "elm", None])[Y])


def test_only_overloaded_workers_give_blocks_away():
    _balanced = cluster._balanced
    assert _balanced(list("aaab"), [9] * 4, {"a": 3, "b": 1}) == list("aaab")
    assert _balanced(list("aaaa"), [9] * 4, {"a": 1, "b": 1}) == list("bbaa")
    assert _balanced(list("aab"), [9] * 3, {"a": 1, "b": 1}) == list("aab")


@pytest.fixture(scope="module")
def workers():
    """A client of two worker processes. It computes graphs only while it is the scheduler."""
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1"}
    with distributed.Client(
        dashboard_address="127.0.0.1:0", set_as_default=False, **options
    ) as own:
        yield own


@pytest.fixture
def client(workers):
    with dask.config.set(scheduler=workers):
        yield workers


@pytest.mark.parametrize(
    "model, layout",
    [
        (ReducedSVC(probability=True, n_basis=12, random_state=0), np.asarray),
        (ReducedSVC(**SMALL), sp.csr_matrix),
        (LinearSVC(), np.asarray),
    ],
)
def test_no_row_reaches_the_client_but_the_starting_vectors(client, model, layout, monkeypatch):
    rows = np.hstack([X, X**2 / 3, np.cos(X)])
    if layout is not np.asarray:
        rows[:, 1:] *= np.random.default_rng(0).random(rows[:, 1:].shape) < 0.1
    received, gather = [], client.gather

    def record(*arguments, **options):
        received.append(pickle.dumps(found := gather(*arguments, **options)))
        return found

    monkeypatch.setattr(client, "gather", record)
    found = clone(model).fit(da.from_array(rows, (500, -1)).map_blocks(layout), Y == 0)
    everything, local = b"".join(received), clone(model).fit(layout(rows), Y == 0)
    assert sum(value.tobytes() in everything for value in rows[:, 0]) == getattr(
        model, "n_basis", 0
    )
    assert len(everything) < rows.nbytes / 2
    np.testing.assert_allclose(found.objective_, local.objective_, rtol=local.tol)
    if hasattr(model, "n_basis"):
        assert_same_model(found, local, rows)


def test_workers_give_the_local_model_if_a_pool_has_no_rows(client):
    weights = WEIGHTS * (np.arange(len(X)) >= 1500)
    model = ReducedSVR(**SMALL).fit(da.from_array(X, (1500, -1)), TARGET, weights)
    assert_same_model(model, clone(model).fit(X, TARGET, weights), X)


def test_worker_processes_give_the_local_model_even_if_one_is_stopped(client, monkeypatch):
    local, pool_grams = ReducedSVC(**SMALL).fit(X, Y), cluster._WorkerPools.total
    calls, stopped = itertools.count(), []

    def stop_a_worker_and_sum(*arguments):
        if next(calls) == 5:  # killed, so that it hands over neither its blocks nor its pool
            held = client.has_what()
            stopped.append(max(held, key=lambda address: len(held[address])))
            os.kill(client.run(os.getpid)[stopped[0]], getattr(signal, "SIGKILL", signal.SIGTERM))
        return pool_grams(*arguments)

    monkeypatch.setattr(cluster._WorkerPools, "total", stop_a_worker_and_sum)
    data = da.from_array(X, (500, -1))
    model = clone(local).set_params(max_time=600).fit(data, Y)
    assert stopped[0] not in client.has_what()
    assert_same_model(model, local, X)
    np.testing.assert_array_equal(model.predict(data).compute(), model.predict(X))
    with pytest.raises(ValueError, match="sample_weight contains NaN"):
        model.fit(data, Y, np.where(WEIGHTS == 2, np.nan, 1))
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model.set_params(max_time=0).fit(data, Y)
