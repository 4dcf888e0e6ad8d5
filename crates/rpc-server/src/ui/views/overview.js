// The pool at a glance. Each figure and bar leads to what it counts.

import { call } from "../api.js";
import { feeChart, sizeChart } from "../charts.js";
import { h } from "../dom.js";
import { count, decimal, roughly } from "../format.js";
import { card, columns, copyable, link, quiet, stateBadge, table } from "../parts.js";
import { inWords } from "../reasons.js";
import { stuckTable } from "./stuck.js";

/** @import { TxState, View } from "../types.js" */

const STUCK_SHOWN = 6;

/** @type {(value: string, name: string, href?: string) => HTMLElement} */
const figure = (value, name, href) =>
  h(href ? "a" : "p", { href }, h("b", {}, value), " ", quiet(name));

/** @type {(...entries: [string, string][]) => HTMLElement} */
const legend = (...entries) =>
  h("p", { class: "legend" }, ...entries.map(([tone, text]) => h("span", { class: tone }, text)));

/** @type {(events: TxState[]) => HTMLElement} */
const eventTable = (events) =>
  table(
    ["State", "Transaction", "From", "Nonce"],
    events.map((event) => ({
      key: `${event.hash} ${event.state}`,
      cells: [
        h("span", {}, stateBadge(event), " ", quiet(inWords(event.reason))),
        copyable(event.hash),
        link(event.from),
        decimal(event.nonce),
      ],
    })),
    "No transaction has changed since the service started.",
  );

/** @type {(url: URL) => View} */
export const overview = () => ({
  title: "Overview",
  async load() {
    const [health, { sizes, feeCaps, stuckAccounts, events }, { accounts }] = await Promise.all([
      call("txpool_health"),
      call("txpool_overview"),
      call("txpool_stuck", { limit: STUCK_SHOWN }),
    ]);
    const all = h("a", { href: "/ui/stuck" }, `All ${count(stuckAccounts)} stuck accounts`);
    return [
      h(
        "section",
        { class: "figures" },
        figure(count(health.pending), "pending", "/ui/pool?state=pending"),
        figure(count(health.queued), "queued", "/ui/pool?state=queued"),
        figure(count(health.senders), "senders", "/ui/pool"),
        figure(count(stuckAccounts), "stuck", "/ui/stuck"),
        figure(`${roughly(health.baseFee)} gwei`, "base fee"),
      ),
      columns(
        card("Size", legend(["info", "pending"], ["warn", "queued"]), sizeChart(sizes)),
        card(
          "Fee caps, in gwei",
          legend(["warn", "under the base fee"], ["info", "at or over it"]),
          feeChart(feeCaps, health.baseFee),
        ),
      ),
      columns(
        card("Latest events", eventTable(events)),
        card(
          "Oldest stuck accounts",
          stuckTable(accounts),
          Number(stuckAccounts) > accounts.length && h("p", {}, all),
        ),
      ),
    ];
  },
});
