/** The JSON that the sidecar sends. */

export type Labels = Readonly<Record<string, string>>;

export interface Terms {
  client: string;
  name: string;
  app: string;
  term_ms: number;
  stop_within_ms: number;
}

export interface Granted {
  type: "granted";
  holding: string;
  key: string;
  token: number;
  checkpoint: string | null;
  labels: Labels;
  warm_up?: string;
}

export interface Prepare {
  type: "prepare";
  warm_up: string;
  key: string;
  checkpoint: string | null;
  labels: Labels;
}

export type PollEvent =
  | Granted
  | Prepare
  | { type: "labels"; holding: string; labels: Labels }
  | { type: "stop-requested"; holding: string; within_ms: number }
  | { type: "lost"; holding: string; reason: string }
  | { type: "prepare-cancelled"; warm_up: string };

export interface PollAnswer {
  cursor: number;
  valid_for_ms: number;
  events: PollEvent[];
}
