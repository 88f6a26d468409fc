"""The kernel machines on tables with fill values, codes, timestamps and the like."""

import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from helpers.dirty_fits import Case
from helpers.machines import MACHINES, assert_certified, assert_identical, blobs, gram_of
from helpers.routes import named_routes
from helpers.strategies import edge_sizes, in_layout, layouts, seeds
from hypothesis import given
from hypothesis import strategies as st
from reference.kernels import kernel
from sklearn.exceptions import ConvergenceWarning

import widemargin
from widemargin import SVC, SVR, NuSVC, NuSVR, SequentialSVR
from widemargin._core import runtime
from widemargin._core.kernel import measure_asymmetry


@given(seeds)
def test_a_fit_is_certified_or_warns_or_names_an_overflow(simd, seed):
    assert Case.of_seed(seed).run() in ("certified", "warned", "overflow", "refused")


def plane(n_rows=400):
    X = np.random.default_rng(0).normal(size=(n_rows, 5))
    return X, X[:, 0] + X[:, 1]


@pytest.mark.parametrize("machine", [SVC, NuSVC, SVR, NuSVR, SequentialSVR])
@pytest.mark.parametrize(("fill", "degree"), [(1e8, 3), (1e15, 3), (-3.4e38, 3), (1e6, 7)])
def test_one_huge_cell_leaves_a_good_polynomial_model_of_the_other_rows(
    simd, machine, fill, degree
):
    X, y = plane()
    X[0, 2], y = fill, y > 0 if machine in (SVC, NuSVC) else y
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = machine(kernel="poly", gamma=0.1, coef0=1, degree=degree).fit(X, y)
    assert model.score(X[1:], y[1:]) > 0.95
    assert len(caught) == model.fit_status_ == (model.kkt_violation_[0] > model.tol)


@pytest.mark.parametrize("name", ["poly", "precomputed"])
def test_a_fit_that_leaves_outliers_out_says_so(name):
    X, y = plane()
    X[:8, 2] = 999999999
    X = kernel(X, X, "poly", 0.1, 3, 1.0) if name == "precomputed" else X
    with pytest.warns(ConvergenceWarning, match="fill values"):
        model = SVR(kernel=name, gamma=0.1, coef0=1).fit(X, y)
    assert model.support_.min() >= 8
    assert model.score(X[8:], y[8:]) > 0.95


def test_a_saturated_sigmoid_is_no_cause_for_a_warning():
    X, y = blobs(300, 5, 2)
    X[:, 0] += 1.7e9
    assert_certified(SVC(kernel="sigmoid", gamma="auto").fit(X, y), X, y)


@pytest.mark.parametrize("machine", MACHINES)
def test_a_variance_that_underflows_is_named(machine):
    X, y = blobs(50)
    with pytest.raises(ValueError, match="underflows"):
        machine().fit(X * 1e-200, y)


def test_a_fill_value_keeps_the_other_rows_in_float32(simd):
    X, y = blobs(600, 10, 2)
    X[5, 3] = 1e300
    with runtime.recording_routes() as taken:
        model = SVC(gamma=0.1).fit(X, y)
    assert "kernel/float32 differences" in taken
    assert model.n_iter_ < 2 * SVC(gamma=0.1).fit(X[6:], y[6:]).n_iter_
    with np.errstate(over="ignore"):
        assert_certified(model, X, y)


@pytest.mark.parametrize("dirty", ["one value", "a column", "a few rows"])
def test_wide_sparse_rows_stay_sparse(dirty):
    rng, y = np.random.default_rng(0), np.arange(300) % 2
    columns, values = rng.integers(1, 2**30, size=(300, 30)), rng.random((300, 30))
    rows = {"one value": slice(1), "a column": slice(None), "a few rows": slice(20)}[dirty]
    columns[rows, 0], values[rows, 0] = 0, values[rows, 0] + 1.7e9
    X = sp.csr_array((values.ravel(), columns.ravel() // 256, np.arange(301) * 30), (300, 2**22))
    with runtime.recording_routes() as taken:
        model = SVC(gamma=0.1).fit(X, y)
        scores = model.decision_function(X)
    assert {route for route in taken if route.startswith("kernel/")} == {
        "kernel/float64 sparse differences"
    }
    assert ("sparse distance/merged" in taken) == (dirty != "a column")
    narrow = X[:, np.unique(X.indices)].toarray()
    gram = gram_of(model, narrow, narrow[model.support_])
    np.testing.assert_allclose(scores, gram @ model.dual_coef_.data + model.intercept_, atol=1e-11)


def test_the_solver_takes_every_route(simd):
    X, y = blobs(700, 130, 3)
    tall = blobs(3000, 4, 3)  # Only a problem of several working sets is sure to shrink.
    with runtime.recording_routes() as taken:
        for model in (SVC(cache_size=0.3), SVR(C=100)):
            assert_certified(model.fit(*tall), *tall)
        for model in (SVC(), SVC(cache_size=0.3), SVR(C=100)):
            assert_certified(model.fit(X, y), X, y)
        assert_certified(SVC(gamma=1e-3, C=1e6).fit(X[:300, :3], y[:300]), X[:300, :3], y[:300])
        X[0, 0] = 1e15
        with pytest.warns(ConvergenceWarning):
            SVR(kernel="poly", gamma=0.1).fit(X[:200, :5], y[:200])
    assert taken >= named_routes("solver")


@given(seeds, edge_sizes(130), st.sampled_from(["f8", "f4"]), layouts)
def test_asymmetry_is_measured_against_the_entries_and_their_diagonal(seed, n, dtype, layout):
    gram = np.random.default_rng(seed).normal(size=(n, n)).astype(dtype)
    gram = np.require(in_layout(gram + 0.9 * gram.T, layout), requirements="A")
    wide = gram.astype(np.float64)
    roots = np.sqrt(np.abs(wide.diagonal()))
    sizes = np.maximum(np.maximum(np.abs(wide), np.abs(wide.T)), np.outer(roots, roots))
    shares = np.abs(wide - wide.T) / sizes
    found, i, j = measure_asymmetry(gram, 2)
    assert found == pytest.approx(shares.max(), rel=1e-14) == shares[i, j]


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("called", [False, True])
def test_an_asymmetric_kernel_gives_one_model_and_a_warning(simd, machine, called):
    X, y = blobs(200, 6, 2)
    gram = kernel(X, X, gamma=0.2) * np.random.default_rng(0).uniform(0.9, 1.1, (200, 200))
    models = []
    for layout in (np.ascontiguousarray, np.asfortranarray, pd.DataFrame):
        given = layout(gram)
        model = machine(kernel=(lambda X, Y, given=given: given) if called else "precomputed")
        with pytest.warns(UserWarning, match=r"not symmetric: entry \(\d+, \d+\)"):
            models.append(model.fit(X if called else given, y))
        assert_identical(models[0], models[-1])


def test_a_kernel_that_is_symmetric_to_rounding_gives_one_model_in_silence():
    X, y = blobs(200, 6, 2)
    gram = kernel(X, X, gamma=0.2) * np.random.default_rng(0).uniform(1 - 1e-6, 1, (200, 200))
    with warnings.catch_warnings(action="error"):
        models = [SVC(kernel="precomputed").fit(K, y) for K in (gram, np.asfortranarray(gram))]
    assert_identical(*models)


@pytest.mark.parametrize("place", [(3, 3), (3, 90), (90, 3)])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_kernel_matrix_that_is_not_finite_is_named(place, value):
    gram = np.eye(100)
    gram[place] = value
    with pytest.raises(ValueError, match=r"X contains (NaN|infinity)"):
        SVC(kernel="precomputed").fit(gram, np.arange(100) % 2)


@pytest.mark.parametrize("seed", [212, 351, 1453, 2869, 2988])
def test_cases_that_the_campaign_has_found(simd, seed):
    assert Case.of_seed(seed).run() in ("certified", "warned")


@pytest.mark.parametrize("name", ["SVC", "SVR", "NuSVR", "SequentialSVC"])
def test_costs_that_all_underflow_are_refused(name):
    model = getattr(widemargin, name)(C=1e-200)
    with pytest.raises(ValueError, match="times the weights is 0"):
        model.fit([[0.0], [1.0]], [0, 1], [1e-200] * 2)
    assert len(model.fit([[0.0], [1.0]], [0, 1], [1e200] * 2).support_) == 2


@pytest.mark.filterwarnings("error")
def test_costs_that_overflow_are_a_hard_margin():
    model = SVC(C=1e200).fit([[0.0], [1.0]], [0, 1], [1e200] * 2)
    np.testing.assert_allclose(model.decision_function([[0.0], [1.0]]), [-1, 1])


def test_labels_without_weight_name_class_weight():
    with pytest.raises(ValueError, match="class_weight"):
        widemargin.SVC(class_weight={0: 1, 1: 0}).fit(np.eye(3), np.eye(3, dtype=int))
