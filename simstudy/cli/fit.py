"""Commands that fit models outside a run: to real data, and again to stored replications."""

from pathlib import Path
from typing import Any

import click

import simstudy
from simstudy import registry
from simstudy.cli import flags
from simstudy.cli.options import data_file, together
from simstudy.core.errors import InputError


@click.command()
@flags.model
@flags.choice("--method", " ".join(registry.methods_of("fit")), "[default: ml, or wls if ordered]")
@together(
    flags.data,
    flags.by,
    flags.equalities,
    flags.estimation,
    flags.conventions,
    flags.se,
    flags.instruments,
)
@flags.name_lists("--composites", "LATENT=NAMES", "OLS: the indicators to average.  [default: all]")
@flags.choice(
    "--scores", "mean regression bartlett", "OLS: a latent variable's score.  [default: mean]"
)
@flags.name_lists(
    "--measurement", "BLOCK=LATENTS", "SAM and factor scores: measure these together."
)
@click.option("--meanstructure", is_flag=True, default=None, help="Fit means with one group too.")
@flags.name_list("--estimands", metavar="NAMES", help="Report only these parameters.")
@flags.name_lists("--wald", "TEST=NAMES", "Test that these are all 0.  [default: the := lines]")
@flags.name_lists("--score", "TEST=NAMES", "The score test of setting these free.")
@click.option("--modindices", is_flag=True, default=None, help="Test every restriction singly.")
@click.option("--compare", metavar="FILE", help="Test against the nested model in this file.")
@together(flags.impact_of_model, flags.resampling, flags.output)
def fit(compare: str | None, **options: Any) -> None:
    """Fit a model to real data by ML, WLSMV, IRT, 2SLS, SAM or OLS.

    DATA is a CSV, TSV, Excel, Parquet, SPSS or Stata file of rows, or of published moments.
    """
    from simstudy.real_data.fitting import model_text

    rivals = {"compare": {"model": model_text(compare)}} if compare else None
    flags.analyse_with_impact(simstudy.fit, compare=rivals, **options)


@click.command()
@flags.model
@flags.choice("--method", "ml wls mml", "[default: ml, or wls if ordered]")
@together(
    flags.data,
    flags.equalities,
    flags.estimation,
    flags.conventions,
    flags.resampling,
    flags.output,
)
def invariance(**options: Any) -> None:
    """Test configural, metric, scalar and strict invariance."""
    flags.analyse(simstudy.invariance, **options)


@click.command()
@flags.name_list(
    "--indicators", metavar="COLS", required=True, help="The measures of the latent variable."
)
@click.option("--criterion", metavar="COL", required=True, help="What they predict.")
@flags.name_list("--test", metavar="COLS", help="The indicators whose intercepts may differ.")
@click.option("--find-anchors", is_flag=True, help="Search for those, among --test or else all.")
@flags.name_list("--covariates", metavar="COLS", help="Further predictors, taken as observed.")
@flags.choice(
    "--method", " ".join(registry.methods_of("mipi")), "[default: 2sls, or wls if ordered]"
)
@flags.choice(
    "--observed", "composite scores", "The observed test's predictors.  [default: composite]"
)
@click.option(
    "--center/--no-center",
    default=True,
    help="Compare prediction intercepts at the reference group's means (the default), or at 0.",
)
@together(
    flags.data,
    flags.by,
    flags.se,
    flags.instruments,
    flags.estimation,
    flags.impact,
    flags.resampling,
    flags.output,
)
def mipi(**options: Any) -> None:
    """Test measurement and prediction invariance, without model syntax."""
    flags.analyse_with_impact(simstudy.mipi, flags.IMPACT_KEYS, **options)


@click.command()
@flags.file
@click.option("--status", metavar="COL", required=True, help="The column of the two classes.")
@click.option(
    "--score",
    metavar="COL",
    required=True,
    multiple=True,
    help="A higher score points to the positive class. Repeat to compare scores.",
)
@flags.method(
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
@flags.reference
@click.option("--reverse", metavar="COL", multiple=True, help="A score that is lower in positives.")
@click.option(
    "--fpr", metavar="LOW,HIGH", callback=flags.rates, help="Partial AUC over these rates."
)
@click.option("--tpr", metavar="LOW,HIGH", callback=flags.rates, help="The same, for sensitivity.")
@click.option("--boxcox", is_flag=True, help="Binormal ML: transform the scores first.")
@flags.choice(
    "--interval",
    f"adjusted wald {flags.BOOTSTRAPS}",
    "Adjusted for small samples, plain, or by the bootstrap.  [default: adjusted]",
)
@flags.choice("--p-values", "asymptotic permutation", "Of differences between groups.")
@flags.resamples
@flags.choice(
    "--tests",
    "calibrated broca",
    "Bayes: broca gives the paper's chi-squares.  [default: calibrated]",
)
@click.option(
    "--priors", metavar="paper|NAME=SCALE,...", callback=flags.priors, help="Other priors."
)
@click.option("--draws", type=int, metavar="N", help="In each of 4 chains.  [default: 5000]")
@click.option("--seed", type=int, default=0, help="Of draws, resamples and bands.  [default: 0]")
@together(data_file, flags.output)
@click.option("--plot", type=flags.FILE, help="Draw the curves in a .png, .svg or .pdf file.")
@click.option("--save-draws", type=flags.FILE, help="Write the posterior draws to a new CSV file.")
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
    found = flags.analyse(simstudy.roc, **options)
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
@flags.as_json
def crosscheck(folder: Path, json: bool, **options: Any) -> None:
    """Refit some replications with semopy and statsmodels.

    Exits with 1 if they disagree with the stored results, and with 2 if nothing can be checked.
    """
    checked = simstudy.crosscheck(folder, progress=True, **options)
    click.echo(checked.to_json() if json else checked)
    click.get_current_context().exit(0 if checked.agrees else 1)
