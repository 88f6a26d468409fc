"""Memory is quadratic in the classes, and the structures that make it so are right."""

import pickle
import tracemalloc

import numpy as np
import pytest
import sklearn.svm
from helpers.machines import assert_certified
from helpers.strategies import seeds
from hypothesis import given
from hypothesis import strategies as st
from reference.probability import couple
from scipy.special import expit

import widemargin as wm
from widemargin._base import limits as _control
from widemargin._base.sides import Sides
from widemargin._core import runtime
from widemargin._core.multiclass import combine_pairs
from widemargin._core.terms import collect_terms
from widemargin._solvers.problems import Problems
from widemargin._svm import probability

pytestmark = pytest.mark.filterwarnings("ignore:The number of unique classes")


def few_rows_each(n_classes, n_rows=3):
    rng, y = np.random.default_rng(0), np.arange(n_classes).repeat(n_rows)
    return rng.normal(size=(n_classes, 12))[y] + 0.2 * rng.normal(size=(len(y), 12)), y


def cost(model, n_classes):
    """The peak bytes of a fit and a prediction, and the size of the pickle."""
    X, y = few_rows_each(n_classes)
    tracemalloc.start()
    assert model.fit(X, y).score(X[:30:3], y[:30:3]) > 0.7
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return np.array([peak, len(pickle.dumps(model))])


@pytest.mark.parametrize(
    ("model", "n_classes"),
    [
        (wm.SVC(), 200),
        (wm.SVC(kernel="linear"), 200),
        (wm.SVC(probability=True), 120),
        (wm.NuSVC(), 200),
        (wm.SequentialSVC(), 200),
        (wm.SVC(multi_class="ovr", C=10), 200),
        (wm.SVC(multi_class="tree", C=10), 200),
        (wm.TwinSVC(), 160),
        (wm.TwinSVC(kernel="rbf"), 40),
        (wm.PathSearchCV(wm.SVC(), {"C": [1, 10]}, cv=3), 120),
    ],
    ids=repr,
)
def test_twice_the_classes_take_about_four_times_the_memory(model, n_classes):
    half, whole = cost(model, n_classes // 2), cost(model, n_classes)
    assert (whole < 4.6 * half).all()


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_many_classes_give_the_model_of_scikit_learn(simd, kernel):
    X, y = few_rows_each(60)
    options = {"kernel": kernel, "tol": 1e-7, "decision_function_shape": "ovo"}
    ours, theirs = wm.SVC(**options).fit(X, y), sklearn.svm.SVC(**options).fit(X, y)
    queries = X[::2] + 0.3
    expected = theirs.decision_function(queries)
    np.testing.assert_allclose(ours.decision_function(queries), expected, atol=1e-5)
    np.testing.assert_array_equal(ours.predict(queries), theirs.predict(queries))
    assert ours.code_.shape == (1770, 60)
    assert_certified(ours, X, y)


def test_calibrating_in_parts_changes_little(monkeypatch):
    X, y = few_rows_each(12, 15)
    model = wm.SVC(probability=True, random_state=0)
    expected = model.fit(X, y).predict_proba(X)
    monkeypatch.setattr(probability, "_VARIABLES_AT_A_TIME", 1)
    monkeypatch.setattr(probability, "_LEAST_PROBLEMS", 7)
    np.testing.assert_allclose(model.fit(X, y).predict_proba(X), expected, atol=0.01)


@pytest.mark.parametrize(("n_classes", "route"), [(255, "factorised"), (256, "iterated")])
@pytest.mark.parametrize("sharpness", [0.0, 1.0, 30.0])
def test_coupling_many_classes(simd, n_classes, route, sharpness):
    rng, (first, second) = np.random.default_rng(0), np.triu_indices(n_classes, 1)
    merits = rng.normal(size=(3, n_classes))
    scores = sharpness * (merits[:, first] - merits[:, second] + rng.normal(size=len(first)))
    sigmoids = -np.ones(len(first)), np.zeros(len(first))
    with runtime.recording_routes() as taken:
        found = combine_pairs(scores, n_classes, 2, sigmoids)
    assert taken == {f"coupling/{route}"}
    np.testing.assert_allclose(found, [couple(expit(row), n_classes) for row in scores], atol=1e-11)
    np.testing.assert_array_equal(combine_pairs(scores[2:], n_classes, 1, sigmoids), found[2:])


def draw_table(rng):
    shape = rng.integers(1, 7, size=2)
    return (rng.integers(-1, 3, size=shape) * (rng.random(shape) < 0.6)).astype(np.int8)


@given(seeds)
def test_compressed_sides_act_as_their_dense_table(seed):
    table = draw_table(rng := np.random.default_rng(seed))
    sides, (rows, groups) = Sides.of(table), (rng.random(n) < 0.7 for n in table.shape)
    for found, expected in [
        (sides, table),
        (sides.only_entries(sides.signs > 0), np.maximum(table, 0)),
        (sides.blank_except(rows), table * rows[:, None]),
        (sides.only_rows(rows), table[rows]),
        (sides.only_groups(groups), table[:, groups]),
        (sides.between(1, len(table)), table[1:]),
        (sides.tiled(3), np.tile(table, (3, 1))),
    ]:
        np.testing.assert_array_equal(found.dense(), expected, strict=True)


@given(seeds, st.sampled_from([0.0, 0.3, 1.0]))
def test_terms_are_the_coefficients_that_are_not_zero(seed, share):
    table = draw_table(rng := np.random.default_rng(seed))
    sizes, sides = rng.integers(0, 5, size=table.shape[1]), Sides.of(table)
    taken = (table != 0).repeat(sizes, axis=1)
    by_row = rng.normal(size=taken.shape) * (rng.random(taken.shape) < share) * taken
    problems = Problems(np.arange(sizes.sum()), np.append(0, sizes.cumsum()), sides, None, None)
    places, counts, support, coef, dual = collect_terms(
        problems, by_row[taken], sides.rows().astype(np.int32), len(table)
    )
    np.testing.assert_array_equal(places, np.flatnonzero(by_row.any(axis=0)))
    np.testing.assert_array_equal(dual, by_row[:, places])
    np.testing.assert_array_equal(counts, np.count_nonzero(dual, axis=1))
    np.testing.assert_array_equal(support, dual.nonzero()[1])
    np.testing.assert_array_equal(coef, dual[dual != 0])


@pytest.mark.parametrize(
    ("model", "total"),
    [
        (wm.SVC(probability=True), 18),
        (wm.NuSVC(probability=True, kernel="linear", multi_class="tree"), 12),
        (wm.TwinSVC(kernel="rbf"), 6),
        (wm.MultiRankTwinSVC(matrix_shape=(3, 4)), 6),
    ],
    ids=repr,
)
def test_a_progress_bar_starts_with_its_final_total(model, total, monkeypatch):
    bars, make_bar = [], _control.progress_bar

    def recorded(*arguments):
        bars.append((make_bar(*arguments), arguments[0]))
        return bars[-1][0]

    monkeypatch.setattr(_control, "progress_bar", recorded)
    model.set_params(verbose=True).fit(*few_rows_each(3, 20))
    ((bar, first_total),) = bars
    assert first_total == bar.total == bar.n == total
