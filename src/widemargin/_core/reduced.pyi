from .._typing import Floats, Indices, Matrix
from .kernel import Samples

def padded_order(order: int) -> int: ...
def pass_scores(
    basis: Samples,
    X: Matrix,
    rows: Indices | None,
    coef: Floats,
    intercept: Floats,
    n_threads: int,
    stored: bool = False,
) -> Floats: ...
def pass_sums(
    basis: Samples,
    X: Matrix,
    rows: Indices | None,
    coef: Floats,
    intercept: Floats,
    targets: Floats,
    costs: Floats,
    epsilon: float | None,
    n_threads: int,
    stored: bool = False,
) -> Floats: ...
def find_nearest(basis: Samples, X: Matrix, rows: Indices | None, n_threads: int) -> Indices: ...
def basis_values(basis: Samples, X: Matrix, n_threads: int) -> Floats: ...
def factor_basis(
    basis: Samples, least_share: float, seconds: float, n_threads: int, in_order: bool = False
) -> tuple[Floats, int, Indices, Floats, Floats]: ...
def feature_grams(
    basis: Samples,
    factor: Floats,
    X: Matrix,
    multipliers: Floats,
    seconds: float,
    n_threads: int,
    stored: bool = False,
) -> list[Floats] | None: ...
def factor_hessian(matrix: Floats, n_threads: int) -> Floats: ...
def solve_triangular(
    factor: Floats, vectors: Floats, transposed: bool, n_threads: int
) -> Floats: ...
