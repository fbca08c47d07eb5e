"""Read a distribution that is written as a call to one of R's generators, without the count."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from simstudy.core.errors import InputError, unknown
from simstudy.core.expressions import names_in, number
from simstudy.core.interfaces import Values


class Family(NamedTuple):
    arguments: dict[str, float | None]  # by R's names, with its defaults
    is_valid: Callable[..., bool]


FAMILIES = {
    "runif": Family({"min": 0, "max": 1}, lambda low, high: low <= high),
    "rnorm": Family({"mean": 0, "sd": 1}, lambda _, sd: sd >= 0),
    "rlnorm": Family({"meanlog": 0, "sdlog": 1}, lambda _, sd: sd >= 0),
    "rbeta": Family({"shape1": None, "shape2": None}, lambda a, b: min(a, b) > 0),
    "rbinom": Family({"size": None, "prob": None}, lambda n, p: 0 <= p <= 1 and 0 <= n == int(n)),
    "rchisq": Family({"df": None}, lambda df: df > 0),
    "rexp": Family({"rate": 1}, lambda rate: rate > 0),
    "rgamma": Family({"shape": None, "rate": 1}, lambda shape, rate: min(shape, rate) > 0),
    "rlogis": Family({"location": 0, "scale": 1}, lambda _, scale: scale > 0),
    "rt": Family({"df": None}, lambda df: df > 0),
    "rweibull": Family({"shape": None, "scale": 1}, lambda shape, scale: min(shape, scale) > 0),
}


class Distribution(NamedTuple):
    """A call such as `runif(0.6, high)`, whose arguments are expressions in the factors."""

    family: str
    arguments: tuple[float | str, ...]

    def numbers(self, values: Values) -> tuple[float, ...]:
        """The arguments in one condition."""
        family = FAMILIES[self.family]
        numbers = tuple(number(argument, values) for argument in self.arguments)
        if not family.is_valid(*numbers):
            given = ", ".join(
                f"{k} = {x:g}" for k, x in zip(family.arguments, numbers, strict=True)
            )
            raise InputError(f"{self.family} cannot take {given}")
        return numbers


def read_distribution(text: str, known: Mapping[str, object]) -> Distribution:
    """A call to one of the `known` families."""
    if not (call := re.fullmatch(r"\s*(\w+)\s*\((.*)\)\s*", text, re.DOTALL)):
        raise InputError(f"expected a distribution such as runif(0.6, 0.8), not '{text:.80}'")
    if call[1] not in known:
        raise InputError(unknown("distribution", call[1], known))
    defaults, given = FAMILIES[call[1]].arguments, _split(call[2])
    named = {m[1]: m[2] for item in given if (m := re.fullmatch(r"(\w+)\s*=(?!=)(.*)", item))}
    unnamed = [item for item in given if not re.match(r"\w+\s*=(?!=)", item)]
    rest = [name for name in defaults if name not in named]
    arguments: dict[str, Any] = defaults | named | dict(zip(rest, unnamed, strict=False))
    is_complete = arguments.keys() == defaults.keys() and None not in arguments.values()
    if not is_complete or len(given) > len(defaults) or len(named) + len(unnamed) < len(given):
        raise InputError(f"{call[1]} takes ({', '.join(defaults)}), as in R but without the count")
    names_in(arguments)  # raises at a mistake in an argument
    return Distribution(call[1], tuple(arguments.values()))


def _split(arguments: str) -> list[str]:
    """Cut at the commas that are outside brackets."""
    items, depth = [""], 0
    for character in arguments:
        depth += (character == "(") - (character == ")")
        if character == "," and not depth:
            items.append("")
        else:
            items[-1] += character
    return [item.strip() for item in items] if arguments.strip() else []
