"""ROC analysis of real data."""

from pathlib import Path
from typing import Any

import click

from simstudy.cli.options import data_file

_FILE = click.Path(path_type=Path, dir_okay=False)


def _rates(_context: Any, _option: Any, given: str | None) -> tuple[float, float] | None:
    try:
        low, high = map(float, given.split(",")) if given else (0, 0)
    except ValueError:
        raise click.BadParameter(f"expected two rates, as in 0,0.2, not '{given}'") from None
    return (low, high) if given else None


def _priors(_context: Any, _option: Any, given: str | None) -> str | dict[str, float] | None:
    if given in (None, "paper"):
        return given
    try:
        pairs = (item.split("=") for item in str(given).split(","))
        return {name.strip(): float(scale) for name, scale in pairs}
    except ValueError:
        raise click.BadParameter(f"expected paper or NAME=SCALE,..., not '{given}'") from None


@click.command()
@click.argument("data", type=click.Path(path_type=Path))
@click.option("--status", metavar="COL", required=True, help="The column of the two classes.")
@click.option(
    "--score",
    metavar="COL",
    required=True,
    multiple=True,
    help="A higher score points to the positive class. Repeat to compare scores.",
)
@click.option(
    "--method",
    type=click.Choice(["empirical", "binormal", "ordinal"], case_sensitive=False),
    default="empirical",
    show_default=True,
    help="No model, normal scores in each class, or probit ratings.",
)
@click.option("--bayes", is_flag=True, help="Binormal or ordinal: summarise the posterior.")
@click.option("--group", metavar="COL", help="Compare the curves of these groups.")
@click.option(
    "--cluster", metavar="COL", help="Curves by cluster; two-level if binormal and Bayes."
)
@click.option("--positive", metavar="LEVEL", help="The positive class.  [default: 1, true or yes]")
@click.option("--reference", metavar="LEVEL", help="The first group.  [default: by alphabet]")
@click.option("--reverse", metavar="COL", multiple=True, help="A score that is lower in positives.")
@click.option("--fpr", metavar="LOW,HIGH", callback=_rates, help="Partial AUC over these rates.")
@click.option("--tpr", metavar="LOW,HIGH", callback=_rates, help="The same, for sensitivity.")
@click.option("--boxcox", is_flag=True, help="Binormal ML: transform the scores first.")
@click.option(
    "--interval",
    type=click.Choice(["adjusted", "wald"], case_sensitive=False),
    help="Intervals and tests: adjusted for small samples, or plain.  [default: adjusted]",
)
@click.option(
    "--alpha", type=float, default=0.05, help="The level of tests and intervals.  [default: 0.05]"
)
@click.option(
    "--tests",
    type=click.Choice(["calibrated", "broca"], case_sensitive=False),
    help="Bayes: broca gives the paper's chi-squares.  [default: calibrated]",
)
@click.option("--priors", metavar="paper|NAME=SCALE,...", callback=_priors, help="Other priors.")
@click.option("--draws", type=int, metavar="N", help="In each of 4 chains.  [default: 5000]")
@click.option("--seed", type=int, default=0, help="Of draws and bands.  [default: 0]")
@data_file
@click.option("--json", is_flag=True, help="Print one JSON object.")
@click.option("--out", type=_FILE, help="Also write the tables to a new .md, .tex, .docx... file.")
@click.option("--plot", type=_FILE, help="Draw the curves in a .png, .svg or .pdf file.")
@click.option("--save-draws", type=_FILE, help="Write the posterior draws to a new CSV file.")
def roc(
    json: bool, out: Path | None, plot: Path | None, save_draws: Path | None, **options: Any
) -> None:
    """ROC curves of real data, and tests between them.

    DATA is a CSV, TSV, Excel, Parquet, SPSS or Stata file with one row per person.
    """
    import simstudy

    _check_files(out, plot, save_draws)
    if save_draws and not options["bayes"]:
        raise simstudy.InputError("--save-draws needs --bayes")
    found = simstudy.roc(**options)
    click.echo(found.to_json() if json else found)
    if out:
        found.save(out)
    if save_draws:
        from simstudy.store import outputs

        outputs.save(save_draws, found.draws_frame().to_csv(lineterminator="\n").encode())
    if plot:
        found.plot().save(plot)


def _check_files(out: Path | None, plot: Path | None, draws: Path | None) -> None:
    from simstudy.core.errors import InputError
    from simstudy.display import formats

    for path in (out, draws):
        if path and (path.exists() or out == draws):
            raise InputError(f"{path} exists already, or is named twice")
    if out:
        formats.suffix_of_file(out)
    if plot:
        from simstudy.report.plots.style import checked_path

        checked_path(plot)
