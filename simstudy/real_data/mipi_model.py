"""The model of measurement and prediction invariance, written from its variables' roles."""

from collections.abc import Sequence
from itertools import combinations
from typing import Literal, Self

from pydantic import Field, model_validator

from simstudy.core.errors import InputError, unknown
from simstudy.core.settings import Names, Settings
from simstudy.real_data.dataset import as_name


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
