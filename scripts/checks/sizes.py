"""Measure the size of every default test and the coverage of every default interval.

    python scripts/checks/sizes.py [FOLDER]

Runs the designs in scripts/checks/sizes and prints the table in docs/sizes.md. With a FOLDER, the
results are kept there, and a second run computes only what is missing.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

import simstudy
from simstudy.performance.columns import hypothesis

LEAST, MOST = 0.025, 0.075


def span(rates: pd.Series, least: float, most: float) -> str:
    """The lowest and highest rate, in bold where they are out of range."""

    def shown(rate: float) -> str:
        text = f"{rate:.3f}".removeprefix("0")
        return text if round(least, 3) <= float(text) <= round(most, 3) else f"**{text}**"

    rates = rates.dropna()
    return "–".join(dict.fromkeys(map(shown, (rates.min(), rates.max())))) if len(rates) else ""  # noqa: RUF001


def lines(frame: pd.DataFrame) -> Iterator[list[str]]:
    """For each method and sample size: single tests' sizes, coverage, and model tests' sizes."""
    frame = frame.assign(size=frame.rejection_rate.where(hypothesis(frame) == "null"))
    for (method, n), rows in frame.groupby(["method", "n"], sort=False):
        single, tests = (
            rows[rows.kind == "estimate"],
            rows[rows.kind == "test"].dropna(subset="size"),
        )
        named = (
            f"`{name}` {span(part['size'], LEAST, MOST)}"
            for name, part in tests.groupby(
                tests.estimand.str.replace(r"\[.*", "", regex=True), sort=False
            )
        )
        sizes, coverage = (
            span(single["size"], LEAST, MOST),
            span(single.coverage, 1 - MOST, 1 - LEAST),
        )
        yield [f"`{method}`", f"{n:,.0f}", sizes, coverage, ", ".join(named)]


def main(folder: Path) -> None:
    designs = Path(__file__).with_suffix("")
    for path in [*sorted(designs.glob("sem-*.toml")), *sorted(designs.glob("roc-*.toml"))]:
        design = simstudy.load_design(path)
        frame = simstudy.run(design, folder / design.name, progress=False).frame
        print(f"\n### {design.description.strip()}\n")
        print(f"`{path.name}`, {design.replications:,} replications.\n")
        print("| Method | n | Size | Coverage | Size of joint and model tests |")
        print("|---|--:|---|---|---|")
        for method in design.methods:
            for line in lines(frame[frame.method == method]):
                print(f"| {' | '.join(line)} |", flush=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if len(sys.argv) > 1 else scratch))
