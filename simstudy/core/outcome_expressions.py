"""Expressions that read a replication's results: references to them, ranges, and missing values.

A result is an array (reps,) with NaN where it is missing, and a range is (members, reps).
"""

import re
from collections.abc import Callable
from functools import lru_cache, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from simstudy.core.errors import InputError, unknown
from simstudy.core.expressions import FUNCTIONS, TOKEN, Expression, Function, Parser, Step

QUANTITIES = ("se", "p", "lower", "upper", "truth")

_QUOTED, _BRACES = r"`[^`]+`", r"\{[^{}]*\}"
_PLAIN = rf"(?:[^\W\d]|{_BRACES})(?:[\w.]|{_BRACES})*"
_REFERENCE = re.compile(rf"(?:({_QUOTED}|(?<![\w.])[\w.]+)\$)?({_QUOTED}|{_PLAIN})")
_OVER_A_RANGE: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "any": lambda x: (x != 0).any(axis=0),
    "all": lambda x: (x != 0).all(axis=0),
    "sum": lambda x: x.sum(axis=0),
    "mean": lambda x: x.sum(axis=0) / len(x),
    "min": lambda x: np.fmin.reduce(x, axis=0, initial=np.nan),
    "max": lambda x: np.fmax.reduce(x, axis=0, initial=np.nan),
}


class Reference(NamedTuple):
    """A name in an outcome, as in `quantity(method$name)`. It may have braces."""

    name: str
    method: str = ""
    quantity: str = "estimate"
    is_quoted: bool = False

    @property
    def is_bare(self) -> bool:
        """Whether it could also be one of the condition's values."""
        return self == Reference(self.name)


def lined_up_results(values: tuple[Any, ...]) -> None:
    if len(lengths := {len(value) for value in values if np.ndim(value) == 2}) > 1:
        raise InputError(f"ranges of {min(lengths)} and {max(lengths)} items cannot be paired")


def _strictly(apply: Callable[..., Any], *values: Any) -> Any:
    """Missing wherever an argument is. R's `FALSE & NA` is false, which would bias a rate."""
    if any(isinstance(value, str) for value in values):
        return apply(*values)
    lined_up_results(values)
    return np.where(reduce(np.logical_or, map(np.isnan, values)), np.nan, apply(*values))


def _choose(test: Any, yes: Any, no: Any) -> Any:
    """Missing where the test is. The branch that is not taken may be."""
    if any(isinstance(value, str) for value in (test, yes, no)):
        raise InputError("in an outcome, ifelse takes numbers and not text")
    lined_up_results((test, yes, no))
    return np.where(np.isnan(test), np.nan, np.where(test, yes, no))


def _over(apply: Callable[[np.ndarray], np.ndarray], *values: Any) -> np.ndarray:
    """Over the members of all of the arguments, and missing if one of them is."""
    parts = [np.atleast_2d(value) for value in values]
    reps = max(part.shape[1] for part in parts)
    members = np.concatenate([np.broadcast_to(part, (len(part), reps)) for part in parts])
    return np.where(np.isnan(members).any(axis=0), np.nan, apply(members))


class _OutcomeParser(Parser):
    token = re.compile(rf"(?P<reference>{_REFERENCE.pattern})|{TOKEN.pattern}")

    def call(self, function: Function, token: Step) -> None:
        apply = _choose if token.what == "ifelse" else partial(_strictly, function.apply)
        super().call(function._replace(apply=apply), token)

    def operand(self, depth: int) -> None:
        if self.tokens[-1].kind != "reference":
            super().operand(depth)
            return
        token = self.tokens.pop()
        if self.take("("):
            self.function(token, depth)
        else:
            self.reference(token, "estimate")

    def reference(self, token: Step, quantity: str) -> None:
        if token.kind != "reference":
            self.fail(f"{quantity} takes one name, as in {quantity}(b)", token)
        method, name = _REFERENCE.findall(token.what)[0]
        found = Reference(name.strip("`"), method.strip("`"), quantity, name.startswith("`"))
        self.steps.append(token._replace(kind="name", what=found))

    def function(self, token: Step, depth: int) -> None:
        if token.what in QUANTITIES:
            self.reference(self.tokens.pop(), token.what)
            self.expect(")")
        elif token.what in _OVER_A_RANGE:
            count, apply = self.arguments(depth), partial(_over, _OVER_A_RANGE[token.what])
            if count == 2 and token.what in FUNCTIONS:  # min and max of a pair, as elsewhere
                self.call(FUNCTIONS[token.what], token)
            else:
                super().call(Function(count, apply), token)
        elif token.what in FUNCTIONS:
            super().function(token, depth)
        else:
            known = [*QUANTITIES, *_OVER_A_RANGE, *FUNCTIONS]
            self.fail(unknown("function", token.what, known), token)

    def expect(self, symbol: str) -> None:
        token = self.tokens[-1]
        if token.what in ("~", "=") and "~" in self.text[token.start : token.end + 1]:
            self.fail("put a parameter's name in backquotes, as in `f=~x2`", token)
        super().expect(symbol)


@lru_cache(maxsize=1024)
def parse_outcome(text: str) -> Expression:
    """Parse an outcome. The expression's `names` are References."""
    return _OutcomeParser(text).parsed()
