"""Commands that analyse real data with a structural equation model."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import simstudy
from simstudy import registry
from simstudy.cli.options import data_file, together
from simstudy.core.errors import InputError


def _names(_context: Any, _option: Any, given: tuple[str, ...]) -> list[str]:
    return [name.strip() for item in given for name in item.split(",") if name.strip()]


def _names_by_key(context: Any, option: Any, given: tuple[str, ...]) -> dict[str, list[str]]:
    lists = {}
    for item in given:
        key, equals, names = item.partition("=")
        if not equals or key.strip() in lists:
            raise click.BadParameter(f"expected {option.metavar} once for each, not '{item}'")
        lists[key.strip()] = _names(context, option, (names,))
    return lists


def _list(*names: str, metavar: str, help: str, required: bool = False) -> Any:
    """An option with names between commas, which may also be repeated."""
    settings: dict[str, Any] = {"metavar": metavar, "help": help, "required": required}
    return click.option(*names, multiple=True, callback=_names, **settings)


def _lists(name: str, metavar: str, help: str) -> Any:
    return click.option(name, metavar=metavar, help=help, multiple=True, callback=_names_by_key)


def _choice(name: str, choices: str, help: str, **settings: Any) -> Any:
    kind = click.Choice(choices.split(), case_sensitive=False)
    return click.option(name, type=kind, help=help, **settings)


def _method(command: str, default: str, help: str) -> Any:
    offered = " ".join(registry.methods_of(command))
    return _choice("--method", offered, help, default=default, show_default=True)


_data = together(
    click.argument("data", type=click.Path(path_type=Path)),
    click.option("--group", metavar="COL", help="The column of the groups."),
    click.option("--reference", metavar="LEVEL", help="The first group.  [default: by alphabet]"),
    _list("--order", metavar="LEVELS", help="The groups to use, in order."),
    data_file,
    _choice("--divisor", "n-1 n", "That of published SDs and covariances.  [default: n-1]"),
)
_model = click.option("--model", metavar="FILE", required=True, help="The model, in lavaan syntax.")
_by = click.option("--by", metavar="COL", help="Fit each cohort in this column, and summarise.")
_se = _choice("--se", "groupwise pooled hc0", "2SLS and OLS.  [default: groupwise]")
_instruments = _lists("--instruments", "EQUATION=NAMES", "2SLS: replace an equation's instruments.")
_ml = together(
    _choice("--estimator", "ml mlm mlr", "ML: plain, or robust to non-normality."),
    _choice("--missing", "listwise fiml", "ML: leave incomplete rows out, or use them."),
    _choice("--information", "expected observed", "ML.  [default: observed for MLR and FIML]"),
    click.option("--max-iterations", type=int, metavar="N", help="ML.  [default: 200]"),
)
_equalities = together(
    _list("--equal", metavar="KINDS", help="Equal across groups: loadings,intercepts,residuals..."),
    _list("--partial", metavar="NAMES", help="Exceptions to equality, as in 'f=~x2,x3~1'."),
)
_output = together(
    click.option("--alpha", type=float, help="The level of tests and intervals.  [default: 0.05]"),
    click.option("--json", is_flag=True, help="Print one JSON object."),
    click.option(
        "--out",
        metavar="FILE",
        type=click.Path(path_type=Path, dir_okay=False),
        help="Also write the tables to a new .txt, .md, .csv, .tex, .html, .xlsx or .docx file.",
    ),
)


def _analyse(function: Callable[..., Any], json: bool, out: Path | None, **options: Any) -> None:
    from simstudy.display import formats

    if out:
        formats.suffix_of_file(out)
        if out.exists():
            raise InputError(f"{out} exists already")
    given = {key: value for key, value in options.items() if value not in (None, [], {})}
    found = function(**given)
    click.echo(found.to_json() if json else found)
    if out:
        found.save(out)


@click.command()
@_model
@_method("fit", "ml", "The estimator.")
@together(_data, _by, _equalities, _ml, _se, _instruments)
@_lists("--composites", "LATENT=NAMES", "OLS: the indicators to average.  [default: all]")
@click.option("--meanstructure", is_flag=True, default=None, help="Fit means with one group too.")
@_list("--estimands", metavar="NAMES", help="Report only these parameters.")
@_lists("--wald", "TEST=NAMES", "Test that these are all 0.  [default: the := lines]")
@click.option("--compare", metavar="FILE", help="ML: test against the nested model in this file.")
@_output
def fit(compare: str | None, **options: Any) -> None:
    """Fit a model to real data by ML, 2SLS or OLS.

    DATA is a CSV, TSV, Excel, Parquet, SPSS or Stata file of rows, or of published moments.
    """
    from simstudy.real_data.methods import model_text

    rivals = {"compare": {"model": model_text(compare)}} if compare else None
    _analyse(simstudy.fit, compare=rivals, **options)


@click.command()
@together(_model, _data, _equalities, _ml, _output)
def invariance(**options: Any) -> None:
    """Test configural, metric, scalar and strict invariance."""
    _analyse(simstudy.invariance, **options)


@click.command()
@_list("--indicators", metavar="COLS", required=True, help="The measures of the latent variable.")
@click.option("--criterion", metavar="COL", required=True, help="What they predict.")
@_list("--test", metavar="COLS", help="The indicators whose intercepts may differ.")
@_list("--covariates", metavar="COLS", help="Further predictors, taken as observed.")
@_method("mipi", "2sls", "The latent estimator.")
@_choice("--observed", "composite scores", "The observed test's predictors.  [default: composite]")
@click.option(
    "--center/--no-center",
    default=True,
    help="Compare prediction intercepts at the reference group's means (the default), or at 0.",
)
@together(_data, _by, _se, _instruments, _ml, _output)
def mipi(**options: Any) -> None:
    """Test measurement and prediction invariance, without model syntax."""
    _analyse(simstudy.mipi, **options)
