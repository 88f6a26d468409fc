"""Refused memory and interruption, at points spread over every kind of call."""

import ctypes
import gc
import os
from contextlib import suppress
from functools import partial
from itertools import cycle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_equal

from widemargin._core.runtime import Fault

ERRORS = {"allocation": MemoryError, "checkpoint": KeyboardInterrupt}
N_POINTS = int(os.environ.get("WIDEMARGIN_FAULT_POINTS", 6))
NEVER = 2**62

each_hazard = pytest.mark.parametrize("hazard", ERRORS)


def sweep(call, hazard):
    """Pairs of an occurrence of the hazard in the call, and the number of threads to meet it on.

    Half are evenly spaced. The others lie early, where a call is set up in many different steps.
    """
    with Fault(hazard, NEVER, NEVER) as counter:
        call()
    assert counter.n_seen > 0
    spaced = np.linspace(1, counter.n_seen, N_POINTS // 2 + 1)
    early = np.geomspace(2, counter.n_seen, N_POINTS // 2, endpoint=False)
    return list(zip(sorted({int(point) - 1 for point in (*spaced, *early)}), cycle([1, 3])))


def fails(call, hazard, point):
    """Whether the call fails, as it must unless the threads' timing keeps it short of the point."""
    with Fault(hazard, point, NEVER) as fault:
        try:
            call()
        except ERRORS[hazard]:
            return True
    assert fault.n_seen <= point
    return False


@each_hazard
def test_a_failed_call_does_not_affect_the_next(job, hazard):
    points = sweep(partial(job, 1), hazard)
    assert sum(fails(partial(job, n_jobs), hazard, point) for point, n_jobs in points) > 1
    assert_equal(job(3), job.expected)


@each_hazard
def test_a_failed_fit_keeps_the_last_model(estimator_job, hazard):
    job = estimator_job
    models = {n_jobs: job.earlier_model(n_jobs) for n_jobs in (1, 3)}
    before = job.query(models[1])
    for point, n_jobs in sweep(partial(job.fit, job.earlier_model(1)), hazard):
        if not fails(partial(job.fit, models[n_jobs]), hazard, point):
            models[n_jobs] = job.earlier_model(n_jobs)
        assert_equal(job.query(models[n_jobs]), before)
    assert_equal(job.query(job.fit(models[3])), job.query(job.fit(job.earlier_model(1))))


@each_hazard
def test_a_failed_first_query_leaves_nothing_half_built(estimator_job, hazard):
    job, intact = estimator_job, estimator_job.earlier_model(1)
    points, expected = sweep(partial(job.query, intact), hazard), job.query(intact)
    for point, n_jobs in points[::3]:
        model = job.earlier_model(n_jobs)
        fails(partial(job.query, model), hazard, point)
        assert_equal(job.query(model), expected)


def test_a_call_that_survives_one_refused_allocation_is_right(job):
    """A cache can shrink, and a search can fit a candidate again by itself."""
    for point, n_jobs in sweep(partial(job, 1), "allocation"):
        with Fault("allocation", point, point + 1), suppress(MemoryError):
            for found, wanted in zip(job(n_jobs), job.expected, strict=True):
                assert_allclose(found, wanted, atol=0.01)


@pytest.fixture
def heap_bytes():
    """A function that gives the bytes now allocated by malloc."""
    try:
        count = ctypes.CDLL(None)["__sanitizer_get_current_allocated_bytes"]
    except (AttributeError, TypeError):
        pytest.skip("only a sanitizer's allocator keeps an exact count")
    count.restype = ctypes.c_size_t
    gc.collect()
    gc.freeze()  # so that each later collection looks only at new objects
    yield count
    gc.unfreeze()


@each_hazard
def test_failed_calls_leak_nothing(job, hazard, heap_bytes):
    """Python's own caches grow now and then, but a leak would grow the heap on every sweep."""
    points = sweep(partial(job, 1), hazard)

    def growth():
        before = heap_bytes()
        for point, n_jobs in points:
            fails(partial(job, n_jobs), hazard, point)
        gc.collect()
        return heap_bytes() - before

    assert any(growth() <= 0 for _ in range(20))
