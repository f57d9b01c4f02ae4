"""A lease whose calls are awaited."""

import asyncio
import math
from collections.abc import Callable, Mapping

from .._core.lease import BaseLease, Grant
from .._core.wire import Request
from .http import Http


class AsyncLease(BaseLease):
    """While `held` is true here, it is true in no other process. Use it on the worker's loop.

    A loss cancels the handler's task, but only once the loop runs. `held` reads the clock, so it
    is right even just after the loop was blocked.
    """

    def __init__(self, grant: Grant, post: Callable[[Request], None], http: Http) -> None:
        super().__init__(grant, post)
        self._http = http
        self._task: asyncio.Task[None] | None = None
        self._changed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._checkpointing = asyncio.Lock()

    async def wait(self, seconds: float = math.inf) -> bool:
        """Sleeps that long, or until it is time to stop. Returns `stop_requested`."""
        await self._wait_for(lambda: self.stop_requested, seconds)
        return self.stop_requested

    async def wait_for_labels(
        self, known: Mapping[str, str], seconds: float = math.inf
    ) -> Mapping[str, str]:
        """As `wait`, but it also wakes once the labels differ from `known`. Returns `labels`."""
        await self._wait_for(lambda: self.stop_requested or self.labels != known, seconds)
        return self.labels

    async def checkpoint(self, value: str) -> None:
        """Stores how far the work has come. Every later holder starts from here or further on."""
        async with self._checkpointing:
            await self._call("checkpoint", value)
            self.last_checkpoint = value

    async def record_load(self, amount: float) -> None:
        """Counts work done since the last call, in any unit that the whole fleet shares."""
        await self._call("load", str(amount))

    async def report_backlog(self, waiting: int) -> None:
        """Says how much work is waiting, so that operators can see a stall."""
        await self._call("backlog", str(waiting))

    async def set_metric(self, name: str, value: float) -> None:
        """Gives policies a measurement of this lease, such as the memory that it takes."""
        await self._call("metric", f"{name}={value}")

    async def set_address(self, address: str) -> None:
        """Says where this lease's requests are taken, in place of the worker's address."""
        await self._call("address", address)

    async def finish(self) -> None:
        """Marks the work as done for good. The handler should then return."""
        await self._call("finish")
        self._stop()

    async def give_back(self) -> None:
        """Asks for another worker to have the lease. It is held until the handler returns."""
        await self._call("give-back")
        self._stop()

    async def _call(self, action: str, body: str = "") -> None:
        with self._calling(action, body) as request:
            await self._http.call(request)

    async def _wait_for(self, condition: Callable[[], bool], seconds: float) -> None:
        loop = asyncio.get_running_loop()
        until = loop.time() + seconds
        # Even a wait of no time lets the loop run, or a handler could keep it from polling.
        await asyncio.sleep(0)
        while not condition() and (left := until - loop.time()) > 0:
            await asyncio.wait([self._changed], timeout=left if left < math.inf else None)

    def _wake(self) -> None:
        self._changed.set_result(None)
        self._changed = self._changed.get_loop().create_future()
        if self._task and not self.held:
            # Only once, so that the handler's own cleanup is not cut short.
            self._task.cancel(self.loss)
            self._task = None
