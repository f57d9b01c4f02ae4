"""Admitting a request only while its lease is held."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Generic, TypeVar
from urllib.parse import unquote

from ._http import LeaseholdError, NotHolder
from ._lease import Lease, now

# How often a handoff that waits for requests looks at its lease.
DRAIN_POLL = 0.05

State = TypeVar("State")


class Misdirected(LeaseholdError):
    """This worker does not serve that lease now, and nothing was done. Answer 421."""


@dataclass
class _Served(Generic[State]):
    lease: Lease
    state: State
    in_flight: int = 0
    closed: bool = False


class Guard(Generic[State]):
    """Joins the handlers of leases to those of requests. Any thread may use it."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._served: dict[str, _Served[State]] = {}

    def serve(self, lease: Lease, state: State) -> None:
        """Admits the lease's requests until it is asked to stop, and waits for those in flight.

        It waits for half the handoff timeout at most, so that a last checkpoint can follow.
        """
        served = _Served(lease, state)
        with self._changed:
            self._served[lease.key] = served
        lease.wait()
        with self._changed:
            if self._served.get(lease.key) is served:
                del self._served[lease.key]
            asked = now()
            while served.in_flight and lease.held and now() < (asked + lease._limit) / 2:
                self._changed.wait(DRAIN_POLL)
            served.closed = True

    @contextmanager
    def admit(self, key: str | None, token: str | None = None) -> Iterator[tuple[Lease, State]]:
        """Takes the values of the headers Leasehold-Key and Leasehold-Token.

        It raises `Misdirected` at the start if the lease is not served here. It raises `NotHolder`
        at the end if the lease has left meanwhile, so send the response after the block.
        """
        with self._changed:
            served = self._served.get(unquote(key or ""))
            is_open = served and not served.lease.stop_requested
            if not served or not is_open or token not in (None, str(served.lease.token)):
                raise Misdirected(f"this worker does not serve {key!r} now, and has done nothing")
            served.in_flight += 1
        try:
            yield served.lease, served.state
        finally:
            with self._changed:
                served.in_flight -= 1
                may_answer = not served.closed and served.lease.held
                self._changed.notify_all()
        if not may_answer:
            raise NotHolder(f"{served.lease.key!r} left this worker while the request ran")
