// Checkpoints each lease at a steady rate, and prints a line for all that happens. See `run`.

import { OwnSidecar, Worker } from "../node/dist/index.js";

const [program, store, leases, period] = process.argv.slice(2);

async function hold(lease) {
  console.log(`granted ${lease.key}`);
  let due = performance.now() + Math.random() * period * 1000;
  for (let step = 0; !(await lease.wait(due - performance.now())); step++) {
    const began = performance.now();
    const outcome = await lease.checkpoint(String(step)).then(
      () => "stored",
      () => "failed",
    );
    console.log(`${outcome} ${performance.now() - began}`);
    due += period * 1000;
  }
  if (!lease.held) console.log(`lost ${lease.key}`);
}

const sidecar = await OwnSidecar.start(store, ["--shards", leases], { program });
await new Worker(hold, { sidecar }).run();
await sidecar.close();
