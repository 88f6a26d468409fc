"""The results of a race, as `best_params_` and `cv_results_` show them."""

from typing import Any

import numpy as np

from .._search.results import parameter_columns
from .rung import Result


def describe(result: Result) -> dict[str, Any]:
    """A candidate as `best_params_` shows it."""
    candidate = result.candidate
    return {
        "machine": candidate.machine,
        "kernel": candidate.kernel,
        "scaling": candidate.scaling,
        "weighting_rounds": candidate.rounds,
        **result.parameters,
    }


def tabulate(stages: list[list[Result]], preferred: Result | None) -> dict[str, Any]:
    """`cv_results_`. The preferred result ranks first, and a later stage above an earlier one."""
    results = [result for stage in stages for result in stage]
    numbers = np.repeat(np.arange(len(stages)), list(map(len, stages)))
    scores, params = np.array([each.score for each in results]), list(map(describe, results))
    order = np.lexsort((-scores, -numbers, np.array([each is not preferred for each in results])))
    defined = [each.scores[~np.isnan(each.scores)] for each in results]
    return {
        "iter": numbers,
        "n_resources": np.array([each.n_rows for each in results]),
        "n_splits": np.array([len(each.scores) for each in results]),
        "mean_fit_time": np.array([each.fit_time for each in results]),
        **parameter_columns(params),
        "params": params,
        "mean_test_score": np.where(list(map(len, defined)), scores, np.nan),
        "std_test_score": np.array([each.std() if len(each) else np.nan for each in defined]),
        "rank_test_score": order.argsort().astype(np.int32) + 1,
    }
