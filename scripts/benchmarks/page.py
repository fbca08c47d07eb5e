"""Keep the latest measurements, and make the tables of docs/speed.md from them."""

import json
import re
from collections.abc import Iterator

from tabulate import tabulate

from benchmarks.harness import ROOT, Row

STORED, PAGE = ROOT / "results/benchmarks.json", ROOT / "docs/speed.md"
TABLES = {  # the rows of each: an area, and a pattern for its cases
    "headline": [
        ("grid", ""),
        ("ordinal", "^WLSMV, 10"),
        ("irt", "^2PL, 20 items.*whole process"),
        ("resampling", ""),
        ("dif", ""),
        ("dif_methods", "^alignment.*whole process"),
    ],
    "large": [("large_models", "MLR|FIML|groups"), ("two_steps", "^2SLS.*(100 ind|linear)")],
    "growth": [("growth", "")],
    "cores": [("runner", "two workers|parent|serial|One more|`summarize`")],
    "waiting": [
        ("startup", "compiles|`ml` study, warm"),
        ("real_data", "^`simstudy fit`"),
        ("roc", "^`simstudy roc`, a file of 100 "),
    ],
}
_WORDS = " at the smallest size|^up to |exponents of |of "  # that the headers stand for
R_PEER = re.compile(r"lavaan|mirt|sirt|pROC|JAGS|clm|glm|mantelhaen|SimDesign|simulateData|\bR\b")


def table(rows: list[Row]) -> str:
    headers = ["Case", "simstudy", "Baseline", "Its time", "Ratio", "Target", "Note"]
    return tabulate(map(_cells, rows), headers, "github", disable_numparse=True)


def _growth_table(rows: list[Row]) -> str:
    """Where R was stopped, only the bound on the ratio means anything."""
    lines = []
    for row in rows:
        family, _, closest = row.case.partition(": ")
        is_bound = row.baseline.endswith("at least")
        least = f"over {int(_ratio(row))}" if is_bound else f"{_ratio(row):.2g}: {closest}"
        lines.append([family, least, *(re.sub(_WORDS, "", part) for part in row.note.split("; "))])
    headers = ["Family", "Least ratio to R", "At the smallest size", "Most time and memory"]
    return tabulate(lines, [*headers, "Exponents"], "github", disable_numparse=True)


def store(area: str, rows: list[Row]) -> None:
    kept = json.loads(STORED.read_text("utf-8")) if STORED.exists() else {}
    kept[area] = [row._asdict() for row in rows]
    text = json.dumps(kept, indent=1, sort_keys=True, ensure_ascii=False)
    STORED.write_text(f"{text}\n", "utf-8")


def write() -> None:
    """A row that no table names is shown only if it misses its target, or is closest to it."""
    areas = {a: [Row(**r) for r in rs] for a, rs in json.loads(STORED.read_text("utf-8")).items()}

    def taken(area: str, pattern: str) -> list[Row]:
        chosen = [row for row in areas.get(area, []) if re.search(pattern, row.case)]
        areas[area] = [row for row in areas.get(area, []) if row not in chosen]
        return chosen

    tables = {name: [r for own in named for r in taken(*own)] for name, named in TABLES.items()}
    tables["others"] = [
        row for rows in areas.values() for row in _closest([*filter(_is_worth_showing, rows)])
    ]
    text = PAGE.read_text("utf-8")
    for name, rows in tables.items():
        before, marker, rest = text.partition(f"<!-- {name} -->\n")
        written = _growth_table(rows) if name == "growth" else table(rows)
        written = re.sub(" {2,}", " ", re.sub("-{4,}", "---", written))
        text = f"{before}{marker}{written}\n" + re.sub(r"\A(\|.*\n)*", "", rest)
    PAGE.write_text(text, "utf-8")


def _is_worth_showing(row: Row) -> bool:
    """Whether more is asked of it than to keep up with R, or it does not keep up."""
    if row.target in (None, 1) and R_PEER.search(row.baseline):
        return _ratio(row) < 1
    return row.target is not None


def _closest(rows: list[Row]) -> Iterator[Row]:
    """The rows that miss their targets, or else the one that comes closest to that."""
    ranked = sorted(rows, key=_margin)
    yield from [row for row in ranked if _margin(row) < 1] or ranked[:1]


def _ratio(row: Row) -> float:
    return row.theirs / row.ours


def _margin(row: Row) -> float:
    return _ratio(row) / (row.target or 1)


def _cells(row: Row) -> list[str]:
    verdict = row.target and f"{_rounded(row.target)}, {'met' if _margin(row) >= 1 else 'missed'}"
    times = _duration(row.ours), row.baseline, _duration(row.theirs)
    return [row.case, *times, _rounded(_ratio(row)), verdict or "", row.note]


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{_rounded(seconds * scale)} {unit}"


def _rounded(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"
