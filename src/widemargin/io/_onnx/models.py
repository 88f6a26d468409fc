"""The graph of each kind of fitted model, from its flat rows to its outputs."""

from typing import Any

import numpy as np
from sklearn.base import is_regressor

from ..._base.classes import MarginClassifier, trained_code
from ..._base.columns import ColumnClassifier
from ..._linear.model import LinearModel
from ..._planes.base import TwinClassifier
from ..._reduced.machine import ReducedMachine
from ..._svd.subspace import SubspaceClassifier
from ..._svm.machine import KernelMachine
from ..._svm.nu import OneClassSVM
from ..._svm.svc import KernelClassifier
from ..._typing import Array
from . import classes
from .graph import Value, in_blocks, op, redone
from .kernels import Slack, expansion_scores, linear_scores, require_room

# |x|^2 - |Bx|^2 is used for a squared distance if it is at least this share of |x|^2.
_LEAST_RESIDUAL_SHARE = 1e-6
_BLOCK_VALUES = 1 << 17
# A float32 score's sign is trusted only if the score is this many times its error away from zero.
_SIGN_SAFETY = 4
# With this many vectors, a classifier tries float32 for float64 input too, as its `predict` does.
_MANY_VECTORS = 1000

# The outputs by name: "label" with "probabilities" or "scores", or for a regressor "variable".
Outputs = dict[str, Value]


def label_array(model: Any) -> Array:
    """The labels in one of the two types that ONNX classifiers give: int64 or text."""
    labels = model.classes_.tolist()
    if all(isinstance(label, str) for label in labels):
        return np.array(labels, dtype=object)
    if model.classes_.dtype.kind not in "mM" and all(
        isinstance(label, (int, float)) and label == int(label) and abs(label) < 2**63
        for label in labels
    ):
        return np.array(labels, dtype=np.int64)
    raise TypeError(f"its labels, such as {labels[-1]!r}, are neither text nor 64-bit integers")


def is_multilabel(model: Any) -> bool:
    return bool(getattr(model, "_is_multilabel", False))


def has_probabilities(model: Any) -> bool:
    return hasattr(model, "predict_proba") and len(getattr(model, "probA_", ())) > 0


def scores_pairs(model: Any) -> bool:
    """Whether `decision_function` has a column for each pair of classes."""
    return getattr(model, "decision_function_shape", "") == "ovo" and model._in_pair_layout()


def _votes_decide(model: Any) -> bool:
    return isinstance(model, KernelClassifier) and model._in_pair_layout() and not model.break_ties


def _slack(model: Any, is_float32: bool) -> Slack | None:
    """When a row's float32 scores are good enough, or None if they are not to be tried."""

    def of_values(scores: Value, errors: Value) -> Value:
        return op("Max", abs(scores), model._unit or 1.0) * float(model.tol) - errors

    def of_signs(scores: Value, errors: Value) -> Value:
        return abs(scores) - errors * _SIGN_SAFETY

    def of_votes(scores: Value, errors: Value) -> Value:
        """A class that surely wins all its pairs is the label, whatever the other signs are."""
        limit, code = errors * _SIGN_SAFETY, model._code.dense()
        signs = (scores > limit).cast(np.float32) - (-limit > scores).cast(np.float32)
        # A doubtful sign is 0 here. A class has n_classes - 1 pairs, and counts 1 for a sure win.
        has_winner = (signs @ code).reduce("Max") - (code.shape[1] - 2)
        has_no_doubt = abs(signs).reduce("Min")
        return op("Max", has_winner, has_no_doubt)

    if is_regressor(model):
        return of_values if is_float32 else None
    if not is_float32 and model._expansion.vectors_as_given().shape[0] < _MANY_VECTORS:
        return None
    if _votes_decide(model):
        return of_votes
    return of_signs if len(model.intercept_) == 1 or is_multilabel(model) else None


def _machine_scores(model: Any, rows: Value, is_float32: bool) -> Value:
    if isinstance(model, LinearModel):
        return linear_scores(model.coef_.reshape(len(model.intercept_), -1), model.intercept_, rows)
    if isinstance(model, (KernelMachine, ReducedMachine)):
        return expansion_scores(model._expansion, rows, _slack(model, is_float32))
    values = expansion_scores(model._scorer, rows)
    if not isinstance(model, TwinClassifier):
        return values
    distances = abs(values) / model._divisors()
    first = np.arange(0, model.intercept_.size, 2)
    return distances.take(first, axis=1) - distances.take(first + 1, axis=1)


def _subspace_distances(model: SubspaceClassifier, rows: Value) -> Value:
    n_classes, _, width = model.components_.shape
    bases, rows = rows.graph.constant(model.components_), rows.cast(np.float64)

    def coordinates(block: Value) -> Value:
        return (block @ bases.reshape(-1, width).transposed()).reshape(0, n_classes, -1)

    def of_residuals(block: Value) -> Value:
        residuals = coordinates(block).transposed(1, 0, 2) @ bases - block
        sizes = abs(residuals) if model.norm == "l1" else residuals * residuals
        sums = sizes.reduce("Sum", axis=2, keep=False).transposed()
        return sums if model.norm == "l1" else op("Sqrt", sums)

    def exact(rows: Value) -> Value:
        most_rows = max(_BLOCK_VALUES // (n_classes * width), 4)
        return in_blocks(of_residuals, rows, most_rows, n_classes)

    def of_norms(block: Value) -> Value:
        """NaN where the difference cancels."""
        norms = (block * block).reduce("Sum")
        squares = norms - coordinates(block).reduce("SumSquare", axis=2, keep=False)
        return op("Sqrt", (squares > norms * _LEAST_RESIDUAL_SHARE).where(squares, np.nan))

    if model.norm == "l1":
        return exact(rows)
    rough = in_blocks(of_norms, rows, max(_BLOCK_VALUES // width, 64), n_classes)
    return redone(rough, rough, exact, rows)


def _voted_class(model: Any, scores: Value) -> Value:
    """A score of zero is a vote for whichever of the pair comes later in the order of the votes."""
    order = getattr(model, "_vote_order", None)
    order = np.arange(len(model.classes_)) if order is None else order
    first, second = (np.argsort(order)[each] for each in model._pairs())
    first_wins = scores > np.where(first > second, -np.finfo(np.float64).tiny, 0)
    votes = classes.votes(first_wins, model._code.dense()).take(order, axis=1)
    return scores.integers(order).take(op("ArgMax", votes, axis=1, keepdims=0))


def _many_classes(model: Any, scores: Value, calibrated: bool) -> tuple[Value, Value]:
    """Each row's class number, and its probabilities or scores."""
    scheme, code, weighted = "ovr", np.empty(0), np.ones(len(model.classes_), bool)
    trained = np.arange(len(model.classes_))
    if isinstance(model, MarginClassifier):
        require_room("table of machines and classes", len(model._code), 3 * len(weighted))
        scheme, weighted = model._scheme, model._weighted
        is_trained, sides = trained_code(model._code, weighted)
        trained, code = np.flatnonzero(is_trained), sides.dense()
    live = scores if weighted.all() else scores.take(trained, axis=1)

    def by_class() -> Value:
        found = classes.class_scores(scheme, code, live)
        return classes.among_all(found, found.reduce("Min") - 1, weighted)

    if calibrated:
        logits = live * -model.probA_[trained] - model.probB_[trained]
        shares = classes.probabilities(scheme, code, logits)
        second = classes.among_all(shares, shares.take([0], axis=1) * 0, weighted)
    else:
        second = scores if scores_pairs(model) else by_class()
    if _votes_decide(model):
        return _voted_class(model, scores), second
    ranked = by_class() if calibrated or scores_pairs(model) else second
    return op("ArgMax", ranked, axis=1, keepdims=0), second


def _two_classes(model: Any, scores: Value, calibrated: bool) -> tuple[Value, Value]:
    is_kernel_machine = isinstance(model, KernelClassifier)  # which follows LIBSVM's conventions
    chosen = (scores >= 0 if is_kernel_machine else scores > 0).cast(np.int64).reshape(-1)
    if not calibrated:
        return chosen, classes.two_sided(scores)
    # LIBSVM's sigmoid is that of the first class, for the negated score. Others are the second's.
    offset = model.probB_ if is_kernel_machine else -model.probB_
    return chosen, classes.expit(classes.two_sided(scores * -model.probA_ + offset))


def outputs_of(model: Any, rows: Value, is_float32: bool, raw_scores: bool) -> Outputs:
    """Scores are float64. `is_float32` says whether the graph's input is."""
    if isinstance(model, SubspaceClassifier):
        scores = -_subspace_distances(model, rows)
        if len(model.classes_) == 2:
            scores = scores @ np.array([[-1.0], [1.0]])
    else:
        scores = _machine_scores(model, rows, is_float32)
    if is_regressor(model):
        return {"variable": scores}
    if isinstance(model, OneClassSVM):
        return {"label": (scores >= 0).cast(np.int64).reshape(-1) * 2 - 1, "scores": scores}
    assert isinstance(model, (MarginClassifier, ColumnClassifier, SubspaceClassifier))
    calibrated = has_probabilities(model) and not raw_scores
    name = "probabilities" if calibrated else "scores"
    if is_multilabel(model):
        second = classes.expit(scores * -model.probA_ - model.probB_) if calibrated else scores
        return {"label": (scores > 0).cast(np.int64), name: second}
    finish = _two_classes if len(model.classes_) == 2 else _many_classes
    chosen, second = finish(model, scores, calibrated)
    return {"label": rows.graph.constant(label_array(model)).take(chosen), name: second}
