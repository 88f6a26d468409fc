"""The three multi-class schemes."""

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.machines import CLASSIFIERS, assert_certified, blobs, gram_of, products_of
from helpers.strategies import edge_sizes, seeds
from hypothesis import given, settings
from hypothesis import strategies as st
from reference.probability import tally

from widemargin import SVC
from widemargin._core.multiclass import combine_pairs
from widemargin._svm import machine as fitted_model


@settings(max_examples=25)
@given(seed=seeds, n_rows=edge_sizes(33), n_classes=st.sampled_from([2, 3, 4, 5, 9, 16, 17]))
def test_the_tally_matches_the_reference(simd, seed, n_rows, n_classes):
    shape = (n_rows, n_classes * (n_classes - 1) // 2)
    scores = np.random.default_rng(seed).normal(size=shape).round(1)  # some are zero
    expected = [tally(row, n_classes) for row in scores]
    np.testing.assert_allclose(combine_pairs(scores, n_classes, 2), expected, rtol=0, atol=1e-14)


@pytest.mark.parametrize("machine", CLASSIFIERS)
@pytest.mark.parametrize("scheme", ["ovo", "ovr", "tree"])
@pytest.mark.parametrize("name", ["rbf", "linear"])
@settings(max_examples=4)
@given(seed=seeds, n_classes=st.integers(3, 7))
def test_each_scheme_is_certified_and_scores_as_stated(machine, scheme, name, seed, n_classes):
    X, y = blobs(150, 10, n_classes, seed, spread=0.3)
    model = machine(multi_class=scheme, kernel=name)
    model.set_params(**{"nu": 0.2} if hasattr(model, "nu") else {}).fit(X, y)
    assert_certified(model, X, y)
    scores, code = products_of(model, gram_of(model, X + 0.3, X)) + model.intercept_, model.code_
    expected = {
        "ovo": lambda: [tally(row, n_classes) for row in scores],
        "ovr": lambda: scores,
        "tree": lambda: np.where(code != 0, scores[..., None] * code, np.inf).min(axis=1),
    }[scheme]()
    n_machines = {"ovo": n_classes * (n_classes - 1) // 2, "ovr": n_classes, "tree": n_classes - 1}
    assert code.shape == (n_machines[scheme], n_classes)
    np.testing.assert_allclose(model.decision_function(X + 0.3), expected, atol=1e-8)
    labels = model.set_params(break_ties=True).predict(X + 0.3)
    np.testing.assert_array_equal(labels, np.argmax(expected, axis=1))


@pytest.mark.parametrize("form", ["dense", "sparse", "precomputed", "callable"])
def test_the_tree_splits_distant_groups_first(form):
    y = np.arange(50) % 5
    X = np.array([0.0, 100, 1, 110, 10])[y, None] + blobs(50, 2)[0] / 20
    given_X = {"sparse": sp.csr_array(X), "precomputed": X @ X.T}.get(form, X)
    name = {"precomputed": "precomputed", "callable": lambda A, B: A @ B.T}.get(form, "linear")
    model = SVC(kernel=name, C=100, multi_class="tree").fit(given_X, y)
    expected = [[1, -1, 1, -1, 1], [1, 0, 1, 0, -1], [0, 1, 0, -1, 0], [1, 0, -1, 0, 0]]
    assert model.code_.tolist() == expected
    assert model.score(given_X, y) == 1


def test_a_tree_of_classes_with_one_centroid():
    angles, y = np.arange(120) // 4 * np.pi / 15, np.arange(120) % 4
    X = (y + 1)[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    assert SVC(multi_class="tree", C=100).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize("scheme", ["ovr", "tree"])
def test_two_classes_make_one_machine(scheme):
    X, y = blobs(60, 3, 2)
    found, expected = SVC(multi_class=scheme).fit(X, y), SVC().fit(X, y)
    np.testing.assert_array_equal(found.decision_function(X), expected.decision_function(X))


@pytest.mark.parametrize("scheme", ["ovo", "ovr", "tree"])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
def test_a_hundred_classes_are_scored_in_blocks(scheme, container, monkeypatch):
    X, y = blobs(700, 12, 100, spread=0.05)
    model = SVC(multi_class=scheme, C=10, probability=True, n_jobs=1).fit(container(X), y)
    assert model.score(X, y) == 1
    methods = model.decision_function, model.predict_proba
    expected = [method(container(X)) for method in methods]
    monkeypatch.setattr(fitted_model, "block_rows", lambda n_scores, n_threads: 192)
    for method, whole in zip(methods, expected, strict=True):
        np.testing.assert_array_equal(method(container(X)), whole)
    X[650, 3] = np.nan
    with pytest.raises(ValueError, match="NaN or infinity, in sample 650"):
        model.decision_function(container(X))
