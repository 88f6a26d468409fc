"""Multi-class classification with two-class machines, and class weights.

A code (as in error-correcting output codes) has a row per machine and a column per class. An entry
is +1 if the machine should score the class positive, -1 if negative, and 0 if it is not trained on
the class. The schemes are one-vs-one ("ovo"), one-vs-rest ("ovr"), and a binary "tree" in which
each machine splits a set of classes in two.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, ClassVar, NamedTuple

import numpy as np
import scipy.sparse as sp

from .._checks.data import check_labels, check_weights
from .._checks.fields import Field
from .._checks.parameters import RULES
from .._checks.sparse import is_very_wide, only_columns, used_columns
from .._core.multiclass import combine_pairs
from .._typing import Array, Data, Floats, Indices, Matrix
from .config import thread_count
from .edits import FittedArray
from .estimator import Estimator
from .scores import Classifier
from .sides import Sides, sort_by_group

# The most rounds of k-means with k = 2. A few dozen class centroids need only a handful.
_CLUSTER_ROUNDS = 20
# Dense rows are converted to float64 in blocks of about this many values.
_BLOCK_VALUES = 1 << 20
# The one-vs-one code of up to this many classes is cached: building it would slow a small fit.
_FEW_CLASSES = 32
# A one-vs-one fit needs at least this much memory for each pair of classes.
_BYTES_PER_PAIR = 250


class Targets(NamedTuple):
    """Each sample's class number and weights."""

    labels: Indices
    sample_weight: Floats  # the number of copies that a row stands for
    weights: Floats  # sample weight times class weight, which multiplies C


def _weight_key(label: Any, class_weight: Mapping[Any, Any]) -> Any:
    """As in scikit-learn, the weight of a class such as "7" may be given under the number 7."""
    if isinstance(label, str) and label not in class_weight:
        with suppress(ValueError):
            return int(label)
    return label


def class_weights(class_weight: Any, classes: Array, totals: Floats) -> Floats:
    """Each class's weight, from the `class_weight` parameter and its total sample weight."""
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


def weigh_classes(model: Any, totals: Floats, allows_hard: bool = False) -> Array:
    """Set `class_weight_` from each class's total weight, and mark the classes that have weight."""
    model.class_weight_ = class_weights(model.class_weight, model.classes_, totals)
    if model.class_weight_.max() == np.inf and not allows_hard:
        raise ValueError(
            f"class_weight must be finite for {type(model).__name__}; got {model.class_weight}."
        )
    weighted = (totals > 0) & (model.class_weight_ > 0)
    if np.count_nonzero(weighted) < 2:
        raise ValueError(
            "Invalid input - all samples with positive weights belong to the same class, or "
            f"to none: sample_weight and class_weight leave {model.classes_[weighted]}."
        )
    return weighted


def group_rows(labels: Indices, n_groups: int, weights: Floats) -> tuple[Indices, Indices]:
    """The rows of nonzero weight sorted by label, and where each label's rows start among them."""
    rows = weights.nonzero()[0]
    order, group_start = sort_by_group(labels[rows], n_groups)
    return rows[order], group_start


def centroid_products(X: Matrix, shares: Any) -> Floats:
    """The Gram matrix of the class centroids ``shares @ X``, for flat rows or stacked matrices.

    Only the distances between centroids matter, so dense ones are centred to reduce rounding.
    """
    if sp.issparse(X):
        centroids = shares @ (only_columns(X, used_columns(X)) if is_very_wide(X) else X)
        return (centroids @ centroids.T).toarray()
    step = max(_BLOCK_VALUES // X[0].size, 1)
    blocks = (slice(start, start + step) for start in range(0, len(X), step))
    centroids = sum(shares[:, rows] @ X[rows].reshape(-1, X[0].size) for rows in blocks)
    centroids -= np.mean(centroids, axis=0)
    return centroids @ centroids.T


def _bisect(products: Floats) -> Array:
    """Split points in two by k-means, given their Gram matrix. True marks the first point's side.

    The two centres start at the pair of points that are farthest apart.
    """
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
    """The code of a tree, built breadth first by splitting the class centroids with `_bisect`."""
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


def _pair_code(n_classes: int) -> Sides:
    # With far too many classes, the fit's many small allocations could get the process killed. One
    # allocation of their total raises MemoryError instead. Its pages are never touched.
    np.empty(_BYTES_PER_PAIR * (n_classes * (n_classes - 1) // 2), dtype=np.uint8)
    pairs = np.column_stack(np.triu_indices(n_classes, 1)).astype(np.int32)
    signs = np.tile(np.array([-1, 1] if n_classes == 2 else [1, -1], dtype=np.int8), len(pairs))
    return Sides(2 * np.arange(len(pairs) + 1), pairs.ravel(), signs, n_classes)


_small_pair_code = cache(_pair_code)


def pair_code(n_classes: int) -> Sides:
    """The one-vs-one code, with scikit-learn's order of pairs and its signs."""
    return (_small_pair_code if n_classes <= _FEW_CLASSES else _pair_code)(n_classes)


def constant_scores(code: Sides, weighted: Array) -> tuple[Array, Floats]:
    """A mask of the machines that cannot be trained, and the constant scores that they give.

    `weighted` marks the classes that have weight. A machine with none of them on one side always
    scores +1 or -1 for its other side, and one with none on either side scores 0.
    """
    if weighted.all():
        return np.zeros(len(code), dtype=bool), np.zeros(len(code))
    signs = code.signs * weighted[code.groups]
    positive, negative = (np.diff(code.running_totals(signs == sign)) > 0 for sign in (1, -1))
    return ~(positive & negative), positive.astype(np.float64) - negative


def trained_code(code: Sides, weighted: Array) -> tuple[Array, Sides]:
    """A mask of the trained machines, and the code of those alone over the weighted classes."""
    trained = ~constant_scores(code, weighted)[0]
    return trained, code.only_rows(trained).only_groups(weighted)


def along_paths(
    reduction: np.ufunc, code: Sides, turn: Callable[[Floats], Floats], scores: Floats
) -> Floats:
    """For each class, reduce ``turn(sign * score)`` over the tree's machines from root to leaf.

    The sign is the class's entry in the code, so the product is positive if the machine favours the
    class.
    """
    by_class = code.groups.argsort(kind="stable")
    turns = turn(scores.take(code.rows()[by_class], axis=1) * code.signs[by_class])
    starts = code.groups[by_class].searchsorted(np.arange(code.n_groups))
    return reduction.reduceat(turns, starts, axis=1)


def class_scores(
    scheme: str, code: Sides, scores: Floats, weighted: Array, n_threads: int
) -> Floats:
    """A score per class from a score per machine, for three classes or more.

    One-vs-one counts votes, with scikit-learn's fractional tie-break. In a tree, a class gets the
    minimum of sign * score over the machines from the root to its leaf. A class without weight
    scores 1 less than the lowest of the others.
    """
    if not weighted.all():
        trained, code = trained_code(code, weighted)
        among = np.ones(code.n_groups, dtype=bool)
        live = class_scores(scheme, code, scores[:, trained], among, n_threads)
        result = np.repeat(live.min(axis=1, keepdims=True) - 1, len(weighted), axis=1)
        result[:, weighted] = live
        return result
    if scheme == "ovo":
        return combine_pairs(scores, len(weighted), n_threads)
    return scores if scheme == "ovr" else along_paths(np.minimum, code, np.asarray, scores)


class MarginClassifier(Classifier, Estimator):
    """A classifier made of two-class machines.

    A subclass's fit calls `_fit_targets` and `_fit_code`, and then trains a machine for each row of
    `_code`, except those that `constant_scores` marks. To evaluate the machines, it implements
    `_map_scores`.
    """

    _derived: ClassVar[tuple[str, ...]] = ("_code",)
    _stored: ClassVar[Mapping[str, Field]] = {
        "classes_": Field("label", ("classes",)),
        "class_weight_": Field("float", ("classes",)),
        "_tree": Field("int", (None, "classes"), optional=True),  # other codes are rebuilt
        "_scheme": Field(RULES["multi_class"]),
        "_weighted": Field("bool", ("classes",)),
    }

    n_jobs: int | None
    multi_class: str
    class_weight: Any
    class_weight_: Floats
    _tree: Array | None
    _is_multilabel = False  # if so, the classes are the columns of y, and the scheme is "ovr"

    def _allows_hard_classes(self) -> bool:
        """Whether a class may have infinite weight, and so a hard margin."""
        return False

    def _fit_targets(self, y: Data, sample_weight: Data, n_samples: int) -> Targets:
        """Check the labels and weights, and set `classes_`, `class_weight_` and `_weighted`."""
        self.classes_, labels = check_labels(y, n_samples)
        sample_weight = check_weights(sample_weight, n_samples)
        totals = np.bincount(labels, sample_weight).astype(np.float64)
        self._weighted = weigh_classes(self, totals, self._allows_hard_classes())
        factors = np.where(sample_weight > 0, self.class_weight_[labels], 0)
        return Targets(labels, sample_weight, sample_weight * factors)

    def _fit_code(
        self,
        X: Matrix,
        targets: Targets,
        products: Callable[[Matrix, Any], Floats] = centroid_products,
    ) -> None:
        """Choose the code. Only a tree needs `X`: `products` gives its centroids' Gram matrix."""
        self._scheme = "ovo" if len(self.classes_) == 2 else self.multi_class
        self._tree = None
        if self._scheme == "tree":
            labels, weights = targets.labels, targets.sample_weight
            totals = np.bincount(labels, weights)[labels]
            shares = np.divide(weights, totals, out=np.zeros(len(labels)), where=totals > 0)
            members = sp.csc_array((shares, labels, np.arange(len(labels) + 1)))
            self._tree = _tree_code(products(X, members))
        self._build_code()

    def _build_code(self) -> None:
        n_classes = len(self._weighted)
        if self._scheme == "ovo":
            self._code = pair_code(n_classes)
        else:
            each_against_rest = 2 * np.eye(n_classes, dtype=np.int8) - 1
            self._code = Sides.of(each_against_rest if self._tree is None else self._tree)

    def _check_state(self) -> None:
        if np.count_nonzero(self._weighted) < 2:
            raise ValueError("fewer than two classes have weight")
        tree = self.__dict__.setdefault("_tree", None)
        if (self._scheme == "tree") != (tree is not None) or not (tree is None or _is_tree(tree)):
            raise ValueError("its tree does not suit its classes")
        if len(self.classes_) == 2 and self._scheme != "ovo" and not self._is_multilabel:
            raise ValueError("two classes need one machine")
        self._build_code()

    @classmethod
    def _migrate(cls, state: dict[str, Any], version: int) -> None:
        super()._migrate(state, version)
        if version == 1 and "code_" in state:
            code = state.pop("code_")
            state["_tree"] = code if state.get("_scheme") == "tree" else None

    def __dir__(self) -> list[str]:
        """Leave out the arrays that are built when read, if they grow with the number of classes.

        scikit-learn's HTML display reads every name in ``dir(model)``. With a thousand classes,
        `code_` alone would take half a gigabyte.
        """
        many = np.size(self.__dict__.get("classes_", ())) > 2

        def is_built_when_read(name: str) -> bool:
            attribute = getattr(type(self), name, None)
            if isinstance(attribute, property):
                is_ours = getattr(attribute.fget, "__module__", "").startswith("widemargin.")
                return many and is_ours and name.endswith("_") and not name.startswith("_")
            return isinstance(attribute, FittedArray) and name not in self.__dict__

        # Like scikit-learn's `__dir__`, this drops the methods that the parameters rule out.
        names = object.__dir__(self)
        return [name for name in names if not is_built_when_read(name) and hasattr(self, name)]

    @property
    def code_(self) -> Array:
        """The sign that each machine gives each class, or 0. It is built when it is read."""
        self._check_fitted()
        return self._code.dense()

    def _map_scores(self, X: Data, finish: Callable[[Floats], Array]) -> Array:
        """Validate `X`, and apply `finish` to its (n_samples, n_machines) scores, in blocks."""
        raise NotImplementedError

    def _class_scores(self, scores: Floats) -> Floats:
        if len(self.classes_) == 2:
            return scores[:, 0]
        n_threads = thread_count(self.n_jobs)
        return class_scores(self._scheme, self._code, scores, self._weighted, n_threads)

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
