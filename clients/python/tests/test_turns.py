"""The threaded client's limit on calls in flight."""

import unittest

from support import in_thread, wait_until

from conformance.sidecar import PATIENCE
from leasehold._threads.turns import Turns


class TurnsTest(unittest.TestCase):
    def test_a_turn_goes_to_one_who_waits_and_not_to_a_newcomer_or_one_who_gave_up(self):
        turns = Turns(1)
        self.assertEqual([turns.acquire(0), turns.acquire(0)], [True, False])
        waiter = in_thread(turns.acquire, PATIENCE)
        wait_until(lambda: turns._waiting)
        turns.release()
        self.assertEqual([turns.acquire(0), waiter.result(PATIENCE)], [False, True])
        turns.release()
        self.assertTrue(turns.acquire(0))
