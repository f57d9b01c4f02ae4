"""Releases and the outcomes of warm-ups, which are repeated until the sidecar has them."""

import asyncio

from .._core.errors import LeaseholdError, Unavailable
from .._core.wire import Request
from .http import Http

SENDERS = 16


class Outbox:
    """It has tasks of its own, so it neither holds up polls nor waits behind checkpoints."""

    def __init__(self, http: Http, retry_pause: float) -> None:
        self._http = http
        self._retry_pause = retry_pause
        self._turns = asyncio.Semaphore(SENDERS)
        self._sending: set[asyncio.Task[None]] = set()
        self._closed = False

    def post(self, request: Request) -> None:
        if not self._closed:
            task = asyncio.create_task(self._send(request))
            self._sending.add(task)
            task.add_done_callback(self._sending.discard)

    async def flush(self, seconds: float) -> None:
        if self._sending:
            await asyncio.wait(self._sending, timeout=seconds)

    def close(self) -> None:
        self._closed = True
        for task in self._sending:
            task.cancel()

    async def _send(self, request: Request) -> None:
        async with self._turns:
            while True:
                try:
                    await self._http.call_now(request)
                except Unavailable:
                    await asyncio.sleep(self._retry_pause)
                    continue
                except LeaseholdError:
                    # What it was about has ended.
                    pass
                return
