// The overview's charts. Places are percentages, so they fit any width without a redraw.

import { h, svg } from "./dom.js";
import { count, inUnits, roughly } from "./format.js";

/** @import { Overview } from "./types.js" */

/** @type {(top: number, plot: SVGElement, ...labels: string[]) => HTMLElement} */
const frame = (top, plot, ...labels) =>
  h(
    "div",
    { class: "chart" },
    h("div", { class: "quiet" }, count(top)),
    plot,
    h("div", { class: "axis quiet" }, ...labels.map((text) => h("span", {}, text))),
  );

/** @type {(samples: string[], tone: string) => SVGElement} */
const line = (samples, tone) => {
  const points = samples.map((it, index) => `${index + 1 - samples.length},${-Number(it)}`);
  return svg("polyline", { class: tone, points: points.join(" ") });
};

/** @type {(sizes: Overview["sizes"]) => HTMLElement} Pending and queued, at a sample a second. */
export function sizeChart({ pending, queued }) {
  const minutes = Math.max(1, Math.ceil(pending.length / 60));
  const top = Math.max(4, ...pending.map(Number), ...queued.map(Number));
  const plot = svg(
    "svg",
    {
      role: "img",
      "aria-label": "Pending and queued transactions over time",
      viewBox: `${-60 * minutes} ${-top} ${60 * minutes} ${top}`,
      preserveAspectRatio: "none",
    },
    line(queued, "warn"),
    line(pending, "info"),
  );
  return frame(top, plot, `${minutes} min ago`, "now");
}

/** @type {(bands: Overview["feeCaps"], baseFee: string) => HTMLElement} Each bar is a link. */
export function feeChart(bands, baseFee) {
  const top = Math.max(4, ...bands.map((band) => Number(band.count)));
  const step = 100 / bands.length;
  const bars = bands.map((band, index) => {
    if (Number(band.count) === 0) return undefined;
    const end = bands[index + 1]?.from;
    const query = new URLSearchParams({ min: inUnits(band.from, 9) });
    if (end) query.set("max", inUnits(BigInt(end) - 1n, 9));
    const range = `${roughly(band.from)} ${end ? `to ${roughly(end)} gwei` : "gwei or more"}`;
    const height = Math.max(2, (100 * Number(band.count)) / top);
    const column = { x: `${(index + 0.08) * step}%`, width: `${0.84 * step}%` };
    return svg(
      "a",
      {
        href: `/ui/pool?${query}`,
        "data-key": index,
        "aria-label": `${count(band.count)} at ${range}`,
        class: BigInt(band.from) < BigInt(baseFee) ? "warn" : "info",
      },
      svg("title", {}, `${count(band.count)} at ${range}`),
      svg("rect", { ...column, class: "reach", height: "100%" }),
      svg("rect", { ...column, y: `${100 - height}%`, height: `${height}%` }),
    );
  });
  const x = `${bands.filter((band) => BigInt(band.from) < BigInt(baseFee)).length * step}%`;
  const mark = svg("line", { x1: x, x2: x, y2: "100%" });
  const plot = svg("svg", { role: "group", "aria-label": "Fee caps" }, mark, ...bars);
  const thirds = [1, 2].map((it) => bands[Math.floor((bands.length * it) / 3)]?.from ?? 0);
  return frame(top, plot, "0", ...thirds.map(roughly), "more");
}
