// ethers and viem make the same of a refusal that txpoold relays as of the node's own.

import assert from "node:assert/strict";
import { after, describe, it } from "node:test";
import { JsonRpcProvider } from "ethers";
import { BaseError, createWalletClient, type Hex, http, parseEther, parseGwei, toHex } from "viem";
import { generatePrivateKey, privateKeyToAccount } from "viem/accounts";
import { localhost } from "viem/chains";
import { RECIPIENT } from "../harness/accounts.js";
import { startProxy } from "../harness/proxy.js";
import { RpcError } from "../harness/rpc.js";
import { startAnvil, startTxpoold } from "../harness/servers.js";
import { status } from "../harness/status.js";
import { PATIENCE_MS } from "../harness/wait.js";

// A chain whose rules txpoold does not know, so that the node is the judge.
const chain = { ...localhost, id: 424_242 };
const node = await startAnvil(["--no-mining"], { chainId: chain.id });
const proxy = await startProxy(node);
const pool = await startTxpoold(["--upstream", proxy.http, "--relay.wait", "10s"]);
after(() => Promise.all([pool.stop(), proxy.stop(), node.stop()]));

const TRANSFER = {
  to: RECIPIENT,
  nonce: 0,
  gas: 21_000n,
  maxFeePerGas: parseGwei("10"),
  maxPriorityFeePerGas: parseGwei("1"),
} as const;

/** A transfer from a new account that has one ether. */
async function prepare(changes: { gas?: bigint; value?: bigint } = {}) {
  const account = privateKeyToAccount(generatePrivateKey());
  await node.rpc("anvil_setBalance", account.address, toHex(parseEther("1")));
  const sign = (fields = changes) =>
    account.signTransaction({ chainId: chain.id, ...TRANSFER, ...fields });
  return { account, request: { ...TRANSFER, ...changes }, raw: await sign(), sign };
}

type Send = Awaited<ReturnType<typeof prepare>>;

const caught = (error: unknown) => error;

async function ethersCode(url: string, raw: Hex): Promise<unknown> {
  const provider = new JsonRpcProvider(url);
  const outcome: unknown = await provider.broadcastTransaction(raw).catch(caught);
  provider.destroy();
  assert.ok(outcome instanceof Error && "code" in outcome, `${url} took it`);
  return outcome.code;
}

/** viem's class for the refusal, and its words. */
async function viemCause(url: string, { account, request }: Send) {
  const client = createWalletClient({ account, chain, transport: http(url) });
  const outcome: unknown = await client.sendTransaction(request).catch(caught);
  assert.ok(outcome instanceof BaseError && outcome.cause instanceof BaseError, `${url} took it`);
  return { name: outcome.cause.name, words: outcome.details };
}

async function assertClassified(send: Send, ethers: string, viem?: string): Promise<void> {
  const own = await viemCause(proxy.http, send);
  if (viem !== undefined) assert.equal(own.name, viem);
  assert.deepEqual(await viemCause(pool.http, send), own);
  assert.equal(await ethersCode(proxy.http, send.raw), ethers);
  assert.equal(await ethersCode(pool.http, send.raw), ethers);

  const error = await pool.rpc("eth_sendRawTransaction", send.raw).catch(caught);
  assert.ok(error instanceof RpcError);
  assert.match(JSON.stringify(error.data), /"reason":"upstream-refused"/);
  assert.equal(await status(pool, send.raw), null);
}

describe("a relayed refusal is classified as the node's own", { timeout: 3 * PATIENCE_MS }, () => {
  it("anvil's, for funds that were gone before the next block", async () => {
    const send = await prepare();
    await pool.rpc("eth_getTransactionCount", send.account.address, "pending");
    await node.rpc("anvil_setBalance", send.account.address, "0x1");
    await assertClassified(send, "INSUFFICIENT_FUNDS", "InsufficientFundsError");
  });

  it("anvil's, for an underpriced replacement of a send that went elsewhere", async () => {
    const send = await prepare();
    await node.rpc("eth_sendRawTransaction", await send.sign({ value: 1n }));
    await assertClassified(send, "REPLACEMENT_UNDERPRICED");
  });

  it("anvil's, for too little gas", async () => {
    const send = await prepare({ gas: 20_000n });
    await assertClassified(send, "UNKNOWN_ERROR", "IntrinsicGasTooLowError");
  });

  for (const [words, ethers, viem] of [
    [
      "insufficient funds for gas * price + value: balance 1, tx cost 2, overshot 1",
      "INSUFFICIENT_FUNDS",
      "InsufficientFundsError",
    ],
    ["replacement transaction underpriced", "REPLACEMENT_UNDERPRICED"],
    [
      "intrinsic gas too low: gas 21000, minimum needed 53000",
      "UNKNOWN_ERROR",
      "IntrinsicGasTooLowError",
    ],
    ["only replay-protected (EIP-155) transactions allowed over RPC", "UNSUPPORTED_OPERATION"],
    ["transaction underpriced: gas tip cap 1, minimum needed 25000000000", "UNKNOWN_ERROR"],
  ] as const) {
    it(`geth's "${words}"`, async () => {
      const send = await prepare();
      proxy.refuse(send.raw, words);
      await assertClassified(send, ethers, viem);
    });
  }
});
