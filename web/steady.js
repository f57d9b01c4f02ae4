// @ts-check
// Keeps a control under the pointer, and the keyboard's focus on it, while the page changes.

const CONTROLS = "button, .button, input, select, textarea, summary";
/** Longer than a double click, and than it takes to see that a button has changed. */
const SETTLING_MS = 600;
const SAME_PLACE_PX = 8;

/** @type {{ x: number, y: number } | undefined} */
let pointer;
/**
 * Where a click is not meant for what is there now.
 * @type {{ place: typeof pointer, control: Element | null } | undefined}
 */
let unsettled;
/** @type {number | undefined} */
let timer;

/** @returns {Element | null} */
function pointedAt() {
  return (pointer && document.elementFromPoint(pointer.x, pointer.y)?.closest(CONTROLS)) ?? null;
}

/** @param {Element | null} control */
function ignoreClicksOn(control) {
  unsettled = { place: pointer, control };
  document.body.dataset.settling = "";
  clearTimeout(timer);
  timer = setTimeout(() => {
    unsettled = undefined;
    delete document.body.dataset.settling;
  }, SETTLING_MS);
}

/**
 * A click from the keyboard has no place.
 * @param {MouseEvent} click
 * @returns {boolean}
 */
function isUnsettled({ detail, target, clientX, clientY }) {
  if (detail === 0) return unsettled?.control === target;
  const place = unsettled?.place;
  return place !== undefined && Math.hypot(clientX - place.x, clientY - place.y) <= SAME_PLACE_PX;
}

/**
 * Gives the focus of an element that is gone to its nearest surviving ancestor.
 * @param {HTMLElement[]} lineage
 */
function restoreFocus(lineage) {
  const heir = lineage.find((element) => element.isConnected);
  if (!heir || document.activeElement !== document.body || heir === document.body) return;
  if (heir.tabIndex < 0) heir.tabIndex = -1;
  heir.focus({ preventScroll: true });
}

/**
 * Runs `redraw`. If that puts another button under the pointer, a click there is ignored for a moment.
 * @param {() => void} redraw
 */
export function steadily(redraw) {
  const control = pointedAt();
  const [top, words] = [control?.getBoundingClientRect().top ?? 0, control?.textContent];
  const lineage = [];
  for (let it = document.activeElement; it instanceof HTMLElement; it = it.parentElement) {
    lineage.push(it);
  }
  redraw();
  if (control?.checkVisibility()) scrollBy(0, control.getBoundingClientRect().top - top);
  const now = pointedAt();
  if (now?.matches("button") && (now !== control || now.textContent !== words)) ignoreClicksOn(now);
  restoreFocus(lineage);
}

for (const kind of /** @type {const} */ (["pointermove", "pointerdown"])) {
  document.addEventListener(kind, ({ clientX, clientY }) => (pointer = { x: clientX, y: clientY }));
}
document.addEventListener("pointerout", ({ relatedTarget }) => {
  if (!relatedTarget) pointer = undefined;
});

document.addEventListener(
  "click",
  (click) => {
    if (isUnsettled(click)) {
      click.preventDefault();
      click.stopPropagation();
    } else if (click.target instanceof HTMLButtonElement) {
      if (click.detail > 0) pointer = { x: click.clientX, y: click.clientY };
      ignoreClicksOn(click.target);
    }
  },
  { capture: true },
);
