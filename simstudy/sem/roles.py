"""What each variable does in an analysis model, and the defaults that lavaan gives it for that."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, combinations_with_replacement
from typing import Literal, NamedTuple

from simstudy.sem.ram import Layout
from simstudy.sem.syntax import CONSTANT, SCALE, THRESHOLD, Term
from simstudy.sem.table import Parameterization

Equality = Literal[
    "loadings",
    "intercepts",
    "thresholds",
    "means",
    "regressions",
    "residuals",
    "residual.covariances",
    "lv.variances",
    "lv.covariances",
]
Defaults = Literal["sem", "growth", "lavaan"]
Link = Literal["logit", "probit"]
Triple = tuple[str, str, str]  # a parameter's lhs, op and rhs

FREE = math.nan
LINK_VARIANCES = {"logit": math.pi**2 / 3, "probit": 1.0}


class Conventions(NamedTuple):
    """The options that decide a model's defaults, besides its equalities."""

    std_lv: bool = False
    defaults: Defaults = "sem"
    categories: tuple[tuple[str, int], ...] = ()  # of the ordered variables
    parameterization: Parameterization = "delta"
    link: Link | None = None  # for item response models, whose residual variances are the link's
    orthogonal: bool = False


@dataclass(frozen=True)
class Roles:
    layout: Layout
    indicators: dict[str, list[str]]  # by latent variable
    covariates: list[str]  # observed predictors about which nothing else is said
    exogenous: list[str]  # latent variables that nothing predicts
    outcomes: list[str]  # predicted variables that predict and measure nothing
    conventions: Conventions

    @classmethod
    def of(cls, terms: tuple[Term, ...], conventions: Conventions = Conventions()) -> "Roles":  # noqa: B008 - immutable
        layout = Layout.of(terms)
        indicators: dict[str, list[str]] = {name: [] for name in layout.latent}
        for lhs, rhs in dict.fromkeys((t.lhs, t.rhs) for t in terms if t.op == "=~"):
            indicators[lhs].append(rhs)
        measured = {name for names in indicators.values() for name in names}
        regressions = [t for t in terms if t.op == "~" and t.rhs != CONSTANT]
        predicted, predictors = {t.lhs for t in regressions}, {t.rhs for t in regressions}
        described = {t.lhs for t in terms} | {n for t in terms if t.op != "~" for n in t.variables}
        return cls(
            layout,
            indicators,
            [name for name in layout.observed if name not in described],
            [name for name in layout.latent if name not in predicted and name not in measured],
            [n for n in layout.latent + layout.observed if n in predicted - predictors - measured],
            conventions,
        )

    @cached_property
    def categories(self) -> dict[str, int]:
        given = dict(self.conventions.categories)
        return {name: given[name] for name in self.layout.observed if name in given}

    def unwritten(self, has_means: bool) -> Iterator[Triple]:
        """The entries of A and S that are added if the model does not mention them."""
        own = [n for n in self.layout.observed + self.layout.latent if n not in self.covariates]
        yield from ((name, "~~", name) for name in own)
        pairs = [*combinations(self.exogenous, 2), *combinations(self.outcomes, 2)]
        if self.conventions.defaults == "lavaan":
            pairs = []
        pairs += combinations_with_replacement(self.covariates, 2)
        yield from ((a, "~~", b) for a, b in pairs)
        if has_means:
            yield from ((name, "~", CONSTANT) for name in self.layout.names[:-1])

    def thresholds(self) -> list[Triple]:
        return [(n, THRESHOLD, f"t{k}") for n, c in self.categories.items() for k in range(1, c)]

    def scales(self) -> list[Triple]:
        return [(name, SCALE, name) for name in self.categories]

    def follows(self, parameter: Triple) -> bool:
        """Whether it follows from the others, as an item's residual variance does under delta."""
        lhs, op, rhs = parameter
        implied = SCALE if self.conventions.parameterization == "theta" else "~~"
        return lhs in self.categories and (op, rhs) == (implied, lhs)

    def kind(self, parameter: Triple) -> Equality | None:
        lhs, op, rhs = parameter
        latent = lhs in self.indicators
        if lhs in self.covariates or op == SCALE:
            return None
        if op in ("=~", THRESHOLD):
            return "loadings" if op == "=~" else "thresholds"
        if rhs == CONSTANT:
            return "means" if latent else "intercepts"
        if op == "~":
            return "regressions"
        if lhs == rhs:
            return "lv.variances" if latent else "residuals"
        return "lv.covariances" if latent or rhs in self.indicators else "residual.covariances"

    def default(self, parameter: Triple, written: bool, shared: tuple[Equality, ...]) -> float:
        """Its value if the model gives none. `shared` is what its group takes from the first."""
        kind, name = self.kind(parameter), parameter[0]
        if self.follows(parameter):
            return 0.0
        if self._sets_scale(parameter):
            # Where loadings are equal, later groups take their scale from the first.
            return FREE if "loadings" in shared else 1.0
        if name in self.categories and self.conventions.link and kind == "residuals":
            return LINK_VARIANCES[self.conventions.link]
        if written or name in self.covariates:
            return FREE
        if name in self.categories and kind in ("intercepts", "residuals", None):
            return self._of_ordered(name, kind == "intercepts", shared)
        if self.conventions.orthogonal and kind == "lv.covariances":
            return 0.0 if {name, parameter[2]} <= self.indicators.keys() else FREE
        if kind == "means":
            return FREE if self._has_free_mean(shared) else 0.0
        if kind == "intercepts":
            return FREE if self.conventions.defaults == "sem" else 0.0
        if kind in ("residuals", "lv.variances") and self.conventions.defaults == "lavaan":
            return 0.0
        return 0.0 if kind == "residuals" and self._measures_alone(name) else FREE

    def _sets_scale(self, parameter: Triple) -> bool:
        lhs, op, rhs = parameter
        if self.conventions.std_lv:
            return self.kind(parameter) == "lv.variances"
        has_markers = self.conventions.defaults != "lavaan"
        return has_markers and op == "=~" and self.indicators[lhs][0] == rhs

    def _of_ordered(self, name: str, is_intercept: bool, shared: tuple[Equality, ...]) -> float:
        """One equal threshold sets a later group's origin, and a second its scale."""
        is_linked = "thresholds" in shared and self.conventions.link is None
        if is_intercept:
            return FREE if is_linked and self.conventions.defaults == "sem" else 0.0
        return FREE if is_linked and self.categories[name] > 2 else 1.0

    def _has_free_mean(self, shared: tuple[Equality, ...]) -> bool:
        is_linked = "intercepts" in shared or bool(self.conventions.link and "thresholds" in shared)
        return self.conventions.defaults == "growth" or (is_linked and "means" not in shared)

    def _measures_alone(self, name: str) -> bool:
        """Whether it is the only indicator of one latent variable, and measures no other."""
        return [names for names in self.indicators.values() if name in names] == [[name]]
