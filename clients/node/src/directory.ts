import { createHash } from "node:crypto";

import { Refused } from "./errors.js";
import { Http } from "./http.js";
import { Sidecar } from "./sidecar.js";

const LOOKUP_TIMEOUT_MS = 10_000;
/** The sidecar sends a comment every 15 s, so a longer silence means that it is frozen. */
const WATCH_TIMEOUT_MS = 45_000;

/** The key of the shard that a text belongs to. Every Leasehold client gives the same. */
export function shardOf(text: string, shards: number): string {
  if (!Number.isInteger(shards) || shards < 1)
    throw new RangeError("the count of shards must be at least 1");
  return `shard-${createHash("sha256").update(text).digest().readBigUInt64BE() % BigInt(shards)}`;
}

/** `ageMs` is how long ago the store last confirmed the directory. */
export type Route = { readonly key: string; readonly ageMs: number } & (
  | { readonly state: "held"; readonly address: string; readonly token: number }
  | { readonly state: "unheld" | "paused" | "finished" | "unknown" }
);

export interface LookupOptions {
  /** Wait up to this long for a holder. It is rounded up to seconds, of which 60 is the most. */
  waitMs?: number;
  /** Wait for a holder with another token, as after a 421. */
  afterToken?: number;
  signal?: AbortSignal;
}

/** Asks the sidecar, which answers from memory. With `shards`, each text is hashed first. */
export class Directory {
  readonly #http: Http;
  readonly #shards: number | undefined;

  constructor(options: { sidecar?: Sidecar; shards?: number } = {}) {
    if (options instanceof Sidecar)
      throw new TypeError("give the sidecar as an option: { sidecar }");
    this.#http = new Http(options.sidecar ?? new Sidecar());
    this.#shards = options.shards;
  }

  async lookup(
    key: string,
    { waitMs = 0, afterToken, signal }: LookupOptions = {},
  ): Promise<Route> {
    const seconds = Math.ceil(waitMs / 1000);
    const query = new URLSearchParams({ key });
    const numbers = {
      shards: this.#shards,
      wait_seconds: seconds || undefined,
      after_token: afterToken,
    };
    for (const [name, value] of Object.entries(numbers)) {
      if (value !== undefined) query.set(name, String(value));
    }
    const [path, timeoutMs] = [`/v1/route?${query.toString()}`, seconds * 1000 + LOOKUP_TIMEOUT_MS];
    // Here 409 means another count of shards.
    return routeIn(
      await this.#http.call({ method: "GET", path, timeoutMs, signal, onConflict: Refused }),
    );
  }

  /** Yields every route in one list, and then each change. It ends with `Unavailable`. */
  async *watch({ signal }: { signal?: AbortSignal } = {}): AsyncGenerator<Route[], void> {
    const request = {
      method: "GET",
      path: "/v1/routes",
      timeoutMs: WATCH_TIMEOUT_MS,
      signal,
    } as const;
    const routes: Route[] = [];
    let [event, isCurrent] = ["", false];
    for await (const line of this.#http.lines({ ...request, onConflict: Refused })) {
      if (line.startsWith("event:")) event = line.slice("event:".length).trim();
      if (!line.startsWith("data:")) continue;
      if (event === "route") routes.push(routeIn(JSON.parse(line.slice("data:".length))));
      else if (event === "current") isCurrent = true;
      else continue;
      if (isCurrent) yield routes.splice(0);
    }
  }
}

function routeIn(answer: unknown): Route {
  const { age_ms: ageMs, ...route } = answer as { age_ms: number };
  return { ...route, ageMs } as Route;
}
