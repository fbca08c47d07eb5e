"""Talk to Slurm: batch jobs, their options, and the site's limits."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from simstudy.core.errors import InputError

_USUAL_MAX_ARRAY_SIZE = 1001
_NOT_PASSED_ON = (
    "SBATCH_ARRAY_INX",  # would make an array of the summary job
    "SBATCH_CPUS_PER_GPU",  # would compete with the CPUs of a task
    "SBATCH_ERROR",  # would take the messages out of the logs
    "SBATCH_WAIT",  # would hold the summary job back until the array has ended
    "SLURM_MEM_PER_CPU",  # the grant of a job that submits, which is not its tasks'
    "SLURM_MEM_PER_NODE",
)


class Job(NamedTuple):
    """A batch job. Its options are quoted as for a shell."""

    options: Sequence[str]
    lines: Sequence[str]

    @property
    def script(self) -> str:
        directives = (f"#SBATCH {option}" for option in self.options)
        return "\n".join(["#!/bin/bash", *directives, "", *self.lines, ""])

    def submit(self, *further: str) -> str:
        """The job's number. Raises InputError if Slurm refuses it."""
        # SBATCH_* variables override a script's options, and the command line overrides both.
        words = [word for option in self.options for word in _words(option)]
        reply = subprocess.run(
            ["sbatch", "--parsable", *words, *further],
            input=self.script,
            env={name: value for name, value in os.environ.items() if name not in _NOT_PASSED_ON},
            capture_output=True,
            text=True,
        )
        if reply.returncode:
            raise InputError(f"Slurm refused the job: {reply.stderr.strip()}")
        # A site's own messages may come first, and the cluster's name after.
        return reply.stdout.strip().rpartition("\n")[2].partition(";")[0]


def option(name: str, value: object) -> str:
    if "\\" in str(value) or not str(value).isprintable():
        raise InputError(f"{name}: Slurm cannot take a backslash or a line break in {value!r}")
    return f"--{name}={shlex.quote(str(value))}"


def checked_option(given: str) -> str:
    """One of the user's further options."""
    if not given.startswith("-") or not given.isprintable():
        raise InputError(f"expected an option on one line, such as --qos=long, not {given!r}")
    if any(word.startswith(("-a", "--arr")) for word in _words(given)):
        raise InputError("the array is set by --tasks and --max-running")
    return given


def _words(option: str) -> list[str]:
    try:
        return shlex.split(option, comments=True)
    except ValueError:
        raise InputError(f"a quotation mark is not closed in {option!r}") from None


def most_tasks() -> tuple[int, str]:
    """The most tasks that an array may have here, and the setting that says so."""
    config = ""
    if shutil.which("scontrol"):
        with suppress(subprocess.TimeoutExpired):
            command = ["scontrol", "show", "config"]
            config = subprocess.run(command, capture_output=True, text=True, timeout=20).stdout
    found = re.search(r"^MaxArraySize\s*=\s*(\d+)", config, re.MULTILINE)
    size = int(found[1]) if found else _USUAL_MAX_ARRAY_SIZE
    limits = [(size - 1, f"MaxArraySize is {size}")]  # it caps the index, and tasks count from 1
    if found := re.search(r"\bmax_array_tasks=(\d+)", config, re.IGNORECASE):
        limits.append((int(found[1]), f"max_array_tasks is {found[1]}"))
    return min(limits)
