// Steps through an operation. Both diagrams follow its cursor.
import { drawBlockDiagram } from "./block_diagram.js";
import { byId, html } from "./dom.js";
import { headersAreShown, showHeaders } from "./inspector.js";
import { rowsOf } from "./rows.js";
import { drawTiming, markRow } from "./timing.js";

const FRAME_MILLISECONDS = 1400;

/**
 * A block that has the keyboard's focus keeps it.
 * @param {Element} diagram
 */
function replaceBlocks(diagram) {
  const blocks = () => [...byId("blocks").querySelectorAll("g[data-block]")];
  const focused = blocks().findIndex((block) => block === document.activeElement);
  byId("blocks").replaceChildren(diagram);
  /** @type {SVGElement | undefined} */ (blocks()[focused])?.focus({ preventScroll: true });
}

export class Player {
  /** @param {() => void} onMove */
  constructor(onMove) {
    this.onMove = onMove;
    /** @type {Op | undefined} */
    this.op = undefined;
    /** @type {Row[]} */
    this.rows = [];
    /** @type {{row: number, frame: Frame}[]} */
    this.moments = [];
    /** @type {Row[]} */
    this.foldedRows = [];
    /**
     * The places among `foldedRows` of the runs that are shown packet by packet.
     * @type {number[]}
     */
    this.unfolded = [];
    this.cursor = 0;
    this.timer = 0;
    this.slider = /** @type {HTMLInputElement} */ (byId("slider"));
    this.slider.addEventListener("input", () => this.seek(this.slider.valueAsNumber));
  }

  /**
   * Shows an operation: at `cursor`, or else where it failed, or else at its start.
   * @param {Op} op
   * @param {number} [cursor]
   * @param {number[]} unfolded
   */
  load(op, cursor, unfolded = []) {
    this.op = op;
    this.foldedRows = rowsOf(op);
    this.unfolded = unfolded.filter((place) => this.foldedRows[place]?.folded);
    this.layOut();
    byId("timing-view").scrollTop = 0;
    const failure = this.moments.findIndex(({ frame }) => frame.caught && frame.tone === "fail");
    this.seek(cursor ?? (op.lesson ? 0 : failure));
  }

  layOut() {
    if (!this.op) return;
    const rows = this.foldedRows.flatMap(
      (row, place) => (this.unfolded.includes(place) && row.folded) || [row],
    );
    this.rows = rows;
    this.moments = rows.flatMap(({ frames }, row) => frames.map((frame) => ({ row, frame })));
    this.slider.max = String(this.moments.length - 1);
    byId("timing").replaceChildren(drawTiming(this.op, rows));
  }

  get row() {
    return this.rows[this.moments[this.cursor]?.row];
  }

  /** @param {number} cursor */
  seek(cursor) {
    this.pause();
    this.show(cursor);
  }

  /** @param {number} index */
  seekRow(index) {
    this.seek(this.moments.findIndex(({ row }) => row === index));
  }

  /** Opens the fold that the cursor is on. */
  unfold() {
    if (!this.row?.folded) return;
    const index = this.moments[this.cursor].row;
    this.unfolded.push(this.foldedRows.indexOf(this.row));
    this.layOut();
    this.seekRow(index);
  }

  togglePlay() {
    if (this.timer) {
      this.pause();
      return;
    }
    if (this.cursor === this.moments.length - 1) this.show(0);
    byId("play").setAttribute("aria-pressed", "true");
    this.timer = setInterval(() => {
      this.show(this.cursor + 1);
      if (this.cursor === this.moments.length - 1) this.pause();
    }, FRAME_MILLISECONDS);
  }

  pause() {
    clearInterval(this.timer);
    this.timer = 0;
    byId("play").setAttribute("aria-pressed", "false");
  }

  /** @param {number} cursor */
  show(cursor) {
    if (!this.op || this.moments.length === 0) return;
    this.cursor = Math.min(Math.max(cursor, 0), this.moments.length - 1);
    const { row, frame } = this.moments[this.cursor];
    this.slider.value = String(this.cursor);
    byId("position").textContent = `${this.cursor + 1} / ${this.moments.length}`;
    byId("caption").className = frame.tone ?? "";
    byId("caption").replaceChildren(
      frame.inferred ? html("span", { class: "badge" }, "inferred") : "",
      frame.text,
    );
    replaceBlocks(drawBlockDiagram(this.op, frame));
    markRow(byId("timing"), row);
    if (headersAreShown()) showHeaders(this.row.step);
    this.scrollToRow();
    this.onMove();
  }

  // scrollIntoView would move the whole page on a narrow screen, so this sets scrollTop.
  scrollToRow() {
    const view = byId("timing-view");
    const band = view.querySelector(".band.current")?.getBoundingClientRect();
    if (!band) return;
    const { top, bottom, height } = view.getBoundingClientRect();
    const margin = Math.max(Math.min(70, (height - band.height) / 2), 0);
    view.scrollTop += Math.min(band.top - top - margin, Math.max(band.bottom - bottom + margin, 0));
  }
}
