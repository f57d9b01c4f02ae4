// @ts-check
// The policies page: uploading, choosing and previewing a policy.

import { asJson, send, submit } from "./changes.js";

/**
 * The settings that were typed, by policy.
 * @type {Map<string, string>}
 */
const drafts = new Map();

/** @returns {{ policy: HTMLSelectElement, settings: HTMLTextAreaElement, preview: HTMLElement }} */
function workshop() {
  return {
    policy: /** @type {HTMLSelectElement} */ (document.querySelector("#choice select")),
    settings: /** @type {HTMLTextAreaElement} */ (document.querySelector("#choice textarea")),
    preview: /** @type {HTMLElement} */ (document.getElementById("preview")),
  };
}

/** A preview of another policy would be taken for this one's. */
function showChoice() {
  const { policy, settings, preview } = workshop();
  settings.value = drafts.get(policy.value) ?? policy.selectedOptions[0]?.dataset.text ?? "";
  preview.replaceChildren();
}

/**
 * @param {HTMLFormElement} form
 * @returns {Promise<import("./changes.js").Outcome>}
 */
async function upload(form) {
  const entries = new FormData(form);
  const file = /** @type {File} */ (entries.get("component"));
  const name = String(entries.get("name")) || file.name.replace(/\.wasm$/i, "");
  const stored = await (
    await send("PUT", `api/v1/policies/${encodeURIComponent(name)}`, file)
  ).json();
  const version = `${stored.name}@${stored.digest.slice(0, 12)}`;
  const { policy } = workshop();
  if (![...policy.options].some((option) => option.value === version)) {
    const option = new Option(version, version);
    Object.assign(option.dataset, {
      id: version,
      text: JSON.stringify(stored.default_settings, null, 2),
    });
    policy.add(option);
  }
  policy.value = version;
  policy.dispatchEvent(new Event("change", { bubbles: true }));
  return { changed: true, message: `${version} passed its checks, and is selected above.` };
}

/**
 * @param {HTMLFormElement} form
 * @returns {Promise<undefined>}
 */
async function preview(form) {
  // What was previewed must stay selected when someone else activates a policy.
  form.dataset.touched = "";
  workshop().preview.innerHTML = await (await send("POST", "preview", asJson(form))).text();
}

document.addEventListener("submit", (event) => {
  const { target: form, submitter: button } = event;
  if (!(form instanceof HTMLFormElement)) return;
  const request = form.matches("[data-upload]")
    ? upload
    : button?.matches("[data-preview]") && preview;
  if (!request) return;
  event.preventDefault();
  submit(form, () => request(form));
});

document.addEventListener("input", ({ target }) => {
  const { policy, settings } = workshop();
  if (target === settings) drafts.set(policy.value, settings.value);
});

document.addEventListener("change", ({ target }) => {
  if (target === workshop().policy) showChoice();
});
