// What the wallets talk to. `INTEROP_MODE` decides it, so that one suite serves every mode.

import assert from "node:assert/strict";
import { type Server, startAnvil, startTxpoold } from "./servers.js";

export interface Stack {
  /** The server that wallets are pointed at. */
  readonly front: Server;
  stop(): Promise<unknown>;
}

/** Blocks come by the clock, as on a real chain, so that a send is pending for a while. */
const ANVIL_FLAGS = ["--block-time", "1"];

export async function startStack(): Promise<Stack> {
  const mode = process.env["INTEROP_MODE"] ?? "embedded";
  switch (mode) {
    case "embedded": {
      const front = await startTxpoold();
      return { front, stop: () => stopCleanly(front) };
    }
    case "upstream": {
      const node = await startAnvil(ANVIL_FLAGS);
      const front = await startTxpoold(["--upstream", node.http]).catch(async (error: unknown) => {
        await node.stop();
        throw error;
      });
      return { front, stop: () => stopCleanly(front).finally(() => node.stop()) };
    }
    case "anvil": {
      const front = await startAnvil(ANVIL_FLAGS);
      return { front, stop: () => front.stop() };
    }
    default:
      throw new Error(`INTEROP_MODE must be embedded, upstream or anvil, not ${mode}`);
  }
}

async function stopCleanly(txpoold: Server): Promise<void> {
  assert.equal(await txpoold.stop(), 0, `txpoold did not exit with 0:\n${txpoold.output()}`);
}
