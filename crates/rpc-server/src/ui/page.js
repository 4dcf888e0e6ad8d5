// The dashboard's script. All that comes from the pool or an upstream is inserted as text.

/**
 * @typedef {{ upstream: string, outcome: string, error?: string }} Delivery
 * @typedef {{ hash: string, from: string, nonce: string, state: string, reason?: string,
 *   replacedBy?: string, blockNumber?: string }} Change
 * @typedef {Change & { final: boolean, missingNonce?: string, deliveries: Delivery[] }} TxStatus
 * @typedef {{ address: string, local: boolean, nonce: string, pendingNonce: string,
 *   pending: string, queued: string, balance: string,
 *   blocker: { reason: string, message: string, hash?: string } | null,
 *   replacement: { nonce: string, minFeeCap: string, minTip: string } | null }} Account
 * @typedef {{ upstream: string, up: boolean, blockNumber: string | null, error: string | null }}
 *   Upstream
 * @typedef {{ cause: string | null, chainId: string, fork: string, blockNumber: string,
 *   baseFee: string, pending: string, queued: string, senders: string, upstreams: Upstream[],
 *   catchingUp: { startingBlock: string, highestBlock: string } | null }} Health
 * @typedef {{ health: Health, historyChart: string, feeChart: string, stuckCount: number,
 *   stuck: Account[], events: Change[] }} Data
 * @typedef {Node | string | undefined} Part
 */

const PERIOD_MS = 1000;
const PATIENCE_MS = 5000;

/** @type {Record<string, string>} */
const TONES = { pending: "good", mined: "good", queued: "warn", replaced: "quiet", dropped: "bad" };

/** @param {string} id */
function byId(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no #${id}`);
  return found;
}

/** @type {(tag: string, className: string, ...parts: Part[]) => HTMLElement} */
function element(tag, className, ...parts) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...parts.filter((part) => part !== undefined));
  return made;
}

/**
 * Leaves the page alone where nothing has changed, so that a selection or a focus survives.
 * @type {(id: string, parts: Part[]) => void}
 */
function show(id, parts) {
  const [target, draft] = [byId(id), element("div", "", ...parts)];
  if (target.innerHTML !== draft.innerHTML) target.replaceChildren(...draft.childNodes);
}

/** @type {(quantity: string | number) => string} */
const count = (quantity) => BigInt(quantity).toLocaleString("en");

/** @type {(wei: string) => string} */
const roughGwei = (wei) =>
  `${(Number(wei) / 1e9).toLocaleString("en", { maximumSignificantDigits: 3 })} gwei`;

/** @type {(wei: string, decimals: number) => string} */
function exact(wei, decimals) {
  const digits = String(BigInt(wei)).padStart(decimals + 1, "0");
  return `${digits.slice(0, -decimals)}.${digits.slice(-decimals)}`.replace(/\.?0*$/, "");
}

/** @type {(text: string, tone: string | undefined) => HTMLElement} */
const badge = (text, tone) => element("span", `badge ${tone}`, text);

/** @type {(...parts: Part[]) => HTMLElement} */
const row = (...parts) =>
  element("li", "", ...parts.map((part) => part && element("span", "", part)));

/** @type {(target: string, text?: string) => HTMLElement} */
function link(target, text = `${target.slice(0, 8)}…${target.slice(-4)}`) {
  const anchor = element("a", "", text);
  anchor.setAttribute("href", `#${target}`);
  return anchor;
}

/** @type {(title: string, facts: [string, Part][]) => Part[]} */
function sheet(title, facts) {
  const known = facts.filter(([, value]) => value !== undefined);
  const rows = known.flatMap(([name, value]) => [
    element("dt", "", name),
    element("dd", "", value),
  ]);
  return [element("h2", "", title), element("dl", "", ...rows)];
}

/** @type {(path: string, options?: RequestInit) => Promise<any>} */
async function fetchJson(path, options) {
  const response = await fetch(path, { ...options, signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

/** @type {(method: string, argument: string) => Promise<any>} */
async function call(method, argument) {
  const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method, params: [argument] });
  const headers = { "content-type": "application/json" };
  const { result, error } = await fetchJson("/", { method: "POST", headers, body });
  if (error) throw new Error(error.message);
  return result;
}

/** @param {string} hash */
async function describeTransaction(hash) {
  /** @type {TxStatus | null} */
  const status = await call("txpool_transactionStatus", hash);
  if (!status) return [`${hash} is unknown: it was never pooled here, or is forgotten.`];
  const deliveries = status.deliveries.map(({ upstream, outcome, error }) =>
    element("div", "", `${upstream}: ${outcome}`, error && `, ${error}`),
  );
  return sheet(`Transaction ${hash}`, [
    ["State", badge(status.state + (status.final ? ", final" : ""), TONES[status.state])],
    ["Reason", status.reason],
    ["Missing nonce", status.missingNonce && count(status.missingNonce)],
    ["Replaced by", status.replacedBy && link(status.replacedBy, status.replacedBy)],
    ["Block", status.blockNumber && count(status.blockNumber)],
    ["From", link(status.from, status.from)],
    ["Nonce", count(status.nonce)],
    ["Upstreams", deliveries.length > 0 ? element("div", "", ...deliveries) : undefined],
  ]);
}

/** @param {string} address */
async function describeAccount(address) {
  /** @type {Account} */
  const account = await call("txpool_accountStatus", address);
  const { blocker, replacement } = account;
  const prices =
    replacement &&
    `nonce ${count(replacement.nonce)} with a fee cap of ${exact(replacement.minFeeCap, 9)} gwei` +
      ` and a tip of ${exact(replacement.minTip, 9)} gwei, or more`;
  return sheet(`Account ${address}`, [
    ["Stuck", blocker ? element("b", "warn", `${blocker.reason}: ${blocker.message}`) : "no"],
    ["Transaction", blocker?.hash && link(blocker.hash, blocker.hash)],
    ["To replace", prices ?? undefined],
    ["Pooled", `${count(account.pending)} pending, ${count(account.queued)} queued`],
    ["Nonce", `${count(account.nonce)} on chain, ${count(account.pendingNonce)} next`],
    ["Balance", `${exact(account.balance, 18)} ether`],
  ]);
}

/** Shows what the address bar names, so that a search can be shared as a link. */
async function search() {
  const asked = location.hash;
  const [, digits] = /^#(?:0x)?([\da-f]{40}|[\da-f]{64})$/i.exec(asked) ?? [];
  /** @type {Part[]} */
  let parts = ["Enter a transaction hash of 64 hex digits, or an address of 40."];
  if (digits) {
    const describe = digits.length === 40 ? describeAccount : describeTransaction;
    parts = await describe(`0x${digits}`).catch((error) => [`The search failed. ${error}`]);
  }
  if (asked !== location.hash) return;
  byId("result").hidden = asked === "";
  show("result", parts);
}

/** @param {Health} health */
function showHealth({ cause, catchingUp, ...health }) {
  show("ready", [cause ?? "ready"]);
  byId("ready").className = `badge ${cause ? "bad" : "good"}`;
  show("chain", [`chain ${BigInt(health.chainId)}, ${health.fork}`]);
  show("pending", [count(health.pending)]);
  show("queued", [count(health.queued)]);
  show("senders", [count(health.senders)]);
  show("block", [count(health.blockNumber)]);
  show("base-fee", [roughGwei(health.baseFee)]);
  const upstreams = health.upstreams.map(({ upstream, up, blockNumber, error }) =>
    row(
      up ? badge("up", "good") : badge("down", "bad"),
      upstream,
      blockNumber ? `block ${count(blockNumber)}` : undefined,
      error ? element("span", "quiet", error) : undefined,
    ),
  );
  show("upstreams", upstreams);
  byId("catch-up").hidden = !catchingUp;
  if (catchingUp) {
    const { startingBlock, highestBlock } = catchingUp;
    show("catch-up-text", [`Catching up: ${count(health.blockNumber)} of ${count(highestBlock)}`]);
    /** @param {string} block */
    const progress = (block) => String(Number(block) - Number(startingBlock));
    byId("catch-up-bar").setAttribute("max", progress(highestBlock));
    byId("catch-up-bar").setAttribute("value", progress(health.blockNumber));
  }
}

/** @param {string} svg */
const parse = (svg) => new DOMParser().parseFromString(svg, "image/svg+xml").documentElement;

/** @param {Data} data */
function showData({ health, historyChart, feeChart, stuckCount, stuck, events }) {
  showHealth(health);
  show("history", [parse(historyChart)]);
  show("fees", [parse(feeChart)]);
  const more = stuckCount > stuck.length ? `${stuck.length} of ` : "";
  show("stuck-count", [stuckCount > 0 ? more + count(stuckCount) : ""]);
  const accounts = stuck.map(({ address, blocker }) => row(link(address), blocker?.message));
  show("stuck", accounts);
  const changes = events.map(({ hash, from, nonce, state, reason }) =>
    row(badge(state, TONES[state]), link(hash), `nonce ${count(nonce)} of`, link(from), reason),
  );
  // A row must not move away from under the pointer.
  if (!matchMedia("(hover)").matches || !byId("events").matches(":hover")) show("events", changes);
}

async function refresh() {
  const offline = byId("offline");
  try {
    showData(await fetchJson(`/ui/data?width=${byId("history").clientWidth}`));
    offline.hidden = true;
    await search();
  } catch {
    const since = new Date().toLocaleTimeString();
    if (offline.hidden) show("offline", [`Connection lost at ${since}. Trying again…`]);
    offline.hidden = false;
    show("ready", ["disconnected"]);
    byId("ready").className = "badge bad";
  }
  // A hidden tab gets no frames, and so asks for nothing.
  setTimeout(() => requestAnimationFrame(() => void refresh()), PERIOD_MS);
}

byId("search").addEventListener("submit", (event) => {
  event.preventDefault();
  const query = byId("query");
  if (query instanceof HTMLInputElement) location.hash = query.value.trim();
});
addEventListener("hashchange", () => void search().then(() => scrollTo(0, 0)));
void refresh();
