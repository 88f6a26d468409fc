from libc.stdint cimport int8_t, int32_t

from widemargin._core.runtime cimport address, doubles_of, indices_of


cdef extern from "widemargin/problems.h" nogil:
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
        const double *bound_factors
        const double *target
        size_t target_stride
        double epsilon, bias_scale
        const double *totals
        const double *start
        const double *start_products

    ctypedef struct wm_result:
        pass


cdef inline int view_sides(object sides, wm_sides *view) except -1:
    """View a `Sides` that the caller keeps alive."""
    view.start = indices_of(sides.start)
    n_entries = view.start[len(sides)]
    view.groups = <int32_t *>address(sides.groups, "int32", n_entries)
    view.signs = <int8_t *>address(sides.signs, "int8", n_entries)
    return 0


cdef inline int view_problems(object problems, object offsets, wm_problems *view) except -1:
    """View a `Problems` and the offsets of its variables, both of which the caller keeps alive."""
    cdef Py_ssize_t n_problems = len(problems.sides), n_rows = len(problems.order)
    view.formulation = <wm_formulation><int>problems.formulation
    view.n_problems, view.n_groups = n_problems, problems.sides.n_groups
    view.order = indices_of(problems.order, n_rows)
    view.group_start = indices_of(problems.group_start, view.n_groups + 1)
    view_sides(problems.sides, &view.sides)
    view.offsets = indices_of(offsets, n_problems + 1)
    view.bounds = doubles_of(problems.bounds, len(problems.bounds) * n_rows)
    view.bound_set = indices_of(problems.bound_set, n_problems)
    view.bound_factors = doubles_of(problems.bound_factors, 2 * n_problems)
    view.target_stride = n_rows if problems.has_own_targets else 0
    view.target = doubles_of(problems.target, n_problems * n_rows if problems.has_own_targets else n_rows)
    view.epsilon, view.bias_scale = problems.epsilon, problems.bias_scale or 0.0
    view.totals = doubles_of(problems.totals, n_problems)
    view.start = doubles_of(problems.start, view.offsets[n_problems])
    view.start_products = doubles_of(problems.start_products, view.offsets[n_problems])
    return 0
