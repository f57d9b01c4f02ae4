// Filters, and which forms the viewer has typed into.

import { follow } from "./live.js";

/** A filter goes into the URL, and the stream of that URL redraws the page. */
function filter(form) {
  const url = new URL(location);
  for (const name of ["cursor", "within", "from", "to"]) url.searchParams.delete(name);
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
  if (!form.matches(".filters")) return;
  event.preventDefault();
  filter(form);
});

let typing;
for (const kind of ["input", "change"]) {
  document.addEventListener(kind, ({ target }) => {
    if (!target.form) return;
    target.form.dataset.touched = "";
    if (!target.form.matches(".filters")) return;
    clearTimeout(typing);
    typing = setTimeout(filter, 200, target.form);
  });
}
