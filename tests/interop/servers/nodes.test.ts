// txpoold in front of nodes other than plain anvil, with no flag but the URL.

import assert from "node:assert/strict";
import { describe, it, type TestContext } from "node:test";
import { type Hex, keccak256, parseGwei, toHex, zeroHash } from "viem";
import { serializeTransaction } from "viem/op-stack";
import { RECIPIENT, signer } from "../harness/accounts.js";
import {
  type Server,
  startAnvil,
  startHardhat,
  startTxpoold,
  tempFolder,
} from "../harness/servers.js";
import { reaches, status } from "../harness/status.js";
import { PATIENCE_MS, until } from "../harness/wait.js";

const BUMPED = { maxFeePerGas: parseGwei("20"), maxPriorityFeePerGas: parseGwei("2") };
const startOptimism = () => startAnvil(["--no-mining", "--network", "optimism"]);

/** Starts a node, and gives a way to start txpoold in front of it any number of times. */
async function setUp(test: TestContext, startNode: () => Promise<Server>, way: "http" | "ws") {
  const node = await startNode();
  const [datadir, started] = [tempFolder(), [node]];
  test.after(() => Promise.all(started.map((server) => server.stop())));
  const start = async () => {
    const pool = await startTxpoold(["--upstream", node[way]], { datadir });
    started.push(pool);
    return pool;
  };
  const isAtNode = (raw: Hex) =>
    until("the node to have it", () => node.rpc("eth_getTransactionByHash", keccak256(raw)));
  const relay = async (pool: Server, raw: Hex) => {
    await pool.rpc("eth_sendRawTransaction", raw);
    await isAtNode(raw);
  };
  return { node, started, start, relay, isAtNode };
}

const isReady = async (pool: Server) => (await fetch(`${pool.http}/readyz`)).ok;

for (const [name, startNode] of [
  ["Hardhat", startHardhat],
  ["anvil as Optimism", startOptimism],
] as const) {
  describe(`behind ${name}`, { concurrency: 2, timeout: 3 * PATIENCE_MS }, () => {
    const wallet = signer();
    for (const way of ["http", "ws"] as const) {
      it(`follows blocks, a revert and a downtime over ${way}`, async (test) => {
        const { node, start, relay, isAtNode } = await setUp(test, startNode, way);
        const [first, second] = [await wallet.transfer(0), await wallet.transfer(1)];
        let pool = await start();
        await node.rpc("evm_mine");
        const snapshot = await node.rpc("evm_snapshot");
        await relay(pool, first);
        await node.rpc("evm_mine");
        await reaches(pool, first, "mined");
        assert.ok(await pool.rpc("eth_getTransactionReceipt", keccak256(first)));

        await node.rpc("evm_revert", snapshot);
        await reaches(pool, first, "pending");
        await isAtNode(first);
        await relay(pool, second);
        await pool.stop();

        await node.rpc("eth_sendRawTransaction", await wallet.transfer(1, BUMPED));
        await node.rpc("evm_mine");
        // Hardhat makes up these blocks when they are asked for, and they do not link.
        await node.rpc("hardhat_mine", toHex(50));
        pool = await start();
        await reaches(pool, first, "mined");
        await reaches(pool, second, "dropped");
        assert.equal((await status(pool, first))?.blockNumber, toHex(2));
        await until("readiness", () => isReady(pool));
        assert.equal(await pool.rpc("eth_blockNumber"), toHex(52));
      });
    }
  });
}

describe("behind anvil", { concurrency: 2, timeout: 3 * PATIENCE_MS }, () => {
  it("follows Optimism's deposits by their links, and says so once", async (test) => {
    const { node, start, relay } = await setUp(test, startOptimism, "http");
    const [pool, wallet] = [await start(), signer()];
    for (const nonce of [0, 1]) {
      const raw = await wallet.transfer(nonce);
      const deposit = {
        from: RECIPIENT,
        to: RECIPIENT,
        gas: 21_000n,
        mint: BigInt(nonce + 1),
      } as const;
      await node.rpc(
        "eth_sendRawTransaction",
        serializeTransaction({ ...deposit, type: "deposit", sourceHash: zeroHash }),
      );
      await relay(pool, raw);
      await node.rpc("evm_mine");
      await reaches(pool, raw, "mined");
    }
    assert.ok(await isReady(pool));
    await pool.stop();
    assert.equal(pool.output().match(/followed by their links/g)?.length, 1);
  });

  it("takes back a final status when the node is restarted", async (test) => {
    const { node, started, start, relay } = await setUp(
      test,
      () => startAnvil(["--no-mining"]),
      "http",
    );
    const [pool, raw] = [await start(), await signer().transfer(0)];
    await relay(pool, raw);
    await node.rpc("anvil_mine", 70);
    await until("finality", async () => (await status(pool, raw))?.final);

    await node.stop();
    started.push(await startAnvil(["--no-mining"], { port: node.port }));
    await until("a correction", async () => (await status(pool, raw))?.state !== "mined");
    await until("an error in the log", () =>
      /ERROR.*final blocks were reverted/.test(pool.output()),
    );
  });
});
