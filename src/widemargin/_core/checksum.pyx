"""A checksum that runs near the speed of memory, several times faster than `zlib.crc32`."""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, memset

# The 8-byte words go in turn to this many independent hashes, so the CPU can run them in parallel.
cdef enum:
    N_LANES = 8


cdef inline uint64_t mix(uint64_t state, uint64_t word) noexcept nogil:
    """Add a word to a hash. This is one-to-one in each argument, so no single change is lost.

    A multiplication carries bits only upward, so the rotation first moves the high bits down.
    """
    state ^= word
    return ((state << 29) | (state >> 35)) * 0x9E3779B97F4A7C15ULL


def checksum(array):
    """A 64-bit hash of the bytes of a C-contiguous array. It is not cryptographic."""
    cdef Py_buffer view
    cdef uint64_t lanes[N_LANES]
    cdef uint64_t word, combined = 0
    cdef Py_ssize_t done = 0, lane
    PyObject_GetBuffer(array, &view, PyBUF_SIMPLE)
    cdef const unsigned char *data = <const unsigned char *> view.buf
    memset(lanes, 1, sizeof(lanes))
    while done + 8 * N_LANES <= view.len:
        for lane in range(N_LANES):
            memcpy(&word, data + done + 8 * lane, 8)
            lanes[lane] = mix(lanes[lane], word)
        done += 8 * N_LANES
    for lane in range(N_LANES):
        combined = mix(combined, lanes[lane])
    while done < view.len:
        combined = mix(combined, data[done])
        done += 1
    PyBuffer_Release(&view)
    return combined
