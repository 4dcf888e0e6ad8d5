// Which view a URL names.

import { parseHex } from "./format.js";
import { notice } from "./parts.js";
import { account } from "./views/account.js";
import { overview } from "./views/overview.js";
import { pool } from "./views/pool.js";
import { stuck } from "./views/stuck.js";
import { transaction } from "./views/transaction.js";
import { upstreams } from "./views/upstreams.js";

/** @import { View } from "./types.js" */

const LISTS = new Map([
  ["", overview],
  ["pool", pool],
  ["stuck", stuck],
  ["upstreams", upstreams],
]);

/** @type {View} */
const notFound = {
  title: "Not found",
  load: async () => [
    notice("warn", "Enter a transaction hash of 64 hex digits, or an address of 40."),
  ],
};

/** @type {(text: string) => string} Unlike `decodeURIComponent`, it takes a stray `%`. */
const decoded = (text) => new URLSearchParams(`text=${text}`).get("text") ?? "";

/** @type {(url: URL) => View} */
export function viewOf(url) {
  const [, , name = "", subject = url.hash.slice(1)] = url.pathname.split("/");
  const hex = parseHex(decoded(subject));
  if (hex) return hex.length === 42 ? account(hex, url) : transaction(hex);
  return LISTS.get(name)?.(url) ?? notFound;
}
