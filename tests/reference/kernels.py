"""The kernels."""

import numpy as np


def _ratio(top, bottom, if_zero):
    return np.divide(top, bottom, out=np.full_like(top, if_zero), where=bottom != 0)


# One feature's term of the distance D, for the kernels exp(-gamma D).
TERMS = {
    "rbf": lambda x, z: (x - z) ** 2,
    "laplacian": lambda x, z: np.abs(x - z),
    "chi2": lambda x, z: _ratio((x - z) ** 2, x + z, 0),
}
RATIOS = ("cosine", "tanimoto")
NAMES = (*TERMS, *RATIOS, "linear", "poly", "sigmoid")


def in_domain(name, X):
    """X, without its signs if the kernel takes no negative values."""
    return abs(X) if name == "chi2" else X


def dense(X, dtype=np.float64):
    return np.asarray(X.toarray() if hasattr(X, "toarray") else X, dtype=dtype)


def has_extreme_row(*matrices):
    """Whether a row's length is outside the range that the manual gives for tanimoto."""
    squares = np.concatenate([(dense(X, np.longdouble) ** 2).sum(axis=1) for X in matrices])
    return bool((np.abs(np.log10(squares[squares > 0])) > 2 * 144).any())


def kernel(X, Y, name="rbf", gamma=1.0, degree=3, coef0=0.0, dtype=np.float64):
    """With np.longdouble, dirty data neither cancel nor overflow."""
    X, Y = dense(X, dtype), dense(Y, dtype)
    if name in TERMS:
        distances = np.array([TERMS[name](x, Y).sum(axis=1) for x in X]).reshape(len(X), len(Y))
        return np.exp(-np.minimum(gamma * distances, 1e4))
    if name == "cosine":  # whose squares must not underflow where longdouble is only float64
        X, Y = (_ratio(each, abs(each).max(axis=1, keepdims=True), 0) for each in (X, Y))
    if name in RATIOS:
        products, own, others = X @ Y.T, (X**2).sum(axis=1)[:, None], (Y**2).sum(axis=1)
        if name == "cosine":
            return _ratio(products, np.sqrt(own) * np.sqrt(others), 0)
        return _ratio(products, own + others - products, 1)
    if name == "linear":
        return X @ Y.T
    argument = gamma * (X @ Y.T) + coef0
    return argument**degree if name == "poly" else np.tanh(argument)


def rounding(X, Y, name="rbf", gamma=1.0, degree=3, coef0=0.0, dtype=np.float64):
    """The error that the manual allows each kernel value that is computed in this type."""
    X, Y = dense(X, np.longdouble), dense(Y, np.longdouble)
    if name in TERMS:
        return np.full((len(X), len(Y)), 1e-5 if dtype == np.float32 else 2e-12, np.longdouble)
    size = np.abs(X) @ np.abs(Y).T
    if name in RATIOS:
        size = np.ones_like(size)
    elif name != "linear":
        size = gamma * size + abs(coef0)
    if name == "poly":
        size = max(degree, 1) * size**degree
    limits = np.finfo(dtype)
    return (8 + np.sqrt(X.shape[1])) * limits.eps * size + np.longdouble(limits.tiny)


def scale_gamma(X, weights=None, name="rbf"):
    """gamma="scale", with a weight of k standing for k copies of the row."""
    X = dense(X, np.longdouble)
    weights = np.broadcast_to(np.ones(len(X)) if weights is None else weights, X.T.shape).T
    if name in RATIOS:
        return 1.0
    if name == "chi2":
        row_sum = X.shape[1] * np.average(X, weights=weights)
        return float(1 / row_sum) if row_sum else 1.0
    X = X - X[weights > 0].flat[0]  # so that constant rows have no variance at all
    variance = np.average((X - np.average(X, weights=weights)) ** 2, weights=weights)
    scale = np.sqrt(variance) if name == "laplacian" else variance
    return float(1 / (X.shape[1] * scale)) if scale else 1.0


def one_vs_one_winners(scores, n_classes):
    """The first class with the most votes. With two classes, a positive score is for the second."""
    if n_classes == 2:
        return (scores[:, 0] >= 0).astype(int)
    pairs = np.transpose(np.triu_indices(n_classes, 1))
    votes = np.where(scores > 0, pairs[:, 0], pairs[:, 1])
    return np.array([np.bincount(row, minlength=n_classes).argmax() for row in votes])
