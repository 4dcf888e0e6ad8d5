// One transaction's story. The pool tells what it knows, and the chain is asked for the rest.

import { call, explain, NeedsKey, optional } from "../api.js";
import { h } from "../dom.js";
import { amount, count, decimal, gwei, moment } from "../format.js";
import { badge, card, columns, copyable, facts, itself } from "../parts.js";
import { notice, quiet, stateBadge, table } from "../parts.js";
import { advice, feeCap, isWaiting, reasonOf, tip, whyWaiting } from "../reasons.js";
import { keyForm } from "./key.js";
import { versionTable } from "./versions.js";

/** @import { Account, Block, Receipt, Transaction, TxStatus, View } from "../types.js" */
/** @import { Part } from "../dom.js" */

/**
 * @typedef {object} Story All but the status may be unknown.
 * @property {TxStatus} status
 * @property {Transaction | null | undefined} tx
 * @property {Receipt | null | undefined} [receipt]
 * @property {Block | null | undefined} [block]
 * @property {Account | undefined} [account] Its sender, while it waits for a block.
 * @property {boolean} [needsKey] Whether its sender is closed to the caller.
 * @property {boolean} [isForeign] Whether only the chain knows it.
 */

/** @type {(status: TxStatus) => Promise<Story>} */
async function readOwn(status) {
  const { hash, state, from, blockNumber } = status;
  const isPooled = state === "pending" || state === "queued";
  let needsKey = false;
  const readAccount = () =>
    call("txpool_accountStatus", from).catch((error) => {
      needsKey = error instanceof NeedsKey;
      return undefined;
    });
  const [tx, account, receipt, block] = await Promise.all([
    isPooled || blockNumber ? optional(call("eth_getTransactionByHash", hash)) : null,
    isWaiting(status) ? optional(readAccount()) : undefined,
    blockNumber ? optional(call("eth_getTransactionReceipt", hash)) : null,
    blockNumber ? optional(call("eth_getBlockByNumber", blockNumber, false)) : null,
  ]);
  return { status, tx, account, receipt, block, needsKey };
}

/** @type {(hash: string) => Promise<Story | undefined>} */
async function readForeign(hash) {
  const [tx, receipt] = await Promise.all([
    call("eth_getTransactionByHash", hash),
    call("eth_getTransactionReceipt", hash),
  ]).catch((cause) => {
    throw new Error(`It is not in this pool, and the chain cannot be asked. ${explain(cause)}`);
  });
  if (!tx) return undefined;
  const { from, nonce } = tx;
  /** @type {TxStatus} */
  const status = { hash, from, nonce, state: "pending", final: false, deliveries: [] };
  const blockNumber = receipt?.blockNumber ?? tx.blockNumber;
  if (!blockNumber) return { status, tx, isForeign: true };
  const [block, finalized] = await Promise.all(
    [blockNumber, "finalized"].map((name) => optional(call("eth_getBlockByNumber", name, false))),
  );
  const final = Number(finalized?.number) >= Number(blockNumber);
  const mined = { ...status, state: /** @type {const} */ ("mined"), blockNumber, final };
  return { status: mined, tx, receipt, block, isForeign: true };
}

/** @type {(story: Story) => boolean | undefined} */
const succeeded = ({ status, receipt }) =>
  status.success ?? (receipt?.status ? receipt.status === "0x1" : undefined);

/** @type {(story: Story) => string} */
function explanation(story) {
  const { status, account, isForeign } = story;
  if (succeeded(story) === false) return "It was mined and failed: its value was not transferred.";
  if (isForeign) return "It came by another route, or this pool has forgotten it.";
  if (account) return whyWaiting(account, status.hash, status.nonce);
  const lacksReceipt = status.state === "mined" && succeeded(story) === undefined;
  return lacksReceipt ? "Whether it succeeded is not yet known." : reasonOf(status);
}

/** @type {(versions: TxStatus[]) => Part} */
function cancellation(versions) {
  if (!versions.some((it) => it.cancelled)) return undefined;
  const winner = versions.find((it) => it.state === "mined");
  if (!winner) return "A cancellation was sent. It counts only if it is mined.";
  return winner.cancelled
    ? "The payment was cancelled by a transfer to its sender."
    : "A cancellation came too late: the payment was mined.";
}

/** @type {(story: Story, versions: TxStatus[]) => HTMLElement} */
function summary(story, versions) {
  const { status, tx } = story;
  const to = tx?.to ?? status.to;
  const state = stateBadge({ state: status.state, success: succeeded(story) });
  const noValue = tx === null ? "not kept once it has left the pool" : "the chain did not answer";
  return card(
    "Summary",
    facts(
      ["Hash", itself(status.hash)],
      ["State", h("span", {}, state, " ", status.final && badge("final"), " ", explanation(story))],
      ["Reference", status.reference],
      ["Cancellation", cancellation([status, ...versions])],
      ["Replaced by", status.replacedBy && copyable(status.replacedBy)],
      ["Nonce used by", status.nonceUsedBy && copyable(status.nonceUsedBy)],
      ["From", copyable(status.from)],
      ["To", to ? copyable(to) : tx && "a new contract"],
      ["Value", tx ? amount(tx.value) : quiet(noValue)],
      ["Nonce", decimal(status.nonce)],
    ),
  );
}

/** @type {(story: Story) => Part} */
function fees({ status, tx, receipt, block, account }) {
  if (!tx) return undefined;
  const base = account?.baseFee ?? block?.baseFeePerGas;
  const margin = BigInt(feeCap(tx)) - BigInt(base ?? 0);
  const against =
    margin < 0n
      ? h("b", { class: "warn" }, `, ${gwei(-margin)} under the base fee`)
      : quiet(`, ${gwei(margin)} over the base fee`);
  const isBlocker = account?.blocker?.hash === status.hash;
  return card(
    "Fees",
    facts(
      ["Fee cap", h("span", {}, gwei(feeCap(tx)), base && against)],
      ["Base fee", base && `${gwei(base)} in ${account ? "the next block" : "its block"}`],
      ["Tip", gwei(tip(tx))],
      ["Blob fee cap", tx.maxFeePerBlobGas && gwei(tx.maxFeePerBlobGas)],
      ["Gas", `${receipt ? `${count(receipt.gasUsed)} used of ` : ""}${count(tx.gas)}`],
      ["Price paid", receipt?.effectiveGasPrice && gwei(receipt.effectiveGasPrice)],
      ...(account && isBlocker ? advice(account) : []),
    ),
  );
}

/** @type {(isDone: unknown, title: string, detail?: string) => HTMLElement} */
const step = (isDone, title, detail) =>
  h("li", { class: isDone ? "done" : "quiet" }, h("b", {}, title), " ", detail && quiet(detail));

/** @type {(story: Story) => HTMLElement} */
function timeline({ status, block, isForeign }) {
  const { state, receivedAt, blockNumber, confirmations, deliveries } = status;
  const taken = deliveries.filter((it) => it.outcome === "accepted").length;
  const minedAt = status.minedAt ?? block?.timestamp;
  const pooled = isWaiting(status) ? "Not yet mined" : "May be mined: its nonce is used";
  const outcome = {
    queued: pooled,
    pending: pooled,
    mined: `Mined in block ${count(blockNumber ?? 0)}`,
    replaced: "Replaced",
    dropped: "Dropped",
  }[state];
  const depth =
    confirmations && Number(confirmations) ? `confirmations: ${count(confirmations)}` : "";
  return card(
    "Timeline",
    h(
      "ol",
      { class: "timeline" },
      !isForeign && step(true, "Received", receivedAt && moment(receivedAt)),
      deliveries.length > 0 && step(taken, `Taken by ${taken} of ${deliveries.length} nodes`),
      step(state !== "queued" && state !== "pending", outcome, minedAt && moment(minedAt)),
      step(status.final, status.final ? "Final" : "Not known to be final", depth),
    ),
  );
}

/** @type {(status: TxStatus) => Part} */
function nodes({ deliveries }) {
  const rows = deliveries.map(({ upstream, outcome, error, timestamp }) => ({
    key: upstream,
    cells: [upstream, badge(outcome), error, moment(timestamp)],
  }));
  return rows.length > 0 && card("Nodes", table(["Node", "Answer", "Its words", "When"], rows, ""));
}

/** @type {(hash: string) => View} */
export const transaction = (hash) => ({
  title: `Transaction ${hash}`,
  async load() {
    const own = await call("txpool_transactionStatus", hash);
    const story = await (own ? readOwn(own) : readForeign(hash));
    if (!story) return [notice("warn", "Neither this pool nor the chain knows this transaction.")];
    const { status } = story;
    const versions = await optional(call("txpool_nonceStatus", status.from, status.nonce));
    const hasRivals = versions?.some((it) => it.hash !== hash || it.nonceUsedBy);
    return [
      summary(story, versions ?? []),
      columns(timeline(story), fees(story)),
      versions && hasRivals && card("Versions of this nonce", versionTable(versions, hash)),
      nodes(status),
      story.needsKey && keyForm(""),
    ];
  },
});
