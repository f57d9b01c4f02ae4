import { setMaxListeners } from "node:events";
import { unescape } from "node:querystring";

import { now } from "./clock.js";
import { Misdirected, NotHolder } from "./errors.js";
import type { Lease } from "./lease.js";
import { Changes } from "./waiting.js";

export interface Admitted<State> {
  readonly lease: Lease;
  readonly state: State;
  /** Aborts, with `NotHolder`, when the lease waits no longer for this request. */
  readonly signal: AbortSignal;
}

interface Served<State> {
  admitted: Admitted<State>;
  inFlight: number;
  changes: Changes;
}

type Header = string | string[] | null | undefined;

/** Joins the handlers of leases to those of requests, with any server. */
export class Guard<State> {
  readonly #served = new Map<string, Served<State>>();

  /**
   * Admits the lease's requests until it is asked to stop, and waits for those in flight. It waits
   * for half the handoff timeout at most, so that a last checkpoint can follow.
   */
  async serve(lease: Lease, state: State): Promise<void> {
    // A handler that outlasted its lease must not displace that of a later holding.
    if (lease.stopRequested) return;
    const closed = new AbortController();
    setMaxListeners(0, closed.signal);
    const served = {
      admitted: { lease, state, signal: closed.signal },
      inFlight: 0,
      changes: new Changes(),
    };
    const close = () => {
      closed.abort(new NotHolder(`"${lease.key}" left this worker while the request ran`));
      served.changes.notify();
    };
    lease.lossSignal.addEventListener("abort", close);
    this.#served.set(lease.key, served);
    await lease.wait();
    if (this.#served.get(lease.key) === served) this.#served.delete(lease.key);
    await served.changes.until(
      () => served.inFlight === 0 || !lease.held,
      (lease.limit - now()) / 2,
    );
    close();
  }

  /**
   * Runs `work`, given the values of the headers Leasehold-Key and Leasehold-Token.
   *
   * It throws `Misdirected` at the start if the lease is not served here. It throws `NotHolder` at
   * the end if the lease has left meanwhile, so send the response after it returns.
   */
  async admit<Result>(
    key: Header,
    token: Header,
    work: (admitted: Admitted<State>) => Result | Promise<Result>,
  ): Promise<Result> {
    const served = this.#served.get(unescape(String(key ?? "")));
    const lease = served?.admitted.lease;
    if (
      !served ||
      !lease ||
      lease.stopRequested ||
      String(token ?? lease.token) !== String(lease.token)
    ) {
      throw new Misdirected(
        `this worker does not serve "${String(key)}" now, and has done nothing`,
      );
    }
    served.inFlight++;
    try {
      return await work(served.admitted);
    } finally {
      served.inFlight--;
      served.changes.notify();
      lease.lossSignal.throwIfAborted();
      served.admitted.signal.throwIfAborted();
    }
  }
}
