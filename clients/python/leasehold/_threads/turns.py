"""A limit on calls in flight."""

import threading
from collections import deque


class Turns:
    """Serves in the order of arrival. With `threading.Semaphore`, busy threads starve the rest."""

    def __init__(self, limit: int) -> None:
        self._lock = threading.Lock()
        self._free = limit
        self._waiting: deque[threading.Event] = deque()

    def acquire(self, timeout: float) -> bool:
        with self._lock:
            if self._free:
                self._free -= 1
                return True
            self._waiting.append(turn := threading.Event())
        turn.wait(timeout)
        with self._lock:
            if not turn.is_set():
                self._waiting.remove(turn)
            return turn.is_set()

    def release(self) -> None:
        with self._lock:
            if self._waiting:
                self._waiting.popleft().set()
            else:
                self._free += 1
