"""`AutoSVC` and `AutoSVR` as estimators: raw input, odd input, parameters and storage."""

import io
import pickle
import re

import joblib
import matplotlib
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import sklearn
from helpers.tables import curve, orders
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.model_selection import LeaveOneOut, ShuffleSplit
from sklearn.pipeline import Pipeline
from sklearn.utils.estimator_checks import check_estimator

import widemargin as wm
from widemargin import AutoSVC, AutoSVR
from widemargin._auto import race

FRAME, AMOUNT = orders()
NEW, NEW_AMOUNT = orders(seed=1)
X, TARGET = curve(120)
QUICK = {"kernels": ["laplacian"], "cv": 2, "random_state": 0}


def grade(amount):
    return np.where(amount > np.median(AMOUNT), "high", "low")


@pytest.fixture(scope="module")
def regressor():
    return AutoSVR(random_state=0).fit(FRAME, AMOUNT)


@pytest.fixture(scope="module")
def classifier():
    return AutoSVC(probability=True, random_state=0).fit(FRAME, grade(AMOUNT))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.filterwarnings("ignore:.*is not tuned")
@pytest.mark.parametrize("auto", [AutoSVC, AutoSVR])
def test_estimator_checks(auto, monkeypatch):
    reason = "samples, scalings and the weights of features count rows, and not their weights"
    excused = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    monkeypatch.setattr(race, "_LIMITS", dict.fromkeys(race._LIMITS, (0, 0)))  # few candidates
    model = auto(kernels=["rbf"], cv=ShuffleSplit(1, test_size=0.4, random_state=0))
    check_estimator(model, expected_failed_checks=dict.fromkeys(excused, reason))


def test_a_raw_frame_gives_a_good_model(regressor, classifier):
    assert regressor.score(NEW, NEW_AMOUNT) > 0.88
    assert classifier.score(NEW, grade(NEW_AMOUNT)) > 0.85
    assert classifier.classes_.tolist() == ["high", "low"]
    chances = classifier.predict_proba(NEW)
    assert np.mean(classifier.classes_[chances.argmax(axis=1)] == grade(NEW_AMOUNT)) > 0.85
    np.testing.assert_allclose(np.exp(classifier.predict_log_proba(NEW)), chances)
    assert not hasattr(AutoSVC(), "predict_proba")


def test_the_result_is_an_ordinary_pipeline(regressor):
    pipeline, results = regressor.best_estimator_, regressor.cv_results_
    assert type(pipeline) is Pipeline
    np.testing.assert_allclose(pipeline.predict(NEW), regressor.predict(NEW), rtol=1e-13)
    again = clone(pipeline).fit(FRAME, AMOUNT)
    np.testing.assert_array_equal(again.predict(NEW), pipeline.predict(NEW))
    assert "numbers__price" in pipeline[:-1].get_feature_names_out()
    assert results["params"][regressor.best_index_] == regressor.best_params_
    assert regressor.best_score_ == results["mean_test_score"].max()
    assert regressor.best_params_["C"] == pipeline[-1].regressor_.C
    assert len(pd.DataFrame(results)) == len(results["params"])
    assert regressor.kkt_violation_.max() <= 1.1e-3


def test_the_units_of_features_and_target_do_not_matter():
    model = AutoSVR(**QUICK).fit(X, TARGET)
    scaled = AutoSVR(**QUICK).fit(X * 2.0**30, TARGET * 2.0**-40)
    np.testing.assert_allclose(scaled.predict(X * 2.0**30) * 2.0**40, model.predict(X), atol=0.02)


def test_columns_are_found_by_name(regressor):
    expected = regressor.predict(NEW)
    shuffled = NEW[NEW.columns[::-1]].assign(extra=1).drop(columns=["order_id", "currency"])
    polars = pl.DataFrame(
        {
            name: np.asarray(NEW[name].tolist())
            if name in ("shop", "size")
            else NEW[name].to_numpy()
            for name in ("sold", "shop", "size", "price", "offer", "weight")
        }
    )
    for table in (shuffled, polars, NEW.to_numpy()):
        np.testing.assert_array_equal(regressor.predict(table), expected)
    with pytest.raises(ValueError, match=r"lacks the columns \['price'\], which AutoSVR"):
        regressor.predict(NEW.drop(columns="price"))


@pytest.mark.parametrize(
    "change",
    [{"size": "XL"}, {"size": None}, {"weight": np.nan}, {"currency": "USD"}, {"order_id": 10**9}],
    ids=str,
)
def test_surprises_in_a_column_that_hardly_matters_hardly_matter(regressor, change):
    assert regressor.score(NEW.assign(**change), NEW_AMOUNT) > 0.85


@pytest.mark.parametrize("change", [{"shop": "new"}, {"sold": pd.NaT}, {"offer": None}], ids=str)
def test_surprises_in_one_that_matters_leave_the_others_to_predict(regressor, change):
    assert regressor.score(NEW.assign(**change), NEW_AMOUNT) > 0.3


def test_gaps_that_first_appear_in_prediction_are_filled_with_the_median():
    model = AutoSVR(**QUICK).fit(X, TARGET)
    gap, filled = X.copy(), X.copy()
    gap[:, 1], filled[:, 1] = np.nan, np.median(X[:, 1])
    np.testing.assert_array_equal(model.predict(gap), model.predict(filled))


def test_rare_classes_are_kept():
    labels = grade(AMOUNT).astype(object)
    labels[0], labels[1:3] = "once", "twice"
    model = AutoSVC(**QUICK).fit(FRAME, labels)
    assert model.classes_.tolist() == ["high", "low", "once", "twice"]
    assert model.score(NEW, grade(NEW_AMOUNT)) > 0.75


def test_tables_too_small_to_split_get_the_first_candidate():
    with pytest.warns(UserWarning, match="is not tuned"):
        model = AutoSVC().fit([[0.0], [1.0]], ["a", "b"])
    assert model.predict([[-1], [2]]).tolist() == ["a", "b"]
    assert np.isnan(model.best_score_)
    with pytest.warns(UserWarning, match="is not tuned"):
        np.testing.assert_allclose(AutoSVR().fit(X, np.full(len(X), 3.0)).predict(X), 3)


def test_splits_on_which_a_score_is_undefined():
    assert AutoSVR(**QUICK | {"cv": LeaveOneOut()}).fit(X[:12, 1:2], X[:12, 1]).best_score_ > 0.5
    labels = np.r_[2, 2, TARGET[2:] > 0]  # one of three folds tests none of the rare class
    model = AutoSVC(scoring="neg_log_loss", probability=True, **QUICK | {"cv": 3}).fit(X, labels)
    assert -1 < model.best_score_ < 0


def test_huge_values():
    huge = X / X.std(axis=0) * 1e140
    assert AutoSVR(cv=2, random_state=0).fit(huge, TARGET).score(huge, TARGET) > 0.8
    with pytest.raises(ValueError, match="y has a value of size"):
        AutoSVR().fit(X, TARGET * 1e200)


def test_rows_without_weight_are_not_there():
    weights = np.r_[np.tile([1.0, 3.0], 40), np.zeros(40)]
    folds = np.arange(120) % 3
    splits = [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(3)]
    options = QUICK | {"cv": splits}
    model = AutoSVR(**options).fit(X, np.where(weights > 0, TARGET, 1e6), 8 * weights)
    options["cv"] = [(train[train < 80], test[test < 80]) for train, test in splits]
    without = AutoSVR(**options).fit(X[:80], TARGET[:80], weights[:80])
    np.testing.assert_array_equal(model.predict(X), without.predict(X))


def test_class_weights_reach_the_choice_and_the_machine():
    random = np.random.default_rng(0)
    rare = random.random(400) < 0.1
    rows = random.normal(size=(400, 2)) + 0.7 * rare[:, None]
    model = AutoSVC(class_weight="balanced", **QUICK).fit(rows, rare)
    assert model.predict(rows)[rare].mean() > 0.5
    assert 0.55 < model.best_score_ < 0.8


def test_scorers_see_the_units_of_y_and_functions_the_raw_rows():
    def error(model, rows, amounts):
        assert list(rows) == list(FRAME)
        return -np.abs(model.predict(rows) - amounts).mean()

    named = AutoSVR(scoring="neg_mean_absolute_error", **QUICK).fit(FRAME, AMOUNT)
    assert -600 < named.best_score_ < -50
    assert AutoSVR(scoring=error, **QUICK).fit(FRAME, AMOUNT).best_score_ == pytest.approx(
        named.best_score_
    )


@pytest.mark.parametrize(
    ("auto", "name", "y"), [(AutoSVC, "accuracy", TARGET > 0), (AutoSVR, "r2", TARGET)]
)
def test_the_default_scores_are_scikit_learns(auto, name, y):
    weights = np.arange(1.0, 121)
    ours, theirs = (auto(scoring=each, **QUICK).fit(X, y, weights) for each in (None, name))
    np.testing.assert_allclose(
        *(each.cv_results_["mean_test_score"][:3] for each in (ours, theirs))
    )


def test_scoring_by_probabilities():
    model = AutoSVC(scoring="neg_log_loss", **QUICK)
    with pytest.raises(ValueError, match=r"needs AutoSVC\(probability=True"):
        model.fit(X, TARGET > 0)
    assert -0.6 < model.set_params(probability=True).fit(X, TARGET > 0).best_score_ < 0


@pytest.mark.parametrize("kernel", ["chi2", "cosine", "tanimoto", "poly", "sigmoid", "linear"])
def test_every_kernel(kernel):
    model = AutoSVC(**QUICK | {"kernels": [kernel]}).fit(X, TARGET > 0)
    assert model.best_params_["kernel"] == kernel
    assert model.score(X, TARGET > 0) > 0.7


def test_word_counts_and_pixels():
    random = np.random.default_rng(0)
    topics = np.arange(200) % 2
    rates = 0.05 + 0.3 * (np.arange(300) % 10 == topics[:, None])
    counts = sp.csr_array(random.poisson(rates * random.uniform(0.5, 5, (200, 1))))
    model = AutoSVC(cv=2, random_state=0).fit(counts[:150], topics[:150])
    assert model.score(counts[150:], topics[150:]) > 0.95
    assert (model.predict(counts.toarray()) == model.predict(counts)).all()
    assert set(model.cv_results_["param_scaling"]) == {"tfidf", "none"}

    pixels, digits = load_digits(return_X_y=True)
    model = AutoSVC(**QUICK | {"kernels": ["rbf"]}).fit(pixels[:300].astype(np.uint8), digits[:300])
    assert "none" in model.cv_results_["param_scaling"]
    assert (model.predict(sp.csr_array(pixels)) == model.predict(pixels)).all()


def test_global_settings_of_scikit_learn_change_nothing():
    expected = AutoSVR(**QUICK).fit(FRAME, AMOUNT, np.arange(240)).predict(NEW)
    with sklearn.config_context(transform_output="pandas", enable_metadata_routing=True):
        found = AutoSVR(**QUICK).fit(FRAME, AMOUNT, np.arange(240)).predict(NEW)
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    "bad",
    [
        {"kernels": "rbf"},
        {"kernels": []},
        {"kernels": ["precomputed"]},
        {"cv": 1},
        {"scoring": ["r2"]},
    ],
    ids=str,
)
def test_bad_parameters_are_named(bad):
    with pytest.raises(ValueError, match=f"'{next(iter(bad))}' parameter of AutoSVR"):
        AutoSVR(**bad).fit(X, TARGET)


def test_pickle_joblib_and_save_work(regressor, tmp_path):
    stored, dumped = pickle.dumps(regressor), io.BytesIO()
    assert not re.search(rb"widemargin\._", stored)
    joblib.dump(regressor, dumped)
    dumped.seek(0)
    wm.save(regressor, tmp_path / "model.wm")
    for loaded in (pickle.loads(stored), joblib.load(dumped), wm.load(tmp_path / "model.wm")):
        np.testing.assert_array_equal(loaded.predict(NEW), regressor.predict(NEW))


def test_the_plot_shows_every_candidate(regressor):
    matplotlib.use("Agg")
    ax = wm.plot.search_results(regressor)
    n_points = sum(len(each.get_offsets()) for each in ax.collections)
    assert n_points == len(regressor.cv_results_["params"]) + 1  # the best is ringed
    assert [text.get_text() for text in ax.get_legend().texts] == ["laplacian", "rbf", "linear"]
    assert f"kernel={regressor.best_params_['kernel']}" in ax.get_title()
    with pytest.raises(ValueError, match="search no grid"):
        wm.plot.search_results(regressor, x="C")


def test_the_progress_bar_is_shown_only_if_asked_for(capsys):
    AutoSVR(**QUICK).fit(X, TARGET)
    assert capsys.readouterr() == ("", "")
    AutoSVR(verbose=True, **QUICK).fit(X, TARGET)
    assert re.search(r"100%.*laplacian on 120 rows, score 0\.", capsys.readouterr().err)


@pytest.mark.parametrize("wild", [1e3, 1e20])
def test_a_wild_target_leaves_a_good_model_of_the_others(wild):
    X = np.random.default_rng(0).normal(size=(300, 3))
    y = X[:, 0] + np.sin(X[:, 1])
    model = AutoSVR(random_state=0).fit(X[:200], np.append(y[:199], wild))
    assert model.score(X[200:], y[200:]) > 0.95
    with pytest.raises(ValueError, match="underflows"):
        model.fit(X, y * 1e-200)


def test_float32_rows_beside_an_offset_are_predicted_as_in_float64():
    rows = np.column_stack([1.7e9 + 300 * X[:, 0], X[:, 1:]]).astype(np.float32)
    model = AutoSVR(kernels=["linear"], random_state=0).fit(rows, X[:, 0])
    assert model.best_params_["scaling"] == "standard"
    np.testing.assert_allclose(model.predict(rows), model.predict(rows.astype(float)), atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("in_fit", [False, True])
def test_the_largest_values_of_a_narrow_type_do_not_overflow(dtype, in_fit):
    clean = (X / 100).astype(dtype)
    dirty = clean.copy()
    dirty[:2, 0] = np.finfo(dtype).min, np.finfo(dtype).max
    model = AutoSVR(**QUICK | {"kernels": ["linear"]}).fit(dirty if in_fit else clean, X[:, 1])
    np.testing.assert_allclose(model.predict(dirty)[2:], X[2:, 1], atol=0.2)


def test_only_the_ratios_of_huge_weights_matter():
    weights = np.resize([1.0, 0.5], len(X))
    small, huge = (AutoSVR(**QUICK).fit(X, TARGET, size * weights) for size in (1, 1e308))
    np.testing.assert_array_equal(small.predict(X), huge.predict(X))


def test_a_missing_group_is_named():
    with pytest.raises(ValueError, match="groups must be all numbers or all text"):
        AutoSVR().fit(X, TARGET, groups=pd.Series(["a", "b", None] * 40))


def test_a_gap_that_a_model_of_sparse_rows_cannot_fill_is_named():
    model, later = AutoSVR(**QUICK).fit(sp.csr_array(X), TARGET), X.copy()
    later[5, 1] = np.nan
    with pytest.raises(ValueError, match="Column 1 of X has NaN"):
        model.predict(later)
