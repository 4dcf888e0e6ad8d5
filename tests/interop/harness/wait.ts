// Tests wait for conditions, never for a length of time.

import { setTimeout as sleep } from "node:timers/promises";

/** How long anything may take: several blocks and several of a wallet's polls, on a busy machine. */
export const PATIENCE_MS = 45_000;

type Nothing = false | null | undefined;

/** Asks `probe` until it gives something, and returns that. `what` names it in the failure. */
export async function until<T>(
  what: string,
  probe: () => T | Nothing | Promise<T | Nothing>,
): Promise<T> {
  const deadline = Date.now() + PATIENCE_MS;
  while (Date.now() < deadline) {
    const found = await probe();
    if (found !== false && found !== null && found !== undefined) return found;
    await sleep(25);
  }
  throw new Error(`gave up waiting for ${what}`);
}
