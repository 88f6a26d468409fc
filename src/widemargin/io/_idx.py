"""Reader for IDX, the format of the MNIST files.

A file holds two zero bytes, a byte for the element type, a byte for the number of axes, each
axis's length in 32 bits, and then the elements in C order. Everything is big-endian.
"""

import io
import math
import os
import struct
import zlib
from importlib import import_module
from typing import Any

import numpy as np

from .._typing import Array

_ELEMENT_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}

# A file's first two bytes give its compression, and the module that reads it. Python can be built
# without these modules, so each is imported only when a file needs it.
_COMPRESSIONS = {b"\x1f\x8b": ("gzip", "gzip"), b"BZ": ("bzip2", "bz2"), b"\xfd7": ("xz", "lzma")}

# The data is read this many bytes at a time. A header that claims more data than a compressed file
# holds then cannot cause a huge allocation.
_PIECE_BYTES = 1 << 20


def read_idx(path: str | os.PathLike[str]) -> Array:
    """Read an IDX file, plain or compressed with gzip, bzip2 or xz.

    Parameters
    ----------
    path : str or path-like
        The file. Compression is recognised from its content, not from its name.

    Returns
    -------
    ndarray
        A writable array with the file's shape and element type (uint8, int8, int16, int32,
        float32 or float64), in native byte order.

    Raises
    ------
    ValueError
        If the file is not IDX, is damaged, or holds more or less than its header says.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from widemargin.io import read_idx
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "labels-idx1-ubyte")
    ...     _ = path.write_bytes(bytes([0, 0, 8, 1, 0, 0, 0, 3, 5, 0, 4]))
    ...     read_idx(path)
    array([5, 0, 4], dtype=uint8)
    """
    path = os.fspath(path)
    with open(path, "rb") as file:
        try:
            if (compression := _COMPRESSIONS.get(file.peek(2)[:2])) is None:
                return _read_array(file, os.path.getsize(path) if file.seekable() else None)
            return _read_compressed(file, *compression)
        except ValueError as error:
            raise ValueError(f"{path!r} is not a valid IDX file: {error}") from None


def _read_compressed(file: io.BufferedIOBase, name: str, module_name: str) -> Array:
    module = import_module(module_name)
    try:
        with module.open(file) as stream:
            return _read_array(stream)
    except (EOFError, OSError, getattr(module, "LZMAError", zlib.error)) as error:
        raise ValueError(f"it is a truncated or damaged {name} file: {error}") from error


def _read_header(stream: io.BufferedIOBase) -> tuple[np.dtype[Any], tuple[int, ...]]:
    magic = stream.read(4)
    if len(magic) < 4:
        raise ValueError("it is truncated within the header")
    if magic[:2] != b"\0\0" or magic[2] not in _ELEMENT_TYPES:
        raise ValueError(
            f"it starts with {magic!r}, not two zero bytes and an element type. Archives, and "
            "compressions other than gzip, bzip2 and xz, must be unpacked first"
        )
    n_axes = magic[3]
    lengths = stream.read(4 * n_axes)
    if len(lengths) < 4 * n_axes:
        raise ValueError("it is truncated within the header")
    return np.dtype(_ELEMENT_TYPES[magic[2]]), struct.unpack(f">{n_axes}I", lengths)


def _read_array(stream: io.BufferedIOBase, file_size: int | None = None) -> Array:
    dtype, shape = _read_header(stream)
    n_bytes = math.prod(shape) * dtype.itemsize
    claim = f"the header claims shape {shape} of {dtype.name}, which is {n_bytes} bytes"
    if file_size is not None and (held := file_size - stream.tell()) < n_bytes:
        raise ValueError(f"it is truncated: {claim}, but only {held} follow")
    data = bytearray()
    while len(data) <= n_bytes and (piece := stream.read(_PIECE_BYTES)):
        data += piece
    if len(data) < n_bytes:
        raise ValueError(f"it is truncated: {claim}, but only {len(data)} follow")
    if len(data) > n_bytes:
        raise ValueError(f"{claim}, but more follow")
    array = np.frombuffer(data, dtype).reshape(shape)
    return array if dtype.isnative else array.byteswap(inplace=True).view(dtype.newbyteorder("="))
