from typing import Self

from .._kernel.expansion import Machines, Wanted
from .._kernel.kernels import Kernel
from .._typing import Array, Floats, Indices, Matrix

KERNEL_NAMES: tuple[str, ...]

class Survey:
    X: Matrix
    order: Indices | None
    centre: Floats | None
    norms: Floats
    mean: float
    variance: float
    largest_norm: float
    def __init__(
        self,
        X: Matrix,
        order: Indices | None,
        sample_weights: Floats | None,
        centred: bool,
        n_threads: int,
        norms: Floats | None = None,
        absolute: bool = False,
    ) -> None: ...
    def encoded(
        self, kernel: Kernel, float32: bool, quantised: bool, strict: bool = False
    ) -> Samples | None: ...

class Samples:
    survey: Survey
    effort: float
    n_bytes: int
    def shares_grid(self, other: Survey) -> bool: ...
    def locality(self) -> tuple[bool, float] | None: ...
    def arrangement(self, n_threads: int) -> Indices: ...
    def store(self, n_threads: int) -> Self: ...
    def matrix(self, X: Matrix, n_threads: int, transposed: bool = False) -> Array: ...
    def predict(
        self,
        machines: Machines,
        X: Matrix,
        rows: Indices | None,
        wanted: Wanted,
        spread_multiple: float,
        n_threads: int,
        arranged: bool = False,
        narrow: bool = False,
    ) -> Array: ...

def measure_asymmetry(gram: Array, n_threads: int) -> tuple[float, int, int]: ...
def hash_rows(X: Matrix, n_threads: int) -> Array: ...
def copy_rows(X: Array, rows: Indices, n_threads: int) -> Floats: ...
