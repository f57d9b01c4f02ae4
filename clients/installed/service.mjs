// Prints what a service sees. Its arguments: its name, the binary, a store, and flags.

import { Directory, OwnSidecar, Worker } from "leasehold";

const [name, program, store, ...flags] = process.argv.slice(2);
const sidecar = await OwnSidecar.start(store, flags, { program });
const directory = new Directory({ sidecar });

async function hold(lease) {
  console.log(`granted ${lease.prepared ?? "cold"}`);
  await lease.checkpoint(name);
  await lease.setAddress("127.0.0.1:1");
  console.log(`found ${(await directory.lookup(lease.key, { waitMs: 60_000 })).address}`);
  for await (const routes of directory.watch()) {
    console.log(`watched ${routes[0].key}`);
    break;
  }
  for (let labels = {}; !lease.stopRequested;) {
    labels = await lease.waitForLabels(labels);
    console.log(`plan ${labels.plan}`);
  }
}

console.log(`url ${sidecar.url}`);
const prepare = (warmUp) => `warm from ${warmUp.lastCheckpoint}`;
await new Worker(hold, { sidecar, name, prepare }).run();
await sidecar.close();
