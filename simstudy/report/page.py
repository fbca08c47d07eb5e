"""The report: one HTML page that needs nothing else to open."""

import base64
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup

from simstudy.core.errors import InputError
from simstudy.core.quantiles import probability_of
from simstudy.display.formats import html
from simstudy.display.layout import Cell, Number
from simstudy.display.tables import Table
from simstudy.performance import headline
from simstudy.performance.rows import one_per_fit, with_unread
from simstudy.performance.summary import Summary
from simstudy.performance.view import View
from simstudy.report import ademp, declared
from simstudy.report.anova import anova
from simstudy.report.findings import findings
from simstudy.report.plots.kinds import plot
from simstudy.report.plots.replications import NoEstimates
from simstudy.report.rankings import rankings
from simstudy.store import outputs
from simstudy.store.files import folder_of

MAX_ROWS = 400  # of a table that the design did not ask for
WORST = 10


class PageFigure(NamedTuple):
    svg: str  # in base64
    caption: str
    inches: float


def write_report(results: Summary | str | Path, out: str | Path | None = None) -> Path:
    """Write the report of a results folder to `out`, by default report.html in that folder.

    It gives the design (aims, data, estimands, methods, measures), findings, tables, plots,
    failures, the comparison with a published table, and what is needed to run it again.
    """
    summary = Summary.read(results)
    if out is None:
        if isinstance(results, Summary):
            raise InputError("give `out`, the file to write, or the results folder")
        out = folder_of(results) / outputs.REPORT
    path = Path(out)
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{path}: the report's name must end in .html")
    return outputs.save(path, _template().render(_contents(results, summary)).encode())


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("simstudy.report", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["table"] = lambda shown: Markup(html.fragment(shown))
    return environment.get_template("report.html")


def _contents(results: Summary | str | Path, summary: Summary) -> dict[str, Any]:
    own = summary.design.get("tables")
    usual = declared.tables_for(summary, declared.usual_tables(summary))
    figures, maps, omissions = _figures(results, summary)
    return ademp.description(summary) | {
        "name": summary.design.get("name", "Study"),
        "summary": summary,
        "design": summary.design,
        "table_style": Markup(html.STYLE),
        "rankings": rankings(results, summary),
        "findings": findings(summary),
        "overview": headline.overview(summary).values(),
        "declared": declared.tables_for(summary, own, "tables").values() if own else [],
        "usual": [_cut(table) for table in usual.values()],
        "anovas": list(_anovas(summary)),
        "figures": figures,
        "omissions": omissions,
        "failures": headline.losses(summary),
        "maps": maps,
        "worst": _worst_failures(summary),
        "comparison": _comparison(summary),
        "command": _command(summary),
    }


def _cut(whole: Table) -> Table:
    if len(whole.rows) <= MAX_ROWS:
        return whole
    note = f"These are the first {MAX_ROWS} of {len(whole.rows):,} rows."
    return replace(whole, rows=whole.rows[:MAX_ROWS], notes=[note, *whole.notes])


def _figures(
    results: Summary | str | Path, summary: Summary
) -> tuple[list[PageFigure], list[PageFigure], list[str]]:
    """The design's plots and the usual ones of other kinds; maps of failures; what is left out."""
    own = list(summary.design.get("plots", {}).values())
    kinds = {options["kind"] for options in own}
    wanted = own + [o for o in declared.usual_plots(summary).values() if o["kind"] not in kinds]
    figures: list[PageFigure] = []
    maps: list[PageFigure] = []
    omissions = []
    for options in wanted:
        from_store = options["kind"] in ("zip", "versus")
        try:
            drawn = plot(results if from_store else summary, **options)
        except NoEstimates:
            omissions.append(f"The {options['kind']} plot needs the stored estimates.")
        except InputError as reason:
            if options in own:
                omissions.append(f"The design's {options['kind']} plot is left out: {reason}.")
        else:
            image = base64.b64encode(drawn.rendered(".svg", dpi=170)).decode()
            figure = PageFigure(image, drawn.caption, drawn.get_figwidth())
            (maps if options["kind"] == "failures" else figures).append(figure)
    return figures, maps, omissions


def _anovas(summary: Summary) -> Iterator[Table]:
    if sum(len(levels) > 1 for levels in summary.all_factors.values()) > 1:
        for measure in ("power", "rmse"):
            with suppress(InputError):  # the study lacks the measure, or has too many levels
                yield anova(summary, measure, order=1, **declared.main_estimands(summary, measure))


def _worst_failures(summary: Summary) -> Table | None:
    fits = one_per_fit(summary, with_unread(summary, summary.frame))
    worst = fits[fits.n_failed > 0].nlargest(WORST, "failure_rate")
    if worst.empty:
        return None
    view = View(summary, worst, (), summary.labels)
    names = ["method", *summary.all_factors]
    counts = {"n_failed": "Failed", "n_improper": "Improper", "n_attempted": "Fits"}
    rows: list[list[Cell]] = [
        [*(view.text(name, row[name]) for name in names), *(Number(row[c], 0) for c in counts)]
        for row in worst.to_dict("records")
    ]
    headings = [(text,) for text in [*map(view.heading, names), *counts.values()]]
    return Table("The conditions with the most failures", headings, rows)


def _comparison(summary: Summary) -> dict[str, Any] | None:
    if not summary.design.get("published"):
        return None
    from simstudy.performance.comparison import compare

    try:
        comparison = compare(summary)
    except InputError as reason:
        return {"verdict": f"There is no comparison: {reason}.", "table": None}
    cells = comparison.frame
    view = View(summary, cells, (), summary.labels)
    keys = list(cells.columns[: cells.columns.get_loc("published")])
    largest = cells.loc[cells.z.abs().nlargest(MAX_ROWS).index.sort_values()]
    figures = {"published": "Published", "ours": "This study", "combined_mcse": "Combined SE"}
    rows: list[list[Cell]] = [
        [
            *(view.text(key, cell[key]) for key in keys),
            *(Number(cell[name], 4 if name == "combined_mcse" else 3) for name in figures),
            Number(cell["z"], 2, marks="" if cell["agrees"] else "*"),
        ]
        for cell in largest.to_dict("records")
    ]
    headings = [(text,) for text in [*map(view.heading, keys), *figures.values(), "z"]]
    notes = ["z is the difference, less rounding, in the two studies' combined Monte Carlo SEs."]
    if len(cells) > MAX_ROWS:
        notes += [f"These are the {MAX_ROWS} largest of {len(cells):,}."]
    marks = {} if comparison.agrees else {"*": "More than chance allows."}
    shown = Table("Published figures beside this study's", headings, rows, len(keys), notes, marks)
    return {"verdict": comparison.verdict, "table": shown}


def _command(summary: Summary) -> str:
    """The commands that make this summary from the design as run."""
    name = summary.design.get("name", "study")
    run = ["simstudy", "run", f"{name}.toml"]
    for factor, levels in summary.factors.items():
        if len(levels) < len(summary.design.get("factors", {}).get(factor, ())):
            run += ["--only", f"{factor}={','.join(map(str, levels))}"]
    choices = ["--alpha", str(summary.alpha)] if summary.alpha != 0.05 else []
    choices += ["--reference", summary.reference] if summary.reference is not None else []
    quantiles = set(filter(None, map(probability_of, summary.frame)))
    if added := sorted(quantiles - set(summary.design.get("quantiles") or ())):
        choices += ["--quantiles", ",".join(map(str, added))]
    flags = ("drop_improper", "all_succeeded", "normal_theory")
    choices += [f"--{flag.replace('_', '-')}" for flag in flags if getattr(summary, flag)]
    folder = f"results/{name}"
    summarize = [["simstudy", "summarize", folder, *choices]] if choices else []
    return "\n".join(map(shlex.join, [run, *summarize, ["simstudy", "report", folder]]))
