"""`simstudy new`."""

import shlex

import click


@click.command()
@click.argument("name")
@click.option(
    "--like",
    metavar="DESIGN",
    help="The shipped design to copy: mediation (the default) for a structural equation model, "
    "trimming for your own functions, or any other.",
)
def new(name: str, like: str | None) -> None:
    """Write NAME.toml, a commented design to start from."""
    from simstudy.design.files import new_design

    files = new_design(name, like)
    click.echo(f"Wrote {' and '.join(map(str, files))}.")
    click.echo(f"Next: simstudy run {shlex.quote(str(files[0]))}")
