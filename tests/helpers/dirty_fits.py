"""Random fits of the kernel machines on dirty data, each checked in extended precision.

A seed names a case. The hypothesis tests run a few cases, and campaign.py runs thousands.
"""

import re
import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from reference.certificate import certify, machine_coefficients
from reference.kernels import (
    has_extreme_row,
    in_domain,
    kernel,
    one_vs_one_winners,
    rounding,
    scale_gamma,
)
from reference.linear_certificate import certify_linear
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.exceptions import ConvergenceWarning

from helpers.dirty import KINDS, soiled
from helpers.machines import MACHINES, blobs, gap_tolerance

N_QUERIES = 40
# The kernels that LIBSVM lacks. A case has one of them only if it is asked for.
FURTHER_KERNELS = ("laplacian", "chi2", "cosine", "tanimoto")


def pick(rng, *options):
    return options[rng.integers(len(options))]


def draw_model(rng):
    model = pick(rng, *MACHINES)()
    wanted = {
        "kernel": pick(rng, "rbf", "rbf", "rbf", "poly", "poly", "sigmoid", "linear"),
        "gamma": pick(rng, "scale", "auto", "auto", 1e-3, 1.0),
        "degree": pick(rng, 1, 2, 3, 3, 7),
        "coef0": pick(rng, 0.0, 0.0, 1.0),
        "C": pick(rng, 0.01, 1.0, 1.0, 30.0, 1e4),
        "nu": pick(rng, 0.3, 0.6),
        "tol": pick(rng, 1e-3, 1e-3, 1e-3, 1e-6),
        "cache_size": pick(rng, 1024, 1024, 0.05),
        "decision_function_shape": "ovo",
        "max_iter": 30_000,  # a limit in steps, unlike one in seconds, repeats
    }
    return model.set_params(**{name: wanted[name] for name in wanted.keys() & vars(model).keys()})


def draw_table(rng, n_rows, n_classes):
    """Training rows and queries, with the same dirt unless the queries alone have some."""
    layout = pick(rng, "dense", "dense", "sparse")
    width = pick(rng, 24, 60) if layout == "sparse" else pick(rng, 2, 5, 12, 20, 110)
    X, labels = blobs(n_rows + N_QUERIES, width, n_classes, rng.integers(2**32))
    kinds = rng.choice(KINDS, pick(rng, 0, 1, 1, 1, 2, 2), replace=False).tolist()
    dtype = pick(rng, np.float64, np.float32)
    if layout == "sparse":
        X *= rng.random(X.shape) < 0.15
    dirty = soiled(rng, X, kinds, dtype)
    if layout == "sparse":  # dirt that touches every cell leaves the zeros alone, but for a column
        keep = (X != 0) | (np.arange(width) == np.abs(dirty).min(axis=0).argmax())
        dirty *= keep if (dirty != 0).mean() > 0.3 else True
    rows, queries = dirty[:n_rows], dirty[n_rows:]
    if rng.random() < 0.3:
        queries = soiled(rng, queries, [pick(rng, "fill value", "missing code")], dtype)
    queries[:8] = rows[:8]
    container = sp.csr_array if layout == "sparse" else np.asarray
    return container(rows), container(queries), X[:n_rows], labels[:n_rows], kinds


@dataclass
class Case:
    """An unfitted model and its data. The reference values serve every instruction set."""

    model: object
    X: object
    y: np.ndarray
    weights: np.ndarray | None
    queries: object
    kinds: list

    @classmethod
    def of_seed(cls, seed, name=None):
        rng = np.random.default_rng(seed)
        model, n_rows = draw_model(rng), pick(rng, 40, 150, 260, 260, 420)
        model.kernel = name or model.kernel
        X, queries, clean, y, kinds = draw_table(rng, n_rows, pick(rng, 2, 2, 3))
        X, queries = in_domain(model.kernel, X), in_domain(model.kernel, queries)
        if is_regressor(model):
            y = clean[:, 0] + clean[:, 1] + 0.3 * rng.normal(size=n_rows)
            if rng.random() < 0.3:
                y = soiled(rng, y[:, None], [kind := pick(rng, *KINDS)], np.float32)[:, 0]
                y, kinds = y.astype(np.float64), [*kinds, f"{kind} in y"]
        weights = rng.integers(0, 4, n_rows) if rng.random() < 0.2 else None
        return cls(model, X, y, weights, queries, kinds)

    def __str__(self):
        layout = "sparse" if sp.issparse(self.X) else "dense"
        return f"{self.model} on {layout} {self.X.dtype} {self.X.shape} with {self.kinds}"

    @cached_property
    def kernel(self):
        model, gamma = self.model, self.model.gamma
        if gamma == "scale":
            gamma = scale_gamma(self.X, self.weights, model.kernel)
        elif gamma == "auto":
            gamma = 1 / self.X.shape[1]
        return model.kernel, gamma, model.degree, model.coef0

    def values(self, rows, gamma):
        """The reference kernel of "X" or "queries" against the training rows."""
        known = vars(self).setdefault("_values", {})
        if (rows, gamma) not in known:
            name, _, *rest = self.kernel
            known[rows, gamma] = kernel(
                getattr(self, rows), self.X, name, gamma, *rest, np.longdouble
            )
        return known[rows, gamma]

    def may_overflow(self):
        """Whether the squares of the data, or of the kernel's values, leave float64's range."""
        if self.model.kernel == "tanimoto":
            return has_extreme_row(self.X, self.queries)
        largest = float(abs(self.X).max())
        if largest < 1e-150 or max(largest, float(abs(self.queries).max())) > 1e150:
            return True
        values = (self.values(rows, self.kernel[1]) for rows in ("X", "queries"))
        return max(np.abs(each).max() for each in values) > 1e140

    def run(self):
        """Fit, check everything that is promised, and say how the fit ended."""
        model = clone(self.model)
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                model.fit(self.X, self.y, self.weights)
            caught = [each for each in caught if "every target within" not in str(each.message)]
            assert [each.category for each in caught] == [ConvergenceWarning] * model.fit_status_
            if model.kernel != "linear":
                np.testing.assert_allclose(model._gamma, self.kernel[1], rtol=1e-9)
            if not model.fit_status_:
                self._check_certificate(model)
            self._check_scores(model)
        except ValueError as error:
            if "nu is infeasible" in str(error):
                return "refused"
            if not re.search("overflow|underflow", str(error)) or not self.may_overflow():
                raise
            return "overflow"
        return "warned" if model.fit_status_ else "certified"

    def _check_certificate(self, model):
        tol = gap_tolerance(model, self.y, self.weights)
        if model.kernel == "linear":
            found = certify_linear(model, self.X, self.y, self.weights)
            assert found.holds(tol), f"the linear certificate fails: {found}"
            return
        products = self.values("X", model._gamma)[:, model.support_] @ machine_coefficients(model).T
        found = certify(model, products, self.y, self.weights)
        assert found.gap.max() <= 1.1 * tol, f"the gap is {found.gap.max() / tol:.3g} x tol"
        assert found.intercept_error.max() <= 0.1 * tol, "the intercept lies outside the gap"

    def _exact_scores(self, model):
        """The queries' scores, and how far float64 may round them."""
        if model.kernel == "linear":
            coef = np.eye(len(model.intercept_))
            values = kernel(self.queries, model.coef_, "linear", dtype=np.longdouble)
            errors = rounding(self.queries, model.coef_, "linear")
        else:
            coef, vectors = machine_coefficients(model).T, self.X[model.support_]
            values = self.values("queries", model._gamma)[:, model.support_]
            errors = rounding(self.queries, vectors, model.kernel, model._gamma, *self.kernel[2:])
        allowed = (errors + 1e-14 * np.abs(values)) @ np.abs(coef) + 1e-15 * np.abs(
            model.intercept_
        )
        return values @ coef + model.intercept_, allowed

    def _check_scores(self, model):
        exact, allowed = self._exact_scores(model)
        score = getattr(model, "decision_function", model.predict)
        found = score(self.queries.astype(np.float64)).reshape(exact.shape)
        assert (np.abs(found - exact) <= allowed).all(), "a float64 score is beyond its rounding"
        if self.queries.dtype == np.float32:
            error = np.abs(score(self.queries).reshape(exact.shape) - exact)
            limit = np.maximum(model.tol * np.maximum(np.abs(exact), 1), allowed)
            assert (error <= limit).all(), "a float32 score is beyond tol"
        if not is_regressor(model):
            clear = (np.abs(exact) > allowed).all(axis=1)
            classes = model.classes_ if is_classifier(model) else np.array([-1, 1])
            expected = classes[one_vs_one_winners(exact, len(classes))]
            assert (model.predict(self.queries) == expected)[clear].all(), "a label is wrong"
