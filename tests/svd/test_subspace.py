"""SubspaceClassifier: its bases against LAPACK's, and its labels against its distances."""

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.spectra import KINDS, hard_matrix
from helpers.strategies import dtypes, edge_sizes, in_layout, layouts, random_values, seeds
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import svd as reference
from sklearn.datasets import load_digits
from sklearn.utils.estimator_checks import check_estimator

from widemargin import SubspaceClassifier
from widemargin._core import runtime

norms = pytest.mark.parametrize("norm", ["l2", "l1"])
DIGITS, LABELS = load_digits(return_X_y=True)


def assert_leading_vectors(basis, values, rows):
    """Holds even where equal singular values make the basis ambiguous."""
    rows, rank = rows.astype(float), np.count_nonzero(values)
    expected = np.append(reference.singular_values(rows), np.zeros(len(basis) + 1))
    tolerance = 1e-10 * expected[0]
    assert_allclose(values, expected[: len(basis)], rtol=0, atol=tolerance)
    assert_allclose(basis @ basis.T, np.diag(np.arange(len(basis)) < rank), rtol=0, atol=1e-13)
    assert_allclose(np.linalg.norm(rows @ basis.T, axis=0), values, rtol=0, atol=tolerance)
    assert np.linalg.norm(rows - rows @ basis.T @ basis, 2) <= expected[len(basis)] + tolerance


@given(seeds, st.lists(edge_sizes(257), min_size=2, max_size=3), dtypes, layouts, st.data())
def test_fit_matches_reference(simd, seed, class_sizes, dtype, layout, data):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.repeat(np.arange(len(class_sizes)), class_sizes))
    n_features = data.draw(edge_sizes(257, 2))
    X = random_values(rng, (len(y), n_features), dtype)
    X[:, rng.random(n_features) < 0.2] = 0
    count = data.draw(st.integers(1, min(n_features - 1, 20)))
    model = SubspaceClassifier(count).fit(in_layout(X, layout), y)
    assert model.components_.shape == (len(class_sizes), count, n_features)
    for label, basis in enumerate(model.components_):
        assert_leading_vectors(basis, model.singular_values_[label], X[y == label])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(300, 120), (30, 600)])
def test_hard_classes(simd, kind, shape):
    rows = hard_matrix(np.random.default_rng(0), kind, shape)
    X = np.vstack([rows * 1e-150, rows, rows * 1e150])
    model = SubspaceClassifier(14).fit(X, np.repeat([0, 1, 2], len(rows)))
    for label, scale in enumerate([1e-150, 1, 1e150]):
        assert_leading_vectors(
            model.components_[label], model.singular_values_[label] / scale, rows
        )


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("n_features", [12, 500])
def test_class_of_low_rank_is_padded_with_zeros(simd, dtype, n_features):
    rng = np.random.default_rng(0)
    graded = rng.normal(size=(40, 3)) * [1, 1e-2, 1e-4] @ rng.normal(size=(3, n_features))
    X = np.vstack([graded, rng.normal(size=(2, n_features)), np.zeros((3, n_features))])
    model = SubspaceClassifier(5).fit(X.astype(dtype), np.repeat([0, 1, 2], [40, 2, 3]))
    assert_array_equal(model.components_.any(axis=2).sum(axis=1), [3, 2, 0])


def test_rounding_in_a_long_class_is_not_taken_for_rank():
    rows = 5 + np.random.default_rng(0).random((2, 2, 12))
    X = np.concatenate([np.tile(pair, (2**19, 1)) for pair in rows])
    model = SubspaceClassifier(4).fit(X, np.arange(len(X)) // 2**20)
    assert_array_equal(np.count_nonzero(model.singular_values_, axis=1), [2, 2])


@norms
def test_digits_match_reference_and_smaller_models_are_slices(simd, norm):
    largest = SubspaceClassifier(20).fit(DIGITS[:1000], LABELS[:1000])
    model = SubspaceClassifier(norm=norm).fit(DIGITS[:1000], LABELS[:1000])
    bases = [reference.subspace(DIGITS[:1000][LABELS[:1000] == c], 10) for c in range(10)]
    expected = reference.projection_distances(DIGITS, bases, norm)
    assert_allclose(model.transform(DIGITS), expected, rtol=1e-10)
    assert_array_equal(model.decision_function(DIGITS), -model.transform(DIGITS))
    assert_array_equal(model.predict(DIGITS), expected.argmin(axis=1))
    assert_allclose(largest.components_[:, :10], model.components_, atol=1e-10)


@norms
@given(seeds, edge_sizes(257, 4), dtypes, layouts)
def test_labels_are_those_of_the_exact_distances(simd, norm, seed, n_features, dtype, layout):
    """Two classes are almost the same, so that float32 cannot tell them apart."""
    rng = np.random.default_rng(seed)
    first, other = rng.normal(size=(2, 5, n_features))
    twin = first + 10 ** rng.uniform(-9, -2) * rng.normal(size=first.shape)
    model = SubspaceClassifier(2, norm=norm).fit([*first, *twin, *other], np.repeat([0, 1, 2], 5))
    X = random_values(rng, (150, n_features), dtype)
    if dtype == "f8":
        X[:80] *= 10 ** rng.uniform(-60, 60, (80, 1))
    X[-1] = 0
    expected, X = model.transform(X).argmin(axis=1), in_layout(X, layout)
    assert_array_equal(model.predict(X), expected)
    assert [model.predict(X[row : row + 1])[0] for row in range(4, 150, 5)] == list(expected[4::5])


@pytest.mark.parametrize(
    ("change", "is_clear"),
    [(lambda X: X, True), (lambda X: X + 1e9, False), (lambda X: 1e-200 * X, False)],
)
def test_a_lone_query_takes_a_shortcut_only_if_its_label_is_clear(simd, change, is_clear):
    X = change(DIGITS[:300])
    model = SubspaceClassifier().fit(X, LABELS[:300])
    with runtime.recording_routes() as taken:
        labels = [model.predict(row[None])[0] for row in X[:20]]
    assert_array_equal(labels, model.predict(X[:20]))
    assert ("svd labels/lone query" in taken) == is_clear


def test_fit_is_the_same_on_any_threads_and_layout(simd):
    rng = np.random.default_rng(0)
    X, y = 50 + rng.normal(size=(1200, 300)), rng.random(1200) < 0.1
    expected = SubspaceClassifier(n_jobs=1).fit(X, y).components_
    for same in (X, np.asfortranarray(X)):
        assert_array_equal(SubspaceClassifier(n_jobs=3).fit(same, y).components_, expected)


def test_two_classes_with_string_labels():
    model = SubspaceClassifier().fit([[0, 2], [0, 1], [3, 0]], ["up", "up", "along"])
    assert model.n_components_ == 1
    assert_allclose(model.decision_function([[1, 5], [2, 0]]), [4, -2])
    assert_array_equal(model.predict([[1, 5], [2, 0]]), ["up", "along"])


def test_sparse_and_dense_mix():
    dense = SubspaceClassifier().fit(DIGITS, LABELS)
    sparse = SubspaceClassifier().fit(sp.coo_array(DIGITS), LABELS)
    assert_allclose(sparse.components_, dense.components_, atol=1e-10)
    assert_array_equal(dense.transform(sp.csr_matrix(DIGITS)), dense.transform(DIGITS))
    assert_array_equal(dense.predict(sp.csr_matrix(DIGITS)), dense.predict(DIGITS))


@pytest.mark.parametrize("container", [np.array, sp.csr_array])
def test_error_names_the_sample_that_is_not_finite(container):
    model, X = SubspaceClassifier().fit(DIGITS, LABELS), DIGITS.copy()
    X[1234, 5] = np.nan
    for call in (model.predict, model.transform, lambda X: model.fit(X, LABELS)):
        with pytest.raises(ValueError, match="NaN or infinity, in sample 1234"):
            call(container(X))


def test_subspace_may_not_fill_the_space():
    with pytest.raises(ValueError, match="n_components=64 must be below n_features=64"):
        SubspaceClassifier(64).fit(DIGITS, LABELS)


def test_inconsistent_state_is_refused():
    model = SubspaceClassifier().fit(DIGITS, LABELS)
    bases = model.components_
    for wrong in (bases[1:], bases[:, :, 1:], 2 * bases):
        with pytest.raises(ValueError, match="components_"):
            SubspaceClassifier().__setstate__(model.__getstate__() | {"components_": wrong})


@norms
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learn_checks(norm):
    check_estimator(SubspaceClassifier(norm=norm))
