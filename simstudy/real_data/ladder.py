"""The ladder of measurement invariance, for continuous and ordered indicators."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from simstudy.core.errors import InputError
from simstudy.real_data.dataset import Data, Source
from simstudy.real_data.fitted import Fit
from simstudy.real_data.fitting import build_method, completed, prepared, split_options, warned
from simstudy.real_data.nested import Nested, compare_fits
from simstudy.sem.method import SemMethod
from simstudy.sem.rivals import ComparingMethod
from simstudy.sem.table import ParameterTable

CONTINUOUS = {
    "configural": (),
    "metric": ("loadings",),
    "scalar": ("loadings", "intercepts"),
    "strict": ("loadings", "intercepts", "residuals"),
}
ORDERED = {
    "configural": (),
    "thresholds": ("thresholds",),
    "metric": ("thresholds", "loadings"),
    "scalar": ("thresholds", "loadings", "intercepts"),
    "strict": ("thresholds", "loadings", "intercepts", "residuals"),
}
ITEM_RESPONSE = {"configural": (), "metric": ("loadings",), "scalar": ("loadings", "thresholds")}


def invariance(
    data: Data, model: str | Path, method: str | None = None, *, alpha: float = 0.05, **options: Any
) -> Nested:
    """Fit the configural, metric, scalar and strict models, and test each step.

    `method` and `options` are those of `fit`, and must name the `group`. `partial` lists the
    parameters that stay free, and `equal` what is equal at every step. Ordered variables follow Wu
    and Estabrook (2016), with equal thresholds first. A step that adds nothing shares the row
    before it, as in `configural = metric`.
    """
    reading, own = split_options(options, alpha)
    if reading.by is not None:
        raise InputError("the ladder takes one data set; for cohorts, use `fit` with `compare`")
    source = Source.of(data, reading)
    if len(source.groups.names) < 2:
        raise InputError("name the column of the groups")
    chosen = build_method(method, model, own | {"equal": own.get("equal") or "loadings"})
    if not isinstance(chosen, ComparingMethod):
        raise InputError("the ladder needs a method that compares nested models: ml, wls or mml")
    always, partial = chosen.equal if own.get("equal") else (), chosen.partial
    if "parameterization" in type(chosen).model_fields and "parameterization" not in own:
        chosen = chosen.model_copy(update={"parameterization": "theta"})
    base, dataset = prepared(chosen.model_copy(update={"equal": (), "partial": ()}), source)
    base = base.model_copy(update={"estimands": chosen.estimands, "wald": chosen.wald})
    fits: dict[str, Fit] = {}
    for name, step in _steps(base, len(dataset.groups), always, partial):
        table = step.table(len(dataset.groups))
        if same := [key for key in fits if fits[key].solved.table.df >= table.df]:
            fits[f"{same[-1]} = {name}"] = fits.pop(same[-1])
        else:
            fits[name] = warned(Fit.of(completed(step, table), dataset, alpha), f"the {name} model")
    if len(fits) < 2:
        raise InputError("the ladder adds no constraint to this model")
    return compare_fits(**fits)


def _steps(
    base: SemMethod, groups: int, always: tuple[str, ...], partial: tuple[str, ...]
) -> Iterator[tuple[str, SemMethod]]:
    table, has_link = base.table(groups), base.conventions().link is not None
    ladder = ITEM_RESPONSE if has_link else ORDERED if table.categories else CONTINUOUS
    for name, equal in ladder.items():
        changes: dict[str, Any] = {
            "equal": always + equal,
            "partial": partial if always + equal else (),
        }
        if ladder is ORDERED:
            changes |= _for_items(name, base.model, table, changes["partial"])
        yield name, base.model_copy(update=changes)


def _for_items(
    step: str, model: str, table: ParameterTable, partial: tuple[str, ...]
) -> dict[str, Any]:
    """Where Wu and Estabrook's models are not those of `equal` alone.

    A binary item's one threshold cannot set both its origin and its scale, so `equal` keeps its
    scale fixed. Their metric model frees the scale, which comes to leaving the loading free, and
    their scalar model frees it too. Residual variances can be equal only under theta.
    """
    binary = [name for name, count in table.categories.items() if count == 2]
    if step == "metric":
        return {"partial": partial + tuple(_binary_loadings(table, binary))}
    if step == "scalar":
        op = "~~" if table.parameterization == "theta" else "~*~"
        scale = f"c(1{', NA' * (table.groups - 1)})"
        lines = [f"{x} {op} {scale}*{x}" for x in binary if _is_tied(table, x, partial)]
        return {"model": "\n".join([model, *lines])}
    return {"parameterization": "theta"} if step == "strict" else {}


def _binary_loadings(table: ParameterTable, binary: list[str]) -> Iterator[str]:
    """A latent variable that has only binary items keeps its marker's, which sets its scale."""
    for latent in table.layout.latent:
        indicators = table.indicators(latent)
        kept = indicators[0] if set(indicators) <= set(binary) else None
        yield from (f"{latent}=~{x}" for x in indicators if x in binary and x != kept)


def _is_tied(table: ParameterTable, item: str, partial: tuple[str, ...]) -> bool:
    """Whether an equal loading or threshold can determine the item's scale in later groups."""
    excepted = {name.replace(" ", "") for name in partial}
    loadings = {p.name for p in table.parameters if p.op == "=~" and p.rhs == item and not p.group}
    return bool(loadings - excepted) or not excepted & {f"{item}|t1", f"{item}~1"}
