"""The analysis factors of a stored design, and which method is compared with which."""

import warnings
from collections.abc import Mapping
from typing import Any

from simstudy.core.errors import InputError, located, unknown
from simstudy.design.factors import find_level
from simstudy.design.variants import Variant


def analysis_factors(design: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The levels that some method is run at, in the design's order."""
    used: dict[str, list[Any]] = {}
    for variant in (design.get("variants") or {}).values():
        for name, level in variant["levels"].items():
            used.setdefault(name, []).append(level)
    declared = design.get("analysis", {}).get("factors") or {}
    return {
        name: [v for v in dict.fromkeys([*declared.get(name, ()), *used[name]]) if v in used[name]]
        for name in dict.fromkeys([*declared, *used])
        if name in used
    }


def references(reference: str | None, variants: Mapping[str, Variant]) -> dict[str, str]:
    """For each stored method, the one that it is compared with.

    `reference` is a method, levels such as `robust=ml`, or both with commas between. What it
    leaves unsaid is the same on both sides of a comparison.
    """
    if reference is None:
        return {}
    with located("reference"):
        method, levels = variants.get(reference) or _parsed(reference, variants)
    paired, ambiguous = {}, {}
    for name, own in variants.items():
        wanted = own.levels | levels
        found = [
            stored
            for stored, other in variants.items()
            if other.method == (method or own.method)
            and levels.keys() <= other.levels.keys()
            and all(wanted.get(factor, level) == level for factor, level in other.levels.items())
        ]
        if len(found) == 1:
            paired[name] = found[0]
        elif found:
            ambiguous[own.method] = found[0]
    if ambiguous:
        warnings.warn(
            f"{', '.join(ambiguous)}: not compared with {reference}, which has several levels to "
            f"choose from; name one, as in --reference '{next(iter(ambiguous.values()))}'",
            stacklevel=1,
        )
    if not paired:
        raise InputError(f"reference: no method is run at {reference}")
    return paired


def _parsed(reference: str, variants: Mapping[str, Variant]) -> Variant:
    """The method is "" where only levels are given."""
    methods = list(dict.fromkeys(variant.method for variant in variants.values()))
    factors: dict[str, dict[Any, None]] = {}
    for variant in variants.values():
        for name, level in variant.levels.items():
            factors.setdefault(name, {})[level] = None
    method, levels = "", {}
    for item in reference.split(","):
        name, is_level, level = map(str.strip, item.partition("="))
        if name in levels or (method and not is_level):
            raise InputError("give at most one method, and one level of each analysis factor")
        if is_level and name not in factors:
            raise InputError(unknown("analysis factor", name, factors))
        if is_level:
            levels[name] = find_level(level, factors[name])
        elif name in methods:
            method = name
        else:
            known = [f"{factor}={level}" for factor in factors for level in factors[factor]]
            raise InputError(unknown("method", name, [*methods, *known]))
    return Variant(method, levels)
