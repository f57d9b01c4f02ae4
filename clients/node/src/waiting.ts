/** Node runs a longer timer at once. */
const LONGEST_TIMER_MS = 2 ** 31 - 1;

/** Lets callers sleep until something has changed. */
export class Changes {
  readonly #waiters = new Set<() => void>();

  notify(): void {
    for (const wake of this.#waiters) wake();
  }

  /** Always lets the event loop run, so that a loop around it cannot hold up polls. */
  async until(condition: () => boolean, ms = Infinity): Promise<void> {
    const end = performance.now() + ms;
    do {
      await this.#next(condition() ? 0 : end - performance.now());
    } while (!condition() && performance.now() < end);
  }

  #next(ms: number): Promise<void> {
    return new Promise((resolve) => {
      const wake = () => {
        clearTimeout(timer);
        this.#waiters.delete(wake);
        resolve();
      };
      const timer = setTimeout(wake, Math.max(0, Math.min(ms, LONGEST_TIMER_MS)));
      this.#waiters.add(wake);
    });
  }
}

/** Runs a limited number of tasks at once, in the order of their arrival. */
export class Turns {
  readonly #waiters: (() => void)[] = [];
  #free: number;

  constructor(limit: number) {
    this.#free = limit;
  }

  async take<Result>(task: () => Promise<Result>): Promise<Result> {
    if (this.#free > 0) this.#free--;
    else await new Promise<void>((resolve) => this.#waiters.push(resolve));
    try {
      return await task();
    } finally {
      const next = this.#waiters.shift();
      if (next) next();
      else this.#free++;
    }
  }
}
