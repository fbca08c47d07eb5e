"""Measurement and prediction invariance without model syntax: name the columns and their roles."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Literal, Self

import pandas as pd
from pydantic import Field, model_validator

from simstudy import registry
from simstudy.core.errors import InputError, located, unknown
from simstudy.core.settings import Names, Settings, listed
from simstudy.display.tables import Table, Tables
from simstudy.readers.columns import column
from simstudy.real_data import results
from simstudy.real_data.cohorts import Cohorts, observed_twin
from simstudy.real_data.dataset import Data, Source, as_name
from simstudy.real_data.differences import OBSERVED, differences_in, explained, sd_units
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
from simstudy.sem.categorical import CategoricalMethod

_CENTRED = "Prediction intercepts compare the groups at the reference group's mean predictors."
_UNCENTRED = "Prediction intercepts compare the groups where the predictors are 0."
_ORDERED = (
    "Ordered indicators have equal thresholds in all groups, and binary ones equal residual "
    "variances too. Their intercepts are in the units of their latent responses."
)
_OBSERVED = {
    "composite": "Observed: OLS on the mean of the indicators.",
    "scores": "Observed: OLS on the separate indicators.",
}


class Roles(Settings):
    """The variables of an MI&PI model, which this writes in lavaan syntax."""

    indicators: Names = Field(min_length=2)
    criterion: str
    test: Names = ()
    covariates: Names = ()
    observed: Literal["composite", "scores"] = "composite"

    @model_validator(mode="after")
    def _check(self) -> Self:
        names = [*map(as_name, (*self.indicators, self.criterion, *self.covariates))]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"'{twice[0]}' is named twice")
        if strange := set(self.test) - set(self.indicators):
            raise InputError(f"test: {unknown('indicator', min(strange), self.indicators)}")
        if set(self.test) == set(self.indicators):
            raise InputError("test: one indicator must stay untested, to anchor the latent means")
        return self

    @property
    def predictors(self) -> list[str]:
        return [*map(as_name, self.indicators + self.covariates)]

    @property
    def latent(self) -> str:
        taken = {*self.predictors, as_name(self.criterion)}
        return next(name for n in range(len(taken) + 1) if (name := "xi" + "_" * n) not in taken)

    def model(self, groups: Sequence[str], ordered: Sequence[str] = ()) -> str:
        """The first untested indicator is the marker. Only tested intercepts differ by group.

        An `ordered` indicator's thresholds are to be held equal, and its intercept is 0 in the
        reference group. With those, the latent variable is regressed on the covariates.
        """
        xi, covariates, later = self.latent, [*map(as_name, self.covariates)], len(groups) - 1
        marker, *others = map(as_name, sorted(self.indicators, key=self.test.__contains__))
        lines = [f"{xi} =~ 1*{marker}", f"{marker} ~ 0*1", _by_group(xi, "kappa", "1", groups)]
        if marker in ordered:
            lines.append(f"{xi} ~ c(0{', NA' * later})*1")
        for x in others:
            lines.append(f"{xi} =~ c({', '.join([f'lambda_{x}'] * len(groups))})*{x}")
            if x in map(as_name, self.test):
                lines += _compared(x, f"tau_{x}", "1", groups)
                if x in ordered:
                    lines.append(f"{x} ~ c(0{', NA' * later})*1")
            elif x in ordered:
                lines.append(f"{x} ~ 0*1")
            else:
                lines.append(f"{x} ~ c({', '.join([f'tau_{x}'] * len(groups))})*1")
        if ordered:
            lines += [f"{xi} ~ {covariate}" for covariate in covariates]
        else:
            lines += [f"{a} ~~ {b}" for a, b in combinations([xi, *covariates], 2)]
        return "\n".join(lines + self._prediction({xi: "beta1"}, groups))

    def observed_model(self, groups: Sequence[str]) -> str:
        if self.observed == "composite":
            return self.model(groups)
        labels = {x: f"beta_{x}" for x in map(as_name, self.indicators)}
        return "\n".join(self._prediction(labels, groups))

    def _prediction(self, labels: dict[str, str], groups: Sequence[str]) -> list[str]:
        labels = {"1": "beta0"} | labels | {x: f"beta_{x}" for x in map(as_name, self.covariates)}
        y = as_name(self.criterion)
        return [line for x, label in labels.items() for line in _compared(y, label, x, groups)]

    def joint_tests(self, groups: Sequence[str]) -> dict[str, list[str]]:
        """Wald tests of measurement invariance, and of prediction invariance."""
        labels = {
            "measurement": [f"tau_{as_name(x)}" for x in dict.fromkeys(self.test)],
            "prediction": ["beta0", "beta1", *(f"beta_{as_name(x)}" for x in self.covariates)],
        }
        return {
            test: [name for label in own for name in _difference_names(label, groups)]
            for test, own in labels.items()
            if own
        }


def _by_group(lhs: str, label: str, rhs: str, groups: Sequence[str]) -> str:
    return f"{lhs} ~ c({', '.join(f'{label}.{g + 1}' for g in range(len(groups)))})*{rhs}"


def _difference_names(label: str, groups: Sequence[str]) -> list[str]:
    """With more than two groups, a name ends in its group's number, as lavaan's names do."""
    if len(groups) == 2:
        return [f"d_{label}"]
    return [f"d_{label}.g{g}" for g in range(2, len(groups) + 1)]


def _compared(lhs: str, label: str, rhs: str, groups: Sequence[str]) -> list[str]:
    """A coefficient for each group, and each one's difference from the reference group's."""
    names = enumerate(_difference_names(label, groups), 2)
    differences = [f"{name} := {label}.{g} - {label}.1" for g, name in names]
    return [_by_group(lhs, label, rhs, groups), *differences]


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Invariance(results.Results):
    """`estimates` has the differences, latent beside observed. The whole fits are here too."""

    latent: Fit
    observed: Fit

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
        tables = Tables(differences=Table.from_frame(shown, self.title, notes=notes, frame=rows))
        tables["tests"] = self.latent.summary_table("Tests at the latent level")
        if self.latent.instruments:
            tables["instruments"] = self.latent.instruments_table()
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
            column(source.frame, source.column_of(name))
    own = {"wald": roles.joint_tests(groups)} | own
    ordered = _ordered(roles, source, own) if method == "wls" else ()
    if method == "wls":
        own |= {"ordered": ordered or "none"}
    if ordered:
        own = (
            {"parameterization": "theta"}
            | own
            | {"equal": ("thresholds", *listed(own.get("equal", ())))}
        )
    latent, dataset = prepared(build_method(method, roles.model(groups, ordered), own), source)
    scores = dataset.centred(roles.predictors) if center else dataset
    if center:
        dataset = dataset.centred(list({*roles.predictors} - {*ordered})) if ordered else scores
    ols = observed_twin(latent, roles.observed_model(groups))
    notes = (_CENTRED if center else _UNCENTRED, _OBSERVED[roles.observed])
    if ordered:
        notes += (_ORDERED,)
    if reading.by is not None:
        return Cohorts.of(latent, dataset, alpha, (ols, scores), notes)
    ols = completed(ols, ols.table(len(groups)))  # type: ignore[assignment]
    beside = Fit.of(ols, scores, alpha)
    return _invariance(warned(Fit.of(latent, dataset, alpha)), beside, notes)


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
