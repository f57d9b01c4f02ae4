import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { NotHolder, Refused, Unavailable, Worker } from "../dist/index.js";
import { deferred, GRANT, KEY, LOST, PREPARE, Rig, STOP, TERM } from "./support.mjs";

test("it attaches with its settings and token", async (t) => {
  const rig = await Rig.start(t);
  const settings = { name: "a", labels: { zone: "z" }, capacity: 2, address: "h:1" };
  rig.run(rig.hold, { ...settings, maxLeases: 3 });
  const request = await rig.attach();
  assert.equal(request.headers.authorization, "Bearer the-token");
  assert.deepEqual(JSON.parse(request.body), { ...settings, max_leases: 3, prepare: false });
  assert.throws(() => new Worker(rig.hold, rig.sidecar), /as an option/);
});

test("each call reaches its route", async (t) => {
  const rig = await Rig.start(t);
  const lease = await rig.granted();
  assert.deepEqual([lease.app, lease.key, lease.token, lease.lastCheckpoint], ["a", KEY, 7, "9"]);
  await assert.rejects(lease.checkpoint(10), TypeError);
  for (const [call, action, body] of [
    [() => lease.checkpoint("é"), "checkpoint", "é"],
    [() => lease.recordLoad(1.5), "load", "1.5"],
    [() => lease.reportBacklog(2), "backlog", "2"],
    [() => lease.setMetric("memory", 3), "metric", "memory=3"],
    [() => lease.setAddress("h:1"), "address", "h:1"],
    [() => lease.finish(), "finish", ""],
  ]) {
    assert.deepEqual(await Promise.all([call(), rig.call(`/v1/holdings/h/${action}`)]), [
      undefined,
      body,
    ]);
  }
  assert.deepEqual([lease.lastCheckpoint, await rig.released()], ["é", ""]);
});

test("giving back stops the handler", async (t) => {
  const rig = await Rig.start(t);
  await Promise.all([(await rig.granted()).giveBack(), rig.call("/v1/holdings/h/give-back")]);
  assert.equal(await rig.released(), "");
});

test("only a 409 loses the lease", async (t) => {
  const rig = await Rig.start(t);
  const lease = await rig.granted();
  for (const [status, error] of [
    [400, Refused],
    [503, Unavailable],
    [409, NotHolder],
  ]) {
    await Promise.all([
      assert.rejects(lease.checkpoint("10"), error),
      rig.call("/v1/holdings/h/checkpoint", status),
    ]);
    assert.deepEqual([lease.held, lease.lastCheckpoint], [status !== 409, "9"]);
  }
});

test("a change of labels wakes one who waits", async (t) => {
  const rig = await Rig.start(t);
  const lease = await rig.granted();
  const changed = lease.waitForLabels({});
  await rig.send([
    { type: "labels", holding: "h", labels: {} },
    { type: "novel", holding: "h" },
    GRANT,
  ]);
  await rig.send([{ type: "labels", holding: "h", labels: { plan: "gold" } }]);
  assert.deepEqual([await changed, lease.labels], [{ plan: "gold" }, { plan: "gold" }]);
  assert.deepEqual(rig.calls.items, []);
});

test("a request to stop aborts one signal, and a loss the other and any call", async (t) => {
  const rig = await Rig.start(t);
  const lease = await rig.granted(async (lease) => {
    rig.seen.put(lease);
    await sleep(TERM, undefined, { signal: lease.lossSignal });
  });
  const { stopSignal, lossSignal } = lease;
  const call = assert.rejects(lease.checkpoint("10"), NotHolder);
  await rig.calls.take();
  await rig.send([STOP]);
  assert.deepEqual([stopSignal.aborted, lossSignal.aborted], [true, false]);
  await rig.send([LOST]);
  await call;
  assert.deepEqual([lease.loss, await rig.released()], ["taken", ""]);
  assert.deepEqual(rig.logged, [`lost "${KEY}": taken`]);
});

test("its own clock aborts the signal while the sidecar is frozen", async (t) => {
  const rig = await Rig.start(t);
  const aborted = once((await rig.granted()).lossSignal, "abort");
  await rig.send([], 1000);
  const [{ target }] = await aborted;
  assert.match(target.reason.message, /did not extend/);
});

test("a lease is seen to be lost straight after the event loop was blocked", async (t) => {
  const rig = await Rig.start(t);
  const lease = await rig.granted();
  await rig.send([], 1000);
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1001);
  assert.deepEqual(
    [lease.held, lease.lossSignal.aborted, lease.stopRequested],
    [false, true, true],
  );
});

test("a handler that throws or returns unasked fails", async (t) => {
  const rig = await Rig.start(t);
  rig.run(async (lease) => assert.equal(lease.token, 7, "it broke"));
  await rig.attach();
  await rig.send([{ ...GRANT, token: 0 }]);
  assert.match(await rig.released(), /it broke/);
  await rig.send([{ ...GRANT, holding: "i" }]);
  assert.match(await rig.released("i"), /without being asked/);
});

test("a release is repeated until it is answered", async (t) => {
  const rig = await Rig.start(t);
  rig.run(async () => {});
  await rig.attach({ term_ms: 50_000 });
  await rig.send([GRANT]);
  (await rig.calls.take()).response.destroy();
  assert.match(await rig.released(), /without being asked/);
});

test("a stuck handler keeps no lease, and gets no twin", async (t) => {
  const rig = await Rig.start(t);
  await rig.granted((lease) => new Promise(() => rig.seen.put(lease)));
  await rig.send([LOST]);
  assert.equal(await rig.released(), "taken");
  await rig.send([{ ...GRANT, holding: "i" }]);
  assert.match(await rig.released("i"), /has not returned/);
});

test("calls are bounded, and hold up neither polls nor releases", async (t) => {
  const rig = await Rig.start(t);
  const lease = await rig.granted();
  const done = Array.from({ length: 200 }, () => lease.recordLoad(1));
  const inFlight = await Promise.all(Array.from({ length: 128 }, () => rig.calls.take()));
  await rig.send([
    { ...GRANT, holding: "i", key: "other" },
    { ...STOP, holding: "i" },
  ]);
  assert.equal(await rig.released("i"), "");
  assert.deepEqual(rig.calls.items, []);
  for (const request of inFlight) request.answer(204);
  for (let left = 200 - 128; left > 0; left--) await rig.call("/v1/holdings/h/load");
  await Promise.all(done);
});

test("it stops while it waits to attach", async (t) => {
  const rig = await Rig.start(t);
  rig.run();
  await rig.polls.take();
  rig.worker.stop();
  assert.equal(await rig.running, undefined);
});

test("it attaches again after a 409 or a 503, but not after a refusal", async (t) => {
  const rig = await Rig.start(t);
  const lease = await rig.granted();
  rig.detach();
  (await rig.polls.take()).answer(503, { detail: "busy" });
  (await rig.polls.take()).answer(401, { detail: "it needs its token" });
  await assert.rejects(rig.running, new Refused("it needs its token"));
  assert.equal(lease.loss, "detached");
});

test("only the grant that names a warm-up gets what it built", async (t) => {
  const rig = await Rig.start(t);
  rig.run(rig.hold, { prepare: async (it) => [it.key, it.labels, it.lastCheckpoint] });
  assert.equal(JSON.parse((await rig.attach()).body).prepare, true);
  await rig.send([PREPARE]);
  assert.equal(await rig.call("/v1/clients/c/warm-ups/w"), "");
  await rig.send([
    { ...GRANT, holding: "i", key: "cold" },
    { ...GRANT, warm_up: "w" },
  ]);
  assert.deepEqual(
    rig.seen.items.map((it) => it.prepared),
    [undefined, [KEY, { a: "b" }, "5"]],
  );
});

test("a warm-up that throws is reported", async (t) => {
  const rig = await Rig.start(t);
  rig.run(rig.hold, { prepare: () => Promise.reject("") });
  await rig.attach();
  await rig.send([PREPARE]);
  assert.equal(await rig.call("/v1/clients/c/warm-ups/w"), "an error with no text");
});

test("a cancelled warm-up is told, and the next waits until it has returned", async (t) => {
  const [rig, stuck] = [await Rig.start(t), deferred()];
  rig.run(rig.hold, { prepare: (warmUp) => (rig.seen.put(warmUp), stuck.promise) });
  await rig.attach();
  await rig.send([PREPARE]);
  for (const [earlier, later] of ["wx", "xy"]) {
    await rig.send([
      { type: "prepare-cancelled", warm_up: earlier },
      { ...PREPARE, warm_up: later, checkpoint: later },
    ]);
  }
  assert.deepEqual(
    rig.seen.items.map((it) => it.signal.aborted),
    [true],
  );
  stuck.resolve();
  assert.equal(await rig.call("/v1/clients/c/warm-ups/y"), "");
  assert.deepEqual(
    rig.seen.items.map((it) => it.lastCheckpoint),
    ["5", "y"],
  );
});

async function startProgram(t, rig) {
  const source = `import { Worker } from "${new URL("../dist/index.js", import.meta.url)}";
    await new Worker((lease) => lease.wait()).run();`;
  const env = { ...process.env, LEASEHOLD_SIDECAR_URL: rig.sidecar.url };
  const child = spawn(process.execPath, ["--input-type=module", "--eval", source], { env });
  t.after(() => child.kill("SIGKILL"));
  await rig.attach();
  return child;
}

for (const signal of ["SIGTERM", "SIGINT"]) {
  test(`${signal} hands over, and the program then ends`, async (t) => {
    const rig = await Rig.start(t);
    const child = await startProgram(t, rig);
    await rig.send([GRANT]);
    child.kill(signal);
    await rig.call("/v1/clients/c", 202);
    await rig.send([STOP]);
    assert.equal(await rig.released(), "");
    rig.detach();
    assert.deepEqual(await once(child, "exit"), [0, null]);
  });
}

test("a later signal has its usual effect", async (t) => {
  const rig = await Rig.start(t);
  const child = await startProgram(t, rig);
  child.kill();
  await rig.call("/v1/clients/c", 202);
  await sleep(1100);
  child.kill();
  assert.deepEqual(await once(child, "exit"), [null, "SIGTERM"]);
});
