"""The contracts that the twin and matrix classifiers keep together."""

import os
import pickle
import signal
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator

from widemargin import MultiRankSVC, MultiRankTwinSVC, SupportMatrixClassifier, SVDTwinSVC, TwinSVC
from widemargin._base.paths import Training

SHAPE = {"matrix_shape": (8, 8)}
SCHEMES = ["ovo", "ovr", "tree"]
DIGITS = load_digits(n_class=4)
X, y = DIGITS.data[:120] / 16, DIGITS.target[:120]


@pytest.fixture(
    params=[
        TwinSVC(),
        TwinSVC(kernel="rbf", normalize_distance=True),
        MultiRankSVC(**SHAPE),
        MultiRankTwinSVC(**SHAPE),
        SVDTwinSVC(**SHAPE),
        SupportMatrixClassifier(**SHAPE),
    ],
    ids=["twin", "kernel twin", "multi-rank", "multi-rank twin", "svd twin", "support matrix"],
)
def model(request):
    return clone(request.param)


@pytest.mark.parametrize(
    "estimator",
    [
        TwinSVC(),
        TwinSVC(kernel="rbf"),
        MultiRankSVC(matrix_shape=(-1, 1)),
        MultiRankTwinSVC(matrix_shape=(1, -1)),
        SVDTwinSVC(matrix_shape=(1, -1)),
        SupportMatrixClassifier(matrix_shape=(-1, 1)),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_checks(estimator):
    check_estimator(estimator)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_many_classes(model, scheme):
    labels = np.array(list("dcba"))[y]
    model.set_params(multi_class=scheme).fit(X, labels)
    n_machines = {"ovo": 6, "ovr": 4, "tree": 3}[scheme]
    planes = (n_machines, 2) if hasattr(model, "ridge") else (n_machines,)
    assert model.code_.shape == (n_machines, 4)
    assert model.intercept_.shape == model.objective_.shape == model.n_iter_.shape == planes
    assert model.dual_coef_.shape == (*planes, len(X))
    assert model.decision_function(X).shape == (len(X), 4)
    assert model.score(X, labels) > (0.6 if isinstance(model, SVDTwinSVC) else 0.98)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_weights_equal_copies(model, scheme):
    copies = np.random.default_rng(0).integers(0, 3, 40)
    model.set_params(multi_class=scheme, class_weight="balanced")
    weighted = clone(model).fit(X[:40], y[:40], sample_weight=copies)
    repeated = model.fit(X[:40].repeat(copies, axis=0), y[:40].repeat(copies))
    assert_allclose(weighted.decision_function(X), repeated.decision_function(X), atol=1e-6)
    assert not weighted.dual_coef_[..., copies == 0].any()


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_class_with_no_weight_is_kept_and_never_predicted(model, scheme):
    model.set_params(multi_class=scheme).fit(X, y, sample_weight=y != 1)
    assert np.isfinite(model.decision_function(X)).all()
    assert_array_equal(model.classes_, range(4))
    assert set(model.predict(X)) == {0, 2, 3}


def test_results_repeat(model):
    X, y = DIGITS.data, DIGITS.target
    expected = clone(model).set_params(n_jobs=1).fit(X, y).decision_function(X)
    with ThreadPoolExecutor(3) as pool:
        fits = list(pool.map(lambda n: clone(model).set_params(n_jobs=n).fit(X, y), [2, 3, 8]))
    for fit in fits:
        assert_array_equal(fit.decision_function(X), expected)
    assert_array_equal(fits[0].decision_function(X[77:78]), expected[77:78])


def test_the_state_is_plain_and_checked(model):
    model.fit(X, y)
    assert_array_equal(
        pickle.loads(pickle.dumps(model)).decision_function(X), model.decision_function(X)
    )
    state = model.__getstate__()
    plain = (np.ndarray, sp.csr_array, int, float, str, tuple, type(None))
    assert all(isinstance(value, plain) for value in state.values())
    with pytest.raises(ValueError, match="inconsistent"):
        clone(model).__setstate__(state | {"intercept_": state["intercept_"][1:]})


@pytest.mark.parametrize("limit", [{"max_iter": 1}, {"max_time": 0}], ids=str)
def test_limits_warn_and_leave_a_model(model, limit):
    with pytest.warns(ConvergenceWarning, match=next(iter(limit))):
        model.set_params(**limit).fit(X, y)
    assert np.isfinite(model.decision_function(X)).all()


@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("value", [0.0, 3.0])
def test_constant_data_gives_finite_scores(model, value, normalize):
    if hasattr(model, "normalize_distance"):
        model.set_params(normalize_distance=normalize)
    assert np.isfinite(model.fit(np.full_like(X, value), y).decision_function(X)).all()


def test_duplicates_with_opposite_labels_are_certified(model):
    model.fit(np.r_[X, X], np.r_[y % 2, 1 - y % 2])
    assert model.kkt_violation_.max() <= model.tol


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_values_that_are_not_finite_are_errors(model, bad):
    spoilt = X.copy()
    spoilt[5, 0] = bad
    expected = model.fit(X, y).decision_function(X)
    for call in (
        lambda: model.fit(spoilt, y, np.arange(len(y)) != 5),
        lambda: model.predict(spoilt),
    ):
        with pytest.raises(ValueError, match="sample 5"):
            call()
    assert_array_equal(model.decision_function(X), expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("real", [np.float16, np.float32, np.longdouble, Fraction])
@pytest.mark.parametrize("whole", [np.uint8, np.uint64])
def test_parameters_may_have_any_numeric_type(model, real, whole):
    typed = {
        "C": real(2),
        "ridge": real(4),
        "nuclear": real(2),
        "rank": whole(3),
        "n_basis": whole(50),
    }
    typed = {name: value for name, value in typed.items() if hasattr(model, name)}
    plain = {name: int(value) for name, value in typed.items()}
    expected = clone(model).set_params(**plain).fit(X, y).decision_function(X)
    assert_array_equal(model.set_params(**typed).fit(X, y).decision_function(X), expected)


def test_an_infinite_float32_C_is_a_hard_margin():
    hard = TwinSVC(C=np.array([1, np.inf], np.float32)).fit(X, y)
    assert_array_equal(hard.coef_, TwinSVC(C=(1, np.inf)).fit(X, y).coef_)


def test_the_choice_of_distance_is_checked_after_the_fit_too():
    with pytest.raises(ValueError, match="normalize_distance"):
        TwinSVC().fit(X, y).set_params(normalize_distance="no").predict(X)


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.filterwarnings("ignore:os.fork", "ignore:This process")
def test_a_forked_child_fits_the_same_model(model):
    expected = model.set_params(n_jobs=2).fit(X, y).decision_function(X)
    if not (child := os.fork()):
        status = 1
        try:
            status = int((model.fit(X, y).decision_function(X) != expected).any())
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize(
    ("estimator", "container"),
    [
        (TwinSVC(), np.asarray),
        (TwinSVC(), sp.csr_array),
        (TwinSVC(kernel="rbf"), sp.csr_array),
        (MultiRankSVC(matrix_shape=(1, 2)), np.asarray),
    ],
)
def test_many_classes_are_scored_in_blocks(estimator, container):
    queries = np.random.default_rng(0).normal(size=(20_000, 2))
    model = clone(estimator).set_params(n_jobs=2).fit(queries[:80], np.arange(80) % 40)
    tracemalloc.start()
    labels = model.predict(container(queries))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(queries) * model.intercept_.size / 3
    assert_array_equal(labels[::100], model.predict(container(queries[::100])))
    queries[15_000] = np.nan
    with pytest.raises(ValueError, match="sample 15000"):
        model.predict(queries)


def test_overflow_is_an_error(model):
    with pytest.raises(ValueError, match=r"overflow|too large"):
        model.fit(X * 1e200, y)


def test_a_path_along_C_equals_separate_fits(model):
    Cs = [0.01, 1, 100]
    model.set_params(
        tol=1e-3 if hasattr(model, "rank") and not isinstance(model, SVDTwinSVC) else 1e-8
    )
    candidates = [clone(model).set_params(C=C) for C in Cs]
    fold = Training(X, y, None, np.arange(len(y)), lambda: 1)
    for C, (fit, _) in zip(Cs, model._fit_path(candidates, fold), strict=True):
        alone = clone(model).set_params(C=C, n_jobs=1).fit(X, y)
        assert fit.get_params() == alone.get_params()
        assert_allclose(fit.decision_function(X), alone.decision_function(X), atol=1e-4)
    assert not hasattr(model, "classes_")


def test_progress_counts_every_plane(model, capsys):
    model.set_params(verbose=True).fit(X, y)
    assert f"{model.intercept_.size}/{model.intercept_.size}" in capsys.readouterr().err


def test_ctrl_c_stops_a_fit_and_leaves_no_model():
    rng = np.random.default_rng(0)
    model = MultiRankTwinSVC(rank=8, tol=1e-12)
    X, y = rng.integers(0, 256, (4000, 40, 40), dtype=np.uint8), rng.integers(0, 8, 4000)
    timer = threading.Timer(0.2, signal.raise_signal, [signal.SIGINT])
    with pytest.raises(KeyboardInterrupt):
        timer.start()
        model.fit(X, y)
    assert not hasattr(model, "classes_")
