"""The command that solves for a sample size or an effect size."""

from typing import Any

import click

from simstudy.cli import options, run


@click.command()
@click.argument("design")
@click.option("--solve", metavar="FACTOR", default="n", show_default=True, help="What to find.")
@click.option("--target", default=0.8, show_default=True, help="The power or rate to reach.")
@click.option("--between", type=(float, float), metavar="LOW HIGH", help="Where to search.")
@click.option("--step", type=float, help="Allow only multiples of this.")
@click.option("--estimand", metavar="NAME", help="The estimand, model test or outcome, if several.")
@click.option("--method", metavar="NAME", multiple=True, help="Only this method. May be repeated.")
@options.only
@click.option(
    "--null-at",
    metavar="FACTOR=LEVEL",
    multiple=True,
    help="Where the null hypothesis is true, if the design's true values do not show it.",
)
@click.option("--alpha", default=0.05, show_default=True, help="The level of the test.")
@click.option("--drop-improper", is_flag=True, help="Count improper solutions as failures.")
@click.option(
    "--mcse", default=0.0025, show_default=True, help="The Monte Carlo SE of power at the answer."
)
@run.seed
@click.option("--workers", type=int, help="Processes to use.  [default: the CPUs available]")
@click.option("--csv", is_flag=True, help="Print every column as CSV.")
def power(design: str, null_at: tuple[str, ...], csv: bool, **question: Any) -> None:
    """Find the sample size, or the smallest effect, that reaches a target power.

    There is an answer for each method and each combination of DESIGN's other factors.
    """
    import simstudy

    pairs = (given.partition("=") for given in null_at)
    null = {factor.strip(): level.strip() for factor, _, level in pairs}
    solution = simstudy.power(design, null_at=null, **question)
    click.echo(
        solution.frame.to_csv(index=False, lineterminator="\n").rstrip() if csv else solution
    )
