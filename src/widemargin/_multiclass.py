"""Many classes from two-class machines, and class weights, for every margin classifier.

A code has a row per machine and a column per class: +1 where the machine should score the class
positive, -1 where negative, and 0 where it never sees the class.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, ClassVar, NamedTuple

import numpy as np
import scipy.sparse as sp
from sklearn.base import ClassifierMixin

from ._base import Estimator
from ._config import thread_count
from ._core.pairwise import combine_pairs
from ._fields import Field
from ._parameters import RULES
from ._typing import Array, Data, Floats, Indices, Matrix
from ._validation import check_labels, check_weights

# Two-means on a few dozen centroids settles in a handful of rounds.
_CLUSTER_ROUNDS = 20
# Dense rows are widened to float64 in blocks of about this many values.
_BLOCK_VALUES = 1 << 20


class Targets(NamedTuple):
    """Each sample's class number and weights."""

    labels: Indices
    sample_weight: Floats  # the copies that a row stands for
    weights: Floats  # times its class's weight: what multiplies C


def _weight_key(label: Any, class_weight: Mapping[Any, Any]) -> Any:
    """As in scikit-learn, the weight of a class such as "7" may be given under the number 7."""
    if isinstance(label, str) and label not in class_weight:
        with suppress(ValueError):
            return int(label)
    return label


def class_weights(class_weight: Any, classes: Array, totals: Floats) -> Floats:
    """Each class's factor, given the total sample weight of each."""
    if class_weight is None:
        return np.ones(len(classes))
    if not isinstance(class_weight, Mapping):
        share = totals.sum() / np.count_nonzero(totals)
        return np.divide(share, totals, out=np.zeros(len(classes)), where=totals > 0)
    labels = classes.tolist()
    keys = [_weight_key(label, class_weight) for label in labels]
    unknown = [key for key in class_weight if key not in keys]
    if unknown and not all(key in class_weight for key in keys):
        raise ValueError(f"class_weight names {unknown}, which are not among the classes {labels}.")
    try:
        factors = np.fromiter((class_weight.get(key, 1.0) for key in keys), np.float64, len(keys))
    except (TypeError, ValueError) as error:
        raise ValueError(f"class_weight must give each class one number: {error}") from None
    if not factors.min() >= 0:
        raise ValueError(f"class_weight must not be negative or missing; got {class_weight}.")
    return factors


def centroid_products(X: Matrix, shares: Any) -> Floats:
    """Inner products of the class centroids ``shares @ X``, for flat rows or stacked matrices."""
    if sp.issparse(X):
        centroids = shares @ X
        return (centroids @ centroids.T).toarray()
    step = max(_BLOCK_VALUES // X[0].size, 1)
    blocks = (slice(start, start + step) for start in range(0, len(X), step))
    centroids = sum(shares[:, rows] @ X[rows].reshape(-1, X[0].size) for rows in blocks)
    centroids -= np.mean(centroids, axis=0)
    return centroids @ centroids.T


def _bisect(products: Floats) -> Array:
    """Two-means on points given by their inner products, started from the farthest pair."""
    norms = products.diagonal()
    distances = norms[:, None] + norms - 2 * products
    first, second = np.unravel_index(np.triu(distances).argmax(), distances.shape)
    side = np.arange(len(norms)) == first
    nearer = distances[first] <= distances[second]
    for _ in range(_CLUSTER_ROUNDS):
        if nearer.all() or not nearer.any():
            break
        side = nearer
        one, other = (
            products[np.ix_(part, part)].mean() - 2 * products[part].mean(axis=0)
            for part in (side, ~side)
        )
        nearer = one <= other
    return side == side[0]


def _tree_code(products: Floats) -> Array:
    n_classes = len(products)
    code = np.zeros((n_classes - 1, n_classes), dtype=np.int8)
    pending = [np.arange(n_classes)]
    for machine in code:
        members = pending.pop(0)
        side = _bisect(products[np.ix_(members, members)])
        machine[members] = np.where(side, 1, -1)
        pending += [part for part in (members[side], members[~side]) if len(part) > 1]
    return code


def _is_tree(code: Array) -> bool:
    """Whether each machine splits in two a set of classes that earlier ones left together."""
    pending = {frozenset(range(code.shape[1]))}
    for machine in code:
        sides = {frozenset(np.flatnonzero(machine == sign).tolist()) for sign in (1, -1)}
        members = frozenset(np.flatnonzero(machine).tolist())
        if members not in pending or not all(sides) or sum(map(len, sides)) != len(members):
            return False
        pending = (pending - {members}) | sides
    return len(pending) == code.shape[1]


def pair_code(n_classes: int) -> Array:
    """One-vs-one in scikit-learn's order and signs."""
    if n_classes == 2:
        return np.array([[-1, 1]], dtype=np.int8)
    code = np.zeros((n_classes * (n_classes - 1) // 2, n_classes), dtype=np.int8)
    numbers, machines = np.arange(n_classes), np.arange(len(code))
    first, second = (numbers[:, None] < numbers).nonzero()
    code[machines, first], code[machines, second] = 1, -1
    return code


def constant_scores(code: Array, weighted: Array) -> tuple[Array, Floats]:
    """Which machines have a side with no weight, and so cannot be trained, and their scores."""
    if weighted.all():
        return np.zeros(len(code), dtype=bool), np.zeros(len(code))
    positive, negative = (code > 0) @ weighted, (code < 0) @ weighted
    return ~(positive & negative), positive.astype(np.float64) - negative


def along_paths(
    reduction: np.ufunc, code: Array, turn: Callable[[Floats], Floats], scores: Floats
) -> Floats:
    """For each class of a tree, reduce `turn` of the signed scores of the machines above it."""
    classes, machines = code.T.nonzero()
    turns = turn(scores.take(machines, axis=1) * code[machines, classes])
    return reduction.reduceat(turns, classes.searchsorted(np.arange(code.shape[1])), axis=1)


def class_scores(
    scheme: str, code: Array, scores: Floats, weighted: Array, n_threads: int
) -> Floats:
    """A score per class from a score per machine, for three classes or more."""
    if not weighted.all():
        trained = ~constant_scores(code, weighted)[0]
        among = np.ones(np.count_nonzero(weighted), dtype=bool)
        live = class_scores(
            scheme, code[trained][:, weighted], scores[:, trained], among, n_threads
        )
        result = np.repeat(live.min(axis=1, keepdims=True) - 1, len(weighted), axis=1)
        result[:, weighted] = live
        return result
    if scheme == "ovo":
        return combine_pairs(scores, len(weighted), n_threads)
    return scores if scheme == "ovr" else along_paths(np.minimum, code, np.asarray, scores)


class MarginClassifier(ClassifierMixin, Estimator):
    """A classifier made of two-class machines.

    A subclass calls `_fit_targets` and `_fit_code`, trains a machine per row of `code_`, and gives
    their scores in `_machine_scores`. Machines named by `constant_scores` are not trained.
    """

    _stored: ClassVar[Mapping[str, Field]] = {
        "classes_": Field("label", ("classes",)),
        "class_weight_": Field("float", ("classes",)),
        "code_": Field("int", ("machines", "classes")),
        "_scheme": Field(RULES["multi_class"]),
        "_weighted": Field("bool", ("classes",)),
    }

    n_jobs: int | None
    multi_class: str
    class_weight: Any

    def _allows_hard_classes(self) -> bool:
        """Whether a class may have infinite weight, and so a hard margin."""
        return False

    def _fit_targets(self, y: Data, sample_weight: Data, n_samples: int) -> Targets:
        """Set `classes_` and `class_weight_`."""
        self.classes_, labels = check_labels(y, n_samples)
        sample_weight = check_weights(sample_weight, n_samples)
        totals = np.bincount(labels, sample_weight).astype(np.float64)
        self.class_weight_ = class_weights(self.class_weight, self.classes_, totals)
        if self.class_weight_.max() == np.inf and not self._allows_hard_classes():
            raise ValueError(
                f"class_weight must be finite for {type(self).__name__}; got {self.class_weight}."
            )
        self._weighted = (totals > 0) & (self.class_weight_ > 0)
        if np.count_nonzero(self._weighted) < 2:
            raise ValueError(
                "Invalid input - all samples with positive weights belong to the same class, or "
                f"to none: sample_weight and class_weight leave {self.classes_[self._weighted]}."
            )
        factors = np.where(sample_weight > 0, self.class_weight_[labels], 0)
        return Targets(labels, sample_weight, sample_weight * factors)

    def _fit_code(
        self,
        X: Matrix,
        targets: Targets,
        products: Callable[[Matrix, Any], Floats] = centroid_products,
    ) -> None:
        """Set `code_`. Only the tree looks at `X`, through `products`."""
        n_classes = len(self.classes_)
        self._scheme = "ovo" if n_classes == 2 else self.multi_class
        if self._scheme == "ovo":
            self.code_ = pair_code(n_classes)
        elif self._scheme == "ovr":
            self.code_ = 2 * np.eye(n_classes, dtype=np.int8) - 1
        else:
            labels, weights = targets.labels, targets.sample_weight
            totals = np.bincount(labels, weights)[labels]
            shares = np.divide(weights, totals, out=np.zeros(len(labels)), where=totals > 0)
            members = sp.csc_array((shares, labels, np.arange(len(labels) + 1)))
            self.code_ = _tree_code(products(X, members))

    def _check_code(self, n_machines: int) -> None:
        """Raise `ValueError` unless a stored `code_` suits its scheme, classes and machines."""
        code, n_classes = self.code_, len(self.classes_)
        if np.count_nonzero(self._weighted) < 2:
            raise ValueError("fewer than two classes have weight")
        if self._scheme == "ovo" or n_classes == 2:
            n_pairs = n_classes * (n_classes - 1) // 2
            suits = len(code) == n_pairs and np.array_equal(code, pair_code(n_classes))
        elif self._scheme == "ovr":
            suits = np.array_equal(code, 2 * np.eye(n_classes, dtype=np.int8) - 1)
        else:
            suits = _is_tree(code)
        if not suits or len(code) != n_machines:
            raise ValueError("code_ does not suit the classes and machines")

    def _machine_scores(self, X: Data) -> Floats:
        """Validate `X` and return (n_samples, n_machines) scores."""
        raise NotImplementedError

    def _map_scores(self, X: Data, finish: Callable[[Floats], Array]) -> Array:
        """``finish(self._machine_scores(X))``, which a subclass may take in blocks of rows."""
        return finish(self._machine_scores(X))

    def _class_scores(self, scores: Floats) -> Floats:
        if len(self.classes_) == 2:
            return scores[:, 0]
        n_threads = thread_count(self.n_jobs)
        return class_scores(self._scheme, self.code_, scores, self._weighted, n_threads)

    def _top_classes(self, scores: Floats) -> Array:
        scores = self._class_scores(scores)
        return scores > 0 if scores.ndim == 1 else scores.argmax(axis=1)

    def decision_function(self, X: Data) -> Floats:
        """Scores of shape (n_samples, n_classes), or (n_samples,) for two classes.

        With two classes a positive score stands for ``classes_[1]``.
        """
        self._check_fitted()
        return self._map_scores(X, self._class_scores)

    def predict(self, X: Data) -> Array:
        """The class with the highest score, for each sample."""
        self._check_fitted()
        return self.classes_.take(self._map_scores(X, self._top_classes))
