from libc.stdint cimport int8_t, int32_t, int64_t

from widemargin._core.runtime cimport address


cdef extern from "widemargin/problems.h" nogil:
    enum:
        WM_TINY_FIT

    ctypedef enum wm_formulation:
        pass

    ctypedef struct wm_sides:
        const ptrdiff_t *start
        const int32_t *groups
        const int8_t *signs

    ctypedef struct wm_problems:
        wm_formulation formulation
        size_t n_problems, n_groups
        const ptrdiff_t *order
        const ptrdiff_t *group_start
        wm_sides sides
        const ptrdiff_t *offsets
        const double *bounds
        const ptrdiff_t *bound_set
        const double *target
        double epsilon, bias_scale
        const double *totals
        const double *start
        const double *start_products

    ctypedef struct wm_result:
        double intercept, margin, gap, objective
        int64_t n_iter, outcome


cdef inline int view_sides(object sides, wm_sides *view) except -1:
    """View a `Sides` that the caller keeps alive."""
    view.start = <ptrdiff_t *>address(sides.start, "intp", -1)
    n_entries = view.start[len(sides)]
    view.groups = <int32_t *>address(sides.groups, "int32", n_entries)
    view.signs = <int8_t *>address(sides.signs, "int8", n_entries)
    return 0


cdef inline int view_problems(object problems, object offsets, wm_problems *view) except -1:
    """View a `Problems` and the offsets of its variables, both of which the caller keeps alive."""
    cdef Py_ssize_t n_problems = len(problems.sides), n_rows = len(problems.order)
    view.formulation = <wm_formulation><int>problems.formulation
    view.n_problems, view.n_groups = n_problems, problems.sides.n_groups
    view.order = <ptrdiff_t *>address(problems.order, "intp", n_rows)
    view.group_start = <ptrdiff_t *>address(problems.group_start, "intp", view.n_groups + 1)
    view_sides(problems.sides, &view.sides)
    view.offsets = <ptrdiff_t *>address(offsets, "intp", n_problems + 1)
    view.bounds = <double *>address(problems.bounds, "float64", len(problems.bounds) * n_rows)
    view.bound_set = <ptrdiff_t *>address(problems.bound_set, "intp", n_problems)
    view.target = <double *>address(problems.target, "float64", n_rows)
    view.epsilon, view.bias_scale = problems.epsilon, problems.bias_scale or 0.0
    view.totals = <double *>address(problems.totals, "float64", n_problems)
    view.start = <double *>address(problems.start, "float64", view.offsets[n_problems])
    view.start_products = <double *>address(problems.start_products, "float64", view.offsets[n_problems])
    return 0
