import { setTimeout as sleep } from "node:timers/promises";

import { Attachment } from "./attachment.js";
import { now } from "./clock.js";
import { type Log, NotHolder, Unavailable } from "./errors.js";
import type { Holding } from "./holding.js";
import { Http } from "./http.js";
import { Lease } from "./lease.js";
import { Outbox } from "./outbox.js";
import type { PollAnswer, Terms } from "./protocol.js";
import type { Sidecar } from "./sidecar.js";
import { type WarmUp, WarmUps } from "./warm-ups.js";

const RELEASED = "it was released";

export interface Work<Prepared> {
  /** Settles when the work has stopped, with the error to release the lease with, or "". */
  hold(lease: Lease<Prepared>): Promise<string>;
  prepare?: (warmUp: WarmUp) => Prepared | Promise<Prepared>;
  log: Log;
}

/** One attachment to the sidecar: a worker of the fleet. */
export class Session<Prepared> {
  readonly #sidecar: Sidecar;
  readonly #terms: Terms;
  readonly #work: Work<Prepared>;
  readonly #path: string;
  readonly #retryPauseMs: number;
  readonly #http: Http;
  readonly #outbox: Outbox;
  readonly #warmUps: WarmUps<Prepared | undefined>;
  readonly #attachment = new Attachment();
  #timer: NodeJS.Timeout | undefined;

  constructor(sidecar: Sidecar, terms: Terms, work: Work<Prepared>) {
    this.#sidecar = sidecar;
    this.#terms = terms;
    this.#work = work;
    this.#path = `/v1/clients/${terms.client}`;
    this.#retryPauseMs = terms.term_ms / 50;
    this.#http = new Http(sidecar);
    this.#outbox = new Outbox(this.#http, this.#retryPauseMs);
    const report = (id: string, error: string) =>
      this.#outbox.send("POST", `${this.#path}/warm-ups/${id}`, error);
    this.#warmUps = new WarmUps<Prepared | undefined>(
      work.prepare ?? (() => undefined),
      report,
      work.log,
    );
  }

  /** Polls until the session ends. Every lease is then lost. `leave` starts a handover. */
  async run(leave: AbortSignal): Promise<void> {
    const detach = () => this.#outbox.send("DELETE", this.#path);
    if (leave.aborted) detach();
    leave.addEventListener("abort", detach);
    this.#watchClock();
    let reason = "the worker has ended";
    try {
      reason = await this.#pollUntilEnded();
    } finally {
      leave.removeEventListener("abort", detach);
      clearTimeout(this.#timer);
      this.#outbox.close();
      this.#warmUps.cancelAll();
      this.#attachment.loseAll(reason);
    }
  }

  async #pollUntilEnded(): Promise<string> {
    const poll = {
      method: "POST",
      path: `${this.#path}/poll`,
      timeoutMs: this.#terms.term_ms / 2,
    } as const;
    let [cursor, heardAt] = [0, now()];
    for (;;) {
      // Counting from before the poll is sent keeps the deadline safe if the answer is late.
      const sentAt = now();
      try {
        const answer = (await this.#http.callNow({
          ...poll,
          body: JSON.stringify({ cursor }),
        })) as PollAnswer;
        this.#apply(answer, sentAt);
        [cursor, heardAt] = [answer.cursor, now()];
      } catch (error) {
        if (error instanceof NotHolder) return error.message;
        if (!(error instanceof Unavailable)) throw error;
        if (this.#sidecar.exit) return this.#sidecar.exit.message;
        if (now() >= heardAt + this.#terms.term_ms) return error.message;
        await sleep(this.#retryPauseMs);
      }
    }
  }

  #apply(answer: PollAnswer, sentAt: number): void {
    for (const holding of this.#attachment.apply(answer, sentAt)) {
      void this.#hold(holding, this.#warmUps.take(holding.grant.warm_up ?? ""));
    }
    for (const event of answer.events) {
      if (event.type === "prepare") this.#warmUps.start(event);
      else if (event.type === "prepare-cancelled") this.#warmUps.cancel(event.warm_up);
    }
  }

  async #hold(holding: Holding, prepared: Prepared | undefined): Promise<void> {
    const lease = new Lease(holding, this.#http, this.#terms.app, prepared);
    // A promise cannot be killed, and one that is stuck must not keep its lease idle.
    const overdue = new Promise<string>((resolve) => {
      const onLoss = () => {
        if (lease.loss === RELEASED) return;
        this.#work.log(`lost "${lease.key}": ${lease.loss}`);
        setTimeout(resolve, this.#terms.stop_within_ms, String(lease.loss)).unref();
      };
      if (lease.held) holding.losing.signal.addEventListener("abort", onLoss);
      else onLoss();
    });
    const failure = await Promise.race([this.#work.hold(lease), overdue]);
    holding.lose(RELEASED);
    this.#outbox.send("POST", `/v1/holdings/${holding.grant.holding}/release`, failure);
  }

  /** Aborts the signals of leases that run out while a poll waits for a frozen sidecar. */
  #watchClock(): void {
    this.#timer = setTimeout(() => this.#watchClock(), this.#attachment.expire());
  }
}
