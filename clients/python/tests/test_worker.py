"""The worker's loop, against a scripted sidecar."""

import threading
import unittest
from typing import Any

from leasehold import Sidecar, Unavailable, Worker


class Waiting(Sidecar):
    """Leaves an attachment unanswered, as a sidecar does while its store is away."""

    def __init__(self) -> None:
        self.asked = threading.Event()
        self.closed = threading.Event()

    def _call(self, method: str, path: str, body: str, timeout: float) -> Any:
        self.asked.set()
        self.closed.wait()
        raise Unavailable("no answer")


class WorkerTest(unittest.TestCase):
    def test_it_stops_while_it_waits_to_attach(self) -> None:
        sidecar = Waiting()
        self.addCleanup(sidecar.closed.set)
        worker = Worker(lambda _: None, sidecar)
        running = threading.Thread(target=worker.run)
        running.start()
        sidecar.asked.wait()
        worker.stop()
        running.join(30)
        self.assertFalse(running.is_alive())
