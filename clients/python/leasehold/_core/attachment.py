"""One attachment to the sidecar: what each answer, and each silence, means for its leases."""

import heapq
import json
import math
from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Generic, Literal, TypeVar

from .clock import Term, now
from .errors import NotHolder, Unavailable
from .lease import RAN_OUT, RELEASED, BaseLease, Grant
from .warm_up import BaseWarmUp
from .wire import Request

ATTACH_TIMEOUT = 60.0
ATTACH_RETRY = 0.5
# Timers do not count the time for which the machine sleeps, so none is set for longer than this.
LONGEST_PAUSE = 0.25

AnyLease = TypeVar("AnyLease", bound=BaseLease)


@dataclass(frozen=True)
class Event(Generic[AnyLease]):
    """After "stop-requested" or "lost", stop the work and call `lease.release()`."""

    type: Literal["granted", "labels", "stop-requested", "lost"]
    lease: AnyLease


def attach_request(*, labels: Mapping[str, str] | None, **settings: object) -> Request:
    given = {name: value for name, value in settings.items() if value is not None}
    body = json.dumps({**given, "labels": dict(labels or {})})
    return Request("POST", "/v1/clients", body, ATTACH_TIMEOUT)


class Attachment(Generic[AnyLease]):
    """Use it from one thread at a time. Its leases may be used from any.

    The work for a poll grows with its events, and not with the leases that are held.
    """

    def __init__(
        self,
        terms: Mapping[str, Any],
        new_lease: Callable[[Grant], AnyLease],
        start_warm_up: Callable[[Mapping[str, Any], str], BaseWarmUp],
    ) -> None:
        self.name: str = terms["name"]
        self.app: str = terms["app"]
        self.stop_within: float = terms["stop_within_ms"] / 1000
        self.attached = True
        self._longest_term: float = terms["term_ms"] / 1000
        self.retry_pause = self._longest_term / 50
        self._path = f"/v1/clients/{terms['client']}"
        self._new_lease = new_lease
        self._start_warm_up = start_warm_up
        self._cursor = 0
        self._sent_at = self._heard_at = now()
        self._term: Term | None = None
        self._leases: dict[str, AnyLease] = {}
        self._warm_ups: dict[str, BaseWarmUp] = {}
        # A heap of the holdings that were asked to stop, by their limits.
        self._limits: list[tuple[float, str]] = []
        # Holdings that have ended since the last poll. Any thread may add one.
        self._ended: deque[str] = deque()

    def detach_request(self) -> Request:
        return Request("DELETE", self._path, "", self._longest_term / 4)

    def begin_poll(self) -> Request:
        """Counting from before the poll is sent keeps the deadline safe if the answer is late."""
        self._sent_at = now()
        body = json.dumps({"cursor": self._cursor})
        return Request("POST", f"{self._path}/poll", body, self._longest_term / 2)

    def poll_answered(self, answer: Mapping[str, Any]) -> list[Event[AnyLease]]:
        if not self.attached:
            return self._losses()
        self._heard_at = now()
        deadline = self._sent_at + answer["valid_for_ms"] / 1000
        self.expire()
        term = self._term = self._term or Term(deadline)
        # The events come first, so that a lease which they end is never seen to be extended.
        events = [told for event in answer["events"] if (told := self._apply(event, term))]
        term.extend(deadline)
        self._cursor = answer["cursor"]
        return events + self._losses()

    def poll_failed(self, error: NotHolder | Unavailable) -> list[Event[AnyLease]]:
        if isinstance(error, NotHolder) or now() >= self._heard_at + self._longest_term:
            self.end(str(error))
        return self._losses()

    def expire(self) -> float:
        """Wakes the leases whose time has passed. Returns the seconds until the next call."""
        if self._term and self._term.is_over():
            self._term = None
            self._lose_all(RAN_OUT)
        while self._limits and self._limits[0][0] <= now():
            if lease := self._leases.get(heapq.heappop(self._limits)[1]):
                lease._lose(RAN_OUT)
        deadline = self._term.deadline if self._term else math.inf
        limit = self._limits[0][0] if self._limits else math.inf
        return max(0, min(min(deadline, limit) - now(), LONGEST_PAUSE))

    def end(self, reason: str) -> None:
        self.attached = False
        self._lose_all(reason)
        while self._warm_ups:
            self._warm_ups.popitem()[1]._cancel()

    def _apply(self, event: Mapping[str, Any], term: Term) -> Event[AnyLease] | None:
        holding, warm_up_id = event.get("holding", ""), event.get("warm_up", "")
        lease = self._leases.get(holding)
        match event["type"]:
            case "granted" if not lease:
                warm_up = self._warm_ups.pop(warm_up_id, None)
                prepared = warm_up._built if warm_up else None
                grant = Grant(event, self.app, term, prepared, self._ended.append)
                lease = self._leases[holding] = self._new_lease(grant)
                return Event("granted", lease)
            case "labels" if lease:
                lease._relabel(event["labels"])
                return Event("labels", lease)
            case "stop-requested" if lease:
                limit = self._sent_at + event["within_ms"] / 1000
                heapq.heappush(self._limits, (limit, holding))
                lease._stop_by(limit)
                return Event("stop-requested", lease)
            case "lost" if lease:
                lease._lose(event["reason"])
            case "prepare" if warm_up_id not in self._warm_ups:
                self._warm_ups[warm_up_id] = self._start_warm_up(event, self._path)
            case "prepare-cancelled" if warm_up_id in self._warm_ups:
                self._warm_ups.pop(warm_up_id)._cancel()
        return None

    def _lose_all(self, reason: str) -> None:
        for lease in self._leases.values():
            lease._lose(reason)

    def _losses(self) -> list[Event[AnyLease]]:
        self.expire()
        losses = []
        while self._ended:
            lease = self._leases.pop(self._ended.popleft(), None)
            if lease and lease.loss != RELEASED:
                losses.append(Event("lost", lease))
        return losses
