"""What differences between groups' items do to scores and to selection. See docs/dif.md.

All of it is a function of a model's parameters. So the option `impact` only adds names to a
method's table, and their standard errors, intervals and true values follow as for `std()`.
"""

from typing import Annotated, Any, NamedTuple, Self

from pydantic import BeforeValidator, Field, FiniteFloat, model_validator

from simstudy.core.errors import InputError
from simstudy.core.settings import Settings

_Share = Annotated[float, Field(gt=0, lt=1)]


class Impact(Settings):
    """Effect sizes, and with `select` or `cut` the accuracy of selection by a total score."""

    select: _Share | None = None  # the share of all people who are selected
    cut: FiniteFloat | None = None  # or else the least total score that is
    qualified: _Share | None = None  # the share of all people who are; by default as many
    criterion: str | None = None
    criterion_cut: FiniteFloat | None = None  # the least that qualifies, in place of a share
    latent: str | None = None  # the one whose indicators are added up, if there are several
    shares: tuple[Annotated[FiniteFloat, Field(gt=0)], ...] = ()  # by default the groups' sizes

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.select is not None and self.cut is not None:
            raise InputError("give `select` or `cut`, not both")
        for key in ("qualified", "criterion", "criterion_cut", "latent"):
            if getattr(self, key) is not None and not self.selects:
                raise InputError(f"`{key}` concerns selection, so give `select` or `cut` too")
        if self.criterion_cut is not None and self.criterion is None:
            raise InputError("`criterion_cut` needs a `criterion`")
        return self

    @property
    def selects(self) -> bool:
        return self.select is not None or self.cut is not None


def _from_flag(value: Any) -> Any:
    return {} if value is True else None if value is False else value


ImpactOption = Annotated[Impact | None, BeforeValidator(_from_flag)]


class Request(NamedTuple):
    """The option, with what a table does not know about its ordered variables."""

    options: Impact
    levels: tuple[tuple[str, tuple[float, ...]], ...] = ()  # each one's scores
    link: str = "probit"
