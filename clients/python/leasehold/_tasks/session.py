"""One attachment to the sidecar, on the event loop."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from .._core.attachment import Attachment, Event
from .._core.errors import NotHolder, SidecarExited, Unavailable
from .._core.wire import Request
from .._sidecar import Sidecar
from .http import Http
from .lease import AsyncLease
from .outbox import Outbox
from .warm_up import AsyncWarmUp, WarmUps


class Session:
    def __init__(
        self,
        sidecar: Sidecar,
        terms: Mapping[str, Any],
        prepare: Callable[[AsyncWarmUp], Awaitable[Any]],
    ) -> None:
        self._sidecar = sidecar
        self._http = Http(sidecar)
        self.warm_ups = WarmUps(prepare, self._post)
        self.attachment = Attachment(
            terms, lambda grant: AsyncLease(grant, self._post, self._http), self.warm_ups.start
        )
        self.outbox = Outbox(self._http, self.attachment.retry_pause)
        self._watch_clock()

    async def poll(self) -> list[Event[AsyncLease]]:
        try:
            answer = await self._http.call_now(self.attachment.begin_poll())
        except (NotHolder, Unavailable) as error:
            return await self._poll_failed(error)
        return self.attachment.poll_answered(answer)

    def detach(self) -> None:
        self._post(self.attachment.detach_request())

    def end(self, reason: str) -> None:
        self.attachment.end(reason)
        self.outbox.close()
        self._timer.cancel()

    async def _poll_failed(self, error: NotHolder | Unavailable) -> list[Event[AsyncLease]]:
        try:
            self._sidecar._require_running()
        except SidecarExited as exited:
            self.end(str(exited))
        losses = self.attachment.poll_failed(error)
        if self.attachment.attached:
            await asyncio.sleep(self.attachment.retry_pause)
        return losses

    def _post(self, request: Request) -> None:
        self.outbox.post(request)

    def _watch_clock(self) -> None:
        """Cancels the handlers whose leases run out while a poll waits for a frozen sidecar."""
        pause = self.attachment.expire()
        self._timer = asyncio.get_running_loop().call_later(pause, self._watch_clock)
