// The conformance suite's adapter for this client.

import { createInterface } from "node:readline";

import { Worker } from "../dist/index.js";

const leases = new Map();

createInterface(process.stdin)
  .on("line", (key) => console.log(String(leases.get(key)?.held ?? false)))
  .on("close", () => process.exit());

await new Worker(async (lease) => {
  leases.set(lease.key, lease);
  await new Promise(() => {});
}).run();
