// The block diagram: both hosts and both adapters, with one frame's work lit.
import { PCIE_Y, SIDE_GAP, SIDE_WIDTH, blocksOf, links, routes } from "./blocks.js";
import { REQUESTER, RESPONDER, endOf } from "./data.js";
import { arrowhead, classes, cross, svg, textLines } from "./dom.js";
import { partyName, shortened } from "./format.js";

const BLOCKS_WIDTH = 2 * SIDE_WIDTH + SIDE_GAP;
const BLOCKS_HEIGHT = 552;

/** @param {number[]} corners */
function pointsOf(corners) {
  return corners
    .filter((_, index) => index % 2 === 0)
    .map((x, index) => ({ x, y: corners[2 * index + 1] }));
}

/** @param {string} name */
function pointsOfRoute(name) {
  if (name in routes) return pointsOf(routes[name]);
  return pointsOf(routes[name.split(">").reverse().join(">")]).reverse();
}

/** @param {{x: number, y: number}[]} points */
function polyline(points) {
  return svg("polyline", { points: points.map(({ x, y }) => `${x},${y}`).join(" ") });
}

/** @param {number[][]} tracks */
function drawTracks(tracks) {
  return svg("g", { class: "tracks" }, ...tracks.map((corners) => polyline(pointsOf(corners))));
}

/**
 * An arrow, with a mark wherever it would cross PCIe on hardware.
 * @param {{x: number, y: number}[]} points
 * @param {string} name
 */
function drawFlow(points, name) {
  const [before, tip] = points.slice(-2);
  const angle = Math.atan2(tip.y - before.y, tip.x - before.x);
  const short = { x: tip.x - 6 * Math.cos(angle), y: tip.y - 6 * Math.sin(angle) };
  const crossing = points.find(
    ({ y }, index) => index > 0 && (y - PCIE_Y) * (points[index - 1].y - PCIE_Y) < 0,
  );
  return svg(
    "g",
    { class: classes("flow", crossing && "over-pcie"), "data-arrow": name },
    polyline([...points.slice(0, -1), short]),
    arrowhead(tip.x, tip.y, (angle * 180) / Math.PI),
    crossing &&
      svg("path", { class: "pcie-mark", d: `M${crossing.x} ${PCIE_Y - 7}l7 7l-7 7l-7 -7z` }),
  );
}

/**
 * @param {Op} op
 * @param {Side} side
 * @param {Frame} frame
 */
function drawBlocks(op, side, frame) {
  const lit = new Set(frame.work[side].flatMap((part) => part.split(">")));
  return Object.entries(blocksOf(op)).map(([name, { box, lines }]) => {
    const [x, y, width, height] = box;
    const caught = frame.caught?.side === side && frame.caught.block === name;
    const className = classes(
      "block",
      (lit.has(name) || caught) && "lit",
      caught && `caught ${frame.tone}`,
    );
    return svg(
      "g",
      { class: className, "data-block": name, "data-side": side, tabindex: 0, role: "button" },
      svg("rect", { x, y, width, height, rx: 6 }),
      textLines(lines, x + width / 2, y + height / 2, "title"),
    );
  });
}

/**
 * @param {Op} op
 * @param {Side} side
 * @param {Frame} frame
 */
function drawSide(op, side, frame) {
  const arrows = [...new Set(frame.work[side])].filter((part) => part.includes(">"));
  const party = shortened(partyName(endOf(op, side)), 32);
  const title = side === REQUESTER ? "Requester's host" : "Responder's host";
  return svg(
    "g",
    { class: `side side-${side}`, transform: `translate(${side * (SIDE_WIDTH + SIDE_GAP)} 0)` },
    svg("rect", { class: "group", x: 0, y: 4, width: SIDE_WIDTH, height: 163, rx: 10 }),
    svg("text", { class: "group-title", x: 20, y: 25 }, title),
    svg("text", { class: "group-note end", x: 358, y: 25 }, party),
    svg("rect", { class: "memory", x: 14, y: 76, width: 350, height: 72, rx: 8 }),
    svg("text", { class: "group-note middle", x: 189, y: 91 }, "Host memory"),
    svg("rect", { class: "bus", x: 0, y: PCIE_Y - 8, width: SIDE_WIDTH, height: 16, rx: 4 }),
    svg("text", { class: "bus-name", x: 249, y: PCIE_Y + 4 }, "PCIe"),
    svg("rect", { class: "group", x: 0, y: 191, width: SIDE_WIDTH, height: 294, rx: 10 }),
    svg("text", { class: "group-title middle", x: 189, y: 477 }, "Adapter"),
    drawTracks(Object.values(routes)),
    ...drawBlocks(op, side, frame),
    ...arrows.map((name) => drawFlow(pointsOfRoute(name), name)),
  );
}

/** @param {Frame} frame */
function drawLink({ link, tone }) {
  if (!link) return undefined;
  const { corners, labelY } = links[link.path];
  const points = pointsOf(corners);
  const width = 20 + link.label.length * 7.4;
  const middle = BLOCKS_WIDTH / 2;
  const sender = link.path === "out" || link.path === "ring" ? REQUESTER : RESPONDER;
  const lostAt = { x: points[2].x, y: (points[2].y + points[3].y) / 2 + 14 };
  const untilLoss = [...points.slice(0, 3), lostAt];
  // The short way back has no room for a label on its line.
  const y = link.path === "back" ? labelY + 15 : labelY;
  return svg(
    "g",
    { class: classes("link", `side-${sender}`, tone), "data-link": link.path },
    link.lost
      ? svg("g", { class: "flow" }, polyline(untilLoss), cross(lostAt.x, lostAt.y))
      : drawFlow(points, link.path),
    svg("rect", { class: "tag", x: middle - width / 2, y: y - 11, width, height: 22, rx: 11 }),
    svg("text", { class: "tag-text", x: middle, y: y + 4 }, link.label),
  );
}

/**
 * @param {Op} op
 * @param {Frame} frame
 */
export function drawBlockDiagram(op, frame) {
  const className = classes("diagram blocks", frame.inferred && "inferred");
  return svg(
    "svg",
    {
      class: className,
      viewBox: `-2 0 ${BLOCKS_WIDTH + 4} ${BLOCKS_HEIGHT}`,
      role: "group",
      "aria-label": `Block diagram: ${frame.text}`,
    },
    drawSide(op, REQUESTER, frame),
    drawSide(op, RESPONDER, frame),
    drawTracks([links.out.corners, links.back.corners]),
    svg("text", { class: "group-note", x: 80, y: 526 }, op.iwarp ? "TCP" : "Network"),
    drawLink(frame),
  );
}
