// The form that swaps the policy.

const form = document.querySelector("#policy");
const { choice, settings, rollback } = form.elements;
const summary = document.querySelector("#policy-summary");
const outcome = document.querySelector("#policy-outcome");

/** The newest version of each policy, by name. */
const policies = new Map();
/** The settings that each policy last ran under, which are a better start than its defaults. */
const lastSettings = new Map();

async function call(method, route, body) {
  const response = await fetch(`api/v1/${route}`, { method, body: body && JSON.stringify(body) });
  const reply = await response.json();
  if (!response.ok) throw new Error(reply.detail);
  return reply;
}

async function listPolicies() {
  const { items } = await call("GET", "policies");
  for (const policy of items.toReversed()) policies.set(policy.name, policy);
  const listed = new Set([...choice.options].map((option) => option.value));
  for (const name of [...policies.keys()].sort()) {
    if (!listed.has(name)) choice.add(new Option(name));
  }
}

function showChoice() {
  const policy = policies.get(choice.value);
  settings.value = JSON.stringify(lastSettings.get(choice.value) ?? policy?.default_settings ?? {});
  summary.textContent = policy?.summary ?? "";
}

function showActive(active) {
  lastSettings.set(active.name, active.settings);
  choice.value = active.name;
  showChoice();
}

async function attempt(action) {
  form.ariaBusy = "true";
  try {
    outcome.textContent = (await action()) ?? "";
    outcome.className = "good";
  } catch (error) {
    outcome.textContent = error instanceof SyntaxError ? `The settings are not JSON: ${error.message}` : error.message;
    outcome.className = "bad";
  }
  form.ariaBusy = "false";
}

async function change(method, route, body) {
  const active = await call(method, route, body);
  showActive(active);
  return `${active.name} is now active.`;
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  attempt(() => change("PUT", "policy", { name: choice.value, settings: JSON.parse(settings.value.trim() || "{}") }));
});
rollback.addEventListener("click", () => attempt(() => change("POST", "policy/rollback")));
choice.addEventListener("change", showChoice);
// One may have been uploaded since the page loaded. If the server is away, the page says so already.
choice.addEventListener("focus", () => listPolicies().catch(() => {}));

attempt(async () => {
  await listPolicies();
  const active = await call("GET", "policy");
  if (active.previous) lastSettings.set(active.previous.name, active.previous.settings);
  showActive(active);
});
