// Throughput, latency and retransmits over time, of all operations, listed or not.
import { data } from "./data.js";
import { byId, html, svg } from "./dom.js";
import { formatCount, formatRate, formatTime } from "./format.js";

const PLOT_WIDTH = 400;
const PLOT_HEIGHT = 48;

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
 * @param {Plot} plot
 * @param {(time: number) => void} onPick
 */
function drawPlot({ name, series, seriesNames, format }, onPick) {
  const { start, binWidth, bins } = data.plots;
  const values = series.map((value) => bins.map(value));
  const peak = Math.max(...values.flat());
  const summary = peak > 0 ? `up to ${format(peak)}` : "none";
  const readout = html("span", { class: "quiet" }, summary);
  const chart = svg(
    "svg",
    {
      viewBox: `0 0 ${PLOT_WIDTH} ${PLOT_HEIGHT}`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `${name}, ${summary}`,
    },
    ...values.map((row, index) =>
      svg("path", { class: index < values.length - 1 ? "behind" : "bars", d: barsPath(row, peak) }),
    ),
    svg("line", { class: "now", y1: 0, y2: PLOT_HEIGHT }),
  );

  const shareAt = (/** @type {MouseEvent} */ event) => {
    const { left, width } = chart.getBoundingClientRect();
    return Math.min(Math.max((event.clientX - left) / width, 0), 0.9999);
  };
  chart.addEventListener("mousemove", (event) => {
    const bin = Math.floor(shareAt(event) * bins.length);
    const figures = values.map((row, index) => `${seriesNames[index]} ${format(row[bin])}`);
    readout.textContent = `${figures.join(", ")} at ${formatTime(start + bin * binWidth)}`;
  });
  chart.addEventListener("mouseleave", () => readout.replaceChildren(summary));
  chart.addEventListener("click", (event) =>
    onPick(start + shareAt(event) * binWidth * bins.length),
  );

  return html(
    "figure",
    { class: "plot", "data-plot": name },
    html("figcaption", {}, html("b", {}, name), readout),
    chart,
    html(
      "div",
      { class: "axis" },
      html("span", {}, formatTime(start)),
      html("span", {}, series.length > 1 && "median, and worst behind it"),
      html("span", {}, formatTime(start + binWidth * bins.length)),
    ),
  );
}

/** @param {(time: number) => void} onPick */
export function drawPlots(onPick) {
  byId("plots").hidden = data.isTour || data.plots.bins.length === 0;
  if (!byId("plots").hidden)
    byId("plots").append(...plotKinds.map((plot) => drawPlot(plot, onPick)));
}

/** @param {number} time */
export function markTime(time) {
  for (const line of byId("plots").querySelectorAll(".now")) {
    line.setAttribute("transform", `translate(${plotX(time)} 0)`);
  }
}
