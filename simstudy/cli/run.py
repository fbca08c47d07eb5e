"""Commands that run a design, or look at what a run would do or has done."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from simstudy.cli import options

out = click.option("--out", metavar="DIR", help="The results folder.  [default: results/<name>]")
replications = click.option("--replications", type=int, help="In place of the design's number.")
seed = click.option("--seed", type=int, help="In place of the design's seed.")
replace = click.option(
    "--replace",
    multiple=True,
    metavar="METHOD",
    help="Discard the stored estimates of this method if it has changed.",
)


@contextmanager
def interruptible() -> Iterator[None]:
    """End the workers on SIGTERM as on Ctrl-C, and exit as a shell expects."""
    from simstudy.execution.scheduler import Incomplete

    def interrupt(number: int, _frame: object) -> None:
        raise KeyboardInterrupt(number)

    before = signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    except KeyboardInterrupt as stop:
        click.echo(
            "Stopped. What is finished is stored; the same command goes on from there.", err=True
        )
        raise click.exceptions.Exit(128 + (stop.args or [signal.SIGINT])[0]) from None
    except Incomplete as error:
        raise click.ClickException(str(error)) from None
    finally:
        signal.signal(signal.SIGTERM, before)


@click.command()
@click.argument("design")
@out
@replications
@seed
@click.option("--workers", type=int, help="Processes to use.  [default: the CPUs available]")
@options.only
@click.option("--shard", metavar="I/N", help="Run the I-th of N equal parts, counted from 1.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler's workers.")
@replace
@click.option(
    "--target-mcse",
    type=float,
    help="Add replications to each condition until its Monte Carlo SEs are this small.",
)
@click.option(
    "--target-measure",
    default="rejection_rate",
    show_default=True,
    help="The measure that --target-mcse applies to.",
)
def run(design: str, target_mcse: float | None, target_measure: str, **choices: Any) -> None:
    """Run DESIGN, a file or the name of a shipped design, and summarise it.

    Only what the results folder lacks is computed, so the same command resumes an
    interrupted run or extends a finished one.
    """
    with interruptible():
        from simstudy.design.files import load_design
        from simstudy.execution.run import results_path, run

        loaded = load_design(design)
        if target_mcse is None:
            summary = run(loaded, **choices)
        else:
            from simstudy.execution.run_until import run_until

            summary = run_until(loaded, target_mcse, measure=target_measure, **choices)
    folder = results_path(loaded, choices["out"])
    if summary is None:
        click.echo(f"Shard {choices['shard']} is stored in {folder}; others are still missing.")
    else:
        show_results(summary, folder)


def show_results(summary: Any, folder: Path) -> None:
    click.echo(summary)
    click.echo(f"\nSummary:   {folder / 'summary.parquet'}\nEstimates: {folder / 'estimates'}")


@click.command()
@click.argument("design")
@replications
@seed
@options.only
def check(design: str, **choices: Any) -> None:
    """Show DESIGN's conditions, true values, and expected time and disk. Writes nothing."""
    with interruptible():
        from simstudy.execution.check import check

        click.echo(repr(check(design, **choices)))


@click.command()
@click.argument("folder", metavar="DIR")
@click.option("--verify", is_flag=True, help="Read every file in full, to find altered ones.")
def status(folder: str, verify: bool) -> None:
    """Count the done, missing and failed replications in a results folder."""
    from simstudy.execution.status import status

    click.echo(repr(status(folder, verify=verify)))


@click.command()
@click.argument("folder", metavar="DIR")
@options.only
@click.option("--replication", type=int, help="Its number, from 1. --only names the condition.")
@click.option(
    "--first",
    metavar="STATUS",
    help="The first that is failed (the default), improper, not_converged, error...",
)
@click.option("--method", "methods", multiple=True, help="Only this method. May be repeated.")
@click.option("--save", metavar="FILE", help="Save the data as .csv, .tsv or .parquet.")
@click.option(
    "--design", metavar="FILE", help="The design file, if you did not run its functions from there."
)
def replay(folder: str, **choices: Any) -> None:
    """Regenerate one replication's data and fits: by default, the first that failed."""
    from simstudy.execution.replay import replay

    click.echo(repr(replay(folder, **choices)))
    if choices["save"]:
        click.echo(f"\nData: {choices['save']}")
