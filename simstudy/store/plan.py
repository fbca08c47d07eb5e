"""What has been asked of a results folder: conditions, methods, true values and replications."""

import io
import json
import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest

from simstudy.core.errors import InputError
from simstudy.core.interfaces import Estimand, Level
from simstudy.design.design import Design
from simstudy.design.factors import Condition, level_key
from simstudy.design.study import Study
from simstudy.store import code, provenance

FORMAT = 2


class PlannedCondition(NamedTuple):
    """One condition. Its estimands, replications and fingerprints are by method."""

    key: str
    levels: dict[str, Level]
    derived: dict[str, Level]
    estimands: dict[str, dict[str, Estimand]]
    replications: dict[str, int]
    fingerprints: dict[str, str]  # digests of everything that decides the estimates

    @property
    def condition(self) -> Condition:
        return Condition(self.levels, self.derived)


@dataclass(frozen=True)
class Plan:
    """One request to run a design, or several of them combined."""

    design: dict[str, Any]  # Design.document(), and the text of users' functions
    source: str  # the folder in which the design's files were
    identity: dict[str, Any]  # what decides the data
    methods: dict[str, dict[str, Any]]  # what decides each method's results
    reads: dict[str, list[str]]  # the derived values that each method's results depend on
    conditions: dict[str, PlannedCondition]  # by key
    history: list[dict[str, str]]  # provenance
    replaces: Sequence[str] = ()  # methods whose results from other settings are discarded

    @classmethod
    def of(
        cls, study: Study, replications: Mapping[str, int] = {}, replaces: Sequence[str] = ()
    ) -> "Plan":
        """The request to run `study`, with other `replications` for some conditions' keys."""
        design = study.design
        identity, methods = identities(design)
        reads = {
            name: sorted((design.built_population.names() | method.names()) & {*design.derived})
            for name, method in design.built_methods.items()
        }
        stems = {m: _stem([identity, m, methods[m]]) for m in methods}
        conditions = {
            c.key: PlannedCondition(
                c.key,
                c.levels,
                c.derived,
                estimands,
                dict.fromkeys(estimands, int(replications.get(c.key, design.replications))),
                {m: _fingerprint(stems[m], c, reads[m]) for m in estimands},
            )
            for c, estimands in zip(study.conditions, study.estimands, strict=True)
        }
        document, history = _plain(design.document()), [provenance.now() | code.software(design)]
        if texts := code.of(design):
            document[code.KEY] = texts
        source = str(design.folder)
        return cls(document, source, identity, methods, reads, conditions, history, [*replaces])

    @cached_property
    def factors(self) -> dict[str, list[Level]]:
        """The levels that some condition has, in the design's order."""
        factors = {}
        for name, levels in self.design["factors"].items():
            used = set(map(level_key, {c.levels[name] for c in self.conditions.values()}))
            factors[name] = [level for level in levels if level_key(level) in used]
        return factors

    @cached_property
    def planned_methods(self) -> list[str]:
        """Those that some condition has, by the names under which they are stored."""
        planned = {name for c in self.conditions.values() for name in c.replications}
        return [name for name in self.methods if name in planned]

    def to_json(self) -> bytes:
        """JSON Lines: the request, and then each condition."""
        fields = {name: getattr(self, name) for name in self.__dataclass_fields__}
        del fields["conditions"]
        lines = [json.dumps({"format": FORMAT} | fields)]
        shared = {id(planned.estimands): planned.estimands for planned in self.conditions.values()}
        estimands = {key: _each_estimand(e, _estimand_to_json) for key, e in shared.items()}
        for planned in self.conditions.values():
            own = {"estimands": estimands[id(planned.estimands)]}
            lines.append(json.dumps(planned._asdict() | own))
        return "\n".join([*lines, ""]).encode()

    @classmethod
    def from_json(cls, content: bytes) -> "Plan":
        lines = io.BytesIO(content)
        fields = json.loads(next(lines))
        if (found := fields.pop("format")) > FORMAT:
            raise InputError(
                f"the folder has format {found}, and this simstudy reads up to {FORMAT}; upgrade it"
            )
        return cls(**fields, conditions={planned.key: planned for planned in _parsed(lines)})


def _parsed(lines: Iterable[bytes]) -> Iterator[PlannedCondition]:
    """Conditions repeat each other's names and values, and share one copy of them."""
    seen: dict[tuple[str, str], Any] = {}
    for line in lines:
        fields = json.loads(line)
        for name in ("levels", "fingerprints"):
            fields[name] = {sys.intern(key): value for key, value in fields[name].items()}
        for name in ("derived", "estimands", "replications"):
            if (key := (name, repr(value := fields[name]))) not in seen:
                seen[key] = _each_estimand(value, _estimand) if name == "estimands" else value
            fields[name] = seen[key]
        yield PlannedCondition(**fields)


def identities(design: Design) -> tuple[dict[str, Any], dict[str, dict[str, Any]]]:
    """What decides the data, and what decides each method's results, as they are stored."""
    data = design.identity() | {"random_numbers": provenance.random_numbers()}
    return _plain(data), {name: _plain(design.method_identity(name)) for name in design.variants}


def _plain(value: Any) -> Any:
    """`value` as it will be when read back."""
    return json.loads(json.dumps(value))


def _stem(identity: Any) -> str:
    """The first item of a fingerprint's JSON list, which is long and is the same throughout."""
    return json.dumps(json.dumps(identity, sort_keys=True))


def _fingerprint(stem: str, condition: Condition, reads: list[str]) -> str:
    derived = json.dumps([level_key(condition.derived[name]) for name in reads])
    return xxh3_64_hexdigest(f'[{stem}, "{condition.key}", {derived}]'.encode())


def _each_estimand(by_method: dict[str, dict[str, Any]], convert: Any) -> dict[str, dict[str, Any]]:
    return {m: {name: convert(e) for name, e in found.items()} for m, found in by_method.items()}


def _estimand_to_json(estimand: Estimand) -> list[float | str | None]:
    values = [None if math.isnan(value) else float(value) for value in estimand[:2]]
    return [*values, "test"] if estimand.is_test else [*values]


def _estimand(stored: list[Any]) -> Estimand:
    true, null = (math.nan if value is None else value for value in stored[:2])
    return Estimand(true, null, is_test="test" in stored)
