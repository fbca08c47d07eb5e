"""Name the calls of users' functions that take long."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from simstudy.user_functions import marker

LONG_SECONDS = 30.0


class Hangs:
    """A function that is merely slow is named once: after that it must take four times as long."""

    def __init__(self) -> None:
        self._named: dict[str, float] = {}  # the seconds at which each place was last named

    def notice(self, turn: marker.Turn | None, seconds: float) -> None:
        if turn and seconds > max(LONG_SECONDS, 4 * self._named.get(turn.subject.place, 0)):
            self._named[turn.subject.place] = seconds
            advice = " If it hangs, `time_limit = SECONDS` in its table makes that a failure."
            message = f"Warning: {turn} has been running for {seconds:.0f} seconds."
            # A real warning could be caught as one of the function's own, and stored.
            print(message + ("" if turn.subject.time_limit else advice), file=sys.stderr)

    @contextmanager
    def noticed_here(self) -> Iterator[None]:
        """Keep watch from a thread, where no other process does."""
        over = threading.Event()

        def watch() -> None:
            while not over.wait(LONG_SECONDS / 10):
                self.notice(*marker.read(marker.buffer))

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            over.set()
