"""One attachment to the sidecar: a worker of the fleet."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from time import sleep
from typing import Any, Literal

from ._http import NotHolder, Sidecar, Unavailable
from ._lease import RELEASED, Lease, now
from ._warm_up import WarmUp, WarmUps

ATTACH_TIMEOUT = 60.0


@dataclass(frozen=True)
class Event:
    """After "stop-requested" or "lost", stop the work and call `lease.release()`."""

    type: Literal["granted", "stop-requested", "lost"]
    lease: Lease


class Session:
    """Attaches at once. Call `poll` without pause, from one thread: that is what keeps the leases.

    The settings that are left out come from the sidecar's flags. `prepare` is called in a thread
    of its own.
    """

    def __init__(
        self,
        sidecar: Sidecar | None = None,
        *,
        name: str | None = None,
        labels: Mapping[str, str] | None = None,
        capacity: float | None = None,
        max_leases: int | None = None,
        address: str | None = None,
        prepare: Callable[[WarmUp], Any] | None = None,
    ) -> None:
        self._sidecar = sidecar or Sidecar()
        settings = {
            "name": name,
            "labels": dict(labels or {}),
            "capacity": capacity,
            "max_leases": max_leases,
            "address": address,
            "prepare": prepare and True,
        }
        given = {name: value for name, value in settings.items() if value is not None}
        terms = self._sidecar._call("POST", "/v1/clients", json.dumps(given), ATTACH_TIMEOUT)
        self.name: str = terms["name"]
        self.app: str = terms.get("app", "")
        """The application's name. It is empty with a sidecar of release 0.1."""
        self.stop_within: float = terms["stop_within_ms"] / 1000
        """The seconds after a loss in which the work on a lease must stop."""
        self.attached = True
        self._path = f"/v1/clients/{terms['client']}"
        self._term: float = terms["term_ms"] / 1000
        self._cursor = 0
        self._heard_at = now()
        self._held: dict[str, Lease] = {}
        self._ended: list[Lease] = []
        self._warm_ups = WarmUps(prepare or (lambda _: None), self._sidecar, self._path)

    def poll(self) -> list[Event]:
        """Waits briefly for events. When the session ends, all is lost and `attached` is false."""
        self._settle_releases()
        sent = now()
        try:
            body = json.dumps({"cursor": self._cursor})
            answer = self._sidecar._call("POST", f"{self._path}/poll", body, self._term / 2)
        except NotHolder as error:
            return self._end(str(error))
        except Unavailable as error:
            if now() >= self._heard_at + self._term:
                return self._end(str(error))
            sleep(self._term / 50)
            return self._losses()
        self._heard_at = now()
        return self._apply(answer, sent)

    def detach(self) -> None:
        """Starts to hand every lease over. Go on polling until `attached` is false."""
        try:
            self._sidecar._call("DELETE", self._path, "", self._term / 4)
        except NotHolder:
            pass

    def _apply(self, answer: Mapping[str, Any], sent: float) -> list[Event]:
        # Counting from when the poll was sent keeps the deadline safe if the response is late.
        deadline = sent + answer["valid_for_ms"] / 1000
        events = []
        for event in answer["events"]:
            lease = self._held.get(event.get("holding"))
            if event["type"] == "granted":
                lease = Lease(self._sidecar, self.app, event, deadline)
                lease.prepared = self._warm_ups.take(event.get("warm_up"))
                self._held[event["holding"]] = lease
                events.append(Event("granted", lease))
            elif event["type"] == "stop-requested" and lease:
                lease._stop_by(sent + event["within_ms"] / 1000)
                events.append(Event("stop-requested", lease))
            elif event["type"] == "lost" and lease:
                lease._lose(event["reason"])
            elif event["type"] == "prepare":
                self._warm_ups.start(event)
            elif event["type"] == "prepare-cancelled":
                self._warm_ups.cancel(event["warm_up"])
        for lease in self._held.values():
            lease._extend(deadline)
        self._cursor = answer["cursor"]
        return events + self._losses()

    def _end(self, reason: str) -> list[Event]:
        self.attached = False
        self._warm_ups.cancel_all()
        for lease in self._held.values():
            lease._lose(reason)
        return self._losses()

    def _losses(self) -> list[Event]:
        ended = [holding for holding, lease in self._held.items() if not lease.held]
        leases = [self._held.pop(holding) for holding in ended]
        self._ended += leases
        return [Event("lost", lease) for lease in leases if lease.loss != RELEASED]

    def _settle_releases(self) -> None:
        """Until the sidecar hears of a release, it keeps the lease for this session."""
        self._ended = [lease for lease in self._ended if not lease._settled]
        all(lease._send_release() for lease in self._ended)
