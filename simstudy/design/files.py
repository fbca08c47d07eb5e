"""Find, read and copy design files."""

import re
import tomllib
import unicodedata
from pathlib import Path

from simstudy.core.errors import InputError, located, pointing, unknown
from simstudy.design.design import Design
from simstudy.user_functions.files import reading

MAX_BYTES = 10_000_000
STARTER = "mediation"

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the designs inside the package; a checkout has them beside it.
SHIPPED = _PACKAGE / "designs" if (_PACKAGE / "designs").is_dir() else _PACKAGE.parent / "designs"


def shipped_designs() -> list[str]:
    """The names of the designs that come with simstudy."""
    return sorted(path.stem for path in SHIPPED.glob("*.toml"))


def read_text(path: Path) -> str:
    """A design or model file's text."""
    with reading(path):
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path}: the file is larger than {MAX_BYTES:,} bytes")
        return path.read_text(encoding="utf-8-sig")


def load_design(design: Design | str | Path) -> Design:
    """The design in a TOML file, or the shipped design of that name."""
    if isinstance(design, Design):
        return design
    path = Path(design)
    if not path.is_file():
        if path.suffix or len(path.parts) > 1:
            raise InputError(f"{design}: no such file")
        if str(design) not in shipped_designs():
            here = sorted(file.name for file in Path().glob("*.toml"))
            raise InputError(unknown("design", str(design), [*shipped_designs(), *here]))
        path = SHIPPED / f"{design}.toml"
    text = read_text(path)
    with located(path.name):
        try:
            fields = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            raise InputError(_explained(f"not valid TOML: {error}", text)) from None
        return Design(**{"name": path.stem} | fields | {"source": path.resolve()})


def _explained(message: str, text: str) -> str:
    """A TOML error with its line, and with the likely cause, which tomllib does not name."""
    if not (place := re.search(r"at line (\d+), column (\d+)", message)):
        return message
    line, column = text.split("\n")[int(place[1]) - 1], int(place[2]) - 1
    if not (found := line[column : column + 1]).isascii():
        message += f"; retype the {unicodedata.name(found, 'character')} in plain ASCII"
    elif "Invalid value" in message:
        message += '; values are written like 0.3, "text", true and [50, 100]'
    elif "\\" in line:
        message += "; write a path with / in place of \\"
    return pointing(message, line, column, column + 1)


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
    if existing := [path for path in copies if path.exists()]:
        raise InputError(f"{existing[0]} exists already; choose another name")
    target.parent.mkdir(parents=True, exist_ok=True)
    for path, text in copies.items():
        renamed = text.replace(f'name = "{like}"', f'name = "{stem}"')
        path.write_text(renamed.replace(f"{like}.py", f"{stem}.py"), encoding="utf-8")
    return list(copies)
