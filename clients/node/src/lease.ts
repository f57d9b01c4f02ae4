import { isDeepStrictEqual } from "node:util";

import { NotHolder } from "./errors.js";
import type { Holding } from "./holding.js";
import type { Http } from "./http.js";
import type { Labels } from "./protocol.js";
import { Turns } from "./waiting.js";

/**
 * While `held` is true here, it is true in no other process.
 *
 * A process can be paused just after it looks. To protect a resource against that too, send it the
 * `token` and have it refuse lower ones.
 */
export class Lease<Prepared = unknown> {
  readonly app: string;
  readonly key: string;
  readonly token: number;
  /** What `prepare` returned for this lease. It is undefined on a cold start. */
  readonly prepared: Prepared | undefined;
  readonly #holding: Holding;
  readonly #http: Http;
  readonly #checkpointing = new Turns(1);
  #lastCheckpoint: string | undefined;

  /** @internal */
  constructor(holding: Holding, http: Http, app: string, prepared: Prepared | undefined) {
    this.app = app;
    this.key = holding.grant.key;
    this.token = holding.grant.token;
    this.prepared = prepared;
    this.#holding = holding;
    this.#http = http;
    this.#lastCheckpoint = holding.grant.checkpoint ?? undefined;
  }

  /** The latest labels. A change replaces the object. */
  get labels(): Labels {
    return this.#holding.labels;
  }

  /** Where to resume. It follows `checkpoint()`, and not those of your own transactions. */
  get lastCheckpoint(): string | undefined {
    return this.#lastCheckpoint;
  }

  /** Why the lease is no longer held, if it is not. Once set, it stays. */
  get loss(): string | undefined {
    return this.#holding.checkLoss();
  }

  /** It reads this process's own clock, so it is right even after the event loop was blocked. */
  get held(): boolean {
    return this.loss === undefined;
  }

  /** Whether it is time to stop, because the lease is wanted elsewhere or is lost. */
  get stopRequested(): boolean {
    return this.stopSignal.aborted;
  }

  /** Aborts when it is time to stop. */
  get stopSignal(): AbortSignal {
    this.#holding.checkLoss();
    return this.#holding.stopping.signal;
  }

  /** Aborts, with `NotHolder`, when the lease is no longer held. */
  get lossSignal(): AbortSignal {
    this.#holding.checkLoss();
    return this.#holding.losing.signal;
  }

  /** @internal When a request to stop runs out. */
  get limit(): number {
    return this.#holding.limit;
  }

  /** Sleeps that long, or until it is time to stop. Returns `stopRequested`. */
  async wait(ms = Infinity): Promise<boolean> {
    await this.#holding.changes.until(() => this.stopRequested, ms);
    return this.stopRequested;
  }

  /** As `wait`, but it also wakes once the labels differ from `known`. Returns `labels`. */
  async waitForLabels(known: Labels, ms = Infinity): Promise<Labels> {
    await this.#holding.changes.until(
      () => this.stopRequested || !isDeepStrictEqual(this.labels, known),
      ms,
    );
    return this.labels;
  }

  /** Stores how far the work has come. Every later holder starts from here or further on. */
  async checkpoint(value: string): Promise<void> {
    if (typeof value !== "string")
      throw new TypeError(`a checkpoint is a string, and not a ${typeof value}`);
    await this.#checkpointing.take(async () => {
      await this.#call("checkpoint", value);
      this.#lastCheckpoint = value;
    });
  }

  /** Counts work done since the last call, in any unit that the whole fleet shares. */
  recordLoad(amount: number): Promise<void> {
    return this.#call("load", String(amount));
  }

  /** Says how much work is waiting, so that operators can see a stall. */
  reportBacklog(waiting: number): Promise<void> {
    return this.#call("backlog", String(waiting));
  }

  /** Gives policies a measurement of this lease, such as the memory that it takes. */
  setMetric(name: string, value: number): Promise<void> {
    return this.#call("metric", `${name}=${value}`);
  }

  /** Says where this lease's requests are taken, in place of the worker's address. */
  setAddress(address: string): Promise<void> {
    return this.#call("address", String(address));
  }

  /** Marks the work as done for good. The handler should then return. */
  async finish(): Promise<void> {
    await this.#call("finish");
    this.#holding.stopBy(Infinity);
  }

  /** Asks for another worker to have the lease. It is held until the handler returns. */
  async giveBack(): Promise<void> {
    await this.#call("give-back");
    this.#holding.stopBy(Infinity);
  }

  async #call(action: string, body?: string): Promise<void> {
    const signal = this.lossSignal;
    signal.throwIfAborted();
    const path = `/v1/holdings/${this.#holding.grant.holding}/${action}`;
    try {
      await this.#http.call({
        method: "POST",
        path,
        body,
        signal,
        timeoutMs: this.#holding.timeLeft,
      });
    } catch (error) {
      if (error instanceof NotHolder) this.#holding.lose(error.message);
      this.lossSignal.throwIfAborted();
      throw error;
    }
  }
}
