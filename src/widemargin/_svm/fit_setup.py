"""What a kernel machine's `fit` hands from one step to the next."""

from dataclasses import dataclass

from .._solvers.problems import Problems
from .._typing import Array, Floats, Indices, Matrix


@dataclass
class Setup:
    """The checked training data, and the dual problems that it gives rise to."""

    X: Matrix  # the rows, or the kernel matrix
    sample_weight: Floats
    problems: Problems
    trained: Indices  # the machine that each problem stands for
    intercept: Floats  # of every machine; one that needs no training keeps this as its constant
    tol: float  # the estimator's own, in the unit of these problems' gaps
    # The row of `dual_coef_` for each entry of the problems' sides, if it is not its machine's own.
    dual_coef_rows: Array | None = None
