// Lends the harness to tests in another language: starts a stack, prints one line of JSON about
// it, and stops it when standard input ends.

import { once } from "node:events";
import { RECIPIENT, unusedKey } from "./accounts.js";
import { ABI, BYTECODE, REASON } from "./contract.js";
import { startStack } from "./stack.js";

const stack = await startStack();
console.log(
  JSON.stringify({
    http: stack.front.http,
    ws: stack.front.ws,
    keys: Array.from({ length: 10 }, unusedKey),
    recipient: RECIPIENT,
    abi: ABI,
    bytecode: BYTECODE,
    reason: REASON,
  }),
);
await once(process.stdin.resume(), "end");
await stack.stop();
