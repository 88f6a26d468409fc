"""read_idx gives back what was written, and refuses anything else before allocating for it."""

import bz2
import gzip
import lzma
import struct
import tracemalloc

import numpy as np
import pytest

from widemargin.io import read_idx

CODES = {"u1": 0x08, "i1": 0x09, "i2": 0x0B, "i4": 0x0C, "f4": 0x0D, "f8": 0x0E}
# The lowest presets keep the decompressors' own buffers small.
COMPRESSIONS = {
    "gzip": gzip.compress,
    "bzip2": lambda data: bz2.compress(data, 1),
    "xz": lambda data: lzma.compress(data, preset=0),
}
compressions = pytest.mark.parametrize(
    "compress", [bytes, *COMPRESSIONS.values()], ids=["plain", *COMPRESSIONS]
)


def header(dtype, shape):
    return struct.pack(f">HBB{len(shape)}I", 0, CODES[dtype], len(shape), *shape)


def read(tmp_path, content):
    path = tmp_path / "data"
    path.write_bytes(content)
    return read_idx(path)


@compressions
@pytest.mark.parametrize("dtype", CODES)
@pytest.mark.parametrize("shape", [(), (5,), (3, 4, 2), (0, 28, 28)])
def test_round_trip(tmp_path, compress, dtype, shape):
    expected = np.random.default_rng(0).integers(-1000, 1000, shape).astype(dtype)
    found = read(tmp_path, compress(header(dtype, shape) + expected.astype(">" + dtype).tobytes()))
    np.testing.assert_array_equal(found, expected, strict=True)
    assert found.flags.writeable and found.flags.aligned


@compressions
@pytest.mark.parametrize("size", [2**20, 2**21 + 1])
def test_file_of_several_pieces(tmp_path, compress, size):
    expected = np.arange(size).astype("u1")
    content = header("u1", [size]) + expected.tobytes()
    np.testing.assert_array_equal(read(tmp_path, compress(content)), expected)
    with pytest.raises(ValueError, match="more follow"):
        read(tmp_path, compress(content + b"\0"))


@compressions
def test_every_truncation_is_refused(tmp_path, compress):
    content = compress(header("i2", (2, 3)) + bytes(range(12)))
    for length in range(len(content)):
        with pytest.raises(ValueError, match=r"data.*truncated"):
            read(tmp_path, content[:length])


@compressions
@pytest.mark.parametrize("content", [b"\x93NUMPY\x01\x00", b"1,2,3\n", b"\0\0\x07\x01\0\0\0\0"])
def test_foreign_file(tmp_path, compress, content):
    with pytest.raises(ValueError, match="not a valid IDX file"):
        read(tmp_path, compress(content))


@pytest.mark.parametrize("name", COMPRESSIONS)
def test_damaged_compression(tmp_path, name):
    content = bytearray(COMPRESSIONS[name](header("u1", [50]) + bytes(range(50))))
    content[-6 if name == "gzip" else 30] ^= 1
    with pytest.raises(ValueError, match=f"damaged {name}"):
        read(tmp_path, content)


@compressions
@pytest.mark.parametrize("shape", [(2**30,), (2**32 - 1,) * 4])
def test_false_header_allocates_little(tmp_path, compress, shape):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"claims shape .* only 100 follow"):
            read(tmp_path, compress(header("f8", shape) + bytes(100)))
        assert tracemalloc.get_traced_memory()[1] < 4e6
    finally:
        tracemalloc.stop()
