// A worker for the Rust suite. It notes each step in a file named after the lease.

import { appendFileSync } from "node:fs";

import { Worker } from "../dist/index.js";

async function count(lease) {
  let step = Number(lease.lastCheckpoint ?? 0);
  while (!lease.stopRequested) {
    appendFileSync(lease.key, `${++step} node ${lease.token}\n`);
    await lease.wait(100);
  }
  await lease.checkpoint(String(step));
}

await new Worker(count, { name: "node" }).run();
