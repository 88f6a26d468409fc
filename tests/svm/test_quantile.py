"""`SVR(quantile=...)` minimises the pinball loss."""

import numpy as np
import pytest
from helpers.machines import assert_certified, blobs, gram_of
from reference.conic import quantile_regression
from reference.linear_certificate import certify_linear

from widemargin import SVR, io


def problem(n_samples, n_features=3):
    X = blobs(n_samples, n_features)[0]
    return X, np.sin(X[:, 0]) + np.random.default_rng(0).exponential(size=n_samples)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize(("quantile", "epsilon"), [(0.05, 0), (0.3, 0.2), (0.9, 0), (0.999, 0.1)])
@pytest.mark.parametrize("n_samples", [25, 180])
def test_the_fit_is_clarabels(kernel, quantile, epsilon, n_samples):
    X, y = problem(n_samples)
    weights = np.random.default_rng(1).uniform(0.5, 2, n_samples)
    model = SVR(kernel=kernel, C=3, quantile=quantile, epsilon=epsilon, tol=1e-7).fit(X, y, weights)
    values, vectors = np.linalg.eigh(gram_of(model, X, X, weights))
    features = vectors[:, values > 1e-11] * np.sqrt(values[values > 1e-11])
    w, b, objective = quantile_regression(features, y, 3 * weights, quantile, epsilon)
    assert -model.objective_[0] == pytest.approx(objective, rel=1e-6)
    np.testing.assert_allclose(model.predict(X), features @ w + b, atol=1e-4)


@pytest.mark.parametrize(("kernel", "n_features"), [("rbf", 3), ("linear", 3), ("linear", 40)])
@pytest.mark.parametrize("quantile", [0.1, 0.75])
def test_that_share_of_the_rows_lies_below_a_certified_fit(kernel, n_features, quantile):
    X, y = problem(1500, n_features)
    model = SVR(kernel=kernel, quantile=quantile, epsilon=0).fit(X, y)
    if kernel == "linear":
        assert certify_linear(model, X, y).holds(model.tol)
    else:
        assert_certified(model, X, y)
    errors = y - model.predict(X)
    assert np.mean(errors < -model.tol) <= quantile <= np.mean(errors <= model.tol)


@pytest.mark.parametrize("quantile", [0, 1, np.nan, "0.5"])
def test_a_quantile_lies_strictly_between_0_and_1(quantile):
    with pytest.raises(ValueError, match="'quantile' parameter"):
        SVR(quantile=quantile).fit(*problem(10))


def test_scikit_learn_gets_the_function_and_a_warning():
    X, y = problem(50)
    model = SVR(quantile=0.9).fit(X, y)
    with pytest.warns(UserWarning, match="no 'quantile' parameter"):
        converted = io.to_sklearn(model)
    np.testing.assert_allclose(converted.predict(X), model.predict(X), atol=1e-9)
