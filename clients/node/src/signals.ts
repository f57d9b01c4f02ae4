const SIGNALS = ["SIGTERM", "SIGINT"] as const;
/** `timeout` signals a process and then its group, and a launcher may pass on a terminal's Ctrl-C. */
const ECHO_MS = 1000;

/**
 * The first SIGTERM or SIGINT calls `stop`. Another, more than a second later, has its usual
 * effect. Returns a function that stops listening.
 */
export function stopOnSignals(stop: () => void): () => void {
  let firstAt: number | undefined;
  const stopListening = () => SIGNALS.forEach((signal) => process.off(signal, onSignal));
  const onSignal = (signal: NodeJS.Signals) => {
    firstAt ??= performance.now();
    stop();
    if (performance.now() > firstAt + ECHO_MS) {
      stopListening();
      if (process.listenerCount(signal) === 0) process.kill(process.pid, signal);
    }
  };
  SIGNALS.forEach((signal) => process.on(signal, onSignal));
  return stopListening;
}
