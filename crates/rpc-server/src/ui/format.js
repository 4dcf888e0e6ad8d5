// Numbers, amounts and times as people read and type them.

/** @typedef {string | number | bigint} Quantity */

/** @type {(quantity: Quantity) => string} */
export const count = (quantity) => BigInt(quantity).toLocaleString("en");

/** @type {(quantity: Quantity) => string} Without separators, as a nonce is typed. */
export const decimal = (quantity) => String(BigInt(quantity));

/** @type {(quantity: Quantity) => string} */
export const hex = (quantity) => `0x${BigInt(quantity).toString(16)}`;

/** @type {(wei: Quantity, decimals: number) => string} */
export function inUnits(wei, decimals) {
  const digits = decimal(wei).padStart(decimals + 1, "0");
  return `${digits.slice(0, -decimals)}.${digits.slice(-decimals)}`.replace(/\.?0*$/, "");
}

/** @type {(wei: Quantity) => string} A price for a unit of gas, to the last digit. */
export const gwei = (wei) => `${inUnits(wei, 9)} gwei`;

/** @type {(wei: Quantity) => string} In gwei, and without the unit. */
export const roughly = (wei) =>
  (Number(wei) / 1e9).toLocaleString("en", { maximumSignificantDigits: 3 });

/** @type {(wei: Quantity) => string} In ether, or in gwei if it is under a millionth of one. */
export const amount = (wei) =>
  BigInt(wei) > 0n && BigInt(wei) < 10n ** 12n ? gwei(wei) : `${inUnits(wei, 18)} ether`;

/** @type {(text: string) => bigint | undefined} */
export function parseGwei(text) {
  const [, whole, fraction = ""] = /^(\d{0,20})(?:\.(\d{0,9}))?$/.exec(text.trim()) ?? [];
  return whole || fraction ? BigInt(whole + fraction.padEnd(9, "0")) : undefined;
}

/**
 * A hash or an address, from text as it is pasted: in quotes, broken over lines, or without `0x`.
 * @type {(text: string) => string | undefined}
 */
export function parseHex(text) {
  const bare = text.replaceAll(/[\s\p{Cf}\p{Quotation_Mark}`,;.]/gu, "").toLowerCase();
  const [, digits] = /^(?:0x)?([\da-f]{40}|[\da-f]{64})$/.exec(bare) ?? [];
  return digits && `0x${digits}`;
}

/** @type {(unixSeconds: Quantity) => string} The time since then, in its largest whole unit. */
export function age(unixSeconds) {
  const seconds = Math.max(0, Math.floor(Date.now() / 1000) - Number(unixSeconds));
  if (seconds < 120) return `${seconds} s`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 172_800) return `${Math.floor(seconds / 3600)} h`;
  return `${Math.floor(seconds / 86_400)} days`;
}

/** @type {(unixSeconds: Quantity) => string} */
export function moment(unixSeconds) {
  const date = new Date(Number(unixSeconds) * 1000);
  const text = date.toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "long" });
  return `${text} (${age(unixSeconds)} ago)`;
}
