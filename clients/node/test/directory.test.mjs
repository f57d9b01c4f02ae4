import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { Directory, Refused, shardOf, Unavailable } from "../dist/index.js";
import { Rig } from "./support.mjs";

const event = (name, data) => `event: ${name}\ndata: ${JSON.stringify(data)}\n\n`;
const route = (key, state) => event("route", { key, state, age_ms: 0 });

test("the hash of shards agrees with the published vectors", () => {
  const vectors = JSON.parse(
    readFileSync(new URL("../../../docs/shard-vectors.json", import.meta.url)),
  );
  assert.ok(vectors.length > 20);
  for (const { text, shards, key } of vectors) assert.equal(shardOf(text, shards), key);
  assert.throws(() => shardOf("a", 0), RangeError);
});

test("a lookup sends its options", async (t) => {
  const { sidecar, calls } = await Rig.start(t);
  const found = new Directory({ sidecar, shards: 4 }).lookup("é &", {
    waitMs: 4500,
    afterToken: 6,
  });
  const [request, held] = [
    await calls.take(),
    { key: "a", state: "held", address: "http://h:1", token: 7 },
  ];
  request.answer(200, { ...held, age_ms: 250 });
  assert.equal(request.path, "/v1/route?key=%C3%A9+%26&shards=4&wait_seconds=5&after_token=6");
  assert.deepEqual(await found, { ...held, ageMs: 250 });
});

test("another count of shards is refused, and so is another server", async (t) => {
  const rig = await Rig.start(t);
  const lookup = () => new Directory({ sidecar: rig.sidecar }).lookup("a");
  await Promise.all([assert.rejects(lookup(), Refused), rig.call("/v1/route?key=a", 409)]);
  const refused = assert.rejects(lookup(), /not a Leasehold sidecar/);
  (await rig.calls.take()).response.writeHead(404).end("<html>");
  await refused;
});

test("a watch gives every route, and then each change", async (t) => {
  const { sidecar, calls } = await Rig.start(t);
  const watch = new Directory({ sidecar }).watch();
  const next = async () => (await watch.next()).value.map((it) => `${it.key} ${it.state}`);
  const [first, { response }] = [next(), await calls.take()];
  const change = route("a", "finished");
  response.write(route("a", "unheld") + route("b", "paused") + event("current", {}));
  response.write(`:\n\n${event("novel", {})}${change.slice(0, 25)}`);
  assert.deepEqual(await first, ["a unheld", "b paused"]);
  response.end(change.slice(25));
  assert.deepEqual(await next(), ["a finished"]);
  await assert.rejects(next(), Unavailable);
});

test("a signal ends a watch, with its reason", async (t) => {
  const [{ sidecar, calls }, abort] = [await Rig.start(t), new AbortController()];
  const watch = new Directory({ sidecar }).watch(abort);
  const first = watch.next();
  (await calls.take()).response.write(event("current", {}));
  assert.deepEqual((await first).value, []);
  abort.abort(new Error("enough"));
  await assert.rejects(watch.next(), /enough/);
});
