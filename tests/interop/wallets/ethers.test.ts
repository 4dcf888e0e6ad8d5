// ethers 6, with its default settings.

import assert from "node:assert/strict";
import { after, describe, it } from "node:test";
import {
  Contract,
  ContractFactory,
  type JsonRpcApiProvider,
  JsonRpcProvider,
  NonceManager,
  type Signer,
  Wallet,
  WebSocketProvider,
} from "ethers";
import { RECIPIENT, unusedKey } from "../harness/accounts.js";
import { ABI, BYTECODE, REASON } from "../harness/contract.js";
import { startStack } from "../harness/stack.js";
import { PATIENCE_MS, until } from "../harness/wait.js";

const stack = await startStack();
const providers: JsonRpcApiProvider[] = [];
const TRANSFER = { to: RECIPIENT, value: 1n };

function connect(over: "HTTP" | "WebSocket" = "HTTP"): JsonRpcApiProvider {
  const { http, ws } = stack.front;
  const provider = over === "HTTP" ? new JsonRpcProvider(http) : new WebSocketProvider(ws);
  providers.push(provider);
  return provider;
}

async function deploy(signer: Signer): Promise<Contract> {
  const deployed = await new ContractFactory(ABI, BYTECODE, signer).deploy();
  await deployed.waitForDeployment();
  return new Contract(await deployed.getAddress(), ABI, signer);
}

/**
 * Runs `listen`, and waits until the server has granted the filter or subscription. Left to
 * itself, ethers would hide a server's lack of filters by polling for logs.
 */
async function granted(provider: JsonRpcApiProvider, listen: () => Promise<unknown>) {
  type Message = { id: number; method?: string; result?: unknown };
  const messages: Message[] = [];
  await provider.on("debug", (event: { payload?: Message | Message[]; result?: Message[] }) => {
    messages.push(...[event.payload ?? event.result ?? []].flat());
  });
  await listen();
  const { id } = await until("a request for a filter or subscription", () =>
    messages.find(({ method }) => /^eth_(new.*Filter|subscribe)$/.test(method ?? "")),
  );
  const reply = await until("its reply", () =>
    messages.find((one) => one.id === id && !one.method),
  );
  assert.equal(typeof reply.result, "string", JSON.stringify(reply));
}

describe("ethers", { concurrency: true, timeout: 2 * PATIENCE_MS }, () => {
  after(async () => {
    for (const provider of providers) provider.destroy();
    await stack.stop();
  });

  // A provider reuses any answer, a nonce included, for 250 ms. So to send again at once, a
  // program has to use a second provider, or count nonces itself.
  it("sends, sends again at once, and waits for the receipts", async () => {
    const wallet = new Wallet(unusedKey());
    const first = await wallet.connect(connect()).sendTransaction(TRANSFER);
    const counting = new NonceManager(wallet.connect(connect()));
    const sent = [
      first,
      await counting.sendTransaction(TRANSFER),
      await counting.sendTransaction(TRANSFER),
    ];
    assert.deepEqual(
      sent.map(({ nonce }) => nonce),
      [0, 1, 2],
    );
    for (const receipt of await Promise.all(sent.map((tx) => tx.wait()))) {
      assert.deepEqual([receipt?.status, receipt?.from], [1, wallet.address]);
      assert.equal(receipt?.gasUsed, 21_000n);
    }
  });

  it("deploys a contract, calls it, and reads a revert's reason", async () => {
    const contract = await deploy(new NonceManager(new Wallet(unusedKey(), connect())));
    const set = contract.getFunction("set");
    const receipt = await (await set.send(42n)).wait();
    assert.equal(await contract.getFunction("get")(), 42n);
    const logs = await contract.queryFilter("Stored", receipt?.blockNumber);
    assert.deepEqual(
      logs.map((log) => [log.transactionHash, BigInt(log.data)]),
      [[receipt?.hash, 42n]],
    );
    await assert.rejects(set.staticCall(0n), { code: "CALL_EXCEPTION", reason: REASON });
    await assert.rejects(set.send(0n), { code: "CALL_EXCEPTION", reason: REASON });
  });

  for (const over of ["HTTP", "WebSocket"] as const) {
    it(`watches pending transactions over ${over}`, async () => {
      const watcher = connect(over);
      const seen: string[] = [];
      await granted(watcher, () => watcher.on("pending", (hash: string) => seen.push(hash)));
      const { hash } = await new Wallet(unusedKey(), watcher).sendTransaction(TRANSFER);
      await until("the hash to be announced", () => seen.includes(hash));
      assert.equal((await watcher.getTransaction(hash))?.to, RECIPIENT);
    });

    it(`watches a contract's events over ${over}`, async () => {
      const watcher = connect(over);
      const wallet = new Wallet(unusedKey(), watcher);
      const contract = await deploy(new NonceManager(wallet));
      const seen: unknown[] = [];
      await granted(watcher, () =>
        contract.on("Stored", (by: string, value: bigint) => seen.push([by, value])),
      );
      await contract.getFunction("set").send(7n);
      await until("the event", () => seen.length > 0);
      assert.deepEqual(seen, [[wallet.address, 7n]]);
    });
  }

  it("classifies a used nonce", async () => {
    const wallet = new Wallet(unusedKey(), connect());
    await (await wallet.sendTransaction(TRANSFER)).wait();
    const again = wallet.sendTransaction({ ...TRANSFER, value: 2n, nonce: 0 });
    await assert.rejects(again, { code: "NONCE_EXPIRED" });
  });

  it("classifies a lack of funds, in an estimate and in a send", async () => {
    const wallet = Wallet.createRandom(connect());
    const code = "INSUFFICIENT_FUNDS";
    await assert.rejects(wallet.sendTransaction({ ...TRANSFER, gasLimit: 21_000 }), { code });
    await assert.rejects(wallet.sendTransaction(TRANSFER), { code });
  });

  it("classifies an underpriced replacement", async () => {
    const wallet = new Wallet(unusedKey(), connect());
    // Behind a gap, it cannot be mined before the replacement arrives.
    const stuck = await wallet.populateTransaction({ ...TRANSFER, nonce: 1 });
    await wallet.sendTransaction(stuck);
    await assert.rejects(wallet.sendTransaction({ ...stuck, value: 2n }), {
      code: "REPLACEMENT_UNDERPRICED",
    });
  });
});
