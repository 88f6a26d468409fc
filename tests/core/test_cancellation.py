"""An event stops a helper thread's calls into the core, as Ctrl-C stops the main thread's."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers.machines import blobs
from numpy.testing import assert_equal

import widemargin as wm
from widemargin._base.limits import cancellable
from widemargin._core import kernel, svd


def test_no_call_starts_once_the_event_is_set(job):
    event = threading.Event()
    with cancellable(event):
        assert_equal(job(1), job.expected)
        event.set()
        with pytest.raises(KeyboardInterrupt):
            job(1)
    assert_equal(job(1), job.expected)


def test_other_threads_carry_on():
    event = threading.Event()
    event.set()
    with cancellable(event), ThreadPoolExecutor(1) as pool:
        assert pool.submit(wm.kernel_matrix, [[1.0]]).result() == 1


class SetOnceRunning(threading.Event):
    """Is clear when the call starts, and set when it next looks."""

    def is_set(self):
        was_set = super().is_set()
        self.set()
        return was_set


@pytest.mark.parametrize("n_threads", [1, 3])
@pytest.mark.parametrize("call", ["survey", "subspaces", "screening"])
def test_a_running_call_notices_the_event(call, n_threads):
    """Each call takes many seconds if left alone, and none of them has a progress display."""
    row, n_rows = blobs(1, 20_000)[0], 10**6
    X = np.broadcast_to(row, (n_rows, row.size))
    with cancellable(SetOnceRunning()), pytest.raises(KeyboardInterrupt):
        if call == "survey":
            kernel.Survey(X, None, None, True, n_threads)
        elif call == "subspaces":
            wm.SubspaceClassifier(1, n_jobs=n_threads).fit(X, np.arange(n_rows) % 2)
        else:
            svd.screen_subspaces(X, np.eye(2, row.size)[:, None].copy(), 0.0, False, n_threads)
