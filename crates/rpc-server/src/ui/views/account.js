// One account: what blocks it, each pooled transaction and gap, and its last used nonces.

import { call, listPool } from "../api.js";
import { h } from "../dom.js";
import { age, amount, count, decimal, gwei, hex } from "../format.js";
import { card, copyable, facts, itself, notice, paged, stateBadge, table } from "../parts.js";
import { advice, feeCap, tip, whyWaiting } from "../reasons.js";
import { versionTable } from "./versions.js";

/** @import { Account, Pooled, View } from "../types.js" */

const PAGE = 50;
const PAST_NONCES = 5;

/** @type {(gap: Account["gaps"][number]) => string} */
const nonces = ({ from, to }) =>
  from === to ? `nonce ${decimal(from)}` : `nonces ${decimal(from)} to ${decimal(to)}`;

/** @type {(status: Account, rows: Pooled[]) => HTMLElement} Each gap precedes the nonce that ends it. */
function pooledTable(status, rows) {
  const lines = rows.flatMap(({ state, receivedAt, transaction: tx }) => {
    const gaps = status.gaps.filter(({ to }) => BigInt(to) + 1n === BigInt(tx.nonce));
    const cells = [
      decimal(tx.nonce),
      copyable(tx.hash),
      stateBadge({ state }),
      amount(tx.value),
      gwei(feeCap(tx)),
      gwei(tip(tx)),
      receivedAt && age(receivedAt),
      whyWaiting(status, tx.hash, tx.nonce),
    ];
    const missing = gaps.map((gap) => ({
      key: gap.from,
      cells: [h("b", { class: "warn" }, `Missing: ${nonces(gap)}`)],
    }));
    return [...missing, { key: tx.hash, cells }];
  });
  const headings = ["Nonce", "Transaction", "State", "Value", "Fee cap", "Tip", "Age", "Why"];
  return table(headings, lines, "Nothing is pooled.");
}

/** @param {Account} status */
async function lastUsed({ address, nonce }) {
  const used = Array.from({ length: PAST_NONCES }, (_, back) => BigInt(nonce) - BigInt(back + 1));
  const asked = used.filter((it) => it >= 0n);
  const versions = asked.map((it) => call("txpool_nonceStatus", address, hex(it)));
  return (await Promise.all(versions)).flat();
}

/** @type {(address: string, url: URL) => View} */
export const account = (address, url) => ({
  title: `Account ${address}`,
  async load() {
    const [status, { rows, next }] = await Promise.all([
      call("txpool_accountStatus", address),
      listPool({ from: [address], cursor: url.searchParams.get("cursor") }, PAGE),
    ]);
    const past = await lastUsed(status);
    const incoming = h("a", { href: `/ui/pool?to=${address}` }, "Pooled transactions to it");
    return [
      status.blocker && notice("warn", `Stuck: ${status.blocker.message}`),
      card(
        "Summary",
        facts(
          ["Address", itself(address)],
          ["Pooled", `${count(status.pending)} pending, ${count(status.queued)} queued`],
          ["Gaps", status.gaps.map(nonces).join(", ")],
          ["Nonce", `${decimal(status.nonce)} on chain, ${decimal(status.pendingNonce)} next`],
          ["Balance", amount(status.balance)],
          ["Pool may spend", amount(status.pooledCost)],
          ["Base fee", gwei(status.baseFee)],
          ...advice(status),
          ["Incoming", incoming],
        ),
      ),
      card("Pooled", paged(pooledTable(status, rows), url, next)),
      past.length > 0 && card("Last used nonces", versionTable(past)),
    ];
  },
});
