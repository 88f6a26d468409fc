from typing import Protocol

from .._base.limits import Control
from .._solvers.problems import Problems, Solution
from .._typing import Array, Floats, Indices, Matrix

OWN_SIDE: int
TINY_ROWS: int

class _TwinPenalties(Protocol):
    @property
    def ridge(self) -> Floats: ...
    @property
    def costs(self) -> Floats: ...

def solve_svms(
    X: Matrix,
    problems: Problems,
    offsets: Indices,
    control: Control,
    weight_start: Indices | None,
    max_cg_steps: int,
    given: Solution | None = None,
) -> tuple[tuple[Array, ...], Floats]: ...
def solve_twin_planes(
    X: Matrix,
    problems: Problems,
    offsets: Indices,
    control: Control,
    weight_start: Indices | None,
    penalties: _TwinPenalties,
    norm_rank: int,
) -> tuple[tuple[Array, ...], Array]: ...
def solve_multirank(
    X: Matrix,
    problems: Problems,
    offsets: Indices,
    control: Control,
    weight_start: Indices | None,
    penalties: _TwinPenalties | None,
    height: int,
    first_factor: Floats,
) -> tuple[tuple[Array, ...], Array | None, Floats]: ...
def solve_support_matrix(
    X: Matrix,
    problems: Problems,
    offsets: Indices,
    control: Control,
    weight_start: Indices,
    height: int,
    costs: Floats,
    nuclear: Floats,
) -> tuple[Array, ...]: ...
