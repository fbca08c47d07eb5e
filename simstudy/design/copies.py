"""Start a design from a shipped one."""

import re
from pathlib import Path

from simstudy.core.errors import InputError, unknown
from simstudy.design.files import SHIPPED, read_text, shipped_designs

STARTER = "mediation"


def new_design(name: str | Path, like: str | None = None) -> list[Path]:
    """Write `name`.toml, a commented design to edit, and return the files written.

    It is a copy of the shipped design `like`, with its functions in `name`.py if it has any. By
    default that is the design called `name` or, failing that, a small structural equation study.
    No file is overwritten.
    """
    target = Path(str(name).removesuffix(".toml") + ".toml")
    stem = target.stem
    if not re.fullmatch(r"\w[\w. -]{0,99}", stem):
        raise InputError(f"'{stem:.100}' is no name for a design; use letters, digits, '_' and '-'")
    like = like or (stem if stem in shipped_designs() else STARTER)
    if like not in shipped_designs():
        raise InputError(unknown("design", like, shipped_designs()))
    sources = [path for path in (SHIPPED / f"{like}.toml", SHIPPED / f"{like}.py") if path.exists()]
    copies = {target.with_suffix(path.suffix): read_text(path) for path in sources}
    for path in filter(Path.exists, copies):
        raise InputError(f"{path} exists already; choose another name")
    target.parent.mkdir(parents=True, exist_ok=True)
    for path, text in copies.items():
        renamed = text.replace(f'name = "{like}"', f'name = "{stem}"')
        path.write_text(renamed.replace(f"{like}.py", f"{stem}.py"), encoding="utf-8")
    return list(copies)
