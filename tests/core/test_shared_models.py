"""Threads that share a fresh model get its serial answers, also on a Python without the GIL."""

import pickle
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers.stored_models import CASES, assert_same_outputs, fitted, outputs

N_THREADS = 4


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="has a GIL anyway")
def test_importing_leaves_the_gil_off():
    assert not sys._is_gil_enabled()


@pytest.mark.parametrize("name", CASES)
def test_threads_fit_and_predict_side_by_side(name):
    model, X = fitted(name)
    expected, shared = outputs(model, X), pickle.loads(pickle.dumps(model))
    start = threading.Barrier(N_THREADS)

    def work(_):
        start.wait()
        return outputs(shared, X), outputs(fitted(name)[0], X)

    with ThreadPoolExecutor(N_THREADS) as pool:
        for answers in pool.map(work, range(N_THREADS)):
            for found in answers:
                assert_same_outputs(found, expected)
