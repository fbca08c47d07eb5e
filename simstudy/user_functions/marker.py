"""Which call of a user's function a process is in, kept where another process can read it.

That process can then name a call that hangs or crashes, and skip it when the work is redone.
"""

import json
import math
import struct
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

SIZE = 8192
TIME_LIMIT = "TimeoutError: stopped at the time limit"
CRASH = "The function crashed its process, or ran out of memory"
_TURN = struct.Struct("dqq")  # when the call began (0 after it), and its replications


class Subject(NamedTuple):
    """What a series of calls is for."""

    place: str
    condition: str  # as it is shown
    key: str  # a digest of all of it
    is_probe: bool  # a draw that shows what the data are like, and is no replication
    time_limit: float | None


class Turn(NamedTuple):
    """One call."""

    subject: Subject
    replications: range

    def __str__(self) -> str:
        first, last = self.replications.start + 1, self.replications.stop
        which = f"replication {last}" if first == last else f"replications {first} to {last}"
        place, condition, _, is_probe, _ = self.subject
        return f"{place} on a trial data set" if is_probe else f"{place} on {which} at {condition}"


buffer: Any = bytearray(SIZE)
skipped: Mapping[Turn, str] = {}  # calls that are not made again, with the error to record
seconds_skipped = 0.0  # the time limits of the skipped calls, added up


def announce(subject: Subject) -> None:
    text = json.dumps(subject).encode()
    buffer[_TURN.size : SIZE] = text.ljust(SIZE - _TURN.size)


def enter(start: int, stop: int) -> None:
    _TURN.pack_into(buffer, 0, time.monotonic(), start, stop)


def leave() -> None:
    _TURN.pack_into(buffer, 0, 0, 0, 0)


def error_if_skipped(subject: Subject, replications: range) -> str | None:
    """The error for a call that is to be skipped. A batch is skipped if any part of it is."""
    global seconds_skipped
    for (other, span), error in skipped.items():
        overlaps = max(span.start, replications.start) < min(span.stop, replications.stop)
        if other == subject and (span == replications or (overlaps and len(replications) > 1)):
            seconds_skipped += subject.time_limit or 0
            return error
    return None


def read(shared: Any) -> tuple[Turn | None, float]:
    """The call under way in the process that writes to `shared`, and its seconds so far."""
    content = bytes(shared)
    began, start, stop = _TURN.unpack_from(content)
    if not began or content != bytes(shared):  # between calls, or read while being written
        return None, math.nan
    subject = Subject(*json.loads(content[_TURN.size :]))
    return Turn(subject, range(start, stop)), time.monotonic() - began
