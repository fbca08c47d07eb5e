"""Factors, their levels, and the conditions that crossing them gives."""

import hashlib
import json
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from simstudy.core.errors import InputError, located, unknown
from simstudy.core.expressions import NAME, names_in, number, parse
from simstudy.core.interfaces import Level

RESULT_COLUMNS = frozenset(
    """method estimand measure kind true null replication status
    mean median bias relative_bias median_bias empirical_se model_se relative_se_error mse rmse
    coverage bias_eliminated_coverage interval_width rejection_rate failure_rate improper_rate
    n_planned n_attempted n_used n_failed n_improper n_errors n_warnings
    mean_se median_se hypothesis n_conditions n_paired relative_precision
    bias_difference mse_difference coverage_difference rejection_difference
    n_intervals n_tested n_se rows_left_out miss_left miss_right mean_difference
    failed_resamples""".split()  # noqa: SIM905
)
"""Columns of result tables, besides those that end in `_mcse`. No factor may take their names."""


@dataclass(frozen=True)
class Condition:
    """One combination of factor levels, with the values derived from them."""

    levels: dict[str, Level]
    derived: dict[str, Level]

    @property
    def values(self) -> dict[str, Level]:
        return self.levels | self.derived

    @cached_property
    def key(self) -> str:
        """A digest of the levels, whatever the order of factors. It names the random streams."""
        text = json.dumps(sorted((name, level_key(level)) for name, level in self.levels.items()))
        return hashlib.blake2b(text.encode(), digest_size=12).hexdigest()

    def __str__(self) -> str:
        levels = ", ".join(f"{name}={level}" for name, level in self.levels.items())
        return levels or "the only condition"


@lru_cache(maxsize=4096, typed=True)
def level_key(level: Level) -> str:
    """Text that is equal for equal levels: 0, 0.0 and -0.0, or 0.3 and 0.1 * 3."""
    return repr(level) if isinstance(level, bool | str) else f"{level + 0.0:.14g}"


def check_name(name: str) -> None:
    if name in ("and", "or", "not", "NA"):
        raise InputError(f"'{name}' is a reserved word; choose another name")
    if not re.fullmatch(NAME, name):
        raise InputError("a name is a letter followed by letters, digits, '_' or '.'")


def checked_levels(name: str, given: Any) -> list[Level]:
    """A factor's levels as plain values, from a collection of them or a single one."""
    check_name(name)
    if name in RESULT_COLUMNS or name.endswith("_mcse"):
        raise InputError(f"'{name}' is a column of the results; give the factor another name")
    if isinstance(given, Mapping) and given:
        key = next(iter(given))
        raise InputError(f'levels are a list; a name with a dot needs quotes: "{name}.{key}"')
    levels: dict[str, Level] = {}
    for item in as_list(given):
        level = _plain(item)
        if not isinstance(level, Level):
            raise InputError(f"a level is a number, a text, true or false, not {level!r:.80}")
        if not isinstance(level, str) and not abs(level) < 1e300:
            raise InputError(f"the level {level} is not a finite number")
        if level_key(level) in levels:
            raise InputError(f"the level {level!r} is repeated")
        levels[level_key(level)] = level
    if not levels:
        raise InputError("a factor needs at least one level")
    if len({(isinstance(v, str), isinstance(v, bool)) for v in levels.values()}) > 1:
        raise InputError("levels must be all numbers, all text, or all true and false")
    return list(levels.values())


def as_list(given: Any) -> list[Any]:
    is_single = isinstance(given, str | Mapping) or not isinstance(given, Iterable)
    return [given] if is_single else list(given)


def restricted(
    factors: Mapping[str, list[Level]], only: Mapping[str, Any]
) -> dict[str, list[Level]]:
    """The factors with just the levels in `only`, which may be given as text."""
    kept = dict(factors)
    for name, given in only.items():
        if name not in factors:
            raise InputError(unknown("factor", name, factors))
        with located(name):
            wanted = [find_level(item, factors[name]) for item in as_list(given)]
        kept[name] = [level for level in factors[name] if level in wanted]
    return kept


def find_level(given: Any, levels: Iterable[Level]) -> Level:
    """The one of `levels` that `given` spells."""
    levels = list(levels)
    for level in levels:
        if isinstance(level, bool | str):
            lower_case = isinstance(level, bool) and given == str(level).lower()
            if lower_case or str(given) == str(level):
                return level
        elif math.isclose(_as_number(given), level, rel_tol=1e-13):
            return level
    raise InputError(unknown("level", str(given), map(str, levels)))


def _as_number(given: Any) -> float:
    try:
        return float(given)
    except (TypeError, ValueError):
        return math.nan


def derivation_order(derived: Mapping[str, Any], factors: Iterable[str]) -> list[str]:
    """The derived values' names, each after those that it reads."""
    reads = {}
    for name, setting in derived.items():
        with located(f"derived.{name}"):
            check_name(name)
            if name in factors:
                raise InputError("a factor has the same name")
            if isinstance(setting, str):
                parse(setting).check([*factors, *derived])
            reads[name] = sorted(names_in(setting) & derived.keys())
    try:
        return list(TopologicalSorter(reads).static_order())
    except CycleError as error:
        raise InputError(f"derived: these define each other: {', '.join(error.args[1])}") from None


def derive(setting: Level, values: Mapping[str, Level]) -> Level:
    """One derived value. Whole numbers become integers, so that they can count things."""
    names = parse(setting).names if isinstance(setting, str) else ()
    return _derived(setting, **{name: values[name] for name in names if name in values})


@lru_cache(maxsize=4096, typed=True)
def _derived(setting: Level, /, **values: Level) -> Level:
    """A formula reads few of the factors, so that most conditions share its value."""
    value = _plain(parse(setting)(values)) if isinstance(setting, str) else setting
    if isinstance(value, bool | str):
        return value
    if not math.isfinite(value):
        number(setting, values)  # raises, with the usual message
    return int(value) if value == int(value) and abs(value) < 2**53 else value


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value
