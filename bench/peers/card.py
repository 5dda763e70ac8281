"""Sharing one GPU between the processes that prepare models and the one that times its own."""

import fcntl
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path


class Card:
    """Its locks are the same for all of a user's benchmarks, so that they may run side by side."""

    def __init__(self) -> None:
        self.held = False
        self.turn: ExitStack | None = None
        self.seconds_waited = 0.0

    @contextmanager
    def _lock(self, name: str, kind: int) -> Iterator[None]:
        with open(Path(tempfile.gettempdir()) / f"reel-{os.getuid()}-{name}", "a") as file:
            fcntl.flock(file, kind)
            yield

    @contextmanager
    def shared(self) -> Iterator[None]:
        """For work that measures nothing."""
        with self._lock("card.lock", fcntl.LOCK_SH):
            yield

    @contextmanager
    def alone(self) -> Iterator[None]:
        """For a short measurement. It may be nested."""
        if self.held:
            yield
            return
        with self._lock("card.lock", fcntl.LOCK_EX):
            self.held = True
            try:
                yield
            finally:
                self.held = False

    def take_turn(self, first: Callable[[], object] = lambda: None) -> None:
        """For a long measurement, which begins with `first`. Short ones that wait go before it.

        It does nothing during a turn, which lasts until `end_turn` or the end of the process.
        """
        if self.turn:
            return
        began, self.turn = time.perf_counter(), ExitStack()
        self.turn.enter_context(self._lock("turn.lock", fcntl.LOCK_EX))
        time.sleep(0.2)
        self.turn.enter_context(self.alone())
        first()
        self.seconds_waited = time.perf_counter() - began

    def end_turn(self) -> None:
        if self.turn:
            self.turn.close()
        self.turn = None
