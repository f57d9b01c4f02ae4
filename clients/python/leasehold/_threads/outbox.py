"""Releases and the outcomes of warm-ups, which are repeated until the sidecar has them."""

import queue
import threading

from .._core.errors import LeaseholdError, Unavailable
from .._core.wire import Request
from .http import Http

SENDERS = 4


class Outbox:
    """It has threads of its own, so it neither holds up polls nor waits behind checkpoints."""

    def __init__(self, http: Http, retry_pause: float) -> None:
        self._http = http
        self._retry_pause = retry_pause
        self._requests: queue.SimpleQueue[Request | None] = queue.SimpleQueue()
        self._closed = threading.Event()
        self.threads = [
            threading.Thread(target=self._send, name="leasehold-outbox", daemon=True)
            for _ in range(SENDERS)
        ]
        for thread in self.threads:
            thread.start()

    def post(self, request: Request) -> None:
        self._requests.put(request)

    def close(self) -> None:
        self._closed.set()
        for _ in range(SENDERS):
            self._requests.put(None)

    def _send(self) -> None:
        while (request := self._requests.get()) and not self._closed.is_set():
            try:
                self._http.call_now(request)
            except Unavailable:
                self._closed.wait(self._retry_pause)
                self._requests.put(request)
            except LeaseholdError:
                # What it was about has ended.
                pass
