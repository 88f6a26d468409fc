"""The parts of their docstrings that `ReducedSVC` and `ReducedSVR` share."""

from .._base.docstrings import documented_with

_PARTS = {
    "common": """C : float, default=1.0
        The factor on the sum of the losses.
    n_basis : int, default=2000
        The number of basis vectors. They are k-means centres of a sample of the rows, or all the
        rows if those are no more. A fit needs from 8 to 28 times ``n_basis**2`` bytes.
    kernel : str, default="rbf"
        Any kernel of `SVC` that has a name and is positive semi-definite.
    degree, gamma, coef0
        The kernel's parameters, as in `SVC`.
    tol : float, default=1e-3
        The relative duality gap at which to stop, as computed in float64 over all the rows.
    max_iter : int, default=-1
        The most steps, each of which is one pass over all the rows. -1 sets no limit.
    max_time : float, default=None
        Seconds after which the fit stops, with the best model so far and a warning.
    n_jobs : int, default=None
        Threads. None uses every core that the process may use. Results do not depend on it.
    verbose : bool, default=False
        Whether to show a progress bar.
    random_state : int or RandomState, default=None
        Draws the sample from which the basis is made.""",
    "attributes": """basis_ : ndarray or sparse array of shape (n_basis, n_features)
    dual_coef_ : ndarray of shape (n_machines, n_basis)
        ``f(x) = dual_coef_ @ k(basis_, x) + intercept_``. A vector that adds nothing to the span
        of the others has coefficients of zero.
    intercept_ : ndarray of shape (n_machines,)
    kkt_violation_, objective_ : ndarray of shape (n_machines,)
        Each machine's relative duality gap, and its objective.
    n_iter_ : int
        The most steps that a machine took.
    fit_status_ : int
        0 if every machine met `tol`, and otherwise 1.""",
}

documented = documented_with(_PARTS)
