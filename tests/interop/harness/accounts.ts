// The ten well-known development accounts, which both the embedded chain and anvil fund.

import { type Hex, parseGwei, toHex } from "viem";
import { mnemonicToAccount, privateKeyToAccount } from "viem/accounts";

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

/** An account that signs transfers without asking any server. By default it is a funded one. */
export function signer(key = unusedKey()) {
  const account = privateKeyToAccount(key);
  const usual = { maxFeePerGas: parseGwei("10"), maxPriorityFeePerGas: parseGwei("1") };
  const transfer = (nonce: number, fees = usual) =>
    account.signTransaction({ chainId: CHAIN_ID, to: RECIPIENT, gas: 21_000n, nonce, ...fees });
  return { address: account.address, transfer };
}
