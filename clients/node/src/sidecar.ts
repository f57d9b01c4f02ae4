const DEFAULT_URL = "http://127.0.0.1:7070";

/** Where the sidecar is. The defaults are LEASEHOLD_SIDECAR_URL and LEASEHOLD_SIDECAR_TOKEN. */
export class Sidecar {
  readonly url: string;
  readonly #token: string;

  constructor(url?: string, token?: string) {
    const given = (url || process.env.LEASEHOLD_SIDECAR_URL || DEFAULT_URL).trim();
    const whole = given.includes("//") ? given : `http://${given}`;
    if (!whole.startsWith("http://") || !URL.canParse(whole)) {
      throw new TypeError(`"${given}" is not a sidecar's address, such as ${DEFAULT_URL}`);
    }
    this.url = new URL(whole).origin;
    this.#token = (token || process.env.LEASEHOLD_SIDECAR_TOKEN || "").trim();
    if (!/^[ -~]*$/.test(this.#token)) {
      throw new TypeError("a sidecar's token has only printable ASCII characters");
    }
  }

  /** @internal */
  get headers(): Record<string, string> {
    return this.#token ? { authorization: `Bearer ${this.#token}` } : {};
  }

  /** @internal Set once it is known that the sidecar will never answer again. */
  get exit(): Error | undefined {
    return undefined;
  }
}
