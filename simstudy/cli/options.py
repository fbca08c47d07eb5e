"""Options that several commands share."""

from collections.abc import Callable
from typing import Any

import click

Command = Callable[..., None]


def together(*options: Any) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _levels_by_factor(
    _context: click.Context, _parameter: click.Parameter, given: tuple[str, ...]
) -> dict[str, list[str]]:
    only: dict[str, list[str]] = {}
    for item in given:
        factor, equals, levels = item.partition("=")
        if not equals:
            raise click.BadParameter(f"expected FACTOR=LEVEL[,LEVEL...], not '{item}'")
        only.setdefault(factor.strip(), []).extend(level.strip() for level in levels.split(","))
    return only


only = click.option(
    "--only",
    multiple=True,
    metavar="FACTOR=LEVELS",
    callback=_levels_by_factor,
    help="Keep only these levels, as in n=250,500. May be repeated.",
)


def _joined(_context: click.Context, _parameter: click.Parameter, given: tuple[str, ...]) -> Any:
    return ",".join(given) if given else None


def _repeatable(name: str, metavar: str, help: str) -> Any:
    return click.option(name, metavar=metavar, help=help, multiple=True, callback=_joined)


data_file = together(
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook."),
    _repeatable("--na", "VALUES", "Values that mean missing, as in -999,-99 or age=99."),
    click.option("--names", metavar="NAMES", help="The columns of a file without a header."),
    _repeatable("--skip", "ROWS", "Leave out this many first lines, or lines such as 2-3 or 62-."),
    click.option(
        "--encoding", metavar="NAME", help="As in cp1251.  [default: UTF or Windows-1252]"
    ),
)
