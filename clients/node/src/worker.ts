import { describe, type Log, NotHolder, Unavailable } from "./errors.js";
import { Http } from "./http.js";
import type { Lease } from "./lease.js";
import type { Labels, Terms } from "./protocol.js";
import { Session } from "./session.js";
import { Sidecar } from "./sidecar.js";
import { stopOnSignals } from "./signals.js";
import { Changes } from "./waiting.js";
import type { WarmUp } from "./warm-ups.js";

const ATTACH_TIMEOUT_MS = 60_000;
const ATTACH_RETRY_MS = 500;

export type Handler<Prepared = unknown> = (lease: Lease<Prepared>) => Promise<unknown>;

/** The settings that are left out come from the sidecar's flags. */
export interface WorkerOptions<Prepared = unknown> {
  sidecar?: Sidecar;
  name?: string;
  labels?: Labels;
  capacity?: number;
  maxLeases?: number;
  /** Where this process takes requests. */
  address?: string;
  /** Runs before a planned move to this worker. What it returns is the lease's `prepared`. */
  prepare?: (warmUp: WarmUp) => Prepared | Promise<Prepared>;
  /** Gets losses and failures. By default they go to standard error. */
  log?: Log;
}

/**
 * Calls `handler` for each lease that this process is given.
 *
 * A handler should work until `lease.stopRequested`, and then return. If it throws or returns
 * before that, it runs again after a backoff, and the lease's "why" says so.
 */
export class Worker<Prepared = unknown> {
  readonly #handler: Handler<Prepared>;
  readonly #options: WorkerOptions<Prepared>;
  readonly #sidecar: Sidecar;
  readonly #log: Log;
  readonly #stopping = new AbortController();
  readonly #running = new Set<string>();
  readonly #changes = new Changes();

  constructor(handler: Handler<Prepared>, options: WorkerOptions<Prepared> = {}) {
    if (typeof handler !== "function")
      throw new TypeError("a worker's first argument is its handler");
    if (options instanceof Sidecar)
      throw new TypeError("give the sidecar as an option: { sidecar }");
    this.#handler = handler;
    this.#options = options;
    this.#sidecar = options.sidecar ?? new Sidecar();
    this.#log =
      options.log ?? ((message, ...error) => console.warn("leasehold: %s", message, ...error));
  }

  /** Has `run` hand every lease over, and return. */
  stop(): void {
    this.#stopping.abort();
    this.#changes.notify();
  }

  /** Works until `stop`, and attaches again whenever it must. SIGTERM and SIGINT call `stop`. */
  async run({ handleSignals = true }: { handleSignals?: boolean } = {}): Promise<void> {
    const stopListening = handleSignals ? stopOnSignals(() => this.stop()) : undefined;
    const work = {
      hold: (lease: Lease<Prepared>) => this.#hold(lease),
      prepare: this.#options.prepare,
      log: this.#log,
    };
    try {
      for (let terms; (terms = await this.#attach());) {
        await new Session(this.#sidecar, terms, work).run(this.#stopping.signal);
        await this.#changes.until(() => this.#running.size === 0, terms.stop_within_ms);
      }
    } finally {
      stopListening?.();
    }
  }

  async #attach(): Promise<Terms | undefined> {
    const { name, labels, capacity, maxLeases, address, prepare } = this.#options;
    const body = JSON.stringify({
      name,
      labels,
      capacity,
      max_leases: maxLeases,
      address,
      prepare: !!prepare,
    });
    const { signal } = this.#stopping;
    const request = {
      method: "POST",
      path: "/v1/clients",
      body,
      signal,
      timeoutMs: ATTACH_TIMEOUT_MS,
    } as const;
    let complaint;
    while (!signal.aborted) {
      if (this.#sidecar.exit) throw this.#sidecar.exit;
      try {
        return (await new Http(this.#sidecar).callNow(request)) as Terms;
      } catch (error) {
        if (signal.aborted) break;
        if (!(error instanceof Unavailable)) throw error;
        if (complaint !== error.message) this.#log(`${error.message}; still trying`);
        complaint = error.message;
        await this.#changes.until(() => signal.aborted, ATTACH_RETRY_MS);
      }
    }
    return undefined;
  }

  async #hold(lease: Lease<Prepared>): Promise<string> {
    if (this.#running.has(lease.key)) return "the handler of an earlier holding has not returned";
    this.#running.add(lease.key);
    try {
      if (!lease.stopRequested) await this.#handler(lease);
      return lease.stopRequested ? "" : "the handler returned without being asked";
    } catch (error) {
      if (error instanceof NotHolder) return error.message;
      // This is how a call that was given one of the lease's signals ends.
      if (lease.stopRequested && error instanceof Error && error.name === "AbortError") return "";
      this.#log(`the handler of "${lease.key}" failed`, error);
      return describe(error);
    } finally {
      this.#running.delete(lease.key);
      this.#changes.notify();
    }
  }
}
