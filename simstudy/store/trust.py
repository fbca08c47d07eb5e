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
    for table in [request.design["population"], *request.design["methods"].values()]:
        if names_a_file(table):
            with suppress(OSError):  # then `--design` will be asked for
                files.write(_note(folder, request, table), b"")


def ungranted(folder: Path, plan: Plan, tables: Iterable[dict[str, Any]]) -> list[str]:
    """The functions in `tables` that did not come into `folder` by this user's own run."""
    return [t["use"] for t in tables if names_a_file(t) and not _note(folder, plan, t).exists()]


def names_a_file(table: dict[str, Any]) -> bool:
    """Whether `use` is "file.py:function", not a built-in name or something given in Python."""
    return Path(str(table["use"]).rpartition(":")[0].strip()).suffix in registry.LANGUAGES


def _note(folder: Path, plan: Plan, table: dict[str, Any]) -> Path:
    key = json.dumps([str(folder.resolve()), plan.source, table], sort_keys=True).encode()
    return files.user_cache() / "designs-run" / hashlib.sha256(key).hexdigest()
