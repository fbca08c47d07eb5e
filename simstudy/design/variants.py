"""Analysis factors: a method has a variant for each combination of the levels that it reads."""

import hashlib
import math
from collections.abc import Collection, Iterator, Mapping
from itertools import product
from typing import Any, NamedTuple
from urllib.parse import quote

from simstudy.core.errors import InputError, located, unknown
from simstudy.core.expansion import as_text
from simstudy.core.interfaces import Level
from simstudy.design.factors import checked_levels, level_key

MAX_VARIANTS = 1000
_LONGEST_NAME = 200  # a variant's name, once escaped, is that of a folder


class Variant(NamedTuple):
    """One of a design's methods, at one level of each analysis factor that it reads."""

    method: str
    levels: dict[str, Level]

    @property
    def name(self) -> str:
        """As in `ml[robust=mlr,spec=a]`, whatever the order of the factors."""
        if not self.levels:
            return self.method
        levels = ",".join(f"{f}={_spelt(level)}" for f, level in sorted(self.levels.items()))
        if len(quote(self.method + levels, safe="")) > _LONGEST_NAME:
            levels = hashlib.blake2b(levels.encode(), digest_size=8).hexdigest()
        return f"{self.method}[{levels}]"

    def is_among(self, levels: Mapping[str, list[Level]]) -> bool:
        return all(level in levels.get(name, [level]) for name, level in self.levels.items())


def _spelt(level: Level) -> str:
    return as_text(level) if isinstance(level, bool | str) else level_key(level)


def analysis_levels(given: Any, taken: Collection[str]) -> dict[str, list[Level]]:
    """The levels in `[analysis.factors]`. The design's other values have `taken` their names."""
    if not isinstance(given, Mapping):
        raise InputError("analysis.factors: expected a table of factors, each with its levels")
    levels = {}
    for name, listed in given.items():
        with located(f"analysis.factors.{name}"):
            if name in taken:
                raise InputError("a factor or a derived value has the same name")
            levels[name] = checked_levels(name, listed)
    return levels


def crossed(method: str, factors: Mapping[str, list[Level]]) -> Iterator[Variant]:
    """The last factor varies fastest."""
    if (size := math.prod(map(len, factors.values()))) > MAX_VARIANTS:
        raise InputError(
            f"its analysis factors have {size:,} combinations, but the limit is {MAX_VARIANTS:,}"
        )
    for levels in product(*factors.values()):
        yield Variant(method, dict(zip(factors, levels, strict=True)))


def stored_variants(document: Mapping[str, Any]) -> dict[str, Variant]:
    """Each method of a stored design, by the name under which it is stored."""
    variants = document.get("variants", {})
    return {
        name: Variant(**variants[name]) if name in variants else Variant(name, {})
        for name in document["methods"]
    }


def named(variants: Mapping[str, Variant], names: str | Collection[str]) -> list[str]:
    """The stored names that `names` mean. A method's name means all of its variants."""
    found: list[str] = []
    for name in [names] if isinstance(names, str) else names:
        meant = [key for key, variant in variants.items() if name in (key, variant.method)]
        if not meant:
            raise InputError(unknown("method", name, (v.method for v in variants.values())))
        found += meant
    return list(dict.fromkeys(found))
