// A scripted sidecar, and a worker that runs against it.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { text } from "node:stream/consumers";

import { Sidecar, Worker } from "../dist/index.js";

export const TERM = 600_000;
export const KEY = "é 1";
export const GRANT = {
  type: "granted",
  holding: "h",
  key: KEY,
  token: 7,
  checkpoint: "9",
  labels: {},
};
export const PREPARE = {
  type: "prepare",
  warm_up: "w",
  key: KEY,
  checkpoint: "5",
  labels: { a: "b" },
};
export const STOP = { type: "stop-requested", holding: "h", within_ms: TERM };
export const LOST = { type: "lost", holding: "h", reason: "taken" };

export class Queue {
  items = [];
  #takers = [];

  put(item) {
    if (this.#takers.length) this.#takers.shift()(item);
    else this.items.push(item);
  }

  async take() {
    return this.items.length ? this.items.shift() : new Promise((it) => this.#takers.push(it));
  }
}

export function deferred() {
  let resolve;
  return { promise: new Promise((it) => (resolve = it)), resolve };
}

export class Rig {
  /** Attachments and polls. All other requests are in `calls`. */
  polls = new Queue();
  calls = new Queue();
  seen = new Queue();
  logged = [];
  #ending = false;

  static async start(test) {
    const rig = new Rig();
    const server = createServer(async (request, response) => {
      const { method, url: path, headers } = request;
      const answer = (status, content) => response.writeHead(status).end(JSON.stringify(content));
      const body = await text(request).catch(() => "");
      const isPoll = path === "/v1/clients" || path.endsWith("/poll");
      if (rig.#ending) answer(409, { detail: "the test has ended" });
      else (isPoll ? rig.polls : rig.calls).put({ method, path, headers, body, answer, response });
    });
    await once(server.listen({ port: 0, host: "127.0.0.1", backlog: 1024 }), "listening");
    rig.sidecar = new Sidecar(`127.0.0.1:${server.address().port}`, "the-token");
    test.after(async () => {
      rig.#ending = true;
      rig.worker?.stop();
      if (rig.poll && !rig.poll.response.headersSent) rig.detach();
      await rig.running?.catch(() => {});
      server.close().closeAllConnections();
    });
    return rig;
  }

  hold = async (lease) => {
    this.seen.put(lease);
    await lease.wait();
  };

  run(handler = this.hold, options = {}) {
    const log = (message) => this.logged.push(message);
    this.worker = new Worker(handler, { sidecar: this.sidecar, log, ...options });
    this.running = this.worker.run({ handleSignals: false });
  }

  async attach(terms = {}) {
    const request = await this.polls.take();
    assert.equal(request.path, "/v1/clients");
    request.answer(201, {
      client: "c",
      name: "n",
      app: "a",
      term_ms: TERM,
      stop_within_ms: 500,
      ...terms,
    });
    this.poll = await this.polls.take();
    return request;
  }

  /** Runs a worker, grants it a lease, and returns what its handler then puts in `seen`. */
  async granted(handler) {
    this.run(handler);
    await this.attach();
    await this.send([GRANT]);
    return this.seen.take();
  }

  /** Returns once the client has acted on them. */
  async send(events, validForMs = TERM) {
    this.poll.answer(200, { cursor: 1, valid_for_ms: validForMs, events });
    this.poll = await this.polls.take();
  }

  detach() {
    this.poll.answer(409, { detail: "detached" });
  }

  /** Answers the next call, which must be to that path, and returns its body. */
  async call(path, status = 204) {
    const request = await this.calls.take();
    assert.equal(request.path, path);
    request.answer(status, status >= 400 ? { detail: "no" } : undefined);
    return request.body;
  }

  released(holding = "h") {
    return this.call(`/v1/holdings/${holding}/release`);
  }
}
