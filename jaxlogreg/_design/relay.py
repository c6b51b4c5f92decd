"""Reading in the caller's thread while a second thread computes.

This way round, a source may hold objects that belong to its thread, as a database connection does, and its
errors and Ctrl-C arrive in ordinary Python rather than inside a compiled loop.
"""

import collections
import contextlib
import contextvars
import queue
import threading
from collections.abc import Callable, Generator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

_READ_AHEAD = 2


class Stopped(Exception):
    """Ends the computing thread, once the reading thread has an error of its own to raise."""


class Relay:
    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue = queue.SimpleQueue()
        self._stop: Future = Future()
        self._reader = threading.current_thread()
        # Closed once the computing has ended.
        self.scope = contextlib.ExitStack()

    def run[T](self, compute: Callable[[], T]) -> T:
        """Call `compute` in a second thread, and do in this one whatever it submits."""
        with self.scope, ThreadPoolExecutor(1, "jaxlogreg-stream") as pool:
            try:
                outcome = pool.submit(contextvars.copy_context().run, compute)
                outcome.add_done_callback(lambda _: self._jobs.put(None))
                for future, function, arguments in iter(self._jobs.get, None):
                    future.set_result(function(*arguments))
            finally:
                self._stop.set_result(None)
        return outcome.result()

    def call[T](self, function: Callable[..., T], *arguments: Any) -> T:
        return self._result(self._submit(function, *arguments))

    def iterate[T](self, items: Generator[T]) -> Generator[T]:
        """The same items, made a little ahead by the reading thread. None of them may be None."""
        if threading.current_thread() is self._reader:
            yield from items
            return
        ahead = collections.deque(self._submit(next, items, None) for _ in range(_READ_AHEAD))
        try:
            while (item := self._result(ahead.popleft())) is not None:
                ahead.append(self._submit(next, items, None))
                yield item
        finally:
            self._submit(items.close)

    def _submit(self, function: Callable, *arguments: Any) -> Future:
        future: Future = Future()
        self._jobs.put((future, function, arguments))
        return future

    def _result(self, future: Future) -> Any:
        wait([future, self._stop], return_when=FIRST_COMPLETED)
        if self._stop.done():
            raise Stopped
        return future.result()
