"""Both kinds of worker, against a scripted sidecar."""

import asyncio
import json
import threading
from contextlib import suppress
from functools import partial
from unittest.mock import patch

from support import (
    GRANT,
    KEY,
    LOST,
    PREPARE,
    STOP,
    SidecarCase,
    TasksCase,
    ThreadsCase,
    in_thread,
    take,
    wait_until,
)

from conformance.sidecar import PATIENCE
from leasehold import NotHolder, Refused, Session, Unavailable, Worker

WARM_UP = "/v1/clients/c/warm-ups/w"


class EitherWorker:
    def setUp(self):
        super().setUp()
        self.unstick = threading.Event()
        self.addCleanup(self.unstick.set)

    def granted(self, **settings):
        self.start(**settings)
        self.attach()
        self.send(GRANT)
        return take(self.seen)

    def test_it_attaches_with_its_settings_and_token(self):
        self.start(name="a", labels={"zone": "z"}, capacity=2, max_leases=3, address="h:1")
        request = self.attach()
        self.assertEqual(request.authorization, "Bearer the-token")
        settings = {"name": "a", "labels": {"zone": "z"}, "capacity": 2, "max_leases": 3}
        self.assertEqual(json.loads(request.body), {**settings, "address": "h:1", "prepare": False})

    def test_each_call_reaches_its_route(self):
        lease = self.granted()
        self.assertEqual((lease.app, lease.key, lease.token), ("a", KEY, 7))
        self.assertEqual(lease.last_checkpoint, "9")
        for function, arguments, action, body in [
            (lease.checkpoint, ["é"], "checkpoint", "é"),
            (lease.record_load, [1.5], "load", "1.5"),
            (lease.report_backlog, [2], "backlog", "2"),
            (lease.set_metric, ["memory", 3], "metric", "memory=3"),
            (lease.set_address, ["h:1"], "address", "h:1"),
            (lease.finish, [], "finish", ""),
        ]:
            done = self.begin(function, *arguments)
            self.assertEqual(self.call(f"/v1/holdings/h/{action}"), body)
            done.result(PATIENCE)
        self.assertEqual((lease.last_checkpoint, self.released()), ("é", ""))

    def test_giving_back_stops_the_handler(self):
        self.begin(self.granted().give_back)
        self.call("/v1/holdings/h/give-back")
        self.assertEqual(self.released(), "")

    def test_only_a_409_loses_the_lease(self):
        lease = self.granted()
        for status, error, held in [(400, Refused, 1), (503, Unavailable, 1), (409, NotHolder, 0)]:
            done = self.begin(lease.checkpoint, "10")
            self.call("/v1/holdings/h/checkpoint", status)
            self.assertRaises(error, done.result, PATIENCE)
            self.assertEqual((lease.held, lease.last_checkpoint), (held, "9"))
        self.assertRaises(NotHolder, self.begin(lease.checkpoint, "11").result, PATIENCE)

    def test_an_answer_that_is_cut_short_can_be_repeated(self):
        done = self.begin(self.granted().checkpoint, "10")
        take(self.server.calls).send(b"HTTP/1.1 409 -\r\nContent-Length: 99\r\n\r\n{")
        self.assertRaises(Unavailable, done.result, PATIENCE)

    def test_a_change_of_labels_wakes_one_who_waits(self):
        lease = self.granted()
        changed = self.begin(lease.wait_for_labels, {})
        self.send({"type": "labels", "holding": "h", "labels": {}})
        self.assertFalse(changed.done())
        self.send({"type": "labels", "holding": "h", "labels": {"plan": "gold"}})
        self.assertEqual([changed.result(PATIENCE), lease.labels], [{"plan": "gold"}] * 2)

    def test_a_handler_that_raises_or_returns_unasked_fails(self):
        self.start(self.fitted(lambda lease: 1 // lease.token))
        self.attach()
        self.send({**GRANT, "token": 0})
        self.assertIn("ZeroDivisionError", self.released())
        self.send({**GRANT, "holding": "i"})
        self.assertIn("without being asked", self.released("i"))

    def test_a_release_is_repeated_until_it_is_answered(self):
        self.start(self.fitted(lambda _: None))
        self.attach(term=50)
        self.send(GRANT)
        take(self.server.calls).drop()
        self.assertIn("without being asked", self.released())

    def test_a_handler_stops_by_its_own_clock_while_the_sidecar_is_frozen(self):
        lease = self.granted()
        self.send(valid_for=1)
        self.assertEqual(self.released(), "")
        self.assertIn("did not extend", lease.loss)

    def test_calls_are_bounded_and_hold_up_neither_polls_nor_releases(self):
        lease = self.granted()
        done = [self.begin(lease.record_load, 1) for _ in range(200)]
        in_flight = [take(self.server.calls) for _ in range(128)]
        self.send({**GRANT, "holding": "i", "key": "other"}, {**STOP, "holding": "i"})
        self.assertEqual(self.released("i"), "")
        self.assertTrue(self.server.calls.empty())
        for request in in_flight:
            request.answer(204)
        for _ in range(200 - 128):
            self.call("/v1/holdings/h/load")
        self.assertEqual([it.result(PATIENCE) for it in done], [None] * 200)

    def test_unanswered_releases_do_not_hold_up_polls(self):
        self.start(self.fitted(lambda _: None))
        self.attach()
        self.send(*({**GRANT, "holding": str(it), "key": str(it)} for it in range(200)))
        self.assertTrue(take(self.server.calls).path.endswith("/release"))
        self.send()
        self.assertEqual(self.poll.path, "/v1/clients/c/poll")

    def test_stop_hands_over_and_returns(self):
        lease = self.granted()
        self.worker.stop()
        self.call("/v1/clients/c", 202)
        self.assertFalse(lease.stop_requested)
        self.send(STOP)
        self.assertEqual(self.released(), "")
        self.poll.refuse(409, "detached")
        self.assertIsNone(self.running.result(PATIENCE))

    def test_it_stops_while_it_waits_to_attach(self):
        self.start()
        take(self.server.polls)
        self.worker.stop()
        self.assertIsNone(self.running.result(PATIENCE))

    def test_it_attaches_again_after_a_503_but_not_after_a_refusal(self):
        self.start()
        take(self.server.polls).refuse(503, "busy")
        take(self.server.polls).refuse(401, "it needs its token")
        self.assertRaisesRegex(Refused, "needs its token", self.running.result, PATIENCE)

    def test_only_the_grant_that_names_a_warm_up_gets_what_it_built(self):
        self.start(prepare=self.fitted(lambda it: (it.key, it.labels, it.last_checkpoint)))
        self.assertTrue(json.loads(self.attach().body)["prepare"])
        self.send(PREPARE)
        self.assertEqual(self.call(WARM_UP), "")
        self.send({**GRANT, "holding": "i", "key": "cold"})
        self.assertIsNone(take(self.seen).prepared)
        self.send({**GRANT, "warm_up": "w"})
        self.assertEqual(take(self.seen).prepared, (KEY, {"a": "b"}, "5"))

    def test_a_warm_up_that_raises_is_reported(self):
        self.start(prepare=self.fitted(lambda _: 1 // 0))
        self.attach()
        self.send(PREPARE)
        self.assertIn("ZeroDivisionError", self.call(WARM_UP))

    def test_a_cancelled_warm_up_is_told_and_the_next_waits_until_it_has_returned(self):
        self.start(prepare=self.stuck)
        self.attach()
        self.send(PREPARE)
        first = take(self.seen)
        for earlier, later in ["wx", "xy"]:
            with self.assertLogs("leasehold") as logs:
                cancellation = {"type": "prepare-cancelled", "warm_up": earlier}
                self.send(cancellation, {**PREPARE, "warm_up": later, "checkpoint": later})
                wait_until(lambda: logs.output or not self.seen.empty())
        self.assertTrue(first.cancelled and self.seen.empty())
        self.unstick.set()
        self.assertEqual(self.call("/v1/clients/c/warm-ups/y"), "")
        self.assertEqual(take(self.seen).last_checkpoint, "y")

    def test_a_stuck_handler_keeps_no_lease_and_gets_no_twin(self):
        self.start(self.stuck)
        self.attach(stop_within=0.01)
        self.send(GRANT)
        take(self.seen)
        self.send(LOST)
        self.assertEqual(self.released(), "taken")
        self.send({**GRANT, "holding": "i"})
        self.assertIn("has not returned", self.released("i"))

    def assert_refused_for(self, event, advice):
        self.attach()
        self.send(event)
        self.see_off()
        self.assertRaisesRegex(TypeError, advice, self.running.result, PATIENCE)


async def idle(*_):
    await asyncio.Event().wait()


class WorkerTest(EitherWorker, ThreadsCase):
    def stuck(self, subject):
        self.seen.put(subject)
        self.unstick.wait()

    def test_it_refuses_an_async_function_at_once(self):
        class Handler:
            __call__ = idle

        for function in [idle, partial(idle, 1), Handler()]:
            self.assertRaisesRegex(TypeError, "handler.*AsyncWorker", Worker, function)
            self.assertRaisesRegex(TypeError, "prepare.*Async", Worker, print, prepare=function)

    def test_an_async_handler_behind_a_lambda_ends_it(self):
        self.start(lambda lease: idle(lease))
        self.assert_refused_for(GRANT, "handler.*AsyncWorker")

    def test_an_async_prepare_behind_a_lambda_ends_it(self):
        self.start(prepare=lambda warm_up: idle(warm_up))
        self.assert_refused_for(PREPARE, "prepare.*AsyncWorker")


class AsyncWorkerTest(EitherWorker, TasksCase):
    async def stuck(self, subject):
        self.seen.put(subject)
        while not self.unstick.is_set():
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0.01)

    def test_a_plain_handler_ends_it(self):
        self.start(lambda _: None)
        self.assert_refused_for(GRANT, "handler.*threaded Worker")

    def test_a_plain_prepare_ends_it(self):
        self.start(prepare=lambda _: None)
        self.assert_refused_for(PREPARE, "prepare.*threaded Worker")

    async def sleep_until_cancelled(self, lease):
        self.seen.put(lease)
        try:
            await idle()
        except asyncio.CancelledError as cancellation:
            if lease.held:
                await lease.checkpoint("last")
            self.seen.put(cancellation)
            raise

    def test_a_loss_cancels_the_task_and_a_request_to_stop_does_not(self):
        self.granted(handler=self.sleep_until_cancelled)
        self.send(STOP)
        self.assertTrue(self.seen.empty())
        self.send(LOST)
        self.assertEqual((take(self.seen).args, self.released()), (("taken",), ""))

    def test_its_own_clock_cancels_the_task_while_the_sidecar_is_frozen(self):
        self.granted(handler=self.sleep_until_cancelled)
        self.send(valid_for=1)
        self.assertIn("did not extend", str(take(self.seen)))

    @patch("leasehold._tasks.worker.FAREWELL", PATIENCE)
    def test_cancelling_it_lets_handlers_save_gives_back_and_leaves_no_task(self):
        lease = self.granted(handler=self.sleep_until_cancelled)
        self.running.cancel()
        calls = {}
        for _ in range(3):
            request = take(self.server.calls)
            calls[request.path.rpartition("/")[2]] = request.body
            request.answer(204)
        self.assertEqual(calls, {"c": "", "checkpoint": "last", "release": ""})
        # Those of the fixture and of the question remain.
        wait_until(lambda: len(self.begin(asyncio.all_tasks).result(PATIENCE)) == 2)
        self.assertFalse(lease.held)


class SessionTest(SidecarCase):
    def test_it_gives_the_events_to_a_loop_of_your_own(self):
        def loop():
            session = Session(self.sidecar)
            while session.attached:
                for event in session.poll():
                    self.seen.put(event.type)
                    if event.type == "stop-requested":
                        event.lease.release("it broke")

        ended = in_thread(loop)
        self.attach()
        self.send(GRANT, {**GRANT, "holding": "i"}, {**STOP, "type": "labels", "labels": {}}, STOP)
        self.assertEqual(self.released(), "it broke")
        self.poll.refuse(409, "detached")
        ended.result(PATIENCE)
        events = [self.seen.get() for _ in range(self.seen.qsize())]
        self.assertEqual(events, ["granted", "granted", "labels", "stop-requested", "lost"])
