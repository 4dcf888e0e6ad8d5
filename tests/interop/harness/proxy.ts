// An HTTP proxy in front of a node, which delays, fails and lies on demand.

import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import type { Server } from "./servers.js";

interface Call {
  id: number;
  method: string;
  params: unknown[];
}

interface Reply {
  id: number;
  result?: { number?: string; transactions?: unknown[] } | null;
  error?: { code: number; message: string };
}

export async function startProxy(node: Server) {
  const faults = {
    delayMs: 0,
    /** Answers 502. */
    down: false,
    /** Answers nothing until this is unset. */
    hangs: false,
    /** Answers 429. */
    throttles: false,
    /** Answers each call with an error in these words. */
    quota: "",
    /** Leaves the transactions out of the blocks under this height. */
    stripsBelow: 0,
  };
  const refusals = new Map<unknown, string>();
  const submitted: unknown[] = [];

  async function answer(call: Call): Promise<Reply> {
    if (call.method === "eth_sendRawTransaction") submitted.push(call.params[0]);
    if (faults.quota) return { id: call.id, error: { code: -32001, message: faults.quota } };
    const message = refusals.get(call.params[0]);
    if (message) return { id: call.id, error: { code: -32000, message } };
    const headers = { "content-type": "application/json" };
    const passed = await fetch(node.http, { method: "POST", headers, body: JSON.stringify(call) });
    const reply: Reply = JSON.parse(await passed.text());
    if (Number(reply.result?.number) < faults.stripsBelow) reply.result?.transactions?.splice(0);
    return reply;
  }

  async function serve(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const body: Call | Call[] = JSON.parse(await text(request));
    await sleep(faults.delayMs);
    while (faults.hangs && !response.closed) await sleep(50);
    if (faults.throttles) {
      response.writeHead(429).end("Too Many Requests");
      return;
    }
    if (faults.down) throw new Error("down");
    const replies = [];
    for (const call of [body].flat()) replies.push(await answer(call));
    response.end(JSON.stringify(Array.isArray(body) ? replies : replies[0]));
  }

  const server = createServer((request, response) => {
    serve(request, response).catch(() => response.writeHead(502).end());
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const address = server.address();
  if (address === null || typeof address === "string") throw new Error("the proxy has no port");
  return {
    http: `http://127.0.0.1:${address.port}`,
    faults,
    /** The raw transactions that have come, refused ones too. */
    submitted,
    refuse: (raw: string, message: string) => refusals.set(raw, message),
    async stop() {
      server.close().closeAllConnections();
      await once(server, "close");
    },
  };
}
