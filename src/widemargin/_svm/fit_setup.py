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
    intercept: Floats  # one per machine: the constant score of one that is not trained, else 0
    tol: float  # the gap at which to stop: the estimator's `tol`, scaled for some machines
    # For each entry of `problems.sides`, the row of `dual_coef_` that gets its coefficients. None
    # means a row per machine.
    dual_coef_rows: Array | None = None
