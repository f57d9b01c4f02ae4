import assert from "node:assert/strict";
import { test } from "node:test";

import { countingSleep } from "../dist/clock.js";

test("the clock counts sleep, and ignores a wall clock that is set", () => {
  const time = { steady: 10, wall: 5_000_000, sinceBoot: 700 };
  const now = countingSleep({
    steady: () => time.steady,
    wall: () => time.wall,
    sinceBoot: () => time.sinceBoot,
  });
  const after = (changes) => {
    for (const [clock, ms] of Object.entries(changes)) time[clock] += ms;
    return now();
  };
  assert.equal(after({ steady: 100, wall: 100, sinceBoot: 100 }), 110);
  assert.equal(after({ wall: 60_000, sinceBoot: 60_000 }), 60_110);
  assert.equal(after({ wall: 3_600_000 }), 60_110);
  assert.equal(after({ wall: -7_200_000 }), 60_110);
  assert.equal(after({ wall: 1_000, sinceBoot: 1_000 }), 61_110);
});
