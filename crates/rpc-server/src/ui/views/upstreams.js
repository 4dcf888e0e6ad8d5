// The nodes behind the service, and how far it has followed them.

import { call } from "../api.js";
import { h } from "../dom.js";
import { count, decimal, gwei } from "../format.js";
import { badge, card, facts, table } from "../parts.js";

/** @import { Health, Upstream, View } from "../types.js" */

/** @type {(upstream: Upstream) => HTMLElement} */
function standing({ up, error }) {
  if (!up) return badge("down", "bad");
  return error ? badge("failing", "warn") : badge("up", "good");
}

/** @type {(health: Health) => HTMLElement | null} */
function catchUp({ catchingUp, blockNumber }) {
  if (!catchingUp) return null;
  const { startingBlock, highestBlock } = catchingUp;
  /** @param {string} block */
  const done = (block) => Number(block) - Number(startingBlock);
  const bar = h("progress", { max: done(highestBlock), value: done(blockNumber) });
  return h("label", {}, `${count(blockNumber)} of ${count(highestBlock)} `, bar);
}

/** @type {(url: URL) => View} */
export const upstreams = () => ({
  title: "Upstreams",
  async load() {
    const health = await call("txpool_health");
    const rows = health.upstreams.map((it) => ({
      key: it.upstream,
      cells: [it.upstream, standing(it), it.blockNumber && count(it.blockNumber), it.error],
    }));
    const headings = ["Upstream", "State", "Block", "Last error"];
    return [
      card("Nodes", table(headings, rows, "None: this is the embedded chain.")),
      card(
        "Chain",
        facts(
          ["Chain", `${decimal(health.chainId)}, ${health.fork}`],
          ["Head", count(health.blockNumber)],
          ["Catching up", catchUp(health)],
          ["Base fee", gwei(health.baseFee)],
        ),
      ),
    ];
  },
});
