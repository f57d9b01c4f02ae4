"""Warm-ups: `prepare`, run in a thread for each lease that is about to move here."""

import logging
import threading
from collections.abc import Callable, Mapping
from typing import Any

from ._http import LeaseholdError, Sidecar, Unavailable
from ._lease import error_text

REPORT_TIMEOUT = 1.0
REPORT_RETRY = 0.1

log = logging.getLogger("leasehold")


class WarmUp:
    """A lease that is about to move to this worker. Another still holds it, so there is no token."""

    def __init__(self, event: Mapping[str, Any]) -> None:
        self.key: str = event["key"]
        self.labels: Mapping[str, str] = event["labels"]
        self.last_checkpoint: str | None = event["checkpoint"]
        """As the warm-up began. The handler must catch up from this to its own."""
        self._cancelled = threading.Event()
        self._built: Any = None

    def __repr__(self) -> str:
        return f"WarmUp(key={self.key!r}, cancelled={self.cancelled})"

    @property
    def cancelled(self) -> bool:
        """Whether it has timed out, or the plan has changed. What it returns is then dropped."""
        return self._cancelled.is_set()

    def wait(self, seconds: float | None = None) -> bool:
        """Sleeps that long, or until it is cancelled. Returns `cancelled`."""
        return self._cancelled.wait(seconds)


class WarmUps:
    """Those of one session. Only the thread that polls may call this."""

    def __init__(self, prepare: Callable[[WarmUp], Any], sidecar: Sidecar, path: str) -> None:
        self._prepare = prepare
        self._sidecar = sidecar
        self._path = path
        self._open: dict[str, WarmUp] = {}
        self._running: set[str] = set()
        # Notified when a key leaves `_running`, and when a warm-up is cancelled.
        self._changed = threading.Condition()

    def start(self, event: Mapping[str, Any]) -> None:
        warm_up = self._open[event["warm_up"]] = WarmUp(event)
        arguments = [event["warm_up"], warm_up]
        threading.Thread(target=self._work, args=arguments, name=warm_up.key, daemon=True).start()

    def take(self, warm_up_id: str) -> Any:
        warm_up = self._open.pop(warm_up_id, None)
        return warm_up and warm_up._built

    def cancel(self, warm_up_id: str) -> None:
        if warm_up := self._open.pop(warm_up_id, None):
            with self._changed:
                warm_up._cancelled.set()
                self._changed.notify_all()

    def cancel_all(self) -> None:
        for warm_up_id in list(self._open):
            self.cancel(warm_up_id)

    def _work(self, warm_up_id: str, warm_up: WarmUp) -> None:
        if not self._await_turn(warm_up):
            return
        error = self._run(warm_up)
        while not warm_up.cancelled:
            try:
                path = f"{self._path}/warm-ups/{warm_up_id}"
                self._sidecar._call("POST", path, error_text(error), REPORT_TIMEOUT)
            except Unavailable:
                warm_up.wait(REPORT_RETRY)
                continue
            except LeaseholdError:
                pass
            return

    def _await_turn(self, warm_up: WarmUp) -> bool:
        """False if it is cancelled first. A thread cannot be killed, so hung ones must not pile up."""
        with self._changed:
            if warm_up.key in self._running:
                log.warning("the warm-up of %r waits for an earlier one to return", warm_up.key)
            self._changed.wait_for(lambda: warm_up.cancelled or warm_up.key not in self._running)
            if warm_up.cancelled:
                return False
            self._running.add(warm_up.key)
            return True

    def _run(self, warm_up: WarmUp) -> str:
        try:
            warm_up._built = self._prepare(warm_up)
        except Exception as error:
            log.exception("the warm-up of %r failed", warm_up.key)
            return f"{type(error).__name__}: {error}"
        finally:
            with self._changed:
                self._running.discard(warm_up.key)
                self._changed.notify_all()
        return ""
