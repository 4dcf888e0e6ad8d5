// What stands in for a view that needs an API key.

import { h } from "../dom.js";
import { card, notice } from "../parts.js";

/** @type {(complaint: string) => HTMLElement} */
export function keyForm(complaint) {
  // What a header cannot carry is no key.
  const input = h("input", { name: "key", type: "password", required: "", pattern: "[ -~]+" });
  return card(
    "A key is needed",
    complaint && notice("bad", complaint),
    h("p", {}, "Enter an API key that may read the pool. It is kept until this tab closes."),
    h(
      "form",
      { id: "key", class: "fields" },
      h("label", {}, "API key", input),
      h("button", {}, "Use key"),
    ),
  );
}
