"""The linear solver on its own: certificates, the reference's optimum, limits and routing."""

import math
import time
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.strategies import dtypes, edge_sizes, in_layout, layouts, random_values, seeds
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference import conic
from reference import linear as reference
from sklearn.datasets import load_breast_cancer, load_digits

from widemargin._base.classes import group_rows, pair_code
from widemargin._base.limits import Control, Outcome
from widemargin._base.sides import Sides
from widemargin._checks.data import readable
from widemargin._checks.sparse import compressed_rows
from widemargin._core import runtime
from widemargin._kernel.kernels import Kernel, fastest_layout, survey_rows
from widemargin._solvers.linear import LinearBatch
from widemargin._solvers.newton import solve_by_newton
from widemargin._solvers.problems import BOTH_SIDES, Formulation, Problems
from widemargin._solvers.smo import Engine

KINDS = {
    "plain": lambda X, rng: X,
    "graded": lambda X, rng: X * 10 ** rng.uniform(-3, 1.5, X.shape[1]),
    "low rank": lambda X, rng: X[:, :2] @ X[:2][: X[:, :2].shape[1]],
    "few values": lambda X, rng: np.rint(X),
    "duplicates": lambda X, rng: X[rng.integers(0, len(X) // 4 + 1, len(X))],
    "offset": lambda X, rng: X + 100,
    "rare features": lambda X, rng: 1.0 * (X > 1.6),
    "constant": lambda X, rng: np.ones_like(X),
    "tiny": lambda X, rng: X * 1e-8,
    "outlier": lambda X, rng: X * np.r_[100, np.ones(len(X) - 1)][:, None],
}


def classification(y, bounds, **options):
    classes, labels = np.unique(y, return_inverse=True)
    order, group_start = group_rows(labels, len(classes), np.ones(len(y)))
    sides = pair_code(len(classes))
    bounds = np.broadcast_to(np.float64(bounds), len(y))[None, order].copy()
    if options.get("bias_scale") is not None:
        options["formulation"] = Formulation.BIAS_IN_KERNEL
    return Problems(order, group_start, sides, bounds, np.zeros(len(sides), np.intp), **options)


def regression(target, bounds, **options):
    return replace(
        classification(np.arange(len(target)) > 0, bounds, **options),
        sides=Sides.of(np.full((1, 2), BOTH_SIDES)),
        target=target,
    )


def routed(X, problems, control):
    survey = survey_rows(fastest_layout(X), "linear", 1, problems.order)
    engine = Engine(survey, Kernel("linear"), problems.group_start, problems.largest(), 1)
    return LinearBatch(X, (X * X).sum(axis=1).max(), problems, control, engine.solve).solve()


def unpack(X, problems):
    """Each problem's variables, rows, targets, lower bounds and upper bounds."""
    offsets, places = problems.variables()
    for p, sides in enumerate(problems.sides.dense()):
        variables = slice(*offsets[p : p + 2])
        place = places[variables]
        side = np.repeat(sides, np.diff(problems.group_start))[place]
        bound = problems.bounds[problems.bound_set[p], place]
        target = side if problems.target is None else problems.target[place]
        rows = X[problems.order[place]].astype(np.float64)
        yield variables, rows, target, np.where(side == 1, 0, -bound), np.where(side < 0, 0, bound)


def assert_certified(X, problems, solution, tol):
    assert not solution.outcome.any()
    for p, (variables, rows, target, lower, upper) in enumerate(unpack(X, problems)):
        b, intercept = solution.coef[variables], solution.intercept[p]
        assert ((lower <= b) & (b <= upper)).all()
        scores = rows @ (rows.T @ b)
        assert_allclose(solution.scores[variables], scores + intercept, rtol=0, atol=0.01)
        if solution.weights is not None:
            assert_allclose(rows @ solution.weights[p], scores, rtol=0, atol=tol)
        least, most = reference.intercept_interval(
            target - scores, b, lower, upper, problems.epsilon
        )
        if problems.bias_scale is None:
            assert abs(b.sum()) <= 1e-12 * (np.abs(b).sum() + np.minimum(upper - lower, 1e4).max())
            assert least - most <= 1.1 * tol
        else:
            assert intercept == pytest.approx(problems.bias_scale**2 * b.sum(), abs=tol / 10)
        assert least - 1.1 * tol <= intercept <= most + 1.1 * tol


@st.composite
def batches(draw, most_rows, most_features, Cs):
    rng = np.random.default_rng(draw(seeds))
    n, d = draw(edge_sizes(most_rows, 3)), draw(edge_sizes(most_features))
    X = KINDS[draw(st.sampled_from(list(KINDS)))](rng.normal(size=(n, d)), rng)
    signal = X @ rng.normal(size=d)
    signal = (signal - signal.mean()) / (signal.std() + 1e-12)
    signal += draw(st.sampled_from([0, 0.3, 30])) * rng.normal(size=n)
    weights = [np.ones(n), np.r_[1, 1, rng.integers(0, 4, n - 2)], 10 ** rng.uniform(-6, 0, n)]
    bounds = draw(st.sampled_from(Cs)) * weights[draw(st.integers(0, 2))]
    bias_scale = draw(st.sampled_from([None, None, 0.0, 2.0]))
    if draw(st.booleans()):
        epsilon = draw(st.sampled_from([0.0, 0.1]))
        return X, regression(signal + 5, bounds, epsilon=epsilon, bias_scale=bias_scale)
    y = np.r_[0, 1, np.digitize(signal[2:], [0, 1.5])]
    return X, classification(y, bounds, bias_scale=bias_scale)


@settings(max_examples=150)
@given(batch=batches(257, 97, [1e-4, 1e-2, 1, 100, 1e4]))
def test_answers_are_certified(simd, batch):
    assert_certified(*batch, solve_by_newton(*batch, Control(1e-3)), 1e-3)


@given(batch=batches(33, 17, [0.01, 1, 10]))
def test_objective_matches_the_reference(simd, batch):
    X, problems = batch
    solution = solve_by_newton(X, problems, Control(1e-6))
    for p, (variables, rows, target, lower, upper) in enumerate(unpack(X, problems)):
        K = rows @ rows.T + (problems.bias_scale or 0) ** 2
        equality = problems.bias_scale is None
        if equality and not (lower.any() and upper.any()):
            continue  # b = 0 is the only feasible point, so the barrier has no interior
        best, _ = reference.solve_dual(K, target, lower, upper, problems.epsilon, equality)
        found = reference.dual_objective(K, solution.coef[variables], target, problems.epsilon)
        expected = reference.dual_objective(K, best, target, problems.epsilon)
        assert found == pytest.approx(expected, rel=1e-6, abs=1e-8)
        assert solution.objective[p] == pytest.approx(found, rel=1e-7, abs=1e-8)


@given(seed=seeds, d=edge_sizes(33), dtype=dtypes, layout=layouts)
def test_any_type_and_layout_gives_the_same_bits(simd, seed, d, dtype, layout):
    X = random_values(np.random.default_rng(seed), (40, d), dtype)
    problems = classification(np.arange(40) % 3, 0.01)
    found = solve_by_newton(readable(in_layout(X, layout)), problems, Control(1e-3))
    assert_array_equal(found.coef, solve_by_newton(X.astype("f8"), problems, Control(1e-3)).coef)


@pytest.mark.parametrize("shape", [(30000, 5), (3000, 120), (150, 900)])
@pytest.mark.parametrize("n_classes", [2, 4])
def test_threads_do_not_change_a_bit(shape, n_classes):
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=shape[0])
    X = rng.normal(size=shape) + np.eye(shape[1])[y]
    problems = classification(y, 1)
    one, *more = (solve_by_newton(X, problems, Control(1e-3, n_threads=n)) for n in (1, 2, 5))
    assert_certified(X, problems, one, 1e-3)
    for other in more:
        assert_array_equal(other.coef, one.coef)
        assert_array_equal(other.weights, one.weights)


@pytest.mark.parametrize("C", [0.01, 100, 1e4])
def test_unscaled_features_reach_the_conic_optimum_in_few_steps(C):
    X, y = load_breast_cancer(return_X_y=True)
    problems = classification(y, C)
    solution = solve_by_newton(X, problems, Control(1e-3))
    assert_certified(X, problems, solution, 1e-3)
    assert solution.n_iter[0] < 60
    assert -solution.objective[0] == pytest.approx(conic.linear_svm(X, 2.0 * y - 1, C)[2], rel=1e-6)


@given(seed=seeds, d=edge_sizes(33), C=st.sampled_from([1e-3, 1, 100]))
def test_weights_equal_copies_on_tiny_problems(seed, d, C):
    rng = np.random.default_rng(seed)
    X, y, copies = rng.random((16, d)), np.arange(16) % 2, rng.integers(1, 4, 16)
    weighted = solve_by_newton(X, classification(y, C * copies), Control(1e-3))
    repeated = solve_by_newton(
        X.repeat(copies, 0), classification(y.repeat(copies), C), Control(1e-3)
    )
    assert_allclose(weighted.weights, repeated.weights, atol=1e-8)
    assert_allclose(weighted.intercept, repeated.intercept, atol=1e-8)


def test_an_intercept_with_room_to_move_is_centred():
    X = np.array([[0.0], [1.0], [3.0], [8.0]])
    solution = solve_by_newton(X, classification([0, 0, 1, 1], 0.01), Control(1e-3))
    assert_array_equal(solution.coef, [-0.01, -0.01, 0.01, 0.01])
    assert solution.intercept[0] == pytest.approx(-0.4)


def test_large_classes_balance_exactly():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200_000, 2))
    solution = solve_by_newton(
        X, classification(X[:, 0] + rng.normal(size=len(X)) > 0, 1e4 / 3), Control(1e-3)
    )
    assert abs(math.fsum(solution.coef)) <= 4e-16 * np.abs(solution.coef).sum()


def test_a_huge_offset_leaves_the_weights_alone():
    rng = np.random.default_rng(0)
    X = rng.integers(-50, 50, (300, 4)).astype(np.float64)
    problems = classification(X[:, 0] + 20 * rng.normal(size=300) > 0, 1)
    near, far = (solve_by_newton(X + offset, problems, Control(1e-6)) for offset in (0, 2e9))
    assert_allclose(far.weights, near.weights, rtol=0, atol=1e-9)
    assert_allclose(
        (X + 2e9) @ far.weights[0] + far.intercept, X @ near.weights[0] + near.intercept, atol=1e-6
    )


def test_hard_margin():
    X, y = load_digits(n_class=3, return_X_y=True)
    separable = classification(y, math.inf)
    assert_certified(X, separable, solve_by_newton(X, separable, Control(1e-3)), 1e-3)
    solution = solve_by_newton(X[:, 2:4], separable, Control(1e-3))
    assert (solution.outcome == Outcome.UNBOUNDED).all()
    assert np.isfinite(solution.weights).all()


@pytest.mark.parametrize(("C", "certified"), [(1e12, True), (1e30, True), (1e300, False)])
def test_a_cost_that_drowns_the_sum_leaves_good_weights(C, certified):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 3))
    y = X[:, 0] + rng.normal(size=500) > 0
    solution = solve_by_newton(X, classification(y, C), Control(1e-6))
    assert (solution.outcome[0] == Outcome.CONVERGED) == certified
    assert np.mean((X @ solution.weights[0] + solution.intercept > 0) == y) > 0.7


def test_limits_stop_with_a_usable_model():
    X, y = load_breast_cancer(return_X_y=True)
    problems = classification(y, 100)
    stopped = solve_by_newton(X, problems, Control(1e-3, max_iter=5))
    assert (stopped.outcome[0], stopped.n_iter[0]) == (Outcome.MAX_ITER, 5)
    assert stopped.gap[0] > 1e-3
    assert np.mean((X @ stopped.weights[0] + stopped.intercept > 0) == y) > 0.9
    late = solve_by_newton(X, problems, Control(1e-3, deadline=time.monotonic()))
    assert late.outcome[0] == Outcome.MAX_TIME


def test_a_start_is_used_and_need_not_be_feasible():
    X, y = load_digits(return_X_y=True)
    problems = classification(y > 4, 1)
    cold = solve_by_newton(X, problems, Control(1e-3))
    warm = solve_by_newton(X, replace(problems, start=cold.coef), Control(1e-3))
    assert warm.n_iter[0] < cold.n_iter[0] / 2
    wild = replace(problems, start=np.random.default_rng(0).normal(size=len(y)) * 5)
    assert_certified(X, problems, solve_by_newton(X, wild, Control(1e-3)), 1e-3)


def test_problems_with_one_side_or_none():
    X = np.random.default_rng(0).normal(size=(9, 2))
    sides = Sides.of(np.array([[1, 0, 0], [0, 0, 0], [-1, -1, 0]]))
    problems = replace(classification(np.arange(9) % 3, 1), sides=sides)
    solution = solve_by_newton(X, problems, Control(1e-3))
    assert not solution.coef.any()
    assert not solution.outcome.any()
    assert_array_equal(solution.intercept, [1, 0, -1])


@pytest.mark.parametrize("shape", [(20, 3), (4, 30)])
def test_overflow_is_an_error(shape):
    X = np.random.default_rng(0).normal(size=shape) * 1e200
    with pytest.raises(ValueError, match="overflows"):
        solve_by_newton(X, classification(np.arange(len(X)) % 2, 1), Control(1e-3))


@pytest.mark.parametrize("scale", [1, 1e3])
def test_what_the_engine_leaves_unfinished_goes_to_newton(simd, scale):
    rng = np.random.default_rng(0)
    y = np.arange(450) % 3
    X = rng.normal(size=(450, 200)) * np.r_[np.full(20, scale), np.ones(180)]
    X[y == 0, :20] += 3 * scale
    if scale == 1:  # or the last pair needs about the engine's whole budget, on either side of it
        X[y == 1, 20:40] += 1
    problems = classification(y, 1)
    with runtime.recording_routes() as taken:
        solution = routed(X, problems, Control(1e-3))
    assert ("linear/engine then newton" in taken) == (scale > 1)
    assert_certified(X, problems, solution, 1e-3)
    assert (routed(X, problems, Control(1e-3, max_iter=3)).n_iter == 3).all()


def test_unused_columns_do_not_change_a_bit():
    X = sp.random_array((500, 30), density=0.1, random_state=0, format="csr")
    problems = classification(np.arange(500) % 2, 10)
    dense = routed(X.toarray(), problems, Control(1e-3))
    narrow = routed(compressed_rows(X), problems, Control(1e-3))
    X.resize(500, 10**8)
    solution = routed(compressed_rows(X), problems, Control(1e-3))
    assert_array_equal(solution.coef, dense.coef)
    assert_array_equal(solution.weights.data, narrow.weights.data)
    assert_allclose(solution.weights.data, dense.weights[0], atol=1e-10)


@given(
    seed=seeds,
    shape=st.sampled_from([(400, 47), (257, 129), (63, 900), (17, 3000)]),
    bias_scale=st.sampled_from([None, 2.0]),
)
@settings(max_examples=15)
def test_rows_that_stay_sparse_give_the_dense_solution(simd, seed, shape, bias_scale):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=shape) * (rng.random(shape) < 0.1)
    X[0], X[1], X[:, 0] = 0, X[2], X[:, 0] + rng.choice([0, 300])
    problems = classification(np.arange(len(X)) % 2, 1, bias_scale=bias_scale)
    with runtime.recording_routes() as taken:
        found = solve_by_newton(compressed_rows(X), problems, Control(1e-6))
    assert "sparse rows/kept" in taken
    assert_certified(X, problems, replace(found, weights=found.weights.toarray()), 1e-6)
    expected = solve_by_newton(X, problems, Control(1e-6))
    assert_allclose(found.weights.toarray(), expected.weights, atol=1e-5)
