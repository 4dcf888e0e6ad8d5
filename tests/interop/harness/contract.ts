// A contract that stores, returns, logs and reverts, assembled by hand so that no compiler is needed.

import { type Hex, toEventSelector } from "viem";

const VALUE = { name: "value", type: "uint256" } as const;

export const ABI = [
  { type: "function", name: "get", stateMutability: "view", inputs: [], outputs: [VALUE] },
  { type: "function", name: "set", stateMutability: "nonpayable", inputs: [VALUE], outputs: [] },
  {
    type: "event",
    name: "Stored",
    anonymous: false,
    inputs: [
      { name: "by", type: "address", indexed: true },
      { ...VALUE, indexed: false },
    ],
  },
] as const;

/** The reason with which `set(0)` reverts. */
export const REASON = "zero";

const topic = toEventSelector(ABI[2]).slice(2);

const runtime = [
  "5f 35 60e0 1c", // 00: the selector
  "636d4ce63c 14 6042 57", // 05: if it is that of get(), go to 42; all else is set()
  "6004 35 80 15 604b 57", // 0e: if the argument is zero, go to 4b
  "80 5f 55 5f 52", // 16: put it in slot 0, and in memory
  `33 7f${topic} 6020 5f a2 00`, // 1b: log Stored(caller, argument), and stop
  "5b 5f 54 5f 52 6020 5f f3", // 42: return slot 0
  "5b 6308c379a0 5f 52", // 4b: the selector of Error(string), in bytes 28 to 31
  "6020 6020 52 6004 6040 52", //     the string's offset and length
  "637a65726f 60e0 1b 6060 52", //     "zero"
  "6064 601c fd", //     revert with those 100 bytes
]
  .join("")
  .replaceAll(" ", "");

/** Nine bytes that return the code after them, and that code. */
export const BYTECODE: Hex = `0x60${(runtime.length / 2).toString(16)}8060095f395ff3${runtime}`;
