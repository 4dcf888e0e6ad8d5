// viem, with its default settings.

import assert from "node:assert/strict";
import { after, describe, it, type TestContext } from "node:test";
import {
  type Address,
  createWalletClient,
  type Hash,
  http,
  parseEventLogs,
  publicActions,
  type Transport,
  webSocket,
} from "viem";
import { generatePrivateKey, privateKeyToAccount } from "viem/accounts";
import { localhost } from "viem/chains";
import { socketClientCache } from "viem/utils";
import { RECIPIENT, unusedKey } from "../harness/accounts.js";
import { ABI as abi, BYTECODE, REASON } from "../harness/contract.js";
import { startStack } from "../harness/stack.js";
import { PATIENCE_MS, until } from "../harness/wait.js";

const stack = await startStack();
const TRANSFER = { to: RECIPIENT, value: 1n } as const;

function connect(transport: Transport = http(stack.front.http)) {
  const account = privateKeyToAccount(unusedKey());
  return createWalletClient({ account, chain: localhost, transport }).extend(publicActions);
}

type Client = ReturnType<typeof connect>;

async function mined(client: Client, hash: Hash) {
  const receipt = await client.waitForTransactionReceipt({ hash });
  assert.equal(receipt.status, "success");
  return receipt;
}

async function deploy(client: Client): Promise<Address> {
  const hash = await client.deployContract({ abi, bytecode: BYTECODE });
  const { contractAddress } = await mined(client, hash);
  assert.ok(contractAddress);
  return contractAddress;
}

/** A client, and a way to start a watch that returns once the server is being listened to. */
function watcher(test: TestContext, over: "HTTP" | "WebSocket") {
  let polled = false;
  const onFetchRequest = async (request: Request) => {
    if ((await request.clone().text()).includes("eth_getFilterChanges")) polled = true;
  };
  const client = connect(
    over === "HTTP" ? http(stack.front.http, { onFetchRequest }) : webSocket(stack.front.ws),
  );
  const watch = async (start: () => () => void) => {
    test.after(start());
    // Left to itself, viem would hide a server's lack of filters by polling for logs. On a
    // socket, the request to subscribe goes ahead of all that a send asks.
    if (over === "HTTP") await until("a filter to be polled", () => polled);
  };
  return { client, watch };
}

describe("viem", { concurrency: true, timeout: 2 * PATIENCE_MS }, () => {
  after(async () => {
    for (const socket of socketClientCache.values()) socket.close();
    await stack.stop();
  });

  it("sends, sends again at once, and waits for the receipts", async () => {
    const client = connect();
    const hashes = [await client.sendTransaction(TRANSFER), await client.sendTransaction(TRANSFER)];
    for (const [nonce, hash] of hashes.entries()) {
      assert.equal((await mined(client, hash)).gasUsed, 21_000n);
      assert.equal((await client.getTransaction({ hash })).nonce, nonce);
    }
  });

  it("deploys a contract, calls it, and reads a revert's reason", async () => {
    const client = connect();
    const contract = { abi, address: await deploy(client) };
    const set = { ...contract, functionName: "set" } as const;
    const { logs } = await mined(client, await client.writeContract({ ...set, args: [42n] }));
    assert.equal(await client.readContract({ ...contract, functionName: "get" }), 42n);
    assert.deepEqual(
      parseEventLogs({ abi, logs }).map(({ args }) => args),
      [{ by: client.account.address, value: 42n }],
    );
    const shortMessage = `The contract function "set" reverted with the following reason:\n${REASON}`;
    await assert.rejects(client.simulateContract({ ...set, args: [0n] }), { shortMessage });
    await assert.rejects(client.writeContract({ ...set, args: [0n] }), { shortMessage });
  });

  for (const over of ["HTTP", "WebSocket"] as const) {
    it(`watches pending transactions over ${over}`, async (test) => {
      const { client, watch } = watcher(test, over);
      const seen: Hash[] = [];
      await watch(() =>
        client.watchPendingTransactions({ onTransactions: (hashes) => seen.push(...hashes) }),
      );
      const hash = await client.sendTransaction(TRANSFER);
      await until("the hash to be announced", () => seen.includes(hash));
    });

    it(`watches a contract's events over ${over}`, async (test) => {
      const { client, watch } = watcher(test, over);
      const contract = { abi, address: await deploy(client) };
      const seen: unknown[] = [];
      await watch(() =>
        client.watchContractEvent({
          ...contract,
          onLogs: (logs) => seen.push(...logs.map(({ args }) => args)),
        }),
      );
      await client.writeContract({ ...contract, functionName: "set", args: [7n] });
      await until("the event", () => seen.length > 0);
      assert.deepEqual(seen, [{ by: client.account.address, value: 7n }]);
    });
  }

  it("sends a set-code transaction, which delegates an account", async () => {
    const client = connect();
    const contractAddress = await deploy(client);
    const account = privateKeyToAccount(generatePrivateKey());
    const delegated = { abi, address: account.address };
    const authorizationList = [await client.signAuthorization({ account, contractAddress })];
    const call = { ...delegated, functionName: "set", args: [9n], authorizationList } as const;
    assert.equal((await mined(client, await client.writeContract(call))).type, "eip7702");
    assert.equal(await client.getCode(delegated), `0xef0100${contractAddress.slice(2)}`);
    assert.equal(await client.readContract({ ...delegated, functionName: "get" }), 9n);
  });
});
