from .._typing import Floats, Indices

def combine_pairs(
    scores: Floats, n_classes: int, n_threads: int, sigmoids: tuple[Floats, Floats] | None = None
) -> Floats: ...
def fit_sigmoids(
    offsets: Indices, scores: Floats, signed_weights: Floats, n_threads: int
) -> tuple[Floats, Floats]: ...
