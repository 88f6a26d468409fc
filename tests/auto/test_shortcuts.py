"""The quick ways through the pipeline's steps agree with the steps' own methods."""

import numpy as np
import pytest
from helpers.dirty import KINDS, soiled
from helpers.strategies import seeds
from hypothesis import given
from hypothesis import strategies as st
from reference.ranks import ranks
from sklearn.base import clone
from sklearn.impute import SimpleImputer
from sklearn.preprocessing import QuantileTransformer, StandardScaler

from widemargin._auto import shortcuts
from widemargin._core.ranks import replace_by_ranks

STEPS = [
    SimpleImputer(add_indicator=True, keep_empty_features=True),
    StandardScaler(),
    QuantileTransformer(n_quantiles=17, subsample=50, random_state=0),
]


@given(
    seeds,
    st.sampled_from([1, 2, 511, 512, 513]),
    st.integers(1, 17),
    st.integers(2, 40),
    st.sets(st.sampled_from(KINDS), max_size=2),
    st.sampled_from("CF"),
)
def test_ranks_match_the_reference(seed, n_rows, width, n_quantiles, kinds, order):
    random = np.random.default_rng(seed)
    X = random.normal(size=(n_rows + n_quantiles, width))
    X[:, ::2] = X[:, ::2].round()  # so that values equal runs of quantiles
    X = soiled(random, X, sorted(kinds))
    quantiles, levels = np.sort(X[n_rows:], axis=0), np.linspace(0, 1, n_quantiles)
    found = X.copy(order)
    replace_by_ranks(found, quantiles, levels)
    np.testing.assert_allclose(found, ranks(X, quantiles, levels), rtol=0, atol=1e-15)


@pytest.mark.parametrize("step", STEPS, ids=lambda step: type(step).__name__)
@pytest.mark.parametrize("dtype", ["f8", "f4", "f2", "g", ">f8", "u1", "i8", "?"])
@pytest.mark.parametrize("n_rows", [17, 80])
@pytest.mark.parametrize("has_gaps", [False, True])
def test_a_step_is_fitted_and_applied_as_by_its_own_methods(step, dtype, n_rows, has_gaps):
    random = np.random.default_rng(0)
    X = random.lognormal(size=(2 * n_rows, 4)) * (random.random((2 * n_rows, 4)) < [1, 1, 0.3, 0])
    X = X.astype(dtype)
    if has_gaps and X.dtype.kind == "f":
        X[3, 0] = np.nan
    before, ours, theirs = X.copy(), clone(step), clone(step)
    theirs.fit(X[:n_rows])
    if isinstance(step, QuantileTransformer) and shortcuts._is_plain(X[:n_rows]):
        # Releases of scikit-learn differ in how they estimate quantiles, so NumPy's are the oracle.
        sample = X[np.random.RandomState(0).permutation(n_rows)[: step.subsample]]
        theirs.quantiles_ = np.quantile(sample.astype(np.float64), theirs.references_, axis=0)
    pairs = [
        (shortcuts.fit_transform(ours, X[:n_rows], None), theirs.transform(X[:n_rows])),
        (shortcuts.transform(ours, X[n_rows:]), theirs.transform(X[n_rows:])),
        (ours.transform(X[n_rows:]), theirs.transform(X[n_rows:])),
    ]
    for found, expected in pairs:
        np.testing.assert_allclose(found, expected, atol=1e-6 if dtype == "f4" else 1e-14)
        assert found.dtype == expected.dtype
    assert vars(ours).keys() == vars(theirs).keys()
    np.testing.assert_array_equal(X, before)


@pytest.mark.parametrize(
    "step",
    [
        SimpleImputer(missing_values=0, keep_empty_features=True),
        StandardScaler(with_mean=False),
        QuantileTransformer(n_quantiles=5, output_distribution="normal"),
        QuantileTransformer(n_quantiles=1),
    ],
)
def test_a_step_with_other_settings_uses_its_own_method(step):
    X = np.random.default_rng(0).poisson(1, size=(30, 3)).astype(float)
    np.testing.assert_array_equal(shortcuts.transform(step.fit(X), X), step.transform(X))


def test_rows_of_another_width_are_refused():
    step = StandardScaler().fit(np.eye(3))
    with pytest.raises(ValueError, match="expecting 3"):
        shortcuts.transform(step, np.ones((2, 1)))
