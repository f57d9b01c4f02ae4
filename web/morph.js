// Changes a page into its next state in place, so that focus, scrolling and typing go on.

function identity(node) {
  if (node.nodeType !== Node.ELEMENT_NODE) return node.nodeName;
  return `${node.nodeName} ${node.getAttribute("id") ?? node.dataset.id ?? node.getAttribute("href") ?? ""}`;
}

/** Whether the viewer, and not the server, decides this attribute once it is on the page. */
function isViewers(element, name) {
  const typedInto = element.closest("form")?.dataset.touched !== undefined;
  const isEntry = name === "value" ? element.matches("input:not([type=hidden])") : name === "selected" || name === "checked";
  return ["open", "tabindex", "aria-busy", "data-touched"].includes(name) || (typedInto && isEntry);
}

function update(node, next) {
  if (node.nodeType !== Node.ELEMENT_NODE) {
    if (node.nodeValue !== next.nodeValue) node.nodeValue = next.nodeValue;
    return;
  }
  if (node.isEqualNode(next) || "own" in node.dataset) return;
  for (const name of new Set([...node.getAttributeNames(), ...next.getAttributeNames()])) {
    const value = next.getAttribute(name);
    if (value === node.getAttribute(name) || isViewers(node, name)) continue;
    if (value === null) node.removeAttribute(name);
    else node.setAttribute(name, value);
  }
  if (!node.matches("time, [data-touched] textarea")) updateChildren(node, next);
}

function updateChildren(parent, next) {
  const spare = Map.groupBy(parent.childNodes, identity);
  const children = [...next.childNodes].map((wanted) => {
    const known = spare.get(identity(wanted))?.shift();
    if (known) update(known, wanted);
    return known ?? wanted;
  });
  for (const node of [...spare.values()].flat()) node.remove();
  // Moving a node would take its focus, so the others are put around it.
  const focused = children.find((child) => child.contains(document.activeElement));
  let place = parent.firstChild;
  for (const child of children) {
    if (child === place || child === focused) place = child.nextSibling;
    else parent.insertBefore(child, place);
  }
}

export function morph(element, html) {
  const next = document.createElement("template");
  next.innerHTML = html;
  updateChildren(element, next.content);
}
