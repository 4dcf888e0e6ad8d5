// The pieces that all views are made of.

import { h } from "./dom.js";

/** @import { Part } from "./dom.js" */

const TONES = new Map([
  ["pending", "info"],
  ["queued", "warn"],
  ["mined", "good"],
  ["reverted", "bad"],
  ["dropped", "bad"],
  ["accepted", "good"],
  ["refused", "bad"],
  ["unreachable", "warn"],
]);

/** @type {(text: string, tone?: string) => HTMLElement} */
export const badge = (text, tone = TONES.get(text) ?? "quiet") =>
  h("span", { class: `badge ${tone}` }, text);

/** @type {(tx: { state: string, success?: boolean | undefined }) => HTMLElement} */
export function stateBadge({ state, success }) {
  // Until its receipt is read, it may have reverted.
  if (state === "mined" && success === undefined) return badge(state, "quiet");
  return badge(success === false ? "reverted" : state);
}

/** @type {(...parts: Part[]) => HTMLElement} */
export const quiet = (...parts) => h("span", { class: "quiet" }, ...parts);

/** @type {(hex: string) => string} */
export const pathOf = (hex) => `/ui/${hex.length === 42 ? "account" : "tx"}/${hex}`;

/** @type {(hex: string) => HTMLElement} Only the style shortens it, so a selection copies it whole. */
export const link = (hex) => h("a", { class: "hex", href: pathOf(hex), title: hex }, hex);

/** @type {(hex: string, shown?: HTMLElement) => HTMLElement} */
export const copyable = (hex, shown = link(hex)) =>
  h(
    "span",
    { class: "copyable" },
    shown,
    h("button", { type: "button", class: "copy", "aria-label": `Copy ${hex}` }, "Copy"),
  );

/** @type {(hex: string) => HTMLElement} */
export const itself = (hex) => copyable(hex, h("span", { class: "hex" }, hex));

/** @type {(title: string, ...parts: Part[]) => HTMLElement} */
export const card = (title, ...parts) =>
  h("section", { "data-key": title }, h("h2", {}, title), ...parts);

/** @type {(...parts: Part[]) => HTMLElement} */
export const columns = (...parts) => h("div", { class: "columns" }, ...parts);

/** @type {(tone: string, ...parts: Part[]) => HTMLElement} */
export const notice = (tone, ...parts) => h("p", { class: `notice ${tone}` }, ...parts);

/** @type {(...rows: [string, Part][]) => HTMLElement} Those without a value are left out. */
export const facts = (...rows) =>
  h(
    "dl",
    {},
    ...rows.map(
      ([name, value]) =>
        value && h("div", { "data-key": name }, h("dt", {}, name), h("dd", {}, value)),
    ),
  );

/**
 * A table whose rows hold still while they are aimed at. A row with one cell spans all columns.
 * @type {(headings: string[], rows: { key: string, cells: Part[] }[], empty: string) => HTMLElement}
 */
export function table(headings, rows, empty) {
  if (rows.length === 0) return h("div", { class: "rows" }, h("p", { class: "quiet" }, empty));
  const body = rows.map(({ key, cells }) => {
    /** @type {(index: number) => Record<string, string | number | undefined>} */
    const place = (index) =>
      cells.length === 1 ? { colspan: headings.length } : { "data-label": headings[index] };
    return h("tr", { "data-key": key }, ...cells.map((it, index) => h("td", place(index), it)));
  });
  const head = h("tr", {}, ...headings.map((text) => h("th", { scope: "col" }, text)));
  const resume = h("button", { type: "button", class: "resume" }, "Show latest");
  return h(
    "div",
    { class: "rows" },
    h("p", { class: "paused" }, "Paused", resume),
    h("table", {}, h("thead", {}, head), h("tbody", {}, ...body)),
  );
}

/** @type {Map<string, string>} The API pages forwards only, so the way back is remembered. */
const previousPages = new Map();

/**
 * Puts the links to other pages into a table, so that they are held with its rows and skip none.
 * @type {(rows: HTMLElement, url: URL, next: string | null) => HTMLElement}
 */
export function paged(rows, url, next) {
  const links = pager(url, next);
  if (links) rows.append(links);
  return rows;
}

/** @type {(url: URL, next: string | null) => Part} */
function pager(url, next) {
  /** @type {(cursor: string | null) => string} */
  const at = (cursor) => {
    const query = new URLSearchParams(url.search);
    query.delete("cursor");
    if (cursor) query.set("cursor", cursor);
    return query.size > 0 ? `${url.pathname}?${query}` : url.pathname;
  };
  const cursor = url.searchParams.get("cursor");
  if (next) previousPages.set(at(next), at(cursor));
  const previous = previousPages.get(at(cursor));
  return (
    (cursor || next) &&
    h(
      "nav",
      { class: "pager", "aria-label": "Pages" },
      cursor && h("a", { href: at(null), "data-key": "first" }, "First"),
      previous && h("a", { href: previous, "data-key": "previous" }, "Previous"),
      next && h("a", { href: at(next), "data-key": "next" }, "Next"),
    )
  );
}
