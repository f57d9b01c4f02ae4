// Keeps the map current, and slides each lease from its old place to its new one.

const map = document.querySelector("#map");
const connection = document.querySelector("#connection");
const trouble = document.querySelector("#trouble");
const stillness = matchMedia("(prefers-reduced-motion: reduce)");

function tiles() {
  return [...map.querySelectorAll("[data-key]")];
}

function draw(html) {
  const before = new Map(tiles().map((tile) => [tile.dataset.key, tile.getBoundingClientRect()]));
  map.innerHTML = html;
  if (stillness.matches) return;
  const places = tiles().map((tile) => [tile, before.get(tile.dataset.key), tile.getBoundingClientRect()]);
  for (const [tile, from, to] of places) {
    if (!from || (from.x === to.x && from.y === to.y)) continue;
    const translate = [`${from.x - to.x}px ${from.y - to.y}px`, "0 0"];
    tile.animate({ translate }, { duration: 280, easing: "ease-out" });
  }
}

function show(state, problem = "") {
  connection.textContent = state;
  connection.className = problem ? "bad" : "good";
  trouble.textContent = problem;
  trouble.hidden = !problem;
  map.classList.toggle("stale", Boolean(problem));
}

function listen() {
  const events = new EventSource("events");
  events.addEventListener("map", (event) => {
    draw(JSON.parse(event.data));
    show("Live");
  });
  events.addEventListener("trouble", (event) => show("Out of date", JSON.parse(event.data)));
  events.addEventListener("error", () => {
    // A browser gives up for good on some errors, so reconnecting is done here.
    events.close();
    show("Offline", "The server does not answer. This is what it showed last.");
    setTimeout(listen, 1000);
  });
}

listen();
