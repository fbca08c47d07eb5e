"""Make a Design again from a results folder, and check that it is the one that was run."""

from collections.abc import Collection, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from simstudy.core.errors import InputError, located, unknown
from simstudy.core.interfaces import Method
from simstudy.design.design import Design
from simstudy.design.files import load_design
from simstudy.design.variants import Variant, stored_variants
from simstudy.execution import inputs
from simstudy.store import trust
from simstudy.store.combining import changed_input, derived_differences, differences
from simstudy.store.folder import Folder
from simstudy.store.plan import Plan, identities

REVISED = "was stored by a release of simstudy that computed it differently"
_NEEDED = (
    "name seed replications factors derived common_random_numbers population analysis methods null"
)


class _PartialDesign(Design):
    """A design with only some of its methods, or none. The others may have read any factor."""

    methods: dict[str, Any]
    stored: dict[str, Variant]

    @cached_property
    def _crossed(self) -> dict[str, tuple[Variant, Method]]:
        crossed = {}
        for name, table in self.methods.items():
            variant = self.stored[name]
            crossed[name] = variant, self._builder.method_at(name, table, variant.levels)
        return crossed

    def check_factors_used(self, by_population: set[str]) -> None:
        pass


def design_of(
    folder: Folder, methods: Collection[str], design: Design | str | Path | None = None
) -> Design:
    """The design behind a folder's data and `methods`.

    Users' functions are loaded from where they were when this user ran them into this folder.
    Give the `design` if that was someone else, or if they have moved or were defined in Python.
    """
    for name in methods:
        if name not in folder.methods:
            raise InputError(unknown("method", name, folder.methods))
    if design is not None:
        built = load_design(design)
    else:
        with located(f"{folder.path} (--design can name the design as it was run)"):
            _check_trusted(folder, methods)
            built = _built(folder.plan, methods)
    with located(folder.path):
        _check(built, folder.plan, methods, revised(built, folder.plan))
        _check_inputs(built, folder, methods)
    return built


def rebuilt(plan: Plan, methods: Collection[str]) -> Design:
    """Load the user's files that the plan names for its data and for `methods`."""
    design = _built(plan, methods)
    _check(design, plan, methods)
    return design


def revised(design: Design, plan: Plan) -> list[str]:
    """The methods that this release computes otherwise than the one that stored the results."""
    return [
        name
        for name, method in design.built_methods.items()
        if name in plan.methods and plan.methods[name].get("revision", 1) != method.revision
    ]


def _built(plan: Plan, methods: Collection[str]) -> Design:
    fields = {key: plan.design[key] for key in _NEEDED.split()}
    fields["methods"] = {m: table for m, table in fields["methods"].items() if m in methods}
    fields["stored"] = stored_variants(plan.design)
    return _PartialDesign(**fields, source=Path(plan.source, f"{plan.design['name']}.toml"))


def _check_trusted(folder: Folder, methods: Collection[str]) -> None:
    tables = trust.tables_for(folder.design, methods)
    for use in trust.functions_named(tables):
        file = Path(folder.plan.source, use.rpartition(":")[0].strip()).resolve()
        if file.is_relative_to(folder.path.resolve()):
            raise InputError(f"{file} is inside the folder, from which no code is run")
    if uses := trust.ungranted(folder.path, folder.plan, tables):
        raise InputError(
            f"this needs {', '.join(uses)} from {folder.plan.source}, which you have not run into "
            "this folder on this machine. No code is run unasked"
        )


def _check_inputs(design: Design, folder: Folder, methods: Collection[str]) -> None:
    places = {"population", *(f"methods.{method}" for method in methods)}
    found = (one for stored in folder.stored_inputs() for one in inputs.changed(design, stored, {}))
    _refuse([changed_input(place, name) for place, name in found if place in places])


def _check(
    design: Design, plan: Plan, methods: Iterable[str], excused: Collection[str] = ()
) -> None:
    """The design must give the plan's data, and the results of these methods."""
    data, by_method = identities(design)
    changes = list(differences("", plan.identity, data))
    changes = changes or list(derived_differences(plan, design.derived))
    for name in methods:
        if name not in by_method:
            changes.append(f"methods.{name}: it is no longer in the design")
        elif name not in excused:
            changes += differences(f"methods.{name}.", plan.methods[name], by_method[name])
    _refuse(changes)


def _refuse(changes: list[str]) -> None:
    if changes:
        heading = "its results cannot be computed again, since something has changed:"
        raise InputError("\n  ".join([heading, *dict.fromkeys(changes)]))
