"""A thread for each lease."""

import logging
import signal
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import Any

from ._http import NotHolder, Sidecar, Unavailable
from ._lease import Lease
from ._session import Session
from ._warm_up import WarmUp

ATTACH_RETRY = 0.5
STOP_POLL = 0.5
# `timeout` signals a process and then its group, and a launcher may pass on a terminal's Ctrl-C.
ECHO = 1.0

log = logging.getLogger("leasehold")


class Worker:
    """Calls `handler` in a thread of its own for each lease that this process is given.

    A handler should work until `lease.stop_requested`, and then return. If it raises or returns
    before that, it runs again after a backoff, and the lease's "why" says so.

    Before a planned move to this worker, `prepare` is called while the giver works on. What it
    returns is the lease's `prepared`. `address` is where this process takes requests.
    """

    def __init__(
        self,
        handler: Callable[[Lease], None],
        sidecar: Sidecar | None = None,
        *,
        name: str | None = None,
        labels: Mapping[str, str] | None = None,
        capacity: float | None = None,
        max_leases: int | None = None,
        address: str | None = None,
        prepare: Callable[[WarmUp], Any] | None = None,
    ) -> None:
        self._handler = handler
        self._attach = partial(
            Session,
            sidecar,
            name=name,
            labels=labels,
            capacity=capacity,
            max_leases=max_leases,
            address=address,
            prepare=prepare,
        )
        self._running: set[str] = set()
        # A plain flag, because a signal handler must take no lock.
        self._stopping = False

    def stop(self) -> None:
        """Has `run` hand every lease over, and return."""
        self._stopping = True

    def run(self) -> None:
        """Works until `stop`, and attaches again whenever it must.

        In the main thread, SIGTERM and SIGINT call `stop`. Another, more than a second later, has
        its usual effect.
        """
        in_main_thread = threading.current_thread() is threading.main_thread()
        signals = [signal.SIGTERM, signal.SIGINT] if in_main_thread else []
        usual = {number: signal.getsignal(number) for number in signals}

        def restore() -> None:
            for number, action in usual.items():
                signal.signal(number, action or signal.SIG_DFL)

        first_at: float | None = None

        def on_signal(number: int, _frame: object) -> None:
            nonlocal first_at
            if first_at is None:
                first_at = time.monotonic()
                self.stop()
            elif time.monotonic() > first_at + ECHO:
                restore()
                signal.raise_signal(number)

        for number in signals:
            signal.signal(number, on_signal)
        try:
            while session := self._await_session():
                self._serve(session)
        finally:
            restore()

    def _await_session(self) -> Session | None:
        complaint = None
        while not self._stopping:
            try:
                return self._attach_unless_stopped()
            except Unavailable as error:
                if complaint != (complaint := str(error)):
                    log.warning("%s; still trying", complaint)
                time.sleep(ATTACH_RETRY)
        return None

    def _attach_unless_stopped(self) -> Session | None:
        """The sidecar does not answer while its store is unavailable, so another thread waits for it."""
        outcome: Future[Session] = Future()

        def attach() -> None:
            try:
                outcome.set_result(self._attach())
            except Exception as error:  # noqa: BLE001 (the caller raises it)
                outcome.set_exception(error)

        threading.Thread(target=attach, name="leasehold-attach", daemon=True).start()
        while not wait([outcome], STOP_POLL).done:
            if self._stopping:
                return None
        return outcome.result()

    def _serve(self, session: Session) -> None:
        leaving = False
        while session.attached:
            if self._stopping and not leaving:
                with suppress(Unavailable):
                    session.detach()
                    leaving = True
            for event in session.poll():
                lease = event.lease
                if event.type == "granted":
                    self._start(lease)
                elif event.type == "lost":
                    log.warning("lost %r: %s", lease.key, lease.loss)
                    # A thread cannot be killed, and one that is stuck must not keep the lease idle.
                    timer = threading.Timer(session.stop_within, lease.release, [lease.loss])
                    timer.daemon = True
                    timer.start()

    def _start(self, lease: Lease) -> None:
        if lease.key in self._running:
            lease.release("the handler of an earlier holding has not returned")
        else:
            self._running.add(lease.key)
            threading.Thread(target=self._work, args=[lease], name=lease.key, daemon=True).start()

    def _work(self, lease: Lease) -> None:
        failure = "the handler returned without being asked"
        try:
            if not lease.stop_requested:
                self._handler(lease)
            if lease.stop_requested:
                failure = ""
        except NotHolder as error:
            failure = str(error)
        except Exception as error:
            log.exception("the handler of %r failed", lease.key)
            failure = f"{type(error).__name__}: {error}"
        finally:
            self._running.discard(lease.key)
            lease.release(failure)
