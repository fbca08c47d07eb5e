"""The populations, methods and languages that a design's `use` can name.

Classes are named in text, so that a study imports only those that it uses, and so that `--help`
and the report of a stored run import none.
"""

from collections.abc import Mapping
from pathlib import PurePath
from pkgutil import resolve_name
from typing import Any, NamedTuple


class Entry(NamedTuple):
    """What must be known of a population or a method without importing it."""

    path: str  # "module:Class"
    title: str
    commands: tuple[str, ...] = ("fit", "mipi")  # those whose `--method` offers it
    former_defaults: Mapping[str, Any] = {}  # what a stored design means by leaving an option out

    def load(self) -> Any:
        return resolve_name(self.path)


POPULATIONS = {
    "sem": Entry("simstudy.sem.population:SemPopulation", "Structural equation model"),
    "binormal": Entry("simstudy.roc_models.population:BinormalPopulation", "Binormal scores"),
}

METHODS = {
    "ml": Entry("simstudy.sem.ml:ML", "Maximum likelihood"),
    "wls": Entry("simstudy.sem.wls:WLS", "Least squares (WLSMV and its relatives)"),
    "mml": Entry("simstudy.sem.mml:MML", "Marginal maximum likelihood (IRT)", ("fit",)),
    "2sls": Entry(
        "simstudy.sem.tsls:TSLS", "Two-stage least squares, with model-implied instruments"
    ),
    "ols": Entry(
        "simstudy.sem.ols:OLS", "Least squares on observed scores", ("fit",), {"se": "pooled"}
    ),
    "sam": Entry("simstudy.sem.sam:SAM", "Structural after measurement"),
    "dif": Entry("simstudy.item_bias:Dif", "Search for biased items", commands=()),
    "roc": Entry("simstudy.roc_models.method:ROC", "ROC analysis", commands=()),
}

# By the suffix of the file in "file.py:function". Each class is a `UserFunction` with a `load`.
LANGUAGES = {
    ".py": Entry("simstudy.user_functions.function:FileFunction", "Python"),
    ".R": Entry("simstudy.user_functions.r:RFunction", "R"),
    ".r": Entry("simstudy.user_functions.r:RFunction", "R"),
}


def methods_of(command: str) -> dict[str, Entry]:
    """The methods that a command for real data offers."""
    return {name: entry for name, entry in METHODS.items() if command in entry.commands}


def name_of(part: object) -> str:
    """The name of a built-in population or method, or its class. For others, "module:Class"."""
    kind = part if isinstance(part, type) else type(part)
    path = f"{kind.__module__}:{kind.__qualname__}"
    names = {entry.path: name for name, entry in (POPULATIONS | METHODS).items()}
    return names.get(path, path)


def is_own(part: object) -> bool:
    """Whether the user wrote a population or method, or a function that gives its model."""
    return getattr(part, "runs_users_code", name_of(part) not in POPULATIONS | METHODS)


def names_a_function(text: object) -> bool:
    """Whether a `use` or a `model` has the form "file.py:function"."""
    file = text.rpartition(":")[0].strip() if isinstance(text, str) else ""
    return PurePath(file).suffix in LANGUAGES
