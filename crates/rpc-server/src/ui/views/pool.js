// The pool as a paged list. Its filters are in the URL.

import { listPool } from "../api.js";
import { h } from "../dom.js";
import { age, amount, decimal, gwei, hex, parseGwei, parseHex } from "../format.js";
import { card, copyable, link, notice, paged, quiet, stateBadge, table } from "../parts.js";
import { feeCap, inWords } from "../reasons.js";

/** @import { Pooled, Query, View } from "../types.js" */

const PAGE = 50;
const STATES = ["pending", "queued"];

/** @type {(params: URLSearchParams) => string} */
const stateOf = (params) => params.get("state")?.trim().toLowerCase() ?? "";

/** @type {(params: URLSearchParams) => { query: Query, faults: string[] }} */
function readFilters(params) {
  /** @type {Query} */
  const query = { cursor: params.get("cursor") };
  const faults = [];
  for (const name of /** @type {const} */ (["from", "to"])) {
    const [text, address] = [params.get(name), parseHex(params.get(name) ?? "")];
    if (address?.length === 42) query[name] = [address];
    else if (text) faults.push(`“${text}” is not an address of 40 hex digits.`);
  }
  for (const name of /** @type {const} */ (["min", "max"])) {
    const [text, wei] = [params.get(name), parseGwei(params.get(name) ?? "")];
    if (wei !== undefined) query[`${name}FeeCap`] = hex(wei);
    else if (text) faults.push(`“${text}” is not a number of gwei, such as 1.5.`);
  }
  const state = stateOf(params);
  if (STATES.includes(state)) query.states = [state];
  else if (state) faults.push(`“${state}” is neither pending nor queued.`);
  return { query, faults };
}

/** @type {(params: URLSearchParams) => HTMLElement} */
function filterForm(params) {
  /** @type {(label: string, name: string, inputmode: string) => HTMLElement} */
  const field = (label, name, inputmode) =>
    h("label", {}, label, h("input", { name, inputmode, value: params.get(name) ?? "" }));
  const states = ["", ...STATES].map((value) =>
    h("option", { value, selected: stateOf(params) === value && "" }, value || "any"),
  );
  return h(
    "form",
    { class: "fields", "aria-label": "Filters", autocomplete: "off" },
    h("label", {}, "State", h("select", { name: "state" }, ...states)),
    field("From", "from", "text"),
    field("To", "to", "text"),
    field("Lowest fee cap, gwei", "min", "decimal"),
    field("Highest fee cap, gwei", "max", "decimal"),
    h("button", {}, "Filter"),
  );
}

/** @param {Pooled} pooled */
const row = ({ state, reason, receivedAt, transaction: tx }) => ({
  key: tx.hash,
  cells: [
    copyable(tx.hash),
    h("span", {}, stateBadge({ state }), " ", quiet(inWords(reason))),
    link(tx.from),
    decimal(tx.nonce),
    tx.to ? link(tx.to) : "a new contract",
    amount(tx.value),
    gwei(feeCap(tx)),
    receivedAt && age(receivedAt),
  ],
});

/** @type {(url: URL) => View} */
export function pool(url) {
  /** @type {string | null} Nothing before this cursor matched, so the next refresh begins here. */
  let resume = null;
  return {
    title: "Pool",
    async load() {
      const { query, faults } = readFilters(url.searchParams);
      const filters = card("Filters", filterForm(url.searchParams));
      if (faults.length > 0) return [filters, notice("bad", faults.join(" "))];
      const { rows, next } = await listPool(resume ? { ...query, cursor: resume } : query, PAGE);
      if (rows.length === 0) resume = next;
      const headings = ["Transaction", "State", "From", "Nonce", "To", "Value", "Fee cap", "Age"];
      const empty = next ? "None so far. Still searching…" : "No transaction matches.";
      return [
        filters,
        card("By sender and nonce", paged(table(headings, rows.map(row), empty), url, next)),
        resume &&
          rows.length > 0 &&
          notice("quiet", "Reload to search the senders before these again."),
      ];
    },
  };
}
