/** The base of this package's errors. */
export class LeaseholdError extends Error {
  override name = this.constructor.name;
}

/** The holding or the session has ended. Stop: trying again cannot succeed. */
export class NotHolder extends LeaseholdError {}

/** The sidecar or the store did not answer. The call may have worked, and can be repeated. */
export class Unavailable extends LeaseholdError {}

/** The request is wrong, and changed nothing. */
export class Refused extends LeaseholdError {}

/** This worker does not serve that lease now, and nothing was done. Answer 421. */
export class Misdirected extends LeaseholdError {}

/** This process's own sidecar could not start, or has ended. */
export class SidecarExited extends LeaseholdError {}

export type Log = (message: string, error?: unknown) => void;

const LONGEST_ERROR = 1000;

/** As the sidecar takes it. It is never empty, since that would mean success. */
export function describe(error: unknown): string {
  return (String(error).trim() || "an error with no text").slice(0, LONGEST_ERROR);
}
