"""Fit a model to real data, with the estimators that studies use."""

import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simstudy import registry
from simstudy.core.errors import InputError, located, unknown
from simstudy.core.interfaces import DataShape, Method
from simstudy.core.memory import Need
from simstudy.core.sample import Rows, Sample
from simstudy.readers.delimited import read_text
from simstudy.real_data import ordinal
from simstudy.real_data.dataset import Data, Dataset, Reading, Source
from simstudy.real_data.fitted import Fit
from simstudy.real_data.resampled import at_alpha
from simstudy.sem.categorical import CategoricalMethod
from simstudy.sem.method import SemMethod
from simstudy.sem.roles import Roles
from simstudy.sem.syntax import read
from simstudy.sem.table import ParameterTable

if TYPE_CHECKING:
    from simstudy.real_data.cohorts import Cohorts

_LEAST_SQUARES = ("wlsmv", "ulsmv", "wls", "dwls", "uls", "gls")


def fit(
    data: Data,
    model: str | Path,
    method: str | None = None,
    *,
    alpha: float = 0.05,
    modindices: bool = False,
    **options: Any,
) -> "Fit | Cohorts":
    """Fit a model in lavaan syntax to one data set, or to every cohort in it.

    Args:
        data: A DataFrame or a CSV, TSV, Excel, Parquet, SPSS or Stata file. It holds rows, or
            published moments; these may also be `{group: {"n", "means", "covariances"}}`.
        model: The model, or the file that holds it.
        method: Its name, such as "ml", "wls", "mml", "2sls" or "ols". By default it is ML, or
            the one that the `estimator` or `ordered` variables call for.
        alpha: 1 less the level of the intervals, and the level of a summary's tests.
        modindices: Whether to test each fixed parameter and each equality constraint.
        **options: `group`, the column of the groups; `reference`, the first group; `order`, the
            groups to use, in order; `by`, the column of the cohorts; `divisor`, that of published
            moments, "n-1" (the default) or "n"; and a file's `sheet`, `na`, `names`, `skip` and
            `encoding`. The rest are the method's, as in a design: `equal`, `partial`, `estimator`,
            `missing`, `information`, `compare`, `se`, `instruments`, `composites`, `scores`,
            `measurement`, `ordered`, `parameterization`, `link`, `std_lv`, `defaults`, `bounds`,
            `wald`, `score`, `estimands`, `meanstructure`.
    """
    reading, own = split_options(options, alpha)
    chosen = build_method(method, model, own)
    if modindices and (reading.by is not None or not chosen.takes_constraints):
        raise InputError("modindices: they are for one data set, fitted by ml, wls or mml")
    chosen, dataset = prepared(chosen, Source.of(data, reading))
    if reading.by is not None:
        from simstudy.real_data.cohorts import Cohorts  # which imports further estimators

        return Cohorts.of(chosen, dataset, alpha)
    return warned(replace(Fit.of(chosen, dataset, alpha), shows_modindices=modindices))


def split_options(options: dict[str, Any], alpha: float) -> tuple[Reading, dict[str, Any]]:
    """The options that concern the data, and the method's."""
    if not 0 < alpha < 1:
        raise InputError(f"alpha must lie between 0 and 1, not {alpha}")
    known = Reading.model_fields
    reading = Reading(**{key: value for key, value in options.items() if key in known})
    return reading, at_alpha({k: v for k, v in options.items() if k not in known}, alpha)


def model_text(model: str | Path) -> str:
    """The model itself, or the one in a file."""
    if os.path.isfile(path := os.path.expanduser(str(model))):  # noqa: PTH111, PTH113 - pathlib can raise
        return read_text(Path(path))
    if isinstance(model, str) and ("\n" in model or "~" in model[1:]):
        return model
    raise InputError(f"{model}: no such model file")


def method_name(name: str | None, options: Mapping[str, Any], default: str = "ml") -> str:
    """The method that is named, or else the one that lavaan's options call for."""
    estimator = str(options.get("estimator", "")).lower()
    if name is not None:
        return str(name).lower()
    if estimator in _LEAST_SQUARES or (options.get("ordered") and not estimator):
        return "wls"
    return "mml" if estimator == "mml" else default


def build_method(name: str | None, model: str | Path, options: Mapping[str, Any]) -> SemMethod:
    """The method `name`. Another method's option is refused, unless it is a default of ML."""
    name = method_name(name, options)
    if name == "mml" and str(options.get("estimator")).lower() == "mml":
        options = {key: value for key, value in options.items() if key != "estimator"}
    offered = registry.methods_of("fit")
    if name not in offered:
        raise InputError(unknown("method", name, offered))
    kind, given = offered[name].load(), dict(options)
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
    method.releases(table)
    return method


def prepared(method: SemMethod, source: Source) -> tuple[SemMethod, Dataset]:
    """The method, checked against the groups, and its variables."""
    method, dataset = with_data(method, source)
    return ready(method, dataset), dataset


def ready(method: SemMethod, data: Dataset) -> SemMethod:
    """The method, `completed` for these data if there is memory enough to fit them."""
    memory_need(method, len(data.groups), data.variables, data.rows).require()
    return completed(method, method.table(len(data.groups)))


def with_data(method: SemMethod, source: Source) -> tuple[SemMethod, Dataset]:
    """The method, with any categories that it takes from the data, and its variables."""
    groups = source.groups.names
    listed = ", ".join(map(repr, groups[:10])) + (", ..." if len(groups) > 10 else "")
    dataset = None
    if isinstance(method, CategoricalMethod):
        method, dataset = with_categories(method, source)
    with located(f"with the groups {listed}") if len(groups) > 1 else nullcontext():
        table = method.table(len(groups))
    variables, keeps = method.variables(table), method.keeps_incomplete_rows
    renamed = [name for name in variables if source.column_of(name) != name]
    method.check_available(table, [*map(str, source.frame.columns), *renamed])
    dataset = dataset or source.dataset(variables, table.has_means, keeps)
    return method, dataset


def memory_need(method: Method, groups: int, variables: Sequence[str], rows: Rows | None) -> Need:
    """What a method needs besides the data, which may be moments without `rows`."""
    sample = Sample(tuple(variables), make_rows=(lambda: rows) if rows else None)
    shape = DataShape(rows.group.size if rows else 0, groups, {}, lambda: sample)
    return method.memory_need(shape)


def with_categories(method: CategoricalMethod, source: Source) -> tuple[SemMethod, Dataset]:
    """The method with the categories that its ordered variables have in the rows that it uses."""
    roles, frame = Roles.of(read(method.model).terms), source.frame
    variables, keeps = roles.layout.observed, method.keeps_incomplete_rows
    declared = [name for name in variables if ordinal.is_declared(frame, source.column_of(name))]
    items = method.items(declared)
    has_means = method.has_means() or len(source.groups.names) > 1
    dataset = source.dataset(variables, has_means, keeps, items, roles.covariates)
    if not (method.ordered or items) and method.is_for_ordered and dataset.rows is not None:
        items = method.items(n for n in variables if ordinal.looks_ordered(dataset.column(n)))
    with located(source.name):
        method = method.knowing({name: dataset.column(name) for name in items})
    unasked = method.takes_unasked_items
    return method, replace(dataset, levels=method.levels, takes_unasked_items=unasked)


def warned(fitted: Fit, model: str = "the fit") -> Fit:
    if fitted.status != "ok":
        warnings.warn(f"{model} has the status {fitted.status}. {fitted.notes[-1]}", stacklevel=3)
    return fitted
