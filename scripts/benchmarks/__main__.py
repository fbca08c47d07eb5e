"""Run the benchmarks of some areas, or all, and print each area's table."""

from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from pathlib import Path

import click
from threadpoolctl import threadpool_limits

from benchmarks import page
from benchmarks.harness import Row

AREAS = sorted(
    {path.stem for path in Path(__file__).parent.glob("[a-z]*.py")} - {"gallery", "harness", "page"}
)


def _measured(area: str) -> list[Row]:
    measure = import_module(f"benchmarks.{area}").measure
    with threadpool_limits(1):
        return list(measure())


@click.command()
@click.argument("areas", nargs=-1, type=click.Choice(AREAS))
@click.option("--write", is_flag=True, help="Store the results, and renew docs/speed.md.")
def main(areas: tuple[str, ...], write: bool) -> None:
    for area in areas or AREAS:
        # A process for each area, since a command's peak memory is never below its parent's.
        with ProcessPoolExecutor(1) as pool:
            rows = pool.submit(_measured, area).result()
        click.echo(f"\n{area}\n\n{page.table(rows)}")
        if write:
            page.store(area, rows)
    if write:
        page.write()


if __name__ == "__main__":
    main()
