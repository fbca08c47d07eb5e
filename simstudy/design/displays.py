"""The options of a table, a plot or a comparison, whether a design or a command gives them."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic import Field

from simstudy.core.errors import InputError, located, unknown
from simstudy.core.quantiles import probability_of
from simstudy.core.settings import Names, Settings
from simstudy.design.factors import RESULT_COLUMNS

DIMENSIONS = ("method", "estimand", "true", "hypothesis")
"""What results can be laid out by, besides the factors."""

NAMED_RATES = {"type1_error": "null", "power": "alternative"}
"""Names for the rejection rate under one hypothesis."""

PLOT_OPTIONS = {
    "power": ("x", "lines", "panels"),
    "type1_error": ("x", "lines", "panels", "band"),
    "bias": ("x", "lines", "panels"),
    "coverage": ("x", "lines", "panels", "band"),
    "curves": ("measure", "x", "lines", "panels", "band"),
    "nested_loop": ("measure", "loops", "band"),
    "zip": (),
    "versus": ("measure",),
    "failures": ("measure", "rows", "columns"),
}
"""Each kind of plot, and the options that it has besides those of a `DisplayOptions`."""


class DisplayOptions(Settings):
    """Which results to show, and what to call things. What is left empty is not restricted."""

    measure: Names = ()
    estimand: Names = ()
    method: Names = ()
    only: dict[str, Any] = {}
    labels: dict[str, str] = {}
    title: str = ""

    def placed(self) -> list[str]:
        """The factors and other dimensions that the options lay out."""
        return []

    def check(self, factors: Iterable[str]) -> None:
        known, placed = [*factors, *DIMENSIONS], self.placed()
        for name in [*placed, *self.only]:
            if name not in known:
                raise InputError(unknown("factor", name, known))
            if placed.count(name) > 1:
                raise InputError(f"'{name}' is laid out twice")


class TableOptions(DisplayOptions):
    rows: Names | None = None
    columns: Names | None = None
    digits: int | None = Field(None, ge=0, le=12)
    mcse: bool = True
    band: float = Field(0.5, gt=0, le=1)  # half the width of Bradley's band, as a share of alpha
    number: int | str = ""
    note: str = ""

    def placed(self) -> list[str]:
        names = [*(self.rows or ()), *(self.columns or ())]
        if "measure" in names:
            names.remove("measure")  # only a table can lay out several measures
        return names


class PlotOptions(DisplayOptions):
    kind: str
    x: str | None = None
    lines: Names | None = None
    panels: Names | None = None
    loops: Names | None = None
    rows: Names | None = None
    columns: Names | None = None
    band: float = Field(0.5, gt=0, le=1)

    def placed(self) -> list[str]:
        given = ([self.x] if self.x else [], self.lines, self.panels, self.loops)
        return [name for names in (*given, self.rows, self.columns) for name in names or ()]

    def check(self, factors: Iterable[str]) -> None:
        if self.kind not in PLOT_OPTIONS:
            raise InputError(unknown("kind of plot", self.kind, PLOT_OPTIONS))
        shared = DisplayOptions.model_fields.keys() - {"measure"}
        allowed = {"kind", *PLOT_OPTIONS[self.kind], *shared}
        if refused := self.model_fields_set - allowed:
            raise InputError(f"a {self.kind} plot has no option '{min(refused)}'")
        if len(self.measure) > 1:
            raise InputError("a plot shows one measure")
        super().check(factors)


class Published(Settings):
    """A design's `[published]`: what is known about a table of someone else's results."""

    source: str = "the published table"
    replications: int = Field(ge=1)  # of each condition
    table: str = ""  # CSV
    measure: str = "rejection_rate"  # in columns that are named for a method or an estimand
    decimals: int | None = Field(None, ge=0, le=16)
    percent: bool = False  # rates are out of 100


def check_declared(
    tables: Mapping[str, Any], plots: Mapping[str, Any], factors: Iterable[str]
) -> None:
    """Find the mistakes in a design's tables and plots that can be found before it runs."""
    measures = sorted({*RESULT_COLUMNS, *NAMED_RATES})
    sections = {"tables": (TableOptions, tables), "plots": (PlotOptions, plots)}
    for section, (kind, declared) in sections.items():
        for name, given in declared.items():
            with located(f"{section}.{name}"):
                if not re.fullmatch(r"\w[\w. -]{0,99}", name):
                    raise InputError("its name is that of its file: use letters, digits and '_'")
                options = kind(**given)
                options.check(factors)
                named = {name for name in options.measure if not probability_of(name)}
                if strange := named - set(measures):
                    raise InputError(unknown("measure", min(strange), measures))
