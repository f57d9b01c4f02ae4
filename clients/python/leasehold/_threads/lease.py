"""A lease whose calls block."""

import math
import threading
from collections.abc import Callable, Mapping

from .._core.lease import BaseLease, Grant
from .._core.wire import Request
from .http import Http


class Lease(BaseLease):
    """While `held` is true here, it is true in no other process. Any thread may use it.

    A process can be paused just after it looks. To protect a resource against that too, send it
    the `token` and have it refuse lower ones.
    """

    def __init__(self, grant: Grant, post: Callable[[Request], None], http: Http) -> None:
        super().__init__(grant, post)
        self._http = http
        self._changed = threading.Condition()
        self._checkpointing = threading.Lock()

    def wait(self, seconds: float = math.inf) -> bool:
        """Sleeps that long, or until it is time to stop. Returns `stop_requested`."""
        self._wait_for(lambda: self.stop_requested, seconds)
        return self.stop_requested

    def wait_for_labels(
        self, known: Mapping[str, str], seconds: float = math.inf
    ) -> Mapping[str, str]:
        """As `wait`, but it also wakes once the labels differ from `known`. Returns `labels`."""
        self._wait_for(lambda: self.stop_requested or self.labels != known, seconds)
        return self.labels

    def checkpoint(self, value: str) -> None:
        """Stores how far the work has come. Every later holder starts from here or further on."""
        with self._checkpointing:
            self._call("checkpoint", value)
            self.last_checkpoint = value

    def record_load(self, amount: float) -> None:
        """Counts work done since the last call, in any unit that the whole fleet shares."""
        self._call("load", str(amount))

    def report_backlog(self, waiting: int) -> None:
        """Says how much work is waiting, so that operators can see a stall."""
        self._call("backlog", str(waiting))

    def set_metric(self, name: str, value: float) -> None:
        """Gives policies a measurement of this lease, such as the memory that it takes."""
        self._call("metric", f"{name}={value}")

    def set_address(self, address: str) -> None:
        """Says where this lease's requests are taken, in place of the worker's address."""
        self._call("address", address)

    def finish(self) -> None:
        """Marks the work as done for good. The lease must still be released."""
        self._call("finish")
        self._stop()

    def give_back(self) -> None:
        """Asks for another worker to have the lease. It is held until it is released."""
        self._call("give-back")
        self._stop()

    def release(self, error: str = "") -> None:
        """Says that all work on it has stopped. With an error, it runs again after a backoff.

        It returns at once, and the session tells the sidecar.
        """
        self._release(error)

    def _call(self, action: str, body: str = "") -> None:
        with self._calling(action, body) as request:
            self._http.call(request)

    def _wait_for(self, condition: Callable[[], bool], seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(condition, seconds if seconds < threading.TIMEOUT_MAX else None)

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()
