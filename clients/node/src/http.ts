import { type IncomingMessage, request as httpRequest } from "node:http";
import { text } from "node:stream/consumers";

import { LeaseholdError, NotHolder, Refused, Unavailable } from "./errors.js";
import type { Sidecar } from "./sidecar.js";
import { Turns } from "./waiting.js";

/** Calls in flight for each client, apart from polls, which never wait for a turn. */
const MAX_CALLS = 128;
const TOO_SLOW = "did not answer in time; it is frozen, or its store is slow or locked";

export interface Request {
  method: "GET" | "POST" | "DELETE";
  path: string;
  body?: string;
  timeoutMs: number;
  signal?: AbortSignal;
  onConflict?: typeof LeaseholdError;
}

/** Requests to the sidecar, each on a connection of its own and never through a proxy. */
export class Http {
  readonly #sidecar: Sidecar;
  readonly #turns = new Turns(MAX_CALLS);

  constructor(sidecar: Sidecar) {
    this.#sidecar = sidecar;
  }

  /** Waits for a turn if many calls are in flight. That wait counts towards the timeout. */
  call(request: Request): Promise<unknown> {
    const end = performance.now() + request.timeoutMs;
    return this.#turns.take(() => this.callNow({ ...request, timeoutMs: end - performance.now() }));
  }

  /** Returns the answer's JSON, if it has any. */
  async callNow(request: Request): Promise<unknown> {
    try {
      return this.#parse(await text(await this.#send(request)));
    } catch (error) {
      throw this.#explain(error, request);
    }
  }

  /** The whole lines of a response that has no end. The timeout is for each. */
  async *lines(request: Request): AsyncGenerator<string, never> {
    try {
      let rest = "";
      for await (const chunk of (await this.#send(request)).setEncoding("utf8")) {
        const lines = (rest + String(chunk)).split("\n");
        rest = lines.pop() ?? "";
        yield* lines;
      }
      throw new Error("it closed the stream");
    } catch (error) {
      throw this.#explain(error, request);
    }
  }

  /** Returns a successful response, and throws the error that any other stands for. */
  async #send({
    method,
    path,
    body,
    timeoutMs,
    signal,
    onConflict = NotHolder,
  }: Request): Promise<IncomingMessage> {
    if (timeoutMs <= 0) throw this.#unavailable(TOO_SLOW);
    signal?.throwIfAborted();
    const { url, headers } = this.#sidecar;
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      const options = { method, headers, signal, agent: false, timeout: Math.ceil(timeoutMs) };
      const sent = httpRequest(url + path, options, resolve).on("error", reject);
      sent.on("timeout", () => sent.destroy(this.#unavailable(TOO_SLOW))).end(body);
    });
    const status = response.statusCode ?? 0;
    if (status < 300) return response;
    const problem = this.#parse(await text(response)) as { detail?: unknown } | null;
    if (typeof problem?.detail !== "string") throw this.#stranger();
    throw new (status === 409 ? onConflict : status >= 500 ? Unavailable : Refused)(problem.detail);
  }

  #parse(body: string): unknown {
    try {
      return JSON.parse(body || "null");
    } catch {
      throw this.#stranger();
    }
  }

  #explain(error: unknown, { signal }: Request): unknown {
    if (signal?.aborted) return signal.reason;
    if (error instanceof LeaseholdError) return error;
    return this.#unavailable(`does not answer: ${(error as Error).message}`, { cause: error });
  }

  #unavailable(fault: string, options?: ErrorOptions): Unavailable {
    return new Unavailable(`the sidecar at ${this.#sidecar.url} ${fault}`, options);
  }

  #stranger(): Refused {
    return new Refused(`what answers at ${this.#sidecar.url} is not a Leasehold sidecar`);
  }
}
