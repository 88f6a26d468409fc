from libc.stdint cimport int8_t, int32_t

from widemargin._core.runtime cimport address


cdef extern from "widemargin/solver.h" nogil:
    ctypedef struct wm_sides:
        const ptrdiff_t *start
        const int32_t *groups
        const int8_t *signs


cdef inline int view_sides(object sides, wm_sides *view) except -1:
    """View a `Sides` that the caller keeps alive."""
    view.start = <ptrdiff_t *>address(sides.start, "intp", -1)
    n_entries = view.start[len(sides)]
    view.groups = <int32_t *>address(sides.groups, "int32", n_entries)
    view.signs = <int8_t *>address(sides.signs, "int8", n_entries)
    return 0
