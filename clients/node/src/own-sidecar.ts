import { type ChildProcessByStdio, spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import type { Socket } from "node:net";
import { createInterface } from "node:readline";
import type { Readable, Writable } from "node:stream";

import { SidecarExited } from "./errors.js";
import { Sidecar } from "./sidecar.js";

const START_TIMEOUT_MS = 60_000;
const EXIT_TIMEOUT_MS = 5_000;

type Child = ChildProcessByStdio<Writable, Readable, null>;

/**
 * A `leasehold sidecar` for this process alone. It ends with `close` or with this process, however
 * that ends, and does not keep this process running. Its log goes to standard error.
 */
export class OwnSidecar extends Sidecar {
  readonly #child: Child;
  readonly #exited: Promise<SidecarExited>;
  #exit: SidecarExited | undefined;

  private constructor(url: string, token: string, child: Child, exited: Promise<SidecarExited>) {
    super(url, token);
    this.#child = child;
    this.#exited = exited.then((exit) => (this.#exit = exit));
  }

  /** Starts one on a store, with further flags such as `["--shards", "4"]`. */
  static async start(
    store: string,
    flags: readonly string[] = [],
    { program = "leasehold" }: { program?: string } = {},
  ): Promise<OwnSidecar> {
    if (typeof flags === "string")
      throw new TypeError('give the flags as a list, such as ["--shards", "4"]');
    const token = randomBytes(32).toString("hex");
    const child = spawn(
      program,
      ["sidecar", "--for-parent", "--listen", "127.0.0.1:0", "--store", store, ...flags],
      {
        env: {
          ...process.env,
          LEASEHOLD_SIDECAR_TOKEN: token,
          LEASEHOLD_SIDECAR_TOKEN_FILE: undefined,
        },
        stdio: ["pipe", "pipe", "inherit"],
        // Ctrl-C then reaches only this process, which needs the sidecar to hand over.
        detached: true,
      },
    );
    const exited = exitOf(child);
    const timeout = setTimeout(() => child.kill("SIGKILL"), START_TIMEOUT_MS);
    try {
      const printed = new Promise<string>((resolve) =>
        createInterface(child.stdout).once("line", resolve),
      );
      const url = await Promise.race([printed, exited]);
      if (url instanceof SidecarExited) throw url;
      if (!url.startsWith("http://"))
        throw new SidecarExited(`the sidecar printed "${url}", and not its URL`);
      child.unref();
      for (const pipe of [child.stdin, child.stdout]) (pipe as Socket).unref();
      return new OwnSidecar(url, token, child, exited);
    } catch (error) {
      child.kill("SIGKILL");
      throw error;
    } finally {
      clearTimeout(timeout);
    }
  }

  /** Stops the sidecar, and waits for it. Stop its workers first. */
  async close(): Promise<void> {
    const timeout = setTimeout(() => this.#child.kill("SIGKILL"), EXIT_TIMEOUT_MS);
    this.#child.ref();
    this.#child.stdin.destroy();
    await this.#exited;
    clearTimeout(timeout);
  }

  /** @internal */
  override get exit(): Error | undefined {
    return this.#exit;
  }
}

function exitOf(child: Child): Promise<SidecarExited> {
  return new Promise((resolve) => {
    child.on("error", (cause) => {
      const advice = "put `leasehold` on the PATH, or give its path as `program`";
      resolve(
        new SidecarExited(`cannot start the sidecar: ${cause.message}; ${advice}`, { cause }),
      );
    });
    child.on("exit", (status, signal) => {
      const how = signal ? `got ${signal}` : `exited with status ${status}`;
      resolve(new SidecarExited(`this process's sidecar ${how}; its log is on standard error`));
    });
  });
}
