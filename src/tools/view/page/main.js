// Starts the page, and connects its parts to the URL, the mouse and the keyboard.
import { showCatalogue } from "./catalogue.js";
import { data } from "./data.js";
import { byId } from "./dom.js";
import { saveDiagram } from "./export.js";
import { ViewHistory, viewInUrl } from "./history.js";
import { explainBlock, headersAreShown, hideHeaders, showHeaders } from "./inspector.js";
import { OpList } from "./list.js";
import { Player } from "./player.js";
import { drawPlots, markTime } from "./plots.js";
import { showHeading, showOverview } from "./summary.js";
import { restoreTheme, toggleTheme } from "./theme.js";

const list = new OpList();
/** @type {Player} */
const player = new Player(() => views.updateSoon());
const views = new ViewHistory(() => ({
  op: player.op?.number ?? 0,
  cursor: player.cursor,
  unfolded: player.unfolded,
  showsHeaders: headersAreShown(),
  filters: list.filters,
}));

/**
 * @param {Op | undefined} op
 * @param {number} [cursor]
 * @param {number[]} [unfolded]
 */
function openOp(op, cursor, unfolded) {
  if (!op) return;
  byId("missing").hidden = true;
  list.choose(op);
  showHeading(op);
  showCatalogue(op);
  markTime(op.start);
  player.load(op, cursor, unfolded);
}

/** @param {number} number */
function opNumbered(number) {
  return data.ops.find((op) => op.number === number);
}

/** @param {string} text */
function tell(text) {
  byId("missing").hidden = false;
  byId("missing").textContent = text;
}

/** Returns whether the URL names an operation that the page holds. */
function followUrl() {
  const { op: number, cursor, unfolded, showsHeaders, filters } = viewInUrl();
  const op = opNumbered(number);
  if (!op) return false;
  if (filters) list.filters = filters;
  // A link to another operation leaves the headers as they are.
  if (cursor !== undefined) hideHeaders();
  openOp(op, cursor, unfolded);
  if (showsHeaders) setHeaders(true);
  return true;
}

function reportMissingOp() {
  const number = viewInUrl().op;
  if (!(number > 0)) return;
  tell(
    number > data.totals.all
      ? `There is no operation ${number}.`
      : `Operation ${number} is not in this page. "urnic view --ops ${number}" draws it.`,
  );
}

function openNextFinding() {
  const troubled = list.shown.filter(({ findings }) => findings.length > 0);
  const next = troubled.find(({ number }) => number > (player.op?.number ?? 0)) ?? troubled[0];
  if (next) views.jump(() => openOp(next));
  else tell("No operation in the list has a finding.");
}

/**
 * @param {boolean} isShown
 * @param {string} [header] The one to show first.
 */
function setHeaders(isShown, header) {
  if (isShown) showHeaders(player.row?.step, header);
  else hideHeaders();
  player.scrollToRow();
  views.updateSoon();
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
  h: () => setHeaders(!headersAreShown()),
  u: () => player.unfold(),
  t: toggleTheme,
  "?": showHelp,
  Escape: () => setHeaders(false),
};

/** @type {Record<string, () => void>} */
const buttons = {
  first: keys.Home,
  back: keys.ArrowLeft,
  play: keys[" "],
  forward: keys.ArrowRight,
  theme: toggleTheme,
  "help-button": showHelp,
  "close-inspector": () => {
    setHeaders(false);
    byId("timing-view").focus();
  },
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
    setHeaders(true, attributeAt(event, "data-header"));
  }
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  const isForControl =
    event.defaultPrevented ||
    event.target instanceof HTMLSelectElement ||
    document.querySelector("dialog[open]") ||
    (event.target instanceof HTMLButtonElement && event.key === " ");
  if (isForControl || event.ctrlKey || event.metaKey || event.altKey) return;
  if ((event.key === "Enter" || event.key === " ") && attributeAt(event, "data-block")) {
    event.preventDefault();
    onBlock(event);
    return;
  }
  if (!Object.keys(keys).includes(event.key)) return;
  event.preventDefault();
  keys[event.key]();
}

function start() {
  restoreTheme();
  showOverview();
  drawPlots((number) => views.jump(() => openOp(opNumbered(number))));
  for (const [id, action] of Object.entries(buttons)) byId(id).addEventListener("click", action);
  byId("timing").addEventListener("click", onTimingClick);
  byId("blocks").addEventListener("click", onBlock);
  document.addEventListener("keydown", onKey);
  addEventListener("popstate", () => followUrl() || reportMissingOp());
  for (const type of ["change", "click"])
    byId("filters").addEventListener(type, () => views.updateSoon());

  byId("stage").hidden = data.ops.length === 0;
  byId("empty").hidden = data.ops.length > 0;
  if (followUrl()) return;
  if (data.totals.failed > 0 && !data.isTour) list.showOnly("failed");
  openOp(list.shown[0]);
  reportMissingOp();
}

start();
