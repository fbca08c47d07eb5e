"""The text of users' functions, and the versions of what runs them, kept to be read later.

No stored text is ever run.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from simstudy.core.interfaces import Options
from simstudy.design import written
from simstudy.design.design import Design
from simstudy.design.varying import Varying
from simstudy.store import files
from simstudy.user_functions.fingerprint import is_users
from simstudy.user_functions.function import IN_PYTHON, OwnPart, UserFunction, live_texts

KEY = "code"  # in a stored design, and the folder of the plain copies

Code = dict[str, dict[str, str]]
"""Texts by their place in the design, such as "methods.mine", and then by file."""


def of(design: Design) -> Code:
    found = {place: _texts(part) for place, part in design.parts.items()}
    return {place: texts for place, texts in found.items() if texts}


def software(design: Design) -> dict[str, str]:
    """The versions of R and its packages, if the design uses R."""
    functions = (function for part in design.parts.values() for function in _functions(part))
    return {name: version for f in functions for name, version in f.software.items()}


def _texts(part: Options) -> dict[str, str]:
    texts = live_texts(type(part)) if is_users(type(part).__module__) else {}
    for function in _functions(part):
        for name, text in function.texts.items():
            # Two functions from a notebook, or from two folders, can have files of one name.
            texts[name if texts.get(name, text) == text else f"{name} ({function.use})"] = text
    return texts


def _functions(part: Any) -> Iterator[UserFunction]:
    if isinstance(part, OwnPart):
        yield part.call.function
    elif isinstance(part, Varying):
        yield from _functions(part.recipe.kind)
        for model in written.functions_in(part.recipe.options).values():
            yield model.call.function


def write_copies(folder: Path, code: Code) -> None:
    """Copy each of the user's files, with a suffix that no program takes for a script's."""
    for name, text in {found for texts in code.values() for found in texts.items()}:
        if name.startswith(IN_PYTHON):
            continue
        content = text.encode(errors="backslashreplace")
        stem = re.sub(r"[^\w.-]", "", name.rpartition("/")[2], flags=re.ASCII)[-80:]
        copy = folder / KEY / f"{files.name_for(content, '')[:8]}-{stem}.txt"
        if not copy.exists():
            files.write(copy, content)
