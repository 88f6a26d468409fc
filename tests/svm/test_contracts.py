"""What every kernel machine promises about ending, accuracy, repeatability and progress."""

import itertools
import re

import numpy as np
import pytest
import scipy.sparse as sp
from helpers.machines import (
    CLASSIFIERS,
    MACHINES,
    assert_identical,
    blobs,
    gram_of,
    products_of,
    scores_of,
)
from reference.certificate import certify
from reference.kernels import kernel
from sklearn.exceptions import ConvergenceWarning

from widemargin import SVC, SVR, NuSVC, NuSVR, SequentialSVC

METHODS = ["predict", "decision_function", "predict_proba", "score_samples"]


def in_form(X, form):
    if form == "sparse":
        return sp.csr_array(np.where(np.abs(X) > 1.2, X, 0))
    if form == "precomputed":
        return kernel(X, X, gamma=0.1)
    return {"bytes": np.clip(20 * X + 100, 0, 255).astype("u1"), "f4": X.astype("f4")}.get(form, X)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("name", ["rbf", "linear"])
@pytest.mark.parametrize("limit", [{"max_iter": 0}, {"max_iter": 2}, {"max_time": 0}], ids=str)
def test_an_early_stop_gives_a_usable_model_and_says_how_far_it_got(machine, name, limit):
    X, y = blobs(300, 5, 2)
    with pytest.warns(ConvergenceWarning, match=f"Raise {next(iter(limit))}") as caught:
        model = machine(kernel=name, **limit).fit(X + 1, y)
    assert caught[0].filename == __file__
    stated = float(re.search(r"gap of (\S+) against", str(caught[0].message))[1])
    assert stated == pytest.approx(model.kkt_violation_[0], rel=0.01)
    assert stated > model.tol
    assert model.fit_status_ == 1
    assert np.isfinite(scores_of(model, X)).all()
    assert model.n_iter_ <= limit.get("max_iter", 1)
    if name == "rbf" and machine not in (NuSVC, NuSVR):
        found = certify(model, products_of(model, gram_of(model, X + 1, X + 1)), y)
        assert stated == pytest.approx(found.gap[0], rel=0.01)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("name", ["rbf", "linear"])
def test_a_tolerance_below_rounding_ends_with_a_warning(machine, name):
    X, y = blobs(150, 5, 2, spread=0.5)
    with pytest.warns(ConvergenceWarning, match="raise tol"):
        model = machine(kernel=name, tol=1e-300).fit(X + 1, y)
    assert model.kkt_violation_ < 1e-8


@pytest.mark.parametrize("machine", [SVC, SVR])
@pytest.mark.parametrize("options", [{}, {"gamma": 1e-3, "C": 1e4}, {"kernel": "poly"}], ids=str)
def test_float32_queries_are_scored_to_tol(simd, machine, options):
    X, y = blobs(200, 20, 2)
    model, queries = machine(**options).fit(X, y), blobs(500, 20, 2, seed=1)[0].astype("f4")
    expected = products_of(model, gram_of(model, queries, X))[:, 0] + model.intercept_
    found = scores_of(model, queries)
    assert found.dtype == np.float64
    assert (np.abs(found - expected) <= model.tol * np.maximum(np.abs(expected), 1)).all()


@pytest.mark.parametrize("dtype", ["f8", "f4"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_labels_beside_the_boundary_are_those_of_the_exact_scores(simd, dtype, n_classes):
    X, y = blobs(200, 20, n_classes)
    model = SVC(C=10, decision_function_shape="ovo").fit(X, y)

    def exact_labels(queries):
        scores = products_of(model, gram_of(model, queries, X)) + model.intercept_
        return (np.sign(scores) @ model.code_).argmax(axis=1)

    inside, outside = X[exact_labels(X) == 0][:30], X[exact_labels(X) == 1][:30]
    for _ in range(27):  # bisect to within float32's error of the boundary, but not float64's
        middle = (inside + outside) / 2
        within = (exact_labels(middle) == 0)[:, None]
        inside, outside = np.where(within, middle, inside), np.where(within, outside, middle)
    queries = np.vstack([inside, outside]).astype(dtype)
    np.testing.assert_array_equal(model.predict(queries), exact_labels(queries))


@pytest.mark.parametrize("machine", MACHINES)
def test_memory_mapped_input_gives_the_same_model_and_is_not_kept(machine, tmp_path):
    X, y = blobs(150)
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    model = machine().fit(mapped, y)
    assert_identical(model, machine().fit(X, y))
    assert type(model.support_vectors_) is np.ndarray
    assert not np.shares_memory(model.support_vectors_, mapped)


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize(
    ("form", "n_classes", "options"),
    [
        ("dense", 2, {}),
        ("dense", 4, {"cache_size": 1}),
        ("dense", 2, {"kernel": "linear"}),
        ("bytes", 3, {}),
        ("sparse", 2, {}),
    ],
)
def test_a_fit_does_not_depend_on_the_number_of_threads(machine, form, n_classes, options):
    X, y = blobs(1500, 64, n_classes, spread=0.7)
    X = in_form(X + 0.1, form)
    options = options | ({"probability": True, "random_state": 0} if machine is SVC else {})
    first, *others = (machine(n_jobs=n_jobs, **options).fit(X, y) for n_jobs in (1, 2, 5))
    for other in others:
        assert_identical(first, other)
        for name in filter(lambda name: hasattr(first, name), METHODS):
            np.testing.assert_array_equal(
                getattr(first, name)(X[:400]), getattr(other, name)(X[:400])
            )


def test_sweeps_do_not_depend_on_the_number_of_threads():
    X, y = blobs(1000, 30, 2)
    models = (SequentialSVC(learning_rate=0.5, tol=0.5, n_jobs=n).fit(X, y) for n in (1, 3))
    assert_identical(*models)


@pytest.mark.parametrize("form", ["dense", "f4", "bytes", "sparse", "precomputed"])
@pytest.mark.parametrize("name", ["rbf", "linear"])
def test_a_row_does_not_depend_on_its_batch(simd, form, name):
    X, y = blobs(130, 40, 9)
    X, name = in_form(X, form), form if form == "precomputed" else name
    models = [SVR(kernel=name).fit(X, y), SVC(kernel=name, probability=True).fit(X, y > 3)]
    for scheme in ("ovo", "ovr", "tree"):
        models.append(SVC(kernel=name, probability=True, multi_class=scheme).fit(X, y))
    if form == "bytes":  # some rows leave the grid that the support vectors lie on
        X = X + 0.5 * (np.arange(130) % 3 == 0)[:, None]
    for model, method in itertools.product(models, METHODS):
        if answer := getattr(model, method, None):
            whole = answer(X)
            for rows in ([0], [1], [129], [7, 3, 100], np.arange(129, 0, -2)):
                np.testing.assert_array_equal(answer(X[rows]), whole[rows])


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("name", ["rbf", "linear"])
def test_verbose_shows_progress_and_the_default_is_silent(machine, name, capfd):
    X, y = blobs(90, spread=0.5)
    quiet = machine(kernel=name).fit(X + 1, y)
    assert capfd.readouterr() == ("", "")
    assert_identical(machine(kernel=name, verbose=True).fit(X + 1, y), quiet)
    n_problems = 3 if machine in CLASSIFIERS else 1
    assert re.search(rf"{n_problems}/{n_problems} .*gap .*tol 1e-03", capfd.readouterr().err)
