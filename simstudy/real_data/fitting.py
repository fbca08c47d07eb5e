"""Fit a model to real data, with the estimators that studies use."""

import warnings
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from simstudy.core.errors import InputError, located
from simstudy.execution import memory_needs
from simstudy.real_data import methods
from simstudy.real_data.cohorts import Cohorts
from simstudy.real_data.dataset import Data, Dataset, Reading, Source
from simstudy.real_data.fitted import Fit
from simstudy.sem.method import SemMethod


def fit(
    data: Data, model: str | Path, method: str = "ml", *, alpha: float = 0.05, **options: Any
) -> Fit | Cohorts:
    """Fit a model in lavaan syntax to one data set, or to every cohort in it.

    Args:
        data: A DataFrame or a CSV, TSV, Excel, Parquet, SPSS or Stata file. It holds rows, or
            published moments; these may also be `{group: {"n", "means", "covariances"}}`.
        model: The model, or the file that holds it.
        method: Its name, such as "ml", "2sls" or "ols".
        alpha: 1 less the level of the intervals, and the level of a summary's tests.
        **options: `group`, the column of the groups; `reference`, the first group; `order`, the
            groups to use, in order; `by`, the column of the cohorts; `divisor`, that of published
            moments, "n-1" (the default) or "n"; and a file's `sheet`, `na`, `names`, `skip` and
            `encoding`. The rest are the method's, as in a design: `equal`, `partial`, `estimator`,
            `missing`, `information`, `compare`, `se`, `instruments`, `composites`, `wald`,
            `estimands`, `meanstructure`.
    """
    reading, own = split_options(options, alpha)
    chosen = methods.build(method, model, own)
    chosen, dataset = prepared(chosen, Source.of(data, reading))
    if reading.by is not None:
        return Cohorts.of(chosen, dataset, alpha)
    return warned(Fit.of(chosen, dataset, alpha))


def split_options(options: dict[str, Any], alpha: float) -> tuple[Reading, dict[str, Any]]:
    """The options that concern the data, and the method's."""
    if not 0 < alpha < 1:
        raise InputError(f"alpha must lie between 0 and 1, not {alpha}")
    known = Reading.model_fields
    reading = Reading(**{key: value for key, value in options.items() if key in known})
    return reading, {key: value for key, value in options.items() if key not in known}


def prepared(method: SemMethod, source: Source) -> tuple[SemMethod, Dataset]:
    """The method, checked against the groups, and its variables."""
    groups = source.groups.names
    listed = ", ".join(map(repr, groups[:10])) + (", ..." if len(groups) > 10 else "")
    with located(f"with the groups {listed}") if len(groups) > 1 else nullcontext():
        table = method.table(len(groups))
    dataset = source.dataset(table, method.keeps_incomplete_rows)
    memory_needs.of_real_data(method, len(groups), dataset.variables, dataset.rows).require()
    return methods.completed(method, table), dataset


def warned(fitted: Fit, model: str = "the fit") -> Fit:
    if fitted.status != "ok":
        warnings.warn(f"{model} has the status {fitted.status}. {fitted.notes[-1]}", stacklevel=3)
    return fitted
