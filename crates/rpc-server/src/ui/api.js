// Calls to the public API, with the key that the user gave.

/** @import { Methods, Pooled, Query } from "./types.js" */

const PATIENCE_MS = 8000;
/** How long a view waits for what it can do without. */
const SHORT_PATIENCE_MS = 2500;
/** A filter that few match takes many short pages. A list gives what it has after so many. */
const MAX_PAGES = 40;
const KEY = "txpoold.key";

/** The call was refused for want of a key, or of a better one. */
export class NeedsKey extends Error {}

export const hasKey = () => sessionStorage.getItem(KEY) !== null;

/** @type {(key: string) => void} It is kept until the tab closes. An empty one forgets it. */
export const setKey = (key) =>
  key ? sessionStorage.setItem(KEY, key) : sessionStorage.removeItem(KEY);

/** @type {(error: unknown) => string} */
export const explain = (error) => (error instanceof Error ? error.message : String(error));

/** @type {(method: string, params: unknown[]) => Promise<{ status: number, text: string }>} */
async function post(method, params) {
  const headers = new Headers({ "content-type": "application/json" });
  if (hasKey()) headers.set("authorization", `Bearer ${sessionStorage.getItem(KEY)}`);
  const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method, params });
  const signal = AbortSignal.timeout(PATIENCE_MS);
  try {
    const response = await fetch("/", { method: "POST", headers, body, signal });
    return { status: response.status, text: await response.text() };
  } catch (cause) {
    const why = signal.aborted ? "No answer came in time" : "The service cannot be reached";
    throw new Error(why, { cause });
  }
}

/**
 * @template {keyof Methods} M
 * @param {M} method
 * @param {Parameters<Methods[M]>} params
 * @returns {Promise<ReturnType<Methods[M]>>}
 */
export async function call(method, ...params) {
  const { status, text } = await post(method, params);
  if (status === 401) throw new NeedsKey(hasKey() ? "That key is not known." : "");
  if (!text.startsWith("{")) throw new Error(text || `The service answered with status ${status}`);
  const { result, error } = JSON.parse(text);
  if (error?.data?.reason === "forbidden") {
    throw new NeedsKey(hasKey() ? "That key may not read this." : "");
  }
  if (error) throw new Error(error.message);
  return result;
}

/**
 * The answer, or `undefined` if it fails or is slow.
 * @type {<T>(answer: Promise<T>) => Promise<T | undefined>}
 */
export const optional = (answer) =>
  Promise.race([
    answer.catch(() => undefined),
    new Promise((resolve) => setTimeout(resolve, SHORT_PATIENCE_MS)),
  ]);

/** @type {(query: Query, limit: number) => Promise<{ rows: Pooled[], next: string | null }>} */
export async function listPool(query, limit) {
  /** @type {Pooled[]} */
  const rows = [];
  let cursor = query.cursor ?? null;
  for (let pages = 0; pages < MAX_PAGES && rows.length < limit; pages++) {
    const rest = { cursor, limit: limit - rows.length };
    const page = await call("txpool_query", { ...query, ...rest, details: true });
    rows.push(...page.transactions);
    cursor = page.next;
    if (!cursor) break;
  }
  return { rows, next: cursor };
}
