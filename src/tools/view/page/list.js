// The list of operations, with its filters. Only the entries in view exist as elements.
import { data } from "./data.js";
import { byId, classes, html } from "./dom.js";
import { counted, endName, formatBytes, formatCount, formatTime } from "./format.js";

const WITH_FINDINGS = "with findings";
const FILTERS = ["qp", "kind", "status"];

/** @param {End} end */
function endKey({ party, qp, port }) {
  return `${party}/${qp}/${port}`;
}

/** @param {string} id */
function filterOf(id) {
  return /** @type {HTMLSelectElement} */ (byId(`filter-${id}`));
}

/**
 * @param {string} id
 * @param {Iterable<[string, string]>} choices Values and their names.
 */
function addOptions(id, choices) {
  for (const [value, name] of choices) filterOf(id).append(html("option", { value }, name));
}

/**
 * @param {Op} op
 * @param {string[]} filters
 */
function passesFilters(op, [qp, kind, status]) {
  return (
    (qp === "" || qp === endKey(op.requester) || qp === endKey(op.responder)) &&
    (kind === "" || kind === op.work) &&
    (status === "" || status === op.status || (status === WITH_FINDINGS && op.findings.length > 0))
  );
}

/** @param {Op} op */
function entryContent(op) {
  if (op.lesson) return [html("span", { class: "name" }, op.lesson.title)];
  const size = op.service === "CM" ? "" : `${op.partial ? "≥ " : ""}${formatBytes(op.bytes)}`;
  const findingKinds = op.findings.map(({ kind }) => kind).filter((kind) => kind !== "failure");
  const words = [...new Set([op.status, ...findingKinds])].filter((word) => word !== "ok");
  const isShort = words.join(", ").length <= 20;
  const outcome = isShort ? words.join(", ") : `${words[0]} and ${words.length - 1} more`;
  return [
    html("span", { class: "number" }, String(op.number)),
    html("span", { class: "name" }, op.name),
    html("span", { class: "size" }, size),
    html(
      "span",
      { class: classes("outcome", outcome && (op.status === "failed" ? "fail" : "warn")) },
      outcome || `${op.service} · at ${formatTime(op.start)}`,
    ),
    html("span", { class: "size quiet" }, formatTime(op.duration)),
  ];
}

export class OpList {
  constructor() {
    this.entryHeight = data.isTour ? 30 : 46;
    /** @type {Op[]} */
    this.shown = [];
    /** @type {Op | undefined} */
    this.chosen = undefined;

    const ends = data.ops
      .flatMap((op) => [op.requester, op.responder])
      .filter(({ qp, port }) => (qp ?? port) !== undefined);
    addOptions("qp", new Map(ends.map((end) => [endKey(end), endName(end)])));
    addOptions("kind", new Map(data.ops.map(({ work }) => [work, work])));
    addOptions(
      "status",
      ["ok", "failed", "flushed", "unfinished", WITH_FINDINGS].map((name) => [name, name]),
    );
    byId("filters").hidden = data.isTour;
    byId("filters").addEventListener("change", () => this.filter());
    // The list is one stop for the Tab key, since its entries come and go as it scrolls.
    byId("ops").addEventListener("click", () => byId("ops").focus());
    byId("show-all").addEventListener("click", () => this.showOnly(""));
    byId("ops").addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.draw()).observe(byId("ops"));
    this.filter();
  }

  get filters() {
    return FILTERS.map((id) => filterOf(id).value);
  }

  /** @param {string[]} values */
  set filters(values) {
    FILTERS.forEach((id, index) => (filterOf(id).value = values[index]));
    this.filter();
  }

  /** @param {string} status */
  showOnly(status) {
    this.filters = ["", "", status];
  }

  filter() {
    const { filters } = this;
    this.shown = data.ops.filter((op) => passesFilters(op, filters));
    const isAll = this.shown.length === data.ops.length;
    byId("shown").textContent = isAll
      ? counted(data.ops.length, "operation")
      : `${formatCount(this.shown.length)} of ${formatCount(data.ops.length)}`;
    byId("show-all").hidden = isAll;
    this.scrollToChosen();
  }

  /** @param {Op} op */
  choose(op) {
    this.chosen = op;
    this.scrollToChosen();
  }

  /**
   * The listed operation after the chosen one, or before it. The filters may hide the chosen one.
   * @param {1 | -1} direction
   */
  adjacent(direction) {
    const place = this.chosen ? data.ops.indexOf(this.chosen) : -1;
    const beyond = new Set(direction > 0 ? data.ops.slice(place + 1) : data.ops.slice(0, place));
    const candidates = this.shown.filter((op) => beyond.has(op));
    return candidates[direction > 0 ? 0 : candidates.length - 1];
  }

  scrollToChosen() {
    const view = byId("ops");
    this.draw();
    if (data.isTour) return;
    const top = Math.max(this.chosen ? this.shown.indexOf(this.chosen) : 0, 0) * this.entryHeight;
    view.scrollTop = Math.min(
      Math.max(view.scrollTop, top + this.entryHeight - view.clientHeight),
      top,
    );
    this.draw();
  }

  draw() {
    const view = byId("ops");
    const first = data.isTour ? 0 : Math.max(Math.floor(view.scrollTop / this.entryHeight) - 4, 0);
    const ops = data.isTour
      ? this.shown
      : this.shown.slice(first, first + view.clientHeight / this.entryHeight + 10);
    const entries = byId("entries");
    if (!data.isTour) {
      entries.style.height = `${this.shown.length * this.entryHeight}px`;
      entries.style.paddingTop = `${first * this.entryHeight}px`;
    }
    entries.replaceChildren(
      ...ops.flatMap((op, index) => [
        ...(op.lesson && op.lesson.family !== ops[index - 1]?.lesson?.family
          ? [html("h3", {}, op.lesson.family)]
          : []),
        html(
          "a",
          {
            class: classes("entry", op.lesson && "lesson"),
            href: `#op=${op.number}`,
            tabindex: -1,
            style: `height: ${this.entryHeight}px`,
            "aria-current": op === this.chosen,
          },
          ...entryContent(op),
        ),
      ]),
    );
  }
}
