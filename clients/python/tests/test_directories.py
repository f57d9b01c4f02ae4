"""Both kinds of directory, and the hash of shards."""

import json
import unittest
from pathlib import Path

from support import TasksCase, ThreadsCase, take

from conformance.sidecar import PATIENCE
from leasehold import AsyncDirectory, Directory, Refused, Route, Unavailable, shard_of

HELD = {"key": "a", "state": "held", "address": "http://h:1", "token": 7, "age_ms": 250}
STREAM = f"""HTTP/1.0 200 OK\r\n\r
event: route\ndata: {json.dumps(HELD)}\n
event: route\ndata: {{"key": "b", "state": "paused", "age_ms": 0}}\n
event: current\ndata: {{}}\n
:\n
event: novel\ndata: {{}}\n
event: route\ndata: {{"key": "a", "state": "unheld", "age_ms": 0}}\n
event: route\ndata: {{"key": "cut sho"""


class ShardTest(unittest.TestCase):
    def test_it_agrees_with_the_published_vectors(self):
        vectors = json.loads((Path(__file__).parents[3] / "docs/shard-vectors.json").read_bytes())
        self.assertGreater(len(vectors), 20)
        for vector in vectors:
            self.assertEqual(shard_of(vector["text"], vector["shards"]), vector["key"])


class EitherDirectory:
    def test_a_lookup_sends_its_options(self):
        directory = self.kind(self.sidecar, shards=4)
        found = self.begin(lambda: directory.lookup("é &", wait=5, after_token=6))
        request = take(self.server.calls)
        request.answer(200, HELD)
        query = "key=%C3%A9+%26&shards=4&wait_seconds=5&after_token=6"
        self.assertEqual(request.path, f"/v1/route?{query}")
        route = found.result(PATIENCE)
        self.assertEqual((route, route.age), (Route("a", "held", "http://h:1", 7), 0.25))

    def test_another_count_of_shards_is_refused(self):
        found = self.begin(self.kind(self.sidecar).lookup, "a")
        self.call("/v1/route?key=a", 409)
        self.assertRaises(Refused, found.result, PATIENCE)

    def test_another_server_is_named_as_such(self):
        found = self.begin(self.kind(self.sidecar).lookup, "a")
        take(self.server.calls).send(b"HTTP/1.0 404 -\r\n\r\n<html>")
        self.assertRaisesRegex(Refused, "not a Leasehold sidecar", found.result, PATIENCE)

    def test_a_watch_gives_every_route_and_then_each_change(self):
        watching = self.begin(self.watch)
        take(self.server.calls).send(STREAM.encode())
        self.assertRaises(Unavailable, watching.result, PATIENCE)
        heard = [[(it.key, it.state) for it in self.seen.get()] for _ in range(self.seen.qsize())]
        self.assertEqual(heard, [[("a", "held"), ("b", "paused")], [("a", "unheld")]])

    def test_a_watch_can_be_refused(self):
        watching = self.begin(self.watch)
        self.call("/v1/routes", 401)
        self.assertRaises(Refused, watching.result, PATIENCE)


class DirectoryTest(EitherDirectory, ThreadsCase):
    kind = Directory

    def watch(self):
        for routes in Directory(self.sidecar).watch():
            self.seen.put(routes)


class AsyncDirectoryTest(EitherDirectory, TasksCase):
    kind = AsyncDirectory

    async def watch(self):
        async for routes in AsyncDirectory(self.sidecar).watch():
            self.seen.put(routes)
