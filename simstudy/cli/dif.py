"""The command that finds biased items in real data."""

from typing import Any

import click

import simstudy
from simstudy.cli.fit import (
    _analyse_with_impact,
    _choice,
    _data,
    _equalities,
    _impact_of_model,
    _list,
    _lists,
    _model,
    _output,
)
from simstudy.cli.options import together


@click.command()
@_model
@_choice("--strategy", "score backward wald lr alignment mh logistic", "[default: backward]")
@_list("--test", metavar="KINDS", help="What may differ.  [default: loadings,intercepts]")
@_list("--anchors", metavar="ITEMS", help="Items that are known to be unbiased.")
@_choice("--unit", "item parameter", "What one test is of.  [default: item]")
@_choice("--adjust", "holm bh none", "For the number of tests.  [default: holm]")
@click.option(
    "--purify/--no-purify",
    default=None,
    help="Test again without the flagged anchors.  [default: where no anchor is named]",
)
@click.option("--epsilon", type=float, help="Alignment: smooths its loss.  [default: 0.01]")
@together(_data, _equalities)
@_choice("--method", "ml wls mml", "[default: ml, or wls if ordered]")
@_choice(
    "--estimator",
    "ml mlm mlmv mlr wlsmv ulsmv wls dwls uls gls mml",
    "[default: ml, or ulsmv if ordered]",
)
@_list("--ordered", metavar="COLS", help="The ordered items, all or none.")
@_choice("--link", "logit probit", "MML.  [default: logit]")
@_choice("--missing", "listwise fiml pairwise", "FIML is for ML, and pairwise for WLS.")
@_choice("--information", "expected observed", "ML.  [default: observed for MLR and FIML]")
@click.option("--std-lv", is_flag=True, default=None, help="Fix latent variances, not markers.")
@click.option("--max-iterations", type=int, metavar="N", help="[default: 200]")
@_list("--estimands", metavar="NAMES", help="Estimate these once the flagged items are free.")
@_lists("--wald", "TEST=NAMES", "Then test that these are all 0.")
@together(_impact_of_model, _output)
def dif(**options: Any) -> None:
    """Find the items that are biased between groups, and how much it matters.

    DATA is a CSV, TSV, Excel, Parquet, SPSS or Stata file of rows, or of published moments.
    """
    _analyse_with_impact(simstudy.dif, **options)
