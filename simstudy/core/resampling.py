"""The options by which any method takes its intervals and p values from resampling."""

from collections.abc import Mapping
from functools import cache
from inspect import get_annotations
from math import ceil
from pkgutil import resolve_name
from typing import Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, StrictBool, StrictInt, model_validator

from simstudy.core.errors import InputError, unknown
from simstudy.core.estimates import OWN_LEVEL
from simstudy.core.settings import Settings

BOOTSTRAP_INTERVALS = ("percentile", "bc", "bca", "normal")
INTERVALS = (*BOOTSTRAP_INTERVALS, "monte_carlo", "likelihood")
P_VALUES = ("permutation", "bollen_stine")


class Resampling(NamedTuple):
    """What a method asks for. `interval` and `p_values` are empty where it keeps its own."""

    interval: str
    p_values: str
    bias_correction: bool
    resamples: int
    resample_by: str
    level: float

    @property
    def is_bootstrap(self) -> bool:
        return self.interval in BOOTSTRAP_INTERVALS or self.bias_correction

    @property
    def draws_anything(self) -> bool:
        return bool(self.refits) or self.interval == "monte_carlo"

    @property
    def refits(self) -> int:
        """The resamples that are fitted for each data set, besides a jackknife's."""
        return self.resamples * (self.is_bootstrap + bool(self.p_values))

    @property
    def fewest(self) -> int:
        """The least B for which 1 / (B + 1) is within a tail of the interval, or of the test."""
        tails = 1 if self.interval in ("", "normal") else 2
        return ceil(tails / (1 - self.level) - 1e-9) - 1


class ResamplingOptions(Settings):
    """The fields that every method has. docs/resampling.md describes them."""

    own_intervals: ClassVar[tuple[str, ...]] = ("wald",)
    resampler: ClassVar[str] = "simstudy.resampling.resampler:Resampler"  # imported on first use

    interval: str = Field("wald", repr=False)
    p_values: Literal["asymptotic", "permutation", "bollen_stine"] = Field("asymptotic", repr=False)
    bias_correction: StrictBool = Field(False, repr=False)
    resamples: StrictInt = Field(1000, ge=1, le=1_000_000, repr=False)
    resample_by: str = Field("", repr=False)
    level: float = Field(OWN_LEVEL, gt=0, lt=1, repr=False)

    @model_validator(mode="before")
    @classmethod
    def _without_idle_options(cls, given: Any) -> Any:
        """Options that serve some levels of `interval = "{interval}"` are no part of the others."""
        if not isinstance(given, Mapping):
            return given
        ours = {key: given[key] for key in _inherited(cls) if key in given}
        if isinstance(ours.get("interval"), list | tuple):
            raise InputError(
                'interval: for several, write interval = "{interval}" and list them under '
                "[analysis.factors]; they share their resamples"
            )
        idle = ours.keys() - {*_REQUESTS}
        if not idle or asks_for_resampling(ours):
            return given
        if idle == ours.keys():
            raise InputError(
                f'{min(idle)}: nothing uses it without an `interval` such as "percentile", '
                "`p_values` or `bias_correction`"
            )
        return {key: value for key, value in given.items() if key not in idle}

    @model_validator(mode="after")
    def _check_resampling(self) -> Self:
        known = (*self.own_intervals, *INTERVALS)
        if "interval" in _inherited(type(self)) and self.interval not in known:
            raise InputError(f"interval: {unknown('interval', self.interval, known)}")
        if asked := self.resampling:
            if asked.resamples < asked.fewest:
                raise InputError(
                    f"resamples: {asked.resamples:,} are too few for the {100 * asked.level:g}% "
                    f"level, which needs at least {asked.fewest:,}"
                )
            self.resampler_type().check_options(self, asked)
        return self

    @classmethod
    def resampler_type(cls) -> Any:
        return resolve_name(cls.resampler)

    def resampling_options(self) -> dict[str, Any]:
        """Those of the fields above that differ from their defaults."""
        fields, given = type(self).model_fields, vars(self)
        return {k: given[k] for k in _inherited(type(self)) if given[k] != fields[k].default}

    @property
    def resampling(self) -> Resampling | None:
        """None if the method's own inference stands."""
        return _asked(given) if asks_for_resampling(given := self.resampling_options()) else None


OPTIONS = Resampling._fields
_REQUESTS = ("interval", "p_values", "bias_correction")


def asks_for_resampling(options: Mapping[str, Any]) -> bool:
    return (
        options.get("interval") in INTERVALS
        or options.get("p_values") in P_VALUES
        or options.get("bias_correction") is True
    )


def _asked(options: Mapping[str, Any]) -> Resampling:
    fields = ResamplingOptions.model_fields
    every = {key: options.get(key, field.default) for key, field in fields.items()}
    for key, kinds in ("interval", INTERVALS), ("p_values", P_VALUES):
        every[key] = every[key] if every[key] in kinds else ""
    return Resampling(**every)


def too_few_resamples(options: Mapping[str, Any], alpha: float) -> str:
    """Why a method with these options can never reject at `alpha`; empty if it can."""
    asked = _asked(options)._replace(level=1 - alpha)
    counts_tails = asked.p_values or asked.interval not in ("", "normal", "likelihood")
    if not (counts_tails and isinstance(asked.resamples, int) and asked.resamples < asked.fewest):
        return ""
    return (
        f"{asked.resamples:,} resamples are too few to reject at alpha = {alpha:g}, "
        f"which needs at least {asked.fewest:,}"
    )


def is_built_in(kind: type) -> bool:
    return kind.__module__.startswith("simstudy.")


@cache
def _inherited(kind: type) -> tuple[str, ...]:
    """The options, less those that a user's subclass declares for a purpose of its own."""
    users = [c for c in kind.__mro__ if not is_built_in(c)]
    return tuple(key for key in OPTIONS if not any(key in get_annotations(c) for c in users))
