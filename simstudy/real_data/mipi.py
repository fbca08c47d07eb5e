"""Measurement and prediction invariance without model syntax: name the columns and their roles."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from simstudy import registry
from simstudy.core.errors import InputError, located, unknown
from simstudy.core.settings import listed
from simstudy.display.tables import Table, Tables
from simstudy.readers import columns
from simstudy.real_data import results
from simstudy.real_data.cohorts import Cohorts, leaving_out, observed_twin, with_impact
from simstudy.real_data.dataset import Data, Dataset, Source, as_name
from simstudy.real_data.differences import (
    MEASUREMENT,
    OBSERVED,
    differences_in,
    explained,
    sd_units,
)
from simstudy.real_data.fitted import Fit
from simstudy.real_data.fitting import (
    build_method,
    completed,
    method_name,
    prepared,
    split_options,
    warned,
    with_categories,
)
from simstudy.real_data.impact import Impacts
from simstudy.real_data.mipi_model import Roles
from simstudy.sem.categorical import CategoricalMethod
from simstudy.sem.impact import Impact
from simstudy.sem.impact import names as impact_names
from simstudy.sem.method import SemMethod

if TYPE_CHECKING:
    from simstudy.real_data.anchors import Search

_CENTRED = "Prediction intercepts compare the groups at the reference group's mean predictors."
_UNCENTRED = "Prediction intercepts compare the groups where the predictors are 0."
_ORDERED = (
    "Ordered indicators have equal thresholds in all groups, and binary ones equal residual "
    "variances too. Their intercepts are in the units of their latent responses."
)
_IMPACT_BY_ML = "The impact is from the same model by ML, since 2SLS estimates no variances."
_NOT_FOR_IMPACT = ("se", "instruments", "estimands", "wald", "score", "compare")
_OBSERVED = {
    "composite": "Observed: OLS on the mean of the indicators.",
    "scores": "Observed: OLS on the separate indicators.",
}


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Invariance(results.Results):
    """`estimates` has the differences, latent beside observed. The whole fits are here too."""

    latent: Fit
    observed: Fit
    search: "Search | None" = None
    impact: Impacts | None = None

    def answers(self) -> list[str]:
        """Which indicators are biased, how much and with what effect, as far as that was asked."""
        said = self.search.answers() if self.search else []
        if "prediction" in self.tests.index and np.isfinite(p := self.tests.p["prediction"]):
            verdict = "differs" if p <= self.alpha else "does not differ significantly"
            shown = "p < .001" if p < 0.001 else f"p = {results.p_cell(p)}"
            said.append(f"At the latent level, prediction {verdict} between groups ({shown}).")
        if not self.impact:
            return said
        if not self.estimates.meaning.str.startswith(MEASUREMENT).any():
            said.append("All intercepts are equal, so any impact is that of residual variances.")
        return said + self.impact.answers()

    def to_dict(self) -> dict[str, Any]:
        added: dict[str, Any] = {}
        if self.search:
            items = self.search.items.droplevel("cohort")
            added |= {"flagged": self.search.flagged[0], "search": items}
        if self.impact:
            added["impact"] = self.impact.estimates
        if added:
            added["answers"] = self.answers()
        return super().to_dict() | results.plain(added)

    def tables(self) -> Tables:
        rows, cells = self.estimates, dict[tuple[str, str], Any]()
        for level, prefix in {"Latent": "", "Observed": "observed_"}.items():
            cells[level, "Estimate"] = results.precise(rows[f"{prefix}estimate"], rows.se)
            cells[level, "SE"] = results.precise(rows[f"{prefix}se"], rows.se)
            cells[level, "p"] = rows[f"{prefix}p"].map(results.p_cell)
            if not prefix:
                cells[level, "In SD"] = rows.in_sd
        notes = [*explained(rows.meaning), f"Status: {self.status}.", *self.notes]
        shown = pd.DataFrame(cells).rename_axis(None)
        tables = Tables(search=self.search.table()) if self.search else Tables()
        tables["differences"] = Table.from_frame(shown, self.title, notes=notes, frame=rows)
        tables["tests"] = self.latent.summary_table("Tests at the latent level")
        if self.latent.instruments:
            tables["instruments"] = self.latent.instruments_table()
        if self.impact:
            tables.update(self.impact.tables())
        if self.search or self.impact:
            tables["answer"] = Table("In short", [("Finding",)], [[s] for s in self.answers()])
        return tables


def mipi(
    data: Data,
    *,
    indicators: Sequence[str],
    criterion: str,
    group: str | None = None,
    test: Sequence[str] = (),
    covariates: Sequence[str] = (),
    method: str | None = None,
    observed: str = "composite",
    center: bool = True,
    alpha: float = 0.05,
    find_anchors: bool = False,
    impact: bool | Mapping[str, Any] | None = None,
    **options: Any,
) -> Invariance | Cohorts:
    """Group differences in measurement intercepts, prediction intercepts and slopes.

    One latent variable lies behind the `indicators`, and predicts the `criterion` together with
    the `covariates`. Each difference is a group's value less the reference group's.

    Args:
        test: The indicators whose intercepts may differ. The others anchor the latent means.
        method: "2sls", "ml", "sam" or "wls". By default 2SLS, or WLSMV for `ordered` indicators.
        observed: Whether the observed-score test regresses on the "composite" or the "scores".
        center: Compare prediction intercepts at the reference group's means, rather than at 0.
        find_anchors: Search for the indicators to test: among those in `test`, or else among all.
        impact: True for effect sizes; or `select` or `cut`, and so on, for selection too.
        **options: As in `fit`: `reference`, `by`, `se`, `estimator`, `missing` and so on.
    """
    roles = Roles(
        indicators=indicators,
        criterion=criterion,
        test=test,
        covariates=covariates,
        observed=observed,
    )
    reading, own = split_options(options | {"group": group}, alpha)
    if (method := method_name(method, own, "2sls")) not in registry.methods_of("mipi"):
        offered = " or ".join(registry.methods_of("mipi"))
        raise InputError(f"the latent analysis takes {offered}; OLS is always shown beside it")
    source = Source.of(data, reading)
    groups = source.groups.names
    if len(groups) < 2:
        raise InputError("name the column of the groups")
    with located(source.name):
        for name in (*roles.indicators, roles.criterion, *roles.covariates):
            columns.cells(source.frame, source.column_of(name))
    ordered = _ordered(roles, source, own) if method == "wls" else ()
    if method == "wls":
        own |= {"ordered": ordered or "none"}
    if ordered:
        own.setdefault("parameterization", "theta")
        own["equal"] = ("thresholds", *listed(own.get("equal", ())))
    analysis = _Analysis(roles, source, method, own, ordered, center, alpha, _asked(impact, roles))
    return analysis.results(find_anchors)


def _asked(impact: bool | Mapping[str, Any] | None, roles: Roles) -> Impact | None:
    """Selection is judged against the criterion too."""
    if impact is None or impact is False:
        return None
    if not (impact is True or isinstance(impact, Mapping)):
        raise InputError(f"impact: expected True or a dictionary of options, not {impact!r}")
    given = {} if impact is True else dict(impact)
    selects = given.get("select") is not None or given.get("cut") is not None
    with located("impact"):
        return Impact(**({"criterion": as_name(roles.criterion)} if selects else {}) | given)


@dataclass(frozen=True)
class _Analysis:
    """What `mipi` was asked for. The tested indicators may yet come from a search."""

    roles: Roles
    source: Source
    method: str
    options: dict[str, Any]
    ordered: tuple[str, ...]
    center: bool
    alpha: float
    impact: Impact | None

    @property
    def groups(self) -> tuple[str, ...]:
        return self.source.groups.names

    @property
    def _with_estimator(self) -> dict[str, Any]:
        """The options for the further fits, which are robust if the main one is."""
        if self.options.get("se") == "hc0":
            return self.options | {"estimator": "mlr"}
        return self.options

    def latent(self, roles: Roles) -> SemMethod:
        options = {"wald": roles.joint_tests(self.groups)} | self.options
        return build_method(self.method, roles.model(self.groups, self.ordered), options)

    def for_impact(self, roles: Roles) -> SemMethod:
        """The same model with the impact as its estimands. ML stands in for 2SLS."""
        options = {k: v for k, v in self._with_estimator.items() if k not in _NOT_FOR_IMPACT}
        name = "ml" if self.method == "2sls" else self.method
        model = roles.model(self.groups, self.ordered)
        method = build_method(name, model, options | {"impact": self.impact})
        return method.model_copy(update={"p_values": "asymptotic"})

    def ready(self, method: SemMethod, data: Dataset) -> SemMethod:
        """The method, checked, and with the categories of the data."""
        if isinstance(method, CategoricalMethod):
            method = method.knowing({name: np.array(scores) for name, scores in data.levels})
        table = method.table(len(self.groups))
        if method.impact:
            method.check(table)
            return method.model_copy(update={"estimands": impact_names.listed(table)})
        return completed(method, table)

    def search(self) -> "Search":
        """Among the indicators named in `test`, or else among all."""
        from simstudy.real_data.anchors import Search  # late, since few analyses need it

        roles = self.roles
        if len(roles.indicators) < 3:
            raise InputError("a search for anchors takes at least three indicators")
        anchors = [as_name(x) for x in roles.indicators if roles.test and x not in roles.test]
        model = f"{roles.latent} =~ {' + '.join(map(as_name, roles.indicators))}"
        return Search.of(model, anchors, self.source, self._with_estimator, self.alpha)

    def results(self, find_anchors: bool) -> Invariance | Cohorts:
        roles, source = self.roles, self.source
        latent, data = prepared(self.latent(roles), source)
        if self.impact:
            self.ready(self.for_impact(roles), data)  # so that a mistake shows before any work
        search, tested = None, [roles.test] * len(source.cohorts.names)
        if find_anchors:
            search = self.search()
            data = leaving_out(data, search.problems)
            tested = [
                ()
                if at in data.problems
                else tuple(x for x in roles.indicators if as_name(x) in own)
                for at, own in enumerate(search.flagged)
            ]
        chosen = {test: roles.model_copy(update={"test": test}) for test in tested}

        def for_each(build: Callable[[Roles], SemMethod]) -> list[SemMethod]:
            methods = {test: self.ready(build(own), data) for test, own in chosen.items()}
            return [methods[test] for test in tested]

        ols = observed_twin(latent, roles.observed_model(self.groups))
        methods = for_each(self.latent) if search else [latent] * len(tested)
        scores = self._centred(data, (), search)
        centred = self._centred(data, self.ordered, search) if self.ordered else scores
        if source.reading.by is not None:
            found = Cohorts.of(methods, centred, self.alpha, (ols, scores), self._notes())
            found = replace(found, search=search)
            return with_impact(found, for_each(self.for_impact), data) if self.impact else found
        beside = Fit.of(completed(ols, ols.table(len(self.groups))), scores, self.alpha)
        fitted = warned(Fit.of(methods[0], centred, self.alpha))
        one = replace(_invariance(fitted, beside, self._notes()), search=search)
        if not self.impact:
            return one
        fitted = warned(Fit.of(for_each(self.for_impact)[0], data, self.alpha), "the impact's fit")
        return replace(one, impact=fitted.impact)

    def _centred(self, data: Dataset, but: Sequence[str], search: "Search | None") -> Dataset:
        if not self.center:
            return data
        centred = data.centred([name for name in self.roles.predictors if name not in but])
        return leaving_out(centred, search.problems) if search else centred

    def _notes(self) -> list[str]:
        notes = [_CENTRED if self.center else _UNCENTRED, _OBSERVED[self.roles.observed]]
        if self.ordered:
            notes.append(_ORDERED)
        if self.impact and self.method == "2sls":
            notes.append(_IMPACT_BY_ML)
        return notes


def _ordered(roles: Roles, source: Source, options: dict[str, Any]) -> tuple[str, ...]:
    """The indicators that least squares takes as ordered."""
    named = tuple(map(as_name, listed(options.get("ordered", ()))))
    indicators = " + ".join(map(as_name, roles.indicators))
    if strange := set(named) - {*map(as_name, roles.indicators), "all", "none"}:
        raise InputError(f"ordered: {unknown('indicator', min(strange), roles.indicators)}")
    chosen = {key: options[key] for key in ("estimator", "missing") if key in options}
    method = build_method("wls", f"{roles.latent} =~ {indicators}", chosen | {"ordered": named})
    assert isinstance(method, CategoricalMethod)
    return tuple(name for name, _ in with_categories(method, source)[1].levels)


def _invariance(latent: Fit, observed: Fit, notes: Sequence[str]) -> Invariance:
    differences = differences_in(latent.solved.table, latent.data.groups)
    names = [difference.name for difference in differences]
    rows = latent.estimates.reindex(names).drop(columns="standardized")
    rows["meaning"] = [difference.label for difference in differences]
    rows["in_sd"] = rows.estimate / sd_units(differences, names, latent.data)[0]
    return Invariance(
        title="Measurement and prediction invariance",
        status=latent.status,
        estimates=rows.join(observed.estimates[list(OBSERVED)].add_prefix("observed_")),
        tests=latent.tests,
        notes=(*latent.notes, f"Latent: {latent.title}.", *notes),
        details={**latent.details, "model": latent.method.model},
        alpha=latent.alpha,
        latent=latent,
        observed=observed,
    )
