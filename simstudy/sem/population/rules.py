"""The tables under `[population]` that make its data realistic."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import BeforeValidator, Field, model_validator

from simstudy.core.errors import InputError, unknown
from simstudy.core.expressions import names_in, number
from simstudy.core.interfaces import Values
from simstudy.core.settings import Names, Settings
from simstudy.sem.ram import Layout

Setting = float | str
"""A number, or an expression in the factors."""


class Rule(Settings):
    """It holds in the conditions where `when` is true, and in its `groups` (all, by default)."""

    settings: ClassVar[tuple[str, ...]]  # the fields that are Settings, or lists of them

    when: bool | str = True
    groups: Names = ()

    def holds(self, group: str, values: Values) -> bool:
        return (not self.groups or group in self.groups) and bool(number(self.when, values))

    def scored(self) -> set[str]:
        """The names in its score, where they may be variables."""
        return names_in(getattr(self, "score", None))

    def names(self, layout: Layout) -> set[str]:
        read = names_in(self.when, *(getattr(self, field) for field in self.settings))
        return read | self.scored() - {*layout.names}

    def check(self, layout: Layout, groups: Sequence[str]) -> None:
        """Raise at a variable or group that the population lacks."""
        _check_known("group", self.groups, groups)
        self._check_variables(layout)
        if getattr(self, "score", None) is not None and not self.scored() & {*layout.names}:
            for name in sorted(self.scored()):
                raise InputError(f"score: {unknown('variable', name, layout.names[:-1])}")
            raise InputError("score: it must depend on a variable")

    def _check_variables(self, layout: Layout) -> None:
        _check_known("observed variable", getattr(self, "variables", ()), layout.observed)


def _check_known(kind: str, names: Sequence[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            raise InputError(unknown(kind, name, known))


class Nonnormal(Rule):
    """The shape of observed or latent `variables`, or of some variables' `errors`."""

    settings = ("skewness", "kurtosis")

    variables: Names = ()
    errors: Names = ()
    skewness: Setting = 0.0
    kurtosis: Setting = 0.0  # excess

    def _check_variables(self, layout: Layout) -> None:
        _check_known("variable", self.variables + self.errors, layout.names[:-1])


class Ordinal(Rule):
    """Items scored 1, 2, ... by how many `thresholds` they exceed."""

    settings = ("thresholds",)

    variables: Names = ()
    thresholds: tuple[Setting, ...] = Field(min_length=1, max_length=100)


class Selection(Rule):
    """Only the `top` share on a `score` are seen, or only those `above` a cut."""

    settings = ("top", "above")

    score: str
    top: Setting | None = None
    above: Setting | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.top is None) == (self.above is None):
            raise InputError("give either `top`, a share, or `above`, a cut score")
        return self


class Missing(Rule):
    """Values lost at a `rate`: completely at random, or more often at a high `score`."""

    settings = ("rate", "strength")

    variables: Names = ()
    rate: Setting
    score: str | None = None
    strength: Setting | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if (self.score is None) != (self.strength is None):
            raise InputError("`score` and `strength` (from -1 to 1) go together")
        return self


class PlannedMissing(Rule):
    """Each case leaves out the variables of one of the `patterns`, by chance."""

    settings = ("shares",)

    patterns: tuple[Names, ...] = Field(min_length=1)
    shares: tuple[Setting, ...] = ()

    def _check_variables(self, layout: Layout) -> None:
        _check_known("observed variable", sum(self.patterns, ()), layout.observed)
        if len(self.shares) not in (0, len(self.patterns)):
            raise InputError(f"{len(self.shares)} shares for {len(self.patterns)} patterns")


def _one_or_more(value: Any) -> Any:
    return (value,) if isinstance(value, Mapping) else value


_Rule = TypeVar("_Rule", bound=Rule)
Several = Annotated[tuple[_Rule, ...], BeforeValidator(_one_or_more)]
"""One `[table]` or several `[[tables]]`."""


def between(setting: Setting, values: Values, name: str, least: float, most: float) -> float:
    value = number(setting, values)
    if not least <= value <= most:
        raise InputError(f"{name} is {value:g}, but must lie between {least:g} and {most:g}")
    return value
