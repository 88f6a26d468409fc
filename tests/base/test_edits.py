"""A change to a fitted attribute acts at once, and whatever pickles loads and predicts the same."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.stored_models import CASES, LABELS, ROWS, assert_same_outputs, fitted, outputs
from sklearn.exceptions import NotFittedError

import widemargin as wm

MODELS = [name for name in CASES if name not in ("search", "singular_value_map")]
# The attributes that scores are made from.
TERMS = "intercept_ dual_coef_ support_vectors_ coef_ basis_coef_ basis_vectors_ left_factors_"


def copy_of(model):
    return pickle.loads(pickle.dumps(model))


def scores_of(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def editable(name):
    model = fitted(name)[0]
    return [each for each in TERMS.split() if each in vars(model) and getattr(model, each).size]


def assign(model, name):
    setattr(model, name, getattr(model, name) * 1.5)


def augment(model, name):
    value = getattr(model, name)
    value *= 1.5
    setattr(model, name, value)


def edit_in_place(model, name):
    value = getattr(model, name)
    (value.data if sp.issparse(value) else value)[...] *= 1.5


@pytest.mark.parametrize("edit", [assign, augment, edit_in_place])
@pytest.mark.parametrize(("name", "field"), [(n, field) for n in MODELS for field in editable(n)])
def test_an_edit_acts_at_once_and_in_copies(name, field, edit, tmp_path):
    (model, X), expected = fitted(name), fitted(name)[0]
    before = scores_of(model, X)
    edit(model, field)
    found = outputs(model, X)
    assert not np.allclose(scores_of(model, X), before)
    assign(expected, field)
    np.testing.assert_allclose(scores_of(model, X), scores_of(expected, X), atol=1e-12)
    wm.save(model, tmp_path / "model.wm")
    for other in (copy_of(model), copy.copy(model), wm.load(tmp_path / "model.wm")):
        assert_same_outputs(outputs(other, X), found)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_scores_follow_the_assigned_terms(kernel):
    model = wm.SVR(kernel=kernel).fit(ROWS, LABELS)
    sums = model.predict(ROWS) - model.intercept_
    model.dual_coef_, model.intercept_ = (2 * model.dual_coef_).tolist(), 7
    np.testing.assert_allclose(model.predict(ROWS), 2 * sums + 7)
    assert kernel == "rbf" or np.allclose(ROWS @ model.coef_[0], 2 * sums)


def test_an_edit_of_a_large_array_in_place_is_noticed():
    X = np.random.default_rng(0).normal(size=(400, 200))
    model = wm.SVR(epsilon=0).fit(X, X[:, 0])
    expected = model.predict(X[:, [1, 0, *range(2, 200)]])
    model.support_vectors_[:, [0, 1]] = model.support_vectors_[:, [1, 0]]
    np.testing.assert_allclose(model.predict(X), expected)


def test_reading_an_array_keeps_what_is_derived_from_it():
    model, X = fitted("svc")
    packed = model._expansion
    assert model.support_vectors_.size and model.dual_coef_.size
    model.predict(X)
    assert model._expansion is packed


@pytest.mark.parametrize("labels", [["z", "x", "y"], ("a", "a", "b"), np.array([2.5, 1.5, 0.5])])
@pytest.mark.parametrize("name", ["svc", "nu_svc", "subspace", "twin_kernel", "multi_rank"])
def test_classes_can_be_renamed_in_any_order(name, labels):
    model, X = fitted(name)
    expected = np.asarray(labels)[model.classes_.searchsorted(model.predict(X))]
    model.classes_ = labels
    for each in (model, copy_of(model)):
        np.testing.assert_array_equal(each.predict(X), expected)


def test_the_offset_and_the_intercept_of_one_class_move_together():
    model, X = fitted("one_class")
    before, scores = model.decision_function(X), model.score_samples(X)
    model.offset_ = model.offset_ + 1
    np.testing.assert_allclose(model.decision_function(X), before - 1)
    model.intercept_ += 3
    np.testing.assert_allclose(model.decision_function(X), before + 2)
    np.testing.assert_allclose(model.score_samples(X), scores)


def test_support_vectors_can_be_pruned_one_attribute_at_a_time(tmp_path):
    model, X = fitted("svr")
    expected = copy_of(model)
    expected.dual_coef_[0, 3:] = 0
    model.dual_coef_ = model.dual_coef_[:, :3]
    for each in (model, copy_of(model)):
        with pytest.raises(ValueError, match="This SVR is inconsistent"):
            each.predict(X)
    with pytest.raises(ValueError, match="This SVR is inconsistent"):
        wm.save(model, tmp_path / "model.wm")
    model.support_, model.support_vectors_ = model.support_[:3], model.support_vectors_[:3]
    model.n_support_ = 3
    np.testing.assert_allclose(model.predict(X), expected.predict(X))


class Annotated(wm.SVC):
    def __init__(self, *, C=1.0):
        super().__init__(C=C)
        self.history_ = []


class OwnState(wm.TwinSVC):
    def __getstate__(self):
        return dict(vars(self))


class OwnFit(wm.SVC):
    def fit(self, X, y):
        self.classes_, self.n_features_in_ = np.unique(y), X.shape[1]
        return self

    def predict(self, X):
        return self.classes_[:1].repeat(len(X))


@pytest.mark.parametrize("cls", [Annotated, OwnState, OwnFit])
def test_a_subclass_loads_fitted_or_not(cls):
    unfitted = copy_of(cls(C=3))
    assert unfitted.C == 3
    with pytest.raises(NotFittedError):
        unfitted.decision_function(ROWS)
    model = unfitted.fit(ROWS, LABELS)
    np.testing.assert_array_equal(copy_of(model).predict(ROWS), model.predict(ROWS))
