"""Whether a search's best values lie on the edge of its grid, where better ones may lie beyond."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

# A parameter needs this many values to have an inside, and so an edge.
_FEWEST_VALUES = 3


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and type(value) is not bool


def grid_edges(grid: Sequence[Mapping[str, Any]], best: int) -> dict[str, str]:
    """For each number of the best candidate that is on an edge, "lowest" or "highest".

    Candidates that differ from it in a string, such as their kernel, may come from another grid,
    and are not counted. Zero and infinity are not edges, since few parameters can go beyond them.
    """
    chosen, edges = grid[best], {}

    def choices(candidate: Mapping[str, Any]) -> dict[str, str]:
        return {name: value for name, value in candidate.items() if isinstance(value, str)}

    for name, value in chosen.items():
        if not is_number(value) or value == 0 or math.isinf(value):
            continue
        alike = (each for each in grid if choices(each) == choices(chosen))
        values = sorted({each[name] for each in alike if is_number(each.get(name))})
        if len(values) >= _FEWEST_VALUES and value in (values[0], values[-1]):
            edges[name] = "lowest" if value == values[0] else "highest"
    return edges


def edge_advice(edges: Mapping[str, str]) -> str:
    """A sentence about these edges."""
    where = ", and ".join(f"{name} is the {side} tried" for name, side in edges.items())
    return f"The best {where}: extend the grid."
