"""Probabilities: the compiled sigmoid fit and coupling, and what users may rely on."""

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.machines import CLASSIFIERS, assert_identical, blobs
from helpers.strategies import edge_sizes, seeds
from hypothesis import given, settings
from hypothesis import strategies as st
from reference.kernels import kernel
from reference.probability import clipped, couple, platt_loss, platt_sigmoid, sigmoid
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss

from widemargin import SVC
from widemargin._core.multiclass import combine_pairs, fit_sigmoids
from widemargin._svm import probability

SCHEMES = ["ovo", "ovr", "tree"]


@settings(max_examples=25)
@given(
    seed=seeds,
    sizes=st.lists(edge_sizes(257, 2), min_size=1, max_size=3),
    separation=st.sampled_from([1.0, 0.0, -1.0, 30.0]),
    scale=st.sampled_from([1.0, 1e-2, 1e4]),
    shift=st.sampled_from([0.0, 5.0]),
    outlier=st.sampled_from([1.0, 1e3, -1e200]),
)
def test_the_sigmoid_fit_matches_the_reference(
    simd, seed, sizes, separation, scale, shift, outlier
):
    rng, offsets = np.random.default_rng(seed), np.cumsum([0, *sizes])
    positive = rng.random(offsets[-1]) < rng.uniform(0.1, 0.9)
    positive[offsets[:-1]], positive[offsets[:-1] + 1] = True, False
    scores = scale * (rng.normal(size=offsets[-1]) + separation * positive + shift)
    scores[offsets[:-1]] *= np.where(np.greater(sizes, 8), outlier, 1)
    weights = rng.choice([0.5, 1, 3], offsets[-1])
    found = fit_sigmoids(offsets, scores, np.where(positive, weights, -weights), 2)
    for slope, offset, start, end in zip(*found, offsets[:-1], offsets[1:], strict=True):
        data = clipped(scores[start:end]), positive[start:end], weights[start:end]
        best = platt_sigmoid(*data)
        assert slope > 0
        if best[0] > 1e-3:
            assert platt_loss(slope, offset, *data) == pytest.approx(platt_loss(*best, *data), 1e-9)
        else:  # the best slope would rank samples against their scores
            flat = min(platt_loss(0, each, *data) for each in np.linspace(-6, 6, 200))
            assert platt_loss(slope, offset, *data) <= 1.01 * flat


@settings(max_examples=25)
@given(
    seed=seeds,
    n_rows=edge_sizes(33),
    n_classes=st.sampled_from([2, 3, 4, 5, 7, 8, 9, 17, 26]),
    scale=st.sampled_from([1.0, 0.0, 8.0, 1e5]),
)
def test_coupling_matches_the_reference(simd, seed, n_rows, n_classes, scale):
    rng, n_pairs = np.random.default_rng(seed), n_classes * (n_classes - 1) // 2
    scores, (a, b) = scale * rng.normal(size=(n_rows, n_pairs)), rng.normal(size=(2, n_pairs))
    found = combine_pairs(scores, n_classes, 2, (a, b))
    expected = [couple(sigmoid(-a * row - b), n_classes) for row in scores]
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-10)
    assert (found > 0).all()
    np.testing.assert_array_equal(combine_pairs(scores[-1:], n_classes, 1, (a, b)), found[-1:])


def test_coupling_recovers_consistent_probabilities_of_many_classes(simd):
    truth = np.random.default_rng(0).dirichlet(np.ones(150), size=3)
    first, second = np.triu_indices(150, 1)
    log_odds = np.log(truth[:, first] / truth[:, second])
    found = combine_pairs(log_odds, 150, 2, (-np.ones(len(first)), np.zeros(len(first))))
    np.testing.assert_allclose(found, truth, atol=1e-10)


@pytest.mark.parametrize("machine", CLASSIFIERS)
@pytest.mark.parametrize("name", ["rbf", "linear"])
@pytest.mark.parametrize(("n_classes", "scheme"), [(2, "ovo"), *((4, each) for each in SCHEMES)])
def test_probabilities_are_calibrated_and_change_nothing_else(machine, name, n_classes, scheme):
    X, y = blobs(2400, 6, n_classes, spread=0.7)
    centres = np.array([X[y == label].mean(axis=0) for label in range(n_classes)])
    posterior = kernel(X[400:], centres, gamma=1 / (2 * 0.7**2))
    ideal = log_loss(y[400:], posterior / posterior.sum(axis=1, keepdims=True))

    plain = machine(kernel=name, multi_class=scheme, class_weight="balanced").fit(X[:400], y[:400])
    model = clone(plain).set_params(probability=True, random_state=0).fit(X[:400], y[:400])
    assert_identical(model, plain)
    np.testing.assert_array_equal(model.decision_function(X), plain.decision_function(X))
    found = model.predict_proba(X[400:])
    np.testing.assert_allclose(found.sum(axis=1), 1)
    np.testing.assert_array_equal(model.predict_log_proba(X[400:]), np.log(found))
    assert log_loss(y[400:], found) < ideal + 0.15


@pytest.mark.parametrize("machine", CLASSIFIERS)
@settings(max_examples=15)
@given(seed=seeds, n_samples=st.sampled_from([2, 4, 6, 10, 200]))
def test_probabilities_of_random_labels_rank_as_the_scores(machine, seed, n_samples):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(n_samples, 8)), np.array(["z", "a"] * (n_samples // 2))
    model = machine(probability=True, random_state=seed).fit(X, y)
    queries = rng.normal(size=(50, 8))
    assert model.classes_.tolist() == ["a", "z"]
    ranked = model.predict_proba(queries)[model.decision_function(queries).argsort()]
    assert (np.diff(ranked[:, 1]) >= 0).all()
    assert ranked[0, 1] < ranked[-1, 1]


@pytest.mark.parametrize("scheme", SCHEMES)
def test_probabilities_follow_from_the_sigmoid_parameters(scheme):
    X, y = blobs(120, 3, 4)
    model = SVC(probability=True, multi_class=scheme).fit(X, y)
    positive = sigmoid(-model.probA_ * model._machine_scores(X) - model.probB_)
    if scheme == "ovo":
        expected = [couple(row, 4) for row in positive]
    elif scheme == "ovr":
        expected = positive / positive.sum(axis=1, keepdims=True)
    else:
        turns = np.where(model.code_ > 0, positive[..., None], 1 - positive[..., None])
        expected = np.where(model.code_ != 0, turns, 1).prod(axis=1)
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-10)


@pytest.mark.parametrize("scheme", SCHEMES)
def test_remote_queries_get_probabilities(scheme):
    X, y = blobs(90, 4, 3)
    model = SVC(kernel="poly", degree=2, probability=True, multi_class=scheme).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(1e9 * X).sum(axis=1), 1)


@pytest.mark.parametrize("value", [-999, 99999999])
@pytest.mark.parametrize("row", range(4))
def test_one_dirty_cell_leaves_the_probabilities_informative(row, value):
    X, y = blobs(800, 4, 2, spread=0.7)
    X[row, 2] = value
    model = SVC(kernel="linear", probability=True, random_state=0).fit(X[:400], y[:400])
    # The cell may harm the machine itself, so compare with the best sigmoid for its scores.
    scores = model.decision_function(X[400:])
    slope, offset = platt_sigmoid(scores, y[400:] == 1, np.ones(400))
    best = log_loss(y[400:], sigmoid(slope * scores + offset))
    assert log_loss(y[400:], model.predict_proba(X[400:])) < best + 0.1


@pytest.mark.parametrize("rest", [0.0, 1e-12])
def test_scores_within_the_margin_count_when_most_are_zero(rest):
    rng = np.random.default_rng(0)
    scores = rng.uniform(-1, 1, 2000) * np.where(np.arange(2000) < 600, 1, rest)
    signs = np.where(rng.random(2000) < sigmoid(3 * scores), 1.0, -1.0)
    assert fit_sigmoids(np.array([0, 2000]), scores, signs, 1)[0] == pytest.approx(3, rel=0.2)


def test_class_weights_do_not_bias_probabilities():
    X, y = blobs(600, 2, 4)
    model = SVC(class_weight="balanced", probability=True, random_state=0).fit(X, y == 0)
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(0.25, abs=0.02)


@pytest.mark.parametrize("machine", CLASSIFIERS)
def test_the_seed_decides_the_folds_whatever_the_form_of_the_fit(machine, monkeypatch):
    X, y = blobs(300, 4, 3, spread=0.5)
    model = machine(gamma=0.3, probability=True, random_state=0)
    expected, gram = model.fit(X, y).predict_proba(X), kernel(X, X, gamma=0.3)
    np.testing.assert_array_equal(model.fit(X, y).predict_proba(X), expected)
    np.testing.assert_allclose(model.fit(sp.csr_array(X), y).predict_proba(X), expected, atol=5e-3)
    monkeypatch.setattr(probability, "_VARIABLES_TOGETHER", 0)
    model.set_params(kernel="precomputed").fit(gram, y)
    np.testing.assert_allclose(model.predict_proba(gram), expected, atol=5e-3)
    assert (model.set_params(random_state=1).fit(gram, y).predict_proba(gram) != expected).any()


@pytest.mark.parametrize("off", [False, "deprecated"])
def test_probabilities_must_be_asked_for(off):
    X, y = blobs(30)
    model = SVC(probability=off).fit(X, y)
    assert not hasattr(model, "predict_proba")
    assert not hasattr(model, "predict_log_proba")
    with pytest.raises(NotFittedError, match="probability=False"):
        model.set_params(probability=True).predict_proba(X)
