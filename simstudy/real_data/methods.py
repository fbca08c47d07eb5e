"""The method that a real analysis names, and what it reports."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from simstudy.core.errors import InputError, unknown
from simstudy.readers.text import read_text
from simstudy.real_data.dataset import Reading
from simstudy.sem.method import SemMethod
from simstudy.sem.ml import ML
from simstudy.sem.ols import OLS
from simstudy.sem.table import ParameterTable
from simstudy.sem.tsls import TSLS

METHODS: dict[str, type[SemMethod]] = {"ml": ML, "2sls": TSLS, "ols": OLS}
_ERRORS = {
    "groupwise": "a residual variance for each group",
    "pooled": "one residual variance for all groups",
    "hc0": "HC0 standard errors",
}


def model_text(model: str | Path) -> str:
    """The model itself, or the one in a file."""
    if os.path.isfile(path := os.path.expanduser(str(model))):  # noqa: PTH111, PTH113 - pathlib can raise
        return read_text(Path(path))
    if isinstance(model, str) and ("\n" in model or "~" in model[1:]):
        return model
    raise InputError(f"{model}: no such model file")


def build(name: str, model: str | Path, options: Mapping[str, Any]) -> SemMethod:
    """The method `name`. An option of another method is refused, unless it asks for nothing."""
    if (kind := METHODS.get(str(name).lower())) is None:
        raise InputError(unknown("method", str(name), METHODS))
    given = dict(options)
    for key in options.keys() - kind.model_fields.keys():
        owners = [other for other in METHODS if key in METHODS[other].model_fields]
        if owners == ["ml"] and options[key] == ML.model_fields[key].default:
            del given[key]
        elif owners:
            raise InputError(f"'{key}' is an option of {' and '.join(owners)}, not of {name}")
        else:
            raise InputError(unknown("option", key, [*Reading.model_fields, *kind.model_fields]))
    if "indices" in given:
        raise InputError("indices: a fit reports all of them")
    return kind(model=model_text(model), **given)


def completed(method: SemMethod, table: ParameterTable) -> SemMethod:
    """`method`, checked, and set to report all that it estimates and a joint test of `:=` lines."""
    defined = method.defined(table)
    free = method.estimable(table)
    joint = method.wald or ({"wald": defined} if len(defined) > 1 else {})
    changes = {"estimands": method.estimands or defined + free, "wald": joint}
    method = method.model_copy(update=changes)
    method.check(table)
    return method


def observed_twin(latent: SemMethod, model: str) -> OLS:
    """OLS of `model`, with the latent method's equalities and any `se` that was asked for."""
    shared = {"equal", "partial", "se"} & latent.model_fields_set
    return OLS(model=model, **{key: getattr(latent, key) for key in shared})


def name_of(method: SemMethod) -> str:
    return next(name for name, kind in METHODS.items() if isinstance(method, kind))


def keeps_incomplete_rows(method: SemMethod) -> bool:
    return isinstance(method, ML) and method.keeps_incomplete_rows


def untested(method: SemMethod, table: ParameterTable) -> list[str]:
    """Sentences on why a model, or some of its equations, has no test."""
    if isinstance(method, ML) and not table.df:
        return ["The model has as many parameters as the data have moments, so it has no test."]
    equations = method.equations(table) if isinstance(method, TSLS) else ()
    exact = [e.name for e in equations if not e.df and e.instruments]
    why = "just identified, with as many instruments as coefficients"
    if equations and not any(e.df for e in equations):
        return [f"There is no J or Sargan test, since every equation is {why}."]
    if exact:
        return [f"There is no Sargan test for {', '.join(exact)}: each is {why}."]
    return []


def describe(method: Any) -> str:
    """The method and its main options, as a title."""
    if isinstance(method, ML):
        name = "Full-information maximum" if method.missing == "fiml" else "Maximum"
        robust = {"mlm": " (MLM)", "mlr": " (MLR)"}.get(method.estimator, "")
        information = "observed" if method.uses_observed_information else "expected"
        return f"{name} likelihood{robust}, with the {information} information"
    name = "Two-stage least squares" if isinstance(method, TSLS) else "OLS on observed scores"
    return f"{name}, with {_ERRORS[method.se]}"
