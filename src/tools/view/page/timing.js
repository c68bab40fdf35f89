// The timing diagram: two lifelines, with time running down.
import { REQUESTER, RESPONDER, endOf, otherSide } from "./data.js";
import { arrowhead, classes, cross, svg, textLines } from "./dom.js";
import { endSuffix, formatBytes, formatTime, partyName, shortened, wrapped } from "./format.js";
import { headerLabel, headerNamesOf } from "./headers.js";

const TIMING_WIDTH = 600;
const LIFELINES = [194, 454];
const MIDDLE = (LIFELINES[0] + LIFELINES[1]) / 2;
const TOP = 62;
const SLOPE_DEGREES = 2.2;
const NOTE_COLUMNS = [18, 21];

/**
 * Words beside a lifeline, on its outer side.
 * @param {Side} side
 * @param {string[]} lines
 * @param {number} y
 * @param {string} className
 */
function marginText(side, lines, y, className) {
  if (side === REQUESTER) return textLines(lines, LIFELINES[side] - 11, y, `${className} end`);
  return textLines(lines, LIFELINES[side] + 11, y, className);
}

/**
 * The packet as it is on the wire: its headers, its payload and its CRC.
 * @param {Step} step
 */
function packetStrip(step) {
  /** @type {{name: string, kind: string, header?: string}[]} */
  const parts = headerNamesOf(step).map((header) => ({
    name: headerLabel(header),
    kind: "header",
    header,
  }));
  // A Terminate's payload is the quoted header, which is already among the parts.
  if (step.bytes && step.cause === undefined)
    parts.push({ name: formatBytes(step.bytes), kind: "payload" });
  if (step.kind !== "stream") {
    const kind = step.discard === "badIcrc" ? "payload bad" : "payload";
    parts.push({ name: step.kind === "fpdu" ? "CRC" : "ICRC", kind });
  }
  const widths = parts.map(({ name }) => 10 + name.length * 6);
  let x = -widths.reduce((sum, width) => sum + width) / 2;
  return parts.map(({ name, kind, header }, index) => {
    const left = x;
    x += widths[index];
    return svg(
      "g",
      { class: `part ${kind}`, "data-header": header ?? false },
      svg("rect", { x: left, y: 5, width: widths[index], height: 15 }),
      svg("text", { x: (left + x) / 2, y: 16 }, name),
    );
  });
}

/**
 * @param {Row} row
 * @param {number} y
 */
function drawArrow(row, y) {
  const direction = row.side === REQUESTER ? 1 : -1;
  const half = (LIFELINES[1] - LIFELINES[0]) / 2;
  const tip = direction * (row.step?.lost ? half - 13 : half - 1);
  const x1 = -direction * half;
  const shaft = (/** @type {number} */ offset) =>
    svg("line", { class: "shaft", x1, x2: tip - direction * 6, y1: offset, y2: offset });
  const baseline = row.folded ? -10 : -7;
  const label = svg(
    "g",
    { class: "label" },
    // SVG text takes clicks only on its glyphs, whose places depend on the font.
    svg("rect", { x: -half, y: baseline - 12, width: 2 * half, height: 16 }),
    svg(
      "text",
      { y: baseline },
      svg("tspan", { class: "name" }, row.label),
      row.detail && svg("tspan", { class: "detail", dx: 6 }, ` ${row.detail}`),
    ),
  );
  // The longest names only fit if they are set a little tighter.
  if (row.label.length + (row.detail?.length ?? 0) > 36) label.classList.add("tight");
  const transform = `translate(${MIDDLE} ${y}) rotate(${direction * SLOPE_DEGREES})`;
  const hasHeaders = row.step?.headers !== undefined && !row.folded;
  return svg(
    "g",
    { class: "arrow", transform },
    ...(row.folded ? [-3.5, 0, 3.5] : [0]).map(shaft),
    row.step?.lost ? cross(tip, 0) : arrowhead(tip, 0, direction === 1 ? 0 : 180),
    label,
    ...(row.step && hasHeaders ? packetStrip(row.step) : []),
    row.folded && svg("text", { class: "hint unfold", y: 18 }, "click to unfold"),
    row.step?.inferred && svg("text", { class: "hint", y: 15 }, "not seen: inferred"),
  );
}

/**
 * @param {Row} row
 * @param {number} y
 */
function drawTime({ time, inferred }, y) {
  if (time === undefined || inferred) return undefined;
  return svg("text", { class: "time", x: 8, y: y + 4 }, time < 0 ? "earlier" : formatTime(time));
}

/** @param {Row} row */
function linesOf(row) {
  if (row.shape !== "arrow") return wrapped(row.label, NOTE_COLUMNS[row.side]);
  return wrapped(row.reaction?.text ?? "", NOTE_COLUMNS[otherSide(row.side)]);
}

/** @param {Row} row */
function heightOf(row) {
  const text = linesOf(row).length * 14 + 12;
  if (row.shape === "arrow") return Math.max(text + 8, 54);
  return Math.max(text, row.shape === "note" ? 0 : 44);
}

/**
 * @param {Row} row
 * @param {number} top
 * @param {number} height
 */
function drawContent(row, top, height) {
  const y = top + height / 2;
  const x = LIFELINES[row.side];
  const words = () => marginText(row.side, linesOf(row), y, "words");
  switch (row.shape) {
    case "note":
      return [svg("circle", { class: "dot", cx: x, cy: y, r: 4 }), words()];
    case "wait":
      return [
        svg("rect", { class: "pause", x: x - 4, y: top + 4, width: 8, height: height - 8, rx: 3 }),
        words(),
      ];
    case "gap":
      return [svg("text", { class: "hint", x: MIDDLE, y: y + 4 }, `⋯ ${row.label} ⋯`)];
    default: {
      const { reaction, step } = row;
      const again = step?.kind === "fpdu" ? "TCP resends" : "again";
      const remark = step?.resent ? again : step?.shared ? "for a later request" : "";
      const reactionClass = classes("reaction", reaction?.tone, reaction?.inferred && "guessed");
      return [
        drawArrow(row, y),
        remark !== "" && marginText(row.side, [remark], y - 5, "words remark"),
        reaction && marginText(otherSide(row.side), linesOf(row), y + 5, reactionClass),
      ];
    }
  }
}

/**
 * @param {Op} op
 * @param {Side} side
 * @param {number} bottom
 */
function drawLifeline(op, side, bottom) {
  const x = LIFELINES[side];
  const end = endOf(op, side);
  const name = shortened(partyName(end), 24) + endSuffix(end);
  return svg(
    "g",
    { class: `lifeline side-${side}` },
    svg("line", { x1: x, x2: x, y1: 46, y2: bottom }),
    svg("rect", { x: x - 118, y: 6, width: 236, height: 42, rx: 7 }),
    svg("text", { class: "role", x, y: 24 }, side === REQUESTER ? "Requester" : "Responder"),
    svg("text", { class: "who", x, y: 39 }, name),
  );
}

/**
 * @param {Op} op
 * @param {Row[]} rows
 */
export function drawTiming(op, rows) {
  const bands = svg("g");
  const drawn = svg("g");
  let top = TOP;
  rows.forEach((row, index) => {
    const height = heightOf(row);
    const className = classes(
      "row",
      row.shape,
      `side-${row.side}`,
      row.tone,
      row.inferred && "inferred",
      row.step?.lost && "lost",
      row.folded && "folded",
    );
    const box = { x: 2, y: top, width: TIMING_WIDTH - 4, height, rx: 6 };
    bands.append(svg("rect", { class: "band", "data-row": index, ...box }));
    const content = [drawTime(row, top + height / 2), ...drawContent(row, top, height)];
    drawn.append(svg("g", { class: className, "data-row": index }, ...content));
    top += height;
  });
  return svg(
    "svg",
    {
      class: "diagram timing",
      viewBox: `0 0 ${TIMING_WIDTH} ${top + 14}`,
      role: "img",
      "aria-label": `Timing diagram of ${op.name}`,
    },
    bands,
    drawLifeline(op, REQUESTER, top + 8),
    drawLifeline(op, RESPONDER, top + 8),
    drawn,
  );
}

/**
 * @param {Element} diagram
 * @param {number} index
 */
export function markRow(diagram, index) {
  for (const element of diagram.querySelectorAll(".current")) element.classList.remove("current");
  for (const element of diagram.querySelectorAll(`[data-row="${index}"]`))
    element.classList.add("current");
}
