"""Sharing one GPU between the processes that prepare models and the one that times its own."""

import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class Card:
    def __init__(self, folder: Path) -> None:
        self.folder, self.held = folder, False

    @contextmanager
    def _lock(self, name: str, kind: int) -> Iterator[None]:
        with open(self.folder / name, "w") as file:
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

    @contextmanager
    def turn(self) -> Iterator[None]:
        """For a long measurement. Short ones that have been waiting go first."""
        with self._lock("turn.lock", fcntl.LOCK_EX):
            time.sleep(0.2)
            with self.alone():
                yield
