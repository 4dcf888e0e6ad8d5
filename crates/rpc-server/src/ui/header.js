// The service's health, on every view.

import { call, explain, NeedsKey } from "./api.js";
import { byId, h, show } from "./dom.js";
import { count, decimal } from "./format.js";
import { badge, notice, quiet } from "./parts.js";

/** @import { Health } from "./types.js" */

/** @type {(health: Health) => void} */
function showHealth({ cause, upstreams, chainId, fork, blockNumber }) {
  const troubles = upstreams
    .filter((it) => !it.up || it.error)
    .map((it) => `${it.upstream} ${it.up ? "failed" : "is down"}: ${it.error ?? "no answer yet"}`);
  const [word, tone] = cause
    ? ["not ready", "bad"]
    : troubles.length > 0
      ? ["degraded", "warn"]
      : ["ready", "good"];
  const chain = `chain ${decimal(chainId)}, ${fork}, block ${count(blockNumber)}`;
  show("health", badge(word, tone), " ", quiet(chain));
  const lines = [...(cause ? [`Not ready: ${cause}`] : []), ...troubles];
  show("warnings", lines.length > 0 && notice(tone, ...lines.map((it) => h("span", {}, it))));
}

export async function refreshHeader() {
  try {
    showHealth(await call("txpool_health"));
  } catch (error) {
    const isLocked = error instanceof NeedsKey;
    show("health", isLocked ? badge("needs a key") : badge("disconnected", "bad"));
    show("warnings", !isLocked && notice("bad", `${explain(error)}. Trying again…`));
  }
}

/** @type {(path: string) => void} */
export function markSection(path) {
  for (const tab of byId("sections").querySelectorAll("a")) {
    tab.ariaCurrent = tab.pathname === path ? "page" : null;
  }
}
