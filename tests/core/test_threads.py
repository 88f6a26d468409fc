"""Results do not depend on the threads. Under the thread sanitizer these tests also find races."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers.machines import blobs, scores_of
from numpy.testing import assert_equal

from widemargin import SVC, SVR, TwinSVC
from widemargin._core.runtime import Fault, Profile


@pytest.mark.parametrize("refused", [(0, 0), (1, 2), (0, 2**62)], ids=["none", "one", "all"])
def test_a_team_does_without_the_threads_that_are_refused(job, refused):
    with Fault("thread", *refused) as starts:
        found = job(4)
    assert starts.n_seen > 0
    assert_equal(found, job.expected)


@pytest.mark.parametrize(
    ("machine", "parameters", "shape"),
    [
        (SVC, {}, (9000, 4)),
        (SVR, {"epsilon": 0.3}, (4200, 100)),
        (SVC, {"gamma": 300, "tol": 0.1}, (5000, 4)),
        (SVC, {"kernel": "linear"}, (3000, 150)),
        (TwinSVC, {}, (600, 200)),
    ],
)
def test_loops_that_only_a_large_fit_cuts_into_tasks(machine, parameters, shape):
    X, y = blobs(*shape, n_classes=2, spread=0.15)
    with Fault("thread", 0, 0):
        found = scores_of(machine(n_jobs=3, **parameters).fit(X, y), X[:200])
    assert_equal(found, scores_of(machine(n_jobs=1, **parameters).fit(X, y), X[:200]))


def test_concurrent_calls_do_not_interfere(job):
    with ThreadPoolExecutor(2) as pool:
        for found in pool.map(job, [2, 2]):
            assert_equal(found, job.expected)


def test_threads_query_one_model(estimator_job):
    shared, alone = estimator_job.earlier_model(2), estimator_job.earlier_model(1)
    with ThreadPoolExecutor(3) as pool:
        for found in pool.map(estimator_job.query, [shared] * 3):
            assert_equal(found, estimator_job.query(alone))


@pytest.mark.parametrize("n_jobs", [1, 16])
def test_a_profile_finds_work_off_the_critical_path_without_threads(n_jobs):
    X, y = blobs(1500, 10, n_classes=5)
    with Fault("thread", 0, 0) as starts, Profile() as profile:
        model = SVC(n_jobs=n_jobs).fit(X, y)
    assert starts.n_seen == 0
    assert profile.critical_path > 0
    assert (profile.critical_path == profile.work) == (n_jobs == 1)
    assert_equal(model.dual_coef_, SVC(n_jobs=1).fit(X, y).dual_coef_)
