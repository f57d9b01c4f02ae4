import { describe, type Log } from "./errors.js";
import type { Labels, Prepare } from "./protocol.js";

/** A lease that is about to move to this worker. Another still holds it, so there is no token. */
export interface WarmUp {
  readonly key: string;
  readonly labels: Labels;
  /** As the warm-up began. The handler must catch up from this to its own. */
  readonly lastCheckpoint: string | undefined;
  /** Aborts when it has timed out, or the plan has changed. What it returns is then dropped. */
  readonly signal: AbortSignal;
}

interface Open<Prepared> {
  cancel: AbortController;
  built?: Prepared;
}

/** The warm-ups of one attachment. */
export class WarmUps<Prepared> {
  readonly #prepare: (warmUp: WarmUp) => Prepared | Promise<Prepared>;
  readonly #report: (id: string, error: string) => void;
  readonly #log: Log;
  readonly #open = new Map<string, Open<Prepared>>();
  readonly #running = new Map<string, Promise<void>>();

  constructor(
    prepare: (warmUp: WarmUp) => Prepared | Promise<Prepared>,
    report: (id: string, error: string) => void,
    log: Log,
  ) {
    this.#prepare = prepare;
    this.#report = report;
    this.#log = log;
  }

  start(event: Prepare): void {
    if (this.#open.has(event.warm_up)) return;
    const open = { cancel: new AbortController() };
    this.#open.set(event.warm_up, open);
    // A promise cannot be killed, so a key's warm-up waits for the one before it.
    const earlier = this.#running.get(event.key) ?? Promise.resolve();
    const run: Promise<void> = earlier
      .then(() => this.#run(event, open))
      .finally(() => this.#running.get(event.key) === run && this.#running.delete(event.key));
    this.#running.set(event.key, run);
  }

  take(id: string): Prepared | undefined {
    const built = this.#open.get(id)?.built;
    this.#open.delete(id);
    return built;
  }

  cancel(id: string): void {
    this.#open.get(id)?.cancel.abort();
    this.#open.delete(id);
  }

  cancelAll(): void {
    for (const id of this.#open.keys()) this.cancel(id);
  }

  async #run(
    { warm_up: id, key, labels, checkpoint }: Prepare,
    open: Open<Prepared>,
  ): Promise<void> {
    const { signal } = open.cancel;
    try {
      signal.throwIfAborted();
      open.built = await this.#prepare({
        key,
        labels,
        lastCheckpoint: checkpoint ?? undefined,
        signal,
      });
      if (!signal.aborted) this.#report(id, "");
    } catch (error) {
      if (signal.aborted) return;
      this.#log(`the warm-up of "${key}" failed`, error);
      this.#report(id, describe(error));
    }
  }
}
