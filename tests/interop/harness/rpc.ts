// Raw JSON-RPC, for looking at a server with no wallet in between.

import { PATIENCE_MS } from "./wait.js";

interface Failure {
  code: number;
  message: string;
  data?: unknown;
}

/** A server's error reply. */
export class RpcError extends Error {
  readonly code: number;
  readonly data: unknown;

  constructor({ code, message, data }: Failure) {
    super(message);
    this.code = code;
    this.data = data;
  }
}

/** Calls `method`. The caller states the result's type, and its assertions check it. */
export async function rpc<T = unknown>(
  url: string,
  method: string,
  ...params: unknown[]
): Promise<T> {
  const response = await fetch(url, {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ jsonrpc: "2.0", id: 1, method, params }),
    signal: AbortSignal.timeout(PATIENCE_MS),
  });
  const text = await response.text();
  if (!response.ok) throw new Error(`${method}: HTTP ${response.status}: ${text}`);
  const reply: { result: T } | { error: Failure } = JSON.parse(text);
  if ("error" in reply) throw new RpcError(reply.error);
  return reply.result;
}
