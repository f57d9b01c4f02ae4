"""A thread for each lease."""

import queue
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from .._core.attachment import ATTACH_RETRY
from .._core.errors import Unavailable, WrongWorker, describe
from .._core.outcomes import STILL_RUNNING, WORKER_ENDED, handler_raised, handler_returned, log
from .._sidecar import Sidecar
from .._signals import stop_on_signals
from .lease import Lease
from .plain import plain_result, require_plain
from .session import Session
from .warm_up import WarmUp

# How often the thread of `run` looks at the worker, when nothing wakes it.
LOOK_AGAIN = 0.1

Subject = TypeVar("Subject")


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
        self._handler = self._plain(handler, "handler")
        self._sidecar = sidecar or Sidecar()
        self._attach = partial(
            Session,
            self._sidecar,
            name=name,
            labels=labels,
            capacity=capacity,
            max_leases=max_leases,
            address=address,
            prepare=self._plain(prepare, "prepare") if prepare else None,
        )
        self._session: Session | None = None
        # Starting a thread can be slow, so the thread that polls leaves it to that of `run`.
        # A `SimpleQueue` would wait for ever if its timeout passed while a signal was handled.
        self._granted: queue.Queue[Lease] = queue.Queue()
        self._running: dict[str, threading.Thread] = {}
        self._failure: Exception | None = None
        # Plain flags, because a signal handler must take no lock.
        self._stopping = self._ended = False

    def stop(self) -> None:
        """Has `run` hand every lease over, and return."""
        self._stopping = True

    def run(self) -> None:
        """Works until `stop`, and attaches again whenever it must.

        In the main thread, SIGTERM and SIGINT call `stop`. Another, more than a second later, has
        its usual effect.
        """
        with stop_on_signals(self.stop, share=False):
            poller = threading.Thread(target=self._poll, name="leasehold-poll", daemon=True)
            poller.start()
            try:
                self._dispatch()
            finally:
                self._stopping = self._ended = True
                self._wind_up(poller)
        if self._failure:
            raise self._failure

    def _dispatch(self) -> None:
        detached = None
        while True:
            session = self._session
            if self._stopping:
                if not session or not session.attached:
                    return
                if session is not detached:
                    with suppress(Unavailable):
                        session.detach()
                        detached = session
            with suppress(queue.Empty):
                self._start(self._granted.get(timeout=LOOK_AGAIN))

    def _wind_up(self, poller: threading.Thread) -> None:
        """Gives the handlers their time to stop, and leaves no thread that is not stuck."""
        if session := self._session:
            session._end(WORKER_ENDED)
            until = time.monotonic() + session.stop_within
            for thread in [*self._running.copy().values(), *session._threads, poller]:
                if thread.is_alive():
                    thread.join(max(until - time.monotonic(), 0))

    def _poll(self) -> None:
        try:
            while session := self._await_session():
                self._session = session
                try:
                    self._serve(session)
                finally:
                    session._end(WORKER_ENDED)
        except Exception as error:  # noqa: BLE001 (`run` raises it)
            self._fail(error)

    def _await_session(self) -> Session | None:
        complaint = None
        while not self._stopping:
            self._sidecar._require_running()
            try:
                return self._attach()
            except Unavailable as error:
                if complaint != (complaint := str(error)):
                    log.warning("%s; still trying", complaint)
                time.sleep(ATTACH_RETRY)
        return None

    def _serve(self, session: Session) -> None:
        while session.attached and not self._ended:
            lost = []
            for event in session.poll():
                if event.type == "granted":
                    self._granted.put(event.lease)
                elif event.type == "lost":
                    log.warning("lost %r: %s", event.lease.key, event.lease.loss)
                    lost.append(event.lease)
            if lost:
                # A thread cannot be killed, and one that is stuck must not keep its lease idle.
                timer = threading.Timer(session.stop_within, _release_all, [lost])
                timer.daemon = True
                timer.start()

    def _start(self, lease: Lease) -> None:
        if lease.stop_requested:
            return lease.release()
        if lease.key in self._running:
            return lease.release(STILL_RUNNING)
        thread = threading.Thread(target=self._work, args=[lease], name=lease.key, daemon=True)
        self._running[lease.key] = thread
        try:
            thread.start()
        except RuntimeError as error:
            del self._running[lease.key]
            lease.release(describe(error))

    def _work(self, lease: Lease) -> None:
        failure = "the handler's thread exited"
        try:
            if not lease.stop_requested:
                self._handler(lease)
            failure = handler_returned(lease)
        except Exception as error:  # noqa: BLE001 (it is logged and reported)
            failure = handler_raised(lease, error)
        finally:
            del self._running[lease.key]
            lease.release(failure)

    def _plain(self, function: Callable[[Subject], Any], role: str) -> Callable[[Subject], Any]:
        """No retry can make an async function run here, so one ends the worker."""
        require_plain(function, role)

        def call(subject: Subject) -> Any:
            result = function(subject)
            try:
                return plain_result(result, role)
            except WrongWorker as error:
                self._fail(error)
                raise

        return call

    def _fail(self, error: Exception) -> None:
        self._failure = self._failure or error
        self.stop()


def _release_all(leases: list[Lease]) -> None:
    for lease in leases:
        lease.release(lease.loss or "")
