"""Export to ONNX. Only this module may be imported where the `onnx` package is not installed."""

from typing import Any

from ..._typing import Data


def to_onnx(model: Any, X: Data) -> Any:
    """An ONNX graph of a fitted model, made of standard operators. Needs ``widemargin[onnx]``.

    Parameters
    ----------
    model : estimator
        A fitted estimator of widemargin, or a pipeline or meta-estimator that skl2onnx converts
        and that holds some.
    X : array-like, sparse matrix or data frame
        Some samples. They give the type and the shape of the input, and the graph is checked on
        the first 256. float32 is the fastest type.

    Returns
    -------
    onnx.ModelProto
        Its input is a dense array named "X". A table of mixed columns has an input for each column
        instead. A classifier's outputs are its labels, and its probabilities or else its scores.

    Raises
    ------
    TypeError
        If a part of the model cannot be exported. The message names it.

    Warns
    -----
    UserWarning
        If the graph differs from the model on those samples.

    Examples
    --------
    >>> import numpy as np, onnxruntime
    >>> from widemargin import SVC
    >>> from widemargin.io import to_onnx
    >>> X = np.float32([[0], [1]])
    >>> graph = to_onnx(SVC().fit(X, ["low", "high"]), X)
    >>> session = onnxruntime.InferenceSession(graph.SerializeToString())
    >>> session.run(["label"], {"X": X})[0].tolist()
    ['low', 'high']
    """
    try:
        from .export import export
    except ImportError as error:
        raise ImportError(f'to_onnx needs pip install "widemargin[onnx]": {error}') from error
    return export(model, X)
