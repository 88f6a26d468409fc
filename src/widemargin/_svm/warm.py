"""Warm starts: the coefficients from which a kernel machine is fitted again."""

from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp

from .._typing import Floats

if TYPE_CHECKING:
    from .machine import KernelMachine
    from .steps import Setup


def starting_coefficients(
    model: "KernelMachine", setup: "Setup", previous: dict[str, Any]
) -> Floats | None:
    """The coefficients in the `previous` state, or None if the fit must start from zero.

    They are used only if the numbers of rows and of machines are unchanged. With an indefinite
    kernel they could lead to another stationary point, so they are then used only to resume a
    fit that did not converge.
    """
    if previous.get("shape_fit_", (None,))[0] != model.shape_fit_[0]:
        return None
    if not model._given_kernel().is_semidefinite and not previous["fit_status_"]:
        return None
    old = type(model).__new__(type(model))
    old.__dict__.update(previous)
    try:
        old._check_fitted()
    except ValueError:  # its attributes were edited and no longer fit together
        return None
    machines = old._machines()
    if len(machines.intercept) != len(setup.intercept):
        return None
    terms = (machines.term_coef, old.support_[machines.term_support], machines.term_start)
    by_row = sp.csr_array(terms, shape=(len(setup.intercept), model.shape_fit_[0])).sorted_indices()
    offsets, places = setup.problems.variables()
    machine = np.repeat(setup.trained, np.diff(offsets))
    start = by_row[machine, setup.problems.order[places]]
    return start * np.repeat(old._dual_scale[setup.trained], np.diff(offsets))
