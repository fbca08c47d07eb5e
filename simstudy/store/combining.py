"""Add one request to another, unless it changes something that decided stored results."""

import math
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from simstudy.core.errors import InputError, located
from simstudy.core.expansion import expand_stated
from simstudy.core.expressions import CONSTANTS, names_in, number
from simstudy.core.interfaces import Level
from simstudy.design.factors import checked_levels, derivation_order, derive, level_key
from simstudy.design.variants import stored_variants
from simstudy.store import code, provenance
from simstudy.store.parquet import DRAWS, PROBE, Inputs
from simstudy.store.plan import Plan, PlannedCondition

_DIGEST = "[0-9a-f]{16,}"  # of a user's code, or of an option of it
_BY_METHOD = ("estimands", "replications", "fingerprints")
_CODE = ("code", "python", "function", "files")
_OTHER_DRAWS = "this version of NumPy draws other random numbers than the one that was used"


class Conflict(InputError):
    """Two requests whose results must not be mixed. `methods` is empty if the data differ."""

    def __init__(self, changes: list[str], methods: list[str]) -> None:
        super().__init__("".join(f"\n  {change}" for change in changes[:8]))
        self.methods = methods

    def explained(self, folder: Path) -> "Conflict":
        """The same conflict, with what someone who has changed a design can do about it."""
        ways = ["undo the change", "put the new results in another folder, with --out"]
        if self.methods:
            options = " ".join(f"--replace {shlex.quote(name)}" for name in self.methods)
            ways.append("give the changed method a new name, to keep both")
            ways.append(f"discard its stored estimates, with {options}")
        else:
            ways.append("delete the folder, to start again")
        listed = "".join(f"\n  - {way}" for way in ways)
        self.args = (
            f"{folder} holds results of another version of this design, and is left as it "
            f"was. What has changed:{self}\nYou can:{listed}",
        )
        return self


def combined(old: Plan, new: Plan) -> Plan:
    """Everything that either asks for. True values and tables are those of `new`."""
    if changed := {m for m in new.replaces if old.methods.get(m) != new.methods[m]}:
        old = _without(old, changed | _outdated_variants(old, new, changed))
    _check(old, new)
    factors = {}
    for name, levels in new.design["factors"].items():
        with located(f"factors.{name}, with the levels already stored"):
            factors[name] = _all_levels(name, old.design["factors"][name], levels)
    design = new.design | {
        "factors": factors,
        "derived": old.design["derived"] | new.design["derived"],
        "methods": _updated(old.design["methods"], new.design["methods"]),
        "replications": max(old.design["replications"], new.design["replications"]),
    }
    design |= _all_variants(old.design, new.design)
    if texts := _updated(old.design.get(code.KEY, {}), new.design.get(code.KEY, {})):
        design[code.KEY] = texts
    conditions = _restated(old, design)
    conditions = conditions | {
        key: _both(conditions[key], c) if key in conditions else c
        for key, c in new.conditions.items()
    }
    return Plan(
        design,
        new.source,
        new.identity,
        _updated(old.methods, new.methods),
        old.reads | new.reads,
        _in_design_order(conditions, factors),
        old.history + [entry for entry in new.history if entry not in old.history],
    )


def _outdated_variants(old: Plan, new: Plan, changed: set[str]) -> set[str]:
    """A method that is replaced loses its variants at levels that are no longer asked for too."""
    variants = stored_variants(old.design)
    replaced = {variants[name].method for name in changed & old.methods.keys()}
    return {n for n, v in variants.items() if v.method in replaced and n not in new.methods}


def _all_variants(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """The stored designs' `variants`, and their `analysis` with every level ever asked for."""
    variants = _updated(old.get("variants", {}), new.get("variants", {}))
    if not variants:
        return {}
    was, now = (design["analysis"].get("factors", {}) for design in (old, new))
    factors = {}
    for name in _updated(was, now):
        with located(f"analysis.factors.{name}, with the levels already stored"):
            factors[name] = _all_levels(name, was.get(name, []), now.get(name, []))
    return {"variants": variants, "analysis": new["analysis"] | {"factors": factors}}


def adds_nothing(old: Plan, both: Plan) -> bool:
    """Whether `both` is `old` again, made later with software that `old` has seen."""
    seen = [provenance.software(entry) for entry in old.history]
    return (
        all(provenance.software(entry) in seen for entry in both.history)
        and replace(both, history=old.history, replaces=old.replaces).to_json() == old.to_json()
    )


def _check(old: Plan, new: Plan) -> None:
    changes = list(differences("", old.identity, new.identity))
    changes = changes or list(derived_differences(old, new.design["derived"]))
    if changes := changes or list(_random_truth_differences(old, new)):
        raise Conflict(changes, [])
    methods = []
    for name, identity in new.methods.items():
        stored = old.methods.get(name, identity)
        if found := list(differences(f"methods.{name}.", stored, identity)):
            changes += found
            methods.append(name)
    if changes:
        variants = stored_variants(new.design)
        raise Conflict(changes, [*dict.fromkeys(variants[name].method for name in methods)])


def differences(place: str, old: dict[str, Any], new: dict[str, Any]) -> Iterator[str]:
    ignored = _CODE if _is_incomparable(old, new) else ()
    for key in old | new:
        was, now = old.get(key), new.get(key)
        if was == now or key in ignored:
            continue
        if key == "files" and "function" in old and "function" in new:
            names = sorted({name for name, _ in old[key].items() ^ new[key].items()})
            yield from (f"{place[:-1]}: {name} has been edited" for name in names)
        elif isinstance(was, dict) and isinstance(now, dict):
            yield from differences(f"{place}{key}.", was, now)
        elif place + key == "random_numbers":
            yield _OTHER_DRAWS
        elif key == "revision":
            yield f"{place[:-1]}: this release of simstudy computes it differently"
        else:
            yield f"{place}{key}: {_change(was, now)}"


def changed_input(place: str, name: str) -> str:
    return f"{place}: {_OTHER_DRAWS if name == DRAWS else f'{name} has changed'}"


def disagreement(several: Iterable[Inputs]) -> str | None:
    """A message on the first input of which these records have two versions, if any."""
    first: dict[tuple[str, str], str] = {}
    for inputs in several:
        for place, digests in inputs.items():
            for name, digest in digests.items():
                if not name.startswith(PROBE) and first.setdefault((place, name), digest) != digest:
                    return changed_input(place, name)
    return None


def unverified(old: Plan, new: Plan) -> list[str]:
    """The places whose code only recomputation can compare."""
    pairs = {"population": (old.identity["population"], new.identity["population"])}
    pairs |= {f"methods.{m}": (old.methods.get(m, own), own) for m, own in new.methods.items()}
    return [place for place, pair in pairs.items() if _is_incomparable(*pair)]


def _is_incomparable(old: dict[str, Any], new: dict[str, Any]) -> bool:
    """Whether their digests of code are made in different ways: by another Python or release."""
    if "python" in new and "code" in new:
        return "function" not in old and old.get("python") != new["python"]
    return "function" in new and "code" in old and "python" not in old


def _change(was: Any, now: Any) -> str:
    """Both values, or of models just the statements that differ."""
    if isinstance(was, str) and isinstance(now, str):
        if re.fullmatch(_DIGEST, was):
            return "has been edited"
        old, new = was.split("; "), now.split("; ")
        gone, added = [x for x in old if x not in new], [x for x in new if x not in old]
        if gone or added:
            was, now = "; ".join(gone) or None, "; ".join(added) or None
    was, now = ("not set" if value is None else f"{value!r:.200}" for value in (was, now))
    return f"was {was}, is now {now}"


def derived_differences(old: Plan, derived: dict[str, Level]) -> Iterator[str]:
    """The first stored condition at which the new formulas give another value that matters."""
    formulas = old.design["derived"] | derived
    if formulas == old.design["derived"]:
        return
    read = {name for names in old.reads.values() for name in names}
    for planned, values in _values(old, formulas):
        for name in sorted(read & planned.derived.keys()):
            if level_key(was := planned.derived[name]) != level_key(values[name]):
                yield f"derived.{name}, at {planned.condition}: {_change(was, values[name])}"
                return


def _values(
    plan: Plan, formulas: dict[str, Level]
) -> Iterator[tuple[PlannedCondition, dict[str, Level]]]:
    """Each of the plan's conditions, with its levels and what `formulas` derive from them."""
    order = derivation_order(formulas, plan.design["factors"])
    for planned in plan.conditions.values():
        values = dict(planned.levels)
        for name in order:
            with located(f"derived.{name}, at the stored condition {planned.condition}"):
                values[name] = derive(formulas[name], values)
        yield planned, values


def _restated(old: Plan, design: dict[str, Any]) -> dict[str, PlannedCondition]:
    """The stored conditions, with the true and null values that `design` states for them."""
    if all(old.design[table] == design[table] for table in ("true", "null", "derived")):
        return old.conditions
    restated = {}
    for planned, values in _values(old, design["derived"]):
        with located(f"at the stored condition {planned.condition}"):
            true = dict.fromkeys(expand_stated(old.design["true"], values), math.nan)
            null = dict.fromkeys(expand_stated(old.design["null"], values), 0.0)
            true |= _stated(design["true"], values)
            null |= _stated(design["null"], values)
        estimands = {
            method: {
                n: e._replace(true=true.get(n, e.true), null=null.get(n, e.null))
                for n, e in was.items()
            }
            for method, was in planned.estimands.items()
        }
        restated[planned.key] = planned._replace(estimands=estimands)
    return restated


def _stated(table: dict[str, Any], values: dict[str, Level]) -> dict[str, float]:
    """A value that reads random ones is stored with each replication, and is NaN here."""
    random = _of_random_values(table, values)
    return {
        name: math.nan if name in random else number(setting, values)
        for name, setting in expand_stated(table, values).items()
    }


def _of_random_values(table: dict[str, Any], values: dict[str, Level]) -> dict[str, Any]:
    """The lines of `[true]` that read a population's random values, with the values besides."""
    return {
        name: [
            "".join(str(setting).split()),
            {n: values[n] for n in names_in(setting) & values.keys()},
        ]
        for name, setting in expand_stated(table, values).items()
        if not names_in(setting) <= {*values, *CONSTANTS}
    }


def _random_truth_differences(old: Plan, new: Plan) -> Iterator[str]:
    """Such true values are stored beside the estimates, so they cannot be stated anew."""
    is_same = all(old.design[table] == new.design[table] for table in ("true", "derived"))
    if is_same or not old.design["population"].get("random"):
        return
    before = _values(old, old.design["derived"])
    after = _values(old, old.design["derived"] | new.design["derived"])
    for (_, old_values), (_, values) in zip(before, after, strict=True):
        was = _of_random_values(old.design["true"], old_values)
        now = _of_random_values(new.design["true"], values)
        if changed := [name for name in was | now if was.get(name) != now.get(name)]:
            yield f"true.{changed[0]}: it has changed, and reads random values"
            return


def _without(plan: Plan, methods: set[str]) -> Plan:
    def kept(by_method: dict[str, Any]) -> Any:
        return {name: value for name, value in by_method.items() if name not in methods}

    conditions = {
        key: c._replace(**{field: kept(getattr(c, field)) for field in _BY_METHOD})
        for key, c in plan.conditions.items()
        if kept(c.replications)
    }
    tables: dict[str, Any] = {
        key: kept(plan.design[key]) for key in ("methods", "variants") if key in plan.design
    }
    if texts := plan.design.get(code.KEY):
        places = {f"methods.{method}" for method in methods}
        tables[code.KEY] = {place: texts[place] for place in texts if place not in places}
    by_method = {"methods": kept(plan.methods), "reads": kept(plan.reads)}
    return replace(plan, design=plan.design | tables, conditions=conditions, **by_method)


def _both(old: PlannedCondition, new: PlannedCondition) -> PlannedCondition:
    most = {m: max(n, old.replications.get(m, 0)) for m, n in new.replications.items()}
    # Stored estimates keep their fingerprint, though code may have come to be digested otherwise.
    kept = {m: old.fingerprints.get(m, f) for m, f in new.fingerprints.items()}
    new = new._replace(replications=most, fingerprints=kept)
    fields = ("derived", *_BY_METHOD)
    return new._replace(**{f: _updated(getattr(old, f), getattr(new, f)) for f in fields})


def _updated(old: dict[str, Any], new: dict[str, Any]) -> Any:
    """`old | new`, in the order of `new` if that has everything."""
    return new if new.keys() >= old.keys() else old | new


def _all_levels(name: str, old: list[Any], new: list[Any]) -> list[Level]:
    by_key = _updated(*({level_key(level): level for level in levels} for levels in (old, new)))
    levels = checked_levels(name, by_key.values())
    in_order = not isinstance(levels[0], str) and old == sorted(old) and new == sorted(new)
    return sorted(levels) if in_order else levels


def _in_design_order(
    conditions: dict[str, PlannedCondition], factors: dict[str, list[Level]]
) -> dict[str, PlannedCondition]:
    """The conditions with the last factor varying fastest, and levels spelt as in `factors`."""
    places = {f: {level_key(v): i for i, v in enumerate(levels)} for f, levels in factors.items()}
    placed = {
        tuple(places[name][level_key(c.levels[name])] for name in factors): c
        for c in conditions.values()
    }
    return {
        c.key: c._replace(levels={f: factors[f][i] for f, i in zip(factors, place, strict=True)})
        for place, c in sorted(placed.items())
    }
