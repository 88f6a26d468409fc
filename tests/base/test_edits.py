"""A change to a fitted attribute acts at once, and whatever pickles loads and predicts the same."""

import copy
import inspect
import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.stored_models import CASES, LABELS, ROWS, assert_same_outputs, fitted, outputs
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_breast_cancer, make_blobs
from sklearn.exceptions import NotFittedError

import widemargin as wm
from widemargin._base import edits
from widemargin._core.checksum import checksum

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


def with_timestamps():
    """A linear model whose sum over the support vectors cancels to noise, and its rows."""
    X, y = load_breast_cancer(return_X_y=True)
    X = np.c_[X, 1.7e9 + 1000.0 * np.arange(len(X))]
    return wm.SVC(kernel="linear").fit(X, y), X


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["dual_coef_", "support_vectors_", "n_support_"])
def test_assigning_equal_values_changes_nothing(name):
    model, X = with_timestamps()
    before = model.decision_function(X)
    setattr(model, name, getattr(model, name).copy())
    np.testing.assert_array_equal(model.decision_function(X), before)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("edit", [assign, augment, edit_in_place])
def test_scaled_coefficients_scale_the_solved_weights(edit):
    model, X = with_timestamps()
    before = model.decision_function(X)
    for power in (1, 2):
        edit(model, "intercept_")
        edit(model, "dual_coef_")
        np.testing.assert_allclose(model.decision_function(X), 1.5**power * before, atol=1e-8)


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_one_changed_coefficient_adds_its_term_to_the_weights(form):
    model = wm.SVC(kernel="linear").fit(form(ROWS), LABELS)
    held = model.dual_coef_
    model.predict(ROWS)
    (held.data if sp.issparse(held) else held.ravel())[0] += 0.25
    expected = sp.csr_array(wm.SVC(kernel="linear").fit(ROWS, LABELS).coef_).toarray()
    expected[0] += 0.25 * ROWS[model.support_[0]]
    model.dual_coef_ = held
    np.testing.assert_allclose(sp.csr_array(model.coef_).toarray(), expected, atol=1e-6)


def test_an_edit_that_leaves_only_a_sum_that_cancels_warns():
    model, X = with_timestamps()
    model.support_vectors_[:, 0] *= 2
    with pytest.warns(RuntimeWarning, match="cancel"):
        model.predict(X)


def test_an_edit_in_place_is_noticed_after_an_assignment():
    model = wm.SVR(kernel="linear").fit(ROWS, LABELS)
    sums = model.predict(ROWS) - model.intercept_
    model.intercept_ = 0
    model.support_vectors_[:] *= -1
    np.testing.assert_allclose(model.predict(ROWS), -sums, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "X", "name"),
    [
        (wm.SVC(), ROWS, "n_support_"),
        (wm.SVC(kernel="linear"), ROWS, "n_support_"),
        (wm.SVC(kernel="precomputed"), ROWS @ ROWS.T, "support_"),
        (wm.SVC(kernel=np.inner), ROWS, "support_"),
    ],
)
def test_an_edit_of_indices_in_place_acts(model, X, name):
    before = model.fit(X, np.minimum(np.arange(len(X)) % 5, 2)).decision_function(X)
    getattr(model, name)[:] = np.roll(getattr(model, name), 1)
    assert not np.allclose(model.decision_function(X), before)
    np.testing.assert_array_equal(model.decision_function(X), copy_of(model).decision_function(X))


def test_the_offset_and_the_intercept_move_together_in_place():
    model, X = fitted("one_class")
    before, scores = model.decision_function(X), model.score_samples(X)
    model.offset_[0] += 1
    np.testing.assert_allclose(model.decision_function(X), before - 1)
    model.offset_[0] += 1
    model.intercept_[0] += 5
    np.testing.assert_allclose(model.decision_function(X), before + 3)
    np.testing.assert_allclose(model.score_samples(X), scores)
    assert model.offset_ == -model.intercept_


def test_an_edit_of_a_shallow_copy_leaves_the_original():
    model, X = fitted("svc")
    before, other = outputs(model, X), copy.copy(model)
    other.dual_coef_ *= -1
    other.intercept_ *= -1
    for each in (model, copy_of(model)):
        assert_same_outputs(outputs(each, X), before)


@pytest.mark.parametrize("edit", [assign, augment, edit_in_place])
def test_twin_weights_that_are_stored_sparse_can_be_edited(edit):
    X, y = make_blobs(60, 3, centers=12, random_state=0)
    model, expected = (wm.TwinSVC(kernel="rbf").fit(X, y) for _ in range(2))
    weights = 1.5 * model.basis_coef_
    assert "basis_coef_" not in model.__getstate__()
    edit(model, "basis_coef_")
    expected.basis_coef_ = weights
    assert_same_outputs(outputs(model, X), outputs(expected, X))
    np.testing.assert_array_equal(copy_of(model).basis_coef_, weights)


def test_each_read_costs_one_checksum(monkeypatch):
    (model, X), calls = fitted("svc"), []
    assert model.support_vectors_.size
    monkeypatch.setattr(edits, "checksum", lambda array: calls.append(1) or checksum(array))
    for _ in range(3):
        assert model.support_vectors_.size
        model.predict(X)
        model.predict(X)
    assert len(calls) == 3


@given(st.lists(st.floats(), min_size=1, max_size=40), st.data())
def test_the_checksum_sees_any_change_of_signs_or_order(values, data):
    values = np.array(values)
    flips = data.draw(st.lists(st.booleans(), min_size=len(values), max_size=len(values)))
    for other in (np.where(flips, -values, values), np.roll(values, 8), values[::-1].copy()):
        assert (checksum(other) == checksum(values)) == (other.tobytes() == values.tobytes())


@pytest.mark.parametrize("model", [wm.SVC(kernel="linear"), wm.TwinSVC(kernel="rbf")], ids=str)
def test_listing_the_members_builds_no_large_array(model):
    X, y = make_blobs(240, 2, centers=60, random_state=0)
    model.fit(X, y)
    tracemalloc.start()
    members = dict(inspect.getmembers(model))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "intercept_" in members and "code_" not in members
    assert peak < 1 << 20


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


class OwnClasses(wm.SVC):
    @property
    def classes_(self):
        return self._labels

    @classes_.setter
    def classes_(self, labels):
        self._labels = labels


@pytest.mark.parametrize("cls", [Annotated, OwnState, OwnFit, OwnClasses])
def test_a_subclass_loads_fitted_or_not(cls):
    unfitted = copy_of(cls(C=3))
    assert unfitted.C == 3
    with pytest.raises(NotFittedError):
        unfitted.decision_function(ROWS)
    model = unfitted.fit(ROWS, LABELS)
    np.testing.assert_array_equal(copy_of(model).predict(ROWS), model.predict(ROWS))


def test_a_linear_model_that_is_copied_halfway_through_an_edit_keeps_its_weights():
    random = np.random.default_rng(0)
    rows = np.c_[random.normal(size=(150, 3)), 1.7e12 + 1e9 * random.random(150)]
    model = wm.SVC(kernel="linear").fit(rows, rows[:, 0] + rows[:, 1] > 0)
    expected, coef = model.decision_function(rows), model.dual_coef_.copy()
    model.dual_coef_ = coef[:, :-1]
    model = pickle.loads(pickle.dumps(model))
    model.dual_coef_ = coef
    np.testing.assert_allclose(model.decision_function(rows), expected, atol=1e-9)
