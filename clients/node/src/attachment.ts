import { now, Term } from "./clock.js";
import { Holding, RAN_OUT } from "./holding.js";
import type { PollAnswer, PollEvent } from "./protocol.js";

/** Timers do not count the time for which the machine sleeps, so none is set for longer. */
const LONGEST_PAUSE_MS = 250;

/** What each answer means for the holdings of one attachment. It does no I/O. */
export class Attachment {
  readonly #holdings = new Map<string, Holding>();
  /** Those that were asked to stop, and so have a limit of their own. */
  readonly #stopping = new Set<Holding>();
  #term: Term | undefined;

  /** Returns the new holdings. `sentAt` must have been read before the poll was sent. */
  apply(answer: PollAnswer, sentAt: number): Holding[] {
    const deadline = sentAt + answer.valid_for_ms;
    this.#expireTerm();
    const term = (this.#term ??= new Term(deadline));
    // The events come first, so that a lease which they end is never seen to be extended.
    const granted = answer.events.flatMap((event) => this.#applyEvent(event, term, sentAt) ?? []);
    term.extend(deadline);
    return granted;
  }

  /** Loses the holdings whose time has passed. Returns the milliseconds until the next call. */
  expire(): number {
    this.#expireTerm();
    let next = this.#term?.deadline ?? Infinity;
    for (const holding of this.#stopping) {
      if (holding.checkLoss() === undefined) next = Math.min(next, holding.limit);
    }
    return Math.max(0, Math.min(next - now(), LONGEST_PAUSE_MS));
  }

  loseAll(reason: string): void {
    for (const holding of this.#holdings.values()) holding.lose(reason);
  }

  #expireTerm(): void {
    if (this.#term?.isOver) {
      this.#term = undefined;
      this.loseAll(RAN_OUT);
    }
  }

  #applyEvent(event: PollEvent, term: Term, sentAt: number): Holding | undefined {
    const holding = "holding" in event ? this.#holdings.get(event.holding) : undefined;
    if (!holding) return event.type === "granted" ? this.#add(new Holding(event, term)) : undefined;
    if (event.type === "labels") {
      holding.relabel(event.labels);
    } else if (event.type === "stop-requested") {
      this.#stopping.add(holding);
      holding.stopBy(sentAt + event.within_ms);
    } else if (event.type === "lost") {
      holding.lose(event.reason);
    }
    return undefined;
  }

  #add(holding: Holding): Holding {
    this.#holdings.set(holding.grant.holding, holding);
    holding.losing.signal.addEventListener("abort", () => {
      this.#holdings.delete(holding.grant.holding);
      this.#stopping.delete(holding);
    });
    return holding;
  }
}
