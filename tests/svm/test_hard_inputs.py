"""Inputs on which SVM libraries are known to fail."""

import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
import sklearn.svm
from helpers.machines import (
    CLASSIFIERS,
    MACHINES,
    assert_certified,
    assert_identical,
    blobs,
    gram_of,
    products_of,
    scores_of,
)
from reference.kernels import dense, kernel
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer
from sklearn.exceptions import ConvergenceWarning

from widemargin import SVC, SVR, NuSVC, NuSVR, OneClassSVM, SequentialSVC, SequentialSVR

PENALISED = [SVC, SVR, SequentialSVC, SequentialSVR]


def fit_to_the_end(model, X, y):
    """Fit a model that is finite and either certified or warned about."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model.fit(X, y)
    assert [each.category for each in caught] == [ConvergenceWarning] * model.fit_status_
    assert np.isfinite(scores_of(model, X)).all()
    if not caught:
        assert_certified(model, X, y)
    return model


@pytest.mark.parametrize("machine", PENALISED)
@pytest.mark.parametrize("C", [1, 100, 1e4])
def test_raw_features_with_a_linear_kernel(machine, C):
    X, y = load_breast_cancer(return_X_y=True)
    model = machine(kernel="linear", C=C).fit(X, y)
    assert model.fit_status_ == 0
    # Through coef_, since sums over support vectors of this size cancel.
    scores, weights = scores_of(model, X), model.coef_[0]
    errors = 1 - (2 * y - 1) * scores if machine in CLASSIFIERS else np.abs(y - scores) - 0.1
    penalty = weights @ weights + hasattr(model, "bias_scale") * model.intercept_[0] ** 2
    primal = penalty / 2 + C * np.maximum(errors, 0).sum()
    assert primal == pytest.approx(-model.objective_[0], rel=1e-3)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize(("size", "degree"), [(1e3, 3), (1e8, 2), (1, 25), (1e3, 60), (1e80, 3)])
def test_a_polynomial_kernel_of_huge_values_ends(machine, size, degree):
    X, y = blobs(60, 2, 2)
    try:
        fit_to_the_end(machine(kernel="poly", gamma=1.0, degree=degree), X * size, y)
    except ValueError as error:
        assert "overflow" in str(error)
        assert degree * np.log10(size) > 70


@pytest.mark.parametrize("seed", [5, 16, 29, 32])
def test_a_polynomial_kernel_on_offset_rows_is_certified_or_warned_about(simd, seed):
    X, y = blobs(400, 5, 2, seed, spread=0.3)
    fit_to_the_end(SVC(kernel="poly", degree=2, gamma=0.03, C=1e4), X + 1000, y)


def test_near_duplicates_on_a_line_do_not_cycle():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 1)).round(1) + 1e-9 * rng.normal(size=(2000, 1))
    y = X[:, 0] + rng.normal(size=2000) > 0
    assert fit_to_the_end(SVC(kernel="poly", degree=4, C=100), X, y).score(X, y) > 0.45


@pytest.mark.parametrize("C", [1e3, 1e5])
def test_a_wide_rbf_with_a_large_penalty(simd, C):
    X, y = blobs(300, 4, 2)
    model = SVC(gamma=1e-3, C=C).fit(X, y)
    assert_certified(model, X, y)
    exact = SVC(kernel="precomputed", C=C, tol=1e-7).fit(gram := gram_of(model, X, X), y)
    np.testing.assert_allclose(model.objective_, exact.objective_, rtol=1e-5)
    np.testing.assert_allclose(scores_of(model, X), scores_of(exact, gram), atol=1e-2)
    expected = products_of(model, gram)[:, 0] + model.intercept_
    np.testing.assert_allclose(scores_of(model, X), expected, atol=1e-6)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("n_empty", [0, 30])
def test_an_offset_does_not_change_an_rbf_model(machine, container, n_empty):
    X, y = blobs(200, 3, 2)
    X = np.pad(np.rint(X * 1024) / 1024, [(0, 0), (0, n_empty)])
    shifted = container(X + np.pad([1.7e9, 4e6, 0], (0, n_empty)))
    expected = scores_of(machine(gamma=0.5, tol=1e-6).fit(X, y), X)
    found = scores_of(machine(gamma=0.5, tol=1e-6).fit(shifted, y), shifted)
    np.testing.assert_allclose(found, expected, atol=1e-4)


@pytest.mark.parametrize("machine", [SVC, SequentialSVC])
@pytest.mark.parametrize("name", ["linear", "rbf", "poly"])
def test_a_hard_margin_on_separable_classes(machine, name):
    X, y = blobs(200, 3, 2)
    X[:, 0] += 7 * y * np.sign(X[y == 1, 0].mean() - X[y == 0, 0].mean())
    model = machine(C=np.inf, kernel=name, coef0=1).fit(X, y)
    assert_certified(model, X, y)
    assert ((2 * y - 1) * model.decision_function(X)).min() == pytest.approx(1, abs=1.1e-3)


@pytest.mark.parametrize("machine", PENALISED)
@pytest.mark.parametrize("name", ["linear", "rbf", "poly", "sigmoid"])
def test_a_hard_margin_on_inseparable_rows_is_reported(machine, name):
    X, y = blobs(50, 2, 2)
    X, y = np.vstack([X, X[:1]]), np.append(y, 1 - y[0])
    # The test run makes an error of the warning.
    with pytest.raises((ConvergenceWarning, ValueError), match=r"finite C|lower .* C"):
        machine(C=np.inf, kernel=name).fit(X, y)


@pytest.mark.parametrize("degree", range(7))
@pytest.mark.parametrize("machine", [SVC, SVR, SequentialSVC])
def test_each_degree_matches_its_gram_matrix(machine, degree):
    X, y = blobs(150, 4, 2)
    model = machine(kernel="poly", degree=degree, gamma=0.1, coef0=1, tol=1e-7).fit(X, y)
    gram = gram_of(model, X, X)
    expected = scores_of(machine(kernel="precomputed", tol=1e-7).fit(gram, y), gram)
    np.testing.assert_allclose(scores_of(model, X), expected, atol=1e-4)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("factor", [10, 1e-100, 1e100])
def test_gamma_scale_undoes_a_scaling(machine, factor):
    X, y = blobs(150, 4, 2)
    scores = [scores_of(machine(tol=1e-7).fit(each, y), each) for each in (X, X * factor)]
    np.testing.assert_allclose(*scores, atol=1e-4)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("name", ["rbf", "linear", "poly"])
@pytest.mark.parametrize("value", [0.0, 0.1])
def test_constant_rows(machine, name, value):
    X, y = np.full((150, 3), value), np.arange(150) % 2
    model = fit_to_the_end(machine(kernel=name), X, y)
    assert model.fit_status_ == 0 or machine is NuSVC  # which has no margin to find
    assert np.ptp(scores_of(model, X)) == 0


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("name", ["rbf", "linear"])
def test_duplicate_rows_with_equal_and_opposite_labels(machine, name):
    X, y = blobs(100, 3, 2, spread=0.3)
    X, y = np.vstack([X, X[:60], X[:15]]), np.concatenate([y, y[:60], 1 - y[:15]])
    assert_certified(machine(kernel=name).fit(X, y), X, y)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("form", ["dense", "sparse", "precomputed"])
def test_zero_weights_keep_the_rows_numbered(machine, form):
    X, y = blobs(150, 4, 4)
    weights = (np.arange(150) >= 20) * (y != 1)
    given = {"dense": X, "sparse": sp.csr_array(X), "precomputed": kernel(X, X, gamma=0.3)}[form]
    model = machine(kernel=form if form == "precomputed" else "rbf", gamma=0.3, tol=1e-7)
    model.fit(given, y, weights)
    assert weights[model.support_].all()
    if form != "precomputed":
        np.testing.assert_array_equal(dense(model.support_vectors_), X[model.support_])
    without = machine(gamma=0.3, tol=1e-7).fit(X[weights > 0], y[weights > 0])
    np.testing.assert_allclose(model.predict(given), without.predict(X), atol=1e-4)


@pytest.mark.parametrize("machine", CLASSIFIERS)
@pytest.mark.parametrize("scheme", ["ovo", "ovr", "tree"])
@pytest.mark.parametrize("absent", [[0], [2], [0, 3], [1, 2]])
@pytest.mark.parametrize("by", ["sample_weight", "class_weight"])
def test_a_class_with_no_weight_is_listed_and_never_predicted(machine, scheme, absent, by):
    X, y = blobs(120, 4, 4, spread=0.5)
    model = machine(multi_class=scheme, probability=True, random_state=0)
    if by == "sample_weight":
        model.fit(X, y, ~np.isin(y, absent))
    else:
        model.set_params(class_weight=dict.fromkeys(absent, 0)).fit(X, y)
    assert model.classes_.tolist() == [0, 1, 2, 3]
    assert not model.n_support_[absent].any()
    present = set(range(4)) - set(absent)
    probabilities = model.predict_proba(X)
    assert set(model.predict(X)) == set(model.decision_function(X).argmax(axis=1)) == present
    assert probabilities.shape == (120, 4)
    assert not probabilities[:, absent].any()
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)


@pytest.mark.parametrize("break_ties", [False, True])
def test_a_three_way_tie_of_votes_goes_as_in_scikit_learn(break_ties):
    X, y = blobs(40, 2, 3, seed=3)
    queries = np.random.default_rng(0).normal(size=(20000, 2))
    options = {"kernel": "linear", "tol": 1e-9, "break_ties": break_ties}
    ours, theirs = SVC(**options).fit(X, y), sklearn.svm.SVC(**options).fit(X, y)
    scores = theirs.decision_function(queries)
    tied = (np.rint(scores) == 1).all(axis=1)
    assert tied.sum() > 10
    expected = scores[tied].argmax(axis=1) if break_ties else 0
    np.testing.assert_array_equal(ours.predict(queries[tied]), expected)
    np.testing.assert_array_equal(ours.predict(queries), theirs.predict(queries))


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize("name", ["rbf", "linear", "precomputed"])
@pytest.mark.parametrize(
    ("model", "n_support"),
    [
        (SVR(epsilon=10), 0),
        (SequentialSVR(epsilon=10), 0),
        (SVC(C=1e-6), 40),
        (NuSVC(nu=1), 40),
        (NuSVR(nu=1, C=1e-6), 40),
        (OneClassSVM(nu=1), 40),
    ],
)
def test_none_or_all_of_the_rows_are_support_vectors(model, n_support, name, container):
    X, y = blobs(40, 3, 2)
    X = kernel(X, X) if name == "precomputed" else container(X)
    model = clone(model).set_params(kernel=name).fit(X, y)
    assert model.dual_coef_.shape == (1, n_support)
    assert_certified(model, X, y)
    scores = scores_of(model, X)
    assert np.isfinite(scores).all()
    np.testing.assert_array_equal(scores_of(pickle.loads(pickle.dumps(model)), X), scores)


@pytest.mark.parametrize("nu", [1e-6, 1e-3, 0.01, 0.3])
@pytest.mark.parametrize("name", ["rbf", "linear", "poly"])
@pytest.mark.parametrize("dtype", ["f8", "f4"])
def test_at_most_a_fraction_nu_lies_outside(simd, nu, name, dtype):
    X = (blobs(600, 4)[0] + 3).astype(dtype)
    model = OneClassSVM(nu=nu, kernel=name).fit(X)
    outside = model.predict(X) == -1
    assert outside.mean() <= nu
    np.testing.assert_array_equal(outside, model.decision_function(X) < 0)


def test_an_infeasible_nu_is_refused_before_the_kernel_is_called():
    def forbidden(X, Y):
        raise AssertionError("The kernel was called.")

    X, y = blobs(40)[0], np.arange(40) < 4
    with pytest.raises(ValueError, match=r"nu is infeasible.*at most 0\.2"):
        NuSVC(kernel=forbidden).fit(X, y)
    assert NuSVC(nu=0.2).fit(X, y).n_support_[1] == 4


@pytest.mark.parametrize("machine", [SVC, SVR, OneClassSVM])
@pytest.mark.parametrize("name", ["rbf", "linear"])
@pytest.mark.parametrize("index_type", [np.int32, np.int64])
@pytest.mark.parametrize("dtype", ["f8", "f4", "i2"])
def test_sparse_input_that_is_not_canonical(machine, name, index_type, dtype):
    rng = np.random.default_rng(0)
    X = sp.csr_array((80, 40), dtype=dtype)
    X.data = rng.integers(0, 4, 480).astype(dtype)
    X.indices = rng.integers(0, 40, 480).astype(index_type)
    X.indptr = np.arange(0, 481, 6, dtype=index_type)
    parts, y = (X.data, X.indices, X.indptr), np.arange(80) % 2
    copies, rows = [part.copy() for part in parts], X.toarray()
    for part in parts:
        part.flags.writeable = False
    model = machine(kernel=name, tol=1e-7)
    expected = scores_of(clone(model).fit(rows, y), rows.astype(float))
    np.testing.assert_allclose(scores_of(model.fit(X, y), X), expected, atol=1e-4)
    for part, copy in zip((X.data, X.indices, X.indptr), copies, strict=True):
        np.testing.assert_array_equal(part, copy, strict=True)


@pytest.mark.parametrize("machine", CLASSIFIERS)
@pytest.mark.parametrize(
    "names",
    [
        ["ant", "bee", "cat"],
        np.array(["ant", "bee", "cat"], dtype=object),
        np.array(["ant", "bee", "cat"], dtype="T"),
        [False, True],
        [-7, 3, 10**15],
        [-1.0, 2.0],
    ],
)
@pytest.mark.parametrize("container", [np.asarray, list, pd.Series, pd.Categorical, pl.Series])
def test_any_labels(machine, names, container):
    X, y = blobs(60, 3, len(names))
    names = np.asarray(names)
    labels = container(names[y].tolist() if container in (pl.Series, pd.Categorical) else names[y])
    model = machine().fit(X, labels)
    assert model.classes_.tolist() == names.tolist()
    assert model.predict(X).tolist() == names[machine().fit(X, y).predict(X)].tolist()


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_data_frames_have_their_names_checked(machine, frame):
    X, y = blobs(60, 3, 2)
    X[:, 1], X[:, 2] = np.rint(X[:, 1]), X[:, 2] > 0
    columns = {"a": X[:, 0], "b": X[:, 1].astype(int), "c": X[:, 2].astype(bool)}
    plain, model = machine().fit(X, y), machine().fit(frame(columns), y)
    assert_identical(model, plain)
    assert model.feature_names_in_.tolist() == ["a", "b", "c"]
    np.testing.assert_array_equal(model.predict(frame(columns)), plain.predict(X))
    with pytest.raises(ValueError, match="feature names should match"):
        model.predict(frame(columns)[["b", "a", "c"]])
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.predict(X)
    with pytest.warns(UserWarning, match="fitted without feature names"):
        plain.predict(frame(columns))
    assert not hasattr(model.fit(X, y), "feature_names_in_")


@pytest.mark.parametrize("machine", MACHINES)
def test_a_precomputed_matrix_that_is_no_kernel_ends(machine):
    gram = np.random.default_rng(0).normal(size=(40, 40))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        model = machine(kernel="precomputed").fit(gram, np.arange(40) % 2)
    assert np.isfinite(scores_of(model, gram)).all()


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_stalled_model_that_is_good_keeps_what_it_learnt_from_a_missing_value_code():
    random = np.random.default_rng(0)
    X = random.normal(size=(600, 6))
    y = X[:, 0] * X[:, 1] + X[:, 3] + 0.3 * random.normal(size=600)
    X[::10, 2] = -9999
    model = SVR(kernel="poly", degree=2, gamma="auto", coef0=1).fit(X, y)
    assert model.score(X, y) > 0.7


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("name", ["linear", "poly"])
def test_filled_rows_are_found_among_mostly_empty_ones(name):
    X = np.random.default_rng(0).normal(size=(300, 5))
    y = X[:, :3].sum(axis=1) > 0
    X[:165], X[-6:] = 0, 1e20
    assert SVC(kernel=name, gamma=0.2).fit(X, y).score(X[165:-6], y[165:-6]) > 0.85
