"""A user's R script and those that it sources, held as text, and what their functions use.

The text travels to workers, as that of Python files does. Each script has an R of its own, where
it is sourced as the user would source it, so that two scripts' names and packages never clash.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest

from simstudy.core.errors import InputError
from simstudy.user_functions import watching
from simstudy.user_functions.files import File, reading
from simstudy.user_functions.r import serialization as r
from simstudy.user_functions.r.session import Ended, Session, rscript
from simstudy.user_functions.r.values import to_r
from simstudy.user_functions.source import Statement, reached

_LOOKS_UP_BY_TEXT = {"get", "get0", "mget", "match.fun", "do.call", "eval", "getFunction", "ls"}
_BINDING = re.compile(r'do\.call\("?[rc]bind\b')  # the usual do.call, which looks up nothing
_WORD = re.compile(r"[\w.]+")
_TEXT = re.compile(r'"(?:[^"\\]|\\.)*"')
_QUALIFIED = re.compile(r"([A-Za-z][\w.]*):::?[\w.`]")
_QUOTED = re.compile(r'\b(library|require|requireNamespace)\("([\w.]+)"')
_TRIED = re.compile(r"\b(?:require|requireNamespace)\(([\w.]+)")
# A `require` whose answer is not looked at stands for `library`.
_ATTACHED = re.compile(
    r"(?:\blibrary|^(?:suppress\w+\(|stopifnot\()*require)\(([\w.]+)(?:\)|, (?!.*character\.only))",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Script:
    """The file that a design names comes first. No path is an object: workers may be on Linux."""

    files: tuple[File, ...]  # named from the design's folder
    folder: str
    packages: tuple[str, ...] = ()  # that its code names, and this machine has

    def start(self, is_quiet: bool = False) -> Session:
        """A new R that has sourced it."""
        session = Session(self.folder, is_quiet)
        texts = {file.path: file.text for file in self.files}
        try:
            self.answer(session, "load_script", texts, self.folder)
            self.answer(session, "load_packages", self.packages)
        except InputError:
            session.close()
            raise
        return session

    def answer(self, session: Session, function: str, *arguments: Any) -> Any:
        """The value of a step in loading."""
        name = self.files[0].name
        try:
            value, error, warned = session.ask(function, *map(to_r, arguments))
        except Ended as ended:
            raise InputError(f"{name} crashed or quit while loading: {ended}") from None
        if error:
            lines = [*(f"Warning: {text}" for text in warned), error]
            raise InputError("\n".join([f"{name} failed while loading:", *lines]))
        return value

    def software(self, session: Session) -> dict[str, str]:
        """The versions of R and of the packages that are loaded."""
        version, packages = self.answer(session, "versions").items
        found = zip(packages.get("names") or (), packages.items, strict=True)
        return {"R": version.items[0]} | {f"R package {name}": number for name, number in found}


class Description(NamedTuple):
    """What loading a script has shown."""

    script: Script
    parameters: dict[str, dict[str, bool]]  # whether each is required, by function
    statements: list[Statement]  # each as R writes it, without comments or layout
    software: dict[str, str]
    read: dict[str, str | None]  # the digests of the files on which all this depends

    def used_by(self, function: str) -> list[Statement]:
        """The statements of the scripts, less the definitions that `function` never names."""
        return reached(self.statements, function, _LOOKS_UP_BY_TEXT)


_DESCRIBED: dict[tuple[str, Path, Path], Description] = {}


def described(path: Path, folder: Path) -> Description:
    """Of the script at `path`, which a design in `folder` names."""
    main = _file(path.absolute().as_posix(), folder)
    key = rscript(), path.absolute(), folder.absolute()
    known = _DESCRIBED.get(key)
    if known is None or any(watching.digest(path) != was for path, was in known.read.items()):
        known = _DESCRIBED[key] = _described(Script((main,), folder.absolute().as_posix()))
    return known


def _described(script: Script) -> Description:
    place = watching.loading_place()
    with watching.watched(place), closing(script.start(is_quiet=True)) as session:
        parsed = _by_name(script.answer(session, "scripts"))
        signatures = _by_name(script.answer(session, "signatures"))
        named = set.union(*packages_in(text for texts in parsed.values() for text in texts.items))
        installed = _by_name(script.answer(session, "load_installed", sorted(named)))
        software = script.software(session)
    sourced = [*parsed][1:]
    files = (script.files[0], *(_file(path, Path(script.folder)) for path in sourced))
    names = {file.path: file.name for file in files}
    statements = [s for path, texts in parsed.items() for s in _statements(names[path], texts)]
    parameters = {
        function: {name: bool(is_required) for name, is_required in _by_name(found).items()}
        for function, found in signatures.items()
    }
    paths = [*names, *watching.read_by(place), *installed.values()]
    return Description(
        Script(files, script.folder, tuple(sorted(named & installed.keys()))),
        parameters,
        statements,
        software,
        {path: watching.digest(path) for path in paths},
    )


def _by_name(vector: r.Vector) -> dict[str, Any]:
    return dict(zip(vector.get("names") or (), vector.items, strict=True))


def _file(path: str, folder: Path) -> File:
    with reading(Path(path)):
        return File(watching.name_from(folder, path), path, Path(path).read_text("utf-8-sig"))


def _statements(file: str, texts: r.Vector) -> Iterator[Statement]:
    for name, text in zip(texts.get("names") or (), texts.items, strict=True):
        # R finds a method such as vcov.mine by its parts, and an operator by no word at all.
        parts = re.finditer(r"\.", name)
        defines = {name, *(side for p in parts for side in (name[: p.start()], name[p.end() :]))}
        reads = {*_WORD.findall(_BINDING.sub("", text))}
        yield Statement(file, text, defines if _WORD.fullmatch(name) else set(), reads)


def digests(statements: list[Statement]) -> dict[str, str]:
    """By file."""
    files = dict.fromkeys(statement.file for statement in statements)
    texts = {file: [s.node for s in statements if s.file == file] for file in files}
    return {file: xxh3_64_hexdigest("\n".join(text).encode()) for file, text in texts.items()}


def packages_in(texts: Iterable[str]) -> tuple[set[str], set[str]]:
    """The packages that R code needs, and those that it first asks for, as optional ones."""
    code = _TEXT.sub('""', _QUOTED.sub(r"\1(\2", "\n".join(texts)))
    optional = {*_TRIED.findall(_ATTACHED.sub("", code))}
    return {*_QUALIFIED.findall(code), *_ATTACHED.findall(code)} - optional, optional
