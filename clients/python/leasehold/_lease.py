"""One holding of one key, and the deadline that this process keeps for it."""

import math
import sys
import threading
import time
from collections.abc import Mapping
from typing import Any

from ._http import NotHolder, Sidecar, Unavailable

# Timers do not count the time for which the machine sleeps, so none is set for longer than this.
LONGEST_PAUSE = 0.25
LONGEST_ERROR = 1000
RELEASE_TIMEOUT = 1.0
RAN_OUT = "the sidecar did not extend the lease in time"
RELEASED = "it was released"


def now() -> float:
    """A clock that runs on while the machine sleeps."""
    if sys.platform == "linux":
        return time.clock_gettime(time.CLOCK_BOOTTIME)
    if sys.platform == "darwin":
        return time.clock_gettime(time.CLOCK_MONOTONIC)
    return time.monotonic()


def error_text(error: str) -> str:
    """As the sidecar takes it."""
    return error[:LONGEST_ERROR].encode(errors="replace").decode()


class Lease:
    """While `held` is true here, it is true in no other process. Any thread may use it.

    A process can be paused just after it looks. To protect a resource against that too, send it
    the `token` and have it refuse lower ones.
    """

    def __init__(
        self, sidecar: Sidecar, app: str, grant: Mapping[str, Any], deadline: float
    ) -> None:
        self.app = app
        self.key: str = grant["key"]
        self.token: int = grant["token"]
        self.labels: Mapping[str, str] = grant["labels"]
        self.last_checkpoint: str | None = grant["checkpoint"]
        """Where to resume. It follows `checkpoint()`, and not those of your own transactions."""
        self.prepared: Any = None
        """What `prepare` returned for this lease. It is None on a cold start."""
        self._sidecar = sidecar
        self._path = f"/v1/holdings/{grant['holding']}"
        # The clock is read under this lock, so no extension can follow a reading past the deadline.
        self._lock = threading.Lock()
        self._deadline = deadline
        self._limit = math.inf
        self._loss: str | None = None
        self._stop = threading.Event()
        self._checkpointing = threading.Lock()
        self._released = self._settled = False
        self._error = ""

    def __repr__(self) -> str:
        return f"Lease(key={self.key!r}, token={self.token}, held={self.held})"

    @property
    def loss(self) -> str | None:
        """Why the lease is no longer held, if it is not. Once set, it stays."""
        with self._lock:
            return self._loss_by_now()

    @property
    def held(self) -> bool:
        """By this process's own clock. It makes no request."""
        return self.loss is None

    @property
    def stop_requested(self) -> bool:
        """Whether it is time to stop, because the lease is wanted elsewhere or is lost."""
        return self._stop.is_set() or not self.held

    def wait(self, seconds: float = math.inf) -> bool:
        """Sleeps that long, or until it is time to stop. Returns `stop_requested`."""
        until = now() + seconds
        while not self.stop_requested and now() < until:
            self._stop.wait(min(min(until, self._deadline) - now(), LONGEST_PAUSE))
        return self.stop_requested

    def checkpoint(self, value: str) -> None:
        """Stores how far the work has come. Every later holder starts from here or further on."""
        with self._checkpointing:
            self._ask("checkpoint", value)
            self.last_checkpoint = value

    def record_load(self, amount: float) -> None:
        """Counts work done since the last call, in any unit that the whole fleet shares."""
        self._ask("load", str(amount))

    def report_backlog(self, waiting: int) -> None:
        """Says how much work is waiting, so that operators can see a stall."""
        self._ask("backlog", str(waiting))

    def set_metric(self, name: str, value: float) -> None:
        """Gives policies a measurement of this lease, such as the memory that it takes."""
        self._ask("metric", f"{name}={value}")

    def finish(self) -> None:
        """Marks the work as done for good. The lease must still be released."""
        self._ask("finish")
        self._stop.set()

    def give_back(self) -> None:
        """Asks for another worker to have the lease. It is held until it is released."""
        self._ask("give-back")
        self._stop.set()

    def release(self, error: str = "") -> None:
        """Says that all work on it has stopped. With an error, it runs again after a backoff.

        It never fails: if the sidecar does not answer, the session's next poll repeats it.
        """
        if not self._released:
            self._error = error_text(error)
            self._lose(RELEASED)
            self._released = True
            self._send_release()

    def _send_release(self) -> bool:
        """False if one is due, and the sidecar does not answer."""
        if self._released and not self._settled:
            try:
                self._sidecar._call("POST", f"{self._path}/release", self._error, RELEASE_TIMEOUT)
            except Unavailable:
                return False
            self._settled = True
        return True

    def _ask(self, action: str, body: str = "") -> None:
        self._require_held()
        try:
            time_left = max(self._deadline - now(), 0.001)
            self._sidecar._call("POST", f"{self._path}/{action}", body, time_left)
        except NotHolder as error:
            self._lose(str(error))
            raise
        except Unavailable:
            self._require_held()
            raise

    def _require_held(self) -> None:
        if loss := self.loss:
            raise NotHolder(f"no longer the holder of {self.key!r}: {loss}")

    def _loss_by_now(self) -> str | None:
        if self._loss is None and now() >= self._deadline:
            self._loss = RAN_OUT
        return self._loss

    def _extend(self, deadline: float) -> None:
        with self._lock:
            if self._loss_by_now() is None:
                self._deadline = min(max(self._deadline, deadline), self._limit)

    def _stop_by(self, limit: float) -> None:
        with self._lock:
            self._limit = limit
            self._deadline = min(self._deadline, limit)
        self._stop.set()

    def _lose(self, reason: str) -> None:
        with self._lock:
            self._loss = self._loss_by_now() or reason
        self._stop.set()
