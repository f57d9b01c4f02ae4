// Follows the page's own URL as a stream of events, and says so when what it shows is out of date.

import { morph } from "./morph.js";
import { steadily } from "./steady.js";
import { withMovingTiles } from "./tiles.js";

/** The server sends an event at least every two seconds. */
const LONGEST_SILENCE_MS = 12_000;
const RETRY_MS = 1_500;

const [connection, age, trouble] = ["connection", "age", "trouble"].map((id) => document.getElementById(id));
let events;
let timer;
/** How far the server's clock is ahead of this one. */
let skewMs = 0;

function howLongAgo(time) {
  const seconds = Math.floor((Date.now() + skewMs - time) / 1000);
  if (seconds < 1) return "just now";
  const [size, unit] = [[86_400, "d"], [3_600, "h"], [60, "min"]].find(([size]) => seconds >= 2 * size) ?? [1, "s"];
  return `${Math.floor(seconds / size)} ${unit} ago`;
}

function say(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function tellTimes() {
  for (const element of document.querySelectorAll("time")) {
    const time = new Date(element.dateTime);
    say(element, howLongAgo(time));
    element.title = time.toLocaleString();
  }
}

function showState(state, problem) {
  say(connection, state);
  connection.className = problem ? "bad" : "good";
  say(trouble, problem ? `${problem}. This page shows what it last knew, and recovers by itself.` : "");
  trouble.hidden = !problem;
  document.body.classList.toggle("stale", Boolean(problem));
}

function show(update) {
  steadily(() => draw(update));
}

function draw(update) {
  skewMs = update.now_ms - Date.now();
  withMovingTiles(() => {
    for (const part of ["top", "body"]) {
      if (update[part] !== null) morph(document.getElementById(part), update[part]);
    }
  });
  if (update.title !== null) document.title = `${update.title} · ${document.body.dataset.app} · Leasehold`;
  if (update.read_at_ms !== null) {
    age.hidden = false;
    age.querySelector("time").dateTime = new Date(update.read_at_ms).toISOString();
  }
  showState(update.trouble ? "Store unreachable" : "Live", update.trouble);
  tellTimes();
}

async function recover() {
  stop();
  timer = setTimeout(follow, RETRY_MS);
  // A stream's error does not say what it was.
  const signal = AbortSignal.timeout(RETRY_MS - 200);
  const reply = await fetch(location.href, { method: "HEAD", signal }).catch(() => null);
  if (reply?.status === 401) location.reload();
  const problem = reply?.ok ? "The server sends no updates; it may have too many pages open" : "The server does not answer";
  if (events.readyState === EventSource.CLOSED) showState("Offline", problem);
}

function stop() {
  events?.close();
  clearTimeout(timer);
}

function expectAnEvent() {
  clearTimeout(timer);
  timer = setTimeout(recover, LONGEST_SILENCE_MS);
}

/** Starts afresh, and so shows the present state of the present URL at once. */
export function follow() {
  stop();
  events = new EventSource(location.pathname + location.search);
  events.onerror = recover;
  events.onmessage = (event) => {
    expectAnEvent();
    show(JSON.parse(event.data));
  };
  expectAnEvent();
}

// A browser has only six connections to a server, so a tab that no one sees gives its own back.
document.addEventListener("visibilitychange", () => (document.hidden ? stop() : follow()));
setInterval(tellTimes, 1000);
tellTimes();
follow();
