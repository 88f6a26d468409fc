"""Lines of numbers followed by ``index:value`` entries, as in LIBSVM's files, to and from arrays.

Both directions are exact and ignore the locale.
"""

from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Free
from libc.math cimport NAN, isfinite
from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint64_t
from libc.string cimport memcpy, strlen

import numpy as np

cdef extern from "Python.h":
    double PyOS_string_to_double(const char *text, char **end, void *overflow) except? -1.0
    char *PyOS_double_to_string(double value, char code, int digits, int flags, int *kind) except NULL

cdef enum:
    # An integer of up to 15 digits and the powers 10^0 .. 10^22 are exact doubles. So their quotient is
    # rounded only once, and most decimals can be read exactly with one division.
    EXACT_DIGITS = 15
    EXACT_POWERS = 23
    NUMBER_BYTES = 31  # the longest double takes 24
    INDEX_BYTES = 12  # ten digits, a colon and a space

cdef double[EXACT_POWERS] POWERS = [float(10**k) for k in range(int(EXACT_POWERS))]


cdef inline bint is_digit(char c) noexcept:
    return c'0' <= c <= c'9'


cdef inline bint is_blank(char c) noexcept:
    return c == c' ' or c == c'\t' or c == c'\r'


cdef inline bint ends_word(char c) noexcept:
    return is_blank(c) or c == c'\n' or c == 0


cdef inline double read_number(const char **cursor) except? -1.0:
    """Read the word at the cursor as a number, and move past it. Return NaN if it is no number."""
    cdef double sign = -1.0 if cursor[0][0] == c'-' else 1.0
    cdef const char *start = cursor[0] + (sign < 0 or cursor[0][0] == c'+')
    cdef const char *at = start
    cdef uint64_t digits = 0
    cdef Py_ssize_t n_digits = 0, n_significant = 0, n_decimals = 0
    cdef bint after_point = False
    while is_digit(at[0]) or (at[0] == c'.' and not after_point):
        if at[0] == c'.':
            after_point = True
        else:
            digits = 10 * digits + <uint64_t>(at[0] - c'0')
            n_digits += 1
            n_significant += n_significant > 0 or digits > 0
            n_decimals += after_point
        at += 1
    if n_digits == 0:
        return NAN
    if ends_word(at[0]) and n_significant <= EXACT_DIGITS and n_decimals < EXACT_POWERS:
        cursor[0] = at
        return sign * (<double><int64_t>digits / POWERS[n_decimals])
    cdef char *end
    cdef double magnitude = PyOS_string_to_double(start, &end, NULL)
    cursor[0] = end
    return sign * magnitude if ends_word(end[0]) else NAN


cdef int reject(const char *word, Py_ssize_t line, str expected) except -1:
    cdef Py_ssize_t length = 0
    while length < 40 and not ends_word(word[length]):
        length += 1
    found = repr(word[:length].decode("ascii", "replace")) if length else "no more text"
    raise ValueError(f"line {line} has {found}, where {expected} is expected")


def parse_rows(bytes text, Py_ssize_t n_leading, Py_ssize_t first_line):
    """Parse lines of `n_leading` numbers and then entries, skipping blank lines.

    Returns the leading numbers, and the entries as CSR arrays (values, indices, row starts). Error
    messages count lines from `first_line`.
    """
    cdef Py_ssize_t n_lines = text.count(b"\n") + 1, n_entries = text.count(b":")
    # A number and its separator take at least two bytes, which limits the number of valid lines. So
    # a corrupt n_leading cannot cause a huge allocation.
    n_lines = min(n_lines, len(text) // (2 * n_leading) + 2)
    arrays = (
        np.empty((n_lines, n_leading)),
        np.empty(n_entries),
        np.empty(n_entries, np.int32),
        np.zeros(n_lines + 1, np.intp),
    )
    cdef double[:, ::1] leading = arrays[0]
    cdef double[::1] values = arrays[1]
    cdef int32_t[::1] indices = arrays[2]
    cdef Py_ssize_t[::1] starts = arrays[3]
    cdef const char *at = text
    cdef const char *end = at + len(text)
    cdef const char *word
    cdef Py_ssize_t row = 0, entry = 0, line = first_line, column
    cdef int64_t index, previous
    cdef double value
    while True:
        while is_blank(at[0]) or at[0] == c'\n':
            line += at[0] == c'\n'
            at += 1
        if at == end:
            return arrays[0][:row], arrays[1], arrays[2], arrays[3][: row + 1]
        PyErr_CheckSignals()
        for column in range(n_leading):
            word = at
            value = read_number(&at)
            if not isfinite(value):
                reject(word, line, f"coefficient {column + 1} of {n_leading}, a finite number,")
            leading[row, column] = value
            while is_blank(at[0]):
                at += 1
        previous = -1
        while at != end and at[0] != c'\n':
            word, index = at, 0
            while is_digit(at[0]) and index <= INT32_MAX:
                index = 10 * index + (at[0] - c'0')
                at += 1
            if at == word or at[0] != c':' or index >= INT32_MAX:
                reject(word, line, "'index:value'")
            if index <= previous:
                reject(word, line, f"an index above {previous}")
            at += 1
            value = read_number(&at)
            if not isfinite(value):
                reject(word, line, "a finite number, with a point for decimals,")
            indices[entry], values[entry], previous = <int32_t>index, value, index
            entry += 1
            while is_blank(at[0]):
                at += 1
        row += 1
        starts[row] = entry


cdef inline char *write_number(char *out, double value) except NULL:
    """Write the shortest text that reads back as the value, and a space. Return their end."""
    cdef char *text = PyOS_double_to_string(value, c'r', 0, 0, NULL)
    cdef size_t length = strlen(text)
    memcpy(out, text, length)
    PyMem_Free(text)
    out[length] = c' '
    return out + length + 1


cdef inline char *write_index(char *out, uint64_t index) noexcept:
    cdef Py_ssize_t length = 1, place
    cdef uint64_t rest = index // 10
    while rest:
        length, rest = length + 1, rest // 10
    for place in range(length - 1, -1, -1):
        out[place], index = <char>(c'0' + index % 10), index // 10
    out[length] = c':'
    return out + length + 1


def format_rows(
    const double[:, ::1] leading,
    const double[::1] values,
    const int32_t[::1] indices,
    const Py_ssize_t[::1] starts,
    int first_index,
):
    """The inverse of `parse_rows`, for valid CSR arrays. Column 0 gets the index `first_index`."""
    cdef Py_ssize_t n_numbers = leading.shape[0] * leading.shape[1] + values.shape[0]
    cdef char[::1] text = np.empty((n_numbers + 1) * (NUMBER_BYTES + INDEX_BYTES), "S1")
    cdef char *out = &text[0]
    cdef Py_ssize_t row, place
    # Formatting is slow, and pixels or counts take few values, so each value is formatted once.
    distinct, inverse = np.unique(values, return_inverse=True)
    cdef const Py_ssize_t[::1] which = inverse
    cdef char[:, ::1] words = np.empty((len(distinct), NUMBER_BYTES), "S1")
    cdef Py_ssize_t[::1] lengths = np.empty(len(distinct), np.intp)
    for place, value in enumerate(distinct.tolist()):
        lengths[place] = write_number(&words[place, 0], value) - &words[place, 0]
    for row in range(leading.shape[0]):
        for place in range(leading.shape[1]):
            out = write_number(out, leading[row, place])
        for place in range(starts[row], starts[row + 1]):
            out = write_index(out, <uint64_t>indices[place] + <uint64_t>first_index)
            memcpy(out, &words[which[place], 0], NUMBER_BYTES)
            out += lengths[which[place]]
        out[0] = c'\n'
        out += 1
    return (&text[0])[: out - &text[0]]
