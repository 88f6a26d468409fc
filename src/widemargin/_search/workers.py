"""Cuts a search into jobs, and hands them to joblib with a share of the cores each.

Each job, with its data, is bound into the function that joblib calls, not passed as an argument.
On Dask, joblib would send a large argument to a single worker, and the search would fail if that
worker died. A function that carries its data is simply run again on another worker.
"""

import math
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from joblib import effective_n_jobs
from joblib.parallel import ThreadingBackend, get_active_backend
from sklearn.utils.parallel import Parallel, delayed

from .._base.config import thread_count
from .job import Job, run_job, shares_folds
from .plan import Path
from .results import Trial

# Paths differ in cost a hundredfold, so each worker should get several jobs.
_JOBS_PER_WORKER = 8

Item = TypeVar("Item")


def _pieces(items: list[Item], count: int) -> list[list[Item]]:
    count = min(max(count, 1), len(items))
    return [items[len(items) * k // count : len(items) * (k + 1) // count] for k in range(count)]


def _by_source(search: Job) -> Iterator[Job]:
    groups: dict[tuple[int, bool, bool], list[Path]] = {}
    for path in search.paths:
        groups.setdefault((id(path.source), bool(path.steps), path.pairwise), []).append(path)
    for paths in groups.values():
        # A job on shared singular values does not need X, unless a scorer reads the matrices or
        # a later step may fail, in which case the whole pipeline is scored on them.
        stands_in = search.scoring.by_prediction and all(len(each.steps) == 1 for each in paths)
        unused = stands_in and paths[0].source is not search.X
        yield replace(search, paths=paths, X=None if unused else search.X)


def _divide(job: Job, n_workers: int) -> list[Job]:
    """Cut a job into pieces, keeping shared work together unless a worker would then be idle."""
    n_paths, n_splits, plenty = len(job.paths), len(job.splits), _JOBS_PER_WORKER * n_workers
    if job.paths[0].steps:
        by_path, by_split = math.ceil(n_workers / n_splits), plenty
    else:
        wanted = n_workers if any(map(shares_folds, job.paths)) else plenty
        by_path, by_split = plenty, math.ceil(wanted / n_paths)
    return [
        replace(job, paths=paths, splits=splits)
        for paths in _pieces(job.paths, by_path)
        for splits in _pieces(job.splits, by_split)
    ]


def run_search(
    search: Job, n_jobs: int | None, pre_dispatch: Any, report: Callable[..., Any] | None
) -> list[Trial]:
    """Every trial, in any order. `report` is told how many more are done."""
    jobs, n_workers = list(_by_source(search)), effective_n_jobs(n_jobs)
    if n_workers == 1:
        return [trial for job in jobs for trial in run_job(job, report)]

    jobs = [piece for job in jobs for piece in _divide(job, n_workers)]
    backend = get_active_backend()[0]
    # Dask runs a job on each thread of each worker, and this machine's cores say nothing of theirs.
    on_dask = type(backend).__name__ == "DaskDistributedBackend"
    share = 1 if on_dask else max(thread_count(None) // min(n_workers, len(jobs)), 1)
    # joblib ends its worker processes after an error or Ctrl-C, but lets its threads run on.
    cancelled = threading.Event() if isinstance(backend, ThreadingBackend) else None
    # Some backends hand over all results at the end, and the progress bar must wait for those.
    one_by_one = report and getattr(backend, "supports_return_generator", False)
    parallel = Parallel(
        n_jobs,
        pre_dispatch=pre_dispatch,
        batch_size=1,
        return_as="generator" if one_by_one else "list",
    )
    calls = (
        partial(run_job, replace(job, most_threads=share, cancelled=cancelled)) for job in jobs
    )
    trials = []
    try:
        for done in parallel(delayed(call)() for call in calls):
            trials += done
            if report:
                report(len(done))
    finally:
        if cancelled:
            cancelled.set()
    return trials
