"""A small fitted model of each kind, on generated data, and the script that stores them.

In tests/, ``python -m helpers.stored_models`` writes the files that the current format version
lacks. Later releases must go on reading them, so run it only while that version is unreleased.
"""

import pickle
from pathlib import Path

import joblib
import numpy as np
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.model_selection import KFold

import widemargin as wm
from widemargin._base.estimator import FORMAT_VERSION

FOLDER = Path(__file__).parents[1] / "io" / "files"
METHODS = ("predict", "decision_function", "predict_proba", "score_samples", "transform")

_random = np.random.RandomState(0)
LABELS = np.arange(24) % 3
ROWS = _random.normal(size=(24, 6)).round(2) + np.tile(2 * np.eye(3), 2)[LABELS]
STACK = ROWS.reshape(-1, 2, 3)
SPARSE = sp.csr_array(np.where(ROWS > 0.8, ROWS, 0))
NAMES = np.array(["ash", "elm", "oak"])[LABELS]
VALUES = ROWS[:, 0] - ROWS[:, 1]
TABLE = np.array([VALUES, NAMES, [f"2020-01-{day + 1:02}" for day in range(24)]], dtype=object).T

CASES = {
    "svc": (wm.SVC(probability=True, random_state=0, class_weight={"ash": 2.0}), ROWS, NAMES),
    "svc_linear": (wm.SVC(kernel="linear", multi_class="ovr"), ROWS, LABELS),
    "svc_sparse": (wm.SVC(kernel="poly", multi_class="tree"), SPARSE, LABELS),
    "svc_precomputed": (wm.SVC(kernel="precomputed"), ROWS @ ROWS.T, LABELS == 1),
    "nu_svc": (wm.NuSVC(), ROWS, LABELS),
    "svr": (wm.SVR(), ROWS, VALUES),
    "nu_svr": (wm.NuSVR(kernel="linear"), SPARSE, VALUES),
    "one_class": (wm.OneClassSVM(), ROWS, None),
    "sequential_svc": (wm.SequentialSVC(C=np.inf), ROWS, LABELS),
    "sequential_svr": (wm.SequentialSVR(), ROWS, VALUES),
    "subspace": (wm.SubspaceClassifier(2), STACK, NAMES),
    "singular_value_map": (wm.SingularValueMap(), STACK, None),
    "twin": (wm.TwinSVC(C=(1.0, 2.0), normalize_distance=True), ROWS, LABELS == 1),
    "twin_kernel": (wm.TwinSVC(kernel="rbf", n_basis=9), ROWS, LABELS),
    "multi_rank": (wm.MultiRankSVC(rank=1), STACK, LABELS),
    "multi_rank_twin": (wm.MultiRankTwinSVC(rank=1), STACK, LABELS),
    "svd_twin": (wm.SVDTwinSVC(rank=1), STACK, LABELS),
    "search": (wm.PathSearchCV(wm.SVC(), {"C": [1, 10]}, cv=KFold(2)), ROWS, NAMES),
}
# The cases that each format version has files for. A later estimator goes below this line.
CASES_OF = {1: tuple(CASES)}
CASES |= {
    "reduced_svc": (wm.ReducedSVC(n_basis=9, probability=True, random_state=0), ROWS, NAMES),
    "reduced_svr": (wm.ReducedSVR(n_basis=9, random_state=0), SPARSE, VALUES),
    "support_matrix": (wm.SupportMatrixClassifier(), STACK[..., None, :], LABELS),
    "linear_svc": (wm.LinearSVC(probability=True, random_state=0), ROWS, NAMES),
    "linear_svc_labels": (wm.LinearSVC("l1"), SPARSE, ROWS[:, :3] > 1),
    "linear_svr": (wm.LinearSVR(), ROWS, VALUES + 1),
    "svc_labels": (wm.SVC(kernel="tanimoto", probability=True, random_state=0), SPARSE, ROWS > 1),
    "svr_quantiles": (wm.SVR(kernel="laplacian", quantile=0.8), ROWS, ROWS[:, :2]),
    "nu_svr_chi2": (wm.NuSVR(kernel="chi2"), SPARSE, VALUES),
    "singular_value_map_channels": (wm.SingularValueMap(), ROWS.reshape(-1, 1, 2, 3), None),
    "relevance": (wm.RelevanceScaler(random_state=0), ROWS, NAMES),
    "table_reader": (wm.TableReader(), TABLE, None),
    "auto_svc": (wm.AutoSVC(probability=True, random_state=0), ROWS, NAMES),
    "auto_svr": (wm.AutoSVR(random_state=0), ROWS, VALUES),
}
CASES_OF[2] = tuple(CASES)
# The pickles of these hold scikit-learn's objects, and follow its rules on versions.
NOT_PICKLED = {"search", "auto_svc", "auto_svr"}


def fitted(name):
    """The model, and the samples that it was fitted on."""
    model, X, y = CASES[name]
    return clone(model).fit(X, y), X


def outputs(model, X):
    return {method: getattr(model, method)(X) for method in METHODS if hasattr(model, method)}


def assert_same_outputs(found, expected, tolerance=0.0):
    assert found.keys() == expected.keys()
    for method, values in expected.items():
        if values.dtype.kind == "f":
            np.testing.assert_allclose(found[method], values, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(found[method], values, strict=True)


def main():
    folder = FOLDER / f"version_{FORMAT_VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    models, expected = {}, {}
    for name, (_, X, _) in CASES.items():
        if not (path := folder / f"{name}.wm").exists():
            wm.save(fitted(name)[0], path)
        models[name] = wm.load(path)
        expected |= {f"{name}.{method}": each for method, each in outputs(models[name], X).items()}
    np.savez_compressed(folder / "outputs.npz", **expected)
    classes = list(dict.fromkeys(map(type, models.values())))
    (folder / "classes.pickle").write_bytes(pickle.dumps(classes))
    models = {name: model for name, model in models.items() if name not in NOT_PICKLED}
    (folder / "models.pickle").write_bytes(pickle.dumps(models))
    joblib.dump(models, folder / "models.joblib")


if __name__ == "__main__":
    main()
