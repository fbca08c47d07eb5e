"""The method that a real analysis names, and what it reports."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from simstudy import registry
from simstudy.core.errors import InputError, unknown
from simstudy.readers.text import read_text
from simstudy.real_data.dataset import Reading
from simstudy.sem.method import SemMethod
from simstudy.sem.ols import OLS
from simstudy.sem.table import ParameterTable


def model_text(model: str | Path) -> str:
    """The model itself, or the one in a file."""
    if os.path.isfile(path := os.path.expanduser(str(model))):  # noqa: PTH111, PTH113 - pathlib can raise
        return read_text(Path(path))
    if isinstance(model, str) and ("\n" in model or "~" in model[1:]):
        return model
    raise InputError(f"{model}: no such model file")


def build(name: str, model: str | Path, options: Mapping[str, Any]) -> SemMethod:
    """The method `name`. Another method's option is refused, unless it is a default of ML."""
    offered = registry.methods_of("fit")
    if str(name).lower() not in offered:
        raise InputError(unknown("method", str(name), offered))
    kind, given = offered[str(name).lower()].load(), dict(options)
    for key in options.keys() - kind.model_fields.keys():
        fields = {other: entry.load().model_fields for other, entry in offered.items()}
        owners = [other for other in offered if key in fields[other]]
        if "ml" in owners and options[key] == fields["ml"][key].default:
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


def heading(method: SemMethod) -> str:
    return method.heading() or registry.METHODS[registry.name_of(method)].title
