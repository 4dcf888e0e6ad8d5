// The example of docs/sending.md.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { it } from "node:test";
import { createPublicClient, http } from "viem";
import { generatePrivateKey, privateKeyToAccount } from "viem/accounts";
import { pay } from "../examples/pay.js";
import { unusedKey } from "../harness/accounts.js";
import { startStack } from "../harness/stack.js";

const skip = process.env["INTEROP_MODE"] === "anvil" && "a node has no txpool_send";

void it("the manual shows the example as it runs", async () => {
  const example = await readFile("examples/pay.ts", "utf8");
  assert.ok((await readFile("../../docs/sending.md", "utf8")).includes(example));
});

void it("eight workers that each try twice make eight payments", { skip }, async (t) => {
  const stack = await startStack();
  t.after(() => stack.stop());
  const client = createPublicClient({ transport: http(stack.front.http), pollingInterval: 250 });
  const account = privateKeyToAccount(unusedKey());
  const to = privateKeyToAccount(generatePrivateKey()).address;
  const payouts = Array.from({ length: 8 }, (_, id) => ({ id: `payout ${id}`, to, value: 1n }));
  const payAll = () => Promise.all(payouts.map((payout) => pay(client, account, payout)));

  const hashes = await payAll();
  assert.deepEqual(await payAll(), hashes);
  await Promise.all(hashes.map((hash) => client.waitForTransactionReceipt({ hash })));
  assert.deepEqual(await payAll(), hashes);
  const nonce = await client.getTransactionCount({ address: account.address, blockTag: "pending" });
  assert.deepEqual([nonce, await client.getBalance({ address: to })], [8, 8n]);
});
