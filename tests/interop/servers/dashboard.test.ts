// The dashboard in Chromium. `SCREENSHOTS` names a folder to leave pictures in.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { after, describe, it, type TestContext } from "node:test";
import { chromium } from "playwright-core";
import { type Hash, parseGwei, toHex } from "viem";
import { signer } from "../harness/accounts.js";
import { startProxy } from "../harness/proxy.js";
import { type Server, startAnvil, startTxpoold } from "../harness/servers.js";
import { PATIENCE_MS, until } from "../harness/wait.js";

const executablePath =
  process.env["CHROMIUM"] ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
const browser = await chromium.launch({ executablePath });

async function open(test: TestContext, server: Server, width: number) {
  const page = await browser.newPage({ viewport: { width, height: 900 } });
  page.setDefaultTimeout(PATIENCE_MS);
  const faults: string[] = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("request", (request) => {
    if (!request.url().startsWith(server.http)) faults.push(request.url());
  });
  test.after(async () => {
    await page.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(`${server.http}/ui`);
  const shows = (part: string, hasText: string) => page.locator(part, { hasText }).waitFor();
  const search = async (text: string, expected: string) => {
    await page.getByRole("searchbox").fill(text);
    await page.keyboard.press("Enter");
    await shows("#result", expected);
  };
  return { page, shows, search };
}

describe("the dashboard", { timeout: 4 * PATIENCE_MS }, () => {
  after(() => browser.close());

  it("names the cause of each stuck account, on a desk and on a phone", async (test) => {
    const node = await startAnvil(["--no-mining"]);
    const proxy = await startProxy(node);
    const pool = await startTxpoold(["--upstream", proxy.http]);
    test.after(() => Promise.all([pool.stop(), proxy.stop(), node.stop()]));
    const send = async (raw: Promise<string>) =>
      pool.rpc<Hash>("eth_sendRawTransaction", await raw);

    const [gapped, cheap, poor, refused] = [signer(), signer(), signer(), signer()];
    const words = '<img src="x" onerror="throw 1"> is banned';
    const banned = await refused.transfer(0);
    proxy.refuse(banned, words);
    await send(Promise.resolve(banned));
    const hash = await send(gapped.transfer(2));
    await send(cheap.transfer(0, { maxFeePerGas: 9n, maxPriorityFeePerGas: 1n }));
    await send(poor.transfer(1));
    await node.rpc("eth_sendRawTransaction", await poor.transfer(0));
    await node.rpc("anvil_setBalance", poor.address, toHex(parseGwei("210001")));
    await node.rpc("evm_mine");
    await until("the block", async () => (await pool.rpc("eth_blockNumber")) === "0x1");

    for (const width of [1200, 375]) {
      const { page, shows, search } = await open(test, pool, width);
      await shows("#stuck-count", "4");
      await shows("#upstreams", "block 1");
      await shows("#events", "nonce-gap");
      assert.equal(await page.locator(".chart svg").count(), 2);
      await search(gapped.address, "nonce 0 is missing");
      await search(` ${cheap.address.toUpperCase()} `, "offers less than the base fee");
      await search(poor.address.slice(2), "cannot be paid for");
      await search(hash, "Missing nonce");
      await search("nonsense", "64 hex digits");
      await search(refused.address, words);
      assert.equal(await page.locator("img").count(), 0);
      assert.equal(await page.evaluate("document.documentElement.scrollWidth"), width);
      const folder = process.env["SCREENSHOTS"];
      if (folder) await page.screenshot({ path: `${folder}/${width}.png`, fullPage: true });
    }
  });

  it("says when it has lost the service, and carries on when that is back", async (test) => {
    const first = await startTxpoold();
    const { page, shows } = await open(test, first, 1200);
    await shows("#ready", "ready");
    await first.stop();
    await shows("#offline", "Connection lost");

    const second = await startTxpoold(["--dev.period=0"], { port: first.port });
    test.after(() => second.stop());
    await second.rpc("eth_sendRawTransaction", await signer().transfer(0));
    await shows("#pending", "1");
    assert.equal(await page.getByRole("alert").count(), 0);
  });
});
