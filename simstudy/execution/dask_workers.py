"""Run tasks on a Dask cluster, whose workers need not see the results folder."""

import multiprocessing
import warnings
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from typing import Any
from weakref import WeakSet

from simstudy.core.errors import InputError
from simstudy.design.design import Design
from simstudy.execution.pickled_design import PickledDesign
from simstudy.execution.workers import Processes, Workers, has_time_limit

try:
    from distributed import Client, KilledWorker
    from distributed.comm import resolve_address
except ImportError:
    raise InputError("a scheduler needs Dask: pip install 'simstudy[dask]'") from None

_MOST_CALLS = 4000


class DaskWorkers(Workers):
    """The workers behind a scheduler's address, a cluster object or a Client."""

    sees_folder = False
    shares_workers = True
    death = (KilledWorker,)

    def __init__(self, design: Design, scheduler: Any) -> None:
        super().__init__(design)
        self._closing = ExitStack()
        self._client = scheduler if isinstance(scheduler, Client) else self._connect(scheduler)
        self._calls: WeakSet[Any] = WeakSet()
        self._waiters = ThreadPoolExecutor(_MOST_CALLS)
        self._threads()  # so that a wait for the first worker is explained

    def _connect(self, scheduler: Any) -> Client:
        try:
            if isinstance(scheduler, str):  # a Client that fails here takes long to give up
                resolve_address(scheduler)
            return self._closing.enter_context(Client(scheduler, set_as_default=False, timeout=10))
        except (OSError, ValueError, TypeError) as error:
            raise InputError(f"scheduler: cannot reach Dask at {scheduler}: {error}") from None

    def _threads(self) -> dict[str, int]:
        if not (threads := self._client.nthreads()):
            warnings.warn("the Dask cluster has no workers at present; waiting", stacklevel=1)
        return threads

    @property
    def slots(self) -> int:  # type: ignore[override]
        """More than the cluster can run, so that none of it idles and an adaptive one grows."""
        threads = self._threads()
        at_once = len(threads) if self.own_code else sum(threads.values())
        return min(1 + 2 * at_once, _MOST_CALLS)

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        caller = _call_in_a_process if has_time_limit(self.design) else PickledDesign.call
        # Dask would search the arguments for its own futures, and rebuild our named tuples.
        call = self._client.submit(partial(caller, self.pickled, function, *arguments), pure=False)
        self._calls.add(call)
        # Dask's own executor waits for ever if a result is lost and then fails to be redone.
        return self._waiters.submit(call.result)

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        with self._closing:
            self._client.cancel(list(self._calls))
            self._waiters.shutdown(wait=False)


def _call_in_a_process(
    pickled: PickledDesign, function: Callable[..., Any], *arguments: Any
) -> Any:
    """Make a call on a Dask worker in a process of its own, which can be stopped."""
    # A daemon may not start processes. Ours ends when its parent does.
    multiprocessing.current_process().daemon = False
    with Processes(pickled.load(), 1) as workers:
        return workers.submit(function, *arguments).result()
