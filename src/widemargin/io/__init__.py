"""Reading and writing the formats of other tools."""

from ._idx import read_idx
from ._libsvm import read_libsvm_model, write_libsvm_model
from ._onnx import to_onnx
from ._sklearn import from_sklearn, to_sklearn

__all__ = [
    "from_sklearn",
    "read_idx",
    "read_libsvm_model",
    "to_onnx",
    "to_sklearn",
    "write_libsvm_model",
]
