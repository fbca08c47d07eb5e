"""The options that the commands for real data share, and how their results are printed."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import click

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


def rates(_context: Any, _option: Any, given: str | None) -> tuple[float, float] | None:
    if not given:
        return None
    try:
        low, high = map(float, given.split(","))
    except ValueError:
        raise click.BadParameter(f"expected two rates, as in 0,0.2, not '{given}'") from None
    return low, high


def priors(_context: Any, _option: Any, given: str | None) -> str | dict[str, float] | None:
    if given in (None, "paper"):
        return given
    try:
        pairs = (item.split("=") for item in str(given).split(","))
        return {name.strip(): float(scale) for name, scale in pairs}
    except ValueError:
        raise click.BadParameter(f"expected paper or NAME=SCALE,..., not '{given}'") from None


def name_list(*names: str, metavar: str, help: str, required: bool = False) -> Any:
    """An option with names between commas, which may also be repeated."""
    settings: dict[str, Any] = {"metavar": metavar, "help": help, "required": required}
    return click.option(*names, multiple=True, callback=_names, **settings)


def name_lists(name: str, metavar: str, help: str) -> Any:
    return click.option(name, metavar=metavar, help=help, multiple=True, callback=_names_by_key)


def choice(name: str, choices: str, help: str, **settings: Any) -> Any:
    kind = click.Choice(choices.split(), case_sensitive=False)
    return click.option(name, type=kind, help=help, **settings)


def method(offered: Iterable[str], default: str, help: str) -> Any:
    return choice("--method", " ".join(offered), help, default=default, show_default=True)


FILE = click.Path(path_type=Path, dir_okay=False)
file = click.argument("data", type=click.Path(path_type=Path))
reference = click.option(
    "--reference", metavar="LEVEL", help="The first group.  [default: by alphabet]"
)
data = together(
    file,
    click.option("--group", metavar="COL", help="The column of the groups."),
    reference,
    name_list("--order", metavar="LEVELS", help="The groups to use, in order."),
    data_file,
    choice("--divisor", "n-1 n", "That of published SDs and covariances.  [default: n-1]"),
)
model = click.option("--model", metavar="FILE", required=True, help="The model, in lavaan syntax.")
by = click.option("--by", metavar="COL", help="Fit each cohort in this column, and summarise.")
se = choice("--se", "groupwise pooled hc0", "2SLS and OLS.  [default: groupwise]")
instruments = name_lists(
    "--instruments", "EQUATION=NAMES", "2SLS: replace an equation's instruments."
)
estimation = together(
    choice(
        "--estimator",
        "ml mlm mlmv mlr wlsmv ulsmv wls dwls uls gls mml",
        "As in lavaan. It chooses the method too.",
    ),
    name_list("--ordered", metavar="COLS", help="WLS and MML: the ordered variables, all or none."),
    choice("--parameterization", "delta theta", "WLS: how ordered variables are scaled."),
    choice("--missing", "listwise fiml pairwise", "FIML is for ML, and pairwise for WLS."),
    choice("--information", "expected observed", "ML.  [default: observed for MLR and FIML]"),
    choice("--bounds", "variances", "ML: keep variances at 0 or above."),
    click.option("--max-iterations", type=int, metavar="N", help="[default: 200]"),
)
conventions = together(
    choice("--link", "logit probit", "MML.  [default: logit]"),
    click.option("--std-lv", is_flag=True, default=None, help="Fix latent variances, not markers."),
    click.option("--orthogonal", is_flag=True, default=None, help="Uncorrelated latent variables."),
    choice("--defaults", "sem growth lavaan", "Those of this lavaan function.  [default: sem]"),
)
equalities = together(
    name_list(
        "--equal", metavar="KINDS", help="Equal across groups: loadings,intercepts,residuals..."
    ),
    name_list("--partial", metavar="NAMES", help="Exceptions to equality, as in 'f=~x2,x3~1'."),
)
BOOTSTRAPS = "percentile bc bca normal"
resamples = together(
    click.option("--bias-correction", is_flag=True, default=None, help="By the bootstrap."),
    click.option("--resamples", type=int, metavar="N", help="How many.  [default: 1000]"),
    click.option("--resample-by", metavar="COL", help="Resample the clusters in this column."),
)
resampling = together(
    choice(
        "--interval",
        f"wald {BOOTSTRAPS} monte_carlo likelihood",
        "The second to the fifth are by the bootstrap.  [default: wald]",
    ),
    choice("--p-values", "asymptotic permutation bollen_stine", "[default: asymptotic]"),
    resamples,
    click.option("--seed", type=int, help="Of the resamples.  [default: 0]"),
)
IMPACT_KEYS = ("select", "cut", "qualified", "criterion_cut", "shares", "latent")
impact = together(
    click.option("--impact", is_flag=True, help="Add the effect sizes of the items' bias."),
    click.option("--select", type=float, metavar="SHARE", help="Also select this top share."),
    click.option("--cut", type=float, metavar="SCORE", help="Or else select from this total up."),
    click.option("--qualified", type=float, metavar="SHARE", help="[default: as many as selected]"),
    click.option("--criterion-cut", type=float, metavar="VALUE", help="The least that qualifies."),
    name_list("--shares", metavar="NUMBERS", help="The groups' shares.  [default: their sizes]"),
    click.option("--plot", type=FILE, help="Draw selection's ROC curves in a .png, .svg or .pdf."),
)
impact_of_model = together(
    impact,
    click.option("--criterion", metavar="NAME", help="Judge selection against this variable too."),
    click.option("--latent", metavar="NAME", help="Select by the total of this one's items."),
)
as_json = click.option("--json", is_flag=True, help="Print one JSON object.")
output = together(
    click.option("--alpha", type=float, help="The level of tests and intervals.  [default: 0.05]"),
    as_json,
    click.option(
        "--out",
        metavar="FILE",
        type=FILE,
        help="Also write the tables to a new .txt, .md, .csv, .tex, .html, .xlsx or .docx file.",
    ),
)


def analyse(function: Callable[..., Any], json: bool, out: Path | None, **options: Any) -> Any:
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
    return found


def analyse_with_impact(
    function: Callable[..., Any], keys: Iterable[str] = (*IMPACT_KEYS, "criterion"), **options: Any
) -> Any:
    """The flags `keys` make up the option `impact`, and any of them turns it on."""
    plot, given = options.pop("plot"), {key: options.pop(key, None) for key in keys}
    asked = {key: value for key, value in given.items() if value not in (None, [])}
    options["impact"] = asked or options["impact"] or None
    if plot:
        from simstudy.report.plots.style import checked_path

        checked_path(plot)
        if not {"select", "cut"} & asked.keys() or options.get("by"):
            raise InputError("--plot draws one cohort's selection, and needs --select or --cut")
    found = analyse(function, **options)
    if plot:
        if found.impact is None or found.impact.estimates.estimate.isna().all():
            raise InputError(f"{plot} is not drawn, since the impact was not estimated")
        found.impact.plot().save(plot)
    return found
