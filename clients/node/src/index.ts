/** Hold leases of a Leasehold fleet, through the sidecar that runs beside this process. */

export { Directory, shardOf } from "./directory.js";
export type { LookupOptions, Route } from "./directory.js";
export {
  LeaseholdError,
  Misdirected,
  NotHolder,
  Refused,
  SidecarExited,
  Unavailable,
} from "./errors.js";
export { Guard } from "./guard.js";
export type { Admitted } from "./guard.js";
export type { Lease } from "./lease.js";
export { OwnSidecar } from "./own-sidecar.js";
export type { Labels } from "./protocol.js";
export { Sidecar } from "./sidecar.js";
export type { WarmUp } from "./warm-ups.js";
export { Worker } from "./worker.js";
export type { Handler, WorkerOptions } from "./worker.js";
