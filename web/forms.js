// Every change is a form that names its REST call. Its button may name another.
//
//   data-call  the method and the URL; the named fields make the JSON body, each read as its data-as says
//   data-ask   a question to put first
//   data-filter  JSON that goes in the body as its filter
//   data-done  what to say afterwards; or data-then, a page to go to; or data-into, where to put the reply

import { follow } from "./live.js";

const dialog = document.getElementById("confirm");
const outcome = document.getElementById("outcome");
let fading;

const readers = {
  text: (text) => text.trim(),
  optional: (text) => text || null,
  lines: (text) => text.split(/\r\n?|\n/).map((line) => line.trim()).filter(Boolean),
  names: (text) => text.split(",").map((name) => name.trim()).filter(Boolean),
  label(text) {
    const [name, ...value] = text.split("=");
    return { [name.trim()]: value.join("=").trim() || null };
  },
  json(text) {
    try {
      return JSON.parse(text.trim() || "null");
    } catch (error) {
      throw new Error(`that is not JSON: ${error.message}`);
    }
  },
};

function tell(text, tone) {
  clearTimeout(fading);
  outcome.firstElementChild.textContent = text;
  outcome.className = tone;
  if (tone === "good") fading = setTimeout(() => tell("", ""), 6000);
}

function agrees(question, button, details = "") {
  dialog.querySelector("h2").textContent = question;
  dialog.querySelector("pre").textContent = details;
  dialog.querySelector("[value=yes]").textContent = button.textContent.replace("…", "");
  dialog.returnValue = "no";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

async function send(call, body) {
  const [method, url] = call.split(" ");
  const type = body instanceof File ? "application/wasm" : "application/json";
  const request = { method, headers: { "content-type": type }, body: body instanceof File ? body : JSON.stringify(body) };
  const reply = await fetch(url, request).catch(() => {
    throw new Error("the server did not answer, so the change may or may not have been made");
  });
  if (reply.ok) return reply;
  const problem = await reply.json().catch(() => ({}));
  throw new Error(problem.detail ?? `the server answered ${reply.status}`);
}

/** Returns the reply, unless the operator declines. */
async function perform(form, button, { call, ask, upload, sync, requirements, filter, replay }) {
  if (upload !== undefined) {
    const [file] = form.elements.component.files;
    return send(call + encodeURIComponent(form.elements.name.value || file.name.replace(/\.wasm$/i, "")), file);
  }
  const fields = [...form.querySelectorAll("[name]")];
  const body = Object.fromEntries(fields.map((field) => [field.name, readers[field.dataset.as ?? "text"](field.value)]));
  if (filter) body.filter = JSON.parse(filter);
  if (replay !== undefined) {
    const { to, leases, warnings } = await (await send(call, { ...body, dry_run: true })).json();
    const steps = leases.slice(0, 100).map(({ key, note }) => (note ? `${key} (${note})` : key));
    if (!(await agrees(`Pause, rewind and resume ${leases.length}, to ${to}?`, button, [...warnings, ...steps].join("\n")))) return null;
  }
  if (sync !== undefined) {
    const { add, remove } = await (await send(call, { ...body, dry_run: true })).json();
    const question = `Add ${add.length}, and remove ${remove.length} with their checkpoints?`;
    if (!(await agrees(question, button, remove.map((key) => `− ${key}`).join("\n")))) return null;
    body.max_removals = remove.length;
  }
  if (requirements !== undefined) {
    const { labels, lifted, moved, stranded, warnings } = await (await send(call, { ...body, dry_run: true })).json();
    const question = `Require ${labels.join(", ") || "no label"}? ${moved.length} would move, and ${stranded.length} would have no worker.`;
    const list = (leases, fate) => leases.slice(0, 100).map(({ key, needs }) => `${key} ${fate} ${Object.entries(needs).map((pair) => pair.join("=")).join(", ")}`);
    if (!(await agrees(question, button, [...warnings, ...lifted.map((name) => `${name} is no longer required`), ...list(stranded, "waits for"), ...list(moved, "moves to")].join("\n")))) return null;
  }
  return !ask || (await agrees(ask, button)) ? send(call, body) : null;
}

async function submit(form, button) {
  const action = { ...(button.dataset.call ? button : form).dataset };
  form.ariaBusy = "true";
  tell("", "");
  try {
    const reply = await perform(form, button, action);
    if (!reply) return;
    if (action.then) return location.assign(action.then);
    if (action.into) document.getElementById(action.into).innerHTML = await reply.text();
    else tell(action.done, "good");
    if (!form.dataset.into) form.reset();
    follow();
  } catch (error) {
    tell(`Error: ${error.message}.`, "bad");
  } finally {
    form.ariaBusy = null;
  }
}

/** A filter goes into the URL, and the stream of that URL redraws the page. */
function filter(form) {
  const url = new URL(location);
  url.searchParams.delete("cursor");
  const values = new FormData(form);
  for (const { name } of form.elements) {
    if (values.get(name)) url.searchParams.set(name, values.get(name));
    else url.searchParams.delete(name);
  }
  history.replaceState(null, "", url);
  follow();
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.matches(".filters, [data-call]")) return;
  event.preventDefault();
  if (form.matches(".filters")) filter(form);
  else if (!form.ariaBusy) submit(form, event.submitter ?? form.querySelector("button"));
});

let typing;
for (const kind of ["input", "change"]) {
  document.addEventListener(kind, ({ target }) => {
    if (!target.form) return;
    target.form.dataset.touched = "";
    if (target.dataset.fills) target.form.elements[target.dataset.fills].value = target.selectedOptions[0].dataset.text;
    if (!target.form.matches(".filters")) return;
    clearTimeout(typing);
    typing = setTimeout(filter, 200, target.form);
  });
}

outcome.querySelector("button").addEventListener("click", () => tell("", ""));
