"""One file of estimates: some replications of one method, in one or more conditions."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from simstudy.core.estimates import TEXTS, Estimates, Status
from simstudy.core.interfaces import Level
from simstudy.store import files
from simstudy.store.plan import FORMAT

ESTIMATES = "estimates"
_FOOTER = b"simstudy"
_SINGLE = ("test_statistic:", "test_df:")  # seven digits are plenty for these
_POOL = pa.system_memory_pool()  # shares freed memory with NumPy, which Arrow's own does not
_QUICK_ZSTD = -1  # finds repeats, and does no entropy coding
_REPETITIVE = (
    "status",
    "failed_resamples",
    "errors",
    "warnings",
    "rows_left_out",
    "level",
    "df:",
    "p_null:",
    "test_df:",
)

Files = dict[str, pa.Buffer]
"""Contents, by their path in the results folder."""

Inputs = dict[str, dict[str, str]]
"""The digests of what results depend on: by place in the design, and then by file or `DRAWS`."""
DRAWS = "<numpy>"
PROBE = "its result in "  # begins the name of what `execution.probes` records and compares


class SegmentEstimates(NamedTuple):
    """One method's estimates for consecutive replications of one condition."""

    method: str
    levels: dict[str, Level]
    fingerprint: str
    replications: range
    estimates: Estimates


class Segment(NamedTuple):
    """Where a segment's estimates are stored."""

    path: Path
    row: int
    fingerprint: str
    replications: range
    flagged: dict[str, int]  # how many have each status other than ok
    inputs: Inputs  # of its whole file


def method_folder(method: str) -> str:
    """Named as Hive does, so that Arrow and DuckDB make a `method` column of it."""
    return f"{ESTIMATES}/method={quote(method, safe='')}"


@lru_cache(maxsize=4096)
def _dtype(column: str) -> str:
    if column in TEXTS:
        return "O"
    if column == "status":
        return "i1"
    return "f4" if column.startswith(_SINGLE) else "f8"


def row_bytes(estimates: Estimates) -> int:
    """About how much room each of these replications takes in a file."""
    sized = [key for key in estimates.columns() if not key.startswith(_REPETITIVE)]
    return 1 + sum(np.dtype(_dtype(key)).itemsize for key in sized)


def encode(results: Iterable[SegmentEstimates], inputs: Inputs | None = None) -> Files:
    """One file for each method and set of columns."""
    alike = defaultdict(list)
    for result in results:
        alike[result.method, result.estimates.form].append(result)
    encoded = {}
    for (method, _), members in alike.items():
        places = "population", f"methods.{method}"
        used = {place: found for place, found in (inputs or {}).items() if place in places}
        content = _file(used, members)
        encoded[f"{method_folder(method)}/{files.name_for(content, '.parquet')}"] = content
    return encoded


def _file(inputs: Inputs, results: Sequence[SegmentEstimates]) -> pa.Buffer:
    columns = Estimates.join([result.estimates for result in results]).columns()
    lengths = [len(result.replications) for result in results]
    arrays = {
        factor: _level_array([result.levels[factor] for result in results], lengths)
        for factor in results[0].levels
    }
    repetitive = [*arrays, *(key for key in columns if key.startswith(_REPETITIVE))]
    arrays["replication"] = _array(_numbers([r.replications for r in results]))
    for key, values in columns.items():
        name = f"{key}:" if key in arrays else key  # a factor may be called `errors`
        with np.errstate(over="ignore"):
            arrays[name] = _array(np.ascontiguousarray(values, _dtype(key)))
    # Columns stay nullable, though slower to write: readers put nulls in those that a file lacks.
    table = pa.Table.from_arrays(list(arrays.values()), list(arrays))
    sink = pa.BufferOutputStream(_POOL)
    # Compressing random doubles saves a tenth of the room and costs more than drawing them.
    with pq.ParquetWriter(
        sink,
        table.schema,
        compression=dict.fromkeys(arrays, "none") | dict.fromkeys(repetitive, "zstd"),
        compression_level=dict.fromkeys(repetitive, _QUICK_ZSTD),
        use_dictionary=[name for name, array in arrays.items() if array.type == pa.string()],
        column_encoding={"replication": "DELTA_BINARY_PACKED"},
        write_statistics=False,
        write_batch_size=8192,
        store_schema=False,
        memory_pool=_POOL,
    ) as writer:
        writer.write_table(table)
        footer = _footer(results, columns) | ({"inputs": inputs} if inputs else {})
        writer.add_key_value_metadata({_FOOTER: json.dumps(footer)})
    return sink.getvalue()


def _numbers(spans: Sequence[range]) -> np.ndarray:
    """The replications' numbers, counted from 1."""
    return np.concatenate([np.arange(span.start + 1, span.stop + 1, dtype="i4") for span in spans])


def _footer(results: Sequence[SegmentEstimates], columns: Iterable[str]) -> dict[str, Any]:
    segments = [
        [r.fingerprint, r.replications.start, r.replications.stop, flagged(r.estimates.status)]
        for r in results
    ]
    return {"format": FORMAT, "columns": list(columns), "segments": segments}


def flagged(status: np.ndarray) -> dict[str, int]:
    """How many replications have each status other than ok."""
    if not np.count_nonzero(status):
        return {}
    return {str(Status(code)): int(n) for code, n in enumerate(np.bincount(status)) if code and n}


def _level_array(levels: list[Level], lengths: list[int]) -> pa.Array:
    if isinstance(levels[0], bool | str):
        return pa.array(levels).take(np.repeat(np.arange(len(levels)), lengths))
    return _array(np.repeat(np.array(levels, float), lengths))


def _array(values: np.ndarray) -> pa.Array:
    if values.dtype == object:  # a message may hold half a surrogate pair, which UTF-8 cannot
        return pa.array([v and v.encode(errors="replace") for v in values], pa.string())
    # `pa.array` would import pandas, which a worker has no other use for.
    buffers = [None, pa.py_buffer(values)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def read_segments(path: Path) -> list[Segment]:
    """What a file holds, from its footer alone. Empty if the footer cannot be read."""
    segments, row = [], 0
    try:
        footer = json.loads(pq.read_metadata(path).metadata[_FOOTER])
        inputs = footer.get("inputs", {})
        for fingerprint, start, stop, counts in footer["segments"]:
            segments.append(Segment(path, row, fingerprint, range(start, stop), counts, inputs))
            row += stop - start
    except (OSError, pa.ArrowException, ValueError, TypeError, KeyError):
        return []
    return segments


def decode(content: bytes) -> dict[str, np.ndarray]:
    """The `Estimates.columns()` of a whole file."""
    reader = pq.ParquetReader(_POOL)
    reader.open(pa.BufferReader(content))
    keys = json.loads(reader.metadata.metadata[_FOOTER])["columns"]
    # They are the last columns. Names would not do, since Arrow reads a dot as nesting.
    count = reader.metadata.num_columns
    table = reader.read_all(range(count - len(keys), count), use_threads=False)
    return {key: _values(column, key) for key, column in zip(keys, table.columns, strict=True)}


def _values(column: pa.ChunkedArray, key: str) -> np.ndarray:
    if _dtype(key) == "O":
        return np.array(column.to_pylist(), object)
    array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return np.frombuffer(array.buffers()[1], _dtype(key), len(array))
