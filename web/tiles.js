// Lets a move be seen to happen, and lets the arrow keys walk among a card's tiles.

const stillness = matchMedia("(prefers-reduced-motion: reduce)");

const allTiles = () => [...document.querySelectorAll("a.tile")];

function placeOf(tile) {
  const { x, y } = tile.getBoundingClientRect();
  return { x: x + scrollX, y: y + scrollY, card: tile.closest(".card") };
}

/** A card is one stop for the Tab key, however many tiles it has. */
function setTabStops() {
  for (const card of document.querySelectorAll(".tiles")) {
    const tiles = [...card.children];
    const stop = tiles.find((tile) => tile === document.activeElement) ?? tiles[0];
    for (const tile of tiles) tile.tabIndex = tile === stop ? 0 : -1;
  }
}

/** Runs `redraw`, and then flies each tile that changed cards from its old place to its new one. */
export function withMovingTiles(redraw) {
  const before = new Map(allTiles().map((tile) => [tile.href, placeOf(tile)]));
  const focused = document.activeElement;
  redraw();
  const after = allTiles().map((tile) => [tile, before.get(tile.href), placeOf(tile)]);
  for (const [tile, from, to] of after) {
    if (!from || from.card === to.card) continue;
    if (!focused.isConnected && focused.href === tile.href) tile.focus({ preventScroll: true });
    const glow = "0 0 0 3px var(--accent)";
    tile.animate({ boxShadow: [glow, glow, "0 0 0 3px transparent"] }, 3000);
    if (stillness.matches) continue;
    const translate = [`${from.x - to.x}px ${from.y - to.y}px`, "0 0"];
    tile.animate({ translate, zIndex: [1, 1] }, { duration: 700, easing: "ease-in-out" });
  }
  setTabStops();
}

document.addEventListener("keydown", (event) => {
  if (!event.target.matches("a.tile") || event.altKey || event.metaKey) return;
  const tiles = [...event.target.parentElement.children];
  const columns = tiles.filter((tile) => tile.offsetTop === tiles[0].offsetTop).length;
  const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[event.key];
  if (!step) return;
  event.preventDefault();
  tiles[tiles.indexOf(event.target) + step]?.focus();
  setTabStops();
});

setTabStops();
