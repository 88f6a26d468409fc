"""Everything that runs on the linear solver, on dirty tables and by every route."""

import pickle
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.dirty import KINDS, dirt
from helpers.dirty_linear import COSTS, PLANES, SHAPES, check_planes, labels_for, table, warnings_of
from helpers.machines import MACHINES, scores_of
from helpers.routes import named_routes
from helpers.strategies import seeds
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from reference.linear_certificate import certify_linear, twin_violation
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from widemargin import (
    SVC,
    SVR,
    MultiRankSVC,
    NuSVC,
    NuSVR,
    OneClassSVM,
    SequentialSVR,
    TwinSVC,
    load,
    save,
)
from widemargin._core import runtime


def assert_certified(model, X, y):
    assert certify_linear(model.fit(X, y), X, y).holds(model.tol)
    assert model.fit_status_ == 0


@settings(max_examples=60)
@given(
    seed=seeds,
    machine=st.sampled_from(MACHINES),
    shape=st.sampled_from(SHAPES),
    kinds=dirt,
    dtype=st.sampled_from([np.float32, np.float64]),
    C=st.sampled_from(COSTS),
)
def test_a_fit_warns_just_if_its_certificate_fails(simd, seed, machine, shape, kinds, dtype, C):
    X, target = table(seed, shape, kinds, dtype)
    model = machine(kernel="linear")
    if hasattr(model, "C"):
        model.C = C
    y = labels_for(model, target, 2 + seed % 2)
    if (warned := warnings_of(model, X, y)) is None:
        return
    assert len(warned) == model.fit_status_
    tol = model.tol * (model.nu if machine is OneClassSVM else 1)
    certificate = certify_linear(model, X, y)
    if not warned:
        assert certificate.holds(tol)
    elif np.abs(model.intercept_).max() < 1e12:  # beyond that, the reference cannot resolve tol
        assert not certificate.holds(tol / 1.1)


@settings(max_examples=60)
@given(
    seed=seeds,
    model=st.sampled_from(PLANES),
    shape=st.sampled_from(SHAPES),
    kinds=dirt,
    C=st.sampled_from(COSTS),
)
def test_planes_are_certified_or_warned_about(simd, seed, model, shape, kinds, C):
    check_planes(seed, model, shape, kinds, C)


@pytest.mark.parametrize(
    "kind", [kind for kind in KINDS if kind not in ("extreme scale", "fill value")]
)
@pytest.mark.parametrize("machine", [SVC, SVR])
@pytest.mark.parametrize("shape", SHAPES[1::2])
def test_ordinary_dirt_is_certified(kind, machine, shape):
    X, target = table(1, shape, [kind])
    model = machine(kernel="linear", C=100)
    assert_certified(model, X, labels_for(model, target))


@pytest.mark.parametrize("machine", [SVC, SVR, SequentialSVR])
@pytest.mark.parametrize("fill", [1e6, 99999999, 1e15, 1e20])
@pytest.mark.parametrize("shape", [(200, 6, 1), (20, 60, 1)])
def test_a_fill_value_is_certified(machine, fill, shape):
    X, target = table(0, shape)
    X[3, 2] = fill
    model = machine(kernel="linear")
    assert_certified(model, X, labels_for(model, target))


@pytest.mark.parametrize("machine", [NuSVC, NuSVR])
def test_nu_machines_are_certified_on_timestamps(simd, machine):
    X, target = table(0, (200, 6, 1))
    X = np.c_[X, 1.7e9 + 1e5 * np.arange(200)]
    model = machine(kernel="linear")
    assert_certified(model, X, y := labels_for(model, target))
    assert model.score(X, y) > 0.7


def test_an_intercept_too_large_to_hold_tol_is_warned_about():
    X, y = table(0, (200, 3, 1))
    with pytest.warns(ConvergenceWarning):
        model = SVR(kernel="linear", tol=1e-6).fit(X + 1e13, y)
    assert not certify_linear(model, X + 1e13, y).holds(model.tol)
    assert model.score(X + 1e13, y) > 0.7


def texts(n_rows, width):
    rng = np.random.default_rng(0)
    places = np.arange(n_rows).repeat(30), rng.integers(width, size=30 * n_rows)
    return sp.csr_array((rng.random(30 * n_rows), places), shape=(n_rows, width))


@pytest.mark.parametrize("n_rows", [40, 300, 700])
@pytest.mark.parametrize("n_classes", [2, 20])
@pytest.mark.parametrize("timestamps", [False, True])
def test_sparse_models_follow_the_stored_values(n_rows, n_classes, timestamps, tmp_path):
    X, y = texts(n_rows, 100_000), np.arange(n_rows) % n_classes
    if timestamps:
        X = sp.hstack([X, 1.7e9 + 1e3 * np.arange(n_rows)[:, None]], format="csr")
    tracemalloc.start()
    model = SVC(kernel="linear").fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # Weights that the sums cannot replace hold a row's values once for each other class.
    size = 50 * X.nnz + 12 * X.nnz * n_classes * timestamps + 100 * n_classes**2
    assert len(pickle.dumps(model)) < size
    assert peak < 8 * size + 1e6
    save(model, tmp_path / "model.wm")
    assert_array_equal(load(tmp_path / "model.wm").decision_function(X), model.decision_function(X))
    model.set_params(decision_function_shape="ovo")
    expected = (X @ model.coef_.T).toarray() + model.intercept_
    for queries in (X[:9], X[:9].toarray()):
        assert_allclose(model.decision_function(queries).reshape(9, -1), expected[:9], atol=1e-9)


@pytest.mark.parametrize("machine", [SVC, SVR, NuSVC, NuSVR, SequentialSVR])
@pytest.mark.parametrize("fill", [1e18, 1e20, -9.97e36])
@pytest.mark.parametrize("form", [np.array, sp.csr_array])
def test_filled_rows_that_cancel_warn_and_leave_a_model_of_the_others(machine, fill, form):
    X, target = table(0, (200, 6, 1))
    model, filled = machine(kernel="linear"), X.copy()
    y = labels_for(model, target, 3)
    filled[[target.argmin(), target.argmax()]] = fill
    with pytest.warns(ConvergenceWarning):
        model.fit(form(filled), y)
    assert model.score(X, y) > clone(model).fit(X, y).score(X, y) - 0.1


@pytest.mark.parametrize("seed", range(10))
def test_filled_rows_of_one_class_leave_a_model_of_a_wide_table(seed):
    X, target = table(seed, (70, 130, 1))
    model, filled = SVC(kernel="linear"), X.copy()
    y = labels_for(model, target, 3)
    filled[np.flatnonzero(y == 2)[:3]] = -1e30
    warnings_of(model, filled, y)
    assert model.score(X, y) > 0.9


def test_columns_filled_in_different_rows_are_certified():
    X, target = table(0, (200, 6, 1))
    order = target.argsort()
    X[order[[0, -1]], 0] = X[order[[1, -2]], 1] = 1e15
    assert_certified(SVC(kernel="linear"), X, target > 0)


@pytest.mark.parametrize("machine", [NuSVC, NuSVR])
@pytest.mark.parametrize("fill", [1e20, 9.97e36, -3.4e38])
@pytest.mark.parametrize("row", range(3))
def test_a_fill_value_leaves_nu_machines_useful(machine, fill, row):
    X, target = table(0, (200, 6, 1))
    model, filled = machine(kernel="linear", nu=0.8), X.copy()
    filled[row, 2], y = fill, labels_for(model, target)
    assert warnings_of(model, filled, y) or certify_linear(model, filled, y).holds(model.tol)
    without_the_column = np.delete(X, 2, axis=1)
    expected = clone(model).fit(without_the_column, y).score(without_the_column, y)
    assert model.score(X, y) > expected - 0.05


@pytest.mark.parametrize("machine", [SVR, NuSVR, SequentialSVR])
@pytest.mark.parametrize("fill", [1e17, -9.97e36])
@pytest.mark.parametrize("n_filled", [1, 20])
def test_how_far_a_target_lies_does_not_matter(machine, fill, n_filled):
    X, y = table(0, (200, 6, 1))
    y[:n_filled] = np.sign(fill) * 1e3
    expected = machine(kernel="linear", tol=1e-6).fit(X, y)
    y[:n_filled], model = fill, machine(kernel="linear", tol=1e-6)
    assert_certified(model, X, y)
    assert_allclose(model.predict(X), expected.predict(X), atol=1e-3)
    assert model.objective_[0] == pytest.approx(-n_filled * abs(fill))


@pytest.mark.parametrize("machine", [SVR, NuSVR, SequentialSVR])
def test_a_far_target_beside_filled_rows_leaves_a_useful_model(machine):
    X, y = table(0, (400, 6, 1), noise=0.2)
    filled, model = X.copy(), machine(kernel="linear")
    filled[[y.argmin(), y.argmax()]] = 1e20
    with pytest.warns(ConvergenceWarning):
        model.fit(filled, np.r_[1e25, y[1:]])
    assert model.score(X, y) > 0.9


@pytest.mark.parametrize("fill", [1e20, 1e37])
@pytest.mark.parametrize("row", range(8))
def test_a_warm_start_is_no_worse_than_a_cold_one(fill, row):
    X, target = table(0, (200, 6, 1))
    model = SVC(kernel="linear", warm_start=True).fit(X, target > 0)
    X[row, 2] = fill
    cold = warnings_of(clone(model), X, target > 0)
    assert len(warnings_of(model, X, target > 0)) <= len(cold)


def texts_with_a_column(values):
    return sp.hstack([texts(len(values), 20_000) / 3, values[:, None]], format="csr")


@pytest.mark.parametrize("machine", [SVC, SVR, NuSVC])
@pytest.mark.parametrize("start", [0, 1.7e9])
def test_a_dominant_column_is_certified_without_factorising(simd, machine, start, monkeypatch):
    monkeypatch.setattr("widemargin._solvers.linear._MOST_HESSIAN_SIZE", 100)
    X = texts_with_a_column(start + 100.0 * np.random.default_rng(0).permutation(150))
    with runtime.recording_routes() as taken:
        assert_certified(machine(kernel="linear"), X, np.arange(150) % 2)
    assert "step/conjugate gradients" in taken


def _route_cases():
    def case(model, shape, kinds=(), n_classes=2, seed=0):
        X, target = table(seed, shape, kinds)
        return model, X, labels_for(model, target, n_classes)

    linear = {"kernel": "linear"}
    yield case(SVC(**linear), (20, 60, 1))
    yield case(SVC(**linear), (20, 60, 1), ["duplicates"])
    yield case(SVC(**linear), (40, 30, 0.1))
    yield case(SVC(**linear), (60, 900, 0.02))
    yield case(SVC(**linear), (300, 400, 1))
    yield case(SVC(**linear), (300, 400, 1), ["timestamp"])
    yield case(SVC(**linear), (40, 50, 1), n_classes=20)
    yield case(SVC(**linear), (40, 50, 1), ["timestamp"], n_classes=20)
    yield case(TwinSVC(C=0.1, ridge=1e-7), (40, 30, 1), ["heavy tails"])
    yield SVC(**linear), texts(40, 100_000), np.arange(40) % 2
    yield SVC(**linear), texts(40, 100_000), np.arange(40) % 20
    yield SVC(**linear), texts_with_a_column(np.arange(600.0)), np.arange(600) % 2
    X, y = table(0, (200, 6, 1))
    yield SVR(**linear), X, np.r_[1e20, y[1:]]
    for row in range(24):
        filled = X.copy()
        filled[row, row % 6] = 1e37
        yield SVC(**linear, warm_start=True).fit(X, y > 0), filled, y > 0
    for seed in range(12):
        yield case(SVR(**linear), SHAPES[1 + seed % 2], ["fill value"], seed=seed)
        yield case(SVR(**linear, C=1e4), (200, 6, 1), ["heavy tails", "timestamp"], seed=seed)


def test_every_route_is_taken_and_certified():
    root, covered = Path(__file__).parents[2] / "src", set()
    for model, X, y in _route_cases():
        with runtime.recording_routes() as taken:
            if warnings_of(model, X, y) != []:
                continue
            assert np.isfinite(scores_of(model, X)).all()
        if isinstance(model, TwinSVC):
            assert twin_violation(model, X, y) <= 1.1 * model.tol
        else:
            assert certify_linear(model, X, y).holds(model.tol)
        covered |= taken
    covered |= named_routes("support matrix")  # in planes/test_support_matrix.py
    covered |= named_routes("large linear")  # in test_descent.py
    sources = [*root.glob("core/linear/*.c"), root / "widemargin/_solvers/linear.py"]
    calls = re.findall(r"note_route\(.*", "".join(path.read_text() for path in sources))
    assert set(re.findall(r'"(.+?)"', "\n".join(calls))) <= covered


@pytest.mark.parametrize(
    "model", [SVC(kernel="linear"), NuSVR(kernel="linear"), TwinSVC()], ids=str
)
@pytest.mark.parametrize("shape", SHAPES[2:])
def test_a_fit_without_time_warns_and_leaves_a_model(model, shape):
    X, target = table(0, shape, ["timestamp"])
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = clone(model).set_params(max_time=0).fit(X, labels_for(model, target))
    assert np.isfinite(scores_of(model, X)).all()


@pytest.mark.parametrize("fill", [99999999, 1e20, -3.4e38])
@pytest.mark.parametrize("shape", [(600, 20, 1), (20, 60, 1)])
@pytest.mark.parametrize("seed", range(3))
def test_twin_planes_are_optimal_beside_a_fill_value(fill, shape, seed):
    """Past a million, a fill value only limits the sign of its column's weight, or zeroes it."""
    X, target = table(seed, shape)
    X[3, 2], y = np.sign(fill) * 1e6, target > 0
    expected = TwinSVC(tol=1e-6).fit(X, y).objective_
    X[3, 2], model = fill, TwinSVC(tol=1e-6)
    if warnings_of(model, X, y):
        assert abs(fill) >= 1e20  # where float64 may not resolve that row's margin
    else:
        assert_allclose(model.objective_, expected, rtol=1e-4)


def test_a_timestamp_that_drowns_a_projection_is_warned_about(simd):
    X, target = table(4620, (200, 6, 1), ["near grid", "timestamp"])
    with pytest.warns(ConvergenceWarning, match="Scale the features"):
        MultiRankSVC(C=0.01, matrix_shape=(2, 3)).fit(X, target > np.median(target))
