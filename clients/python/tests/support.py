"""A scripted sidecar, and a worker of either kind that runs against it."""

import asyncio
import inspect
import logging
import queue
import threading
import time
import unittest
from concurrent.futures import Future
from unittest.mock import patch

from conformance.sidecar import PATIENCE, ScriptedSidecar, terms
from leasehold import AsyncWorker, Sidecar, Worker

TERM = 600
KEY = "é 1"
GRANT = {"type": "granted", "holding": "h", "key": KEY, "token": 7, "checkpoint": "9", "labels": {}}
PREPARE = {"type": "prepare", "warm_up": "w", "key": KEY, "checkpoint": "5", "labels": {"a": "b"}}
STOP = {"type": "stop-requested", "holding": "h", "within_ms": TERM * 1000}
LOST = {"type": "lost", "holding": "h", "reason": "taken"}

logging.getLogger("leasehold").addHandler(logging.NullHandler())


def take(items):
    return items.get(timeout=PATIENCE)


def wait_until(condition):
    until = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < until, "the condition never held"
        time.sleep(0.005)


def in_thread(function, *arguments):
    outcome = Future()

    def run():
        try:
            outcome.set_result(function(*arguments))
        except BaseException as error:  # noqa: BLE001 (the future has it)
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome


class SidecarCase(unittest.TestCase):
    def setUp(self):
        self.server = ScriptedSidecar()
        self.addCleanup(self.server.server_close)
        self.sidecar = Sidecar(self.server.url, "the-token")
        self.seen = queue.SimpleQueue()

    def attach(self, term=TERM, stop_within=TERM):
        request = take(self.server.polls)
        self.assertEqual(request.path, "/v1/clients")
        request.answer(201, terms(term, stop_within))
        self.poll = take(self.server.polls)
        return request

    def send(self, *events, valid_for=TERM):
        """Returns once the client has acted on them."""
        self.poll.answer(200, {"cursor": 1, "valid_for_ms": valid_for * 1000, "events": events})
        self.poll = take(self.server.polls)

    def call(self, path, status=204):
        """Answers the next call, which must be to that path, and returns its body."""
        request = take(self.server.calls)
        self.assertEqual(request.path, path)
        request.answer(status, {"detail": "no"} if status >= 400 else None)
        return request.body

    def released(self, holding="h"):
        return self.call(f"/v1/holdings/{holding}/release")

    def see_off(self):
        """Plays the sidecar's part after `stop`."""
        while (request := take(self.server.calls)).method != "DELETE":
            request.answer(204)
        request.answer(202)
        self.poll.refuse(409, "detached")


class ThreadsCase(SidecarCase):
    def start(self, handler=None, **settings):
        self.worker = Worker(handler or self.hold, self.sidecar, **settings)
        self.addCleanup(self.abandon)
        self.running = in_thread(self.worker.run)

    def abandon(self):
        """A worker that polled on could reach a later test that is given the same port."""
        self.worker.stop()
        if session := self.worker._session:
            session._end("the test has ended")

    def hold(self, lease):
        self.seen.put(lease)
        lease.wait()

    def fitted(self, function):
        return function

    def begin(self, function, *arguments):
        return in_thread(function, *arguments)


class TasksCase(SidecarCase):
    def setUp(self):
        super().setUp()
        started = Future()
        # The end of a test cancels its worker, and nothing answers that worker then.
        farewell = patch("leasehold._tasks.worker.FAREWELL", 0)
        farewell.start()
        self.addCleanup(farewell.stop)

        async def idle():
            started.set_result((asyncio.get_running_loop(), done := asyncio.Event()))
            await done.wait()

        ended = in_thread(asyncio.run, idle())
        self.loop, done = started.result(PATIENCE)
        self.addCleanup(ended.result, PATIENCE)
        self.addCleanup(self.loop.call_soon_threadsafe, done.set)

    def start(self, handler=None, **settings):
        self.worker = AsyncWorker(handler or self.hold, self.sidecar, **settings)
        self.running = self.begin(self.worker.run)

    async def hold(self, lease):
        self.seen.put(lease)
        await lease.wait()

    def fitted(self, function):
        """The function, as this kind of worker takes it."""

        async def call(*arguments):
            result = function(*arguments)
            return await result if inspect.isawaitable(result) else result

        return call

    def begin(self, function, *arguments):
        return asyncio.run_coroutine_threadsafe(self.fitted(function)(*arguments), self.loop)
