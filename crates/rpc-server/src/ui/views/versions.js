// The transactions that held a nonce, and the one that won it.

import { h } from "../dom.js";
import { age, count, decimal } from "../format.js";
import { badge, copyable, quiet, stateBadge, table } from "../parts.js";
import { reasonOf } from "../reasons.js";

/** @import { TxStatus } from "../types.js" */

/** @type {(versions: TxStatus[], current?: string) => HTMLElement} */
export function versionTable(versions, current) {
  const winner = badge("winner", "good");
  const rows = versions.map((it) => ({
    key: it.hash,
    cells: [
      decimal(it.nonce),
      h("span", {}, copyable(it.hash), it.hash === current && quiet(" this one")),
      h("span", {}, stateBadge(it), " ", quiet(reasonOf(it))),
      it.receivedAt && `${age(it.receivedAt)} ago`,
      it.blockNumber && h("span", {}, winner.cloneNode(true), ` in block ${count(it.blockNumber)}`),
    ],
  }));
  const rivals = new Map(versions.map((it) => [it.nonceUsedBy, it.nonce]));
  for (const [hash, nonce] of rivals) {
    if (!hash || versions.some((it) => it.hash === hash)) continue;
    const result = h("span", {}, winner.cloneNode(true), " by another route");
    rows.unshift({ key: hash, cells: [decimal(nonce), copyable(hash), "", "", result] });
  }
  return table(["Nonce", "Transaction", "State", "Received", "Result"], rows, "");
}
