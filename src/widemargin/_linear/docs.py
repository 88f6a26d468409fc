"""The parts of the docstrings that `LinearSVC` and `LinearSVR` share."""

from .._base.docstrings import documented_with

_PARTS = {
    "common": """dual : bool or "auto", default="auto"
        Ignored, since the primal and the dual have one optimum and the solver uses both.
    tol : float, default=1e-4
        The fit stops once (primal - dual) / primal is at most this, in float64.
    C : float, default=1.0
        The weight of the loss against the penalty.
    fit_intercept : bool, default=True
    intercept_scaling : float, default=1
        The intercept is the weight of an extra feature of this value, and is penalised like any
        other. A larger value weakens that penalty.
    verbose : bool or int, default=0
        Show a progress bar.
    max_iter : int, default=-1
        The most Newton steps and epochs of coordinate descent, together, or -1 for no limit.
    max_time : float, default=None
        The most seconds for the fit.
    warm_start : bool, default=False
        Start from the last fit, if it had as many features and machines.
    n_jobs : int, default=None
        Threads. None uses every core that the process may use. The model does not depend on it.""",
    "attributes": """intercept_ : ndarray of shape (n_machines,)
    kkt_violation_ : ndarray of shape (n_machines,)
        The relative duality gap.
    objective_ : ndarray of shape (n_machines,)
        The primal objective, with the penalty on the intercept.
    n_iter_ : int
        The most iterations that a machine took.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only if X had column names.""",
}

documented = documented_with(_PARTS)
