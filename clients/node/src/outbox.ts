import { setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";

import { Unavailable } from "./errors.js";
import type { Http, Request } from "./http.js";
import { Turns } from "./waiting.js";

const SENDERS = 16;
const TIMEOUT_MS = 5_000;

/**
 * Releases and the like, which are repeated until the sidecar has them. They have turns of their
 * own, so they neither hold up polls nor wait behind checkpoints.
 */
export class Outbox {
  readonly #http: Http;
  readonly #retryPauseMs: number;
  readonly #turns = new Turns(SENDERS);
  readonly #closed = new AbortController();

  constructor(http: Http, retryPauseMs: number) {
    this.#http = http;
    this.#retryPauseMs = retryPauseMs;
    setMaxListeners(0, this.#closed.signal);
  }

  send(method: Request["method"], path: string, body?: string): void {
    void this.#turns.take(() =>
      this.#deliver({ method, path, body, timeoutMs: TIMEOUT_MS, signal: this.#closed.signal }),
    );
  }

  close(): void {
    this.#closed.abort();
  }

  async #deliver(request: Request): Promise<void> {
    for (;;) {
      try {
        await this.#http.callNow(request);
        return;
      } catch (error) {
        // Any other error means that this outbox, or what the request was about, has ended.
        if (!(error instanceof Unavailable)) return;
      }
      await sleep(this.#retryPauseMs, undefined, { ref: false });
    }
  }
}
