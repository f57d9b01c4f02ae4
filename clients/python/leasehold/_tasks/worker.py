"""A task for each lease."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any, TypeVar

from .._core.attachment import ATTACH_RETRY, attach_request
from .._core.errors import Unavailable, WrongWorker
from .._core.outcomes import STILL_RUNNING, WORKER_ENDED, handler_raised, handler_returned, log
from .._sidecar import Sidecar
from .._signals import stop_on_signals
from .http import Http
from .lease import AsyncLease
from .session import Session
from .warm_up import AsyncWarmUp

# How long a cancelled worker tries to give its leases back. Otherwise they run out.
FAREWELL = 2.0

Subject = TypeVar("Subject")


class AsyncWorker:
    """Awaits `handler` in a task of its own for each lease, and cancels that task on a loss.

    A handler should work until `lease.stop_requested`, and then return. If it raises or returns
    before that, it runs again after a backoff. The settings are those of `Worker`.
    """

    def __init__(
        self,
        handler: Callable[[AsyncLease], Awaitable[None]],
        sidecar: Sidecar | None = None,
        *,
        name: str | None = None,
        labels: Mapping[str, str] | None = None,
        capacity: float | None = None,
        max_leases: int | None = None,
        address: str | None = None,
        prepare: Callable[[AsyncWarmUp], Awaitable[Any]] | None = None,
    ) -> None:
        self._handler = partial(self._await, handler, "handler")
        self._prepare = partial(self._await, prepare or (lambda _: asyncio.sleep(0)), "prepare")
        self._sidecar = sidecar or Sidecar()
        self._attach_request = attach_request(
            name=name,
            labels=labels,
            capacity=capacity,
            max_leases=max_leases,
            address=address,
            prepare=prepare is not None,
        )
        self._running: dict[str, tuple[AsyncLease, asyncio.Task[None]]] = {}
        self._failure: Exception | None = None
        self._stopping = False
        # Done once the loop has heard of `stop`. It exists while `run` runs.
        self._stopped: asyncio.Future[None] | None = None

    def stop(self) -> None:
        """Has `run` hand every lease over, and return. Any thread may call it."""
        self._stopping = True
        if stopped := self._stopped:
            stopped.get_loop().call_soon_threadsafe(stopped.cancel)

    async def run(self, *, handle_signals: bool = True) -> None:
        """Works until `stop`, and attaches again whenever it must.

        In the main thread, SIGTERM and SIGINT call `stop`, and also any handler that the program
        had set. If this is cancelled, it cancels the handlers and gives their leases back.
        """
        if self._stopped:
            raise RuntimeError("this worker is already running")
        stopped = self._stopped = asyncio.get_running_loop().create_future()
        try:
            with stop_on_signals(self.stop, share=True) if handle_signals else nullcontext():
                while session := await self._await_session(stopped):
                    await self._serve(session, stopped)
        finally:
            self._stopped = None
        if self._failure:
            raise self._failure

    async def _await_session(self, stopped: asyncio.Future[None]) -> Session | None:
        complaint = None
        while not self._stopping:
            self._sidecar._require_running()
            # The sidecar does not answer while its store is unavailable, and `stop` must not wait.
            attach = asyncio.create_task(Http(self._sidecar).call_now(self._attach_request))
            try:
                await asyncio.wait([attach, stopped], return_when=asyncio.FIRST_COMPLETED)
                if attach.done():
                    return Session(self._sidecar, attach.result(), self._prepare)
            except Unavailable as error:
                if complaint != (complaint := str(error)):
                    log.warning("%s; still trying", complaint)
                await asyncio.wait([stopped], timeout=ATTACH_RETRY)
            finally:
                attach.cancel()
        return None

    async def _serve(self, session: Session, stopped: asyncio.Future[None]) -> None:
        def detach(_: object) -> None:
            session.detach()

        stopped.add_done_callback(detach)
        try:
            await self._poll(session)
        finally:
            stopped.remove_done_callback(detach)
            try:
                await self._wind_up(session)
            finally:
                session.end(WORKER_ENDED)

    async def _poll(self, session: Session) -> None:
        loop = asyncio.get_running_loop()
        while session.attachment.attached:
            for event in await session.poll():
                lease = event.lease
                if event.type == "granted":
                    self._start(lease)
                elif event.type == "lost":
                    log.warning("lost %r: %s", lease.key, lease.loss)
                    # A task can ignore its cancellation, and must not keep its lease idle.
                    loop.call_later(session.attachment.stop_within, lease._release, str(lease.loss))

    async def _wind_up(self, session: Session) -> None:
        """The leases are still held here unless the session has ended, so handlers can save."""
        tasks = [*session.warm_ups.running.values()]
        for task in tasks:
            task.cancel()
        for lease, task in self._running.values():
            lease._stop()
            if lease.held:
                task.cancel()
            tasks.append(task)
        if session.attachment.attached:
            session.detach()
        if tasks:
            await asyncio.wait(tasks, timeout=session.attachment.stop_within)
        if session.attachment.attached:
            await session.outbox.flush(FAREWELL)

    def _start(self, lease: AsyncLease) -> None:
        if lease.key in self._running:
            lease._release(STILL_RUNNING)
            return
        task = lease._task = asyncio.create_task(self._work(lease), name=lease.key)
        self._running[lease.key] = lease, task
        # A task that is cancelled before its first step runs none of its code.
        task.add_done_callback(partial(self._finished, lease))

    async def _work(self, lease: AsyncLease) -> None:
        if not lease.stop_requested:
            await self._handler(lease)

    def _finished(self, lease: AsyncLease, task: asyncio.Task[None]) -> None:
        del self._running[lease.key]
        if task.cancelled():
            lease._release("" if lease.stop_requested else "the handler's task was cancelled")
        elif error := task.exception():
            lease._release(handler_raised(lease, error))
        else:
            lease._release(handler_returned(lease))

    async def _await(
        self, function: Callable[[Subject], Awaitable[Any]], role: str, subject: Subject
    ) -> Any:
        """No retry can make a plain function async, so one ends the worker."""
        if inspect.isawaitable(result := function(subject)):
            return await result
        advice = "define it with `async def`, or use the threaded Worker"
        self._failure = WrongWorker(f"`{role}` returned nothing to await; {advice}")
        self.stop()
        raise self._failure
