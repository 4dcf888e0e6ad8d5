// Shows the view that the URL names, keeps it fresh, and moves between views without a reload.

import { explain, hasKey, NeedsKey, setKey } from "./api.js";
import { byId, h, patch, show, steadily } from "./dom.js";
import { parseHex } from "./format.js";
import { markSection, refreshHeader } from "./header.js";
import { notice, pathOf } from "./parts.js";
import { viewOf } from "./routes.js";
import { keyForm } from "./views/key.js";

/** @typedef {{ nodes: Node[], scroll: number, focus: Element | null, search: string }} Place */

const PERIOD_MS = 1500;
/** A view that was slow to load rests this many times as long, which spares a busy service. */
const REST = 4;
const MAX_PLACES = 30;
const COPIED_MS = 1500;

const content = byId("view");
const searchBox = /** @type {HTMLInputElement} */ (byId("query"));
/** @type {Map<number, Place>} How each entry of the history was left. */
const places = new Map();
/** The entry on show. `loads` counts its reads, so that a late answer is dropped. */
let visit = { id: 0, view: viewOf(new URL(location.href)), search: "", loads: 0, isLoaded: false };

/** @type {(work: () => void, delay: number) => void} A hidden tab gets no frames, and so rests. */
const later = (work, delay) => void setTimeout(() => requestAnimationFrame(work), delay);

async function refresh(force = false) {
  const [own, turn, started] = [visit, ++visit.loads, performance.now()];
  const isWanted = () => visit === own && own.loads === turn;
  try {
    const sections = await own.view.load();
    if (!isWanted()) return;
    steadily(() => patch(content, h("div", {}, ...sections), force));
    show("progress");
    own.isLoaded = true;
  } catch (error) {
    if (!isWanted()) return;
    if (error instanceof NeedsKey) {
      show("progress");
      show("view", keyForm(error.message));
      return;
    }
    const what = own.isLoaded ? "This may be out of date" : "This cannot be shown now";
    show("progress", notice("bad", `${what}. ${explain(error)}. Trying again…`));
  }
  const rest = Math.min(REST * (performance.now() - started), REST * PERIOD_MS);
  later(() => isWanted() && void refresh(), Math.max(PERIOD_MS, rest));
}

/** @type {(search: string) => void} Remembers the entry on show, with this text in the search box. */
function leave(search) {
  const nodes = [...content.childNodes];
  places.delete(visit.id);
  places.set(visit.id, { nodes, scroll: scrollY, focus: document.activeElement, search });
  for (const id of [...places.keys()].slice(0, -MAX_PLACES)) places.delete(id);
}

/** Shows the history's current entry: as it was left, or else from the top. */
function arrive() {
  if (!history.state) history.replaceState({ id: Math.random(), search: "" }, "");
  const { id, search } = history.state;
  const [view, place] = [viewOf(new URL(location.href)), places.get(id)];
  visit = { id, view, search, loads: 0, isLoaded: Boolean(place?.nodes.length) };
  document.title = `${view.title} · txpoold`;
  markSection(location.pathname.replace(/\/+$/, ""));
  show("title", view.title);
  show("progress", !visit.isLoaded && notice("quiet", search ? "Searching…" : "Loading…"));
  content.replaceChildren(...(place?.nodes ?? []));
  searchBox.value = place?.search ?? search;
  const focus = place?.focus?.isConnected ? place.focus : byId("title");
  if (focus instanceof HTMLElement || focus instanceof SVGElement) {
    focus.focus({ preventScroll: true });
  }
  scrollTo(0, place?.scroll ?? 0);
  if (!place) byId("title").scrollIntoView({ block: "nearest" });
  void refresh();
}

/** @type {(path: string, search?: string) => void} */
function go(path, search) {
  leave(search === undefined ? searchBox.value : visit.search);
  history.pushState({ id: Math.random(), search: search ?? "" }, "", path);
  arrive();
}

/** @type {(key: string) => void} */
function useKey(key) {
  setKey(key);
  places.clear();
  byId("forget").hidden = !hasKey();
  arrive();
  void refreshHeader();
}

/** @type {(button: Element) => void} By a selection, since plain HTTP has no clipboard API. */
function copy(button) {
  getSelection()?.selectAllChildren(button.previousElementSibling ?? button);
  if (!document.execCommand("copy")) return;
  button.textContent = "Copied";
  setTimeout(() => (button.textContent = "Copy"), COPIED_MS);
}

/** @type {(button: Element) => Promise<void>} The button goes, so its table takes the focus. */
async function resume(button) {
  const rows = button.closest(".rows");
  await refresh(true);
  const first = rows?.isConnected ? rows.querySelector("a") : null;
  (first ?? byId("title")).focus({ preventScroll: true });
}

addEventListener("click", (event) => {
  const target = event.target instanceof Element && event.target.closest("a, button");
  if (!target) return;
  const href = target.getAttribute("href");
  const opensElsewhere = event.ctrlKey || event.metaKey || event.shiftKey || event.altKey;
  if (href && !opensElsewhere) {
    event.preventDefault();
    go(href);
  }
  if (target.matches(".copy")) copy(target);
  if (target.matches(".resume")) void resume(target);
  if (target.matches("#forget")) useKey("");
});

addEventListener("submit", (event) => {
  event.preventDefault();
  const form = /** @type {HTMLFormElement} */ (event.target);
  const fields = new URLSearchParams();
  for (const [name, value] of new FormData(form)) {
    if (typeof value === "string" && value.trim()) fields.set(name, value.trim());
  }
  if (form.id === "key") {
    useKey(fields.get("key") ?? "");
  } else if (form.id === "search") {
    const hex = parseHex(searchBox.value);
    go(hex ? pathOf(hex) : "/ui/search", searchBox.value);
  } else {
    go(`${location.pathname}?${fields}`);
  }
});

addEventListener("popstate", () => {
  leave(searchBox.value);
  arrive();
});

async function followHealth() {
  await refreshHeader();
  later(() => void followHealth(), PERIOD_MS);
}

// A key in the path is kept for the tab, and taken out of the address bar.
const [, keyInPath, rest] = /^\/(?!ui(?:\/|$))([^/]+)(\/ui.*)/.exec(location.pathname) ?? [];
if (keyInPath) {
  setKey(decodeURIComponent(keyInPath));
  history.replaceState(null, "", rest + location.search + location.hash);
}
history.scrollRestoration = "manual";
byId("forget").hidden = !hasKey();
arrive();
void followHealth();
