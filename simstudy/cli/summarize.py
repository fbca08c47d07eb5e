"""Commands that measure stored estimates, and compare the measures with published ones."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from simstudy.cli.options import data_file, together

if TYPE_CHECKING:
    from simstudy.performance.summary import Summary

_FEW_ROWS = 6
_COLUMNS = {
    "estimate": "the estimates",
    "se": "their standard errors",
    "lower": "the intervals' lower limits",
    "upper": "the intervals' upper limits",
    "p": "the p values",
    "df": "the degrees of freedom of t",
    "method": "the methods' names",
    "estimand": "the estimands' names",
    "replication": "the replications' numbers",
    "status": "ok, improper, not_converged and so on",
    "converged": "true or false",
}
_column_options = [
    click.option(f"--{name}", metavar="COL", help=f"FILE: the column with {content}.")
    for name, content in _COLUMNS.items()
]


def _number_or_column(_context: click.Context, _option: click.Parameter, given: Any) -> Any:
    try:
        return float(given)
    except (TypeError, ValueError):
        return given


def _probabilities(_context: click.Context, _option: click.Parameter, given: Any) -> list[float]:
    return [click.FLOAT(item) for items in given for item in items.split(",")]


def _shown(summary: "Summary") -> str:
    """Every measure where they fit on a page; otherwise the main ones, and the comparisons."""
    from simstudy.performance.columns import measures_in
    from simstudy.report.declared import main_estimands, table

    frame = summary.frame
    found = [name for name in measures_in(frame) if frame[name].notna().any()]
    if len(frame) <= _FEW_ROWS:
        columns = [name for name in (*summary.factors, "estimand") if frame[name].nunique() > 1]
        columns += ["method", *summary.analysis_factors]
        title = f"All measures of {summary.design['name']}"
        layout = {"rows": ["measure"], "columns": columns}
        return str(table(summary, found, mcse=True, title=title, **layout))
    others = [method for method in frame.method.unique() if method != summary.reference]
    if summary.reference is not None:
        others = [m for m in others if frame.n_paired[frame.method == m].any()]
    paired = [name for name in ("rejection_difference", "relative_precision") if name in found]
    tables = [
        table(summary, name, method=others, **main_estimands(summary, name))
        for name in paired
        if others
    ]
    is_compared = (frame.kind == "outcome") & frame.method.isin(others)
    if "mean_difference" in found and frame.mean_difference[is_compared].notna().any():
        outcomes = frame.estimand[is_compared].unique().tolist()
        tables.append(table(summary, "mean_difference", method=others, estimand=outcomes))
    return "\n\n".join(map(str, [summary, *tables]))


@click.command()
@click.argument("source", metavar="DIR|FILE", type=click.Path(exists=True, path_type=Path))
@click.option("--alpha", default=0.05, show_default=True, help="The level of tests and intervals.")
@click.option("--drop-improper", is_flag=True, help="Leave improper solutions out.")
@click.option(
    "--all-succeeded", is_flag=True, help="Use only replications in which every method succeeded."
)
@click.option(
    "--reference",
    metavar="METHOD|FACTOR=LEVEL",
    help="Add paired comparisons with this method, or this level of an analysis factor.",
)
@click.option(
    "--quantiles",
    metavar="P,P",
    multiple=True,
    callback=_probabilities,
    help="Add these quantiles, as in 0.01,0.05.",
)
@click.option(
    "--normal-theory",
    is_flag=True,
    help="Use the textbook's Monte Carlo SEs even for heavy-tailed estimates.",
)
@click.option(
    "--out",
    metavar="DIR",
    type=click.Path(path_type=Path),
    help="Where to write summary.parquet.  [default: DIR, or a new folder beside FILE]",
)
@click.option("--by", metavar="COL", multiple=True, help="FILE: a factor. May be repeated.")
@click.option("--true", metavar="X|COL", callback=_number_or_column, help="FILE: the true value.")
@click.option(
    "--true-varies", is_flag=True, help="FILE: its few true values are drawn in each replication."
)
@click.option(
    "--null", metavar="X|COL", callback=_number_or_column, help="FILE: the null.  [default: 0]"
)
@click.option("--level", default=0.95, show_default=True, help="FILE: the level of its intervals.")
@together(*_column_options)
@data_file
def summarize(source: Path, out: Path | None, by: tuple[str, ...], **options: Any) -> None:
    """Measure bias, coverage, power and more.

    DIR is a results folder. FILE holds another program's estimates, with a row for each
    replication, method and estimand; columns with the usual names are found by themselves.
    """
    import simstudy

    if out is None and source.is_file():
        out = source.with_name(f"{source.stem}-summary")
    factors = [name.strip() for given in by for name in given.split(",")] if by else None
    summary = simstudy.summarize(source, out=out, by=factors, **options)
    click.echo(_shown(summary))
    if columns := summary.provenance.get("columns"):
        read = ", ".join(f"--{role} {name}" for role, name in columns.items())
        click.echo(f"The file was read with {read}.", err=True)
    click.echo(f"The summary is in {(out or source) / 'summary.parquet'}", err=True)


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.argument("table", metavar="[CSV]", required=False, type=click.Path(path_type=Path))
@click.option("--replications", type=int, help="How many the table's study had per condition.")
@click.option(
    "--measure",
    metavar="NAME",
    help="What columns named for methods or estimands hold.  [default: rejection_rate]",
)
@click.option("--decimals", type=int, help="The table's rounding.  [default: as its figures show]")
@click.option("--percent", is_flag=True, default=None, help="Its rates are out of 100.")
@click.option("--csv", is_flag=True, help="Print every cell as CSV.")
@data_file
def compare(folder: Path, table: Path | None, csv: bool, **described: Any) -> None:
    """Compare results with a published table.

    Without CSV, the table is the design's [published]. Exits with 1 if they differ by more than
    Monte Carlo error and rounding allow.
    """
    import simstudy

    comparison = simstudy.compare(folder, table, **described)
    if csv:
        click.echo(comparison.frame.to_csv(index=False, lineterminator="\n"), nl=False)
    click.echo(comparison.verdict if csv else comparison, err=csv)
    click.get_current_context().exit(0 if comparison.agrees else 1)
