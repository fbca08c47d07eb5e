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
_ROUNDING = 1e-6  # iterative fits differ between processors by more than their last digit


@dataclass(frozen=True, repr=False, eq=False)
class Summary(SummaryData, Displayed):
    """Measures with Monte Carlo standard errors.

    `frame` has a row for each condition, method and estimand or model test, and `factors` has
    each factor's levels in the design's order. For estimates made by another program, `design`
    holds only a name. The choices that were made at summary time are those of `summarize`.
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
        return cls(table.to_pandas(), **{k: stored[k] for k in _described() if k in stored})

    def write(self, path: str | Path) -> None:
        """Save as one Parquet file, all at once or not at all.

        A file that differs only in its provenance and by rounding is left as it is.
        """
        with suppress(InputError):  # there is no summary there, or a damaged one
            if Path(path).is_file() and self._agrees_with(Summary.read(path)):
                return
        table = pa.Table.from_pandas(self.frame, preserve_index=False, nthreads=1)
        described = json.dumps({key: getattr(self, key) for key in _described()})
        with files.writing(Path(path)) as file:
            pq.write_table(
                table.replace_schema_metadata({_KEY: described}),
                file,
                row_group_size=30_000,
                compression="zstd",
                use_dictionary=[*self.factors, "method", "estimand", "kind"],
                write_page_checksum=True,
            )

    def _agrees_with(self, other: "Summary") -> bool:
        keys = [key for key in _described() if key != "provenance"]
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


def _described() -> list[str]:
    return [item.name for item in fields(Summary) if item.name != "frame"]
