"""One small job for each way into the core."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.machines import blobs, regions
from sklearn.base import clone

import widemargin as wm


@dataclass
class Job:
    """A function of X, or an unfitted estimator and the data to fit and query it on."""

    subject: Any
    X: Any
    y: Any = None

    def model(self, n_jobs: int) -> Any:
        name = "estimator__n_jobs" if isinstance(self.subject, wm.PathSearchCV) else "n_jobs"
        return clone(self.subject).set_params(**{name: n_jobs})

    def earlier_model(self, n_jobs: int) -> Any:
        """The estimator, fitted to other data."""
        return self.model(n_jobs).fit(self.X / 2, self.y)

    def fit(self, model: Any) -> Any:
        return model.fit(self.X, self.y)

    def query(self, model: Any) -> list[np.ndarray]:
        methods = "predict", "decision_function", "predict_proba"
        answers = [getattr(model, name)(self.X[:100]) for name in methods if hasattr(model, name)]
        if hasattr(model, "cv_results_"):
            answers.append(model.cv_results_["mean_test_score"])
        return answers

    @cached_property
    def expected(self) -> list[np.ndarray]:
        """The answers on one thread, with nothing in the way."""
        return self(1)

    def __call__(self, n_jobs: int) -> list[np.ndarray]:
        if callable(self.subject):
            return [self.subject(self.X, n_jobs=n_jobs)]
        return self.query(self.fit(self.model(n_jobs)))


def _jobs() -> dict[str, Job]:
    rng = np.random.default_rng(0)
    X, y = blobs(400, 12, spread=0.3)
    wide, classes = blobs(240, 120, 4, spread=0.3)
    two = classes % 2
    pixels = np.clip(128 + 100 * wide, 0, 255).astype(np.uint8)
    sparse = sp.csr_array(np.where(np.abs(wide) > 0.5, wide, 0))
    tall, halves = blobs(2200, 40, 2, spread=0.3)
    matrices, large = wide.reshape(-1, 10, 12), rng.normal(size=(2, 150, 140))
    bases = np.linalg.qr(rng.normal(size=(6, 120, 20)))[0].transpose(0, 2, 1)

    def search(estimator: Any, **grid: list[Any]) -> Job:
        return Job(wm.PathSearchCV(estimator, grid, cv=2, error_score="raise"), X, y)

    return {
        "shared cache": Job(wm.SVC(), wide, classes),
        "evicting cache": Job(wm.SVC(cache_size=0.15, multi_class="ovr"), wide, classes),
        "one problem": Job(wm.SVC(C=100, kernel="poly"), wide.astype("f4"), two),
        "pixels": Job(wm.NuSVC(), pixels, classes),
        "sparse": Job(wm.SVC(), sparse, classes),
        "precomputed": Job(wm.SVC(kernel="precomputed"), X @ X.T / 12, y),
        "probabilities": Job(wm.SVC(probability=True, random_state=0), X, y),
        "warm start": Job(wm.SVC(warm_start=True), X, y),
        "many rounds": Job(wm.SVC(), tall[:, :8], halves),
        "local sets": Job(wm.SVC(gamma=3, tol=0.1), *regions(2100, 24)),
        "regression": Job(wm.SVR(), X, y),
        "labels": Job(
            wm.SVC(kernel="tanimoto", probability=True, random_state=0),
            np.tile(wide[:90] > 0, 2),  # long enough to be stored as bits
            wide[:90, :3] > 0,
        ),
        "quantiles": Job(wm.SVR(kernel="laplacian", quantile=0.8), X[:90], X[:90, :2] * [1, 9]),
        "one class": Job(wm.OneClassSVM(), wide),
        "sweeps": Job(wm.SequentialSVC(learning_rate=0.5, tol=0.1), X[:90], y[:90]),
        "linear": Job(wm.SVC(kernel="linear", C=0.01), tall, halves),
        "linear pairs": Job(wm.SVC(kernel="linear"), X, y),
        "linear by newton": Job(wm.LinearSVC(loss="hinge", probability=True, random_state=0), X, y),
        "linear by descent": Job(
            wm.LinearSVC(C=0.01), sp.hstack([sparse] * 30, "csr") / 30, classes
        ),
        "linear l1": Job(wm.LinearSVC("l1", C=0.1), sp.hstack([sparse] * 3, "csr"), classes),
        "linear joint": Job(
            wm.LinearSVC(multi_class="crammer_singer", C=0.01), tall[:, :24], np.arange(2200) % 3
        ),
        "linear regression": Job(wm.LinearSVR(), tall, tall[:, :2] + halves[:, None]),
        "twin": Job(wm.TwinSVC(), X, y),
        "kernel twin": Job(wm.TwinSVC(kernel="rbf", n_basis=40), X, y),
        "kernel twins at once": Job(wm.TwinSVC(kernel="rbf", n_basis=220), X, y),
        "reduced": Job(wm.ReducedSVC(n_basis=60, random_state=0), X, y),
        "sparse reduced": Job(wm.ReducedSVR(n_basis=20, random_state=0), sparse, classes),
        "multi-rank": Job(wm.MultiRankSVC(C=0.01, tol=0.1), matrices, classes % 3),
        "multi-rank twin": Job(wm.MultiRankTwinSVC(tol=0.1), matrices, classes % 3),
        "support matrix": Job(wm.SupportMatrixClassifier(C=0.1, tol=0.1), matrices[:80], two[:80]),
        "svd twin": Job(wm.SVDTwinSVC(C=0.1, tol=0.1), matrices, two),
        "subspaces": Job(wm.SubspaceClassifier(10), wide, classes),
        "tall subspaces": Job(wm.SubspaceClassifier(5, norm="l1"), tall, halves),
        "kernel matrix": Job(wm.kernel_matrix, wide),
        "sparse kernel matrix": Job(wm.kernel_matrix, sparse),
        "small singular values": Job(wm.singular_values, matrices),
        "large singular values": Job(wm.singular_values, large),
        "low rank": Job(lambda X, n_jobs: wm.low_rank(X, 5, n_jobs=n_jobs), large),
        "distances": Job(lambda X, n_jobs: wm.projection_distances(X, bases, n_jobs=n_jobs), wide),
        "kernel search": search(wm.SVC(), C=[0.5, 1], gamma=[0.02, 0.1]),
        "twin search": search(wm.TwinSVC(), C=[0.1, 0.2]),
        "subspace search": search(wm.SubspaceClassifier(), n_components=[2, 4]),
    }


JOBS = _jobs()
ESTIMATORS = [name for name, each in JOBS.items() if not callable(each.subject)]


@pytest.fixture(params=JOBS)
def job(request: pytest.FixtureRequest) -> Job:
    return JOBS[request.param]


@pytest.fixture(params=ESTIMATORS)
def estimator_job(request: pytest.FixtureRequest) -> Job:
    return JOBS[request.param]
