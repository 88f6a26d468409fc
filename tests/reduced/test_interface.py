"""The reduced machines as estimators: targets, weights, limits, storage and searches."""

import itertools
import time
import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.reduced import assert_certified, assert_same_model, curved, kernel_values, recomputed
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

import widemargin as wm
from widemargin import ReducedSVC, ReducedSVR
from widemargin._passes import driver, rows

X, Y, TARGET = curved(3000, n_classes=3)
SMALL = {"n_basis": 40, "random_state": 0}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("machine", [ReducedSVC, ReducedSVR])
def test_estimator_checks(machine):
    check_estimator(machine())
    check_dataframe_column_names_consistency(machine.__name__, machine())


def test_scores_are_those_of_the_public_attributes_and_follow_edits():
    model = ReducedSVC(**SMALL).fit(X, Y)
    for _ in range(2):
        expected = next(kernel_values(model, X)) @ model.dual_coef_.T + model.intercept_
        np.testing.assert_allclose(model.decision_function(X), expected, atol=1e-9)
        model.dual_coef_[0, 3] += 1
        model.basis_[5] = 0
        model.intercept_[1] = 2


@pytest.mark.parametrize("machine, y", [(ReducedSVC, Y == 1), (ReducedSVR, TARGET / 1e4)])
def test_float32_queries_are_scored_to_tol(machine, y):
    model, queries = machine(n_basis=200, gamma=2.0, random_state=0).fit(X, y), X.astype(np.float32)
    score = getattr(model, "decision_function", model.predict)
    exact = score(queries.astype(np.float64))
    np.testing.assert_allclose(score(queries), exact, rtol=model.tol, atol=model.tol * exact.std())


def test_labels_follow_the_signs_of_the_exact_scores():
    model = ReducedSVC(n_basis=200, C=100, random_state=0).fit(X, Y == 1)
    model.intercept_ -= model.decision_function(X[:1]) - 1e-9
    np.testing.assert_array_equal(model.predict(X), model.decision_function(X) > 0)
    model.intercept_[:] = 0
    assert not model.predict(X + 1e3).any()


def test_the_model_depends_on_neither_threads_nor_storage_nor_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(driver, "_SMALL_PASS", 1e5)
    model = ReducedSVC(n_jobs=1, **SMALL).fit(X, Y)
    np.save(tmp_path / "X.npy", X)
    for data in (np.load(tmp_path / "X.npy", mmap_mode="r"), X):
        other = clone(model).set_params(n_jobs=3).fit(data, Y)
        np.testing.assert_array_equal(other.dual_coef_, model.dual_coef_)
    monkeypatch.setattr(rows, "_BLOCK_ROWS", 701)
    for data in (np.asfortranarray(X), sp.coo_matrix(X)):
        assert_same_model(clone(model).fit(data, Y), model, X)
    assert not np.allclose(clone(model).set_params(random_state=1).fit(X, Y).basis_, model.basis_)


def test_a_rare_class_gets_basis_vectors_of_its_own():
    data, y = X.copy(), np.zeros(len(X), int)
    data[100:105] += 9
    y[100:105] = 1
    model = ReducedSVC(**SMALL).fit(data, y)
    assert np.count_nonzero(model.basis_.mean(axis=1) > 6) == 5
    assert model.score(data, y) == 1


def test_duplicates_take_no_place_in_the_basis_from_other_rows():
    data = X[np.where(np.arange(1000) % 20, 0, np.arange(1000))]
    assert len(np.unique(ReducedSVR(**SMALL).fit(data, TARGET[:1000]).basis_, axis=0)) == 40


def test_rows_without_weight_have_no_effect():
    weights, spoilt = np.arange(len(X)) % 3, X.copy()
    spoilt[weights == 0] = 1e300
    clean = ReducedSVC(**SMALL).fit(X, Y, weights)
    assert_same_model(clone(clean).fit(spoilt, np.where(weights, Y, 0), weights), clean, X)


@pytest.mark.parametrize("class_weight", ["balanced", {0: 5.0}, {1: 0.0}])
def test_class_weights_multiply_the_weights_of_rows(class_weight):
    model = ReducedSVC(class_weight=class_weight, **SMALL).fit(
        X, y := np.minimum(Y + (TARGET > 0), 2)
    )
    assert len(set(model.class_weight_)) > 1
    assert_certified(model, X, y)


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_each_label_gets_a_machine(container):
    labels = np.column_stack([Y == 0, X[:, 1] > 1, Y < 0, Y >= 0]).astype(int)
    model = ReducedSVC(probability=True, **SMALL).fit(X, container(labels))
    assert_certified(model, X, labels)
    assert (model.predict(X) == labels).mean(axis=0).min() > 0.75
    np.testing.assert_allclose(model.predict_proba(X).mean(axis=0), labels.mean(axis=0), atol=0.02)


def test_each_target_gets_the_machine_that_it_would_get_alone(monkeypatch):
    monkeypatch.setattr(driver, "_MOST_MACHINES", 2)
    targets = np.column_stack([TARGET, X[:, 1] * 100, X[:, 2] ** 2])
    model = ReducedSVR(tol=1e-9, **SMALL)
    alone = [clone(model).fit(X, column).predict(X) for column in targets.T]
    np.testing.assert_allclose(model.fit(X, targets).predict(X).T, alone, atol=1e-4)


@pytest.mark.parametrize("n_rows, n_basis, gamma", [(300, 300, 2.0), (2000, 20, 0.2)])
def test_probabilities_are_calibrated_on_new_rows(n_rows, n_basis, gamma):
    model = ReducedSVC(n_basis=n_basis, gamma=gamma, C=100, probability=True, random_state=0)
    found = model.fit(X[:n_rows], Y[:n_rows]).predict_proba(X[2000:])
    np.testing.assert_allclose(found.sum(axis=1), 1)
    assert log_loss(Y[2000:], found) < 1.05
    assert abs(found.max(axis=1).mean() - model.score(X[2000:], Y[2000:])) < 0.08


def test_max_iter_leaves_the_best_model_so_far_and_its_true_gap():
    objectives = []
    for max_iter in range(1, 4):
        with pytest.warns(ConvergenceWarning, match="max_iter"):
            model = ReducedSVC(max_iter=max_iter, tol=1e-12, **SMALL).fit(X, Y == 0)
        objective, gap = recomputed(model, X, Y == 0)
        assert (model.n_iter_, model.fit_status_) == (max_iter, 1)
        np.testing.assert_allclose(
            [model.objective_, model.kkt_violation_], [objective, gap.clip(max=1)]
        )
        objectives.append(objective[0])
    assert objectives == sorted(objectives, reverse=True)


def test_max_time_leaves_a_good_model_wherever_it_falls(monkeypatch):
    monkeypatch.setattr(driver, "_SMALL_PASS", 1e5)
    model = ReducedSVC(n_basis=100, random_state=0, probability=True, tol=1e-14)
    best = clone(model).set_params(tol=1e-3).fit(X, Y == 0).score(X, Y == 0)
    monkeypatch.setattr(time, "monotonic", itertools.count().__next__)  # a second for each look
    statuses = set()
    for seconds in [*range(0, 60, 3), 9999]:
        with warnings.catch_warnings(record=True, action="always") as caught:
            model.set_params(max_time=seconds).fit(X, Y == 0)
        assert model.score(X, Y == 0) > best - 0.08
        assert model.predict_proba(X).std() > 0.1
        if not caught:
            break
        (message,) = (str(each.message) for each in caught)
        assert ("reached max_time. " if model.fit_status_ else "overconfident") in message
        statuses.add(model.fit_status_)
    assert statuses == {0, 1} and model.fit_status_ == 0  # it fell in the fit, and in the folds
    assert not caught


@pytest.mark.parametrize("n_basis", [10, 100])
def test_the_progress_bar_reaches_its_end_with_or_without_folds(n_basis, capsys):
    ReducedSVC(n_basis=n_basis, verbose=True, probability=True).fit(X, Y)
    last = capsys.readouterr().err.split("\r")[-1]
    assert "18/18" in last
    assert "gap" in last


def test_a_basis_that_cannot_fit_raises_memory_error_with_the_size():
    data = np.broadcast_to(0.0, (3_000_000, 1))
    with pytest.raises(MemoryError, match=r"3,000,000 vectors needs [\d,]{10} MB"):
        ReducedSVR(n_basis=10**9).fit(data, data[:, 0])


@pytest.mark.parametrize(
    "options, message",
    [
        ({"kernel": "sigmoid"}, "'kernel' parameter"),
        ({"kernel": "precomputed"}, "'kernel' parameter"),
        ({"kernel": "poly", "coef0": -1}, "positive semi-definite"),
        ({"C": np.inf}, "'C' parameter"),
        ({"n_basis": 0}, "'n_basis' parameter"),
        ({"class_weight": {0: np.inf}}, "class_weight must be finite"),
    ],
)
def test_bad_parameters_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        ReducedSVC(**options).fit(X, Y)


def test_a_value_that_is_not_finite_is_found_in_any_block(monkeypatch):
    monkeypatch.setattr(rows, "_BLOCK_ROWS", 1000)
    data = X.copy()
    data[2345, 1] = np.nan
    for weights in (None, np.arange(len(X)) < 2000):
        with pytest.raises(ValueError, match="sample 2345"):
            ReducedSVC(**SMALL).fit(data, Y, weights)


@pytest.mark.parametrize(
    "model, y, grid",
    [
        (ReducedSVC(**SMALL), Y, {"C": [0.01, 10], "gamma": [0.1, 1]}),
        (ReducedSVR(**SMALL), TARGET, {"C": [0.01, 10], "epsilon": [0, 0.5, 100]}),
    ],
)
def test_a_path_search_scores_as_a_grid_search(model, y, grid):
    ours, theirs = (each(model, grid, cv=2).fit(X, y) for each in (wm.PathSearchCV, GridSearchCV))
    scores = (each.cv_results_["mean_test_score"] for each in (ours, theirs))
    np.testing.assert_allclose(*scores, atol=2e-3)
