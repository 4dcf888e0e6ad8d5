// All stuck accounts, oldest first.

import { call } from "../api.js";
import { age, count } from "../format.js";
import { card, link, paged, table } from "../parts.js";

/** @import { StuckAccount, View } from "../types.js" */

const PAGE = 25;

/** @type {(accounts: StuckAccount[]) => HTMLElement} */
export const stuckTable = (accounts) =>
  table(
    ["Account", "Age", "Pooled", "Cause"],
    accounts.map(({ address, receivedAt, pending, queued, blocker }) => ({
      key: address,
      cells: [
        link(address),
        age(receivedAt),
        count(BigInt(pending) + BigInt(queued)),
        blocker?.message,
      ],
    })),
    "No account is stuck.",
  );

/** @type {(url: URL) => View} */
export const stuck = (url) => ({
  title: "Stuck accounts",
  async load() {
    const [{ accounts, next }, { stuckAccounts }] = await Promise.all([
      call("txpool_stuck", { cursor: url.searchParams.get("cursor"), limit: PAGE }),
      call("txpool_overview"),
    ]);
    return [
      card(
        "Oldest first",
        `${count(stuckAccounts)} in all`,
        paged(stuckTable(accounts), url, next),
      ),
    ];
  },
});
