"""A results folder: the requests made of it, and the estimates stored in answer.

Files are only ever added, so any number of processes can share a folder without a lock.
Reading one runs no code from it.
"""

import json
import shutil
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from simstudy.core.errors import InputError, located
from simstudy.core.interfaces import Level
from simstudy.store import code, files, parquet, provenance, reading
from simstudy.store.combining import Conflict, adds_nothing, combined, disagreement, unverified
from simstudy.store.files import SUMMARY
from simstudy.store.parquet import ESTIMATES, Inputs, Segment
from simstudy.store.plan import Plan, PlannedCondition
from simstudy.store.reading import Batch, StoredEstimates

_REQUESTS = "requests"
_RECORDS = f"{_REQUESTS}/[0-9]*/{files.NAME}.jsonl"
_ESTIMATE_FILES = f"{ESTIMATES}/*/{files.NAME}.parquet"
_DAMAGED = "damaged"


class Folder:
    """What a results folder held when it was opened."""

    def __init__(self, path: str | Path, request: Plan | None = None, quiet: bool = False) -> None:
        """With a `request`, the folder as it will be once `record` has added that.

        Raises Conflict if the request's results must not be mixed with the stored ones.
        """
        self.path = Path(path)
        self.damaged: list[Path] = []
        self.foreign: list[Path] = []  # intact files that no request here accounts for
        self.replaces = request.replaces if request else ()
        self.inputs: Inputs | None = None  # that new results must share, once they are checked
        self._request = request
        self._warns = not quiet and not request  # a request's `record` tells of damage
        self._open()

    @staticmethod
    def has_requests(path: Path) -> bool:
        return any(path.glob(_RECORDS))

    def _open(self) -> None:
        requests = self.path / _REQUESTS
        self._turn = 1 + max((int(p.name) for p in requests.glob("[0-9]" * 6)), default=0)
        self._recorded = None
        for path in sorted(self.path.glob(_RECORDS)):
            if (content := files.read_intact(path)) is None:
                self._found_damaged(path)
                continue
            with located(f"{path} cannot be read with the rest of the folder"):
                self._recorded = _combined(self._recorded, Plan.from_json(content))
        if self._request:
            try:
                self.plan = _combined(self._recorded, self._request)
            except Conflict as conflict:
                raise conflict.explained(self.path) from None
        elif self._recorded:
            self.plan = self._recorded
        else:
            raise InputError(self._why_empty())

    def _why_empty(self) -> str:
        if not self.path.is_dir():
            return f"{self.path}: no such folder"
        if self.damaged or any(self.path.glob(_ESTIMATE_FILES)):
            return (
                f"{self.path}: its record of the design is lost; run the design again to renew it"
            )
        if (self.path / SUMMARY).exists():
            return (
                f"{self.path} holds only a summary, without the estimates behind it; "
                "`simstudy run` computes them"
            )
        return f"{self.path} is not a results folder"

    @property
    def design(self) -> dict[str, Any]:
        """The newest `Design.document()`, with every level and method ever asked for."""
        return self.plan.design

    @property
    def factors(self) -> dict[str, list[Level]]:
        return self.plan.factors

    @property
    def methods(self) -> list[str]:
        return self.plan.planned_methods

    @property
    def conditions(self) -> list[PlannedCondition]:
        """In the design's order: the last factor varies fastest."""
        return list(self.plan.conditions.values())

    @property
    def provenance(self) -> dict[str, str]:
        return provenance.condensed(self.plan.history)

    @property
    def earlier_history(self) -> list[dict[str, str]]:
        return self._recorded.history if self._recorded else []

    @property
    def unverified(self) -> list[str]:
        """The places whose code cannot be compared with that of the stored results."""
        if not (self._recorded and self._request):
            return []
        replaced = [f"methods.{method}" for method in self.replaces]
        return [p for p in unverified(self._recorded, self._request) if p not in replaced]

    def stored_inputs(self) -> list[Inputs]:
        """The distinct records of what the stored estimates depend on."""
        found = (s.inputs for segments in self._segments.values() for s in segments if s.inputs)
        by_file = {id(inputs): inputs for inputs in found}
        return list({repr(inputs): inputs for inputs in by_file.values()}.values())

    def places_without_inputs(self) -> set[str]:
        """The parts of the design, such as "population", whose inputs some file does not record."""
        return {
            place
            for planned in self.conditions
            for method, fingerprint in planned.fingerprints.items()
            for place in ("population", f"methods.{method}")
            if any(place not in segment.inputs for segment in self.segments(fingerprint))
        }

    def discard(self, method: str) -> None:
        """Forget the estimates of a method that is to be replaced. `record` deletes them."""
        fingerprints = [planned.fingerprints.get(method, "") for planned in self.conditions]
        self.foreign += {s.path for f in fingerprints for s in self._segments.pop(f, [])}

    def segments(self, fingerprint: str) -> list[Segment]:
        """Where the estimates of one method in one condition are. They may overlap."""
        return self._segments.get(fingerprint, [])

    def stored(self, planned: PlannedCondition, method: str) -> int:
        """How many of the planned replications are there, going by the files' footers."""
        segments = self.segments(planned.fingerprints[method])
        parts = reading.once_each(segments, planned.replications[method])
        return sum(len(part) for _, part in parts)

    @cached_property
    def _segments(self) -> dict[str, list[Segment]]:
        known = {f for c in self.plan.conditions.values() for f in c.fingerprints.values()}
        found = defaultdict(list)
        for path in sorted(self.path.glob(_ESTIMATE_FILES)):
            ours = [s for s in parquet.read_segments(path) if s.fingerprint in known]
            for segment in ours:
                found[segment.fingerprint].append(segment)
            if not ours and files.read_intact(path):
                self.foreign.append(path)
            elif not ours and path.exists():
                self._found_damaged(path)
        return found

    def _found_damaged(self, path: Path) -> None:
        self.damaged.append(path)
        if self._warns:
            warnings.warn(reading.damage(path), stacklevel=1)

    def verify(self, fingerprints: Iterable[str] | None = None) -> None:
        """Read files in full (all, by default), and forget what the damaged ones held."""
        found = self._segments
        wanted = found if fingerprints is None else fingerprints
        paths = {segment.path for f in wanted for segment in found.get(f, ())}
        if bad := {path for path in paths if files.read_intact(path) is None}:
            for segments in self._segments.values():
                segments[:] = [segment for segment in segments if segment.path not in bad]
            for path in sorted(bad):
                self._found_damaged(path)

    def batches(self, conditions: Iterable[PlannedCondition] | None = None) -> list[Batch]:
        """The conditions (all, by default) in groups that other processes can read."""
        if conditions is None and (change := disagreement(self.stored_inputs())):
            raise InputError(
                f"{self.path} holds estimates from before and after a change, as when folders are "
                f"copied together, and they must not be mixed. {change}"
            )
        return list(reading.batches(self._located(conditions)))

    def read(
        self, conditions: Iterable[PlannedCondition] | None = None
    ) -> Iterator[tuple[PlannedCondition, dict[str, StoredEstimates]]]:
        """Each condition with its estimates by method: verified, in order, and each once."""
        for batch in self.batches(conditions):
            yield from batch

    def _located(self, conditions: Iterable[PlannedCondition] | None) -> Iterator[reading.Located]:
        for planned in self.conditions if conditions is None else conditions:
            yield planned, {m: self.segments(f) for m, f in planned.fingerprints.items()}

    def copy_estimates(self, destination: Path) -> None:
        """Add this folder's intact files to another folder."""
        for path in sorted({s.path for segments in self._segments.values() for s in segments}):
            copy = destination / path.relative_to(self.path)
            if copy.exists():
                continue
            if (content := files.read_intact(path)) is None:
                self._found_damaged(path)
            else:
                files.write(copy, content)

    def record(self) -> None:
        """Add the request that the folder was opened with, and set damaged files aside."""
        self.verify(())  # which reads the footers, and so finds the foreign files
        if self.foreign and not self._recorded:
            raise InputError(
                f"{self.path} holds estimates from another design, such as {self.foreign[0]}; "
                "choose another folder"
            )
        dropped = self._recorded.methods.keys() - self.plan.methods.keys() if self._recorded else ()
        while self._request and not (self._recorded and adds_nothing(self._recorded, self.plan)):
            if self._take_turn(self._request.to_json()):
                break
            self._open()
        code.write_copies(self.path, self.design.get(code.KEY, {}))
        for path in self.damaged:
            self._set_aside(path)
        replaced = {self.path / parquet.method_folder(m) for m in (*self.replaces, *dropped)}
        for path in self.foreign:
            if path.parent in replaced:
                keep_summary(self.path)
                path.unlink(missing_ok=True)
        files.remove_abandoned(self.path / ESTIMATES)

    def _take_turn(self, content: bytes) -> bool:
        """Renaming onto a folder that is not empty fails, so one of two racing requests loses."""
        turn = self.path / _REQUESTS / f"{self._turn:06}"
        temporary = files.temporary_beside(turn)
        try:
            files.write(temporary / files.name_for(content, ".jsonl"), content)
            temporary.rename(turn)
        except OSError:
            shutil.rmtree(temporary, ignore_errors=True)
            if not turn.exists():
                raise
            return False
        return True

    def _set_aside(self, path: Path) -> None:
        aside = self.path / _DAMAGED / path.name
        aside.parent.mkdir(exist_ok=True)
        with suppress(FileNotFoundError):
            path.replace(aside)
            message = f"{path} is truncated or altered; it is moved to {aside.parent} and redone"
            warnings.warn(message, stacklevel=1)


def keep_summary(folder: Path) -> None:
    """Move aside a summary that the folder's estimates could not make again."""
    summary = folder / SUMMARY
    with suppress(FileNotFoundError):
        kept = folder / f"summary-{files.name_for(summary.read_bytes(), '')[:8]}.parquet"
        summary.replace(kept)
        message = f"{summary} is of estimates that are not in the folder; it is kept as {kept}"
        warnings.warn(message, stacklevel=1)


def has_made(folder: Path, date: str | None) -> bool:
    """Whether the folder's summary, dated `date`, can have been made from the estimates now in it.

    It can if one of the requests has that date, and some estimates are older than the summary.
    """
    dates: set[str] = set()
    for path in folder.glob(_RECORDS):
        with suppress(OSError, ValueError, KeyError), path.open("rb") as lines:
            dates.update(entry["date"] for entry in json.loads(lines.readline())["history"])
    with suppress(FileNotFoundError):  # another process has moved one of them aside
        written = (folder / SUMMARY).stat().st_mtime
        return date in dates and any(
            p.stat().st_mtime <= written for p in folder.glob(_ESTIMATE_FILES)
        )
    return False


def save(path: Path, encoded: parquet.Files) -> None:
    """Put the files from `parquet.encode` into the folder at `path`."""
    for name, content in encoded.items():
        files.write(path / name, content)


def _combined(old: Plan | None, new: Plan) -> Plan:
    return combined(old, new) if old else new
