"""The kernel machines in scikit-learn's checks and tools, and beside their namesakes."""

import numpy as np
import pytest
import scipy.sparse as sp
import sklearn.svm
from helpers.machines import MACHINES, REPLACEMENTS, assert_identical, blobs, scores_of
from reference.kernels import dense, kernel
from sklearn import config_context
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import AdaBoostClassifier, BaggingClassifier, StackingClassifier
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.model_selection import GridSearchCV, cross_val_score, cross_validate
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    check_estimator,
)

from widemargin import SVC, SVR, NuSVC, NuSVR, OneClassSVM, SequentialSVC, SequentialSVR
from widemargin._svm import inputs


def namesake(machine):
    return getattr(sklearn.svm, machine.__name__)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "model",
    [
        *(machine() for machine in (SVC, SVR, NuSVR, OneClassSVM, SequentialSVC, SequentialSVR)),
        *(machine(kernel=name) for machine in (SVC, SVR) for name in ("linear", "precomputed")),
        SVC(multi_class="ovr"),
        SVC(multi_class="tree"),
    ],
    ids=repr,
)
def test_estimator_checks(model):
    check_estimator(model)
    check_dataframe_column_names_consistency(type(model).__name__, model.set_params(kernel="rbf"))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
# Random labels in two dimensions leave no margin at this nu.
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_estimator_checks_of_the_nu_classifier():
    excused = {"check_class_weight_classifiers": "its weights make nu infeasible"}
    check_estimator(NuSVC(nu=0.3), expected_failed_checks=excused)


@pytest.mark.parametrize("machine", REPLACEMENTS)
def test_parameters_and_defaults_are_scikit_learns(machine):
    theirs, ours = namesake(machine)().get_params(), machine().get_params()
    assert {name for name in theirs if ours[name] != theirs[name]} <= {"cache_size", "probability"}
    X, y = blobs(40)
    assert_identical(machine(**theirs).fit(X, y), machine().fit(X, y))


@pytest.mark.parametrize("machine", REPLACEMENTS)
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("name", ["rbf", "linear", "precomputed"])
@pytest.mark.parametrize("container", [np.asarray, sp.csr_matrix])
def test_fitted_attributes_are_scikit_learns(machine, n_classes, name, container):
    X, y = blobs(60, 70, n_classes)
    X = kernel(X, X, gamma=0.02) if name == "precomputed" else container(X + 0.2)
    ours = machine(kernel=name, tol=1e-9).fit(X, y)
    theirs = namesake(machine)(kernel=name, tol=1e-9).fit(X, y)
    names = {each for each in vars(theirs) if each.endswith("_") and not each.startswith("_")}
    for each in names | {"n_support_"} | ({"coef_"} if name == "linear" else set()):
        found, expected = getattr(ours, each), getattr(theirs, each)
        assert type(found) is type(expected), each
        assert np.shape(found) == np.shape(expected), each
        assert getattr(found, "dtype", None) == getattr(expected, "dtype", None), each
        if each == "n_support_" and len(found) == 1:  # scikit-learn miscounts sparse vectors
            assert found == len(theirs.support_)
        elif each != "n_iter_":
            np.testing.assert_allclose(dense(found), dense(expected), atol=1e-4, err_msg=each)
    assert hasattr(ours, "coef_") == (name == "linear")


@pytest.mark.parametrize(
    "tool",
    [
        lambda svc: make_pipeline(StandardScaler(), svc()),
        lambda svc: GridSearchCV(svc(), {"C": [0.1, 10], "gamma": [0.01, 0.3]}, cv=3),
        lambda svc: CalibratedClassifierCV(svc(), cv=3),
        # With the bootstrap's weights, gamma="scale" would differ deliberately.
        lambda svc: BaggingClassifier(svc(gamma=0.2), n_estimators=3, random_state=0),
        lambda svc: AdaBoostClassifier(svc(gamma=0.2, C=100), n_estimators=3, random_state=0),
        lambda svc: RFE(svc(kernel="linear"), n_features_to_select=2),
        lambda svc: make_pipeline(SelectFromModel(svc(kernel="linear")), svc()),
        lambda svc: OneVsRestClassifier(svc()),
        lambda svc: StackingClassifier([("svc", svc())], cv=3),
    ],
    ids=lambda tool: type(tool(SVC)).__name__,
)
def test_tools_give_what_they_give_with_scikit_learn(tool):
    X, y = blobs(150)
    ours, theirs = (
        tool(lambda svc=svc, **options: svc(tol=1e-8, **options)).fit(X, y)
        for svc in (SVC, sklearn.svm.SVC)
    )
    method = "predict_proba" if hasattr(theirs, "predict_proba") else "decision_function"
    np.testing.assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-3)


@pytest.mark.parametrize("machine", MACHINES)
def test_a_clone_is_unfitted_and_equal(machine):
    model = machine(gamma=0.2, max_time=9.0, n_jobs=1).fit(*blobs(30))
    assert vars(clone(model)) == model.get_params()


@pytest.mark.parametrize("machine", MACHINES)
def test_weights_are_routed(machine):
    (X, y), weights = blobs(80), 1 + np.arange(80) % 3
    train, test = np.arange(60), np.arange(60, 80)
    with config_context(enable_metadata_routing=True):
        results = cross_validate(
            make_pipeline(machine().set_fit_request(sample_weight="copies")),
            X,
            y,
            cv=[(train, test)],
            scoring=lambda model, X, y: 0,
            params={"copies": weights},
            return_estimator=True,
        )
    expected = machine().fit(X[train], y[train], weights[train])
    assert_identical(results["estimator"][0][-1], expected)


def test_a_small_linear_fit_equals_that_of_its_gram_matrix():
    X, y = blobs(150)
    linear, precomputed = SVC(kernel="linear").fit(X, y), SVC(kernel="precomputed").fit(X @ X.T, y)
    np.testing.assert_allclose(linear.dual_coef_, precomputed.dual_coef_, atol=1e-6)


def test_a_precomputed_kernel_is_split_on_both_axes():
    X, y = blobs(90)
    found = cross_val_score(SVC(kernel="precomputed"), kernel(X, X, gamma=0.2), y)
    np.testing.assert_array_equal(found, cross_val_score(SVC(gamma=0.2), X, y))


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("block", [1 << 24, 100])
def test_a_callable_kernel_takes_any_samples(machine, block, monkeypatch):
    def shared_letters(first, second):
        return [[len(set(one) & set(other)) for other in second] for one in first]

    monkeypatch.setattr(inputs, "_CALLABLE_BLOCK", block)
    words, y = (
        ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten"] * 2,
        np.arange(20) % 2,
    )
    gram = shared_letters(words, words)
    model = machine(kernel=shared_letters).fit(words, y)
    expected = machine(kernel="precomputed").fit(gram, y)
    assert_identical(model, expected)
    np.testing.assert_array_equal(scores_of(model, words), scores_of(expected, gram))


@pytest.mark.parametrize("machine", MACHINES)
def test_a_negative_weight_leaves_the_row_out(machine):
    (X, y), weights = blobs(40), np.arange(40) % 7 - 1.0
    with pytest.warns(UserWarning, match="negative for 6 of 40"):
        model = machine().fit(X, y, weights)
    assert_identical(model, machine().fit(X, y, weights.clip(0)))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_scores_of_zero_count_as_in_scikit_learn(n_classes):
    gram, y, remote = np.eye(6), np.arange(6) % n_classes, np.zeros((1, 6))
    ours, theirs = (svc(kernel="precomputed").fit(gram, y) for svc in (SVC, sklearn.svm.SVC))
    assert not ours.intercept_.any()
    np.testing.assert_array_equal(ours.predict(remote), theirs.predict(remote))
    np.testing.assert_array_equal(ours.decision_function(remote), theirs.decision_function(remote))
