"""The instruction set and the number of threads in use."""

import os
from functools import cache
from importlib.metadata import version
from typing import ClassVar

import threadpoolctl
from joblib import cpu_count

from .._checks.parameters import check_parameters
from .._core import runtime

__version__ = version("widemargin")

runtime.use_instruction_set(os.environ.get("WIDEMARGIN_SIMD") or runtime.instruction_sets()[-1])

# More threads than this only cost memory, whatever `n_jobs` asks for.
_MOST_THREADS = 1024


@cache
def _thread_counts(n_allowed: int | None, variables: tuple[bytes, bytes]) -> tuple[int, int]:
    """The number of cores that joblib counts, and that number capped by OMP_NUM_THREADS.

    Counting takes longer than a small prediction, so the result is cached. The arguments are the
    cache's key: the number of cores in the affinity mask, and the environment variables.
    """
    cores, limit = int(cpu_count()), variables[0].partition(b",")[0].strip()
    return cores, min(cores, int(limit)) if limit.isdigit() and int(limit) > 0 else cores


def _cores_and_default() -> tuple[int, int]:
    n_allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    return _thread_counts(n_allowed, runtime.thread_variables())


class _Controller(threadpoolctl.LibController):
    """Lets threadpoolctl read and limit the default number of threads, for the whole process."""

    user_api = internal_api = "widemargin"
    filename_prefixes = (os.path.basename(runtime.__file__).lower(),)
    check_symbols = ("widemargin_runtime",)
    limit: ClassVar[int | None] = None

    def get_num_threads(self) -> int:
        return _Controller.limit or _cores_and_default()[1]

    def set_num_threads(self, num_threads: int) -> None:
        # threadpoolctl lifts a limit by setting the number that it read before. Keeping that number
        # would stop the default from following later changes to the affinity or the environment.
        lifted = num_threads < 1 or num_threads == _cores_and_default()[1]
        _Controller.limit = None if lifted else int(num_threads)

    def get_version(self) -> str:
        return __version__


threadpoolctl.register(_Controller)


def thread_count(n_jobs: int | None) -> int:
    """The threads that `n_jobs` stands for.

    None is every core that `joblib.cpu_count` counts, within threadpoolctl's limit or, without one,
    OMP_NUM_THREADS. A number overrides both. As in joblib, -1 is all cores and -2 all but one.
    """
    if n_jobs is not None and (type(n_jobs) is not int or n_jobs == 0):  # it may be set after a fit
        check_parameters("the estimator", {"n_jobs": n_jobs})
    if n_jobs is not None and n_jobs > 0:
        return min(int(n_jobs), _MOST_THREADS)
    cores, default = _cores_and_default()
    if n_jobs is not None:
        return max(cores + 1 + int(n_jobs), 1)
    limit = _Controller.limit
    return default if limit is None else min(limit, cores)


def show_config() -> None:
    """Print the version, the instruction set in use and the default number of threads.

    Examples
    --------
    >>> import widemargin
    >>> widemargin.show_config()  # doctest: +ELLIPSIS
    widemargin ...
    instruction set: ...
    threads: ...
    """
    available = ", ".join(runtime.instruction_sets())
    print(f"widemargin {__version__}")
    print(f"instruction set: {runtime.instruction_set()} (available: {available})")
    print(f"threads: {thread_count(None)}")
