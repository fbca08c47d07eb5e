"""How results that are a few paragraphs and plain tables show themselves."""

import html
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

import pandas as pd

ROWS = 24


class Shown(ABC):
    """Paragraphs and tables, for a terminal or a notebook."""

    _most_rows: ClassVar[int | None] = ROWS

    @abstractmethod
    def _parts(self) -> list[str | pd.DataFrame]: ...

    def _number(self, value: float) -> str:
        return f"{value:.6g}"

    def _table(self, write: Callable[..., str]) -> str:
        return write(index=False, max_rows=self._most_rows, na_rep="", float_format=self._number)

    def __repr__(self) -> str:
        parts = (p if isinstance(p, str) else self._table(p.to_string) for p in self._parts())
        return "\n\n".join(filter(None, parts))

    def _repr_html_(self) -> str:
        return "".join(
            f"<pre>{html.escape(part)}</pre>"
            if isinstance(part, str)
            else self._table(part.to_html)
            for part in self._parts()
        )


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def share_stored(fits: pd.DataFrame) -> str:
    """How much of a partial run is stored, from one row for each condition and method."""
    share = fits.n_attempted.sum() / fits.n_planned.sum()
    return f"{min(share, 0.999):.1%}"  # never rounded up to the whole
