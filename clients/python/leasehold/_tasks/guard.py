"""Admitting a request only while its lease is held, and cancelling it when the lease leaves."""

import asyncio
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Generic

from .._core.admissions import DRAIN_POLL, Admissions, State
from .._core.clock import now
from .lease import AsyncLease


class AsyncGuard(Generic[State]):
    """Joins the handlers of leases to those of requests. Use it on the worker's loop."""

    def __init__(self) -> None:
        self._admissions: Admissions[AsyncLease, State, Callable[[], bool]] = Admissions()

    async def serve(self, lease: AsyncLease, state: State) -> None:
        """Admits the lease's requests until it is asked to stop, and waits for those in flight.

        After half the handoff timeout, or on a loss, it cancels those that still run.
        """
        served = self._admissions.open(lease, state)
        try:
            await lease.wait()
            asked_at = now()
            while served.should_wait(asked_at):
                await asyncio.sleep(DRAIN_POLL)
        finally:
            self._admissions.close(served)
            for cancel in served.requests:
                cancel()

    @asynccontextmanager
    async def admit(
        self, key: str | None, token: str | None = None
    ) -> AsyncIterator[tuple[AsyncLease, State]]:
        """Takes the values of the headers Leasehold-Key and Leasehold-Token.

        It raises `Misdirected` at the start if the lease is not served here. If the lease leaves,
        the block is cancelled and raises `NotHolder`, so send the response after the block.
        """
        task = asyncio.current_task()
        assert task
        # It differs for each block, even within one task.
        cancel = partial(task.cancel)
        served = self._admissions.admit(key, token, cancel)
        try:
            yield served.lease, served.state
        except asyncio.CancelledError:
            if not served.closed or _is_cancelled_by_others(task):
                raise
        finally:
            served.requests.remove(cancel)
            if served.closed and sys.version_info >= (3, 11):
                task.uncancel()
        served.require_open()


def _is_cancelled_by_others(task: asyncio.Task[object]) -> bool:
    """Python 3.10 does not count cancellations."""
    if sys.version_info >= (3, 11):
        return task.cancelling() > 1
    return False
