"""Commands that fit models outside a run: to real data, and again to stored replications."""

from collections.abc import Callable, Iterable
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


def _list(*names: str, metavar: str, help: str, required: bool = False) -> Any:
    """An option with names between commas, which may also be repeated."""
    settings: dict[str, Any] = {"metavar": metavar, "help": help, "required": required}
    return click.option(*names, multiple=True, callback=_names, **settings)


def _lists(name: str, metavar: str, help: str) -> Any:
    return click.option(name, metavar=metavar, help=help, multiple=True, callback=_names_by_key)


def _choice(name: str, choices: str, help: str, **settings: Any) -> Any:
    kind = click.Choice(choices.split(), case_sensitive=False)
    return click.option(name, type=kind, help=help, **settings)


def _method(offered: Iterable[str], default: str, help: str) -> Any:
    return _choice("--method", " ".join(offered), help, default=default, show_default=True)


_FILE = click.Path(path_type=Path, dir_okay=False)
_file = click.argument("data", type=click.Path(path_type=Path))
_reference = click.option(
    "--reference", metavar="LEVEL", help="The first group.  [default: by alphabet]"
)
_data = together(
    _file,
    click.option("--group", metavar="COL", help="The column of the groups."),
    _reference,
    _list("--order", metavar="LEVELS", help="The groups to use, in order."),
    data_file,
    _choice("--divisor", "n-1 n", "That of published SDs and covariances.  [default: n-1]"),
)
_model = click.option("--model", metavar="FILE", required=True, help="The model, in lavaan syntax.")
_by = click.option("--by", metavar="COL", help="Fit each cohort in this column, and summarise.")
_se = _choice("--se", "groupwise pooled hc0", "2SLS and OLS.  [default: groupwise]")
_instruments = _lists("--instruments", "EQUATION=NAMES", "2SLS: replace an equation's instruments.")
_estimation = together(
    _choice(
        "--estimator",
        "ml mlm mlmv mlr wlsmv ulsmv wls dwls uls gls mml",
        "As in lavaan. It chooses the method too.",
    ),
    _list("--ordered", metavar="COLS", help="WLS and MML: the ordered variables, all or none."),
    _choice("--parameterization", "delta theta", "WLS: how ordered variables are scaled."),
    _choice("--missing", "listwise fiml pairwise", "FIML is for ML, and pairwise for WLS."),
    _choice("--information", "expected observed", "ML.  [default: observed for MLR and FIML]"),
    _choice("--bounds", "variances", "ML: keep variances at 0 or above."),
    click.option("--max-iterations", type=int, metavar="N", help="[default: 200]"),
)
_conventions = together(
    _choice("--link", "logit probit", "MML.  [default: logit]"),
    click.option("--std-lv", is_flag=True, default=None, help="Fix latent variances, not markers."),
    click.option("--orthogonal", is_flag=True, default=None, help="Uncorrelated latent variables."),
    _choice("--defaults", "sem growth lavaan", "Those of this lavaan function.  [default: sem]"),
)
_equalities = together(
    _list("--equal", metavar="KINDS", help="Equal across groups: loadings,intercepts,residuals..."),
    _list("--partial", metavar="NAMES", help="Exceptions to equality, as in 'f=~x2,x3~1'."),
)
_BOOTSTRAPS = "percentile bc bca normal"
_resamples = together(
    click.option("--bias-correction", is_flag=True, default=None, help="By the bootstrap."),
    click.option("--resamples", type=int, metavar="N", help="How many.  [default: 1000]"),
    click.option("--resample-by", metavar="COL", help="Resample the clusters in this column."),
)
_resampling = together(
    _choice(
        "--interval",
        f"wald {_BOOTSTRAPS} monte_carlo likelihood",
        "The second to the fifth are by the bootstrap.  [default: wald]",
    ),
    _choice("--p-values", "asymptotic permutation bollen_stine", "[default: asymptotic]"),
    _resamples,
    click.option("--seed", type=int, help="Of the resamples.  [default: 0]"),
)
_IMPACT_KEYS = ("select", "cut", "qualified", "criterion_cut", "shares", "latent")
_impact = together(
    click.option("--impact", is_flag=True, help="Add the effect sizes of the items' bias."),
    click.option("--select", type=float, metavar="SHARE", help="Also select this top share."),
    click.option("--cut", type=float, metavar="SCORE", help="Or else select from this total up."),
    click.option("--qualified", type=float, metavar="SHARE", help="[default: as many as selected]"),
    click.option("--criterion-cut", type=float, metavar="VALUE", help="The least that qualifies."),
    _list("--shares", metavar="NUMBERS", help="The groups' shares.  [default: their sizes]"),
    click.option("--plot", type=_FILE, help="Draw selection's ROC curves in a .png, .svg or .pdf."),
)
_impact_of_model = together(
    _impact,
    click.option("--criterion", metavar="NAME", help="Judge selection against this variable too."),
    click.option("--latent", metavar="NAME", help="Select by the total of this one's items."),
)
_json = click.option("--json", is_flag=True, help="Print one JSON object.")
_output = together(
    click.option("--alpha", type=float, help="The level of tests and intervals.  [default: 0.05]"),
    _json,
    click.option(
        "--out",
        metavar="FILE",
        type=_FILE,
        help="Also write the tables to a new .txt, .md, .csv, .tex, .html, .xlsx or .docx file.",
    ),
)


def _analyse(function: Callable[..., Any], json: bool, out: Path | None, **options: Any) -> Any:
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


def _analyse_with_impact(
    function: Callable[..., Any], keys: Iterable[str] = (*_IMPACT_KEYS, "criterion"), **options: Any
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
    found = _analyse(function, **options)
    if plot:
        if found.impact is None or found.impact.estimates.estimate.isna().all():
            raise InputError(f"{plot} is not drawn, since the impact was not estimated")
        found.impact.plot().save(plot)
    return found


@click.command()
@_model
@_choice("--method", " ".join(registry.methods_of("fit")), "[default: ml, or wls if ordered]")
@together(_data, _by, _equalities, _estimation, _conventions, _se, _instruments)
@_lists("--composites", "LATENT=NAMES", "OLS: the indicators to average.  [default: all]")
@_choice("--scores", "mean regression bartlett", "OLS: a latent variable's score.  [default: mean]")
@_lists("--measurement", "BLOCK=LATENTS", "SAM and factor scores: measure these together.")
@click.option("--meanstructure", is_flag=True, default=None, help="Fit means with one group too.")
@_list("--estimands", metavar="NAMES", help="Report only these parameters.")
@_lists("--wald", "TEST=NAMES", "Test that these are all 0.  [default: the := lines]")
@_lists("--score", "TEST=NAMES", "The score test of setting these free.")
@click.option("--modindices", is_flag=True, default=None, help="Test every restriction singly.")
@click.option("--compare", metavar="FILE", help="Test against the nested model in this file.")
@together(_impact_of_model, _resampling, _output)
def fit(compare: str | None, **options: Any) -> None:
    """Fit a model to real data by ML, WLSMV, IRT, 2SLS, SAM or OLS.

    DATA is a CSV, TSV, Excel, Parquet, SPSS or Stata file of rows, or of published moments.
    """
    from simstudy.real_data.fitting import model_text

    rivals = {"compare": {"model": model_text(compare)}} if compare else None
    _analyse_with_impact(simstudy.fit, compare=rivals, **options)


@click.command()
@_model
@_choice("--method", "ml wls mml", "[default: ml, or wls if ordered]")
@together(_data, _equalities, _estimation, _conventions, _resampling, _output)
def invariance(**options: Any) -> None:
    """Test configural, metric, scalar and strict invariance."""
    _analyse(simstudy.invariance, **options)


@click.command()
@_list("--indicators", metavar="COLS", required=True, help="The measures of the latent variable.")
@click.option("--criterion", metavar="COL", required=True, help="What they predict.")
@_list("--test", metavar="COLS", help="The indicators whose intercepts may differ.")
@click.option("--find-anchors", is_flag=True, help="Search for those, among --test or else all.")
@_list("--covariates", metavar="COLS", help="Further predictors, taken as observed.")
@_choice("--method", " ".join(registry.methods_of("mipi")), "[default: 2sls, or wls if ordered]")
@_choice("--observed", "composite scores", "The observed test's predictors.  [default: composite]")
@click.option(
    "--center/--no-center",
    default=True,
    help="Compare prediction intercepts at the reference group's means (the default), or at 0.",
)
@together(_data, _by, _se, _instruments, _estimation, _impact, _resampling, _output)
def mipi(**options: Any) -> None:
    """Test measurement and prediction invariance, without model syntax."""
    _analyse_with_impact(simstudy.mipi, _IMPACT_KEYS, **options)


@click.command()
@_file
@click.option("--status", metavar="COL", required=True, help="The column of the two classes.")
@click.option(
    "--score",
    metavar="COL",
    required=True,
    multiple=True,
    help="A higher score points to the positive class. Repeat to compare scores.",
)
@_method(
    ["empirical", "binormal", "ordinal"],
    "empirical",
    "No model, normal scores in each class, or probit ratings.",
)
@click.option("--bayes", is_flag=True, help="Binormal or ordinal: summarise the posterior.")
@click.option("--group", metavar="COL", help="Compare the curves of these groups.")
@click.option(
    "--cluster", metavar="COL", help="Curves by cluster; two-level if binormal and Bayes."
)
@click.option("--positive", metavar="LEVEL", help="The positive class.  [default: 1, true or yes]")
@_reference
@click.option("--reverse", metavar="COL", multiple=True, help="A score that is lower in positives.")
@click.option("--fpr", metavar="LOW,HIGH", callback=_rates, help="Partial AUC over these rates.")
@click.option("--tpr", metavar="LOW,HIGH", callback=_rates, help="The same, for sensitivity.")
@click.option("--boxcox", is_flag=True, help="Binormal ML: transform the scores first.")
@_choice(
    "--interval",
    f"adjusted wald {_BOOTSTRAPS}",
    "Adjusted for small samples, plain, or by the bootstrap.  [default: adjusted]",
)
@_choice("--p-values", "asymptotic permutation", "Of differences between groups.")
@_resamples
@_choice(
    "--tests",
    "calibrated broca",
    "Bayes: broca gives the paper's chi-squares.  [default: calibrated]",
)
@click.option("--priors", metavar="paper|NAME=SCALE,...", callback=_priors, help="Other priors.")
@click.option("--draws", type=int, metavar="N", help="In each of 4 chains.  [default: 5000]")
@click.option("--seed", type=int, default=0, help="Of draws, resamples and bands.  [default: 0]")
@together(data_file, _output)
@click.option("--plot", type=_FILE, help="Draw the curves in a .png, .svg or .pdf file.")
@click.option("--save-draws", type=_FILE, help="Write the posterior draws to a new CSV file.")
def roc(plot: Path | None, save_draws: Path | None, **options: Any) -> None:
    """ROC curves of real data, and tests between them.

    DATA is a CSV, TSV, Excel, Parquet, SPSS or Stata file with one row per person.
    """
    from simstudy.store import outputs

    if save_draws and (save_draws.exists() or save_draws == options["out"]):
        raise InputError(f"{save_draws} exists already, or is named twice")
    if save_draws and not options["bayes"]:
        raise InputError("--save-draws needs --bayes")
    if plot:
        from simstudy.report.plots.style import checked_path

        checked_path(plot)
    found = _analyse(simstudy.roc, **options)
    if save_draws:
        outputs.save(save_draws, found.draws_frame().to_csv(lineterminator="\n").encode())
    if plot:
        found.plot().save(plot)


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--replications", default=20, show_default=True, help="How many, for each method.")
@click.option("--seed", default=0, show_default=True, help="Decides which are chosen.")
@click.option("--tolerance", default=0.01, show_default=True, help="In standard errors.")
@click.option(
    "--design", metavar="DESIGN", help="The design, if its generator is not from your own run."
)
@_json
def crosscheck(folder: Path, json: bool, **options: Any) -> None:
    """Refit some replications with semopy and statsmodels.

    Exits with 1 if they disagree with the stored results, and with 2 if nothing can be checked.
    """
    checked = simstudy.crosscheck(folder, progress=True, **options)
    click.echo(checked.to_json() if json else checked)
    click.get_current_context().exit(0 if checked.agrees else 1)
