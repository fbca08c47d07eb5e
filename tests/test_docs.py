"""Run the examples in the README and the docs, each page in a fresh folder.

`sh` and `python` blocks are run in order. A block that begins `# file: NAME` is saved instead.
Any other `text` block must be what the example before it prints, by the rule in `shows`.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import simstudy
from r_support import needs_r
from simstudy.cli import main
from simstudy.design.files import shipped_designs
from support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(?:# file: (\S+)\n)?(.*?)^```", re.MULTILINE | re.DOTALL)
NEXT = "<the next example>"
DECIMAL = r"-?\d*\.\d+"
TOKEN = re.compile(rf"\.\.\.|{DECIMAL}|\w+|\S")
PATH = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"


def script_of(page):
    """The page as one Python program, so that its Python blocks share their names."""
    lines = []
    for language, name, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if name:
            lines.append(f"_pathlib.Path({name!r}).write_text({text!r}, encoding='utf-8')")
        elif language in ("sh", "python"):
            lines.append(f"print({NEXT!r}, flush=True)")
            in_shell = f"_subprocess.run(['bash', '-ec', {text!r}], check=True)"
            lines.append(in_shell if language == "sh" else text)
    return "\n".join(["import pathlib as _pathlib, subprocess as _subprocess", *lines])


def outputs_shown(page):
    """Each block of output, after the number of examples that come before it."""
    examples = 0
    for language, name, text in BLOCK.findall(page.read_text(encoding="utf-8")):
        if not name and language in ("sh", "python"):
            examples += 1
        elif not name and language == "text":
            yield examples, text


def shows(shown, printed):
    """Whether `shown` is `printed`, apart from spacing and these two allowances.

    `...` stands for any text, such as further rows, a time or a path. A number with decimals may
    be off by one in its last digit, because processors round differently.
    """
    tokens = TOKEN.findall(printed)
    ends = {0}  # how many of the printed tokens may have been matched so far
    for token in TOKEN.findall(shown):
        if token == "...":
            ends = set(range(min(ends), len(tokens) + 1))
        else:
            ends = {at + 1 for at in ends if at < len(tokens) and alike(token, tokens[at])}
        if not ends:
            return False
    return len(tokens) in ends


def alike(shown, printed):
    if not (re.fullmatch(DECIMAL, shown) and re.fullmatch(DECIMAL, printed)):
        return shown == printed
    return abs(float(shown) - float(printed)) < 1.5 * 10 ** -len(shown.partition(".")[2])


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        ("ML .051 -0.20 2SLS .049 0.10 of 1,000", True),
        ("ML .052 -0.19 ... 1,000", True),
        ("... 2SLS .049 ...", True),
        ("ML .053 ...", False),
        ("ML .051 0.20 ...", False),
        ("... of 1,001", False),
        ("... 2SLS ... ML ...", False),
        ("ML .051 -0.20", False),
        ("2SLS .049 0.10 of 1,000", False),
    ],
)
def test_only_marked_omissions_and_rounding_are_allowed(shown, expected):
    assert shows(shown, "ML    .051  -0.20\n2SLS  .049   0.10\nof 1,000\n") == expected


def with_marks(page):
    names = (name for _, name, _ in BLOCK.findall(page.read_text(encoding="utf-8")))
    marks = [needs_r] if any(name.endswith(".R") for name in names) else []
    return pytest.param(page, marks=marks, id=page.name)


@pytest.mark.parametrize("page", [*map(with_marks, PAGES)])
def test_examples_print_what_is_shown(page, tmp_path):
    (tmp_path / "page.py").write_text(script_of(page), encoding="utf-8")
    done = subprocess.run(
        [sys.executable, "page.py"],
        cwd=tmp_path,
        env=os.environ | {"PATH": PATH, "PYTHONUTF8": "1"},
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stderr[-3000:]
    printed = done.stdout.split(NEXT)
    for example, shown in outputs_shown(page):
        if page.name == "README.md" and example == 0:  # it opens with a table of the full study
            tables = simstudy.tables(ROOT / "results/mipi").values()
            assert any(shows(shown, table.render()) for table in tables), shown
        else:
            assert shows(shown, printed[example]), f"{shown}\nis shown for:{printed[example]}"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_reference_lists_every_public_name_command_and_design():
    api, design = ((ROOT / "docs" / name).read_text("utf-8") for name in ("api.md", "design.md"))
    assert [n for n in simstudy.__all__ if not getattr(simstudy, n).__doc__] == []
    commands = [name for name, command in main.commands.items() if not command.hidden]
    assert [n for n in [*simstudy.__all__, *commands] if f"`{n}" not in api] == []
    assert [n for n in shipped_designs() if f"`{n}`" not in design] == []


def test_the_table_of_options_is_that_of_the_code():
    subprocess.run([sys.executable, ROOT / "scripts/reference.py", "--check"], check=True)
