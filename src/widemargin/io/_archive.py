"""The model file: a zip archive of one JSON document and the ``.npy`` arrays that it refers to.

Members are not compressed, and the archive's checksums reveal damage. Time stamps are fixed, so
equal models give equal files, unless skops stores a part of them.
"""

import json
import math
import os
import zipfile
import zlib
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.lib import format as npy
from sklearn.pipeline import Pipeline

from .._base.config import __version__
from .._base.estimator import FORMAT_VERSION, MALFORMED, check_version
from .._typing import Array
from ._atomic import replacing
from ._decode import Decoder
from ._encode import Encoder
from ._foreign import UntrustedError, is_inflated
from ._nested import found_within, full_name
from ._registry import is_model, is_ours_or_derived

_DOCUMENT = "model.json"
_FORMAT = "widemargin"
_ZIP_MAGIC = b"PK"

# Arrays are read and written in pieces small enough to stay in cache between the CRC and the copy.
_PIECE_BYTES = 1 << 19

# The errors that reading a damaged file can raise. zipfile gives RuntimeError for invalid flags,
# and OSError for invalid offsets. skops gives ImportError for a class that has moved.
_DAMAGED = (
    *MALFORMED,
    EOFError,
    ImportError,
    OSError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
)


def _bytes_of(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def _write_array(archive: zipfile.ZipFile, name: str, array: Array) -> None:
    array = np.asarray(array, order="C")
    data = _bytes_of(array)
    with archive.open(zipfile.ZipInfo(name), "w", force_zip64=True) as member:
        npy.write_array_header_1_0(member, npy.header_data_from_array_1_0(array))
        for start in range(0, len(data), _PIECE_BYTES):
            member.write(data[start : start + _PIECE_BYTES])


def _read_array(archive: zipfile.ZipFile, name: str) -> Array:
    """Unlike `numpy.load`, this checks the header's shape against the size before it allocates."""
    with archive.open(name) as member:
        npy.read_magic(member)
        shape, fortran_order, dtype = npy.read_array_header_1_0(member)
        if dtype.hasobject or not dtype.itemsize:
            raise ValueError(f"{name} holds pickled objects, or no values")
        if math.prod(shape) * dtype.itemsize != archive.getinfo(name).file_size - member.tell():
            raise ValueError(f"{name} does not hold the {shape} values that its header claims")
        array = np.empty(shape[::-1] if fortran_order else shape, dtype)
        data = _bytes_of(array)
        for start in range(0, len(data), _PIECE_BYTES):
            data[start : start + _PIECE_BYTES] = member.read(_PIECE_BYTES)
    return (array.T if fortran_order else array).astype(dtype.newbyteorder("="), copy=False)


def save(model: Any, path: str | os.PathLike[str], *, trusted: Sequence[str] = ()) -> None:
    """Write an estimator to one versioned file that holds no pickle.

    The write is atomic: if the call fails, an earlier file stays as it was.

    Parameters
    ----------
    model : estimator
        Any of widemargin's estimators, fitted or not, alone or inside scikit-learn's pipelines
        and meta-estimators. skops stores scikit-learn's parts.
    path : str or path-like
        The file. No suffix is added.
    trusted : list of str, default=()
        The full names of further classes and functions that the model may hold. `load` needs the
        same list.

    Raises
    ------
    TypeError
        If the model holds code or a type that is not trusted, such as a callable kernel. The
        message names it. `pickle` and `joblib` can store those.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from widemargin import SVC, load, save
    >>> model = SVC().fit([[0], [1]], ["low", "high"])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(model, pathlib.Path(folder, "model.wm"))
    ...     load(pathlib.Path(folder, "model.wm")).predict([[0.9]]).tolist()
    ['high']
    """
    if not is_model(model) or not (
        type(model) is Pipeline or found_within(model, is_ours_or_derived)
    ):
        raise TypeError(
            f"model must be an estimator that is, or holds, one of widemargin's; got "
            f"{full_name(model)}. Use skops, pickle or joblib for others."
        )
    encoder = Encoder(trusted)
    document = {
        "format": _FORMAT,
        "version": FORMAT_VERSION,
        "written_by": __version__,
        "model": encoder.encode(model, type(model).__name__),
    }
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_DOCUMENT), json.dumps(document, allow_nan=False))
        for name, array in encoder.arrays.items():
            _write_array(archive, name, array)


def load(path: str | os.PathLike[str], *, trusted: Sequence[str] = ()) -> Any:
    """Read an estimator that `save` wrote. No code in the file is run.

    Parameters
    ----------
    path : str or path-like
    trusted : list of str, default=()
        The full names of further classes and functions that the file may import and use. Name only
        those that you would run yourself.

    Returns
    -------
    estimator

    Raises
    ------
    ValueError
        If the file is of another kind, truncated, damaged or inconsistent, or in a newer format;
        or if it needs a type that is not trusted.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from widemargin import SVR, load, save
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(SVR(C=3), pathlib.Path(folder, "model.wm"))
    ...     load(pathlib.Path(folder, "model.wm"))
    SVR(C=3)
    """
    name = repr(os.fspath(path))
    with open(path, "rb") as file:
        if file.read(len(_ZIP_MAGIC)) != _ZIP_MAGIC:
            raise ValueError(
                f"{name} is empty or not a widemargin model file. Use joblib.load for a pickle, "
                "and widemargin.io.read_libsvm_model for LIBSVM's format."
            )
        try:
            archive = zipfile.ZipFile(file)
            has_document = _DOCUMENT in archive.namelist()
            if has_document and is_inflated(archive, os.fstat(file.fileno()).st_size):
                raise ValueError("its members are compressed, or claim more bytes than it has")
            document = json.loads(archive.read(_DOCUMENT)) if has_document else None
        except _DAMAGED as error:
            raise ValueError(f"{name} is truncated or damaged: {error}") from error
        if not isinstance(document, dict) or document.get("format") != _FORMAT:
            raise ValueError(f"{name} is a zip archive, but not a widemargin model file.")
        check_version(document.get("version"), name)
        try:
            decoder = Decoder(partial(_read_array, archive), document["version"], trusted)
            model = decoder.decode(document["model"])
            if not is_model(model):
                raise ValueError("it holds no estimator")
        except UntrustedError as error:
            raise ValueError(
                f"{name} needs classes or functions that may be unsafe. Only if you trust it, "
                f"pass trusted={error.names}."
            ) from None
        except _DAMAGED as error:
            cause = (
                "is damaged, or needs a name that cannot be imported" if trusted else "is damaged"
            )
            raise ValueError(f"{name} {cause}: {error}") from error
    return model
