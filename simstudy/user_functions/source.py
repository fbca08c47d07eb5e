"""Digests of Python files that ignore comments and layout, and are the same on every Python."""

import ast
from collections.abc import Iterator, Mapping
from copy import copy
from types import CodeType
from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest

from simstudy.user_functions.fingerprint import mentions

_DEFINITION = ast.FunctionDef | ast.ClassDef
_LOOKS_UP_BY_TEXT = {"globals", "vars", "eval", "exec", "getattr", ".__subclasses__", ".__dict__"}


def digest(text: str | bytes) -> str:
    """Of a whole file."""
    return _digest(ast.parse(text).body)


def digests(texts: Mapping[str, str], main: str, function: str) -> dict[str, str]:
    """Of each file, less the definitions that `function`, in the file `main`, never names.

    Leaving those out lets a generator and several methods share a file, and be edited apart.
    """
    statements = [
        Statement(file, node, _defines(node, file != main), mentions(_compiled(node)))
        for file, text in sorted(texts.items())
        for node in _statements(text)
    ]
    kept = reached(statements, function, _LOOKS_UP_BY_TEXT)
    files = dict.fromkeys(statement.file for statement in kept)
    return {file: _digest([s.node for s in kept if s.file == file]) for file in files}


class Statement(NamedTuple):
    """One at the top level of a file, in any language."""

    file: str
    node: Any
    defines: set[str]  # empty if it may act on anything
    reads: set[str]


def reached(statements: list[Statement], function: str, by_text: set[str]) -> list[Statement]:
    """Those that `function` may depend on: all, if it uses one of the names `by_text`."""
    names: set[str] = set()
    found = {function}
    while found != names:
        names, everything = found, bool(found & by_text)
        kept = [s for s in statements if everything or not s.defines or s.defines & names]
        found = names.union(*(statement.reads for statement in kept))
    return kept


def _statements(text: str) -> Iterator[ast.stmt]:
    """The top-level statements that run on import, with one imported name to each."""
    for node in ast.parse(text).body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                single = copy(node)
                single.names = [alias]
                yield single
        elif isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'":
            yield from node.orelse
        elif not _is_idle(node):
            yield node


def _compiled(node: ast.stmt) -> CodeType:
    return compile(ast.Module([node], []), "", "exec", dont_inherit=True, optimize=0)


def _defines(node: ast.stmt, in_neighbour: bool) -> set[str]:
    names = set()
    if isinstance(node, _DEFINITION):
        if all("batched" in ast.unparse(decorator) for decorator in node.decorator_list):
            names = {node.name}
    elif isinstance(node, ast.Import | ast.ImportFrom):
        names = {alias.asname or alias.name.partition(".")[0] for alias in node.names} - {"*"}
    elif isinstance(node, ast.Assign) and not any(isinstance(n, ast.Call) for n in ast.walk(node)):
        [target, *more] = node.targets
        names = {target.id} if isinstance(target, ast.Name) and not more else set()
    return names | {f".{name}" for name in names if in_neighbour}


def _digest(statements: list[ast.stmt]) -> str:
    return xxh3_64_hexdigest(ascii(_plain(statements)).encode())


def _plain(node: Any) -> Any:
    """A syntax tree as lists, without the empty fields and texts in which Pythons differ."""
    if isinstance(node, list):
        return [_plain(item) for item in node if not _is_idle(item)]
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):
        return ["f", *(_plain(part) for part in node.values if getattr(part, "value", None) != "")]
    if isinstance(node, ast.AST):
        fields = ((name, _plain(value)) for name, value in ast.iter_fields(node))
        return [type(node).__name__, *(field for field in fields if field[1])]
    return node


def _is_idle(node: Any) -> bool:
    """A docstring, or another constant on a line of its own."""
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
