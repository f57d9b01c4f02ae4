"""Warm-ups: `prepare`, run in a task for each lease that is about to move here."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from .._core.outcomes import log, warm_up_raised
from .._core.warm_up import BaseWarmUp
from .._core.wire import Request


class AsyncWarmUp(BaseWarmUp):
    """A lease that is about to move to this worker. If the move is off, the task is cancelled."""

    _task: asyncio.Task[None]

    def _cancel(self) -> None:
        super()._cancel()
        self._task.cancel()


class WarmUps:
    def __init__(
        self, prepare: Callable[[AsyncWarmUp], Awaitable[Any]], post: Callable[[Request], None]
    ) -> None:
        self._prepare = prepare
        self._post = post
        self.running: dict[str, asyncio.Task[None]] = {}

    def start(self, event: Mapping[str, Any], client_path: str) -> AsyncWarmUp:
        warm_up = AsyncWarmUp(event, client_path)
        warm_up._task = asyncio.create_task(self._work(warm_up), name=warm_up.key)
        return warm_up

    async def _work(self, warm_up: AsyncWarmUp) -> None:
        while earlier := self.running.get(warm_up.key):
            log.warning("the warm-up of %r waits for an earlier one to return", warm_up.key)
            await asyncio.wait([earlier])
        self.running[warm_up.key] = warm_up._task
        failure = "the warm-up's task was cancelled"
        try:
            warm_up._built = await self._prepare(warm_up)
            failure = ""
        except Exception as error:  # noqa: BLE001 (it is logged and reported)
            failure = warm_up_raised(warm_up, error)
        finally:
            del self.running[warm_up.key]
            if not warm_up.cancelled:
                self._post(warm_up._report(failure))
