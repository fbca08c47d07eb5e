"""Turn text that varies with a condition into plain text: braces, ranges, `for` and `if`."""

import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from simstudy.core.errors import InputError
from simstudy.core.expressions import CONSTANTS, NAME, Expression, parse
from simstudy.core.interfaces import Level, Values
from simstudy.core.statements import MAX_LENGTH, Place

MAX_REPEATS = 50_000
GROUP = "group"

BRACES = re.compile(r"\{[^{}]*\}")
WORD = re.compile(r"(?:\{[^{}]*\}|[\w.])+")  # a name or a number, which may have braces
# A clause follows an operand, so a variable may still be called `if`.
_CLAUSE = re.compile(rf"""(?<=[\w)"'])\s+(?:for\b|if\b)(?:(?<=for)\s+({NAME})\s+in\b)?""")
_BARE_NAME = re.compile(rf"""\{{[^{{}}]*\}}|"[^"]*"|'[^']*'|(?<![\w.}}]){NAME}(?![\w.{{(])""")


class Formula(NamedTuple):
    """An expression, with the place at which it was written."""

    place: Place
    expression: Expression

    @classmethod
    def at(cls, place: Place) -> "Formula":
        if not place.text:
            place.fail("an expression is missing; since ! starts a comment in a model, write not")
        try:
            return cls(place, parse(place.text.replace("{", "(").replace("}", ")")))
        except InputError as error:
            place.fail(_cause(error))

    def check(self, known: Iterable[str]) -> None:
        try:
            self.expression.check(known)
        except InputError as error:
            self.place.fail(_cause(error))

    def __call__(self, values: Values) -> Level:
        """Its value. A whole number is an integer."""
        try:
            value = self.expression(values)
        except InputError as error:
            self.place.fail(_cause(error))
        value = value.item() if isinstance(value, np.generic) else value
        if not isinstance(value, float):
            return value
        if not math.isfinite(value):
            self.place.fail(f"this is {value}, not a finite number")
        is_whole = math.isclose(value, round(value), rel_tol=1e-12) and abs(value) < 2**53
        return round(value) if is_whole else value


def _cause(error: InputError) -> str:
    cause = str(error).partition("\n")[0]
    if cause.startswith(f"unknown name '{GROUP}'"):
        return f"`{GROUP}` can be read only in a population's modifiers and sizes"
    return cause


class Range(NamedTuple):
    """`first:last`, with both ends included."""

    first: Formula
    last: Formula

    @classmethod
    def at(cls, place: Place) -> "Range":
        first, colon, last = place.text.partition(":")
        if not colon or ":" in last:
            place.fail("expected a range, as in 1:items")
        return cls(Formula.at(place.part(0, len(first))), Formula.at(place.part(len(first) + 1)))

    def __call__(self, values: Values) -> range:
        first, last = (_whole_number(end, values) for end in self)
        return range(first, last + 1)


def _whole_number(formula: Formula, values: Values) -> int:
    value = formula(values)
    if not isinstance(value, int):
        formula.place.fail(f"a range needs whole numbers, but this is {value!r:.80}")
    if abs(value) > 10**15:
        formula.place.fail(f"{value:.3g} is too large for a range")
    return int(value)


@dataclass
class Budget:
    """What one text may still expand to. It is charged before the text is built."""

    repeats: int = MAX_REPEATS
    characters: int = MAX_LENGTH

    def repeat(self, times: int, place: Place) -> None:
        self.repeats -= times
        if self.repeats < 0:
            place.fail(f"ranges and `for` may repeat things {MAX_REPEATS:,} times in all")

    def write(self, characters: int, place: Place) -> None:
        self.characters -= characters
        if self.characters < 0:
            place.fail(f"expanded text may have {MAX_LENGTH:,} characters")


@dataclass(frozen=True)
class Scope:
    """The values that a text may read: the condition's, and the `counters` of its clauses."""

    values: Values
    counters: Mapping[str, int] = field(default_factory=dict)
    budget: Budget = field(default_factory=Budget)

    def counting(self, name: str, number: int) -> "Scope":
        return Scope({**self.values, name: number}, {**self.counters, name: number}, self.budget)

    def with_counters(self, expression: str) -> str:
        """An expression with the number of each counter that it names outside braces."""

        def numbered(match: re.Match[str]) -> str:
            return as_operand(self.counters[match[0]]) if match[0] in self.counters else match[0]

        return _BARE_NAME.sub(numbered, expression) if self.counters else expression


@dataclass(frozen=True)
class Template:
    """A statement or a list's item, and the clauses that follow it."""

    body: Place
    loops: tuple[tuple[Place, Range], ...] = ()  # each counter's name, and its numbers
    condition: Formula | None = None

    @property
    def varies(self) -> bool:
        return bool(self.loops or self.condition or re.search("[{}]", self.body.text))

    @property
    def repeats(self) -> bool:
        return bool(self.loops) or any(isinstance(piece, Range) for piece in pieces(self.body))

    def formulas(self) -> Iterator[tuple[Formula, set[str]]]:
        """Each expression in its braces and clauses, with the counters that it may read."""
        counters: set[str] = set()
        for counter, numbers in self.loops:
            yield from ((end, set(counters)) for end in numbers)
            counters.add(counter.text)
        for piece in (*pieces(self.body), self.condition):
            if isinstance(piece, Range):
                yield from ((end, counters) for end in piece)
            elif isinstance(piece, Formula):
                yield piece, counters

    def names(self) -> set[str]:
        """The names that its braces and clauses read, besides its own counters."""
        return {n for f, own in self.formulas() for n in f.expression.names if n not in own}

    def check(self, known: Iterable[str]) -> None:
        """Raise at a name that is not `known`, and at a counter that would hide one that is."""
        known = list(known)
        for formula, counters in self.formulas():
            formula.check([*known, *counters])
        for counter, _ in self.loops:
            if counter.text in known:
                counter.fail(f"'{counter.text}' has a value already; count with another name")
            known.append(counter.text)

    def scopes(self, outer: Scope) -> Iterator[Scope]:
        """One for each repetition whose condition holds. The first loop is the outermost."""
        counted: list[dict[str, int]] = [{}]
        for counter, numbers in self.loops:
            spans = []
            for counters in counted:
                spans.append(numbers({**outer.values, **counters}))
                outer.budget.repeat(len(spans[-1]), self.body)
            pairs = zip(counted, spans, strict=True)
            counted = [counters | {counter.text: i} for counters, span in pairs for i in span]
        for counters in counted:
            values = {**outer.values, **counters}
            if self.condition is None or holds(self.condition, values):
                yield replace(outer, values=values, counters={**outer.counters, **counters})


def holds(condition: Formula, values: Values) -> bool:
    """Whether a condition is true, or a number other than 0."""
    if isinstance(verdict := condition(values), str):
        condition.place.fail("expected a comparison, such as n == 100")
    return bool(verdict)


def masked(text: str) -> str:
    """`text` with its braces and their contents as letters, so that its structure shows."""
    return BRACES.sub(lambda match: "_" * len(match[0]), text)


@lru_cache(maxsize=4096)
def template(place: Place) -> Template:
    """Parse the clauses, or raise an InputError that points at the mistake."""
    clauses = list(_CLAUSE.finditer(masked(place.text)))
    starts = [*(clause.start() for clause in clauses), len(place.text)]
    loops, condition = [], None
    for clause, end in zip(clauses, starts[1:], strict=True):
        keyword, rest = place.part(*clause.span()), place.part(clause.end(), end)
        if condition is not None:
            keyword.fail("one `if` comes last, after any `for`; join conditions with and")
        if clause[1]:
            loops.append((place.part(*clause.span(1)), Range.at(rest)))
        elif keyword.text == "if":
            condition = Formula.at(rest)
        else:
            keyword.fail("expected a counter and a range, as in: for i in 1:items")
    return Template(place.part(0, starts[0]), tuple(loops), condition)


def item_template(text: str, known: Collection[str]) -> Template:
    """An option, a key or a list's item. One such as "test if equal" is a name, with no clause."""
    place = Place.whole(text)
    if "{" in text or re.search("[<>=]", text.partition(" if")[2]):
        return template(place)
    with suppress(InputError):
        if not (parsed := template(place)).loops and parsed.names() <= {*known, *CONSTANTS}:
            return parsed
    return Template(place)


@lru_cache(maxsize=4096)
def pieces(place: Place) -> tuple[str | Formula | Range, ...]:
    """Plain texts, and between them what stands in braces."""
    if stray := re.search("[{}]", masked(place.text)):
        place.part(*stray.span()).fail("this brace has no partner; braces do not nest")
    found: list[str | Formula | Range] = []
    start = 0
    for match in BRACES.finditer(place.text):
        inside = place.part(match.start() + 1, match.end() - 1)
        is_range = ":" in re.sub(r""""[^"]*"|'[^']*'""", "", inside.text)
        found += [place.text[start : match.start()], (Range if is_range else Formula).at(inside)]
        start = match.end()
    return (*found, place.text[start:])


def as_text(value: Level) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def as_operand(value: Level) -> str:
    """A value as part of an expression. In brackets if negative, since -1^2 is not (-1)^2."""
    if isinstance(value, str):
        return value
    return f"({value})" if value < 0 else str(int(value) if isinstance(value, bool) else value)


def spellings(place: Place, scope: Scope, write: Callable[[Level], str] = as_text) -> list[str]:
    """The text for each combination of its ranges' numbers, with values written by `write`."""
    choices: list[Any] = []
    for piece in pieces(place):
        if isinstance(piece, Range):
            choices.append(piece(scope.values))
        else:
            choices.append([piece if isinstance(piece, str) else write(piece(scope.values))])
    count = math.prod(map(len, choices))
    if count == 0:
        return []
    if count > 1:
        scope.budget.repeat(count, place)
    scope.budget.write(count * sum(len(str(choice[0])) for choice in choices), place)
    texts = [[*map(write, choice)] if isinstance(choice, range) else choice for choice in choices]
    return ["".join(chosen) for chosen in product(*texts)]


def names_read(text: str) -> set[str]:
    """The names that the braces and clauses of an option or of a list's item read.

    Constants such as `pi` are among them, since a factor may have such a name.
    """
    return template(Place.whole(text)).names()


def expand_items(items: str | Iterable[str], scope: Scope) -> Iterator[tuple[str, Scope]]:
    """Each plain item, with the scope in which it was written."""
    for item in [items] if isinstance(items, str) else items:
        parsed = item_template(item, scope.values)
        for inner in parsed.scopes(scope):
            yield from ((text, inner) for text in spellings(parsed.body, inner))


def expand_list(items: str | Iterable[str], values: Values) -> list[str]:
    """The plain items that one text, or a list of them, stands for."""
    return [text for text, _ in expand_items(items, Scope(values))]


def expand_table(table: Mapping[str, Any], values: Values) -> dict[str, Any]:
    """A table of expressions, with an entry for each item that a key stands for.

    An expression may read its key's counters, or have a range that is as long as its key's.
    """
    expanded: dict[str, Any] = {}
    outer = Scope(values)
    for key, setting in table.items():
        parsed = item_template(key, values)
        for scope in parsed.scopes(outer):
            names, settings = spellings(parsed.body, scope), [setting]
            if isinstance(setting, str):
                settings = spellings(Place.whole(scope.with_counters(setting)), scope, as_operand)
            if len(settings) == 1:
                settings *= len(names)
            if len(settings) != len(names):
                parsed.body.fail(f"these are {len(names)} names, for {len(settings)} values")
            for name, one in zip(names, settings, strict=True):
                if name in expanded:
                    parsed.body.fail(f"'{name}' is given twice")
                expanded[name] = one
    return expanded


def expand_stated(table: Mapping[str, float | str], values: Values) -> dict[str, float | str]:
    """`[true]` or `[null]` in one condition. A plain name comes before a range that includes it."""
    expanded: dict[str, float | str] = {}
    for key, setting in sorted(table.items(), key=lambda item: "{" not in item[0]):
        varies = "{" in f"{key}{setting}"
        expanded |= expand_table({key: setting}, values) if varies else {key: setting}
    return expanded
