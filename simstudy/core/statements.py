"""Cut a model's text into statements, and point at their parts."""

import re
from collections.abc import Iterator
from typing import NamedTuple, NoReturn

from simstudy.core.errors import InputError, pointing
from simstudy.core.expressions import NAME, as_typed

MAX_LENGTH = 200_000

_CONTINUES = tuple("+-*/^(,~=")
_CLAUSE_LINE = re.compile(rf"for\s+{NAME}\s+in\b|if\b(?![^\"']*(~|:=))")


class Place(NamedTuple):
    """A span of one statement, for pointing at it in a message."""

    line: int  # 0 for a text that is not part of a model
    statement: str
    start: int
    end: int

    @classmethod
    def whole(cls, statement: str, line: int = 0) -> "Place":
        return cls(line, statement, 0, len(statement))

    @property
    def text(self) -> str:
        return self.statement[self.start : self.end]

    def part(self, start: int, end: int | None = None) -> "Place":
        """The span from `start` to `end` within this one, less the spaces around it."""
        text = self.text[start:end]
        first = self.start + start + len(text) - len(text.lstrip())
        return self._replace(start=first, end=first + len(text.strip()))

    def fail(self, message: str) -> NoReturn:
        where = f"line {self.line}: " if self.line else ""
        raise InputError(pointing(where + message, *self[1:]))


def statements(text: str) -> Iterator[Place]:
    """Split at line ends and semicolons, except inside a statement that is not finished."""
    number = 0
    parts: list[str] = []
    for at, line in enumerate(text.splitlines(), 1):
        for part in re.split("[#!](?!=)|#", as_typed(line))[0].split(";"):
            if not (part := part.strip()):
                continue
            continues = part.startswith((*_CONTINUES, ")")) or _CLAUSE_LINE.match(part)
            if parts and not (continues or parts[-1].endswith(_CONTINUES)):
                yield Place.whole(" ".join(parts), number)
                parts = []
            number = number if parts else at
            parts.append(part)
    if parts:
        yield Place.whole(" ".join(parts), number)


def canonical(text: str) -> str:
    """The model without its comments, spaces and line breaks, which do not affect results."""
    return "; ".join("".join(place.text.split()) for place in statements(text))


def split(place: Place, separator: str) -> list[Place]:
    """Split at each `separator` that stands outside brackets and is not an exponent's sign."""
    parts, depth, start = [], 0, 0
    for match in re.finditer(rf"(?<![\w.])[0-9.]+[eE][-+]|[(){{}}{separator}]", place.text):
        depth += (match[0] in "({") - (match[0] in ")}")
        if depth < 0:
            place.part(*match.span()).fail("this bracket closes nothing")
        if depth == 0 and match[0] == separator:
            parts.append(place.part(start, match.start()))
            start = match.end()
    if depth:
        place.fail("a bracket is not closed")
    return [*parts, place.part(start)]
