from .._solvers.problems import Problems
from .._typing import Array, Floats, Indices

def collect_terms(
    problems: Problems, coef: Floats, entry_rows: Array, n_rows: int
) -> tuple[Indices, Indices, Array, Floats, Floats]: ...
