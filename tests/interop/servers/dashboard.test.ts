// The dashboard, as support staff use it.

import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { appendFileSync } from "node:fs";
import { after, describe, it, type TestContext } from "node:test";
import { commitmentToVersionedHash, type Hash, type Hex, keccak256 } from "viem";
import { parseEther, parseGwei, toHex } from "viem";
import { generatePrivateKey, privateKeyToAccount } from "viem/accounts";
import { CHAIN_ID, RECIPIENT, signer, unusedKey } from "../harness/accounts.js";
import { browser, open, PHONE } from "../harness/browser.js";
import { startProxy } from "../harness/proxy.js";
import { binary, startAnvil, startTxpoold, tempFolder } from "../harness/servers.js";
import { PATIENCE_MS, until } from "../harness/wait.js";

const fees = (cap: string, tip = cap) => ({
  maxFeePerGas: parseGwei(cap),
  maxPriorityFeePerGas: parseGwei(tip),
});

/** txpoold in front of one anvil, which it reaches through so many `proxies`. */
async function stack(test: TestContext, proxies = 1) {
  const node = await startAnvil(["--no-mining", "--base-fee", "1000000000"]);
  const proxy = await startProxy(node);
  const all = [proxy, ...(proxies > 1 ? [await startProxy(node)] : [])];
  const pool = await startTxpoold(all.flatMap(({ http }) => ["--upstream", http]));
  test.after(() => Promise.all([pool.stop(), ...all.map((each) => each.stop()), node.stop()]));
  async function wallet() {
    const key = generatePrivateKey();
    const made = { ...signer(key), account: privateKeyToAccount(key) };
    await node.rpc("anvil_setBalance", made.address, toHex(parseEther("1000")));
    return made;
  }
  async function mine(blocks = 1) {
    await node.rpc("anvil_mine", toHex(blocks));
    const head = await node.rpc("eth_blockNumber");
    await until("the block", async () => (await pool.rpc("eth_blockNumber")) === head);
  }
  const send = async (raw: Promise<Hex> | Hex) =>
    pool.rpc<Hash>("eth_sendRawTransaction", await raw);
  return { node, proxy, pool, wallet, mine, send };
}

describe("the dashboard", { timeout: 12 * PATIENCE_MS }, () => {
  after(() => browser.close());

  it("shows an account's transactions and gaps, and why each waits", async (test) => {
    const { pool, wallet, send } = await stack(test);
    const [gapped, cheap] = [await wallet(), await wallet()];
    for (const nonce of [3, 4, 8]) await send(gapped.transfer(nonce));
    const underpriced = await send(cheap.transfer(0, fees("0.5")));
    const behind = await send(cheap.transfer(1));

    const { page, card, shows, search, audit } = await open(test, pool);
    await search(` "${gapped.address.toUpperCase()}", `);
    await shows("1000 ether");
    assert.match(await page.title(), new RegExp(`Account ${gapped.address}`, "i"));
    const rows = await card("Pooled").locator("tbody tr").allInnerTexts();
    assert.deepEqual(
      rows.map((row) => row.split("\t")[0]),
      ["Missing: nonces 0 to 2", "3", "4", "Missing: nonces 5 to 7", "8"],
    );
    assert.match(rows[1] ?? "", /0x[\da-f]{64}.*queued.*10 gwei.*\d+ s.*behind the missing/s);
    await audit("account");

    await search(`“${underpriced.slice(2, 30)} ${underpriced.slice(30)}”`);
    await shows("nonce 0 offers less than the base fee");
    await shows("gwei under the base fee");
    await audit("waiting");
    await search(behind);
    await shows("waits behind nonce 0");
    await search("nonsense");
    await shows("64 hex digits");
  });

  it("reaches all stuck accounts, oldest first, and Back restores the place", async (test) => {
    const { pool, wallet, send } = await stack(test);
    const addresses: string[] = [];
    while (addresses.length < 43) {
      const next = await wallet();
      await send(next.transfer(1));
      addresses.push(next.address.toLowerCase());
    }
    const { page, shows, audit } = await open(test, pool);
    await page.getByRole("link", { name: "All 43 stuck accounts" }).click();
    await shows("43 in all");
    await audit("stuck");
    const listed = () => page.locator("tbody a").allInnerTexts();
    assert.deepEqual(await listed(), addresses.slice(0, 25));

    await page.getByRole("searchbox").fill("half a thought");
    const last = page.locator("tbody a").last();
    await last.scrollIntoViewIfNeeded();
    const place = await page.evaluate<number>("scrollY");
    await last.click();
    await shows("Missing: nonce 0");
    assert.deepEqual(await page.evaluate("[scrollY, document.activeElement.id]"), [0, "title"]);
    await page.goBack();
    await shows("43 in all");
    assert.ok(place > 0);
    assert.equal(await page.evaluate("scrollY"), place);
    assert.equal(await page.evaluate("document.activeElement.textContent"), addresses[24]);
    assert.equal(await page.getByRole("searchbox").inputValue(), "half a thought");

    await page.getByRole("link", { name: "Next" }).click();
    await page.getByRole("link", { name: "Previous" }).waitFor();
    assert.deepEqual(await listed(), addresses.slice(25));
  });

  it("leads from counts and bars into the list, and pages it", async (test) => {
    const { pool, wallet, send } = await stack(test);
    const [busy, cheap] = [await wallet(), await wallet()];
    for (let nonce = 0; nonce < 60; nonce++) await send(busy.transfer(nonce));
    const sought = await send(cheap.transfer(1, fees("0.3")));
    const { page, shows, audit } = await open(test, pool);
    const hashes = () => page.locator("tbody .copyable a").allInnerTexts();
    await page.getByRole("link", { name: /^1 at/ }).waitFor();
    await audit("overview");
    for (const name of [/^1 at/, /^1 queued/]) {
      await page.getByRole("link", { name }).click();
      await shows("By sender and nonce");
      assert.deepEqual(await hashes(), [sought]);
      await page.goBack();
    }
    await page.getByRole("link", { name: "60 pending" }).click();
    await page.getByRole("link", { name: "Next" }).click();
    await page.getByRole("link", { name: "Previous" }).waitFor();
    assert.equal((await hashes()).length, 10);
    await audit("pool");
    await page.getByLabel("State").selectOption("any");
    await page.getByLabel("From").fill(cheap.address);
    await page.getByRole("button", { name: "Filter" }).click();
    await page.reload();
    await shows(sought);
    assert.deepEqual(await hashes(), [sought]);
    await page.goto(`${pool.http}/ui/pool/?state=Queued`);
    await shows(sought);
    assert.deepEqual(await hashes(), [sought]);
  });

  it("tells a transaction's story, whoever sent it and however it ended", async (test) => {
    const { node, proxy, pool, wallet, mine, send } = await stack(test, 2);
    const [payer, failing, stranger] = [await wallet(), await wallet(), await wallet()];
    const words = '<img src="x" onerror="throw 1"> is banned';
    const pay = { chainId: CHAIN_ID, to: RECIPIENT, gas: 50_000n, nonce: 0 } as const;
    const first = await send(payer.transfer(0));
    const bump = await payer.account.signTransaction({
      ...pay,
      ...fees("20", "2"),
      value: parseEther("123.5"),
    });
    proxy.refuse(bump, `${words}\u202e`);
    const winner = await send(bump);
    await node.rpc("anvil_setCode", stranger.address.replace(/.{4}$/, "0000"), "0x60006000fd");
    const to = `0x${stranger.address.slice(2, -4).toLowerCase()}0000` as const;
    const reverted = await send(failing.account.signTransaction({ ...pay, ...fees("10"), to }));
    const foreign = await node.rpc<Hash>("eth_sendRawTransaction", await stranger.transfer(0));
    await until("the relay", () => node.rpc("eth_getTransactionByHash", winner));
    await until("the relay", () => node.rpc("eth_getTransactionByHash", reverted));
    await mine();

    const { page, card, shows, search, audit } = await open(test, pool, `/ui/tx/${first}`);
    const versions = card("Versions of this nonce");
    await versions.getByRole("row", { name: "winner" }).getByRole("link", { name: winner }).click();
    for (const text of ["123.5 ether", RECIPIENT, "over the base fee", "Mined in block 1", words]) {
      await shows(text);
    }
    await shows(/Received \d/);
    await shows("is banned\\u202e");
    assert.equal(await page.locator("img").count(), 0);
    await audit("transaction");
    await search(reverted);
    await shows("reverted", ".badge.bad");
    await search(foreign);
    await shows("another route");
    await shows("Mined in block 1");
    await search(keccak256("0x"));
    await shows("Neither this pool nor the chain");
  });

  it("gives advice for a blob transaction that is then accepted", async (test) => {
    const pool = await startTxpoold(["--dev.period=0"]);
    test.after(() => pool.stop());
    const account = privateKeyToAccount(unusedKey());
    // The commitment and the proof of a blob of zeros are both the point at infinity.
    const commitment = `0xc0${"00".repeat(47)}` as const;
    async function send([cap = "", tip = "", blobCap = ""]: string[]) {
      const raw = await account.signTransaction({
        chainId: CHAIN_ID,
        to: RECIPIENT,
        gas: 21_000n,
        ...fees(cap, tip),
        maxFeePerBlobGas: parseGwei(blobCap),
        blobVersionedHashes: [commitmentToVersionedHash({ commitment })],
        sidecars: [{ blob: `0x${"00".repeat(131_072)}`, commitment, proof: commitment }],
      });
      return pool.rpc<Hash>("eth_sendRawTransaction", raw);
    }
    let hash = await send(["0.1", "0.1", "1"]);
    const { page, shows } = await open(test, pool, `/ui/account/${account.address}`);
    for (const name of ["Least to replace", "Suggested"]) {
      await page.reload();
      await shows(hash);
      const advice = await page.locator(`[data-key="${name}"] dd`).innerText();
      hash = await send(advice.match(/[\d.]+(?= gwei)/g) ?? []);
    }
  });

  it("keeps the last events, holds rows that are aimed at, and copies a hash whole", async (test) => {
    const { node, pool, wallet, mine, send } = await stack(test);
    const payer = await wallet();
    const mined = await send(payer.transfer(0));
    await until("the relay", () => node.rpc("eth_getTransactionByHash", mined));
    await mine();
    let nonce = 1;
    for (const options of [{}, { viewport: PHONE, hasTouch: true, isMobile: true }]) {
      const { page, card, shows } = await open(test, pool, "/ui", options);
      const [events, top] = [
        card("Latest events"),
        card("Latest events").locator("tbody a").first(),
      ];
      const aimedAt = await top.innerText();
      if (!options.hasTouch) await top.focus();
      const newer = await send(payer.transfer(nonce++));
      const resume = events.getByRole("button", { name: "Show latest" });
      await resume.waitFor();
      assert.ok(await events.getByText("Paused").isVisible());
      assert.equal(await top.innerText(), aimedAt);
      if (!options.hasTouch) {
        assert.equal(await page.evaluate("document.activeElement.textContent"), aimedAt);
        await page.keyboard.press("Tab");
        await page.keyboard.press("Enter");
        assert.equal(await page.evaluate("navigator.clipboard.readText()"), mined);
      }
      await resume.click();
      await shows(newer);
      assert.equal(await page.evaluate("document.activeElement.textContent"), newer);
    }
  });

  it("keeps an aimed row in its place while warnings come and go above it", async (test) => {
    const { proxy, pool, wallet, send } = await stack(test, 2);
    const payer = await wallet();
    const hash = await send(payer.transfer(0));
    const { page, shows } = await open(test, pool, `/ui/account/%20${payer.address}%20`);
    const link = page.getByRole("link", { name: hash });
    await link.hover();
    const top = async () => (await link.boundingBox())?.y ?? Number.NaN;
    const place = await top();
    const isStill = async () => assert.ok(Math.abs((await top()) - place) <= 2);
    await send(payer.transfer(9));
    await shows("nonces 1 to 8");
    await isStill();
    proxy.faults.down = true;
    await shows("is down", "#warnings");
    await isStill();
    proxy.faults.down = false;
    await shows(/^ready/, "#health");
    await isStill();
  });

  it("does not give a wallet a lower nonce's reason as its own", async (test) => {
    const keys = `${tempFolder()}/keys.toml`;
    appendFileSync(keys, spawnSync(binary(), ["key", "new", "desk", "--role", "reader"]).stdout);
    const access = ["--auth.keys", keys, "--auth.anonymous", "wallet"];
    const pool = await startTxpoold(["--dev.period=0", ...access]);
    test.after(() => pool.stop());
    const payer = signer();
    await pool.rpc("eth_sendRawTransaction", await payer.transfer(0, fees("0.1")));
    const behind = await pool.rpc<Hash>("eth_sendRawTransaction", await payer.transfer(1));
    const { shows } = await open(test, pool, `/ui/tx/${behind}`);
    await shows("it or a lower nonce: offers less than the base fee");
    await shows("A key is needed");
  });

  it("warns of nodes that are down, throttle, hang or run out of quota", async (test) => {
    const two = await stack(test, 2);
    const pair = await open(test, two.pool, "/ui/upstreams");
    await pair.shows(/^ready/, "#health");
    two.proxy.faults.down = true;
    await pair.shows(/is down.*502/, "#warnings");
    await pair.shows(/^degraded/, "#health");
    await pair.audit("upstreams");

    const { proxy, pool, wallet } = await stack(test);
    const [known, other] = [await wallet(), await wallet()];
    const { page, shows, search } = await open(test, pool, `/ui/account/${known.address}`);
    for (const [fault, cause] of [
      [{ throttles: true }, /throttl|429/],
      [{ quota: "Monthly capacity limit exceeded" }, /Monthly capacity/],
    ] as const) {
      Object.assign(proxy.faults, fault);
      await shows(cause, "#warnings");
      Object.assign(proxy.faults, { throttles: false, quota: "" });
      await shows(/^ready/, "#health");
    }
    await shows("1000 ether");
    proxy.faults.hangs = true;
    await search(other.address);
    assert.equal(await page.locator("#progress").innerText(), "Searching…");
    assert.equal(await page.locator("#view").innerText(), "");
    await shows("This cannot be shown now");
    assert.doesNotMatch(await page.locator("main").innerText(), /Error|signal/);
    proxy.faults.hangs = false;
    await shows("1000 ether");
  });

  it("asks for a key where one is needed", async (test) => {
    const keys = `${tempFolder()}/keys.toml`;
    const [wallet = "", reader = ""] = ["wallet", "reader"].map((role) => {
      const made = spawnSync(binary(), ["key", "new", role, "--role", role], { encoding: "utf8" });
      appendFileSync(keys, made.stdout);
      return made.stderr.trim().split("\n").at(-1);
    });
    const pool = await startTxpoold(["--auth.keys", keys, "--auth.anonymous", "wallet"]);
    test.after(() => pool.stop());
    const { page, shows, audit } = await open(test, pool, "/ui/stuck");
    await shows("A key is needed");
    await audit("key");
    for (const [key, answer] of [
      ["wrong", "not known"],
      [wallet, "may not read"],
      [reader, "No account is stuck"],
    ] as const) {
      await page.getByLabel("API key").fill(key);
      await page.keyboard.press("Enter");
      await shows(answer);
    }
    await page.getByRole("button", { name: "Forget key" }).click();
    await shows("A key is needed");
    await page.goto(`${pool.http}/${reader}/ui/pool`);
    await shows("No transaction matches");
    assert.equal(page.url(), `${pool.http}/ui/pool`);
  });

  it("says when it has lost the service, and carries on when that is back", async (test) => {
    const first = await startTxpoold();
    const { page, shows } = await open(test, first);
    await shows("0 pending");
    await first.stop();
    await shows("cannot be reached", "#warnings");
    await shows("may be out of date");

    const second = await startTxpoold(["--dev.period=0"], { port: first.port });
    test.after(() => second.stop());
    await second.rpc("eth_sendRawTransaction", await signer().transfer(0));
    await shows("1 pending");
    await page.locator(".notice").first().waitFor({ state: "detached" });
  });
});
