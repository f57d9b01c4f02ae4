import { setMaxListeners } from "node:events";

import { now, type Term } from "./clock.js";
import { NotHolder } from "./errors.js";
import type { Granted, Labels } from "./protocol.js";
import { Changes } from "./waiting.js";

export const RAN_OUT = "the sidecar did not extend the lease in time";
const OVERSTAYED = "its handler did not stop within the handoff timeout";

/** One holding of one key, and the deadline that this process keeps for it. It does no I/O. */
export class Holding {
  readonly grant: Granted;
  readonly changes = new Changes();
  readonly stopping = new AbortController();
  readonly losing = new AbortController();
  labels: Labels;
  /** Set by a request to stop. No extension reaches past it. */
  limit = Infinity;
  readonly #term: Term;
  #loss: string | undefined;

  constructor(grant: Granted, term: Term) {
    this.grant = grant;
    this.labels = grant.labels;
    this.#term = term;
    setMaxListeners(0, this.stopping.signal, this.losing.signal);
  }

  get timeLeft(): number {
    return Math.min(this.#term.deadline, this.limit) - now();
  }

  /** Reads the clock, since no timer fires while the event loop is blocked. */
  checkLoss(): string | undefined {
    if (this.#loss === undefined && this.timeLeft <= 0) this.lose(RAN_OUT);
    return this.#loss;
  }

  relabel(labels: Labels): void {
    this.labels = labels;
    this.changes.notify();
  }

  stopBy(limit: number): void {
    this.limit = Math.min(this.limit, limit);
    this.stopping.abort();
    this.changes.notify();
  }

  lose(reason: string): void {
    if (this.#loss !== undefined) return;
    const expiry = this.limit <= this.#term.deadline ? OVERSTAYED : RAN_OUT;
    this.#loss = this.timeLeft <= 0 ? expiry : reason;
    const error = new NotHolder(`no longer the holder of "${this.grant.key}": ${this.#loss}`);
    this.losing.abort(error);
    this.stopping.abort(error);
    this.changes.notify();
  }
}
