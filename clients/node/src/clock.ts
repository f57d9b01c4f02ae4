import { uptime } from "node:os";

/** A smaller difference between two clocks is only rounding. */
const JUMP_MS = 5;

/** Three clocks, in milliseconds. */
export interface Clocks {
  /** It never jumps, but on Linux it stops while the machine sleeps. */
  steady(): number;
  /** It counts sleep, but can be set. */
  wall(): number;
  /** It counts sleep and cannot be set, but is coarse and slow to read. */
  sinceBoot(): number;
}

/** The steady clock plus all sleep. A jump of the wall clock only says when to look for sleep. */
export function countingSleep(clocks: Clocks): () => number {
  let wallLead = clocks.wall() - clocks.steady();
  let bootLead = clocks.sinceBoot() - clocks.steady();
  let slept = 0;
  return () => {
    const steady = clocks.steady();
    const lead = clocks.wall() - steady;
    if (Math.abs(lead - wallLead) > JUMP_MS) {
      // In this order, a pause between two readings can only add time.
      const sinceBoot = clocks.sinceBoot();
      slept += Math.max(0, sinceBoot - steady - bootLead);
      bootLead = sinceBoot - clocks.steady();
      wallLead = lead;
    }
    return steady + slept;
  };
}

export const now = countingSleep({
  steady: () => performance.now(),
  wall: () => Date.now(),
  sinceBoot: () => uptime() * 1000,
});

/** A deadline that many leases share, so that one write extends them all. */
export class Term {
  #deadline: number;

  constructor(deadline: number) {
    this.#deadline = deadline;
  }

  get deadline(): number {
    return this.#deadline;
  }

  get isOver(): boolean {
    return now() >= this.#deadline;
  }

  extend(deadline: number): void {
    if (!this.isOver) this.#deadline = deadline;
  }
}
