"""Admitting a request only while its lease is held."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic

from .._core.admissions import DRAIN_POLL, Admissions, State
from .._core.clock import now
from .lease import Lease


class Guard(Generic[State]):
    """Joins the handlers of leases to those of requests. Any thread may use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._admissions: Admissions[Lease, State, object] = Admissions()

    def serve(self, lease: Lease, state: State) -> None:
        """Admits the lease's requests until it is asked to stop, and waits for those in flight.

        It waits for half the handoff timeout at most, so that a last checkpoint can follow.
        """
        with self._lock:
            served = self._admissions.open(lease, state)
        lease.wait()
        asked_at = now()
        while True:
            with self._lock:
                if not served.should_wait(asked_at):
                    return self._admissions.close(served)
            time.sleep(DRAIN_POLL)

    @contextmanager
    def admit(self, key: str | None, token: str | None = None) -> Iterator[tuple[Lease, State]]:
        """Takes the values of the headers Leasehold-Key and Leasehold-Token.

        It raises `Misdirected` at the start if the lease is not served here. It raises `NotHolder`
        at the end if the lease has left meanwhile, so send the response after the block.
        """
        request = object()
        with self._lock:
            served = self._admissions.admit(key, token, request)
        try:
            yield served.lease, served.state
            served.require_open()
        finally:
            with self._lock:
                served.requests.remove(request)
