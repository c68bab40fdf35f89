// Throughput, latency and retransmits over time, of all operations, listed or not.
import { data } from "./data.js";
import { byId, html, svg } from "./dom.js";
import { formatCount, formatRate, formatTime } from "./format.js";

const PLOT_WIDTH = 400;
const PLOT_HEIGHT = 48;
const POINTING_PIXELS = 3;

/**
 * @typedef {object} Plot
 * @property {string} name
 * @property {((bin: Bin) => number)[]} series The last is drawn in front.
 * @property {string[]} seriesNames
 * @property {(value: number) => string} format
 */

/** @type {Plot[]} */
const plotKinds = [
  {
    name: "Throughput",
    series: [({ bytes }) => (bytes * 1e9) / data.plots.binWidth],
    seriesNames: [""],
    format: formatRate,
  },
  {
    name: "Latency",
    series: [({ worst }) => worst, ({ median }) => median],
    seriesNames: ["worst", "median"],
    format: formatTime,
  },
  {
    name: "Retransmits",
    series: [({ retransmits }) => retransmits],
    seriesNames: [""],
    format: formatCount,
  },
];

/** @param {number} time */
function plotX(time) {
  const { start, binWidth, bins } = data.plots;
  return ((time - start) / (binWidth * bins.length)) * PLOT_WIDTH;
}

/**
 * @param {number[]} values
 * @param {number} peak
 */
function barsPath(values, peak) {
  const width = PLOT_WIDTH / values.length;
  return values
    .map((value, index) => {
      const height = value > 0 ? Math.max((value / peak) * PLOT_HEIGHT, 1) : 0;
      return `M${index * width} ${PLOT_HEIGHT}v${-height}h${width * 0.86}v${height}z`;
    })
    .join("");
}

/**
 * Lets the mouse and the keyboard point at a bar, and pick it.
 * @param {SVGElement} chart
 * @param {number[]} heights
 * @param {(bin: number | undefined) => void} onPoint
 * @param {(bin: number) => void} onPick
 */
function makeInteractive(chart, heights, onPoint, onPick) {
  const bars = heights.flatMap((height, bin) => (height > 0 ? [bin] : []));
  if (bars.length === 0) return;
  let place = bars.indexOf(heights.indexOf(Math.max(...heights)));

  // A bar may be a pixel wide, so the highest near the pointer counts, or else the nearest.
  const barAt = (/** @type {MouseEvent} */ { clientX }) => {
    const { left, width } = chart.getBoundingClientRect();
    const pixels = width / heights.length;
    const distance = (/** @type {number} */ bin) => Math.abs(left + (bin + 0.5) * pixels - clientX);
    const near = bars.filter((bin) => distance(bin) <= Math.max(pixels / 2, POINTING_PIXELS));
    return near.length > 0
      ? near.reduce((best, bin) => (heights[bin] > heights[best] ? bin : best))
      : bars.reduce((best, bin) => (distance(bin) < distance(best) ? bin : best));
  };
  chart.addEventListener("mousemove", (event) => onPoint(barAt(event)));
  chart.addEventListener("click", (event) => {
    place = bars.indexOf(barAt(event));
    onPoint(bars[place]);
    onPick(bars[place]);
  });
  chart.addEventListener("focus", () => onPoint(bars[place]));
  for (const type of ["mouseleave", "blur"]) chart.addEventListener(type, () => onPoint(undefined));
  // After a click the arrow keys go on stepping through the operation.
  chart.addEventListener("mousedown", (event) => event.preventDefault());
  chart.addEventListener("keydown", (event) => {
    /** @type {Record<string, number | undefined>} */
    const moves = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity, Enter: 0 };
    const move = moves[event.key];
    if (move === undefined || event.altKey) return;
    event.preventDefault();
    place = Math.min(Math.max(place + move, 0), bars.length - 1);
    onPoint(bars[place]);
    if (event.key === "Enter") onPick(bars[place]);
  });
  for (const [name, value] of Object.entries({
    tabindex: 0,
    role: "slider",
    "aria-valuemin": 0,
    "aria-valuemax": heights.length - 1,
    "aria-valuenow": bars[place],
  }))
    chart.setAttribute(name, String(value));
}

/**
 * @param {Plot} plot
 * @param {(bin: Bin) => void} onPick
 */
function drawPlot({ name, series, seriesNames, format }, onPick) {
  const { start, binWidth, bins } = data.plots;
  const values = series.map((value) => bins.map(value));
  const peak = Math.max(...values.flat());
  const summary = peak > 0 ? `up to ${format(peak)}` : "none";
  const readout = html("span", { class: "quiet" }, summary);
  const pointer = svg("rect", { class: "pointer", height: PLOT_HEIGHT });
  const chart = svg(
    "svg",
    {
      viewBox: `0 0 ${PLOT_WIDTH} ${PLOT_HEIGHT}`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `${name}, ${summary}`,
    },
    pointer,
    ...values.map((row, index) =>
      svg("path", { class: index < values.length - 1 ? "behind" : "bars", d: barsPath(row, peak) }),
    ),
    svg("line", { class: "now", y1: 0, y2: PLOT_HEIGHT }),
  );

  const point = (/** @type {number | undefined} */ bin) => {
    pointer.setAttribute("width", String(bin === undefined ? 0 : PLOT_WIDTH / bins.length));
    readout.textContent = summary;
    if (bin === undefined) return;
    const figure = `${seriesNames[0]} ${format(values[0][bin])}`;
    readout.textContent = `${figure} at ${formatTime(start + bin * binWidth)}`;
    pointer.setAttribute("x", String((bin * PLOT_WIDTH) / bins.length));
    chart.setAttribute("aria-valuenow", String(bin));
    chart.setAttribute("aria-valuetext", readout.textContent);
  };
  makeInteractive(chart, values[0], point, (bin) => onPick(bins[bin]));

  return html(
    "figure",
    { class: "plot", "data-plot": name },
    html("figcaption", {}, html("b", {}, name), readout),
    chart,
    html(
      "div",
      { class: "axis" },
      html("span", {}, formatTime(start)),
      html("span", {}, series.length > 1 && "median; worst is pale"),
      html("span", {}, formatTime(start + binWidth * bins.length)),
    ),
  );
}

/** @param {(op: number) => void} onPick Gets the number of the operation behind a bar. */
export function drawPlots(onPick) {
  byId("plots").hidden = data.isTour || data.plots.bins.length === 0;
  if (byId("plots").hidden) return;
  byId("plots").append(
    ...plotKinds.map((plot, kind) => drawPlot(plot, ({ causes }) => onPick(causes[kind]))),
  );
}

/** @param {number} time */
export function markTime(time) {
  for (const line of byId("plots").querySelectorAll(".now")) {
    line.setAttribute("transform", `translate(${plotX(time)} 0)`);
  }
}
