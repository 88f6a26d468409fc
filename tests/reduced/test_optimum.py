"""The reduced machines reach the optimum of their problem, and say truly how near they are."""

import warnings
from unittest.mock import patch

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.dirty import dirt, soiled
from helpers.reduced import assert_certified, curved, kernel_values, problems_of, recomputed
from helpers.routes import named_routes
from helpers.strategies import seeds
from hypothesis import given, settings
from hypothesis import strategies as st
from reference.kernels import scale_gamma
from reference.reduced import features, solve
from sklearn.exceptions import ConvergenceWarning

from widemargin import ReducedSVC, ReducedSVR
from widemargin._core import runtime
from widemargin._passes import descent, driver, rows
from widemargin._reduced import space, stored

KERNELS = [{}, {"gamma": 0.01}, {"kernel": "linear"}, {"kernel": "poly", "coef0": 1.0}]


@st.composite
def problems(draw):
    """An unfitted model with all rows as its basis, and X, y and the weights."""
    rng, n_rows = np.random.default_rng(draw(seeds)), draw(st.sampled_from([6, 40, 170]))
    n_classes = draw(st.sampled_from([0, 0, 2, 3]))
    X, y, target = curved(n_rows, draw(st.sampled_from([1, 2, 9])), n_classes or 1, draw(seeds))
    options = draw(st.sampled_from(KERNELS)) | {"C": draw(st.sampled_from([0.01, 1, 300]))}
    weights = draw(
        st.sampled_from([None, rng.integers(4, size=n_rows), rng.lognormal(size=n_rows)])
    )
    if weights is not None:
        weights[np.unique(y, return_index=True)[1]] = 1
    if n_classes:
        model = ReducedSVC(class_weight=draw(st.sampled_from([None, "balanced"])), **options)
    else:
        model, y = ReducedSVR(epsilon=draw(st.sampled_from([0.0, 0.4])), **options), target
    return model.set_params(tol=1e-7), X, y, weights


def optimum(model, X, y, weights):
    """The reference's objectives, and its scores with a column per machine."""
    values, gram = kernel_values(model, X, np.longdouble)
    found = [solve(features(values, gram), *each) for each in problems_of(model, y, weights)]
    return np.array([each[0] for each in found]), np.transpose([each[1] for each in found])


@given(problems(), st.booleans(), st.booleans())
@settings(max_examples=25)
def test_all_rows_as_the_basis_give_the_exact_machine(simd, problem, duplicates, sparse):
    model, X, y, weights = problem
    if duplicates:
        X[::2] = X[1::2]
    model.fit(sp.csr_array(X) if sparse else X, y, weights)
    weighted = np.ones(len(X), bool) if weights is None else weights > 0
    np.testing.assert_array_equal(model.basis_.toarray() if sparse else model.basis_, X[weighted])
    objective, scores = optimum(model, X, y, weights)
    np.testing.assert_allclose(model.objective_, objective, rtol=1e-6, atol=1e-12)
    found = getattr(model, "decision_function", model.predict)(X).reshape(len(X), -1)
    if objective.all():  # otherwise the intercept is not unique
        np.testing.assert_allclose(found[weighted], scores[weighted], atol=2e-3)
    assert_certified(model, X, y, weights)


@given(
    problems(), dirt, seeds, st.sampled_from([np.float32, np.float64]), st.sampled_from([0, 100])
)
@settings(max_examples=90)
def test_dirty_data_are_certified_or_get_a_warning(problem, kinds, seed, dtype, stored_from):
    model, X, y, weights = problem
    X = soiled(np.random.default_rng(seed), X, kinds, dtype)
    try:
        with (
            warnings.catch_warnings(record=True) as caught,
            patch.object(stored, "_FEWEST_FEATURES", stored_from),
        ):
            warnings.simplefilter("error")
            warnings.simplefilter("always", ConvergenceWarning)
            model.set_params(tol=1e-3).fit(X, y, weights)
    except ValueError as error:
        assert "overflows" in str(error)
        assert not 1e-100 < np.abs(X.astype(np.float64)).max() < 1e25
        return
    assert model.fit_status_ == len(caught)
    if model.kernel == "rbf":
        assert not caught
        assert model.gamma != "scale" or model._kernel[1] == pytest.approx(scale_gamma(X, weights))
    if not caught:
        objective, gap = recomputed(model, X, y, weights, np.longdouble)
        assert gap.max() <= 1.1e-3
        np.testing.assert_allclose(model.objective_, objective, rtol=1e-4, atol=1e-20)
        if model.kernel == "rbf":
            assert (objective <= 1.001 * optimum(model, X, y, weights)[0] + 1e-20).all()


@pytest.fixture
def large_soon(monkeypatch):
    """Make a few thousand rows take the routes of millions."""
    monkeypatch.setattr(driver, "_SMALL_PASS", 1e5)
    monkeypatch.setattr(driver, "_PASS_OVERHEAD", 0)
    monkeypatch.setattr(rows, "_BLOCK_ROWS", 3000)
    monkeypatch.setattr(space, "_LEAST_HESSIAN", 25)


@pytest.mark.parametrize(
    "kinds", [(), ("heavy tails",), ("missing code",), ("offset",), ("fill value",)]
)
@pytest.mark.parametrize(
    "model", [ReducedSVC(), ReducedSVC(C=100), ReducedSVR(epsilon=0.2)], ids=repr
)
def test_a_small_basis_is_certified_over_all_rows(model, kinds, large_soon):
    X, y, target = curved(8000, n_classes=3)
    X, y = (
        soiled(np.random.default_rng(1), X, kinds, np.float32),
        y if "SVC" in repr(model) else target,
    )
    weights = np.random.default_rng(0).integers(3, size=len(y))
    model.set_params(n_basis=30, gamma=0.3, random_state=0).fit(X, y, weights)
    assert model.basis_.shape == (30, 5)
    assert_certified(model, X, y, weights)


def test_every_route_gives_a_certified_model(large_soon):
    X, y, _ = curved(8000, 12)
    thin = np.where(np.abs(X) > 1.5, X, 0)
    wide = sp.hstack([sp.csr_array(X[:300]), sp.csr_array((300, 3000))], format="csr")
    with runtime.recording_routes() as routes:
        for data, n_basis in (
            (X, 30),
            (X, 100),
            (X[:400], 300),
            (thin, 30),
            (X[:50], 60),
            (wide, 20),
        ):
            labels = y[: data.shape[0]]
            model = ReducedSVC(n_basis=n_basis, probability=True, random_state=0).fit(data, labels)
            assert_certified(model, data, labels)
    wanted = named_routes("passes", "basis", "band", "sigmoids")
    assert wanted - {"band/panels rebuilt", "band/stored values", "passes/continuation"} <= routes


@pytest.mark.parametrize(
    "layout", [np.asarray, np.float32, sp.csr_array, lambda X: np.where(X > 0.8, X, 0)]
)
def test_wide_rows_keep_their_kernel_values_if_those_are_few(layout, large_soon, monkeypatch):
    X, y, _ = curved(3000, 600, n_classes=3)
    X, weights = layout(X), np.random.default_rng(0).integers(3, size=len(y))
    model, objectives = ReducedSVC(n_basis=40, probability=True, random_state=0), []
    for most, max_time, is_kept in (
        (120_000, None, True),
        (119_999, None, False),
        (120_000, 1e3, False),
    ):
        monkeypatch.setattr(stored, "_MOST_STORED", most)
        with runtime.recording_routes() as routes:
            model.set_params(max_time=max_time).fit(X, y, weights)
        assert ("band/stored values" in routes) == is_kept
        assert_certified(model, X, y, weights)
        objectives.append(model.objective_)
    np.testing.assert_allclose(objectives[0], objectives[1], model.tol)


def test_a_rare_class_does_not_make_the_steps_creep():
    X, _, target = curved(10_000, 3)
    model = ReducedSVC(n_basis=40, random_state=0).fit(X, target > np.sort(target)[-4])
    assert model.n_iter_ < 43


def test_nearly_separable_classes_at_a_large_c_take_few_steps(large_soon):
    X, _, _ = curved(6000, 6)
    y = (smooth := np.sin(X[:, 0]) + X[:, 1] * X[:, 2]) > np.quantile(smooth, 0.99)
    model = ReducedSVC(C=1e6, n_basis=100, random_state=0)
    with runtime.recording_routes() as routes:
        assert model.fit(X, y).n_iter_ < 120
    assert "passes/continuation" in routes
    assert_certified(model, X, y)
    objectives = []
    for max_iter in (5, 15, 25):  # a stop at a smaller C reports on the problem that was asked for
        with pytest.warns(ConvergenceWarning, match="max_iter"):
            objectives.append(model.set_params(max_iter=max_iter).fit(X, y).objective_[0])
        assert objectives[-1] == pytest.approx(recomputed(model, X, y)[0][0], rel=1e-2)
    assert objectives == sorted(objectives, reverse=True)


def test_very_uneven_weights_get_no_continuation():
    X, y, _ = curved(2000)
    weights = np.where(np.arange(len(X)) < 30, 1e8, 1)
    with runtime.recording_routes() as routes:
        assert_certified(ReducedSVC(n_basis=50, random_state=0).fit(X, y, weights), X, y, weights)
    assert "passes/continuation" not in routes


def test_a_line_search_survives_a_bracket_that_has_closed():
    low, high = descent._OnLine(0.5, 1.0, -1.0), descent._OnLine(0.5, 2.0, 3.0)
    assert descent._between(low, high) == 0.5


def test_float32_is_not_tried_on_a_nearly_singular_basis(large_soon):
    X, y, _ = curved(4000, 2)
    with runtime.recording_routes() as routes:
        model = ReducedSVC(n_basis=200, random_state=0).fit(X, y)
    assert "passes/float32" not in routes
    assert 20 < np.count_nonzero(model.dual_coef_) < 200
    assert recomputed(model, X, y)[1].max() <= 1.1e-3


def test_float32_that_overflows_gives_way_to_float64(large_soon):
    X, _, target = curved(4000)
    unit, huge = (
        ReducedSVR(n_basis=20, random_state=0).fit(X, size * target) for size in (1, 1e60)
    )
    np.testing.assert_allclose(huge.predict(X) / 1e60, unit.predict(X), atol=1e-3)
    with pytest.raises(ValueError, match="overflows float64"):
        unit.fit(X, 1e200 * target)


@pytest.mark.parametrize("machine, y", [(ReducedSVC, 1), (ReducedSVR, 2)])
def test_a_tiny_c_does_not_leave_the_constant_start(machine, y):
    X, y = (data := curved(600))[0], data[y] > 0.3
    model = machine(C=1e-8, n_basis=20, random_state=0).fit(X, y)
    found = getattr(model, "decision_function", model.predict)(X)
    expected = optimum(model, X, y, None)[1][:, 0]
    np.testing.assert_allclose(found, expected, rtol=0, atol=0.01 * expected.std())


@pytest.mark.parametrize("size", [1e-50, 1e-170, 1e-300])
@pytest.mark.parametrize("is_large", [False, True])
def test_scores_stay_in_proportion_to_tiny_costs(size, is_large, request):
    """The classes balance, so the intercept is as tiny as the scores and decides the labels."""
    if is_large:
        request.getfixturevalue("large_soon")
    X, _, target = curved(1500)
    model, y = ReducedSVC(n_basis=10, class_weight="balanced", random_state=0), target > 0.7
    expected = model.set_params(C=1e-9).fit(X, y).decision_function(X) / 1e-9
    for C, weights in ((size, None), (1, np.full(len(X), size))):
        found = model.set_params(C=C).fit(X, y, weights).decision_function(X) / size
        np.testing.assert_allclose(found, expected, atol=0.01 * expected.std())


def test_costs_that_underflow_are_refused():
    X, y, _ = curved(100)
    with pytest.raises(ValueError, match="C times the weights underflows"):
        ReducedSVC(C=1e-200).fit(X, y, np.full(len(X), 1e-200))


@pytest.mark.parametrize("sizes, epsilon", [([1e-155, 1, 1e-280], 0), ([1e-170], 0.2)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_predictions_stay_in_proportion_to_tiny_targets(sizes, epsilon, dtype, large_soon):
    X, _, target = curved(300)
    X, weights = X.astype(dtype), np.arange(300) % 3
    model = ReducedSVR(epsilon=epsilon, n_basis=10, tol=1e-7, random_state=0)
    expected = model.fit(X, target, weights).predict(X)
    y = np.where(weights[:, None], np.outer(target, sizes), 1e300).squeeze()
    model.set_params(epsilon=epsilon * sizes[0]).fit(X, y, weights)
    found = model.predict(X).reshape(300, -1) / sizes
    assert np.abs(found - expected[:, None]).max() < 0.01


def test_an_objective_that_underflows_certifies_nothing(large_soon):
    X, _, target = curved(300)
    with pytest.warns(ConvergenceWarning, match="gap of 1 "):
        ReducedSVR(C=1e-290, n_basis=10, random_state=0).fit(X, 1e-20 * target)


def test_a_machine_without_active_rows_is_done_while_others_go_on(large_soon):
    """One label is never set, and one is missing from the samples and from a fold's training."""
    X, y, _ = curved(4000)
    labels = np.column_stack([y, 0 * y, np.arange(len(y)) == 1])
    model = ReducedSVC(n_basis=10, probability=True, random_state=0).fit(X, labels)
    assert_certified(model, X, labels)
    assert model.objective_[1] == 0


def test_a_few_huge_weights_do_not_spoil_the_preconditioner(large_soon):
    X, _, target = curved(8000)
    weights = np.where(np.arange(len(X)) < 3, 1e12, 1)
    model = ReducedSVR(n_basis=60, gamma=0.3, random_state=0).fit(X, target, weights)
    assert model.n_iter_ < 30


def test_features_that_float64_cannot_resolve_get_a_warning():
    X, y, _ = curved(100)
    X[:, 1] += 1.7e9
    with pytest.warns(ConvergenceWarning, match="Scale the features"):
        assert ReducedSVC(kernel="linear").fit(X, y).kkt_violation_ == 1


def test_a_fill_value_outside_the_basis_gets_a_warning_too():
    X, _, target = curved(200)
    X[77, 1] = 1e36
    with pytest.warns(ConvergenceWarning, match="Scale the features"):
        assert (
            np.abs(
                ReducedSVR(kernel="linear", n_basis=1, random_state=0).fit(X, target).basis_
            ).max()
            < 9
        )


@pytest.mark.parametrize("epsilon, spread", [(0.0, 0.0), (1.0, 0.9)])
def test_targets_within_one_tube_give_a_constant(epsilon, spread):
    X = curved(300)[0]
    model = ReducedSVR(epsilon=epsilon).fit(X, 0.1 + spread * np.sign(X[:, 0] - 1))
    np.testing.assert_allclose(model.predict(X), 0.1)
    assert model.objective_ == model.kkt_violation_ == 0


@pytest.mark.parametrize("options", [{}, {"kernel": "linear"}, {"gamma": 0.0}])
def test_constant_rows_give_the_best_constant(options):
    y = np.arange(200.0)
    model = ReducedSVR(n_basis=5, **options).fit(np.zeros((200, 3)), y)
    np.testing.assert_allclose(model.predict(np.ones((2, 3))), y.mean())
