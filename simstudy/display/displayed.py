"""The base class of every result: it shows the same parts in a terminal and in a notebook."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from html import escape
from typing import ClassVar, TypeAlias

import pandas as pd

from simstudy.display.formats import html, plain
from simstudy.display.layout import TableLayout

ROWS = 24  # a screen

Part: TypeAlias = str | pd.DataFrame | TableLayout


class Displayed(ABC):
    """A result that is shown as paragraphs, data frames and laid-out tables."""

    _most_rows: ClassVar[int | None] = ROWS  # of a data frame

    @abstractmethod
    def _parts(self) -> Sequence[Part]:
        """What to show, in order."""

    def _number(self, value: float) -> str:
        """A number in a data frame."""
        return f"{value:.6g}"

    def __repr__(self) -> str:
        return "\n\n".join(filter(None, map(self._as_text, self._parts())))

    def _repr_html_(self) -> str:
        return "\n".join([f"<style>{html.STYLE}</style>", *map(self._as_html, self._parts())])

    def _as_text(self, part: Part) -> str:
        if isinstance(part, TableLayout):
            return plain.text(part)
        return part if isinstance(part, str) else self._written(part.to_string)

    def _as_html(self, part: Part) -> str:
        if isinstance(part, TableLayout):
            return html.fragment(part)
        if isinstance(part, str):
            return f"<pre>{escape(part)}</pre>"
        return self._written(part.to_html)

    def _written(self, write: Callable[..., str]) -> str:
        return write(index=False, max_rows=self._most_rows, na_rep="", float_format=self._number)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
