import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { Guard, Misdirected, NotHolder } from "../dist/index.js";
import { deferred, LOST, Rig, STOP } from "./support.mjs";

const KEY_HEADER = "%C3%A9%201";

async function serving(t) {
  const [rig, guard] = [await Rig.start(t), new Guard()];
  await rig.granted((lease) => (rig.seen.put(lease), guard.serve(lease, "state")));
  return { rig, guard };
}

test("it admits only the key and the token that are held", async (t) => {
  const { guard } = await serving(t);
  for (const token of ["7", undefined]) {
    assert.deepEqual(await guard.admit(KEY_HEADER, token, (it) => [it.lease.token, it.state]), [
      7,
      "state",
    ]);
  }
  for (const [key, token] of [[KEY_HEADER, "8"], ["other"], ["%"], []]) {
    await assert.rejects(guard.admit(key, token, assert.fail), Misdirected);
  }
});

test("a handoff admits no more, and waits for a request in flight", async (t) => {
  const [{ rig, guard }, work] = [await serving(t), deferred()];
  const request = guard.admit(KEY_HEADER, "7", () => work.promise);
  await rig.send([STOP]);
  await assert.rejects(guard.admit(KEY_HEADER, "7", assert.fail), Misdirected);
  await sleep(200);
  assert.deepEqual(rig.calls.items, []);
  work.resolve("done");
  assert.deepEqual([await request, await rig.released()], ["done", ""]);
});

for (const event of [{ ...STOP, within_ms: 1000 }, LOST]) {
  test(`a request that runs on after ${event.type} is aborted, and not reported as done`, async (t) => {
    const { rig, guard } = await serving(t);
    const request = guard.admit(KEY_HEADER, "7", ({ signal }) => once(signal, "abort"));
    await Promise.all([assert.rejects(request, NotHolder), rig.send([event]), rig.released()]);
  });
}
