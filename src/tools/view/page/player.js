// Steps through an operation. Both diagrams follow its cursor.
import { drawBlockDiagram } from "./block_diagram.js";
import { byId, html } from "./dom.js";
import { headersAreShown, showHeaders } from "./inspector.js";
import { rowsOf } from "./rows.js";
import { drawTiming, markRow } from "./timing.js";

const FRAME_MILLISECONDS = 1400;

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
    this.cursor = 0;
    this.timer = 0;
    this.slider = /** @type {HTMLInputElement} */ (byId("slider"));
    this.slider.addEventListener("input", () => this.seek(this.slider.valueAsNumber));
  }

  /**
   * Shows an operation: at `cursor`, or else where it failed, or else at its start.
   * @param {Op} op
   * @param {number} [cursor]
   */
  load(op, cursor) {
    this.op = op;
    this.layOut(rowsOf(op));
    byId("timing-view").scrollTop = 0;
    const failure = this.moments.findIndex(({ frame }) => frame.caught && frame.tone === "fail");
    this.seek(cursor ?? (op.lesson ? 0 : failure));
  }

  /** @param {Row[]} rows */
  layOut(rows) {
    if (!this.op) return;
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
    this.layOut([...this.rows.slice(0, index), ...this.row.folded, ...this.rows.slice(index + 1)]);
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
    byId("blocks").replaceChildren(drawBlockDiagram(this.op, frame));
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
    const margin = 70;
    const { top, bottom } = view.getBoundingClientRect();
    view.scrollTop += Math.min(band.top - top - margin, Math.max(band.bottom - bottom + margin, 0));
  }
}
