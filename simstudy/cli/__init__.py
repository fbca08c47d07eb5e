"""The command line: each module parses one family of commands and delegates.

Commands import their work inside their bodies, so that `--help` is instant.
"""

import atexit
import gc
import io
import pkgutil
import sys
import warnings
from functools import cache
from importlib import import_module
from typing import Any

import click

from simstudy.core.errors import InputError


@cache
def _collect_seldom() -> None:
    """Fewer garbage collections save a third of a short command, and there is none at exit.

    The first waits for the imports, whose objects are many and never garbage.
    """
    gc.set_threshold(500_000)
    gc.callbacks.append(lambda *_: gc.set_threshold(50_000))
    atexit.register(gc.freeze)


class _Commands(click.Group):
    def main(self, *args: Any, **kwargs: Any) -> Any:
        # Redirected on Windows, a stream would lack Greek letters and double a CSV's line ends.
        for stream in sys.stdout, sys.stderr:
            if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
                stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
        # On Windows, click would turn the * of `--na *` into the names of files.
        return super().main(*args, **kwargs, windows_expand_args=False)

    def invoke(self, ctx: click.Context) -> Any:
        _collect_seldom()
        warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when the reader of a pipe has gone
        except (InputError, OSError) as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(2)
        except MemoryError as error:
            from simstudy.core.memory import shortage

            click.echo(f"Error: {shortage(error)}", err=True)
            ctx.exit(2)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="simstudy")
def main() -> None:
    """Fast, reproducible Monte Carlo studies for psychometrics."""


for _module in pkgutil.iter_modules(__path__):
    for _item in vars(import_module(f"{__name__}.{_module.name}")).values():
        if isinstance(_item, click.Command):
            main.add_command(_item)
