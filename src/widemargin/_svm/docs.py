"""The parts of the kernel machines' docstrings that they share."""

from .._base.docstrings import documented_with

_PARTS = {
    "C": """C : float, default=1.0
        The penalty on errors. ``inf`` allows none: the hard margin.""",
    "epsilon": """epsilon : float, default=0.1
        Half the width of the tube within which errors cost nothing.""",
    "sequential": """bias_scale : float, default=1.0
        The paper's lambda: the kernel gains ``bias_scale**2`` in place of a free intercept.
    learning_rate : "auto" or float, default="auto"
        A number runs the paper's sweeps at that rate, and `max_iter` counts them. It must lie below
        2 (classification) or 1 (regression) over the largest ``k(x, x) + bias_scale**2``. "auto"
        uses the working-set solver, which reaches the same optimum far sooner.""",
    "common": """kernel : str or callable, default="rbf"
        "rbf", "laplacian", "chi2", "linear", "poly", "sigmoid", "cosine" or "tanimoto", as in
        `kernel_matrix`; or "precomputed". A callable takes two sets of samples and returns their
        kernel matrix.
    degree : int, default=3
        Of the poly kernel.
    gamma : {"scale", "auto"} or float, default="scale"
        "scale" is ``1 / (n_features * X.var())``, with sample weights. The laplacian kernel has
        ``X.std()`` in place of the variance, and chi2 has ``X.mean()``.
        "auto" is ``1 / n_features``.
    coef0 : float, default=0.0
        The constant in the poly and sigmoid kernels.
    tol : float, default=1e-3
        The largest KKT gap to leave, as recomputed in float64. In regression it is multiplied by
        the standard deviation of y, outliers aside, if that is below 1.
    shrinking : bool, default=True
        Whether to set aside variables that sit firmly at a bound. The optimum is the same.
    cache_size : float, default=1024
        Megabytes for kernel values. Only the part that a fit fills takes memory.
    max_iter : int, default=-1
        The most steps on pairs of variables, for each sub-problem; with a linear kernel, usually
        Newton steps. -1 sets no limit.
    max_time : float, default=None
        Seconds after which the fit stops, with a usable model and a warning.
    warm_start : bool, default=False
        Whether to start from the last solution. Rows may have been added, dropped or reordered;
        a numeric `gamma` then saves the most time.
    n_jobs : int, default=None
        Threads. None uses every core that the process may use. Results do not depend on it.
    verbose : bool, default=False
        Whether to show a progress bar.""",
    "classifier": """multi_class : {"ovo", "ovr", "tree"}, default="ovo"
        A machine per pair of classes, per class, or per split of a tree of classes.
    class_weight : dict or "balanced", default=None
        A factor for the weights of each class.
    probability : bool, default=False
        Whether to calibrate `predict_proba`, by five-fold cross-validation. `predict` is unchanged.
    decision_function_shape : {"ovr", "ovo"}, default="ovr"
        Whether one-vs-one scores are given per class or per pair.
    break_ties : bool, default=False
        Whether tied votes go to the top score, instead of the first class.
    random_state : int or RandomState, default=None
        Seeds the cross-validation folds of `probability`.""",
    "attributes": """support_ : ndarray of shape (n_support,)
        The rows of X that are support vectors.
    support_vectors_ : ndarray or sparse matrix of shape (n_support, n_features)
        Empty with a precomputed or callable kernel.
    n_support_ : ndarray
        The number of support vectors, per class for a classifier that is not multi-label.
    dual_coef_ : ndarray or sparse matrix of shape (n_machines, n_support)
        One-vs-one uses scikit-learn's layout, with ``n_classes - 1`` rows.
    intercept_ : ndarray of shape (n_machines,)
    coef_ : ndarray or sparse matrix of shape (n_machines, n_features)
        Only with the linear kernel.
    kkt_violation_, objective_ : ndarray of shape (n_machines,)
        The KKT gap and the dual objective (which is minimised) of each sub-problem.
    n_iter_ : int, or for a classifier or several targets ndarray of shape (n_machines,)
    fit_status_ : int
        0 if every sub-problem met `tol`, and otherwise 1. An asymmetric kernel matrix has no
        optimum, so there 0 certifies none.""",
    "classifier_attributes": """classes_, class_weight_ : ndarray of shape (n_classes,)
    code_ : ndarray of shape (n_machines, n_classes)
        The sign that each machine gives each class, or 0 if it does not see it. It has no meaning
        for a multi-label model.
    probA_, probB_ : ndarray of shape (n_machines,)
        LIBSVM's sigmoid parameters. Empty without `probability`.""",
}

documented = documented_with(_PARTS)
