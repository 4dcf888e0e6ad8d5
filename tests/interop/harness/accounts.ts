// The ten well-known development accounts, which both the embedded chain and anvil fund.

import { type Hex, toHex } from "viem";
import { mnemonicToAccount } from "viem/accounts";

export const CHAIN_ID = 1337;

/** An address with no code and no key. */
export const RECIPIENT = "0x00000000000000000000000000000000000A11cE";

const MNEMONIC = "test test test test test test test test test test test junk";
const root = mnemonicToAccount(MNEMONIC, { path: "m/44'/60'/0'/0" }).getHdKey();
let taken = 0;

/** The key of a funded account that no other test of this file has, so tests can run at once. */
export function unusedKey(): Hex {
  const key = root.deriveChild(taken).privateKey;
  if (key === null || ++taken > 10) throw new Error("all ten funded accounts are taken");
  return toHex(key);
}
