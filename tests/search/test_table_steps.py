"""A search over a pipeline of our own transformers, some of which have no `n_jobs`."""

import numpy as np
from sklearn.model_selection import GridSearchCV

import widemargin as wm


def test_the_pipeline_of_an_auto_machine_can_be_searched():
    X = np.random.default_rng(0).normal(size=(60, 3))
    pipeline = wm.AutoSVC(random_state=0).fit(X, X[:, 0] > 0).best_estimator_
    found, expected = (
        search(pipeline, {"svm__C": [1, 10]}).fit(X, X[:, 0] > 0).cv_results_["mean_test_score"]
        for search in (wm.PathSearchCV, GridSearchCV)
    )
    np.testing.assert_allclose(found, expected)
