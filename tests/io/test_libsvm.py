"""LIBSVM's model files, in both directions, against LIBSVM itself."""

import itertools
import warnings
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from libsvm import svm, svmutil
from threadpoolctl import threadpool_limits

import widemargin as wm
from widemargin.io import read_libsvm_model, write_libsvm_model

_random = np.random.RandomState(0)
X, QUERIES = (_random.normal(size=(n, 5)).round(3) * (_random.rand(n, 5) < 0.7) for n in (90, 300))
QUERIES = QUERIES[QUERIES.any(axis=1)]
# Noisy classes, so that votes tie, which first appear out of order, as LIBSVM then lists them.
CLASSES = np.array([7, -2, 30, 4])[np.r_[:4, (X[4:, :4] + _random.randn(86, 4) / 3).argmax(axis=1)]]
TARGETS = {
    "many": CLASSES,
    "two": np.where(X[:, 0] > X[:, 4], 1, -1),
    "values": X[:, 0] - X[:, 1] ** 2,
}
TYPES = [wm.SVC, wm.NuSVC, wm.OneClassSVM, wm.SVR, wm.NuSVR]
KERNELS = ["linear", "poly", "rbf", "sigmoid", "precomputed"]
PROBLEMS = [(cls, y) for cls in TYPES[:2] for y in ("two", "many")]
PROBLEMS += [(cls, "values") for cls in TYPES[2:]]

SAMPLE = """svm_type c_svc
kernel_type rbf
gamma 0.5
nr_class 2
total_sv 2
rho 0.25
label 1 -1
nr_sv 1 1
SV
1 1:0.5 3:2
-1 2:1.5
"""


@pytest.fixture(autouse=True, scope="module")
def one_libsvm_thread():
    """LIBSVM starts its threads for every row, which is slow on a busy machine."""
    with threadpool_limits(1, "openmp"):
        yield


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "model")


def data_for(kernel, rows):
    return rows @ X.T if kernel == "precomputed" else rows


def for_libsvm(rows, kernel="rbf", first_index=1):
    if kernel == "precomputed":
        return [dict(enumerate([number, *row])) for number, row in enumerate(rows @ X.T, 1)]
    return [{k: value for k, value in enumerate(row, first_index) if value} for row in rows]


def libsvm_train(path, y, options, kernel="rbf", rows=X):
    problem = svmutil.svm_problem(y, for_libsvm(rows, kernel), isKernel=kernel == "precomputed")
    options = svmutil.svm_parameter(f"-q -t {KERNELS.index(kernel)} {options}")
    svmutil.svm_save_model(path, svmutil.svm_train(problem, options))


def libsvm_predict(path, rows, predict=svm.libsvm.svm_predict_values):
    """The labels, the scores or probabilities, and the order of the classes.

    This calls the C library, as `svmutil.svm_predict` overruns its buffer for a many-class nu-SVC.
    """
    model, labels = svmutil.svm_load_model(path), []
    n_classes = model.get_nr_class()
    width = n_classes * (n_classes - 1) // 2
    values = np.zeros((len(rows), width if predict is svm.libsvm.svm_predict_values else n_classes))
    for row, out in zip(rows, values, strict=True):
        nodes, _ = svm.gen_svm_nodearray(row, isKernel=True)
        labels.append(predict(model, nodes, np.ctypeslib.as_ctypes(out)))
    return np.array(labels), values, model.get_labels()


def assert_libsvm_agrees(model, path, kernel="rbf", queries=QUERIES, first_index=1):
    labels, scores, order = libsvm_predict(path, for_libsvm(queries, kernel, first_index))
    queries = data_for(kernel, queries)
    np.testing.assert_allclose(model.predict(queries), labels, atol=1e-9)
    if hasattr(model, "decision_function") and scores.shape[1] == 1:
        sign = -1 if hasattr(model, "classes_") and order[0] < order[1] else 1
        np.testing.assert_allclose(model.decision_function(queries), sign * scores[:, 0], atol=1e-6)


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("cls", "y"), PROBLEMS)
def test_libsvm_predicts_the_same_from_our_file(cls, y, kernel, path):
    model = cls(kernel=kernel, gamma=0.2, coef0=0.5, degree=2)
    model.fit(data_for(kernel, X), TARGETS[y])
    write_libsvm_model(model, path)
    assert_libsvm_agrees(model, path, kernel)
    again = read_libsvm_model(path, n_features=model.n_features_in_)
    assert type(again) is cls
    for name in ("dual_coef_", "intercept_", "support_vectors_", "n_support_"):
        np.testing.assert_array_equal(getattr(again, name), getattr(model, name))


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("cls", "y"), PROBLEMS)
def test_we_predict_the_same_from_libsvms_file(cls, y, kernel, path):
    libsvm_train(path, TARGETS[y], f"-s {TYPES.index(cls)} -g 0.2 -r 0.5 -d 2", kernel)
    model = read_libsvm_model(path, n_features=data_for(kernel, X).shape[1])
    assert type(model) is cls
    assert_libsvm_agrees(model, path, kernel)
    write_libsvm_model(model, path)
    assert_libsvm_agrees(model, path, kernel)


def test_tied_votes_follow_the_file_until_a_refit(path):
    libsvm_train(path, CLASSES, "-c 10")
    model = read_libsvm_model(path)
    assert model.classes_.tolist() == [-2, 4, 7, 30]
    votes = model.decision_function(QUERIES).round()
    assert (model.classes_[votes.argmax(axis=1)] != model.predict(QUERIES)).any()
    wm.save(model, f"{path}.wm")
    assert_libsvm_agrees(wm.load(f"{path}.wm"), path)
    votes = model.set_params(C=10).fit(X, CLASSES).decision_function(QUERIES).round()
    np.testing.assert_array_equal(model.classes_[votes.argmax(axis=1)], model.predict(QUERIES))


# Small integers, on which sums are exact and many scores are exactly zero.
GRID = np.array([row for row in itertools.product(range(-2, 3), repeat=3) if any(row)], dtype=float)


def exact_file(svm_type, kernel, rho, labels=()):
    """A model whose support vectors are unit vectors, one for each class."""
    n_classes = max(len(labels), 2)
    lines = [f"svm_type {svm_type}", f"kernel_type {kernel}", "degree 2", "gamma 1", "coef0 0"]
    lines += [f"nr_class {n_classes}", f"total_sv {n_classes}"]
    lines += ["rho" + f" {rho}" * (n_classes * (n_classes - 1) // 2)]
    if labels:
        lines += ["label " + " ".join(map(str, labels)), "nr_sv" + " 1" * n_classes]
    vectors = ("-1 " * k + "1 " * (n_classes - 1 - k) + f"{k + 1}:1" for k in range(n_classes))
    return "\n".join([*lines, "SV", *vectors, ""])


@pytest.mark.parametrize("rho", [0, 1])
@pytest.mark.parametrize("kernel", ["linear", "polynomial"])
@pytest.mark.parametrize("labels", [(), (1, -1), (-1, 1), *itertools.permutations([1, 2, 3])])
def test_scores_of_exactly_zero_go_where_libsvm_sends_them(labels, kernel, rho, path, simd):
    text = exact_file("c_svc" if labels else "one_class", kernel, rho, labels)
    model = read_text(text, path, n_features=3)
    expected, scores, _ = libsvm_predict(path, for_libsvm(GRID))
    assert (scores == 0).any()
    for form in (np.asarray, np.float32, sp.csr_array):
        np.testing.assert_array_equal(model.predict(form(GRID)), expected)
    np.testing.assert_array_equal(model.predict(GRID[:1]), expected[:1])
    if len(labels) < 3:
        np.testing.assert_array_equal(wm.io.to_sklearn(model).predict(GRID), expected)
    write_libsvm_model(model, path)
    np.testing.assert_array_equal(libsvm_predict(path, for_libsvm(GRID))[0], expected)


@pytest.mark.parametrize("kernel", ["linear", "poly"])
@pytest.mark.parametrize(("cls", "n_rows"), [(wm.SVC, 2), (wm.SVC, 3), (wm.OneClassSVM, 2)])
def test_libsvm_sends_scores_of_exactly_zero_where_we_do(cls, n_rows, kernel, path):
    model = cls(kernel=kernel, degree=2, gamma=1).fit(np.eye(3)[:n_rows], np.arange(n_rows))
    # The optimum to the last bit, which a solver need not reach.
    state = {name: getattr(model, name).round(2) for name in ("dual_coef_", "intercept_")}
    if kernel == "linear":
        state["_weights"] = model.coef_.round(2)
    model.__setstate__(model.__getstate__() | state)
    assert (model._machine_scores(GRID) == 0).any()
    write_libsvm_model(model, path)
    for found in (libsvm_predict(path, for_libsvm(GRID))[0], wm.io.to_sklearn(model).predict(GRID)):
        np.testing.assert_array_equal(found, model.predict(GRID))


def test_a_model_that_libsvm_trained_on_one_label_is_refused(path):
    libsvm_train(path, np.full(len(X), 3), "")
    assert "nr_class 1" in Path(path).read_text()
    with pytest.raises(ValueError, match="all the training rows had one label"):
        read_libsvm_model(path)


@pytest.mark.parametrize("ours", [True, False])
@pytest.mark.parametrize("y", [TARGETS["two"], TARGETS["two"] + 1, 1 - TARGETS["two"], CLASSES])
def test_probabilities_travel(y, ours, path):
    if ours:
        model = wm.SVC(probability=True, random_state=0).fit(X, y)
        write_libsvm_model(model, path)
    else:
        libsvm_train(path, y, "-b 1")
        model = read_libsvm_model(path)
    _, expected, order = libsvm_predict(
        path, for_libsvm(QUERIES), svm.libsvm.svm_predict_probability
    )
    # For more than two classes, LIBSVM stops its coupling early.
    np.testing.assert_allclose(
        model.predict_proba(QUERIES),
        expected[:, np.argsort(order)],
        atol=1e-9 if len(order) == 2 else 5e-3,
    )


@pytest.mark.parametrize("svm_type", [2, 3])
def test_probability_lines_of_other_types_are_skipped(svm_type, path):
    libsvm_train(path, TARGETS["values"], f"-s {svm_type} -b 1")
    assert_libsvm_agrees(read_libsvm_model(path), path)


@pytest.mark.parametrize(
    ("model", "rows", "y"),
    [
        (wm.SequentialSVC(), X, CLASSES),
        (wm.SequentialSVR(), X, TARGETS["values"]),
        (wm.SVC(), sp.csr_array(X), CLASSES.astype(float)),
        (wm.SVC(kernel="linear"), sp.csr_matrix(X), CLASSES > 5),
        (wm.SVC(multi_class="ovr", break_ties=True), X, TARGETS["two"]),
        (wm.SVC(class_weight={4: 0, -2: 0}), X, CLASSES),
        (wm.SVR(epsilon=100), X, TARGETS["values"]),
        (wm.SVR(epsilon=100, kernel="linear"), X, TARGETS["values"]),
    ],
)
def test_unusual_models_travel(model, rows, y, path):
    write_libsvm_model(model.fit(rows, y), path)
    assert_libsvm_agrees(model, path)
    assert_libsvm_agrees(read_libsvm_model(path, n_features=5), path)


@pytest.mark.parametrize("y", ["two", "many"])
@pytest.mark.parametrize(("offset", "max_iter"), [(1e7, -1), (0, 1)])
def test_linear_weights_leave_when_support_vectors_would_not_do(offset, max_iter, y, path):
    with warnings.catch_warnings(action="ignore"):
        model = wm.SVC(kernel="linear", max_iter=max_iter).fit(X + offset, TARGETS[y])
    write_libsvm_model(model, path)
    assert_libsvm_agrees(model, path, queries=QUERIES + offset)


@pytest.mark.parametrize(
    ("model", "y", "cause"),
    [
        (wm.SVC(), CLASSES.astype(str), "LabelEncoder"),
        (wm.SVC(), CLASSES * 2**31, "32-bit"),
        (wm.SVC(multi_class="ovr"), CLASSES, "multi_class='ovr'"),
        (wm.SVC(multi_class="tree"), CLASSES, "multi_class='tree'"),
        (wm.SVC(break_ties=True), CLASSES, "break_ties"),
        (wm.SVC(kernel=np.inner), CLASSES, "cannot call"),
        (wm.TwinSVC(), CLASSES, "TwinSVC"),
        (wm.SVC(), None, "not fitted"),
    ],
)
def test_what_libsvm_cannot_express_is_refused(model, y, cause, tmp_path):
    with pytest.raises((TypeError, ValueError), match=cause):
        write_libsvm_model(model if y is None else model.fit(X, y), tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_features_may_count_from_zero(path):
    model = wm.SVC().fit(X, CLASSES)
    write_libsvm_model(model, path, zero_based=True)
    assert_libsvm_agrees(model, path, first_index=0)
    assert_libsvm_agrees(read_libsvm_model(path), path, first_index=0)
    with pytest.raises(ValueError, match="zero_based=False"):
        read_libsvm_model(path, zero_based=False)


def read_text(text, path, **options):
    with open(path, "wb") as file:
        file.write(text.encode())
    return read_libsvm_model(path, **options)


def test_the_width_can_be_given(path):
    assert read_text(SAMPLE, path).n_features_in_ == 3
    assert read_text(SAMPLE, path, zero_based=True).n_features_in_ == 4
    assert sp.issparse(read_text(SAMPLE, path, n_features=10**9).support_vectors_)
    with pytest.raises(ValueError, match="uses 3 features, but n_features=2"):
        read_text(SAMPLE, path, n_features=2)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"),
        ("\n", " \n\n"),
        (" ", " \t"),
        ("svm_type", "\ufeffsvm_type"),
        ("0.5", "+5.0E-1"),
        ("label 1 -1", "label +1 -1.0"),
    ],
)
def test_other_spellings_give_the_same_model(old, new, path):
    score = read_text(SAMPLE.replace(old, new), path).decision_function([[0.5, 0, 2]])
    assert score == pytest.approx(1 - np.exp(-0.5 * 6.5) - 0.25)


def test_a_last_line_that_may_be_cut_is_reported(path):
    with pytest.warns(UserWarning, match="may be truncated"):
        read_text(SAMPLE[:-2], path)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (SAMPLE, "", "empty"),
        ("\n", "\r", "carriage return"),
        (SAMPLE, "+1 1:0.5\n", r"line 1 starts with '\+1'"),
        ("svm_type c_svc", "solver_type L2R_LR", "LIBLINEAR"),
        ("rbf", "laplace", "line 2 has kernel_type 'laplace'"),
        ("gamma 0.5\n", "", "no line 'gamma'"),
        ("gamma 0.5", "gamma 0,5", "line 3.*0,5"),
        ("gamma 0.5", "gamma -1", "gamma"),
        ("rho 0.25", "rho nan", "line 6.*finite"),
        ("rho 0.25", "rho 0.25\nrho 1", "line 7 starts with 'rho'"),
        ("nr_class 2", "nr_class 1", "line 4.*one label"),
        ("nr_class 2", "nr_class 2000000000", "line 6 has 1 values of rho"),
        ("label 1 -1", "label 1 1", "repeated"),
        ("label 1 -1", "label 1 0.5", "line 7.*integers"),
        ("nr_sv 1 1", "nr_sv 1 2", "adds up to 3"),
        ("nr_sv 1 1", "nr_sv 3 -1", "line 8"),
        ("nr_sv", "probA 1\nnr_sv", "no line 'probB'"),
        ("-1 2:1.5\n", "", "truncated"),
        ("-1 2:1.5", "2:1.5", "line 11 has '2:1.5', where coefficient 1"),
        ("2:1.5", "2:1,5", "line 11 has '2:1,5'"),
        ("2:1.5", "2:1e999", "line 11"),
        ("2:1.5", "99999999999:1", "line 11"),
        ("3:2", "1:2", "line 10.*above 1"),
        ("rbf", "precomputed", "0:row"),
    ],
)
def test_bad_files_name_the_cause(old, new, cause, path):
    with pytest.raises(ValueError, match=f"Cannot read.*{cause}"):
        read_text(SAMPLE.replace(old, new), path)
