"""Every machine reaches its optimum, by an independent certificate and by scikit-learn's answer."""

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.svm
from helpers.machines import (
    CLASSIFIERS,
    MACHINES,
    REPLACEMENTS,
    assert_certified,
    blobs,
    gram_of,
    products_of,
    scores_of,
)
from helpers.strategies import dtypes, edge_sizes, in_layout, layouts, seeds
from hypothesis import given, settings
from hypothesis import strategies as st
from reference.kernels import dense, kernel, scale_gamma
from sklearn.base import clone, is_classifier

from widemargin import SVC, SVR, NuSVC, NuSVR, OneClassSVM, SequentialSVC, SequentialSVR

# On both sides of the sizes at which the solver turns to float32, and to a cache.
sizes = st.sampled_from([12, 47, 97, 160, 161, 193, 385, 600])
definite_kernels = st.sampled_from(["rbf", "linear", "poly"])


def drawn_model(data, machine, **fixed):
    options = {
        "C": [1.0, 0.05, 20.0],
        "nu": [0.3, 0.15],
        "epsilon": [0.1, 0.0, 0.7],
        "bias_scale": [1.0, 0.0, 3.0],
        "gamma": ["scale", "auto"],
        "degree": [3, 2],
        "coef0": [1.0, 0.0],
        "shrinking": [True, False],
        "cache_size": [1024, 0.2],
        "tol": [1e-3, 1e-6],
        "class_weight": [None, "balanced", {0: 1.5}],
    }
    if machine is NuSVC:  # a smaller nu leaves overlapping classes no margin
        options |= {"nu": [0.5, 0.4], "class_weight": ["balanced"], "coef0": [1.0]}
    model = machine()
    names = [name for name in model.get_params() if name in options and name not in fixed]
    drawn = {name: data.draw(st.sampled_from(options[name]), label=name) for name in names}
    return model.set_params(**drawn, **fixed)


def drawn_data(data, machine, n_features=None):
    """Rows, targets and weights, some of which are zero."""
    seed, n_samples = data.draw(seeds), data.draw(sizes)
    n_features = n_features or data.draw(edge_sizes(33))
    X, y = blobs(n_samples, n_features, data.draw(st.integers(2, 4)), seed)
    rng = np.random.default_rng(seed)
    if machine is NuSVC:  # classes apart, so that there is a margin
        X[:, 0] = np.tanh(X[:, 0]) + 2 * y
    if machine is OneClassSVM:  # away from the origin, for the same reason
        X += 1
    weights = rng.choice([0.0, 0.5, 1.0, 2.5], n_samples)
    weights[np.unique(y, return_index=True)[1]] = 1
    if machine not in CLASSIFIERS:
        y = y + np.sin(X[:, 0]) + rng.normal(size=n_samples) / 4
    return X, y, weights if data.draw(st.booleans()) else None


def assert_scores_match_reference(model, queries, X, weights):
    if is_classifier(model):
        model.set_params(decision_function_shape="ovo")
    gram = gram_of(model, queries, X, weights)
    expected = products_of(model, gram) + model.intercept_
    rounding = 1e-12 * np.abs(gram).max() * np.abs(dense(model.dual_coef_)).sum() + 1e-9
    tol = model.tol if queries.dtype == np.float32 else 0
    found = scores_of(model, queries).reshape(expected.shape)
    assert (np.abs(found - expected) <= tol * np.maximum(np.abs(expected), 1) + rounding).all()


@pytest.mark.parametrize("machine", MACHINES)
@settings(max_examples=20)
@given(data=st.data(), name=st.sampled_from(["rbf", "linear", "poly", "sigmoid"]))
def test_each_kernel_is_certified(simd, machine, data, name):
    X, y, weights = drawn_data(data, machine)
    if machine is NuSVC and name == "sigmoid":  # an indefinite kernel need not leave a margin
        name = "rbf"
    model = drawn_model(data, machine, kernel=name).fit(X, y, weights)
    assert_certified(model, X, y, weights)
    assert_scores_match_reference(model, X[:20] + 0.25, X, weights)


@pytest.mark.parametrize("machine", MACHINES)
@settings(max_examples=12)
@given(data=st.data(), dtype=dtypes, layout=layouts, name=st.sampled_from(["rbf", "poly"]))
def test_each_dtype_and_layout_is_certified(simd, machine, data, dtype, layout, name):
    X, y, weights = drawn_data(data, machine, n_features=data.draw(edge_sizes(33, 15)))
    kind = np.dtype(dtype).kind
    X = {"f": X, "b": X > 0.5, "u": np.abs(np.rint(8 * X)), "i": np.rint(8 * X)}[kind]
    X = in_layout(X.astype(dtype), layout)
    before = X.copy()
    model = drawn_model(data, machine, kernel=name, gamma="scale").fit(X, y, weights)
    assert_certified(model, X, y, weights)
    assert_scores_match_reference(model, X[:20], X, weights)
    np.testing.assert_array_equal(model.support_vectors_, X[model.support_])
    np.testing.assert_array_equal(X, before)


@pytest.mark.parametrize("machine", MACHINES)
@settings(max_examples=12)
@given(data=st.data(), name=definite_kernels, density=st.sampled_from([0.03, 0.2, 0.8]))
def test_sparse_input_is_certified(simd, machine, data, name, density):
    X, y, weights = drawn_data(data, machine, n_features=data.draw(st.sampled_from([40, 1100])))
    X[:, 1:] *= np.random.default_rng(0).random(X[:, 1:].shape) < density
    X = data.draw(st.sampled_from([sp.csr_array, sp.csr_matrix, sp.csc_array, sp.coo_array]))(X)
    model = drawn_model(data, machine, kernel=name).fit(X, y, weights)
    assert_certified(model, X, y, weights)
    for queries in (X.tocsr()[:11], X.toarray()[:11]):
        assert_scores_match_reference(model, queries, X, weights)


@pytest.mark.parametrize("machine", MACHINES)
@settings(max_examples=10)
@given(data=st.data(), dtype=st.sampled_from(["f8", "f4"]), layout=layouts)
def test_precomputed_kernels_are_certified(simd, machine, data, dtype, layout):
    X, y, weights = drawn_data(data, machine)
    gram = in_layout(kernel(X, X, gamma=scale_gamma(X)).astype(dtype), layout)
    model = drawn_model(data, machine, kernel="precomputed").fit(gram, y, weights)
    assert_certified(model, gram, y, weights)
    assert_scores_match_reference(model, gram[:11], gram, weights)


@pytest.mark.parametrize("machine", REPLACEMENTS)
@settings(max_examples=8)
@given(data=st.data())
def test_scores_match_scikit_learn(simd, machine, data):
    X, y, weights = drawn_data(data, machine, n_features=6)
    fixed = {"class_weight": None, "decision_function_shape": "ovo"}
    fixed = fixed if machine in CLASSIFIERS else {}
    fixed |= {"nu": 0.25} if machine is NuSVC else {}
    # scikit-learn numbers support vectors wrongly after a zero, and weights a nu in its own way.
    weights = None if weights is None or machine is NuSVC else weights + 0.5
    ours = drawn_model(data, machine, gamma=0.2, tol=1e-7, **fixed).fit(X, y, weights)
    theirs = getattr(sklearn.svm, machine.__name__)()
    shared = theirs.get_params().keys() - {"probability"}
    theirs.set_params(**{name: getattr(ours, name) for name in shared}).fit(X, y, weights)
    queries = X[:30] + 0.3
    if machine is OneClassSVM:
        found, expected = ours.score_samples(queries), theirs.score_samples(queries)
    else:
        found, expected = scores_of(ours, queries), scores_of(theirs, queries)
    # Without a free support vector, any intercept within a range is optimal.
    np.testing.assert_allclose(found - found[0], expected - expected[0], atol=1e-3, rtol=1e-3)
    assert np.abs(found - expected).max() < 0.05


@pytest.mark.parametrize("machine", [SVC, SVR, NuSVR, SequentialSVC, SequentialSVR])
@pytest.mark.parametrize("options", [{"C": 1e4}, {"tol": 1e-7}, {"C": 1e4, "tol": 1e-7}])
def test_a_large_penalty_and_a_tight_tolerance_are_certified(simd, machine, options):
    X, y = blobs(400, 8, 2)
    assert_certified(machine(**options).fit(X, y), X, y)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("cache_size", [1, 100_000])
def test_the_size_of_the_cache_does_not_change_the_answer(machine, cache_size):
    X, y = blobs(1300, 100, 2)
    model = machine(cache_size=cache_size).fit(X, y)
    assert_certified(model, X, y)
    np.testing.assert_allclose(scores_of(model, X), scores_of(machine().fit(X, y), X), atol=5e-3)


@pytest.mark.parametrize("machine", MACHINES)
@settings(max_examples=8)
@given(
    seed=seeds,
    n_samples=st.sampled_from([30, 150]),
    name=definite_kernels,
    C=st.sampled_from([1, 0.01]),
)
def test_weights_equal_copies(machine, seed, n_samples, name, C):
    X, y = blobs(n_samples, 4, 3, seed)
    X[:, 0] = np.tanh(X[:, 0]) + 2 * y + 2
    copies = np.random.default_rng(seed).integers(0, 4, n_samples)
    copies[np.unique(y, return_index=True)[1]] = 2
    model = machine(kernel=name, tol=1e-9)
    if hasattr(model, "C"):  # a small one leaves no support vector free
        model.set_params(C=C)
    if machine in CLASSIFIERS:
        model.set_params(class_weight="balanced", decision_function_shape="ovo")
    weighted = clone(model).fit(X, y, copies)
    repeated = model.fit(X.repeat(copies, axis=0), y.repeat(copies))
    np.testing.assert_allclose(scores_of(weighted, X), scores_of(repeated, X), atol=1e-5, rtol=1e-6)
