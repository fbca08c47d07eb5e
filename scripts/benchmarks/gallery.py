"""Rerun the studies of docs/gallery.md, and rewrite what the page shows for each.

A study's results run from the line that gives its command to the next study or heading. The rest of
the page is written by hand.
"""

import json
import re
import shutil
import tempfile
from pathlib import Path

import click
import numpy as np
import pandas as pd

import simstudy
from benchmarks.harness import ROOT, SIMSTUDY, process, r_peer

PAGE = ROOT / "docs/gallery.md"
RESULTS = ROOT / "results/gallery"
SECTION = r"^`simstudy run ({name})`.*?(?=\n\*\*|\n## |\Z)"
FLAGS = re.MULTILINE | re.DOTALL

PUBLISHED_CELLS = {  # a query for the cells that are shown, and each one's heading
    "flora-curran": (
        "measure == 'rejection_rate'",
        "{categories} categories, skewness {skewness:g}",
    ),
    "fit-differences": ("measure == 'quantile_0.01'", "{estimand}, loadings from {loading_from}"),
    "jung-yoon": ("estimand == 'exact'", "{method}, {difference_:g}"),
    "mackinnon": ("a == 0 and b == 0.59", "{interval}"),
    "ozenne": ("n == 50 and estimand in ('eta=~Y3', 'eta~Age')", "`{estimand}`, {method}"),
    "selection-accuracy": ("estimand.str.contains('sensitivity|^selected')", "{estimand}"),
    "mplus-cfa": ("planned and estimand == 'correlation'", "{measure}"),
    "muthen": ("measure == 'rejection_rate'", "Power at n = {n}"),
    "brown-forsythe": ("distribution == 'chi4' and n == 80", "{method}"),
}
SLOW_IN_R = {"halpin": 1, "jorgensen": 2, "foldnes": 4}  # conditions timed; otherwise up to six


def seconds_in_r(name: str, conditions: pd.DataFrame) -> float:
    """R's mean CPU time to analyse one of our data sets, in evenly spaced conditions."""
    count = min(len(conditions), SLOW_IN_R.get(name, 6))
    chosen = conditions.iloc[(np.arange(count) * 2 + 1) * len(conditions) // (2 * count)]
    with tempfile.TemporaryDirectory() as folder:
        chosen.to_csv(Path(folder, "conditions.csv"), index=False)
        for row, levels in enumerate(chosen.to_dict("records"), 1):
            data = simstudy.replay(RESULTS / name, only=levels, replication=1).data
            pd.DataFrame(data).to_csv(Path(folder, f"{row}.csv"), index=False)
        return r_peer("gallery.R", name, folder)["seconds"]


def run(name: str) -> float:
    return process(*SIMSTUDY, "run", name, "--out", RESULTS / name, "--workers", 1).cpu


def timed(name: str, resume: bool) -> dict[str, float]:
    """The study's size and both times. With `resume`, a stored run and its times are kept."""
    record = RESULTS / f"{name}.json"
    if resume and record.exists():
        times = json.loads(record.read_text())
        run(name)  # only summarises
    else:
        shutil.rmtree(RESULTS / name, ignore_errors=True)
        process(*SIMSTUDY, "check", name)  # compiles the kernels
        times = {"ours": run(name)}
        record.write_text(json.dumps(times))
    if "r" not in times:
        design = simstudy.load_design(name)
        frame = pd.read_parquet(RESULTS / name / "summary.parquet")
        conditions = frame[list(design.factors)].drop_duplicates()
        times |= {"conditions": len(conditions), "replications": design.replications}
        times["r"] = seconds_in_r(name, conditions) * len(conditions) * design.replications
        record.write_text(json.dumps(times))
    return times


def duration(seconds: float) -> str:
    """To two significant digits."""
    size, unit = (3600, "h") if seconds >= 7200 else (60, "min") if seconds >= 120 else (1, "s")
    return f"{float(f'{seconds / size:.2g}'):g} {unit}"


def beside_published(name: str) -> str:
    """The verdict on the whole published table, and a few of its cells."""
    comparison = simstudy.compare(RESULTS / name)
    frame, (query, heading) = comparison.frame, PUBLISHED_CELLS[name]
    worst = frame.loc[(frame.z.abs() / frame.limit).idxmax()]
    cells = frame.query(query).to_dict("records")
    digits = round(-np.log10(2 * max(cell["rounding"] for cell in cells)))
    rows = [
        ["", *(heading.format(**cell) for cell in cells)],
        [":--", *["--:"] * len(cells)],
        ["Published", *(f"{cell['published']:.{digits}f}" for cell in cells)],
        ["Ours", *(f"{cell['ours']:.{digits}f}" for cell in cells)],
    ]
    verdict = (
        f"**{'Agrees' if comparison.agrees else 'Differs'}**: {frame.agrees.sum()} of {len(frame)} "
        f"figures (worst z {abs(worst.z):.2f}, limit {worst.limit:.2f})."
    )
    return f" {verdict}\n\n" + "\n".join(f"| {' | '.join(row)} |" for row in rows)


def declared_display(name: str) -> str:
    """The design's first plot, or else its first table."""
    design, folder = simstudy.load_design(name), RESULTS / name
    if design.plots:
        figure = simstudy.plots(folder)[next(iter(design.plots))]
        figure.savefig(PAGE.parent / f"figures/gallery-{name}.png", dpi=100)
        return f"\n\n![{figure.caption}](figures/gallery-{name}.png)"
    text = simstudy.tables(folder)[next(iter(design.tables))].render("markdown")
    return "\n\n" + "\n".join(line for line in text.splitlines() if line.startswith("|"))


def section(name: str, times: dict[str, float]) -> str:
    shown = beside_published(name) if name in PUBLISHED_CELLS else declared_display(name)
    return (
        f"`simstudy run {name}` ({times['conditions']} x {times['replications']:,}) takes "
        f"{duration(times['ours'])}, and R about {duration(times['r'])}.{shown}\n"
    )


@click.command()
@click.argument("names", nargs=-1)
@click.option("--resume", is_flag=True, help="Keep the runs and times in results/gallery.")
def main(names: tuple[str, ...], resume: bool) -> None:
    RESULTS.mkdir(parents=True, exist_ok=True)
    studies = re.findall(SECTION.format(name=r"[\w-]+"), PAGE.read_text("utf-8"), FLAGS)
    if unknown := set(names) - set(studies):
        raise click.BadParameter(f"{min(unknown)} is none of {', '.join(studies)}")
    for name in names or studies:
        text = section(name, timed(name, resume))
        page = PAGE.read_text("utf-8")
        start, end = re.search(SECTION.format(name=name), page, FLAGS).span()
        PAGE.write_text(page[:start] + text + page[end:], "utf-8")
        click.echo(text)


if __name__ == "__main__":
    main()
