"""Remember, outside every results folder, whose functions this user has asked to run.

A folder names the files of its functions, and a folder from somebody else could name any file.
"""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from simstudy import registry
from simstudy.store import files
from simstudy.store.plan import Plan


def grant(folder: Path, request: Plan) -> None:
    """Note that the user has run this request's design into `folder`."""
    for table in tables_for(request.design, request.design["methods"]):
        if functions_named(table):
            with suppress(OSError):  # then `--design` will be asked for
                files.write(_note(folder, request, table), b"")


def tables_for(design: dict[str, Any], methods: Iterable[str]) -> list[dict[str, Any]]:
    """The tables of a stored design from which its data and these methods are made again."""
    shared = {"model": design["analysis"].get("model")}
    return [design["population"], shared, *(design["methods"][name] for name in methods)]


def ungranted(folder: Path, plan: Plan, tables: Iterable[dict[str, Any]]) -> list[str]:
    """The functions in `tables` that did not come into `folder` by this user's own run."""
    unknown = (table for table in tables if not _note(folder, plan, table).exists())
    return list(dict.fromkeys(use for table in unknown for use in functions_named(table)))


def functions_named(table: Any) -> list[str]:
    """Each "file.py:function" that is a `use` or a `model`, at any depth."""
    if isinstance(table, list):
        return [use for item in table for use in functions_named(item)]
    if not isinstance(table, dict):
        return []
    own: list[Any] = [table.get("use"), table.get("model")]
    return [*filter(registry.names_a_function, own), *functions_named([*table.values()])]


def _note(folder: Path, plan: Plan, table: dict[str, Any]) -> Path:
    key = json.dumps([str(folder.resolve()), plan.source, table], sort_keys=True).encode()
    return files.user_cache() / "designs-run" / hashlib.sha256(key).hexdigest()
