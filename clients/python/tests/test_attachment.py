"""The clock rules at their exact moments, by a made-up clock."""

import unittest
from unittest.mock import Mock, patch

from support import GRANT, LOST, STOP

from conformance.sidecar import terms
from leasehold import NotHolder, Unavailable
from leasehold._core.attachment import Attachment
from leasehold._core.lease import BaseLease


class PlainLease(BaseLease):
    wakes = 0

    def _wake(self):
        self.wakes += 1


class AttachmentTest(unittest.TestCase):
    def setUp(self):
        self.time = 0
        clock = patch("leasehold._core.clock.time", Mock(clock_gettime=lambda _: self.time))
        clock.start()
        self.addCleanup(clock.stop)
        self.attachment = Attachment(terms(9, 0.5), lambda it: PlainLease(it, Mock()), Mock())
        self.leases = []

    def poll(self, sent, answered, *events):
        self.time = sent
        self.attachment.begin_poll()
        self.time = answered
        heard = self.attachment.poll_answered({"cursor": 1, "valid_for_ms": 8000, "events": events})
        self.leases += [event.lease for event in heard if event.type == "granted"]
        return [event.type for event in heard]

    def held_at(self, time, number=0):
        self.time = time
        return self.leases[number].held

    def test_a_grant_counts_from_the_sending_of_the_poll(self):
        self.assertEqual(self.poll(0, 5, GRANT), ["granted"])
        self.assertEqual([self.held_at(7.9), self.held_at(8)], [True, False])

    def test_a_grant_that_comes_too_late_is_lost_at_once(self):
        self.assertEqual(self.poll(0, 8, GRANT), ["granted", "lost"])

    def test_each_answer_extends_it_without_waking_it(self):
        self.poll(0, 0, GRANT)
        self.assertEqual(self.poll(6, 7), [])
        self.assertEqual([self.held_at(13.9), self.held_at(14)], [True, False])
        self.assertEqual(self.leases[0].wakes, 0)

    def test_an_answer_after_the_deadline_revives_nothing_but_can_grant_anew(self):
        self.poll(0, 0, GRANT)
        self.assertEqual(self.poll(7, 9, {**GRANT, "holding": "i"}), ["granted", "lost"])
        self.assertEqual([self.held_at(9), self.held_at(9, number=1)], [False, True])

    def test_no_answer_extends_it_beyond_the_time_to_stop(self):
        self.poll(0, 0, GRANT)
        self.assertEqual(self.poll(1, 2, {**STOP, "within_ms": 10_000}), ["stop-requested"])
        self.poll(8, 8, STOP)
        self.assertTrue(self.leases[0].stop_requested)
        self.assertEqual([self.held_at(10.9), self.held_at(11)], [True, False])
        self.assertEqual(self.poll(11, 11), ["lost"])

    def test_the_next_look_at_the_clock_is_at_the_deadline_and_wakes_the_lease(self):
        self.poll(0, 0, GRANT)
        self.time = 7.875
        self.assertEqual((self.attachment.expire(), self.leases[0].wakes), (0.125, 0))
        self.time = 8
        self.assertEqual((self.attachment.expire(), self.leases[0].wakes), (0.25, 1))

    def test_a_loss_is_told_once_with_its_reason(self):
        self.poll(0, 0, GRANT)
        self.assertEqual([self.poll(1, 1, LOST), self.poll(2, 2, LOST)], [["lost"], []])
        self.assertEqual(self.leases[0].loss, "taken")

    def test_a_loss_is_told_even_if_the_work_noticed_it_first(self):
        self.poll(0, 0, GRANT)
        self.assertFalse(self.held_at(8))
        self.leases[0]._release("")
        self.assertEqual(self.poll(9, 9), ["lost"])

    def test_a_release_is_no_loss(self):
        self.poll(0, 0, GRANT)
        self.leases[0]._release("")
        self.assertEqual((self.poll(1, 1), self.held_at(1)), ([], False))

    def test_a_repeated_grant_and_an_unknown_event_are_ignored(self):
        self.poll(0, 0, GRANT)
        self.assertEqual(self.poll(1, 1, GRANT, {"type": "novel", "holding": "h"}), [])

    def test_it_ends_after_a_term_of_silence(self):
        for self.time, attached in [(8.9, True), (9, False)]:
            self.attachment.poll_failed(Unavailable())
            self.assertEqual(self.attachment.attached, attached)

    def test_a_409_loses_every_lease(self):
        self.poll(0, 0, GRANT)
        [event] = self.attachment.poll_failed(NotHolder("detached"))
        self.assertEqual((event.type, event.lease.loss), ("lost", "detached"))
