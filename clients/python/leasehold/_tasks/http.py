"""Requests to the sidecar, on the event loop."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from .._core import wire
from .._core.wire import Request
from .._sidecar import Sidecar

Result = TypeVar("Result")


class Http:
    def __init__(self, sidecar: Sidecar) -> None:
        self._sidecar = sidecar
        self._turns = asyncio.Semaphore(wire.MAX_CALLS)

    async def call(self, request: Request) -> Any:
        """Waits for a turn if many calls are in flight. The timeout covers that wait."""
        return await self._answer(request, self._exchange_in_turn(request))

    async def call_now(self, request: Request) -> Any:
        return await self._answer(request, self._exchange(request))

    async def lines(self, request: Request) -> AsyncGenerator[bytes, None]:
        """The whole lines of a response that has no end. The timeout is for each."""
        try:
            async with self._send(request) as response:
                status = await _within(request.timeout, response.readline())
                if not wire.is_success(status):
                    rest = await _within(request.timeout, response.read())
                    wire.decode(request, status + rest, self._sidecar.url)
                while (line := await _within(request.timeout, response.readline())).endswith(b"\n"):
                    yield line
                raise ConnectionError("it closed the stream")
        except OSError as error:
            raise wire.unavailable(error, self._sidecar.url) from error

    async def _answer(self, request: Request, exchange: Coroutine[Any, Any, bytes]) -> Any:
        try:
            response = await _within(request.timeout, exchange)
        except OSError as error:
            raise wire.unavailable(error, self._sidecar.url) from error
        return wire.decode(request, response, self._sidecar.url)

    async def _exchange_in_turn(self, request: Request) -> bytes:
        async with self._turns:
            return await self._exchange(request)

    async def _exchange(self, request: Request) -> bytes:
        async with self._send(request) as response:
            return await response.read()

    @asynccontextmanager
    async def _send(self, request: Request) -> AsyncIterator[asyncio.StreamReader]:
        content = wire.encode(request, self._sidecar._authority, self._sidecar._token)
        reader, writer = await asyncio.open_connection(*self._sidecar._address)
        try:
            writer.write(content)
            yield reader
        finally:
            writer.transport.abort()


async def _within(seconds: float, work: Coroutine[Any, Any, Result]) -> Result:
    """Before Python 3.12, `asyncio.wait_for` can swallow a cancellation, and so a lease's loss."""
    task = asyncio.create_task(work)
    # An error that comes as the caller gives up is not worth a line in the log.
    task.add_done_callback(lambda _: task.cancelled() or task.exception())
    try:
        await asyncio.wait([task], timeout=seconds)
        if not task.done():
            raise TimeoutError
        return task.result()
    finally:
        task.cancel()
