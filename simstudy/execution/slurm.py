"""Submit a design's missing work to Slurm as a job array, followed by its summary."""

import json
import math
import re
import shlex
import shutil
import sys
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from dataclasses import replace as changed
from pathlib import Path
from typing import Any

from pydantic import Field

from simstudy.core import memory
from simstudy.core.errors import InputError, located
from simstudy.core.settings import Names, Settings
from simstudy.design.design import Design
from simstudy.design.files import load_design
from simstudy.execution import memory_needs, shards
from simstudy.execution.preflight import (
    check_size,
    open_request,
    results_path,
    rough_size,
    still_missing,
)
from simstudy.execution.sbatch import Job, checked_option, most_tasks, option
from simstudy.execution.scheduler import TaskQueue, WorkersKeepDying, fill, run_pilot
from simstudy.execution.stored_design import rebuilt
from simstudy.execution.task import Chunk, total_replications
from simstudy.execution.workers import local_workers, usable_cpus
from simstudy.store import files
from simstudy.store.folder import Folder


class Resources(Settings):
    """What to ask of Slurm. `time`, `mem` and `cpus` are for each task."""

    tasks: int = Field(20, ge=1, le=shards.MAX_SHARDS)
    cpus: int = Field(1, ge=1)
    max_running: int | None = Field(None, ge=1)
    time: str | int | None = None
    mem: str | int | None = None
    partition: str | None = None
    account: str | None = None
    sbatch: Names = ()  # further options, such as "--qos=long"
    setup: Names = ()  # shell lines to run first, such as "module load python"

    @property
    def memory_limit(self) -> float:
        """The bytes of `mem`. Without it, or with 0, the site decides."""
        found = re.fullmatch(r"(\d+)(?:([KMGT])B?)?", str(self.mem).upper())
        if not found or not int(found[1]):
            return math.inf
        return int(found[1]) * 1024 ** (1 + "KMGT".index(found[2] or "M"))

    def options(self) -> list[str]:
        named = {key: getattr(self, key) for key in ("time", "mem", "partition", "account")}
        with located("sbatch"):
            further = [checked_option(given) for given in self.sbatch]
        return [
            "--ntasks=1",
            f"--cpus-per-task={self.cpus}",
            *(option(key, value) for key, value in named.items() if value is not None),
            *further,
        ]


@dataclass(frozen=True, repr=False)
class Submission:
    """The batch scripts, and the numbers of the jobs that Slurm took."""

    folder: Path
    replications: int
    tasks: int
    script: str  # empty if nothing was missing
    summary_script: str
    job: int | None = None
    summary_job: int | None = None

    def __repr__(self) -> str:
        if self.job is None and self.summary_job is None:
            return self.script or self.summary_script
        folder = shlex.quote(str(self.folder))
        array = f"Job {self.job} runs {self.replications:,} replications in {self.tasks:,} tasks."
        summary = f"Job {self.summary_job} writes the summary."
        if self.summary_job is None:
            summary = f"No job writes the summary, so afterwards run: simstudy summarize {folder}"
        return (
            f"{array if self.job else 'Nothing is missing.'}\n{summary}\n"
            f"Logs go to {self.folder / 'slurm'}. Follow it with: simstudy status {folder}"
        )


def submit(
    design: Design | str | Path,
    out: str | Path | None = None,
    *,
    replications: int | None = None,
    seed: int | None = None,
    only: Mapping[str, Any] | None = None,
    replace: Sequence[str] = (),
    dry_run: bool = False,
    **resources: Any,
) -> Submission:
    """Submit what the folder `out` lacks of a design to Slurm. Submit again to fill any gaps.

    The first arguments are those of `run`. A `dry_run` only makes the scripts. The `resources`
    are `tasks`, `max_running`, each task's `cpus`, `time` and `mem`, `partition`, `account`,
    further `sbatch` options, and `setup` lines for the shell.
    """
    asked = Resources(**resources)
    if not dry_run and not shutil.which("sbatch"):
        raise InputError("sbatch is not on the PATH; submit from a login node, or use --dry-run")
    design = load_design(design).replace(replications=replications, seed=seed)
    path = results_path(design, out)
    need = memory_needs.of_design(design, only, path)
    need.require(asked.memory_limit)
    check_size(design, path, *rough_size(design, only or {}, 1), asked.memory_limit)
    with local_workers(design) as workers:
        folder, wanted = open_request(workers, path, only, {}, replace)
    todo = still_missing(folder, wanted)
    with located("a Slurm job loads the design from files"):
        _design_for(folder, todo)
    dealt = [part for part in shards.deal(design, todo, _task_count(asked.tasks)) if part]
    work = json.dumps([list(map(_to_json, part)) for part in dealt]).encode()
    work_file = path.absolute() / "slurm" / files.name_for(work, ".json")
    array, summary = _jobs(design.name, work_file, len(dealt), asked)
    script = array.script if dealt else ""
    submission = Submission(path, total_replications(todo), len(dealt), script, summary.script)
    if dry_run:
        return submission
    (array if dealt else summary).submit("--test-only")
    if need.size < memory.process_limit() / 2:  # a login node may have far less than the others
        with local_workers(design) as workers:
            run_pilot(folder, todo, TaskQueue(todo), workers)
    folder.record()
    files.write(work_file, work)
    if not dealt:
        return changed(submission, summary_job=int(summary.submit()))
    job = int(array.submit())
    return changed(submission, job=job, summary_job=_submit_after(job, summary, path))


def _submit_after(job: int, summary: Job, path: Path) -> int | None:
    try:
        # With `afterok`, one failed task would leave the summary waiting for ever.
        return int(summary.submit(f"--dependency=afterany:{job}"))
    except InputError as refusal:
        warnings.warn(
            f"the array is running as job {job}, so do not submit it again, but its summary job "
            f"is not. When the array has ended, run `simstudy summarize {shlex.quote(str(path))}`; "
            f"to stop it, run `scancel {job}`. {refusal}",
            stacklevel=1,
        )
        return None


def run_task(work_file: Path, number: int) -> None:
    """Compute what is still missing of one task's work. A requeued task goes on from there."""
    if (content := files.read_intact(work_file)) is None:
        raise InputError(f"{work_file} is missing or altered; submit the design again")
    folder = Folder(work_file.parents[1])
    wanted = [_from_json(folder, *chunk) for chunk in json.loads(content)[number - 1]]
    todo = still_missing(folder, wanted)
    design = _design_for(folder, todo)
    need = memory_needs.of_conditions(design, [chunk.condition for chunk in todo])
    cpus = memory_needs.workers_that_fit(need, usable_cpus())
    total = total_replications(todo)
    print(f"Task {number}: {total:,} replications on {cpus} CPUs.", file=sys.stderr)
    with local_workers(design, cpus) as workers:
        if fatal := fill(folder, todo, workers, progress=True):
            raise WorkersKeepDying(fatal)


def _design_for(folder: Folder, todo: list[Chunk]) -> Design:
    return rebuilt(folder.plan, {method for chunk in todo for method in chunk.fingerprints})


def _to_json(chunk: Chunk) -> list[Any]:
    condition, span, fingerprints = chunk
    return [condition.key, span.start, span.stop, fingerprints]


def _from_json(folder: Folder, key: str, start: int, stop: int, wanted: dict[str, str]) -> Chunk:
    planned = folder.plan.conditions.get(key)
    if planned is None or not wanted.items() <= planned.fingerprints.items():
        raise InputError(f"{folder.path} has changed since this job was submitted")
    return Chunk(planned.condition, range(start, stop), wanted)


def _task_count(asked: int) -> int:
    if asked == 1:
        return 1
    most, setting = most_tasks()
    if asked > most:
        warnings.warn(f"Slurm's {setting}, so {most} tasks share the work", stacklevel=1)
    return max(1, min(asked, most))


def _jobs(name: str, work_file: Path, tasks: int, asked: Resources) -> tuple[Job, Job]:
    """The array and the summary."""
    logs = str(work_file.parent).replace("%", "%%")
    simstudy = shlex.join([sys.executable, "-P", "-m", "simstudy"])

    def job(options: list[str], command: str) -> Job:
        options = [*options, "--open-mode=append", *asked.options()]
        return Job(options, [*asked.setup, f"exec {simstudy} {command}"])

    at_once = f"%{asked.max_running}" if asked.max_running else ""
    array = job(
        [
            option("job-name", name),
            f"--array=1-{tasks}{at_once}",
            option("output", f"{logs}/%A_%a.log"),
        ],
        f'slurm-task {shlex.quote(str(work_file))} "$SLURM_ARRAY_TASK_ID"',
    )
    summary = job(
        [option("job-name", f"{name}-summary"), option("output", f"{logs}/%j_summary.log")],
        f"summarize {shlex.quote(str(work_file.parents[1]))}",
    )
    return array, summary
