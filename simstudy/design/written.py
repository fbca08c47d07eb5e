"""A population's or method's options as they were written, and what they expand to."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from simstudy.core.errors import InputError, located
from simstudy.core.expansion import (
    BRACES,
    GROUP,
    WORD,
    Formula,
    Scope,
    Template,
    as_operand,
    expand_items,
    expand_table,
    item_template,
    masked,
    pieces,
    spellings,
)
from simstudy.core.expressions import NAME, count
from simstudy.core.interfaces import Values
from simstudy.core.model_expansion import expand_model, expand_sum, modifiers_in, templates
from simstudy.core.statements import Place
from simstudy.user_functions import calling
from simstudy.user_functions.files import traceback_of
from simstudy.user_functions.function import Call

# A population's other options are expressions.
_NAME_LISTS = ("variables", "errors", "groups", "patterns")
_TARGETS = (("variables", "errors"), ("groups",))  # a rule needs one of each kind that it lists


@dataclass(frozen=True)
class ModelFunction:
    """A user's function that returns a model's text."""

    call: Call

    def text(self, values: Values) -> str:
        call = self.call
        folder = call.function.prepare(call.place)
        with call.function.importable(), calling.calls(calling.subject(call.place, values), folder):
            try:
                first, second = call.bound(values)(), call.bound(values)()
            except (Exception, SystemExit) as error:
                raise InputError(f"{call.function.use} failed:\n{traceback_of(error)}") from None
        if not isinstance(first, str):
            raise InputError(f"{call.function.use} must return text, not {first!r:.80}")
        if first != second:
            raise InputError(
                f"{call.function.use} gave two different models for one condition; "
                "parameters that are drawn at random belong in [population.random]"
            )
        return first


def settings_in(options: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each key and each single value in nested tables and lists, with its place."""
    if isinstance(options, Mapping):
        for key, value in options.items():
            if path:
                yield path, key
            yield from settings_in(value, f"{path}.{key}" if path else key)
    elif isinstance(options, list | tuple):
        for item in options:
            yield from settings_in(item, path)
    else:
        yield path, options


def is_model(path: str) -> bool:
    return path == "model" or bool(re.fullmatch(r"compare\..+\.model", path))


def templates_in(
    options: Mapping[str, Any], known: Collection[str]
) -> Iterator[tuple[str, Template]]:
    """The statements and items that have braces or clauses, each with its place."""
    for path, setting in settings_in(options):
        if isinstance(setting, str):
            with located(path):
                found = templates(setting) if is_model(path) else [item_template(setting, known)]
            yield from ((path, one) for one in found if one.varies)


def functions_in(options: Mapping[str, Any]) -> dict[str, ModelFunction]:
    return {path: s for path, s in settings_in(options) if isinstance(s, ModelFunction)}


def names_read(options: Mapping[str, Any], known: Collection[str]) -> set[str]:
    """The `known` names on which the expansion depends. Raises at one that is not known."""
    names: set[str] = set()
    for path, function in functions_in(options).items():
        with located(f"{path}: {function.call.function.use}"):
            for name in function.call.reads:
                Formula.at(Place.whole(name)).check(known)
        names.update(function.call.reads)
    for path, found in templates_in(options, known):
        # What stands under the key "t{i} for i in 1:3" may read its counter.
        counters = re.findall(r"\sfor\s+(\S+)\s+in\b", path)
        with located(path):
            found.check([*known, *counters])
        names |= found.names()
    if _counts_groups(options):
        with located("groups"):
            names |= names_in_expression(str(options["groups"]), known)
    return names & {*known}


def names_in_expression(text: str, known: Collection[str]) -> set[str]:
    formula = Formula.at(Place.whole(text))
    formula.check(known)
    return set(formula.expression.names)


def is_varying(options: Mapping[str, Any], known: Collection[str]) -> bool:
    return any(templates_in(options, known)) or bool(functions_in(options))


def is_meant_to_vary(key: str, setting: Any, known: Collection[str], call: Call) -> bool:
    """Whether an option of a user's function is ours to expand. Its braces may be the function's.

    They are ours if they read the design's values, unless the function could fill them in itself.
    """
    try:
        reads = names_read({key: setting}, known)
    except InputError:
        return False
    found = [one for _, one in templates_in({key: setting}, known)]
    if key in ("model", "estimands"):
        return bool(reads) or any(one.repeats for one in found)
    braces = [text for one in found for text in BRACES.findall(one.body.statement)]
    is_format = all(re.fullmatch(rf"\{{{NAME}(:.*)?\}}", text) for text in braces)
    return bool(reads and braces) and not (is_format and reads <= {*call.reads})


def may_read(options: Mapping[str, Any], known: Collection[str]) -> set[str]:
    """The `known` names that a plain population's expressions may have: `l{i}` may be `l1`."""
    words: set[str] = set()
    for path, setting in settings_in(options):
        if isinstance(setting, str):
            with located(path):
                texts = [*modifiers_in(setting)] if is_model(path) else [setting]
            words = words.union(*map(WORD.findall, texts))
    patterns = {BRACES.sub("*", word) for word in words}
    return {name for pattern in patterns for name in known if fnmatchcase(name, pattern)}


def _counts_groups(options: Mapping[str, Any]) -> bool:
    return "model" in options and isinstance(options.get("groups"), int | str)


def is_by_group(options: Mapping[str, Any], has_groups: bool) -> bool:
    """Whether a population counts its groups, or may read `group` in a modifier or a size."""
    by_group = {key: options[key] for key in ("model", "size", "groups") if key in options}
    return _counts_groups(options) or (
        has_groups and "model" in options and bool(may_read(by_group, [GROUP]))
    )


def method_options(options: Mapping[str, Any], values: Values) -> dict[str, Any]:
    """A method's plain options in one condition."""
    plain = {}
    for key, setting in options.items():
        with located(key):
            plain[key] = _expanded(key, setting, Scope(values), is_expression=False)
    if isinstance(plain.get("wald"), Mapping):  # a test of nothing does not exist
        plain["wald"] = {test: names for test, names in plain["wald"].items() if names != []}
    return plain


def population_options(
    options: Mapping[str, Any], values: Values, has_groups: bool
) -> dict[str, Any]:
    """A population's plain options in one condition. If it `has_groups`, they may read `group`."""
    plain = _sizes(options, values, has_groups) if "model" in options else {}
    groups = max(1, len(plain.get("groups", ()))) if has_groups else 0
    for key, setting in options.items():
        with located(key):
            if key == "model":
                plain[key] = _model(setting, Scope(values), groups)
            elif key == "random" and isinstance(setting, Mapping):
                plain[key] = expand_table(setting, values)
            elif key not in ("size", "groups") or "model" not in options:
                plain[key] = _rules(key, setting, Scope(values))
    return plain


def _sizes(options: Mapping[str, Any], values: Values, has_groups: bool) -> dict[str, Any]:
    """`size`, or else `groups` as a table of sizes."""

    def size_of(setting: Any, number: int) -> Any:
        scope = Scope(values).counting(GROUP, number) if has_groups else Scope(values)
        if not isinstance(setting, str):
            return setting
        if Template(place := Place.whole(setting)).repeats:
            place.fail("a range gives several values; for one in each group, write n{group}")
        return expand_sum(place, scope)

    plain = {key: options[key] for key in ("size", "groups") if key in options}
    if _counts_groups(options):
        if "size" not in plain:
            raise InputError("groups: a number of groups needs a `size`, which is that of each")
        with located("groups"):
            number = count(size_of(plain["groups"], 1), values)
            Scope(values).budget.repeat(number, Place.whole(str(plain["groups"])))
        size = plain.pop("size")
        with located("size"):
            return {"groups": {str(g): size_of(size, g) for g in range(1, number + 1)}}
    if isinstance(plain.get("groups"), Mapping):
        with located("groups"):
            sizes = enumerate(expand_table(plain["groups"], values).items(), 1)
            plain["groups"] = {name: size_of(size, g) for g, (name, size) in sizes}
    if "size" in plain:
        with located("size"):
            plain["size"] = size_of(plain["size"], 1)
    return plain


def _rules(key: str, setting: Any, scope: Scope) -> Any:
    """A rule for no variable or no group is left out. To the population, none would mean all."""
    given = [setting] if isinstance(setting, Mapping) else setting
    if not isinstance(given, list | tuple) or not all(isinstance(r, Mapping) for r in given):
        return _expanded(key, setting, scope, is_expression=True)
    kept = []
    for written in given:
        rule = _expanded(key, written, scope, is_expression=True)
        lists = [[rule[k] for k in keys if written.get(k)] for keys in _TARGETS]
        if all(any(expanded) for expanded in lists if expanded):
            kept.append(rule)
    return kept[0] if kept and isinstance(setting, Mapping) else kept


def _model(setting: Any, scope: Scope, groups: int = 0) -> Any:
    if isinstance(setting, ModelFunction):
        # Only its parameters are known to decide the text, so its braces may read no more.
        read = {name: scope.values[name] for name in setting.call.reads}
        return expand_model(setting.text(read), read, groups)
    return expand_model(setting, scope.values, groups) if isinstance(setting, str) else setting


def _expanded(key: str, setting: Any, scope: Scope, is_expression: bool) -> Any:
    """A text with a range or a clause becomes a list, or several items of the list it is in."""
    if key == "model":
        return _model(setting, scope)
    if isinstance(setting, Mapping):
        return _table(setting, scope, is_expression)
    if isinstance(setting, list | tuple):
        items = []
        for item in setting:
            found = _expanded(key, item, scope, is_expression)
            items += found if isinstance(item, str) and isinstance(found, list) else [found]
        return [item for item in items if item != ""]
    if not isinstance(setting, str) or not (parsed := item_template(setting, scope.values)).varies:
        return setting
    if key == "score":
        return expand_sum(Place.whole(setting), scope)
    if key in _NAME_LISTS and is_expression:
        items = [text for text, _ in expand_items(setting, scope)]
    else:
        items = [v for inner in parsed.scopes(scope) for v in _values(parsed, inner, is_expression)]
    return items if parsed.repeats or parsed.condition else items[0]


def _values(parsed: Template, scope: Scope, is_expression: bool) -> list[Any]:
    """Braces that stand alone give a value of its own type."""
    body = parsed.body
    if BRACES.fullmatch(body.text) and isinstance(formula := pieces(body)[1], Formula):
        return [formula(scope.values)]
    if is_expression:
        return spellings(Place.whole(scope.with_counters(body.text)), scope, as_operand)
    return spellings(body, scope)


def _table(table: Mapping[str, Any], scope: Scope, is_expression: bool) -> dict[str, Any]:
    plain = {}
    for key, setting in table.items():
        with located(key):
            if not isinstance(key, str):
                raise InputError("a key must be text")
            for name, inner in expand_items(key, scope):
                if name in plain:
                    raise InputError(f"'{name}' is given twice")
                plain[name] = _expanded(name, setting, inner, is_expression)
    return plain


def check_labels(options: Mapping[str, Any], factors: Collection[str]) -> None:
    """Refuse `rho*y` if rho is an analysis factor: it would label a free parameter."""
    for path, model in settings_in(options):
        if not is_model(path) or not isinstance(model, str):
            continue
        for body in (found.body for found in templates(model) if "~" in found.body.text):
            for label in re.finditer(r"([\w.]+)\s*\*", masked(body.text)):
                if label[1] in factors:
                    with located(path):
                        body.part(*label.span(1)).fail(
                            f"'{label[1]}' is an analysis factor, but here it would label a free "
                            f"parameter. To fix the parameter at its value, write {{{label[1]}}}"
                        )
