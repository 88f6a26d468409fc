"""Searches on joblib's workers, and on a Dask cluster on loopback, give the local results."""

import os

import dask.array as da
import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster, get_worker
from helpers.searches import assert_same_results, classes, curve, textures
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from widemargin import PathSearchCV

GRID = {"C": [0.1, 1, 10], "gamma": [0.01, 0.1]}
CASES = {
    "narrow": (wm.SVR(), GRID, curve(500)),
    "shared kernel": (wm.SVR(), {"C": GRID["C"], "gamma": [0.01]}, curve(500, 120)),
    "pipeline": (
        make_pipeline(StandardScaler(), wm.SVC()),
        {f"svc__{name}": values for name, values in GRID.items()},
        classes(500, 4, 3),
    ),
    "singular values": (wm.SVDTwinSVC(), {"C": [1, 10], "ridge": [1, 10]}, textures()),
}


def results(name, **options):
    model, grid, data = CASES[name]
    search = PathSearchCV(model, grid, cv=3, error_score="raise", **options)
    return search.fit(*data).cv_results_


def threads_used(**options):
    scores = results("narrow", scoring=lambda model, X, y: model.n_jobs, **options)
    return scores["mean_test_score"].max()


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, **options)
    with cluster, Client(cluster) as connected:
        yield connected


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(("backend", "n_jobs"), [("loky", 2), ("threading", 7)])
def test_joblib_workers(name, backend, n_jobs):
    with joblib.parallel_config(backend=backend):
        found = results(name, n_jobs=n_jobs)
    assert_same_results(found, results(name), atol=0)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("backend", ["multiprocessing", "loky", "threading", "sequential"])
def test_the_progress_bar_works_on_every_backend(backend, capsys):
    for name in ("pipeline", "singular values"):
        with joblib.parallel_config(backend=backend):
            found = results(name, n_jobs=2, verbose=1)
        assert_same_results(found, results(name), atol=0)
        assert "{0}/{0}".format(3 * len(found["params"])) in capsys.readouterr().err


def test_workers_divide_the_cores(capsys):
    with joblib.parallel_config(backend="threading"):
        assert threads_used(n_jobs=2, verbose=1) <= max(joblib.cpu_count() // 2, 1)
    assert "18/18" in capsys.readouterr().err


@pytest.mark.parametrize("name", CASES)
def test_dask_gives_the_local_results(client, name):
    with joblib.parallel_config(backend="dask"):
        found = results(name, verbose=name == "narrow")
    assert_same_results(found, results(name), atol=0)


def test_dask_jobs_run_on_the_workers_with_a_thread_each(client):
    with joblib.parallel_config(backend="dask"):
        assert threads_used() == 1
        processes = results("narrow", scoring=lambda *_: os.getpid())["split0_test_score"]
    assert set(processes) <= set(client.run(os.getpid).values())


def test_chunked_prediction(client):
    X, y = classes(500, 4, 3)
    model = wm.SVC(n_jobs=1).fit(X, y)
    rows = da.from_array(X, chunks=(120, -1))
    labels = rows.map_blocks(model.predict, drop_axis=1, meta=model.classes_[:0])
    np.testing.assert_array_equal(labels.compute(), model.predict(X))


def test_a_worker_that_stops_midway_loses_nothing(client, tmp_path):
    victim, calls = next(iter(client.run(os.getpid))), tmp_path / "calls"

    def score_or_die(model, X, y):
        if get_worker().address == victim:
            with calls.open("a") as log:
                log.write(".")
            if calls.stat().st_size == 5:  # in its second job
                os._exit(1)
        return model.score(X, y)

    with joblib.parallel_config(backend="dask"):
        found = results("narrow", scoring=score_or_die)
    assert calls.stat().st_size == 5
    expected = results("narrow", scoring=lambda model, X, y: model.score(X, y))
    assert_same_results(found, expected, atol=0)
