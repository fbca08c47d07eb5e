"""What a user's function asks for. A file is loaded in another process to find that out."""

import inspect
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from simstudy.core.errors import InputError
from simstudy.user_functions import watching
from simstudy.user_functions.files import Files, traceback_of

CONDITION = "condition"

_CHILD = """
import pickle, sys
sys.path[:], sys.argv[:], answer = pickle.load(sys.stdin.buffer)
from simstudy.user_functions.signatures import _describe
_describe(pickle.load(sys.stdin.buffer), answer)
"""


class Signature(NamedTuple):
    """`parameters` has the name and kind of each, and whether it is required."""

    parameters: list[tuple[str, int, bool]] | None  # None if they cannot be told
    fixed: frozenset[str]  # by `functools.partial`
    batch: int  # 0 unless it is batched
    is_function: bool
    takes_condition: bool = False  # whether its parameter CONDITION gets a condition's values

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "Signature":
        try:
            found = inspect.signature(function).parameters.values()
            parameters = [(p.name, int(p.kind), p.default is p.empty) for p in found]
        except (TypeError, ValueError):
            parameters = None
        inner, fixed = (function.func, function.keywords) if type(function) is partial else ((), ())
        batch = getattr(function, "simstudy_batch", getattr(inner, "simstudy_batch", 0))
        batch = batch if isinstance(batch, int) else 0
        return cls(parameters, frozenset(fixed), batch, inspect.isfunction(function))

    def named(self, takes_data: bool) -> tuple[dict[str, bool], bool]:
        """Whether each named parameter after the data is required, and whether there is a `**`."""
        if self.parameters is None:
            raise InputError("its parameters cannot be told; wrap it in a plain function")
        found, kinds = list(self.parameters), inspect.Parameter
        if takes_data and (not found or found.pop(0)[1] > kinds.VAR_POSITIONAL):
            raise InputError("a method's first parameter is the data")
        starred = kinds.VAR_POSITIONAL, kinds.VAR_KEYWORD
        named = {
            n: needed for n, kind, needed in found if kind not in starred and n not in self.fixed
        }
        return named, any(kind == kinds.VAR_KEYWORD for _, kind, _ in found)


class _Description(NamedTuple):
    signatures: dict[str, Signature]
    read: dict[str, str]  # the digests of the files on which they may depend
    traceback: str = ""


_DESCRIBED: dict[Files, _Description] = {}


def signatures(files: Files) -> dict[str, Signature]:
    """Of everything callable in the first of `files`, by name."""
    known = _DESCRIBED.get(files)
    if known is None or any(watching.digest(path) != was for path, was in known.read.items()):
        known = _DESCRIBED[files] = _described_elsewhere(files)
    return known.signatures


def _described_elsewhere(files: Files) -> _Description:
    name = files.files[0].name
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "answer")
        question = pickle.dumps((sys.path, sys.argv, str(answer))) + pickle.dumps(files)
        command = [sys.executable, "-P", "-c", _CHILD]
        ended = subprocess.run(command, input=question, stdout=subprocess.DEVNULL)
        if not answer.exists():
            raise InputError(f"{name} crashed Python while loading (status {ended.returncode})")
        description = pickle.loads(answer.read_bytes())
    if description.traceback:
        raise InputError(f"{name} failed while loading:\n{description.traceback}")
    return description


def _describe(files: Files, answer: str) -> None:
    try:
        loaded = files.loaded()
        members = vars(loaded.module).items()
        found = {name: Signature.of(member) for name, member in members if callable(member)}
        description = _Description(found, loaded.read)
    except (Exception, SystemExit) as error:
        description = _Description({}, {}, traceback_of(error))
    Path(answer).write_bytes(pickle.dumps(description))
