"""Arrays of the array API. array-api-strict's second device refuses any silent use of NumPy."""

import numpy as np
import pytest
from helpers.dirty import dirt, soiled
from helpers.reduced import assert_certified, assert_same_model, curved
from helpers.routes import named_routes
from helpers.strategies import seeds
from hypothesis import given
from hypothesis import strategies as st
from reference.kernels import in_domain, kernel, rounding
from sklearn import config_context
from sklearn.base import clone

from widemargin import ReducedSVC, ReducedSVR
from widemargin._checks.foreign import to_host
from widemargin._core import runtime
from widemargin._kernel.kernels import SEMIDEFINITE_KERNELS, Kernel
from widemargin._passes import driver
from widemargin._reduced import columns

pytest.importorskip("scipy", "1.14", reason="scikit-learn dispatches only from this release on")
xp = pytest.importorskip("array_api_strict")
DEVICE = xp.Device("device1")
X, Y, TARGET = curved(1500, n_classes=3)


def on_device(values):
    return xp.asarray(values, device=DEVICE)


@pytest.fixture(autouse=True)
def dispatch(monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    monkeypatch.setattr(driver, "_SMALL_PASS", 1e5)
    monkeypatch.setattr(columns, "_DEVICE_VALUES", 20_000)
    with config_context(array_api_dispatch=True):
        yield


@pytest.mark.parametrize("name", SEMIDEFINITE_KERNELS)
@given(seeds, dirt, st.sampled_from([0.0, 0.3]), st.sampled_from([np.float32, np.float64]))
def test_kernel_values_on_a_device_are_the_references(name, seed, kinds, gamma, dtype):
    function = Kernel(name, gamma, 2, 1.0)
    rows = soiled(np.random.default_rng(seed), np.abs(X[:30]), kinds, np.float32).astype(np.float64)
    rows = in_domain(name, rows)
    expected = kernel(rows, rows[:9], *function, dtype=np.longdouble)
    dtype = dtype if np.abs(expected).max() < 1e30 and np.abs(rows).max() < 1e15 else np.float64
    found = function.array_values(
        xp, on_device(rows), on_device(rows[:9]), getattr(xp, dtype.__name__)
    )
    assert found.dtype == getattr(xp, dtype.__name__)
    assert (np.abs(to_host(found) - expected) <= rounding(rows, rows[:9], *function, dtype)).all()


@pytest.mark.parametrize(
    "model, y",
    [
        (ReducedSVC(probability=True, class_weight="balanced"), Y),
        (ReducedSVC(kernel="poly", coef0=1.0), np.column_stack([Y == 0, Y == 1])),
        (ReducedSVR(epsilon=0.1), TARGET),
        (ReducedSVR(kernel="laplacian"), TARGET),
    ],
)
def test_a_fit_on_a_device_is_the_local_one_and_answers_there(model, y):
    data, weights = X.astype(np.float32), np.arange(len(X)) % 3
    model = clone(model).set_params(n_basis=25, random_state=0, tol=1e-8)
    local = clone(model).fit(data, y, weights)
    model.fit(*map(on_device, (data, y, weights)))
    assert_certified(model, data, y, weights)
    assert_same_model(model, local.set_params(tol=1e-3), X)
    for method in ("predict", "decision_function", "predict_proba"):
        if hasattr(model, method):
            found = getattr(model, method)(on_device(X))
            assert found.device == DEVICE
            np.testing.assert_allclose(to_host(found), getattr(model, method)(X), atol=1e-9)


def test_far_apart_rows_are_subtracted_and_text_labels_stay_in_numpy():
    data, names = X.copy(), np.array(["ash", "elm", "oak"])[Y]
    with runtime.recording_routes() as routes:
        for code in (0, 999999):
            data[::3, 1] = code
            model = ReducedSVC(n_basis=10, gamma=0.2).fit(on_device(data), names)
            assert_certified(model, data, names)
    assert named_routes("device") <= routes
    np.testing.assert_array_equal(model.predict(on_device(data)), model.predict(data))


def test_a_device_refuses_rows_that_a_kernel_cannot_take():
    for name, rows, message in [
        ("chi2", X, "Negative values"),
        ("tanimoto", 1e160 * X, "overflows"),
    ]:
        model = ReducedSVR(kernel=name, n_basis=5).fit(np.abs(X), TARGET)
        with np.errstate(over="ignore"), pytest.raises(ValueError, match=message):
            model.predict(on_device(rows))


def test_bad_input_on_a_device_is_named():
    model, data = ReducedSVR(n_basis=5).fit(X, TARGET), X.copy()
    data[7, 0] = np.inf
    for call in (model.predict, lambda rows: clone(model).fit(rows, TARGET)):
        with pytest.raises(ValueError, match="sample 7"):
            call(on_device(data))
        with pytest.raises(ValueError, match="two dimensions"):
            call(on_device(TARGET))
    with pytest.raises(ValueError, match="expecting 5 features"):
        model.predict(on_device(X[:, :4]))
