"""A study's measures, and the file that keeps them with everything needed to show them."""

import json
from contextlib import suppress
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from simstudy.core.errors import InputError
from simstudy.display.displayed import Displayed, Part
from simstudy.performance.summary_data import SummaryData
from simstudy.store import files

FILE_NAME = files.SUMMARY
_KEY = b"simstudy.summary"
_DESCRIBED = [item.name for item in fields(SummaryData) if item.name != "frame"]
_ROUNDING = 1e-6  # iterative fits differ between processors by more than their last digit


@dataclass(frozen=True, repr=False, eq=False)
class Summary(SummaryData, Displayed):
    """Measures with Monte Carlo standard errors.

    `frame` has a row for each condition, method and estimand or model test, and `factors` has
    each factor's levels in the design's order; `analysis_factors` likewise. For estimates made by
    another program, `design` holds only a name. The other fields are the choices of `summarize`.
    """

    @classmethod
    def read(cls, source: "Summary | str | Path") -> "Summary":
        """The summary in a results folder, or in a file that `write` made."""
        if isinstance(source, Summary):
            return source
        path = Path(source).expanduser()
        if not path.exists():
            raise InputError(f"{source}: no such file or folder")
        path = path / FILE_NAME if path.is_dir() else path
        if not path.exists():
            raise InputError(f"{source}: there is no summary yet; `simstudy summarize` makes one")
        try:
            table = pq.ParquetFile(path, page_checksum_verification=True).read()
            stored = json.loads(table.schema.metadata[_KEY])
        except (pa.ArrowException, OSError, KeyError, TypeError, ValueError):
            raise InputError(
                f"{path}: this is damaged or is no summary; `simstudy summarize` makes one"
            ) from None
        return cls(table.to_pandas(), **{k: stored[k] for k in _DESCRIBED if k in stored})

    def write(self, path: str | Path) -> None:
        """Save as one Parquet file, all at once or not at all.

        A file that differs only in its provenance and by rounding is left as it is.
        """
        with suppress(InputError):  # there is no summary there, or a damaged one
            if Path(path).is_file() and self._agrees_with(Summary.read(path)):
                return
        table = pa.Table.from_pandas(self.frame, preserve_index=False, nthreads=1)
        described = json.dumps({key: getattr(self, key) for key in _DESCRIBED})
        with files.writing(Path(path)) as file:
            pq.write_table(
                table.replace_schema_metadata({_KEY: described}),
                file,
                row_group_size=30_000,
                compression="zstd",
                use_dictionary=[*self.all_factors, "method", "estimand", "kind"],
                write_page_checksum=True,
            )

    def _agrees_with(self, other: "Summary") -> bool:
        keys = [key for key in _DESCRIBED if key != "provenance"]
        ours, theirs = (json.dumps([getattr(one, key) for key in keys]) for one in (self, other))
        return ours == theirs and _same_to_rounding(self.frame, other.frame)

    def _parts(self) -> list[Part]:
        from simstudy.performance.headline import headline  # reading a summary needs none of it

        return headline(self)


def _same_to_rounding(ours: pd.DataFrame, theirs: pd.DataFrame) -> bool:
    """A measure and its standard error may differ by a millionth of their size; nothing else."""
    if ours.shape != theirs.shape or not ours.columns.equals(theirs.columns):
        return False
    for name in ours:
        measure = name.removesuffix("_mcse")
        if f"{measure}_mcse" in ours:
            size = np.abs(ours[measure].to_numpy()) + ours[f"{measure}_mcse"].fillna(0).to_numpy()
            tolerance = np.nan_to_num(_ROUNDING * size, posinf=0)
            same = np.allclose(ours[name], theirs[name], 0, tolerance, equal_nan=True)
        else:
            same = ours[name].astype(object).equals(theirs[name].astype(object))
        if not same:
            return False
    return True


def renew(summary: Summary, folder: Path) -> None:
    """Write the summary of `folder`'s estimates. An earlier one that held more is moved aside."""
    from simstudy.store.folder import keep_summary  # slow to import, and reading needs none

    path = folder / FILE_NAME
    if path.exists():
        try:
            earlier = Summary.read(path)
        except InputError:  # it may be the user's own file, or a later release's
            keep_summary(folder)
        else:
            if summary._agrees_with(earlier):
                return
            if not _supersedes(summary, earlier, folder):
                keep_summary(folder)
    summary.write(path)


def _supersedes(new: Summary, old: Summary, folder: Path) -> bool:
    """Whether the estimates behind `old` are all among those behind `new`."""
    from simstudy.store.folder import has_made

    if old.all_factors.keys() != new.all_factors.keys():
        return False
    keys = [*new.all_factors, "method", "estimand", "kind"]
    rows = old.frame[old.frame.n_used > 0]  # the rest hold no measure
    ours, theirs = (f.astype(dict.fromkeys(keys, object)) for f in (new.frame, rows))
    both = theirs[[*keys, "n_attempted", "n_used", "mean"]].merge(
        ours[[*keys, "n_attempted", "n_used", "mean"]],
        how="left",
        on=keys,
        suffixes=("_old", ""),
    )
    if not (both.n_attempted >= both.n_attempted_old).all():
        return False
    same = (both.n_attempted == both.n_attempted_old) & (both.n_used == both.n_used_old)
    agree = np.allclose(both["mean"][same], both.mean_old[same], 1e-6, 1e-9, equal_nan=True)
    # More replications hide a change, so they count only if `old` came from these estimates.
    return agree and bool(same.all() or has_made(folder, old.provenance.get("date")))
