"""The race: what it may learn from, how it grows, that it repeats, and how it is stopped."""

import threading
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers.tables import curve, orders
from sklearn.datasets import load_digits
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import GroupKFold, TimeSeriesSplit

from widemargin import AutoSVC, AutoSVR
from widemargin._auto import estimators, race, refit, rung, samples

QUICK = {"kernels": ["laplacian"], "random_state": 0}


@pytest.fixture
def small_rungs(monkeypatch):
    """Make a few hundred rows race on samples. Returns the splits of each rung that is opened."""
    monkeypatch.setattr(samples, "_FIRST_ROWS", (40, 60))
    opened = []

    def recording(task, splits, *others):
        opened.append(splits)
        return rung.Rung(task, splits, *others)

    monkeypatch.setattr(race, "Rung", recording)
    return opened


def test_shuffled_labels_score_chance():
    """Wide noise and many categories would each let a leak score far above it."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(1000, 40))).rename(columns=str)
    frame["code"] = pd.Categorical(random.integers(150, size=1000))
    labels = random.permutation(1000) % 2
    model = AutoSVC(cv=3, **QUICK).fit(frame[:300], labels[:300])
    assert model.cv_results_["param_weighting_rounds"].max() > 0
    assert model.best_score_ < 0.6
    assert model.score(frame[300:], labels[300:]) == pytest.approx(0.5, abs=0.06)


def test_test_rows_change_nothing_that_is_fitted():
    frame, amounts = orders(200)
    other, other_amounts = orders(200, seed=1)
    is_test = np.arange(200) >= 150
    changed = pd.concat([frame[:150], other[150:].assign(price=1e6, weight=np.nan)])
    seen = []

    def spy(model, rows, y):
        seen[-1].append(model.predict(frame))
        return 0.0

    for table, y in ((frame, amounts), (changed, np.where(is_test, -other_amounts, amounts))):
        seen.append([])
        AutoSVR(scoring=spy, cv=[(~is_test, is_test)], random_state=0, n_jobs=1).fit(table, y)
    assert len(seen[0]) > 20
    np.testing.assert_array_equal(*seen)


@pytest.mark.parametrize("cv", [None, 3, GroupKFold(2)], ids=str)
def test_groups_stay_apart_on_every_rung(small_rungs, cv):
    """Each group repeats one row with a random label, which a divided group would give away."""
    random, groups = np.random.default_rng(0), np.arange(400) % 100
    X, y = random.normal(size=(100, 5))[groups], random.integers(2, size=100)[groups]
    assert AutoSVC(cv=cv, **QUICK).fit(X, y, groups=groups).best_score_ < 0.72
    assert len(small_rungs) > 1
    for split in (split for splits in small_rungs for split in splits):
        assert not set(groups[split.train]) & set(groups[split.test])


def test_the_future_stays_out_of_every_rung(small_rungs):
    weights = np.arange(400) % 7 > 0
    AutoSVR(cv=TimeSeriesSplit(3, gap=7), **QUICK).fit(*curve(400), weights)
    assert [len(splits) for splits in small_rungs] == [3] * len(small_rungs)
    assert len(small_rungs[0][-1].train) < len(small_rungs[-1][-1].train)
    for split in (split for splits in small_rungs for split in splits):
        assert split.train.max() + 6 < split.test.min()


def test_every_sample_has_every_class():
    labels = np.repeat([0, 1, 2, 3], [900, 96, 3, 1])
    rows = samples.sample_of(np.arange(1000), labels, 100, np.random.RandomState(0))
    np.testing.assert_allclose(np.bincount(labels[rows]), [87, 9, 3, 1], atol=1)


def test_a_seed_gives_one_result_for_any_n_jobs(monkeypatch):
    monkeypatch.setattr(samples, "_FIRST_ROWS", (100, 200))
    frame, amounts = orders(500)
    one, three = (AutoSVR(cv=2, random_state=3, n_jobs=n).fit(frame, amounts) for n in (1, 3))
    assert one.cv_results_["params"] == three.cv_results_["params"]
    np.testing.assert_array_equal(*(each.cv_results_["mean_test_score"] for each in (one, three)))
    np.testing.assert_array_equal(one.predict(frame), three.predict(frame))


def test_the_range_extends_itself():
    x = np.random.default_rng(0).uniform(size=(400, 1))
    model = AutoSVR(kernels=["rbf"], cv=3, random_state=0).fit(x, np.sin(100 * x[:, 0]))
    alike = model.cv_results_["param_scaling"] == model.best_params_["scaling"]
    gammas = model.cv_results_["param_gamma"][alike]
    assert 100 * gammas[0] < model.best_params_["gamma"] < gammas.max()
    assert model.best_score_ > 0.99


def test_large_data_weigh_all_three_machines_and_limit_the_exact_one(small_rungs, monkeypatch):
    for name, rows in {"_MOST_TUNING_ROWS": 100, "_REDUCED_FROM": 200, "_FINAL_ROWS": 300}.items():
        monkeypatch.setattr(race, name, rows)
    for module in (race, refit):
        monkeypatch.setattr(module, "MOST_EXACT_ROWS", 150)
    X, y = curve(400)
    model = AutoSVR(kernels=["laplacian", "linear"], cv=2, random_state=0).fit(
        np.r_[X, X + 1e-3], np.r_[y, y]
    )
    assert set(model.cv_results_["param_machine"]) == {"exact", "linear", "reduced"}
    assert model.n_samples_fit_ == (150 if model.best_params_["machine"] == "exact" else 800)
    assert model.score(X, y) > 0.9


def test_max_time_leaves_the_best_candidate_so_far(monkeypatch):
    """The timer is fired by the scorer, so that no clock decides the outcome."""
    timers, calls = [], []

    def timer(seconds, expire):
        timers.append((seconds, expire))
        return SimpleNamespace(start=int, cancel=int)

    def scorer(model, X, y):
        calls.append(1)
        if len(calls) == 11:
            timers[0][1]()
        return model.score(X, y)

    monkeypatch.setattr(estimators.threading, "Timer", timer)
    X, y = curve(200)
    with pytest.warns(ConvergenceWarning, match=r"max_time. It scored [3-9] .* 200 of 200"):
        model = AutoSVR(scoring=scorer, cv=2, max_time=1000, **QUICK).fit(X, y)
    assert timers[0][0] == pytest.approx(600, abs=5)
    assert len(calls) <= 12
    assert model.best_score_ == model.cv_results_["mean_test_score"].max()
    assert model.score(X, y) > 0.8
    assert model.best_estimator_[-1].regressor.max_time is None


def test_no_time_at_all_still_gives_a_model():
    X, y = curve(5000)
    with pytest.warns(ConvergenceWarning, match="500 of 5000 rows"):
        model = AutoSVC(max_time=0, random_state=0).fit(X, y > 0)
    assert model.score(X, y > 0) > 0.7


def test_a_generous_max_time_changes_nothing_and_leaves_no_thread():
    X, y = curve(150)
    before = set(threading.enumerate())
    limited, free = (AutoSVR(cv=2, max_time=t, **QUICK).fit(X, y) for t in (1e4, None))
    np.testing.assert_array_equal(limited.predict(X), free.predict(X))
    assert set(threading.enumerate()) <= before


def test_ctrl_c_is_not_taken_for_the_time_limit():
    def interrupt(model, X, y):
        raise KeyboardInterrupt

    model = AutoSVR(scoring=interrupt, max_time=1e4)
    with pytest.raises(KeyboardInterrupt):
        model.fit(*curve(50))
    assert not hasattr(model, "best_estimator_")


def test_a_challenger_that_loses_the_first_splits_is_not_fitted_on_the_rest():
    model = AutoSVR(**QUICK).fit(*curve(150))
    results = model.cv_results_
    assert set(results["n_splits"]) == {2, 5}
    assert results["n_splits"][model.best_index_] == 5
    assert results["mean_test_score"][results["n_splits"] == 2].max() < model.best_score_


def test_a_linear_machine_that_starts_late_gets_time_to_finish(monkeypatch):
    monkeypatch.setattr(refit, "_MACHINE_SHARE", 0)
    monkeypatch.setattr(refit, "_FEWEST_SECONDS", 0)

    def slow_candidate(task, best, *others):
        return refit.refit(task, best._replace(fit_time=100.0), *others)

    monkeypatch.setattr(estimators, "refit", slow_candidate)
    X, y = curve(600)
    model = AutoSVC(kernels=["linear"], cv=2, max_time=1e4, random_state=0).fit(X, y > 0)
    assert model.kkt_violation_.max() <= 1e-3


def test_on_pixels_the_plain_candidate_wins_unless_it_is_clearly_behind():
    X, y = load_digits(return_X_y=True)
    X += np.random.default_rng(0).normal(0, 6, X.shape)
    plain, lags = {"kernel": "rbf", "scaling": "none", "weighting_rounds": 0}, []
    for seed in range(4):
        model = AutoSVC(random_state=seed).fit(X[seed::4], y[seed::4])
        results = model.cv_results_
        assert plain.items() <= model.best_params_.items()
        assert results["rank_test_score"][model.best_index_] == 1
        lags.append(results["mean_test_score"].max() - model.best_score_)
    assert 0 < max(lags) <= 0.01

    noise = np.random.default_rng(0).random((400, 64))  # of which only two columns matter
    labels = (noise[:, 0] > 0.5) ^ (noise[:, 1] > 0.2)
    assert AutoSVC(random_state=0).fit(noise, labels).best_params_["weighting_rounds"] > 0
