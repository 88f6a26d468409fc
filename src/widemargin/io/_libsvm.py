"""LIBSVM's model files.

A header has a keyword and its values on each line. After a line "SV" comes a line per support
vector: its coefficients, then ``index:value`` for each feature that is not zero. With a precomputed
kernel the one entry is ``0:row``, counting the training rows from 1.
"""

import codecs
import os
import warnings
from typing import Any, BinaryIO

import numpy as np
import scipy.sparse as sp

from .._checks.parameters import BOOLEAN, NONE, check_parameters, either, integer, one_of
from .._checks.sparse import compressed_rows
from .._core.text import format_rows, parse_rows
from .._kernel.kernels import LIBSVM_KERNELS, Kernel, fastest_layout
from .._svm.nu import NuSVC, NuSVR, OneClassSVM
from .._svm.sequential import SequentialSVC, SequentialSVR
from .._svm.svc import SVC
from .._svm.svr import SVR
from .._typing import Array, Matrix
from ._atomic import replacing
from ._dual import DualModel, dual_of, fitted_from

_ESTIMATORS = {
    "c_svc": SVC,
    "nu_svc": NuSVC,
    "one_class": OneClassSVM,
    "epsilon_svr": SVR,
    "nu_svr": NuSVR,
}
_TYPES = {cls: name for name, cls in _ESTIMATORS.items()} | {
    SequentialSVC: "c_svc",
    SequentialSVR: "epsilon_svr",
}

_KEYWORDS = (
    "svm_type kernel_type degree gamma coef0 nr_class total_sv rho label probA probB "
    "prob_density_marks nr_sv"
)

_LARGEST_INT = 2**31 - 1
_READ_RULES = {
    "n_features": either(NONE, integer(1, _LARGEST_INT)),
    "zero_based": either(BOOLEAN, one_of("auto")),
}

# Support vectors are formatted in blocks of about this many values.
_BLOCK_VALUES = 1 << 18


class _Header:
    """The header of a file, by keyword. `n_lines` counts its lines, up to and including "SV"."""

    def __init__(self, file: BinaryIO) -> None:
        self._lines: dict[str, tuple[int, list[str]]] = {}
        for self.n_lines, line in enumerate(file, 1):
            words = line.removeprefix(codecs.BOM_UTF8).decode("ascii", "replace").split()
            if words == ["SV"]:
                return
            if not words:
                continue
            if b"\r" in line.strip():
                raise ValueError(f"line {self.n_lines} has a carriage return without a line feed")
            if words[0] == "solver_type":
                raise ValueError("it is a model of LIBLINEAR, which has no support vectors")
            if words[0] not in _KEYWORDS.split() or words[0] in self._lines:
                raise ValueError(
                    f"line {self.n_lines} starts with {words[0][:40]!r}, where plain ASCII text "
                    "with a new keyword such as 'svm_type' or 'SV' is expected"
                )
            self._lines[words[0]] = (self.n_lines, words[1:])
        raise ValueError("it is empty or truncated: there is no line 'SV'")

    def __contains__(self, keyword: str) -> bool:
        return keyword in self._lines

    def line_of(self, keyword: str) -> int:
        return self._lines[keyword][0]

    def _words(self, keyword: str, count: int) -> tuple[int, list[str]]:
        if keyword not in self._lines:
            raise ValueError(f"it has no line {keyword!r}")
        number, words = self._lines[keyword]
        if len(words) != count:
            raise ValueError(f"line {number} has {len(words)} values of {keyword}, not {count}")
        return number, words

    def choice(self, keyword: str, options: dict[str, Any]) -> Any:
        number, (word,) = self._words(keyword, 1)
        if word not in options:
            raise ValueError(f"line {number} has {keyword} {word!r}, not one of {list(options)}")
        return options[word]

    def numbers(self, keyword: str, count: int) -> Array:
        number, words = self._words(keyword, count)
        try:
            return np.asarray_chkfinite(words, dtype=np.float64)
        except ValueError as error:
            raise ValueError(f"line {number} ({keyword}) needs finite numbers: {error}") from None

    def integers(self, keyword: str, count: int, least: int = 0) -> Array:
        values = self.numbers(keyword, count)
        if ((values != np.rint(values)) | (values < least) | (values > _LARGEST_INT)).any():
            raise ValueError(
                f"line {self.line_of(keyword)} ({keyword}) needs integers from {least} to "
                f"{_LARGEST_INT}"
            )
        return values.astype(np.int64)


def _width(needed: int, n_features: int | None) -> int:
    if n_features is not None and n_features < needed:
        raise ValueError(f"it uses {needed} features, but n_features={n_features}")
    return int(n_features or max(needed, 1))


def _training_rows(values: Array, indices: Array, starts: Array) -> Array:
    """The `support_` of a precomputed kernel, from the CSR parts of the entries ``0:row``."""
    if indices.any() or (np.diff(starts) != 1).any() or (values != np.rint(values)).any():
        raise ValueError("with a precomputed kernel, each support vector must be one entry '0:row'")
    if ((values < 1) | (values > _LARGEST_INT)).any():
        raise ValueError("the rows of a precomputed kernel must count from 1")
    return values.astype(np.int32) - 1


def _read(header: _Header, body: bytes, n_features: int | None, zero_based: bool | str) -> Any:
    cls = header.choice("svm_type", _ESTIMATORS)
    name = header.choice("kernel_type", LIBSVM_KERNELS)
    given = {
        keyword: (header.integers if keyword == "degree" else header.numbers)(keyword, 1).item()
        for keyword in Kernel(name).parameters
    }
    check_parameters("the kernel", given)
    n_classes = header.integers("nr_class", 1, least=1).item() if cls in (SVC, NuSVC) else 2
    if n_classes == 1:
        raise ValueError(
            f"line {header.line_of('nr_class')} has nr_class 1: all the training rows had one "
            "label, and a classifier needs more than one class. To learn from a single class, use "
            "OneClassSVM or svm-train -s 2"
        )
    n_machines, total = n_classes * (n_classes - 1) // 2, header.integers("total_sv", 1).item()
    intercept = -header.numbers("rho", n_machines)

    classes, n_support, prob_a, prob_b = None, np.array([total]), np.empty(0), np.empty(0)
    model = cls(kernel=name, **given)
    if cls in (SVC, NuSVC):
        classes = header.integers("label", n_classes, least=-_LARGEST_INT - 1)
        n_support = header.integers("nr_sv", n_classes)
        if len(np.unique(classes)) < n_classes:
            raise ValueError("a label is repeated")
        if n_support.sum() != total:
            raise ValueError(f"nr_sv adds up to {n_support.sum()}, but total_sv is {total}")
        if "probA" in header or "probB" in header:
            prob_a, prob_b = (header.numbers(each, n_machines) for each in ("probA", "probB"))
            model.set_params(probability=True)

    coef, values, indices, starts = parse_rows(body, n_classes - 1, header.n_lines + 1)
    if len(coef) != total:
        cause = "it is truncated: " if len(coef) < total else ""
        raise ValueError(f"{cause}total_sv is {total}, but {len(coef)} support vectors follow")
    kernel = Kernel(name, 0.0)._replace(**given)
    if kernel.is_precomputed:
        support, vectors = _training_rows(values, indices, starts), np.empty((0, 0))
        width = _width(int(support.max(initial=-1)) + 1, n_features)
    else:
        has_zero = not indices.all()
        if has_zero and not zero_based:
            raise ValueError("it has a feature of index 0, but zero_based=False")
        if not (has_zero if isinstance(zero_based, str) else zero_based):
            indices -= 1
        support, width = np.arange(total), _width(int(indices.max(initial=-1)) + 1, n_features)
        vectors = fastest_layout(sp.csr_array((values, indices, starts), shape=(total, width)))
    return fitted_from(
        model,
        DualModel(
            kernel, width, classes, n_support, support, vectors, coef.T, intercept, prob_a, prob_b
        ),
    )


def read_libsvm_model(
    path: str | os.PathLike[str], *, n_features: int | None = None, zero_based: bool | str = "auto"
) -> Any:
    """Read a model that LIBSVM's ``svm-train`` or ``svm_save_model`` wrote.

    Parameters
    ----------
    path : str or path-like
    n_features : int, default=None
        The width of the data, which the file does not record; for a precomputed kernel, the number
        of training rows. None stands for the last feature that a support vector uses.
    zero_based : bool or "auto", default="auto"
        Whether the first column of the data has index 0 or, as is usual, 1. As in
        `sklearn.datasets.load_svmlight_file`, "auto" takes it to be 0 only if that index occurs.

    Returns
    -------
    SVC, NuSVC, SVR, NuSVR or OneClassSVM
        Fitted. `C`, `nu` and `epsilon` are not in the file, and keep their defaults.

    Raises
    ------
    ValueError
        If the file is not such a model. The message names the line.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from widemargin.io import read_libsvm_model
    >>> lines = ["svm_type epsilon_svr", "kernel_type linear", "nr_class 2", "total_sv 1",
    ...          "rho -1", "SV", "2 1:3", ""]
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "model")
    ...     _ = path.write_text("\\n".join(lines))
    ...     read_libsvm_model(path).predict([[10]])
    array([61.])
    """
    check_parameters("read_libsvm_model", locals(), _READ_RULES)
    path = os.fspath(path)
    with open(path, "rb") as file:
        try:
            header, body = _Header(file), file.read()
            model = _read(header, body, n_features, zero_based)
        except ValueError as error:
            raise ValueError(f"Cannot read {path!r} as a LIBSVM model: {error}") from None
    if body[body.rfind(b"\n") + 1 :].strip():
        warnings.warn(
            f"The last line of {path!r} has no line end, so the file may be truncated.",
            stacklevel=2,
        )
    return model


def _integer_labels(classes: Array) -> list[int]:
    labels = classes.tolist()
    for label in labels:
        whole = isinstance(label, (int, float)) and label == int(label)
        if not (whole and -_LARGEST_INT - 1 <= label <= _LARGEST_INT):
            raise ValueError(
                f"LIBSVM's labels are 32-bit integers, but the model has the class {label!r}. "
                "Fit it on labels from sklearn.preprocessing.LabelEncoder."
            )
    return [int(label) for label in labels]


def _header_text(svm_type: str, dual: DualModel) -> str:
    lines = {
        "svm_type": [svm_type],
        "kernel_type": [dual.kernel.libsvm_name],
        **{name: [getattr(dual.kernel, name)] for name in dual.kernel.parameters},
        "nr_class": [len(dual.coef) + 1],
        "total_sv": [len(dual.support)],
        "rho": (-dual.intercept).tolist(),
        "label": [] if dual.classes is None else _integer_labels(dual.classes),
        "probA": dual.prob_a.tolist(),
        "probB": dual.prob_b.tolist(),
        "nr_sv": [] if dual.classes is None else dual.n_support.tolist(),
    }
    rows = ([keyword, *values] for keyword, values in lines.items() if values)
    return "".join(" ".join(map(str, row)) + "\n" for row in rows) + "SV\n"


def _write_vectors(file: BinaryIO, coef: Array, vectors: Matrix, first_index: int) -> None:
    n_rows = vectors.shape[0]
    step = _BLOCK_VALUES * n_rows // max(vectors.size + coef.size, 1) + 1
    for start in range(0, n_rows, step):
        rows = compressed_rows(vectors[start : start + step])
        block = np.ascontiguousarray(coef[:, start : start + step].T)
        file.write(format_rows(block, rows.data, rows.indices, rows.indptr, first_index))


def write_libsvm_model(
    model: Any, path: str | os.PathLike[str], *, zero_based: bool = False
) -> None:
    """Write a model for LIBSVM's ``svm-predict`` and ``svm_load_model``, atomically.

    Numbers are written with up to 17 digits, so reading the file gives the same values.

    Parameters
    ----------
    model : estimator
        A fitted `SVC`, `NuSVC`, `SVR`, `NuSVR`, `OneClassSVM`, `SequentialSVC` or `SequentialSVR`.
    path : str or path-like
    zero_based : bool, default=False
        Whether the data files for LIBSVM give their first column the index 0 rather than 1.

    Raises
    ------
    ValueError
        If LIBSVM cannot express the model: its labels are not integers, its kernel is one that
        LIBSVM lacks, its y had several columns, or it has three or more classes and `break_ties` or
        a `multi_class` other than "ovo".

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from widemargin import SVC
    >>> from widemargin.io import write_libsvm_model
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "model")
    ...     write_libsvm_model(SVC(gamma=0.5).fit([[0], [1]], [3, 7]), path)
    ...     path.read_text().splitlines()[:3]
    ['svm_type c_svc', 'kernel_type rbf', 'gamma 0.5']
    """
    check_parameters("write_libsvm_model", locals(), {"zero_based": BOOLEAN})
    dual = dual_of(model, "LIBSVM")
    if callable(model.kernel):
        raise ValueError("LIBSVM cannot call a kernel. Fit the model with kernel='precomputed'.")
    if dual.classes is not None:
        if len(dual.classes) == 2:
            dual = dual.in_order(np.array([1, 0]))  # so that LIBSVM's scores have our sign
        elif model.break_ties:
            raise ValueError("LIBSVM cannot break ties by score. Set break_ties=False.")
        elif (order := vars(model).get("_vote_order")) is not None:
            dual = dual.in_order(order)
    header = _header_text(next(v for cls, v in _TYPES.items() if isinstance(model, cls)), dual)
    with replacing(path) as file:
        file.write(header.encode("ascii"))
        if dual.kernel.is_precomputed:
            _write_vectors(file, dual.coef, dual.support[:, None] + 1.0, 0)
        else:
            _write_vectors(file, dual.coef, dual.vectors, 0 if zero_based else 1)
