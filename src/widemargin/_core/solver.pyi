import numpy as np

from .._base.limits import Control
from .._solvers.problems import Problems
from .._typing import Array, Floats, Indices
from .kernel import Samples

RESULT: np.dtype[np.void]

class Source:
    def __init__(
        self,
        float32: Samples | None,
        float64: Samples,
        group_start: Indices,
        cache_bytes: int,
        reused: bool,
        locality: tuple[bool, float] | None,
        n_threads: int,
    ) -> None: ...
    def solve(
        self,
        problems: Problems,
        control: Control,
        tol: float,
        submatrix_bytes: int,
        most_members: int,
        shrinking: bool,
        learning_rate: float,
    ) -> tuple[Floats, Floats, Array, float]: ...
