"""Both kinds of guard."""

import asyncio
import threading

from support import GRANT, LOST, STOP, TasksCase, ThreadsCase, take, wait_until

from conformance.sidecar import PATIENCE
from leasehold import AsyncGuard, Guard, Misdirected, NotHolder

KEY_HEADER = "%C3%A9%201"


class EitherGuard:
    def setUp(self):
        super().setUp()
        self.guard = self.kind()
        self.may_end = threading.Event()
        self.addCleanup(self.may_end.set)
        self.assertFalse(self.admits(KEY_HEADER))
        self.start(lambda lease: self.guard.serve(lease, "state"))
        self.attach()
        self.send(GRANT)
        wait_until(lambda: self.admits(KEY_HEADER))

    def admits(self, key, token=None):
        try:
            return self.begin(self.request, key, token).result(PATIENCE) == (7, "state")
        except Misdirected:
            return False

    def begin_slow_request(self):
        request = self.begin(self.slow_request)
        take(self.seen)
        return request

    def test_it_admits_only_the_key_and_the_token_that_are_held(self):
        asked = [(KEY_HEADER, "7"), (KEY_HEADER, "8"), ("other", None), (None, None)]
        self.assertEqual([self.admits(*it) for it in asked], [True, False, False, False])

    def test_a_handoff_admits_no_more_and_waits_for_a_request_in_flight(self):
        request = self.begin_slow_request()
        self.send(STOP)
        self.assertFalse(self.admits(KEY_HEADER))
        self.may_end.wait(0.2)
        self.assertTrue(self.server.calls.empty())
        self.may_end.set()
        self.assertEqual((request.result(PATIENCE), self.released()), (None, ""))

    def test_a_request_that_outlasts_the_wait_is_not_reported_as_done(self):
        self.assert_request_fails_after({**STOP, "within_ms": 1000})

    def test_nor_is_one_whose_lease_was_lost(self):
        self.assert_request_fails_after(LOST)

    def assert_request_fails_after(self, event):
        request = self.begin_slow_request()
        self.send(event)
        self.released()
        if self.kind is Guard:
            self.may_end.set()
        self.assertRaises(NotHolder, request.result, PATIENCE)


class GuardTest(EitherGuard, ThreadsCase):
    kind = Guard

    def request(self, key, token):
        with self.guard.admit(key, token) as (lease, state):
            return lease.token, state

    def slow_request(self):
        with self.guard.admit(KEY_HEADER):
            self.seen.put("admitted")
            self.may_end.wait()


class AsyncGuardTest(EitherGuard, TasksCase):
    kind = AsyncGuard

    async def request(self, key, token):
        async with self.guard.admit(key, token) as (lease, state):
            return lease.token, state

    async def slow_request(self):
        async with self.guard.admit(KEY_HEADER):
            self.seen.put("admitted")
            await asyncio.to_thread(self.may_end.wait)

    def test_a_request_that_its_server_cancels_is_not_waited_for(self):
        self.begin_slow_request().cancel()
        self.send(STOP)
        self.assertEqual(self.released(), "")
