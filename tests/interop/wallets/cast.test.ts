// Foundry's cast, with its default settings.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { after, describe, it } from "node:test";
import { promisify } from "node:util";
import { RECIPIENT, unusedKey } from "../harness/accounts.js";
import { BYTECODE, REASON } from "../harness/contract.js";
import { foundry } from "../harness/servers.js";
import { startStack } from "../harness/stack.js";
import { PATIENCE_MS, until } from "../harness/wait.js";

const stack = await startStack();

async function cast(...args: string[]): Promise<string> {
  const env = { ...process.env, ETH_RPC_URL: stack.front.http };
  const { stdout } = await promisify(execFile)(foundry("cast"), args, {
    env,
    timeout: PATIENCE_MS,
  });
  return stdout.trim();
}

/** Sends one wei without waiting for the receipt, and gives the hash. */
function transfer(key: string, ...flags: string[]): Promise<string> {
  return cast("send", "--async", "--private-key", key, "--value", "1", ...flags, RECIPIENT);
}

describe("cast", { concurrency: true, timeout: 2 * PATIENCE_MS }, () => {
  after(() => stack.stop());

  // `cast send` asks for the latest nonce, so only `cast nonce` can tell it the pending one.
  it("sends, sends again at once, and waits for the receipts", async () => {
    const key = unusedKey();
    const sender = await cast("wallet", "address", key);
    const hashes = [
      await transfer(key),
      await transfer(key, "--nonce", await cast("nonce", "--block", "pending", sender)),
    ];
    for (const [nonce, hash] of hashes.entries()) {
      assert.equal(await cast("receipt", hash, "gasUsed"), "21000");
      assert.equal(await cast("tx", hash, "nonce"), String(nonce));
    }
  });

  it("deploys a contract, calls it, and reads a revert's reason", async () => {
    const send = ["send", "--json", "--private-key", unusedKey()];
    const { contractAddress }: { contractAddress: string } = JSON.parse(
      await cast(...send, "--create", BYTECODE),
    );
    const set = [contractAddress, "set(uint256)"];
    const receipt: { status: string; logs: { data: string }[] } = JSON.parse(
      await cast(...send, ...set, "42"),
    );
    assert.deepEqual(
      [receipt.status, receipt.logs.map(({ data }) => BigInt(data))],
      ["0x1", [42n]],
    );
    assert.equal(await cast("call", contractAddress, "get()(uint256)"), "42");
    await assert.rejects(cast("call", ...set, "0"), { stderr: new RegExp(`reverted: ${REASON}`) });
  });

  it("watches pending transactions through a filter", async () => {
    const filter = await cast("rpc", "eth_newPendingTransactionFilter");
    const hash = await transfer(unusedKey());
    await until("the hash to be announced", async () =>
      (await cast("rpc", "eth_getFilterChanges", filter)).includes(hash),
    );
  });

  it("finds a queued transaction with its tx-pool commands", async () => {
    const key = unusedKey();
    const sender = await cast("wallet", "address", key);
    const hash = await transfer(key, "--nonce", "1");
    assert.match(await cast("tx-pool", "content"), new RegExp(hash));
    assert.match(await cast("tx-pool", "inspect"), new RegExp(sender, "i"));
    assert.match(await cast("tx-pool", "status"), /queued\W+(0x)?[1-9]/);
  });
});
