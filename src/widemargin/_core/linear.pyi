from typing import Any

from .._base.limits import Control
from .._solvers.problems import Problems, Solution
from .._typing import Floats, Indices, Matrix

OWN_SIDE: int
TINY_ROWS: int

def solve(
    X: Matrix,
    problems: Problems,
    offsets: Indices,
    control: Control,
    weight_start: Indices | None,
    ridge: Floats | None = None,
    costs: Floats | None = None,
    norm_rank: int = 0,
    height: int = 0,
    first_factor: Floats | None = None,
    judged: Solution | None = None,
    max_cg_steps: int = 0,
) -> list[tuple[Any, ...]]: ...
