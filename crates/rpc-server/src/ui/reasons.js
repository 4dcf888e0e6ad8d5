// Why a transaction waits or has left, in words, and which fees would move it.

import { decimal, gwei } from "./format.js";

/** @import { Account, Transaction, TxState } from "./types.js" */

const REASONS = new Map([
  ["nonce-gap", "a lower nonce is missing"],
  ["fee-below-base-fee", "offers less than the base fee"],
  ["fee-below-blob-fee", "offers less than the blob fee"],
  ["insufficient-funds", "the balance does not cover it"],
  ["exceeds-block-gas-limit", "its gas does not fit a block"],
  ["exceeds-gas-cap", "its gas is over the cap"],
  ["barred-by-fork", "a rule of the fork bars it"],
  ["nonce-used", "another used its nonce"],
  ["evicted", "made room for one that pays more"],
  ["account-slots", "its sender had too many pending"],
  ["queue-full", "the queue was full"],
  ["expired", "waited past its lifetime"],
  ["below-price-limit", "its tip is under the price floor"],
  ["removed", "an operator removed it"],
  ["reorg", "its block left the chain"],
  ["outcome-unknown", "its nonce is used, and no node has yet said by what"],
  ["passed-over", "blocks are passing it over"],
]);

/** @type {(reason: string | null | undefined) => string} */
export const inWords = (reason) => (reason ? (REASONS.get(reason) ?? reason) : "");

/** @type {(tx: TxState) => boolean} Not if its nonce is used, since it may be mined already. */
export const isWaiting = ({ state, reason }) =>
  (state === "pending" || state === "queued") && reason !== "outcome-unknown";

/** @type {(tx: TxState) => string} A status also gives the reason of a lower nonce that holds it up. */
export function reasonOf(tx) {
  const mayBeBehind = isWaiting(tx) && BigInt(tx.nonce) > 0n && tx.reason !== "nonce-gap";
  return `${tx.reason && mayBeBehind ? "it or a lower nonce: " : ""}${inWords(tx.reason)}`;
}

/** @type {(account: Account, hash: string, nonce: string) => string} Of a pooled transaction. */
export function whyWaiting({ obstacles, blocker, nonce: first }, hash, nonce) {
  if (BigInt(nonce) < BigInt(first)) return inWords("outcome-unknown");
  const own = obstacles.filter((it) => it.hash === hash).map((it) => it.message);
  if (blocker && BigInt(blocker.nonce) < BigInt(nonce)) {
    const behind = `waits behind ${blocker.hash ? "" : "the missing "}nonce ${decimal(blocker.nonce)}`;
    return [...own, behind].join("; ");
  }
  if (own.length > 0) return own.join("; ");
  return first === nonce ? "first in line" : `in line behind nonce ${decimal(first)}`;
}

/** @type {(tx: Transaction) => string} */
export const feeCap = (tx) => tx.maxFeePerGas ?? tx.gasPrice;

/** @type {(tx: Transaction) => string} */
export const tip = (tx) => tx.maxPriorityFeePerGas ?? tx.gasPrice;

/** @type {(nonce: string, cap: string, priority: string, blobCap?: string) => string} */
const fees = (nonce, cap, priority, blobCap) =>
  `nonce ${decimal(nonce)}, fee cap ${gwei(cap)}, tip ${gwei(priority)}` +
  (blobCap ? `, blob fee cap ${gwei(blobCap)}` : "");

/** @type {(account: Account) => [string, string | null][]} */
export const advice = ({ suggested: good, replacement: least }) => [
  [
    "Suggested",
    good && fees(good.nonce, good.maxFeePerGas, good.maxPriorityFeePerGas, good.maxFeePerBlobGas),
  ],
  [
    "Least to replace",
    least && fees(least.nonce, least.minFeeCap, least.minTip, least.minBlobFeeCap),
  ],
];
