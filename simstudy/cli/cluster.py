"""Commands for work that is spread over many machines."""

from glob import glob
from pathlib import Path
from typing import Any

import click

from simstudy.cli import options
from simstudy.cli.run import interruptible, out, replace, replications, seed, show_results


@click.command()
@click.argument("design")
@out
@replications
@seed
@options.only
@replace
@click.option("--tasks", default=20, show_default=True, help="Array tasks to share the work.")
@click.option("--max-running", type=int, help="The most tasks to run at once.")
@click.option(
    "--cpus", "--cpus-per-task", "cpus", default=1, show_default=True, help="For each task."
)
@click.option("--time", help="Each task's time limit, as in 2:00:00.")
@click.option("--mem", help="Each task's memory, as in 2G.")
@click.option("--partition", help="Slurm's partition.")
@click.option("--account", help="The account to charge.")
@click.option(
    "--sbatch", multiple=True, metavar="OPTION", help="Any other, as in --sbatch=--qos=long."
)
@click.option(
    "--setup", multiple=True, metavar="LINE", help="A shell line to run first in each job."
)
@click.option("--dry-run", is_flag=True, help="Print the script; submit and write nothing.")
def submit(design: str, **choices: Any) -> None:
    """Run DESIGN on Slurm: a job array, and then a summary job.

    Only what the results folder lacks is submitted, so the same command fills the gaps left by
    cancelled, failed or timed-out tasks.
    """
    from simstudy.execution import slurm

    submission = slurm.submit(design, **choices)
    click.echo(repr(submission).rstrip())
    if submission.job and not submission.summary_job:
        raise click.exceptions.Exit(1)


@click.command(hidden=True)
@click.argument("work_file", type=Path)
@click.argument("number", type=click.IntRange(1))
def slurm_task(work_file: Path, number: int) -> None:
    """Run one task of the array that `submit` made."""
    with interruptible():
        from simstudy.execution import slurm

        slurm.run_task(work_file, number)


@click.command()
@click.argument("folders", nargs=-1, required=True, metavar="DIR...")
@click.option("--out", required=True, metavar="DIR", help="The folder to add them to.")
def merge(folders: tuple[str, ...], out: str) -> None:
    """Merge results folders of one design, counting no replication twice."""
    from simstudy.execution.merge import merge

    show_results(merge([f for given in folders for f in _matches(given)], out), Path(out))


def _matches(pattern: str) -> list[str]:
    """Windows' shells leave wildcards to the program."""
    return [pattern] if Path(pattern).exists() else sorted(glob(pattern)) or [pattern]  # noqa: PTH207
