"""What the tests of PathSearchCV share: small data, and the comparison with GridSearchCV."""

from functools import wraps

import numpy as np
from sklearn.metrics import make_scorer
from sklearn.model_selection import GridSearchCV

from widemargin import PathSearchCV

# Both searches then find the same models, so that not one label differs.
TIGHT = 1e-7
WIDE = 120  # features from which folds share kernel values


def _mean(y, scores):
    return np.mean(np.abs(scores))


# Sees any change in the model, which accuracy seldom does.
MARGIN = make_scorer(_mean, response_method=("decision_function", "predict"))


def classes(n=90, n_features=4, n_classes=2, seed=0):
    random = np.random.default_rng(seed)
    y = random.permutation(np.arange(n) % n_classes)
    centres = random.normal(size=(n_classes, n_features)) * 1.5 / np.sqrt(n_features)
    return centres[y] + random.normal(size=(n, n_features)), y


def curve(n=90, n_features=3, seed=0):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, n_features))
    return X, np.sin(X[:, 0]) + 0.3 * X[:, 1] + 0.2 * random.normal(size=n)


def textures(n=36, side=8, seed=0):
    random = np.random.default_rng(seed)
    y, noise = np.arange(n) % 3, random.normal(size=(n, side, side))
    return noise + 0.4 * y[:, None, None] * noise.cumsum(axis=1), y


def assert_same_results(found, expected, atol=1e-5, rtol=1e-7):
    assert list(found) == list(expected)
    assert found["params"] == expected["params"]
    for key, column in expected.items():
        if key.startswith("param_"):
            assert found[key].dtype == column.dtype
            assert found[key].tolist() == column.tolist()
        elif key.endswith("_time") or key.startswith("rank_"):
            assert (found[key].shape, found[key].dtype) == (column.shape, column.dtype)
        elif key != "params":
            np.testing.assert_allclose(found[key], column, rtol, atol, err_msg=key)


def compare(estimator, grid, X, y, *, fit=None, atol=1e-5, rtol=1e-7, cv=3, **options):
    """Run both searches, check that their results agree, and return them."""
    path, plain = (
        kind(estimator, grid, cv=cv, **options).fit(X, y, **(fit or {}))
        for kind in (PathSearchCV, GridSearchCV)
    )
    assert_same_results(path.cv_results_, plain.cv_results_, atol, rtol)
    fitted = [{name for name in vars(each) if name.endswith("_")} for each in (path, plain)]
    assert fitted[0] == fitted[1]
    return path, plain


def count_calls(monkeypatch, owner, name):
    """A list that gains the arguments of each call."""
    calls, original = [], getattr(owner, name)

    @wraps(original)
    def counted(*args, **kwargs):
        calls.append(args)
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, counted)
    return calls
