"""Expand a model's text to plain lavaan syntax, in which each statement keeps its line."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

from simstudy.core.errors import InputError
from simstudy.core.expansion import (
    GROUP,
    WORD,
    Scope,
    Template,
    as_operand,
    masked,
    pieces,
    spellings,
    template,
)
from simstudy.core.interfaces import Level, Values
from simstudy.core.statements import MAX_LENGTH, Place, split, statements

_OPERATOR = re.compile(r"=\s*~|~\s*\*\s*~|~\s*~|<~|\|\s*~|:\s*=|[=<>]=|[~|<>]")
_RANGE = re.compile(r"""\{(?:[^{}:"']|"[^"{}]*"|'[^'{}]*')*:[^{}]*\}""")
_TOKEN = re.compile(r"(?<![\w.])[0-9.]+[eE][-+]?[0-9]+|[\w.]+|\S")
_VECTOR = re.compile(r"c\s*\((.*)\)")


@lru_cache(maxsize=64)
def templates(text: str) -> tuple[Template, ...]:
    """A model's statements with their clauses."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"a model may have {MAX_LENGTH:,} characters, not {len(text):,}")
    found = tuple(map(template, statements(text)))
    for statement in found:
        pieces(statement.body)  # raises at a mistake in its braces
    return found


def model_varies(text: str) -> bool:
    return any(statement.varies for statement in templates(text))


def expand_model(text: str, values: Values, groups: int = 0) -> str:
    """The plain model in one condition. Given a population's `groups`, modifiers read `group`."""
    lines = defaultdict(list)
    outer = Scope(values)
    for statement in templates(text):
        for scope in statement.scopes(outer):
            if plain := _statement(statement.body, scope, groups):
                lines[statement.body.line].append(plain)
    return "\n".join("; ".join(lines[number + 1]) for number in range(max(lines, default=0)))


def modifiers_in(text: str) -> Iterator[str]:
    """The modifiers of a model's terms, as they were written."""
    for body in (statement.body for statement in templates(text)):
        if operator := _OPERATOR.search(masked(body.text)):
            for term in split(body.part(operator.end()), "+"):
                yield from (modifier.text for modifier in split(term, "*")[:-1])


def as_written(text: str, line: int) -> str:
    """The statements that begin on a line of the unexpanded model."""
    return "; ".join(place.text for place in statements(text) if place.line == line)


def _statement(body: Place, scope: Scope, groups: int) -> str:
    """Empty if one of its sides has no terms."""
    operator = _OPERATOR.search(masked(body.text))
    if operator is None:  # a factor's text may be a whole statement
        return "; ".join(_repeated(body, scope))
    left, right = body.part(0, operator.start()), body.part(operator.end())
    if not left.text or not right.text:
        body.fail(f"{operator[0]} needs a term on each side")
    scope.budget.write(len(operator[0]) + 4, body)
    if ":" in operator[0]:
        names = _repeated(left, scope)
        if len(names) > 1:
            left.fail("to define several names, repeat the statement with `for`")
        return f"{names[0]} := {expand_sum(right, scope)}" if names else ""
    if operator[0] in ("==", "<", ">", "<=", ">="):
        return f"{expand_sum(left, scope)} {operator[0]} {expand_sum(right, scope)}"
    sides = [
        " + ".join(text for term in split(side, "+") for text in _term(term, scope, groups))
        for side in (left, right)
    ]
    return f"{sides[0]} {operator[0]} {sides[1]}" if all(sides) else ""


def _term(term: Place, scope: Scope, groups: int) -> list[str]:
    """`modifier*variable`, once for each number of its ranges."""
    *modifiers, variable = split(term, "*")
    factors = [_modifier(modifier, scope, groups) for modifier in modifiers]
    factors.append(_repeated(variable, scope))
    if modifiers and factors[-1] == [""]:
        return []
    return ["*".join(chosen) for chosen in _in_step(factors, term, scope) if any(chosen)]


def _modifier(modifier: Place, scope: Scope, groups: int) -> list[str]:
    """A modifier that reads `group` becomes `c(...)`, with an item for each group."""
    vector = _VECTOR.fullmatch(modifier.text)
    items = split(modifier.part(*vector.span(1)), ",") if vector else [modifier]
    if groups and _reads_group(modifier):
        if len(items) not in (1, groups):
            modifier.fail(f"there are {len(items)} values for {groups} groups")
        scope.budget.write(2 * groups, modifier)
        each = [
            _repeated(items[g % len(items)], scope.counting(GROUP, g + 1), is_expression=True)
            for g in range(groups)
        ]
        return [f"c({', '.join(chosen)})" for chosen in _in_step(each, modifier, scope)]
    texts = [text for item in items for text in _repeated(item, scope, is_expression=True)]
    return [f"c({', '.join(texts)})"] if vector else texts


@lru_cache(maxsize=4096)
def _reads_group(modifier: Place) -> bool:
    unquoted = re.sub(r""""[^"]*"|'[^']*'""", "", modifier.text)
    return GROUP in {*WORD.findall(unquoted), *Template(modifier).names()}


def _repeated(place: Place, scope: Scope, is_expression: bool = False) -> list[str]:
    """The text for each number of its ranges. Those of different names advance together."""
    parts: list[list[str]] = []
    start = 0
    for word in WORD.finditer(place.text):
        if "{" in word[0]:
            parts.append([place.text[start : word.start()]])
            parts.append(spellings(place.part(*word.span()), scope, _in_model))
            start = word.end()
    parts.append([place.text[start:]])
    scope.budget.write(sum(len(plain[0]) for plain in parts[::2]) + 3, place)
    if is_expression:
        parts[::2] = [[scope.with_counters(plain[0])] for plain in parts[::2]]
    return ["".join(chosen) for chosen in _in_step(parts, place, scope)]


def _in_model(value: Level) -> str:
    """A factor's text may have several lines, which must not move the lines after it."""
    if isinstance(value, str):
        return "; ".join(place.text for place in statements(value))
    return as_operand(value)


def _in_step(parts: list[list[str]], place: Place, scope: Scope) -> Iterator[tuple[str, ...]]:
    """The parts' first texts, then their second ones. A part with one text is repeated."""
    lengths = {len(part) for part in parts} - {1}
    if len(lengths) > 1:
        place.fail(f"its ranges advance together, but have {min(lengths)} and {max(lengths)} items")
    count = min(lengths, default=1)
    if count > 1:
        scope.budget.write((count - 1) * sum(len(p[0]) for p in parts if len(p) == 1), place)
    return zip(*(part * count if len(part) == 1 else part for part in parts), strict=True)


def expand_sum(expression: Place, scope: Scope) -> str:
    """An expression in which the innermost term around each range is a sum, in brackets.

    So `(l{1:2})^2 - e{1:2}/2` is `((l1 + l2))^2 - (e1/2 + e2/2)`. An empty sum is 0.
    """
    text, start = "", 0
    for first, last in _summed_terms(expression):
        terms = _repeated(expression.part(first, last), scope, is_expression=True)
        text += _repeated(expression.part(start, first), scope, is_expression=True)[0]
        text, start = f"{text} ({' + '.join(terms) or 0}) ", last
    return (text + _repeated(expression.part(start), scope, is_expression=True)[0]).strip()


def _summed_terms(expression: Place) -> list[tuple[int, int]]:
    """The span of the term around each range. A term ends at a bracket, a comma, + or -."""
    ranges = [match.start() for match in _RANGE.finditer(expression.text)]
    if not ranges:
        return []
    split(expression, ",")  # raises unless the brackets match
    spans: list[tuple[int, int]] = []
    starts, summed = [0], [False]  # of the term that is open at each depth
    after_operand = False
    for token in _TOKEN.finditer(masked(expression.text) + ")"):
        word = token[0]
        if word == "(":
            starts.append(token.end())
            summed.append(False)
        elif word in (")", ",") or (word in ("+", "-") and after_operand):
            if summed[-1]:
                if spans and spans[-1][0] >= starts[-1]:
                    expression.part(starts[-1], token.start()).fail("sums of ranges do not nest")
                spans.append((starts[-1], token.start()))
            starts[-1], summed[-1] = token.end(), False
            if word == ")":
                del starts[-1], summed[-1]
        elif _RANGE.search(expression.text, *token.span()):
            summed[-1] = True
        after_operand = word == ")" or bool(re.match(r"[\w.]", word))
    return spans
