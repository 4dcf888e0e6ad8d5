// txpoold in front of a real node that forgets, reorgs, fails and is lied about.

import assert from "node:assert/strict";
import { describe, it, type TestContext } from "node:test";
import { type Hex, keccak256, parseEther, parseGwei, toHex } from "viem";
import { generatePrivateKey } from "viem/accounts";
import { signer } from "../harness/accounts.js";
import { startProxy } from "../harness/proxy.js";
import { startAnvil, startTxpoold, tempFolder } from "../harness/servers.js";
import { reaches, status } from "../harness/status.js";
import { PATIENCE_MS, until } from "../harness/wait.js";

const BUMPED = { maxFeePerGas: parseGwei("20"), maxPriorityFeePerGas: parseGwei("2") };

async function setUp(test: TestContext) {
  const node = await startAnvil(["--no-mining"]);
  const proxy = await startProxy(node);
  const [datadir, started] = [tempFolder(), [node]];
  test.after(() => Promise.all([proxy.stop(), ...started.map((server) => server.stop())]));
  const start = async (...flags: string[]) => {
    const pool = await startTxpoold(["--upstream", proxy.http, ...flags], { datadir });
    started.push(pool);
    return pool;
  };
  const isAtNode = (raw: Hex) =>
    until("the node to have it", () => node.rpc("eth_getTransactionByHash", keccak256(raw)));
  return { node, proxy, start, isAtNode };
}

describe("behind anvil", { concurrency: 3, timeout: 3 * PATIENCE_MS }, () => {
  it("gets mined what the node forgets", async (test) => {
    const { node, start, isAtNode } = await setUp(test);
    const [pool, raw] = [await start(), await signer().transfer(0)];
    await pool.rpc("eth_sendRawTransaction", raw);
    await isAtNode(raw);
    await node.rpc("anvil_dropAllTransactions");
    await node.rpc("anvil_mine", 2);
    await isAtNode(raw);
    await node.rpc("evm_mine");
    await reaches(pool, raw, "mined");
  });

  it("relays again what was reorged out while it was down", async (test) => {
    const { node, start, isAtNode } = await setUp(test);
    const [first, raw] = [await start(), await signer().transfer(0)];
    await first.rpc("eth_sendRawTransaction", raw);
    await isAtNode(raw);
    await node.rpc("evm_mine");
    await reaches(first, raw, "mined");
    await first.stop();

    await node.rpc("anvil_rollback", 1);
    await node.rpc("anvil_mine", 2);
    const second = await start();
    await reaches(second, raw, "pending");
    await until("the node's pool to have it", async () => {
      return (await node.rpc<{ pending: Hex }>("txpool_status")).pending === "0x1";
    });
  });

  it("tells that what was replaced here was mined there", async (test) => {
    const { node, proxy, start, isAtNode } = await setUp(test);
    const [pool, wallet] = [await start(), signer()];
    const [old, bump] = [await wallet.transfer(0), await wallet.transfer(0, BUMPED)];
    proxy.refuse(bump, "not today");
    await pool.rpc("eth_sendRawTransaction", old);
    await isAtNode(old);
    await pool.rpc("eth_sendRawTransaction", bump);
    await node.rpc("evm_mine");
    await reaches(pool, old, "mined");
    assert.equal((await status(pool, bump))?.reason, "nonce-used");
  });

  it("loses nothing in two restarts with the node down, and relays no refusal", async (test) => {
    const { node, proxy, start, isAtNode } = await setUp(test);
    const wallet = signer(generatePrivateKey());
    const [refused, raw] = [await wallet.transfer(0), await wallet.transfer(0, BUMPED)];
    let pool = await start();
    await assert.rejects(pool.rpc("eth_sendRawTransaction", refused), /insufficient funds/);
    await node.rpc("anvil_setBalance", wallet.address, toHex(parseEther("1")));
    await pool.rpc("eth_sendRawTransaction", raw);

    proxy.faults.down = true;
    for (const signal of ["SIGKILL", "SIGTERM"] as const) {
      await pool.stop(signal);
      pool = await start();
      assert.equal((await status(pool, raw))?.state, "pending");
    }
    await node.rpc("anvil_dropAllTransactions");
    proxy.faults.down = false;
    await isAtNode(raw);
    assert.ok(!proxy.submitted.includes(refused));
  });

  it("catches up past an upstream that strips blocks", async (test) => {
    const { node, proxy, start } = await setUp(test);
    const [first, wallet] = [await start(), signer()];
    const raws = await Promise.all([1, 2, 3].map((nonce) => wallet.transfer(nonce)));
    for (const raw of raws) await first.rpc("eth_sendRawTransaction", raw);
    await first.stop();

    await node.rpc("anvil_dropAllTransactions");
    for (const raw of [await wallet.transfer(0), ...raws]) {
      await node.rpc("eth_sendRawTransaction", raw);
      await node.rpc("anvil_mine", 40);
    }
    Object.assign(proxy.faults, { stripsBelow: 160, delayMs: 20 });
    const pool = await start("--upstream", node.ws);
    await until("the tip", async () => (await pool.rpc("eth_blockNumber")) === toHex(160));
    const blocks = await Promise.all(
      raws.map(async (raw) => (await status(pool, raw))?.blockNumber),
    );
    assert.deepEqual(
      blocks,
      [41, 81, 121].map((block) => toHex(block)),
    );
  });

  for (const way of ["http", "ws"] as const) {
    it(`mirrors the node's pool over ${way}`, async (test) => {
      const node = await startAnvil(["--no-mining"]);
      const wallet = signer();
      const [before, later] = [await wallet.transfer(0), await wallet.transfer(1)];
      await node.rpc("eth_sendRawTransaction", before);
      const pool = await startTxpoold(["--upstream", node[way], "--mirror"]);
      test.after(() => Promise.all([pool.stop(), node.stop()]));
      await reaches(pool, before, "pending");
      await node.rpc("eth_sendRawTransaction", later);
      await reaches(pool, later, "pending");
    });
  }
});
