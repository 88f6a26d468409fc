from typing import Any

from .._typing import Array, Floats, Matrix

def solve_machines(
    X: Matrix,
    problems: Any,
    control: Any,
    weights: Floats,
    intercepts: Floats | None,
    dual: Floats | None,
) -> Array: ...
def descend_kernel_svms(
    X: Matrix, problems: Any, control: Any, budget: float
) -> tuple[Floats, Floats, Array]: ...
def score_by_weights(
    X: Matrix, weights: Floats, intercepts: Floats, n_threads: int
) -> tuple[Floats, bool]: ...
