"""One attachment to the sidecar, for a loop that blocks."""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from .._core.attachment import Attachment, Event, attach_request
from .._core.errors import NotHolder, SidecarExited, Unavailable
from .._core.wire import Request
from .._sidecar import Sidecar
from .http import Http
from .lease import Lease
from .outbox import Outbox
from .plain import require_plain
from .warm_up import WarmUp, WarmUps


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
        require_plain(prepare, "prepare")
        self._sidecar = sidecar or Sidecar()
        self._http = Http(self._sidecar)
        request = attach_request(
            name=name,
            labels=labels,
            capacity=capacity,
            max_leases=max_leases,
            address=address,
            prepare=prepare is not None,
        )
        self._attachment = Attachment(
            self._http.call_now(request),
            lambda grant: Lease(grant, self._post, self._http),
            WarmUps(prepare or (lambda _: None), self._post).start,
        )
        self.name = self._attachment.name
        self.app = self._attachment.app
        self.stop_within = self._attachment.stop_within
        """The seconds after a loss in which the work on a lease must stop."""
        # Guards the attachment. Handlers never take it, so they cannot hold up a poll.
        self._lock = threading.Lock()
        self._outbox = Outbox(self._http, self._attachment.retry_pause)
        self._ended = threading.Event()
        clock = threading.Thread(target=self._watch_clock, name="leasehold-clock", daemon=True)
        clock.start()
        self._threads = [clock, *self._outbox.threads]

    @property
    def attached(self) -> bool:
        return self._attachment.attached

    def poll(self) -> list[Event[Lease]]:
        """Waits briefly for events. When the session ends, all is lost and `attached` is false."""
        try:
            answer = self._http.call_now(self._attachment.begin_poll())
        except (NotHolder, Unavailable) as error:
            return self._poll_failed(error)
        with self._lock:
            return self._attachment.poll_answered(answer)

    def detach(self) -> None:
        """Starts to hand every lease over. Go on polling until `attached` is false."""
        with suppress(NotHolder):
            self._http.call_now(self._attachment.detach_request())

    def _poll_failed(self, error: NotHolder | Unavailable) -> list[Event[Lease]]:
        try:
            self._sidecar._require_running()
        except SidecarExited as exited:
            self._end(str(exited))
        with self._lock:
            losses = self._attachment.poll_failed(error)
        if self.attached:
            time.sleep(self._attachment.retry_pause)
        return losses

    def _post(self, request: Request) -> None:
        self._outbox.post(request)

    def _end(self, reason: str) -> None:
        with self._lock:
            self._attachment.end(reason)
        self._ended.set()

    def _watch_clock(self) -> None:
        """Wakes the leases that run out while a poll waits for a frozen sidecar."""
        while self.attached:
            with self._lock:
                pause = self._attachment.expire()
            self._ended.wait(pause)
        self._outbox.close()
