"""From results to the paper: `table`, `plot`, `anova` and `report`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from simstudy.cli import options


def _names(flag: str, help: str) -> Any:
    """An option that takes names separated by commas, or repeated."""

    def split(_context: Any, _parameter: Any, given: tuple[str, ...]) -> list[str] | None:
        names = [name.strip() for item in given for name in item.split(",")]
        return list(filter(None, names)) if given else None

    return click.option(flag, multiple=True, metavar="NAMES", callback=split, help=help)


def _labels(_context: Any, _parameter: Any, given: tuple[str, ...]) -> dict[str, str]:
    if wrong := [item for item in given if "=" not in item]:
        raise click.BadParameter(f"expected NAME=TEXT, not '{wrong[0]}'")
    return dict(item.split("=", 1) for item in given)


_results = click.argument("results", metavar="DIR", type=click.Path(path_type=Path))
_band = click.option("--band", type=float, help="Bradley's band: 0.5 (liberal) or 0.1 (stringent).")
_design = click.option(
    "--design", metavar="FILE", help="Read the declarations from this design, as it is now."
)
_format = click.option(
    "--format", "-f", help="text, markdown, csv, latex, html, excel or word. Default: text."
)
_selection = options.together(
    _names("--estimand", "Show only these estimands or model tests."),
    _names("--method", "Show only these methods."),
    options.only,
    click.option(
        "--label",
        "labels",
        multiple=True,
        metavar="NAME=TEXT",
        callback=_labels,
        help="What to call a factor, level, method or estimand. May be repeated.",
    ),
    click.option("--title", help="A title of your own."),
)


def _given(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None and value != {}}


def _announce(paths: Iterable[Path]) -> None:
    for path in paths:
        click.echo(f"Wrote {path}", err=True)


def _is_folder(out: Path) -> bool:
    return out.is_dir() or not out.suffix


def _deliver(made: Any, out: Path | None, format: str | None) -> None:
    """Print some `Tables`, or write them to one file or to a folder."""
    from simstudy.display import formats

    if out is None:
        click.echo(made.render(format or "text"))
    elif _is_folder(out):
        _announce(made.save_each(out, format.split(",") if format else ()))
    elif format and formats.suffix_of(format) != formats.suffix_of_file(out):
        raise click.UsageError(f"a {out.suffix} file cannot hold the format '{format}'")
    else:
        _announce([made.save(out)])


_tables_out = click.option(
    "--out",
    "-o",
    type=click.Path(path_type=Path),
    help="A file, whose suffix gives the format; or a folder, for a file per table and format.",
)


@click.command()
@_results
@click.argument("names", nargs=-1)
@_names("--measure", "As in rejection_rate, power, type1_error, bias, rmse or coverage.")
@_names("--rows", "Factors, method, estimand, true, hypothesis or measure.")
@_names("--columns", "As --rows. Factors in neither are averaged over.")
@_selection
@click.option("--digits", type=int, help="Decimals. Default: as the standard errors justify.")
@click.option("--mcse/--no-mcse", default=None, help="Show each Monte Carlo standard error.")
@_band
@click.option("--number", help="The table's number in the manuscript.")
@click.option("--note", help="A note of your own.")
@_design
@_format
@_tables_out
def table(
    results: Path, names: tuple[str, ...], format: str | None, out: Path | None, **chosen: Any
) -> None:
    """Tables of the results, for the terminal or a manuscript.

    With --measure, --rows, --columns or --estimand, this makes one table. Otherwise it makes
    those that the design declares, or those of them in NAMES.
    """
    from simstudy.display.tables import Tables
    from simstudy.report import declared

    chosen = _given(chosen)
    describes_one = chosen.keys() & {"measure", "rows", "columns", "estimand"}
    if names or "design" in chosen or not describes_one:
        made = declared.tables(results, *names, **chosen)
    else:
        made = Tables(table=declared.table(results, **chosen))
    _deliver(made, out, format)


@click.command()
@_results
@click.option("--measure", help="As in power, type1_error, bias, rmse or coverage.")
@click.option("--order", type=int, help="The highest order of interaction. Default: 2.")
@_selection
@_format
@_tables_out
def anova(results: Path, format: str | None, out: Path | None, **chosen: Any) -> None:
    """Which factors matter: an ANOVA of a measure, with effect sizes."""
    from simstudy.display.tables import Tables
    from simstudy.report import anova

    _deliver(Tables(anova=anova.anova(results, **_given(chosen))), out, format)


@click.command()
@_results
@click.argument("kind", required=False)
@click.option("--measure", help="For curves, nested_loop, versus and failures.")
@click.option("--x", help="The factor on the horizontal axis, or 'true'.")
@_names("--lines", "What the lines differ in. Default: method.")
@_names("--panels", "What the panels differ in.")
@_names("--loops", "The factors of a nested-loop plot, the outermost first.")
@_names("--rows", "The rows of a map of failures.")
@_names("--columns", "The columns of a map of failures.")
@_selection
@_band
@_design
@click.option("--format", "-f", default="png", help="png, svg or pdf, for files in a folder.")
@click.option(
    "--out",
    "-o",
    type=click.Path(path_type=Path),
    help="A .png, .svg or .pdf file, or a folder. Default: DIR/figures.",
)
def plot(results: Path, kind: str | None, format: str, out: Path | None, **chosen: Any) -> None:
    """Draw a figure, and print its caption.

    KIND is power, type1_error, bias, coverage, curves, nested_loop, zip, versus or failures.
    Without it, this draws the plots that the design declares.
    """
    from simstudy.report import declared
    from simstudy.report.plots import kinds, style
    from simstudy.store import outputs
    from simstudy.store.files import folder_of

    folder = out or folder_of(results) / outputs.FIGURES
    one_file = out is not None and not _is_folder(out)
    if one_file and not kind:
        raise click.UsageError("several plots need a folder: name a KIND, or give --out a folder")
    if kind and chosen["design"]:
        raise click.UsageError("--design draws the plots that it declares, so it takes no KIND")
    suffixes = [folder.suffix] if one_file else [f".{name}" for name in format.split(",")]
    for suffix in suffixes:
        style.checked_path(folder if one_file else f"plot{suffix}")
    given = _given(chosen)
    made = {kind: kinds.plot(results, kind, **given)} if kind else declared.plots(results, **given)
    figures = {folder if one_file else folder / (n + s): made[n] for n in made for s in suffixes}
    _announce(outputs.save_all({path: figure.encoded(path) for path, figure in figures.items()}))
    for name, figure in made.items():
        click.echo(f"{name}: {figure.caption}")


@click.command()
@_results
@click.option("--out", "-o", type=click.Path(path_type=Path), help="Default: DIR/report.html.")
def report(results: Path, out: Path | None) -> None:
    """Write one HTML page with the design, findings, tables, plots and provenance."""
    from simstudy.report.page import write_report

    _announce([write_report(results, out)])
