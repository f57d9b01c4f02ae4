// @ts-check
// Makes the change that a form describes. Its named fields, with the button's, are one operation of
// the REST API. The server says what that would do, and then does only that.
//
//   data-change  marks such a form; a button whose text ends in "…" always asks first
//   data-as      says how a field's text is read
//   data-keep    leaves what was typed
//   data-demo    marks a form that calls one of the demo's routes instead

import { follow } from "./live.js";
import { steadily } from "./steady.js";

/**
 * @typedef {{ question: string, details: string[], warnings: string[], notes: string[],
 *   needless: string | null, fingerprint: string }} Proposal
 * @typedef {{ changed: boolean, message: string, key?: string }} Outcome
 * @typedef {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement} Field
 */

const OUTDATED = 412;
const SIGNED_OUT = 401;
const FADE_MS = 8000;
const MAX_ATTEMPTS = 5;

const dialog = /** @type {HTMLDialogElement} */ (document.getElementById("confirm"));
const outcome = /** @type {HTMLElement} */ (document.getElementById("outcome"));
/** @type {number | undefined} */
let fading;

/** @type {Record<string, (text: string) => unknown>} */
const readers = {
  exact: (text) => text,
  optional: (text) => text || null,
  list: (text) => [text],
  names: (text) => text.split(",").flatMap((name) => name.trim() || []),
};

/**
 * The text itself is sent, because a round trip would turn 20.0 into 20.
 * @param {string} text
 * @returns {string}
 */
function checkedJson(text) {
  try {
    JSON.parse(text);
    return text;
  } catch (error) {
    throw new Error(`that is not JSON: ${/** @type {Error} */ (error).message}`, { cause: error });
  }
}

/**
 * @param {Field} field
 * @returns {unknown}
 */
function read(field) {
  const reader = readers[field.dataset.as ?? ""];
  if (reader) return reader(field.value);
  if (field instanceof HTMLInputElement && field.type === "checkbox") return field.checked;
  if (field.type === "number") return Number(field.value);
  return field.type === "hidden" ? field.value : field.value.trim();
}

/**
 * A form's fields as a JSON object, with the operation if there is one.
 * @param {HTMLFormElement} form
 * @param {string} [operation]
 * @returns {string}
 */
export function asJson(form, operation) {
  const fields = /** @type {NodeListOf<Field>} */ (form.querySelectorAll("[name]:not(button)"));
  const members = [...fields].map((field) => {
    const isJson = field.dataset.as === "json";
    const value = isJson ? checkedJson(field.value.trim() || "null") : JSON.stringify(read(field));
    return `"${field.name}":${value}`;
  });
  if (operation) members.push(`"operation":"${operation}"`);
  return `{${members.join(",")}}`;
}

/**
 * @param {Element} parent
 * @param {string} selector
 * @returns {HTMLElement}
 */
function part(parent, selector) {
  return /** @type {HTMLElement} */ (parent.querySelector(selector));
}

/**
 * Only a success fades.
 * @param {string} text
 * @param {"" | "good" | "warning" | "bad"} tone
 * @param {string} [key] a lease to link to
 */
function tell(text, tone, key) {
  clearTimeout(fading);
  part(outcome, "p").textContent = text;
  if (key) {
    const href = `lease?${new URLSearchParams({ key })}`;
    const link = Object.assign(document.createElement("a"), { href, textContent: "Open it" });
    part(outcome, "p").append(" ", link);
  }
  outcome.className = tone;
  if (tone === "good") fading = setTimeout(() => tell("", ""), FADE_MS);
}

/**
 * Returns a success, or the reply that a change is outdated.
 * @param {string} method
 * @param {string} url
 * @param {File | string} [body]
 * @returns {Promise<Response>}
 */
export async function send(method, url, body) {
  const type = body instanceof File ? "application/wasm" : "application/json";
  const request = { method, headers: { "content-type": type }, body };
  const reply = await fetch(url, request).catch(() => {
    throw new Error("the server did not answer, so the change may or may not have been made");
  });
  if (reply.ok || reply.status === OUTDATED) return reply;
  if (reply.status === SIGNED_OUT) {
    location.reload();
    throw new Error("you are signed out, so nothing was changed");
  }
  const problem = await reply.json().catch(() => ({}));
  throw new Error(problem.detail ?? `the server answered ${reply.status}`);
}

/**
 * @param {Proposal} proposal
 * @param {string} verb
 * @param {boolean} isAgain
 * @returns {Promise<boolean>}
 */
function agrees({ question, details, warnings, notes }, verb, isAgain) {
  part(dialog, "h2").textContent = question;
  part(dialog, "#changed-meanwhile").hidden = !isAgain;
  part(dialog, "#warnings").textContent = warnings.join("\n");
  part(dialog, "#details-shown").textContent = details.join("\n");
  part(dialog, "#notes").textContent = notes.join("\n");
  part(dialog, "[value=yes]").textContent = verb;
  dialog.returnValue = "no";
  steadily(() => dialog.showModal());
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

/**
 * Returns nothing if the operator declines.
 * @param {string} operation as JSON
 * @param {string} caption of its button
 * @returns {Promise<Outcome | undefined>}
 */
async function change(operation, caption) {
  let wasAsked = false;
  for (let attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
    /** @type {Proposal} */
    const proposal = await (await send("POST", "api/v1/changes/proposal", operation)).json();
    const mustAsk = wasAsked || caption.endsWith("…") || proposal.warnings.length > 0;
    if (mustAsk && !proposal.needless) {
      if (!(await agrees(proposal, caption.replace("…", ""), wasAsked))) return undefined;
      wasAsked = true;
    }
    const reply = await send("POST", `api/v1/changes?expect=${proposal.fingerprint}`, operation);
    if (reply.ok) return reply.json();
  }
  throw new Error("nothing was changed, because what this applies to keeps changing");
}

/**
 * Runs a form's request, one at a time, and says what came of it.
 * @param {HTMLFormElement} form
 * @param {() => Promise<Outcome | undefined>} request
 */
export async function submit(form, request) {
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  tell("", "");
  try {
    const done = await request();
    if (!done) return;
    tell(done.message, done.changed ? "good" : "warning", done.key);
    if (done.changed && form.dataset.keep === undefined) {
      delete form.dataset.touched;
      form.reset();
    }
    follow();
  } catch (error) {
    tell(`Error: ${/** @type {Error} */ (error).message}.`, "bad");
  } finally {
    form.ariaBusy = null;
  }
}

document.addEventListener("submit", (event) => {
  const { target: form, submitter: button } = event;
  if (!(form instanceof HTMLFormElement && button instanceof HTMLButtonElement)) return;
  if (form.dataset.demo) {
    event.preventDefault();
    submit(form, async () => (await send("POST", `demo/${form.dataset.demo}`)).json());
  } else if (form.dataset.change !== undefined && button.value) {
    event.preventDefault();
    const caption = button.textContent ?? "";
    submit(form, () => change(asJson(form, button.value), caption));
  }
});

part(outcome, "button").addEventListener("click", () => tell("", ""));
