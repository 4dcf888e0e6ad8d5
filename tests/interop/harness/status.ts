// What txpoold says of a transaction.

import { type Hex, keccak256 } from "viem";
import type { Server } from "./servers.js";
import { until } from "./wait.js";

interface Status {
  state: string;
  reason?: string;
  blockNumber?: Hex;
  final: boolean;
}

export const status = (pool: Server, raw: Hex) =>
  pool.rpc<Status | null>("txpool_transactionStatus", keccak256(raw));

export const reaches = (pool: Server, raw: Hex, state: string) =>
  until(state, async () => (await status(pool, raw))?.state === state);
