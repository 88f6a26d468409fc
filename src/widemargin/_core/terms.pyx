"""Extracts a model's nonzero terms from the coefficients of a batch of problems.

This is compiled because NumPy would need index arrays with an entry per variable, and a thousand
classes give millions of variables for a few thousand rows.
"""

from libc.stdint cimport int32_t

from widemargin._core.runtime cimport address, doubles_of, indices_of
from widemargin._core.problems cimport view_sides, wm_sides

import numpy as np


def collect_terms(problems, coef, entry_rows, Py_ssize_t n_table_rows):
    """Collect the nonzero coefficients, which are the model's terms.

    `coef` is laid out as `Solution.coef`: problem after problem, and within a problem, group after
    group. Each entry of `problems.sides` is one group in one problem, and `entry_rows` gives the row
    of `dual_coef_` that its coefficients belong in.

    Returns
    -------
    places : the positions in `problems.order` of the support vectors, the rows with any term.
    counts : the number of terms of each problem.
    supports, coefficients : each term's index into `places`, and its value.
    table : the terms as a dense (n_table_rows, n_support) array, which becomes `dual_coef_`.
    """
    cdef wm_sides sides
    view_sides(problems.sides, &sides)
    cdef Py_ssize_t n_problems = len(problems.sides), n_entries = sides.start[n_problems]
    cdef const ptrdiff_t *group_start = indices_of(problems.group_start)
    cdef const double *values = doubles_of(coef)
    cdef const int32_t *rows = <int32_t *>address(entry_rows, "int32", n_entries)
    columns = np.zeros(len(problems.order), np.int32)
    cdef int32_t *column = <int32_t *>address(columns, "int32")
    cdef Py_ssize_t problem, entry, place, variable = 0, term = 0

    # First mark the support vectors, and replace each mark by that vector's column in the table.
    with nogil:
        for entry in range(n_entries):
            for place in range(group_start[sides.groups[entry]], group_start[sides.groups[entry] + 1]):
                column[place] |= values[variable] != 0
                term += values[variable] != 0
                variable += 1
    places = columns.nonzero()[0]
    cdef Py_ssize_t n_support = len(places)
    columns[places] = np.arange(n_support)

    counts, supports, coefficients = np.zeros(n_problems, np.intp), np.empty(term, np.int32), np.empty(term)
    table = np.zeros((n_table_rows, n_support))
    cdef ptrdiff_t *count = indices_of(counts)
    cdef int32_t *support = <int32_t *>address(supports, "int32")
    cdef double *coefficient = doubles_of(coefficients)
    cdef double *cell = doubles_of(table)
    variable = term = 0
    with nogil:
        for problem in range(n_problems):
            for entry in range(sides.start[problem], sides.start[problem + 1]):
                for place in range(group_start[sides.groups[entry]], group_start[sides.groups[entry] + 1]):
                    if values[variable] != 0:
                        support[term] = column[place]
                        coefficient[term] = cell[rows[entry] * n_support + column[place]] = values[variable]
                        count[problem] += 1
                        term += 1
                    variable += 1
    return places, counts, supports, coefficients, table
