"""The command that checks a run against other libraries."""

from pathlib import Path
from typing import Any

import click


@click.command()
@click.argument("folder", metavar="DIR", type=click.Path(path_type=Path))
@click.option("--replications", default=20, show_default=True, help="How many, for each method.")
@click.option("--seed", default=0, show_default=True, help="Decides which are chosen.")
@click.option("--tolerance", default=0.01, show_default=True, help="In standard errors.")
@click.option(
    "--design", metavar="DESIGN", help="The design, if its generator is not from your own run."
)
@click.option("--json", is_flag=True, help="Print one JSON object.")
def crosscheck(folder: Path, json: bool, **options: Any) -> None:
    """Refit some replications with semopy and statsmodels.

    Exits with 1 if they disagree with the stored results, and with 2 if nothing can be checked.
    """
    import simstudy

    checked = simstudy.crosscheck(folder, progress=True, **options)
    click.echo(checked.to_json() if json else checked)
    click.get_current_context().exit(0 if checked.agrees else 1)
