"""Keep the latest measurements, and make the tables of docs/speed.md from them."""

import json
import re
from collections.abc import Iterator
from statistics import median

from tabulate import tabulate

from benchmarks.harness import ROOT, Row

STORED, PAGE = ROOT / "results/benchmarks.json", ROOT / "docs/speed.md"
HEADLINES = [  # an area, and the start of one of its cases
    ("grid", ""),
    ("ordinal", "WLSMV, 10"),
    ("irt", "2PL, 20 items"),
    ("resampling", ""),
    ("dif", ""),
    ("dif_methods", ""),
    ("large_models", "One fit of 50"),
    ("large_models", "One fit of 40"),
]
R_PEER = re.compile(r"lavaan|mirt|sirt|pROC|JAGS|clm|glm|mantelhaen|SimDesign|simulateData|\bR\b")


def table(rows: list[Row]) -> str:
    headers = ["Case", "simstudy", "Baseline", "Its time", "Ratio", "Target", "Note"]
    return tabulate(map(_cells, rows), headers, "github", disable_numparse=True)


def store(area: str, rows: list[Row]) -> None:
    kept = json.loads(STORED.read_text("utf-8")) if STORED.exists() else {}
    kept[area] = [row._asdict() for row in rows]
    text = json.dumps(kept, indent=1, sort_keys=True, ensure_ascii=False)
    STORED.write_text(f"{text}\n", "utf-8")


def write() -> None:
    """Each row goes to the first table that it suits. One that suits none is only stored."""
    areas = {a: [Row(**r) for r in rs] for a, rs in json.loads(STORED.read_text("utf-8")).items()}

    def taken(area: str, chosen: list[Row]) -> list[Row]:
        areas[area] = [row for row in areas[area] if row not in chosen]
        return chosen

    headline = [
        row
        for area, start in HEADLINES
        if area in areas
        for row in taken(
            area, [r for r in areas[area] if r.case.startswith(start) and _has_own_target(r)]
        )
    ]
    targets = [
        row._replace(case=f"`{area}`: {row.case}")
        for area in areas
        for row in _closest(taken(area, [*filter(_has_own_target, areas[area])]))
    ]
    against_r = {a: [r for r in rows if R_PEER.search(r.baseline)] for a, rows in areas.items()}
    behind = [row for rows in against_r.values() for row in rows if _ratio(row) < 1]
    ahead = {area: [row for row in rows if _ratio(row) >= 1] for area, rows in against_r.items()}
    tables = {"headline": table(headline), "targets": table(targets), "behind": table(behind)}
    text = PAGE.read_text("utf-8")
    for name, written in (tables | {"ahead": _leads(ahead)}).items():
        before, marker, rest = text.partition(f"<!-- {name} -->\n")
        after = re.sub(r"\A(\|.*\n)*", "", rest)
        text = f"{before}{marker}{re.sub(' {2,}', ' ', re.sub('-{4,}', '---', written))}\n{after}"
    PAGE.write_text(text, "utf-8")


def _has_own_target(row: Row) -> bool:
    """Whether more is asked of it than to keep up with R."""
    return row.target is not None and not (row.target == 1 and R_PEER.search(row.baseline))


def _closest(rows: list[Row]) -> Iterator[Row]:
    """For each target, the rows that miss it, or else the one that comes closest to that."""
    for target in dict.fromkeys(row.target or 0 for row in rows):
        alike = sorted((row for row in rows if row.target == target), key=_ratio)
        shown = [row for row in alike if _ratio(row) < target] or alike[:1]
        others = f"{len(alike) - len(shown)} more meet it" if len(alike) > len(shown) else ""
        yield from shown[:-1]
        yield shown[-1]._replace(note="; ".join(filter(None, [shown[-1].note, others])))


def _leads(areas: dict[str, list[Row]]) -> str:
    lines = []
    for area, rows in areas.items():
        if rows:
            worst, typical = min(rows, key=_ratio), median(map(_ratio, rows))
            least = f"{_rounded(_ratio(worst))}: {worst.case}"
            lines.append([f"`{area}`", len(rows), _rounded(typical), least])
    return tabulate(
        lines, ["Area", "Cases", "Median ratio", "Least"], "github", disable_numparse=True
    )


def _ratio(row: Row) -> float:
    return row.theirs / row.ours


def _cells(row: Row) -> list[str]:
    verdict = (
        row.target and f"{_rounded(row.target)}, {'met' if _ratio(row) >= row.target else 'missed'}"
    )
    times = _duration(row.ours), row.baseline, _duration(row.theirs)
    return [row.case, *times, _rounded(_ratio(row)), verdict or "", row.note]


def _duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    return f"{_rounded(seconds * scale)} {unit}"


def _rounded(value: float) -> str:
    return f"{float(f'{value:.3g}'):,g}"
