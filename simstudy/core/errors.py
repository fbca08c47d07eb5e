"""The error raised for bad input, and the pieces of its messages."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """Something the user can fix. The message names the place and the cause."""


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put `place` in front of the message of any InputError raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from error.__cause__


def unknown(kind: str, name: str, known: Iterable[str]) -> str:
    """A message for a name that does not exist: the near miss, and the names that do."""
    names = list(dict.fromkeys(known))
    by_case = {candidate.lower(): candidate for candidate in names}
    message = f"unknown {kind} '{name[:80]}'"
    if near := get_close_matches(name[:80].lower(), by_case, n=1):
        message += f"; did you mean '{by_case[near[0]]}'?"
    if names:
        message += f" (known: {', '.join(names[:40])}{', ...' if len(names) > 40 else ''})"
    return message


def pointing(message: str, line: str, start: int, end: int) -> str:
    """`message`, then `line` with carets under the characters from `start` to `end`."""
    first = max(0, start - 60)
    shown = "".join(c if c.isprintable() else " " for c in line[first : start + 60])
    carets = "^" * min(max(1, end - start), 60)
    return f"{message}\n    {shown}\n    {' ' * (start - first)}{carets}"
