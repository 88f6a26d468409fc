"""The same problems handed to Clarabel, a general conic solver: an oracle and a baseline."""

import clarabel
import numpy as np
from scipy import sparse

from .linear import hinge, twin_objective
from .support_matrix import primal


def _solve(quadratic, linear, A, b, cones, tol):
    """Minimise 1/2 x'Px + q'x with b - Ax in the cones; P is ``quadratic`` padded with zeros."""
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = tol
    P = sparse.csc_matrix(np.triu(quadratic))
    P.resize(len(linear), len(linear))
    solver = clarabel.DefaultSolver(P, linear, sparse.csc_matrix(A), b, cones, settings)
    return np.array(solver.solve().x)


def _hinge_rows(signed_rows):
    """slack >= 1 - signed_rows z and slack >= 0, for the unknowns (z, slack)."""
    n = len(signed_rows)
    identity = sparse.identity(n)
    A = sparse.bmat([[sparse.coo_matrix(-signed_rows), -identity], [None, -identity]])
    return A, np.r_[-np.ones(n), np.zeros(n)], [clarabel.NonnegativeConeT(2 * n)]


def linear_svm(X, signs, C, tol=1e-10):
    """Return w, b and the objective of the linear SVM."""
    n, d = X.shape
    rows = _hinge_rows(signs[:, None] * np.c_[X, np.ones(n)])
    x = _solve(np.eye(d), np.r_[np.zeros(d + 1), np.full(n, C)], *rows, tol)
    w, b = x[:d], x[d]
    return w, b, w @ w / 2 + hinge(signs * (X @ w + b), C)


def quantile_regression(features, y, costs, quantile, epsilon, tol=1e-10):
    """Return w, b and the objective, from the primal in (w, b, slack above, slack below)."""
    (n, d), identity = features.shape, sparse.identity(len(y))
    rows = sparse.coo_matrix(np.c_[features, np.ones(n)])
    A = sparse.bmat(
        [
            [-rows, -identity, None],
            [rows, None, -identity],
            [None, -identity, None],
            [None, None, -identity],
        ]
    )
    limits = np.r_[epsilon - y, epsilon + y, np.zeros(2 * n)]
    prices = np.r_[np.zeros(d + 1), 2 * quantile * costs, 2 * (1 - quantile) * costs]
    x = _solve(np.eye(d), prices, A, limits, [clarabel.NonnegativeConeT(4 * n)], tol)
    return x[:d], x[d], x[:d] @ x[:d] / 2 + prices @ x


def support_matrix(X, signs, C, nuclear, tol=1e-10):
    """Return W, b and the objective of the support matrix machine.

    |W|_* is the least (tr P + tr Q) / 2 for which [[P, W], [W', Q]] is positive semi-definite.
    """
    n, height, width = X.shape
    d = height * width
    A, b, cones = _hinge_rows(signs[:, None] * np.c_[X.reshape(n, d), np.ones(n)])
    column, row = np.tril_indices(height + width)  # the upper triangle, column by column
    in_w = (row < height) & (column >= height)
    unknown = np.where(in_w, row * width + column - height, d + n + np.cumsum(~in_w))
    block = sparse.coo_matrix((-np.where(row == column, 1, 2**0.5), (np.arange(len(row)), unknown)))
    A.resize(A.shape[0], block.shape[1])
    linear = np.r_[np.zeros(d + 1), np.full(n, C), nuclear / 2 * (row == column)[~in_w]]
    cones += [clarabel.PSDTriangleConeT(height + width)]
    x = _solve(np.eye(d), linear, sparse.vstack([A, block]), np.r_[b, 0 * row], cones, tol)
    W = x[:d].reshape(height, width)
    return W, x[d], primal(X, signs, C, nuclear, W, x[d])


def twin_plane(own, other, C, ridge, rank=None, tol=1e-10):
    """Return w, b and the objective of a twin plane; ``rank`` selects the k-support penalty."""
    n, d = other.shape
    H, G = (np.c_[rows, np.ones(len(rows))] for rows in (own, other))
    A, b, cones = _hinge_rows(-G)
    linear = np.r_[np.zeros(d + 1), np.full(n, C)]
    penalised = np.r_[np.full(d, rank is None), True]
    if rank is not None:
        # More unknowns t and s: t <= 1, sum t <= rank and |(2 w_j, s_j - t_j)| <= s_j + t_j.
        eye = np.eye(d)
        on_w = np.r_[np.zeros((d + 1, d)), np.kron(eye, [[0], [0], [-2]])]
        on_t = np.r_[eye, np.ones((1, d)), np.kron(eye, [[-1], [1], [0]])]
        on_s = np.r_[np.zeros((d + 1, d)), np.kron(eye, [[-1], [-1], [0]])]
        on_w = sparse.coo_matrix(on_w)
        on_w.resize(4 * d + 1, A.shape[1])
        A = sparse.bmat([[A, None], [on_w, sparse.coo_matrix(np.c_[on_t, on_s])]])
        b = np.r_[b, np.ones(d), rank, np.zeros(3 * d)]
        cones += [clarabel.NonnegativeConeT(d + 1)] + [clarabel.SecondOrderConeT(3)] * d
        linear = np.r_[linear, np.zeros(d), np.full(d, ridge / 2)]
    x = _solve(H.T @ H + ridge * np.diag(penalised), linear, A, b, cones, tol)
    return x[:d], x[d], twin_objective(own, other, x[:d], x[d], C, ridge, rank)
