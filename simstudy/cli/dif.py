"""The command that finds biased items in real data."""

from typing import Any

import click

import simstudy
from simstudy.cli import flags
from simstudy.cli.options import together


@click.command()
@flags.model
@flags.choice("--strategy", "score backward wald lr alignment mh logistic", "[default: backward]")
@flags.name_list("--test", metavar="KINDS", help="What may differ.  [default: loadings,intercepts]")
@flags.name_list("--anchors", metavar="ITEMS", help="Items that are known to be unbiased.")
@flags.choice("--unit", "item parameter", "What one test is of.  [default: item]")
@flags.choice("--adjust", "holm bh none", "For the number of tests.  [default: holm]")
@click.option(
    "--purify/--no-purify",
    default=None,
    help="Test again without the flagged anchors.  [default: where no anchor is named]",
)
@click.option("--epsilon", type=float, help="Alignment: smooths its loss.  [default: 0.01]")
@together(flags.data, flags.equalities)
@flags.choice("--method", "ml wls mml", "[default: ml, or wls if ordered]")
@flags.choice(
    "--estimator",
    "ml mlm mlmv mlr wlsmv ulsmv wls dwls uls gls mml",
    "[default: ml, or ulsmv if ordered]",
)
@flags.name_list("--ordered", metavar="COLS", help="The ordered items, all or none.")
@flags.choice("--link", "logit probit", "MML.  [default: logit]")
@flags.choice("--missing", "listwise fiml pairwise", "FIML is for ML, and pairwise for WLS.")
@flags.choice("--information", "expected observed", "ML.  [default: observed for MLR and FIML]")
@click.option("--std-lv", is_flag=True, default=None, help="Fix latent variances, not markers.")
@click.option("--max-iterations", type=int, metavar="N", help="[default: 200]")
@flags.name_list(
    "--estimands", metavar="NAMES", help="Estimate these once the flagged items are free."
)
@flags.name_lists("--wald", "TEST=NAMES", "Then test that these are all 0.")
@together(flags.impact_of_model, flags.output)
def dif(**options: Any) -> None:
    """Find the items that are biased between groups, and how much it matters.

    DATA is a CSV, TSV, Excel, Parquet, SPSS or Stata file of rows, or of published moments.
    """
    flags.analyse_with_impact(simstudy.dif, **options)
