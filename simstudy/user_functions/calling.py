"""Call users' code so that its exceptions and warnings become results."""

import os
import random
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.random.mtrand import get_bit_generator, set_bit_generator
from xxhash import xxh3_64_hexdigest

from simstudy.user_functions import marker, watching
from simstudy.user_functions.files import traceback_of

_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)
ONE_THREAD = dict.fromkeys(_THREAD_VARIABLES, "1")  # the environment of a worker

_FOR_DEVELOPERS = (DeprecationWarning, PendingDeprecationWarning, ImportWarning, ResourceWarning)
_GLOBAL_STATE = threading.RLock()  # warning filters and global generators are shared by threads
_LONGEST_CONDITION = 300  # characters; escaped, they still fit into the marker


class Attempt(NamedTuple):
    """One call's value or else its traceback, and its warnings."""

    value: Any
    error: str | None = None
    warnings: str | None = None


def subject(
    place: str, values: Mapping[str, Any], limit: float | None = None, is_probe: bool = False
) -> marker.Subject:
    condition = ", ".join(f"{name}={value}" for name, value in values.items())
    key = xxh3_64_hexdigest(ascii(condition).encode())
    shown = condition[:_LONGEST_CONDITION] or "the only condition"
    return marker.Subject(place[:_LONGEST_CONDITION], shown, key, is_probe, limit)


@contextmanager
def calls(about: marker.Subject, folder: Path | None = None) -> Iterator["Caller"]:
    """Surround calls of users' code, to note the files it reads and restore global state."""
    folder = folder or Path.cwd()
    with _GLOBAL_STATE, chdir(folder), watching.watched(about.place):
        numpy_state, python_state = get_bit_generator(), random.getstate()
        marker.announce(about)
        try:
            yield Caller(about, folder)
        finally:
            marker.leave()
            set_bit_generator(numpy_state)
            random.setstate(python_state)


class Caller(NamedTuple):
    subject: marker.Subject
    folder: Path  # in which every call begins

    def attempt(self, work: Callable[[], Any], rng: np.random.Generator, span: range) -> Attempt:
        """`work()`, for the replications in `span`. `np.random` and `random` follow `rng`."""
        if marker.skipped and (error := marker.error_if_skipped(self.subject, span)):
            return Attempt(None, error)
        set_bit_generator(rng.bit_generator)
        random.seed(rng.bit_generator.state["state"]["state"].item(0))
        marker.enter(span.start, span.stop)
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                value, error = work(), None
            except (Exception, SystemExit) as raised:
                value, error = None, traceback_of(raised)
        if watching.thread.moved:
            os.chdir(self.folder)
            watching.thread.moved = False
        return Attempt(value, error, _text(caught) if caught else None)


def _text(caught: list[warnings.WarningMessage]) -> str | None:
    shown = (w for w in caught if not issubclass(w.category, _FOR_DEVELOPERS))
    return "\n".join(dict.fromkeys(f"{w.category.__name__}: {w.message}" for w in shown)) or None
