// Starts the page, and connects its parts to the URL, the mouse and the keyboard.
import { showCatalogue } from "./catalogue.js";
import { data } from "./data.js";
import { byId } from "./dom.js";
import { saveDiagram } from "./export.js";
import { explainBlock, headersAreShown, hideHeaders, showHeaders } from "./inspector.js";
import { OpList } from "./list.js";
import { Player } from "./player.js";
import { drawPlots, markTime } from "./plots.js";
import { showHeading, showOverview } from "./summary.js";

const list = new OpList();
const player = new Player(updateUrl);
let urlTimer = 0;

// Browsers limit the rate of URL updates, and a held key would exceed it.
function updateUrl() {
  clearTimeout(urlTimer);
  const before = location.hash;
  urlTimer = setTimeout(() => {
    if (location.hash === before)
      history.replaceState(null, "", `#op=${player.op?.number}&step=${player.cursor + 1}`);
  }, 200);
}

/**
 * @param {Op | undefined} op
 * @param {number} [cursor]
 */
function openOp(op, cursor) {
  if (!op) return;
  byId("missing").hidden = true;
  list.choose(op);
  showHeading(op);
  showCatalogue(op);
  markTime(op.start);
  player.load(op, cursor);
}

/** Returns whether the URL names an operation that the page holds. */
function followUrl() {
  const wanted = new URLSearchParams(location.hash.slice(1));
  const number = Number(wanted.get("op"));
  const op = data.ops.find((candidate) => candidate.number === number);
  const step = Math.floor(Number(wanted.get("step")));
  openOp(op, step > 0 ? step - 1 : undefined);
  return op !== undefined;
}

function reportMissingOp() {
  const number = Number(new URLSearchParams(location.hash.slice(1)).get("op"));
  if (!(number > 0)) return;
  byId("missing").hidden = false;
  byId("missing").textContent =
    number > data.totals.all
      ? `There is no operation ${number}.`
      : `Operation ${number} is not in this page. "urnic view --ops ${number}" draws it.`;
}

function openNextFinding() {
  const troubled = data.ops.filter(({ findings }) => findings.length > 0);
  openOp(troubled.find(({ number }) => number > (player.op?.number ?? 0)) ?? troubled[0]);
}

/** @param {number} time */
function openNearest(time) {
  const distance = (/** @type {Op} */ op) =>
    Math.max(op.start - time, time - op.start - op.duration, 0);
  openOp(
    list.shown.reduce((best, op) => (distance(op) < distance(best) ? op : best), list.shown[0]),
  );
}

function toggleTheme() {
  const root = document.documentElement;
  root.dataset.theme = root.dataset.theme === "dark" ? "light" : "dark";
}

function showHelp() {
  /** @type {HTMLDialogElement} */ (byId("help")).showModal();
}

/** @type {Record<string, () => void>} */
const keys = {
  ArrowRight: () => player.seek(player.cursor + 1),
  ArrowLeft: () => player.seek(player.cursor - 1),
  Home: () => player.seek(0),
  End: () => player.seek(Infinity),
  " ": () => player.togglePlay(),
  ArrowDown: () => openOp(list.adjacent(1)),
  ArrowUp: () => openOp(list.adjacent(-1)),
  f: openNextFinding,
  h: () => (headersAreShown() ? hideHeaders() : showHeaders(player.row?.step)),
  u: () => player.unfold(),
  t: toggleTheme,
  "?": showHelp,
  Escape: hideHeaders,
};

/** @type {Record<string, () => void>} */
const buttons = {
  first: keys.Home,
  back: keys.ArrowLeft,
  play: keys[" "],
  forward: keys.ArrowRight,
  theme: toggleTheme,
  "help-button": showHelp,
  "close-inspector": hideHeaders,
  "save-timing": () => saveDiagram(byId("timing"), `op-${player.op?.number}-timing`),
  "save-blocks": () =>
    saveDiagram(byId("blocks"), `op-${player.op?.number}-step-${player.cursor + 1}`),
};

/**
 * @param {Event} event
 * @param {string} attribute
 */
function attributeAt({ target }, attribute) {
  return target instanceof Element
    ? (target.closest(`[${attribute}]`)?.getAttribute(attribute) ?? undefined)
    : undefined;
}

/** @param {Event} event */
function onBlock(event) {
  const name = attributeAt(event, "data-block");
  if (name && player.op) explainBlock(player.op, name);
}

/** @param {Event} event */
function onTimingClick(event) {
  const index = attributeAt(event, "data-row");
  if (index === undefined) return;
  player.seekRow(Number(index));
  if (player.row.folded) {
    player.unfold();
  } else if (player.row.step?.headers) {
    showHeaders(player.row.step, attributeAt(event, "data-header"));
    player.scrollToRow();
  }
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  const isForControl =
    event.target instanceof HTMLSelectElement ||
    document.querySelector("dialog[open]") ||
    (event.target instanceof HTMLButtonElement &&
      event.key === " " &&
      !event.target.closest("#player"));
  if (isForControl || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Enter") onBlock(event);
  if (!Object.keys(keys).includes(event.key)) return;
  event.preventDefault();
  if (event.target instanceof HTMLButtonElement && event.key === " ") event.target.blur();
  keys[event.key]();
}

function start() {
  document.documentElement.dataset.theme = matchMedia("(prefers-color-scheme: dark)").matches
    ? "dark"
    : "light";
  showOverview();
  drawPlots(openNearest);
  for (const [id, action] of Object.entries(buttons)) byId(id).addEventListener("click", action);
  byId("timing").addEventListener("click", onTimingClick);
  byId("blocks").addEventListener("click", onBlock);
  document.addEventListener("keydown", onKey);
  addEventListener("hashchange", () => followUrl() || reportMissingOp());

  byId("stage").hidden = data.ops.length === 0;
  byId("empty").hidden = data.ops.length > 0;
  if (followUrl()) return;
  if (data.totals.failed > 0 && !data.isTour) list.showOnly("failed");
  openOp(list.shown[0]);
  reportMissingOp();
}

start();
