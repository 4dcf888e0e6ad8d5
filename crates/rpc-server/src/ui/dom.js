// Makes elements, and brings the page in line with them. A string is only ever inserted as text.

/** @typedef {Node | string | false | null | undefined} Part */
/** @typedef {Record<string, string | number | false | undefined>} Attributes */

/** @type {(text: string) => string} Spells out the characters that would reverse what follows. */
const inOrder = (text) =>
  text.replaceAll(/[\u202a-\u202e\u2066-\u2069]/g, (it) => `\\u${it.charCodeAt(0).toString(16)}`);

/** @type {<E extends Element>(element: E, attributes: Attributes, parts: Part[]) => E} */
function fill(element, attributes, parts) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined && value !== false) element.setAttribute(name, String(value));
  }
  for (const part of parts)
    if (part) element.append(typeof part === "string" ? inOrder(part) : part);
  return element;
}

/** @type {(tag: string, attributes?: Attributes, ...parts: Part[]) => HTMLElement} */
export const h = (tag, attributes = {}, ...parts) =>
  fill(document.createElement(tag), attributes, parts);

/** @type {(tag: string, attributes?: Attributes, ...parts: Part[]) => SVGElement} */
export const svg = (tag, attributes = {}, ...parts) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, parts);

/** @param {string} id */
export function byId(id) {
  const found = document.getElementById(id);
  if (!found) throw new Error(`the page has no #${id}`);
  return found;
}

/** @type {(node: Node) => string} */
function identity(node) {
  if (!(node instanceof Element)) return node.nodeName;
  return `${node.nodeName} ${node.getAttribute("data-key") ?? node.getAttribute("href")}`;
}

/**
 * Whether someone may be about to choose one of these rows. A finger cannot be seen coming, so on a
 * touch screen they always may.
 * @param {Element} rows
 */
const isAimedAt = (rows) =>
  rows.matches(":hover, :focus-within") || matchMedia("(pointer: coarse)").matches;

/** @type {(rows: Element) => string} */
const order = (rows) => [...rows.querySelectorAll("[data-key]")].map(identity).join();

/**
 * Changes only what differs from `draft`, so that focus, selection and typed text survive. Rows that
 * are aimed at do not move unless `force` is set: they are marked as held instead.
 * @type {(target: Element, draft: Element, force?: boolean) => void}
 */
export function patch(target, draft, force = false) {
  let old = target.firstChild;
  for (const wanted of Array.from(draft.childNodes)) {
    let match = old;
    while (match && identity(match) !== identity(wanted)) match = match.nextSibling;
    if (!match) {
      target.insertBefore(wanted, old);
      continue;
    }
    while (old && old !== match) old = removed(old);
    update(match, wanted, force);
    old = match.nextSibling;
  }
  while (old) old = removed(old);
}

/** @type {(node: ChildNode) => ChildNode | null} Returns the node that followed it. */
function removed(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

/** @type {(node: Node, wanted: Node, force: boolean) => void} */
function update(node, wanted, force) {
  if (!(node instanceof Element && wanted instanceof Element)) {
    if (node.nodeValue !== wanted.nodeValue) node.nodeValue = wanted.nodeValue;
    return;
  }
  const holds = !force && node.matches(".rows:has(tr[data-key])") && isAimedAt(node);
  if (holds && order(node) !== order(wanted)) {
    node.classList.add("held");
    return;
  }
  for (const name of node.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  }
  patch(node, wanted, force);
}

/** @type {(change: () => void) => void} Keeps an aimed table still, whatever changes above it. */
export function steadily(change) {
  const [page, view] = [document.documentElement.style, byId("view").style];
  const aimed =
    document.querySelector(".rows:hover") ?? document.querySelector(".rows:focus-within");
  const before = aimed?.getBoundingClientRect();
  change();
  if (!aimed?.isConnected || !before || before.top > innerHeight) {
    page.minHeight = view.paddingTop = "";
    return;
  }
  const drift = () => Math.round(aimed.getBoundingClientRect().top - before.top);
  if (drift() === 0) return;
  // A short page needs room to scroll down, and one at its top cannot scroll up.
  page.minHeight = `${scrollY + drift() + innerHeight}px`;
  scrollBy(0, drift());
  if (drift() < 0) view.paddingTop = `${(Number.parseFloat(view.paddingTop) || 0) - drift()}px`;
}

/** @type {(id: string, ...parts: Part[]) => void} */
export const show = (id, ...parts) => steadily(() => patch(byId(id), h("div", {}, ...parts)));
