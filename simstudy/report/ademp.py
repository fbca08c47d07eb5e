"""A study's design, described as Morris, White and Crowther (2019) advise."""

from typing import Any

import pandas as pd
import tomli_w

from simstudy import registry
from simstudy.display.formats.typography import typeset
from simstudy.display.tables import Table
from simstudy.performance.columns import measures_in
from simstudy.performance.prose import listed, span, uncapitalised
from simstudy.performance.rows import true_values
from simstudy.performance.summary import Summary
from simstudy.performance.view import View
from simstudy.store.code import KEY as CODE
from simstudy.user_functions.function import IN_PYTHON

MAX_LEVELS = 12


def description(summary: Summary) -> dict[str, Any]:
    """What the report's page needs in order to describe the design."""
    design, frame = _as_run(summary.design), summary.frame
    view = View(summary, frame, (), design.get("labels", {}))
    methods = design.get("methods", {})
    analysis = design.get("analysis", {})
    present = [text for m, text in measures_in(frame).items() if frame[m].count()]
    return {
        "conditions": view.count(summary.factors),
        "replications": span(frame.n_planned),
        "factors": _factors(view) if summary.all_factors else None,
        "population": _as_toml(design.get("population", {})),
        "estimands": _estimands(view),
        "model": analysis.get("model", ""),
        "methods": [
            _method(view, name, methods.get(name, {}), analysis) for name in view.levels("method")
        ],
        "code": _code(summary.design.get(CODE, {})),
        "measures": listed(map(uncapitalised, present)),
        "as_run": _as_toml(design) if "population" in design else "",
    }


def _as_run(design: dict[str, Any]) -> dict[str, Any]:
    """The stored design, with the options that it leaves to a default that has since changed."""
    methods = {name: dict(options) for name, options in design.get("methods", {}).items()}
    for options in methods.values():
        if entry := registry.METHODS.get(options.get("use", "")):
            options |= {k: v for k, v in entry.former_defaults.items() if k not in options}
    return {key: table for key, table in design.items() if key != CODE} | {"methods": methods}


def _code(stored: dict[str, dict[str, str]]) -> list[dict[str, str]]:
    """Each file of users' functions once, with the parts of the design that use it."""
    places: dict[tuple[str, str], list[str]] = {}
    for place, texts in stored.items():
        part = "the population" if place == "population" else place.removeprefix("methods.")
        for name, text in texts.items():
            places.setdefault((name, text), []).append(part)
    return [
        {"name": "Python code" if name == IN_PYTHON else name, "text": text, "users": listed(users)}
        for (name, text), users in places.items()
    ]


def _known_as(view: View, name: str) -> str:
    return f"{view.labels[name]} ({name})" if name in view.labels else name


def _some(view: View, name: str, levels: list[Any]) -> str:
    texts = [typeset(view.text(name, level)) for level in levels]
    if len(texts) > MAX_LEVELS:
        return f"{', '.join(texts[:3])}, ..., {texts[-1]} ({len(texts):,} in all)"
    return ", ".join(texts)


def _factors(view: View) -> Table:
    rows = [[_known_as(view, f), _some(view, f, view.levels(f))] for f in view.summary.factors]
    rows += [
        [f"{_known_as(view, name)}, in the analysis", _some(view, name, levels)]
        for name, levels in view.summary.analysis_factors.items()
    ]
    return Table("Factors", [("Factor",), ("Levels",)], rows)


def _estimands(view: View) -> Table:
    """Each estimand or test: its true and null values, and the methods that aim at it."""
    rows = []
    shown = view.rows.assign(true=true_values(view.summary))
    for (name,), part in view.parts(shown, ["estimand"]):
        true, null = (_some(view, "true", _distinct(part[key])) for key in ("true", "null"))
        methods = _some(view, "method", part.method.unique().tolist())
        what = part.kind.iloc[0].capitalize()
        null = "" if what == "Outcome" else null  # it tests nothing
        rows.append([_known_as(view, name), what, true or "Not known", true and null, methods])
    headings = ("Name", "Kind", "True values", "Null", "Methods")
    return Table("Estimands and tests", [(heading,) for heading in headings], rows)


def _distinct(values: pd.Series) -> list[float]:
    return values.dropna().unique().tolist()


def _method(
    view: View, name: str, options: dict[str, Any], shared: dict[str, Any]
) -> dict[str, str]:
    own = {key: value for key, value in options.items() if value != shared.get(key)}
    use = own.pop("use", "")
    kind = registry.METHODS[use].title if use in registry.METHODS else use and f"The function {use}"
    return {"name": _known_as(view, name), "kind": kind, "options": _as_toml(own)}


def _as_toml(table: dict[str, Any]) -> str:
    return tomli_w.dumps(_set(table), multiline_strings=True)


def _set(value: Any) -> Any:
    """`value` without the options that are not set, which TOML cannot hold."""
    if isinstance(value, dict):
        return {key: _set(item) for key, item in value.items() if item is not None}
    return value
