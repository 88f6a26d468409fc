"""The KKT gap and objective of any library's model, recomputed in float64."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.metrics.pairwise import pairwise_kernels

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from reference.certificate import certify, machine_coefficients
from reference.kernels import dense

BLOCK_VALUES = 1 << 22


def gap_of_scores(model: Any, X: Any, y: Any) -> float:
    """A two-class model's gap from its own float64 scores, where NumPy would take too long."""
    products = model.decision_function(X) - model.intercept_
    return float(certify(model, products[:, None], y).gap.max())


def recomputed_gap(model: Any, X: Any, y: Any) -> tuple[float, float]:
    """The largest gap of any sub-problem, and the sum of their objectives, by NumPy."""
    coefficients, vectors = machine_coefficients(model), X[model.support_]
    gamma = 1 / (X.shape[1] * dense(X).var()) if model.gamma == "scale" else model.gamma
    options = {"metric": model.kernel, "gamma": gamma, "filter_params": True}
    step = BLOCK_VALUES // vectors.shape[0] + 1
    products = np.concatenate(
        [
            pairwise_kernels(X[start : start + step], vectors, **options) @ coefficients.T
            for start in range(0, X.shape[0], step)
        ]
    )
    certificate = certify(model, products, y)
    return float(certificate.gap.max()), float(certificate.objective.sum())
