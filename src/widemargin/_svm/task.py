"""What a kernel machine's `fit` hands from one step to the next."""

from dataclasses import dataclass

from .._solvers.problems import Problems
from .._typing import Floats, Indices, Matrix


@dataclass
class Task:
    """The checked training data, and the dual problems that it gives rise to."""

    X: Matrix  # the rows, or the kernel matrix
    sample_weight: Floats
    problems: Problems
    trained: Indices  # the machine that each problem stands for
    intercept: Floats  # of every machine; one that needs no training keeps this as its constant
