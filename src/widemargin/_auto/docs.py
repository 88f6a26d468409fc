"""The parts of the docstrings that `AutoSVC` and `AutoSVR` share."""

from .._base.docstrings import documented_with

_PARTS = {
    "summary": """It encodes categories and dates, fills missing values, and chooses the scaling,
    weights for the features, the kernel, C and gamma by cross-validation. The ranges extend
    themselves, and on many rows the candidates race on growing samples. The result is an ordinary
    pipeline.""",
    "search": """kernels : list of str, default=None
        The kernels to try. None is "laplacian", "rbf" and "linear", or the last two for sparse X.
    scoring : str or callable, default=None
        The one metric that decides. None is the accuracy, or R² in regression.
    cv : int, splitter or iterable of (train, test), default=None
        A number of folds is shuffled, and stratified by class or else divided by `groups`. None is
        5 folds, of which large data need only the first few.
    random_state : int or RandomState, default=None
        Draws the folds and the samples. A seed gives the same model for any `n_jobs`.""",
    "limits": """tol : float, default=1e-3
        The tolerance of the final fit. Candidates are compared at a looser one.
    max_iter : int, default=-1
        A limit on the iterations of the final fit, or -1 for none.
    max_time : float, default=None
        Seconds for the whole fit. If they do not suffice, the best candidate so far is fitted on as
        many rows as time allows, with a `ConvergenceWarning`.
    n_jobs : int, default=None
        The number of threads. None uses all cores.
    verbose : bool, default=False
        Whether to show a progress bar.""",
    "attributes": """best_estimator_ : Pipeline
        The fitted steps, from `TableReader` to the machine.
    best_params_ : dict
        The chosen machine, kernel, scaling, rounds of weighting, and the machine's numbers.
    best_score_ : float
        Their mean score on the last rung. It is NaN if no split could be scored.
    best_index_ : int
        Their row in `cv_results_`.
    cv_results_ : dict of arrays
        A row for each candidate on each rung. As in `HalvingGridSearchCV`, "iter" is the rung and
        "n_resources" the number of training rows. A candidate with fewer "n_splits" than others
        lost on those, and has the score of the one that beat it, less the margin.
    n_samples_fit_ : int
        The rows of the final fit. An exact kernel machine takes at most 100,000.
    kkt_violation_, n_iter_
        Of the final fit.
    n_features_in_, feature_names_in_
        As in scikit-learn.""",
}

documented = documented_with(_PARTS)
