"""The tables under `[population]` that make its data realistic."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from simstudy.core.errors import InputError, located, unknown
from simstudy.core.expressions import names_in, number
from simstudy.core.interfaces import Values
from simstudy.core.settings import Names, Settings
from simstudy.sem.population.margins import margin_call
from simstudy.sem.ram import Layout

Setting = float | str
"""A number, or an expression in the factors."""


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else (value,)


OneOrEach = Annotated[tuple[Setting, ...], BeforeValidator(_as_list)]
"""One setting for all, or a list with one for each."""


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

    settings = ("skewness", "kurtosis", "df", "independent")

    variables: Names = ()
    errors: Names = ()
    skewness: Setting | tuple[Setting, ...] = 0.0
    kurtosis: Setting | tuple[Setting, ...] = 0.0  # excess
    margin: str | None = None
    df: Setting | None = None
    independent: bool | str = False

    def names(self, layout: Layout) -> set[str]:
        with located("margin"):
            arguments = () if self.margin is None else margin_call(self.margin).arguments
        return super().names(layout) | names_in(arguments)

    def _check_variables(self, layout: Layout) -> None:
        _check_known("variable", self.variables + self.errors, layout.names[:-1])
        self.names(layout)  # raises at a mistake in the margin
        self.split(layout)

    def split(self, layout: Layout) -> list[Self]:
        """Rules with one skewness and kurtosis each: itself, or one for each variable and error."""
        moments = {"skewness": self.skewness, "kurtosis": self.kurtosis}
        lists = {key: value for key, value in moments.items() if isinstance(value, tuple)}
        if not lists:
            return [self]
        variables = self.variables if self.variables or self.errors else layout.observed
        targets = [{"variables": (name,), "errors": ()} for name in variables]
        targets += [{"variables": (), "errors": (name,)} for name in self.errors]
        for key, value in lists.items():
            if len(value) != len(targets):
                raise InputError(f"{key}: {len(value)} values for {len(targets)} variables")
        return [
            self.model_copy(update=target | {key: value[at] for key, value in lists.items()})
            for at, target in enumerate(targets)
        ]


class Discrete(Rule):
    """Exogenous `variables` that each take one of the `values`, or together one row of them."""

    settings = ("values", "shares")

    variables: Names = Field(min_length=1)
    values: tuple[OneOrEach, ...] = Field(((0.0,), (1.0,)), min_length=2, max_length=1000)
    shares: tuple[Setting, ...] = ()

    def _check_variables(self, layout: Layout) -> None:
        _check_known("variable", self.variables, layout.names[:-1])
        if {len(row) for row in self.values} not in ({1}, {len(self.variables)}):
            raise InputError("values: list numbers, or rows that have one for each variable")
        if len(self.shares) not in (0, len(self.values)):
            raise InputError(f"{len(self.shares)} shares for {len(self.values)} values")


class Ordinal(Rule):
    """Items scored 1, 2, ... by how many `thresholds` they exceed, the model's by default."""

    settings = ()  # its thresholds and guessing count as the model's, and so may be random

    variables: Names = ()
    thresholds: tuple[Setting, ...] = Field((), min_length=1, max_length=100)
    link: Literal["logit", "probit"] | None = None
    guessing: OneOrEach = ()

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.thresholds or self.link or self.guessing):
            raise InputError("give `thresholds`, a `link` or `guessing`")
        return self


class Misfit(Rule):
    """Model error, which gives a model with `df` degrees of freedom this `rmsea`."""

    settings = ("rmsea", "df", "seed")

    rmsea: Setting
    df: Setting | None = None
    seed: Setting = 1.0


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
    """Values lost at a `rate`: completely at random, or more often at a high `score`.

    With `waves`, cases drop out for good, and the score is by default the last wave's sum.
    """

    settings = ("rate", "strength")

    variables: Names = ()
    waves: tuple[Names, ...] = Field((), min_length=2)
    rate: Setting | tuple[Setting, ...]
    score: str | None = None
    strength: Setting | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        is_by_last_wave = self.waves and self.score is None
        if (self.score is None) != (self.strength is None) and not is_by_last_wave:
            raise InputError("`score` and `strength` (from -1 to 1) go together")
        if self.waves and self.variables:
            raise InputError("give either `variables` or `waves`")
        if isinstance(self.rate, tuple) and (
            not self.waves or len(self.rate) != len(self.waves) - 1
        ):
            raise InputError("give one `rate`, or one for each of the `waves` after the first")
        return self

    @property
    def rates(self) -> tuple[Setting, ...]:
        """The rate, or that of each wave after the first."""
        if isinstance(self.rate, tuple):
            return self.rate
        return (self.rate,) * max(1, len(self.waves) - 1)

    def _check_variables(self, layout: Layout) -> None:
        names = sum(self.waves, ())
        _check_known("observed variable", self.variables + names, layout.observed)
        if len({*names}) < len(names) or not all(self.waves):
            raise InputError("waves: each needs a variable, and none may be listed twice")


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


def shares_of(settings: Sequence[Setting], count: int, values: Values) -> np.ndarray:
    """The probabilities of `count` alternatives, which are equal if none is given."""
    given = settings or [1 / count] * count
    shares = np.array([between(share, values, "a share", 0, 1) for share in given])
    if abs(shares.sum() - 1) > 1e-9:
        raise InputError(f"the shares add up to {shares.sum():g}, not 1")
    return shares


def give(found: dict[str, Any], name: str, setting: Any) -> None:
    if name in found:
        raise InputError(f"'{name}' is set twice in the same group and condition")
    found[name] = setting
