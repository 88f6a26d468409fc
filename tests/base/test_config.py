import os
import platform
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import widemargin
from widemargin._base import config as _config
from widemargin._base.config import thread_count
from widemargin._core import runtime


def test_show_config(capsys, simd):
    widemargin.show_config()
    shown = capsys.readouterr().out
    assert widemargin.__version__ in shown
    assert f"instruction set: {simd} " in shown
    assert f"threads: {thread_count(None)}" in shown


def test_the_environment_lowers_the_instruction_set():
    code = "import widemargin; widemargin.show_config()"
    environment = os.environ | {"WIDEMARGIN_SIMD": "baseline"}
    shown = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert "instruction set: baseline" in shown


@pytest.mark.skipif(platform.machine() != "x86_64" or sys.platform != "linux", reason="reads /proc")
def test_the_instruction_sets_are_those_that_the_system_reports():
    flags = set(Path("/proc/cpuinfo").read_text().split())
    avx2 = {"avx2", "fma"}
    avx512 = avx2 | {"avx512f", "avx512dq", "avx512bw", "avx512vl"}
    needs = {
        "baseline": set(),
        "avx2": avx2,
        "avx512bw": avx512,
        "avx512": avx512 | {"avx512_vnni"},
    }
    found = runtime.instruction_sets()
    assert set(found) - {"avxvnni"} == {name for name in needs if needs[name] <= flags}
    assert "avxvnni" in found or "avx_vnni" not in flags  # older kernels do not list this flag


def test_an_instruction_set_is_never_raised_beyond_the_machine(simd):
    for name in ("avx2", "avxvnni", "avx512bw", "avx512", "neon"):
        runtime.use_instruction_set(name)
        assert runtime.instruction_set() in runtime.instruction_sets()
    with pytest.raises(ValueError, match="WIDEMARGIN_SIMD must be one of"):
        runtime.use_instruction_set("sse9")


@pytest.fixture
def eight_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(_config, "cpu_count", lambda: 8)
    _config._thread_counts.cache_clear()
    yield
    _config._thread_counts.cache_clear()


def listed():
    (ours,) = (each for each in threadpool_info() if each["user_api"] == "widemargin")
    return ours


@pytest.mark.parametrize(
    ("value", "default"), [("1", 1), (" 3,2", 3), ("64", 8), ("0", 8), ("", 8), ("many", 8)]
)
def test_the_environment_lowers_only_the_default(eight_cores, monkeypatch, value, default):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert [thread_count(n_jobs) for n_jobs in (None, -1, -2, -20, 5)] == [default, 8, 7, 1, 5]


@pytest.mark.parametrize("variable", ["OMP_NUM_THREADS", "LOKY_MAX_CPU_COUNT"])
@pytest.mark.parametrize("n_jobs", [-1, -2, -1000])
def test_negative_threads_are_counted_as_joblib_counts_them(monkeypatch, variable, n_jobs):
    assert thread_count(n_jobs) == joblib.effective_n_jobs(n_jobs)
    monkeypatch.setenv(variable, "1")
    assert thread_count(n_jobs) == joblib.effective_n_jobs(n_jobs)


def test_threadpoolctl_lists_the_library(eight_cores):
    ours = listed()
    assert (ours["num_threads"], ours["version"]) == (8, widemargin.__version__)
    assert os.path.samefile(ours["filepath"], runtime.__file__)


@pytest.mark.parametrize(("user_api", "limited"), [(None, 1), ("widemargin", 1), ("blas", 8)])
def test_threadpoolctl_limits_the_default(eight_cores, user_api, limited):
    X = np.random.default_rng(0).normal(size=(300, 5))
    with threadpool_limits(1, user_api):
        assert thread_count(None) == listed()["num_threads"] == limited
        assert (thread_count(3), thread_count(-1)) == (3, 8)
        with runtime.Fault("thread", 0, 0) as starts:
            widemargin.kernel_matrix(X)
        assert (starts.n_seen == 0) == (limited == 1)
    assert thread_count(None) == 8


def test_threadpoolctl_limits_nest_and_leave_nothing_behind(eight_cores, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    with threadpool_limits(4, "widemargin"):
        for limit, expected in (1, 1), (2, 2), (64, 8):
            with threadpool_limits(limit, "widemargin"):
                assert thread_count(None) == expected
            assert thread_count(None) == 4
    assert thread_count(None) == 2
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert thread_count(None) == 8


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no affinity on this system")
def test_threads_follow_the_affinity():
    before = os.sched_getaffinity(0)
    try:
        os.sched_setaffinity(0, {min(before)})
        assert thread_count(None) == 1
    finally:
        os.sched_setaffinity(0, before)


@pytest.mark.parametrize("n_jobs", [0, "2", 1.5])
def test_bad_threads_set_after_a_fit_are_named(n_jobs):
    model = widemargin.SVC().fit([[0], [1]], [0, 1]).set_params(n_jobs=n_jobs)
    with pytest.raises(ValueError, match="'n_jobs' parameter"):
        model.predict([[0]])
