"""Does a study reproduce a published table, within the Monte Carlo error of both?"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from simstudy.core.errors import InputError, located
from simstudy.core.quantiles import probability_of
from simstudy.design.displays import Published
from simstudy.display.displayed import ROWS, Displayed
from simstudy.performance.averages import average
from simstudy.performance.columns import RATES, apart
from simstudy.performance.foreign_columns import key_column
from simstudy.performance.published import cells_of, parsed
from simstudy.performance.rows import with_unread
from simstudy.performance.summary import Summary
from simstudy.readers import read_table
from simstudy.readers.columns import column
from simstudy.readers.options import file_options

FALSE_ALARMS = 0.01
"""The most often that a faithful reproduction is said to differ, over all cells together."""

_WORST_SHOWN = 10


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Displayed):
    """A published table beside a study's own figures.

    `frame` has a row for each cell that was run. `z` is the difference, less what the table's
    `rounding` could explain, in combined Monte Carlo standard errors, and a cell `agrees` if that
    is within `limit`. `not_run` has the table's other cells.
    """

    frame: pd.DataFrame
    not_run: pd.DataFrame
    source: str
    cautions: list[str]

    @property
    def agrees(self) -> bool:
        return bool(self.frame.agrees.all())

    @property
    def verdict(self) -> str:
        cells, differing = len(self.frame), (~self.frame.agrees).sum()
        worst = self.frame.loc[(self.frame.z.abs() / self.frame.limit).idxmax()]
        finding = (
            f"Differs from {self.source}. Cells that differ: {differing:,} of {cells:,}."
            if differing
            else f"Agrees with {self.source} within Monte Carlo error. Cells compared: {cells:,}."
        )
        evidence = (
            f"The worst is {abs(worst.z):.2f} combined Monte Carlo SEs off, "
            f"and chance allows {worst.limit:.2f} for that many."
        )
        return " ".join([finding, evidence, *self.cautions])

    def _parts(self) -> list[str | pd.DataFrame]:
        cells = self.frame.drop(columns=["difference", "limit"]).round({"z": 2})
        if len(cells) <= ROWS:
            return [cells, self.verdict]
        worst = (self.frame.z.abs() / self.frame.limit).nlargest(_WORST_SHOWN).index
        return [f"The {_WORST_SHOWN} worst cells:", cells.loc[worst], self.verdict]

    def _number(self, value: float) -> str:
        return f"{value:.4g}"


def compare(
    summary: Summary | str | Path,
    table: str | Path | pd.DataFrame | None = None,
    replications: int | None = None,
    **described: Any,
) -> Comparison:
    """Compare a summary or results folder with a table, by default the design's `[published]`.

    Args:
        table: A CSV file or data frame. Its keys are factors, `method`, `estimand` and `true`;
            a factor that it leaves out is averaged over. Its other columns are named for measures,
            or for methods or estimands.
        replications: How many the table's study had in each condition.
        **described: `measure`, what columns named for methods or estimands hold; `decimals`;
            `percent`, if rates are out of 100; and `source`, what to call the table. Also
            the file's `sheet`, `na`, `names`, `skip` and `encoding`.
    """
    summary = Summary.read(summary)
    reading = file_options(described)
    if reading and table is None:
        raise InputError(f"'{next(iter(reading))}' describes a file, but none is given")
    given = {"replications": replications, **described}
    given = {key: value for key, value in given.items() if value is not None}
    if table is None and not summary.design.get("published"):
        raise InputError("the design has no [published] table; give a file and its replications")
    if table is None:
        with located("published"):
            published = Published(**summary.design["published"] | given)
            return _compared(summary, parsed(published), published)
    figures = read_table(table, **reading)
    with located("the table" if isinstance(table, pd.DataFrame) else table):
        return _compared(summary, _interpreted(figures, summary), Published(**given))


def _interpreted(table: pd.DataFrame, summary: Summary) -> pd.DataFrame:
    """The table with its keys as labels and its figures as numbers, and without its remarks."""
    keys = [*summary.all_factors, "method", "estimand"]
    known = {str(level).lower() for key in keys for level in summary.frame[key].unique()}
    columns = {}
    for name in table.columns:
        if name.lower().replace(" ", "_") in map(str.lower, keys):
            columns[name] = key_column(table, name, one_spelling=False).astype(object)
        elif not _holds_remarks(figures := column(table, name), known):
            columns[name] = figures
    return pd.DataFrame(columns, table.index)


def _holds_remarks(cells: pd.Series, levels: set[str]) -> bool:
    """Whether no cell is a figure, or a level that would make this a misspelt key."""
    texts = cells.dropna().astype(str).str.strip().str.lower()
    return not (texts.str.match(r"\W*\d|#").any() or texts.isin(levels).any())


def _compared(summary: Summary, table: pd.DataFrame, published: Published) -> Comparison:
    keys, cells = cells_of(table, published, summary)
    ours = [_ours(summary, part, str(name)) for name, part in keys.groupby(cells["measure"])]
    cells = cells.join(pd.concat(ours))
    run = cells["ours"].notna() & cells["mcse"].notna()
    not_run = _beside(keys, cells.loc[~run, ["measure", "published"]])
    if not run.any():
        raise InputError(f"none of its cells has been run; the first is {_first(not_run)}")
    frame = _beside(keys, _judged(cells[run], published.replications))
    return Comparison(frame, not_run, published.source, _cautions(summary, keys.columns, not_run))


def _beside(keys: pd.DataFrame, cells: pd.DataFrame) -> pd.DataFrame:
    keys = keys.rename(columns=lambda name: apart(name, cells))
    return keys.join(cells, how="right").reset_index(drop=True).infer_objects()


def _ours(summary: Summary, keys: pd.DataFrame, measure: str) -> pd.DataFrame:
    """For each cell: our figure, its standard error, and its replications and the rows averaged."""
    numbers = {key: n for n, key in enumerate(dict.fromkeys(_tuples(keys)))}
    frame = with_unread(summary, summary.frame)
    cell = [numbers.get(key, -1) for key in _tuples(frame[keys.columns])]
    rows = frame.assign(_cell=cell).query("_cell >= 0")
    for name in ("method", "estimand"):
        if (rows.groupby("_cell")[name].nunique() > 1).any():
            found = ", ".join(rows[name].unique())
            raise InputError(f"add a column '{name}' to say which each row is about ({found})")
    # A mean over fewer conditions than the table's would be another quantity.
    rows = rows[rows[measure].notna().groupby(rows["_cell"]).transform("all").astype(bool)]
    names = {measure: "ours", f"{measure}_mcse": "mcse", RATES.get(measure, "n_used"): "n"}
    means = average(summary, ["_cell"], [measure], rows).set_index("_cell").rename(columns=names)
    wanted = [numbers[key] for key in _tuples(keys)]
    means["n_rows"] = rows.groupby("_cell").size()
    return means[[*names.values(), "n_rows"]].reindex(wanted).set_axis(keys.index)


def _tuples(keys: pd.DataFrame) -> list[tuple[Any, ...]]:
    return list(map(tuple, keys.to_numpy(object)))


def _judged(cells: pd.DataFrame, replications: int) -> pd.DataFrame:
    mcse, n, their_n = cells.pop("mcse"), cells.pop("n"), replications * cells.pop("n_rows")
    is_rate = cells.pop("is_rate").astype(bool)
    variance = (mcse**2 * (1 + n / their_n)).mask(
        is_rate, _variance_of_rates(cells["ours"], mcse, n, cells["published"], their_n)
    )
    difference = cells["ours"] - cells["published"]
    unexplained = (difference.abs() - cells["rounding"]).clip(lower=0) * np.sign(difference)
    z = (unexplained / np.sqrt(variance)).where(unexplained != 0, 0.0)
    # A quantile's standard error is a sum of about 4 √(n p (1 - p)) gaps between order statistics,
    # and each is exponential, which is a chi-square on 2 degrees of freedom.
    p = cells["measure"].map(probability_of).astype(float)
    df = (8 * np.sqrt(n * p * (1 - p))).fillna(n - 1)
    # Bonferroni's bound holds however the cells depend on each other.
    limit = -stdtrit(df.mask(is_rate, 1e9), FALSE_ALARMS / 2 / len(cells))
    return cells.assign(
        difference=difference,
        combined_mcse=np.sqrt(variance),
        z=z,
        limit=limit,
        agrees=z.abs() <= limit,
    )


def _variance_of_rates(ours: Any, mcse: Any, n: Any, theirs: Any, their_n: Any) -> Any:
    """That of their difference: the larger of the pooled and the separate binomial variance.

    Either alone raises false alarms near 0 and 1. Both are scaled as our own variance is to a
    binomial's, which differs where the rate is a mean over conditions.
    """
    pooled = (n * ours + their_n * theirs) / (n + their_n)
    together = pooled * (1 - pooled) * (1 / n + 1 / their_n)
    own = ours * (1 - ours) / n
    scale = (mcse**2 / own).where((own > 0) & (mcse > 0), 1.0)
    return scale * np.maximum(together, own + theirs * (1 - theirs) / their_n)


def _cautions(summary: Summary, keys: pd.Index, not_run: pd.DataFrame) -> list[str]:
    cautions = []
    if len(not_run):
        cautions += [f"Cells not run: {len(not_run):,}, such as {_first(not_run)}."]
    designed = summary.design.get("factors", {})
    cautions += [
        f"The table averages over {name}, and the run has only some of its levels."
        for name, levels in summary.factors.items()
        if name not in keys and len(levels) < len(designed.get(name, ()))
    ]
    return cautions


def _first(cells: pd.DataFrame) -> str:
    return ", ".join(f"{name}={value}" for name, value in cells.iloc[0].items())
