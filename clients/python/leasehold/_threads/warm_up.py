"""Warm-ups: `prepare`, run in a thread for each lease that is about to move here."""

import threading
from collections.abc import Callable, Mapping
from typing import Any

from .._core.outcomes import log, warm_up_raised
from .._core.warm_up import BaseWarmUp
from .._core.wire import Request
from .plain import plain_result


class WarmUp(BaseWarmUp):
    """A lease that is about to move to this worker. Another holds it, so there is no token."""

    def __init__(
        self, event: Mapping[str, Any], client_path: str, changed: threading.Condition
    ) -> None:
        super().__init__(event, client_path)
        self._changed = changed

    def wait(self, seconds: float | None = None) -> bool:
        """Sleeps that long, or until it is cancelled. Returns `cancelled`."""
        with self._changed:
            return self._changed.wait_for(lambda: self.cancelled, seconds)

    def _cancel(self) -> None:
        with self._changed:
            super()._cancel()
            self._changed.notify_all()


class WarmUps:
    def __init__(self, prepare: Callable[[WarmUp], Any], post: Callable[[Request], None]) -> None:
        self._prepare = prepare
        self._post = post
        self._running: set[str] = set()
        # Notified when a key leaves `_running`, and when a warm-up is cancelled.
        self._changed = threading.Condition()

    def start(self, event: Mapping[str, Any], client_path: str) -> WarmUp:
        warm_up = WarmUp(event, client_path, self._changed)
        threading.Thread(target=self._work, args=[warm_up], name=warm_up.key, daemon=True).start()
        return warm_up

    def _work(self, warm_up: WarmUp) -> None:
        if not self._await_turn(warm_up):
            return
        failure = ""
        try:
            warm_up._built = plain_result(self._prepare(warm_up), "prepare")
        except Exception as error:  # noqa: BLE001 (it is logged and reported)
            failure = warm_up_raised(warm_up, error)
        finally:
            with self._changed:
                self._running.discard(warm_up.key)
                self._changed.notify_all()
        if not warm_up.cancelled:
            self._post(warm_up._report(failure))

    def _await_turn(self, warm_up: WarmUp) -> bool:
        """False if it is cancelled first. A thread cannot be killed, so none may pile up."""
        with self._changed:
            if warm_up.key in self._running:
                log.warning("the warm-up of %r waits for an earlier one to return", warm_up.key)
            self._changed.wait_for(lambda: warm_up.cancelled or warm_up.key not in self._running)
            if warm_up.cancelled:
                return False
            self._running.add(warm_up.key)
            return True
