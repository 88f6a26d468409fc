"""Threads that run calls side by side, as many of them as the system allows.

`concurrent.futures.ThreadPoolExecutor` starts a thread inside `submit`, after it has queued the
call. When the system refuses that thread, `submit` raises and the call's future is lost.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from contextvars import copy_context
from queue import Empty, SimpleQueue
from typing import Generic, Self, TypeVar

from .._core.runtime import CANCELLED

# On some platforms a blocked thread misses Ctrl-C, so `collect` wakes up this often.
_WAKE_SECONDS = 0.1

Result = TypeVar("Result")


class ThreadPool(Generic[Result]):
    """A context manager for up to `wanted` threads. Its length is the number that started."""

    def __init__(self, wanted: int) -> None:
        self._wanted, self._n_pending = wanted, 0
        self._threads: list[threading.Thread] = []
        self._calls: SimpleQueue[Callable[[], Result] | None] = SimpleQueue()
        self._outcomes: SimpleQueue[Result | BaseException] = SimpleQueue()

    def __len__(self) -> int:
        return len(self._threads)

    def __enter__(self) -> Self:
        try:
            with suppress(RuntimeError, MemoryError):  # raised if the system refuses a thread
                while len(self) < self._wanted:
                    arguments = self._serve, CANCELLED.event
                    thread = threading.Thread(target=copy_context().run, args=arguments)
                    thread.start()
                    self._threads.append(thread)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        """Let the threads end. It is up to the caller to cancel calls that are still pending."""
        for _ in range(self._wanted):
            self._calls.put(None)
        if not self._n_pending:
            for thread in self._threads:
                thread.join()

    def _serve(self, cancelled: threading.Event | None) -> None:
        CANCELLED.event = cancelled  # whatever cancels the pool's owner cancels its threads too
        while call := self._calls.get():
            try:
                self._outcomes.put(call())
            except BaseException as error:
                self._outcomes.put(error)

    def submit(self, call: Callable[[], Result]) -> None:
        self._n_pending += 1
        self._calls.put(call)

    def collect(self, most_pending: int) -> Iterator[Result]:
        """Yield results until at most `most_pending` calls remain. Raises what a call raised."""
        while self._n_pending > most_pending:
            try:
                outcome = self._outcomes.get(timeout=_WAKE_SECONDS)
            except Empty:
                continue
            self._n_pending -= 1
            if isinstance(outcome, BaseException):
                raise outcome
            yield outcome
