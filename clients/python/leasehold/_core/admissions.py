"""Which requests a guard admits, and when it stops waiting for them."""

from dataclasses import dataclass, field
from typing import Generic, TypeVar
from urllib.parse import unquote

from .attachment import AnyLease
from .clock import now
from .errors import Misdirected, NotHolder

# How often a handoff that waits for requests looks at them and at its lease.
DRAIN_POLL = 0.01

State = TypeVar("State")
# What a guard keeps for each request in flight.
Ticket = TypeVar("Ticket")


@dataclass
class Served(Generic[AnyLease, State, Ticket]):
    lease: AnyLease
    state: State
    requests: set[Ticket] = field(default_factory=set)
    closed: bool = False

    def should_wait(self, asked_at: float) -> bool:
        """Requests get half the time to stop, so that a last checkpoint can follow."""
        halfway = (asked_at + self.lease._limit) / 2
        return bool(self.requests) and self.lease.held and now() < halfway

    def require_open(self) -> None:
        if self.closed or not self.lease.held:
            raise NotHolder(f"{self.lease.key!r} left this worker while the request ran")


class Admissions(Generic[AnyLease, State, Ticket]):
    def __init__(self) -> None:
        self._served: dict[str, Served[AnyLease, State, Ticket]] = {}

    def open(self, lease: AnyLease, state: State) -> Served[AnyLease, State, Ticket]:
        served: Served[AnyLease, State, Ticket] = Served(lease, state)
        # A handler that outlasted its lease must not displace that of a later holding.
        if not lease.stop_requested:
            self._served[lease.key] = served
        return served

    def close(self, served: Served[AnyLease, State, Ticket]) -> None:
        served.closed = True
        if self._served.get(served.lease.key) is served:
            del self._served[served.lease.key]

    def admit(
        self, key: str | None, token: str | None, request: Ticket
    ) -> Served[AnyLease, State, Ticket]:
        served = self._served.get(unquote(key or ""))
        is_open = served and not served.lease.stop_requested
        if not served or not is_open or token not in (None, str(served.lease.token)):
            raise Misdirected(f"this worker does not serve {key!r} now, and has done nothing")
        served.requests.add(request)
        return served
