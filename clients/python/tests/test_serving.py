"""Warm-ups, the guard and the hash of shards, against a scripted sidecar."""

import json
import queue
import threading
import unittest
from pathlib import Path
from typing import Any

from leasehold import Guard, Lease, Misdirected, NotHolder, Session, Sidecar, WarmUp, shard_of

PATIENCE = 30
GRANT = {
    "type": "granted",
    "holding": "h",
    "key": "é 1",
    "token": 7,
    "checkpoint": "9",
    "labels": {},
}
PREPARE = {"type": "prepare", "warm_up": "w", "key": "é 1", "checkpoint": "5", "labels": {"a": "b"}}
KEY_HEADER = "%C3%A9%201"


class Scripted(Sidecar):
    def __init__(self) -> None:
        self.events: tuple[dict[str, Any], ...] = ()
        self.reports: queue.Queue[str] = queue.Queue()

    def _call(self, method: str, path: str, body: str, timeout: float) -> Any:
        if path == "/v1/clients":
            return {"client": "c", "name": "n", "app": "a", "term_ms": 9000, "stop_within_ms": 500}
        if "/warm-ups/" in path:
            self.reports.put(body)
        return {"cursor": 1, "valid_for_ms": 600_000, "events": self.events}

    def send(self, session: Session, *events: dict[str, Any]) -> list[Lease]:
        self.events = events
        return [event.lease for event in session.poll()]


class ShardTest(unittest.TestCase):
    def test_it_agrees_with_the_published_vectors(self) -> None:
        vectors = json.loads((Path(__file__).parents[3] / "docs/shard-vectors.json").read_text())
        self.assertGreater(len(vectors), 20)
        for vector in vectors:
            self.assertEqual(shard_of(vector["text"], vector["shards"]), vector["key"])


class WarmUpTest(unittest.TestCase):
    def setUp(self) -> None:
        self.sidecar = Scripted()

    def test_only_the_grant_that_names_it_gets_what_was_built(self) -> None:
        session = Session(self.sidecar, prepare=lambda it: (it.key, it.labels, it.last_checkpoint))
        self.sidecar.send(session, PREPARE)
        self.assertEqual(self.sidecar.reports.get(timeout=PATIENCE), "")
        cold, warm = self.sidecar.send(session, GRANT, {**GRANT, "holding": "i", "warm_up": "w"})
        self.assertEqual([cold.prepared, warm.prepared], [None, ("é 1", {"a": "b"}, "5")])

    def test_an_exception_is_reported(self) -> None:
        with self.assertLogs("leasehold"):
            self.sidecar.send(Session(self.sidecar, prepare=lambda _: 1 // 0), PREPARE)
            self.assertIn("ZeroDivisionError", self.sidecar.reports.get(timeout=PATIENCE))

    def test_it_is_told_of_a_cancellation_and_the_next_waits_until_it_has_returned(self) -> None:
        calls: queue.Queue[WarmUp] = queue.Queue()
        released = threading.Event()
        self.addCleanup(released.set)

        def hang(warm_up: WarmUp) -> None:
            calls.put(warm_up)
            released.wait()

        session = Session(self.sidecar, prepare=hang)
        self.sidecar.send(session, PREPARE)
        first = calls.get(timeout=PATIENCE)
        for earlier, later in [("w", "x"), ("x", "y")]:
            cancellation = {"type": "prepare-cancelled", "warm_up": earlier}
            with self.assertLogs("leasehold") as logs:
                self.sidecar.send(
                    session, cancellation, {**PREPARE, "warm_up": later, "checkpoint": later}
                )
                while not logs.output and calls.empty():
                    released.wait(0.001)
        self.assertTrue(first.cancelled and calls.empty())

        released.set()

        self.assertEqual(self.sidecar.reports.get(timeout=PATIENCE), "")
        self.assertEqual([it.last_checkpoint for it in calls.queue], ["y"])


class GuardTest(unittest.TestCase):
    def setUp(self) -> None:
        self.sidecar = Scripted()
        self.session = Session(self.sidecar)
        [self.lease] = self.sidecar.send(self.session, GRANT)
        self.guard: Guard[str] = Guard()
        self.assertFalse(self.admits(KEY_HEADER))
        self.handler = threading.Thread(target=self.guard.serve, args=[self.lease, "state"])
        self.handler.start()
        self.addCleanup(self.lease.release)
        while not self.admits(KEY_HEADER):
            self.handler.join(0.001)

    def admits(self, key: str | None, token: str | None = None) -> bool:
        try:
            with self.guard.admit(key, token) as admitted:
                return admitted == (self.lease, "state")
        except Misdirected:
            return False

    def ask_to_stop(self, within_ms: int) -> None:
        stop = {"type": "stop-requested", "holding": "h", "within_ms": within_ms}
        self.sidecar.send(self.session, stop)

    def test_it_admits_only_the_key_and_the_token_that_are_held(self) -> None:
        asked = [(KEY_HEADER, "7"), (KEY_HEADER, "8"), ("other", None), (None, None)]
        self.assertEqual([self.admits(*it) for it in asked], [True, False, False, False])

    def test_a_handoff_admits_no_more_and_waits_for_a_request_in_flight(self) -> None:
        with self.guard.admit(KEY_HEADER):
            self.ask_to_stop(600_000)
            self.assertFalse(self.admits(KEY_HEADER))
            self.handler.join(0.2)
            self.assertTrue(self.handler.is_alive())
        self.handler.join(PATIENCE)
        self.assertFalse(self.handler.is_alive())

    def test_a_request_that_outlasts_the_wait_is_not_reported_as_done(self) -> None:
        with self.assertRaises(NotHolder), self.guard.admit(KEY_HEADER):
            self.ask_to_stop(1_000)
            self.handler.join(PATIENCE)
            self.assertFalse(self.handler.is_alive())

    def test_nor_is_one_whose_lease_was_lost(self) -> None:
        with self.assertRaises(NotHolder), self.guard.admit(KEY_HEADER):
            self.sidecar.send(self.session, {"type": "lost", "holding": "h", "reason": "taken"})
