"""How the kernel machines behave in a process: threads, forks, interruption and memory."""

import multiprocessing
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from helpers.machines import MACHINES, assert_identical, blobs, scores_of
from joblib import Parallel, delayed

from widemargin import SVC, SVR, SequentialSVC

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc, or forks")


def fitted(machine):
    return machine(n_jobs=2).fit(*blobs(800, 20))


def test_concurrent_fits_equal_serial_ones():
    with ThreadPoolExecutor(4) as pool:
        models = list(pool.map(fitted, MACHINES * 2))
    for model in models:
        assert_identical(model, fitted(type(model)))


def test_threads_share_a_fresh_model():
    X = blobs(300, 20, seed=1)[0]
    batches = [X, X.astype("f4"), X[:1], np.rint(X)] * 3
    for machine in (SVC, SVR):
        with ThreadPoolExecutor(6) as pool:
            answers = list(pool.map(fitted(machine).predict, batches))
        for batch, answer in zip(batches, answers, strict=True):
            np.testing.assert_array_equal(answer, fitted(machine).predict(batch))


@linux_only
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_can_fit():
    X, y = blobs(800, 20)
    expected = SVC(n_jobs=2).fit(X, y)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_identical(pool.apply_async(SVC(n_jobs=2).fit, (X, y)).get(60), expected)


def test_joblib_workers_fit_and_predict():
    X, y = blobs(800, 20)
    # With max_nbytes=0, every array reaches the workers as a read-only memory map.
    with Parallel(n_jobs=2, max_nbytes=0) as parallel:
        models = parallel(delayed(machine().fit)(X, y) for machine in MACHINES)
        answers = parallel(delayed(model.predict)(X) for model in models)
    for model, answer in zip(models, answers, strict=True):
        assert_identical(model, fitted(type(model)))
        np.testing.assert_array_equal(answer, model.predict(X))


def assert_interrupted(call):
    """The timer's thread can only send the signal if the call has released the GIL."""
    timer, start = threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]), time.monotonic()
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            call()
    finally:
        timer.cancel()
    # Left alone the call takes minutes, so this allows for any load on the machine.
    assert time.monotonic() - start < 5


@pytest.mark.parametrize(
    "model",
    [SVC(C=1e4, n_jobs=1), SVC(C=1e4, n_jobs=3), SVR(C=1e4), SequentialSVC(learning_rate=1e-3)],
    ids=repr,
)
def test_an_interrupted_fit_leaves_the_last_model(model):
    X, y = blobs(200_000, 6)
    small = X[:30] + 5 * y[:30, None]
    expected = scores_of(model.set_params(tol=0.9).fit(small, y[:30]), small)
    assert_interrupted(lambda: model.set_params(tol=1e-3).fit(X, y))
    np.testing.assert_array_equal(scores_of(model, small), expected)


@pytest.mark.parametrize("method", ["predict", "decision_function"])
def test_a_prediction_is_interrupted(method):
    X, y = blobs(2000, 500)
    model = SVC().fit(X, y)
    assert_interrupted(lambda: getattr(model, method)(np.broadcast_to(X[0], (10**7, 500))))


MEMORY_SCRIPT = """
import re
import numpy as np
from helpers.machines import blobs
from widemargin import SVC
from widemargin import SVR

def megabytes(field):
    with open("/proc/self/status") as status:
        return int(re.search(field + r":\\s*(\\d+)", status.read())[1]) / 1024

def rise(call):
    with open("/proc/self/clear_refs", "w") as peak:
        peak.write("5")
    before = megabytes("VmRSS")
    call()
    print(megabytes("VmHWM") - before)

def refit(n_times):
    for _ in range(n_times):
        for each in SVC(probability=True), SVR(kernel="linear"):
            each.fit(X[:140, :4], y[:140]).predict(X[:9, :4])

X, y = blobs(12000, 64, 2)
refit(20)
rise(lambda: refit(1000))
rise(lambda: SVC(cache_size=100_000).fit(X[:500], y[:500]))
model = SVC(cache_size=20, n_jobs=2)
rise(lambda: model.fit(X, y))
rise(lambda: model.decision_function(X))
X, y = blobs(20000, 4, 100, spread=0.01)
model = SVC(n_jobs=2).fit(X[:500], y[:500])
rise(lambda: model.decision_function(X))
"""


@linux_only
def test_memory_is_bounded():
    command, tests = [sys.executable, "-c", MEMORY_SCRIPT], Path(__file__).parents[1]
    output = subprocess.run(command, cwd=tests, check=True, stdout=subprocess.PIPE).stdout
    refits, unused_cache, fit, scores, many_classes = map(float, output.split())
    assert refits < 2
    assert unused_cache < 15
    # The rows take 6 MB, and so may the model and a packed copy. The kernel matrix takes 1100 MB.
    assert fit < 20 + 2 * 6 + 10
    assert scores < 15
    # The result takes 15 MB, and the scores of all pairs 750 MB.
    assert many_classes < 70


def test_what_cannot_fit_is_refused_with_its_size():
    with pytest.raises(MemoryError, match=r"\d+\.? [TP]iB"):
        SVC().fit(np.zeros((100_000, 1)), np.arange(100_000))
