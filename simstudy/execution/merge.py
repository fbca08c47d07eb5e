"""Bring together results folders that were filled on different machines."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain, combinations, product
from pathlib import Path
from typing import TYPE_CHECKING

from simstudy.core.errors import InputError, located
from simstudy.execution import probes
from simstudy.store.combining import changed_input, combined, disagreement, unverified
from simstudy.store.folder import Folder

if TYPE_CHECKING:
    from simstudy.performance.summary import Summary


def merge(folders: Sequence[str | Path], out: str | Path) -> "Summary":
    """Copy the estimates in `folders` to `out`, which may hold some already, and summarise it.

    A replication that is in several of them counts once. Folders whose results must not be
    mixed are refused before anything is copied.
    """
    from simstudy.performance.summarize import summarize

    sources = [Folder(path) for path in ([folders] if isinstance(folders, str | Path) else folders)]
    if not sources:
        raise InputError("there is no folder to merge")
    plan = replace(sources[0].plan, replaces=())
    for before, source in enumerate(sources[1:], 1):
        others = ", ".join(str(other.path) for other in sources[:before])
        with located(f"{source.path} is from another design than {others}"):
            plan = combined(plan, replace(source.plan, replaces=()))
    merged = Folder(out, plan)
    existing = [Folder(out, quiet=True)] if Folder.has_requests(merged.path) else []
    for one, other in combinations([*existing, *sources], 2):
        _check_alike(one, other)
    merged.verify()
    merged.record()
    for source in sources:
        source.copy_estimates(merged.path)
    return summarize(merged.path)


def _check_alike(one: Folder, other: Folder) -> None:
    """Refuse folders whose designs are equal but whose inputs differ. This runs no code."""
    stored = one.stored_inputs(), other.stored_inputs()
    change = disagreement(chain(*stored))
    unlike = (found for pair in product(*stored) for found in probes.differences(*pair))
    if not change and (first := next(unlike, None)):
        change = f"{changed_input(*first)}. Was it run with other files, libraries or settings?"
    renamed = any(
        planned.fingerprints.get(method, fingerprint) != fingerprint
        for key, planned in one.plan.conditions.items()
        if key in other.plan.conditions
        for method, fingerprint in other.plan.conditions[key].fingerprints.items()
    )
    if renamed or unverified(one.plan, other.plan) or unverified(other.plan, one.plan):
        change = "their code was recorded by different releases or versions of Python"
    if change:
        raise InputError(f"{other.path} cannot be merged with {one.path}: {change}")
