"""Send a design to workers, and call functions of it there."""

import pickle
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import lru_cache
from importlib.metadata import version
from typing import Any, NamedTuple

from simstudy.core.errors import InputError
from simstudy.design.design import Design
from simstudy.execution.worker_process import SlowCalls
from simstudy.store import provenance
from simstudy.user_functions import marker, scratch, watching
from simstudy.user_functions.fingerprint import with_users_code

# Dask's workers may have threads, and users' code need not be safe to load or run in them.
_ONE_THREAD = threading.RLock()
_SLOW_CALLS = SlowCalls()


def has_own_code(design: Design) -> bool:
    """Whether the user wrote the population or a method, which might then do anything."""
    return bool(design.own_places)


class PickledDesign(NamedTuple):
    """A design on its way to workers."""

    content: bytes
    own_code: bool
    software: tuple[str, str]
    token: str  # of the run, for workers that outlive it

    @classmethod
    def of(cls, design: Design) -> "PickledDesign":
        content = with_users_code(design, [type(part) for part in design.parts.values()])
        return cls(content, has_own_code(design), _software(), uuid.uuid4().hex)

    def load(self) -> Design:
        if self.own_code:
            watching.begin(self.token)
        return _unpickled(self)

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call `function` with the design and `arguments`."""
        with guarded(self.own_code):
            return function(self.load(), *arguments)


@lru_cache(maxsize=4)
def _unpickled(pickled: PickledDesign) -> Design:
    if pickled.software != _software():
        raise InputError(
            "a worker has another version of simstudy, or a NumPy that draws other random "
            "numbers; install the same versions everywhere"
        )
    return pickle.loads(pickled.content)


def _software() -> tuple[str, str]:
    return version("simstudy"), provenance.random_numbers()


@contextmanager
def guarded(own_code: bool) -> Iterator[None]:
    """Run users' code in one thread at a time, warn of its slow calls, and claim its files."""
    if not own_code:
        yield
        return
    parent_is_watching = not isinstance(marker.buffer, bytearray)
    watched = nullcontext() if parent_is_watching else _SLOW_CALLS.watched_here()
    with _ONE_THREAD, watched, scratch.claiming():
        yield
