"""What each parameter may be. A name means the same in every estimator and function."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from .._core import kernel


class ParameterError(ValueError, TypeError):
    """A parameter has the wrong type or lies outside its range."""


class Rule(NamedTuple):
    """A test of a value, and the words that complete "must be ..."."""

    accepts: Callable[[Any], bool]
    description: str


def either(first: Rule, *others: Rule) -> Rule:
    if not others:
        return first
    rest = either(*others)
    return Rule(
        lambda value: first.accepts(value) or rest.accepts(value),
        f"{first.description} or {rest.description}",
    )


def number(accepts: Callable[[Any], bool], description: str) -> Rule:
    return Rule(lambda value: isinstance(value, (float, int, Real)) and accepts(value), description)


def integer(least: int, most: float = math.inf) -> Rule:
    limits = f"of at least {least}" if most == math.inf else f"from {least} to {most}"
    return Rule(
        lambda value: isinstance(value, (int, Integral)) and least <= int(value) <= most,
        f"an integer {limits}",
    )


def one_of(*options: str) -> Rule:
    return Rule(
        lambda value: isinstance(value, str) and value in options,
        " or ".join(map(repr, options)),
    )


NONE = Rule(lambda value: value is None, "None")
BOOLEAN = Rule(lambda value: isinstance(value, (bool, np.bool_)), "True or False")
FINITE = number(math.isfinite, "a finite number")
POSITIVE = number(lambda value: 0 < value < math.inf, "a positive finite number")
NON_NEGATIVE = number(lambda value: 0 <= value < math.inf, "a finite number of at least 0")
KERNEL_NAMES = tuple(name for name in kernel.KERNEL_NAMES if name != "precomputed")

RULES: dict[str, Rule] = {
    "C": number(lambda value: value > 0, "a positive number (inf for a hard margin)"),
    "bias_scale": NON_NEGATIVE,
    "break_ties": BOOLEAN,
    "cache_size": number(lambda value: value > 0, "a positive number of megabytes"),
    "class_weight": either(
        NONE, one_of("balanced"), Rule(lambda value: isinstance(value, Mapping), "a dict")
    ),
    "coef0": FINITE,
    "decision_function_shape": one_of("ovr", "ovo"),
    "degree": integer(0, 2**31 - 1),
    "epsilon": NON_NEGATIVE,
    "gamma": either(one_of("scale", "auto"), NON_NEGATIVE),
    "kernel": either(one_of(*KERNEL_NAMES, "precomputed"), Rule(callable, "a callable")),
    "learning_rate": either(one_of("auto"), FINITE),
    "max_iter": integer(-1),
    "max_time": either(NONE, number(lambda value: value >= 0, "a number of seconds")),
    "multi_class": one_of("ovo", "ovr", "tree"),
    "n_components": either(NONE, integer(1)),
    "n_jobs": either(
        NONE, Rule(lambda value: isinstance(value, Integral) and value != 0, "a non-zero integer")
    ),
    "norm": one_of("l2", "l1"),
    "nu": number(lambda value: 0 < value <= 1, "a number in (0, 1]"),
    # "deprecated" is scikit-learn's default, and means False. It is accepted so that the result of
    # a scikit-learn model's `get_params` can be passed on.
    "probability": Rule(either(BOOLEAN, one_of("deprecated")).accepts, BOOLEAN.description),
    "quantile": number(lambda value: 0 < value < 1, "a number strictly between 0 and 1"),
    "random_state": either(
        NONE,
        integer(0, 2**32 - 1),
        Rule(lambda value: isinstance(value, np.random.RandomState), "a RandomState"),
    ),
    "shrinking": BOOLEAN,
    "tol": POSITIVE,
    "verbose": either(BOOLEAN, integer(0)),
    "warm_start": BOOLEAN,
}


def check_parameters(
    owner: str, values: Mapping[str, Any], rules: Mapping[str, Rule] = RULES
) -> None:
    """Raise `ParameterError` for the first value that its rule rejects."""
    for name, rule in rules.items():
        if name in values and not rule.accepts(values[name]):
            raise ParameterError(
                f"The {name!r} parameter of {owner} must be {rule.description}. "
                f"Got {values[name]!r} instead."
            )
