// Keeps the view in the URL, and the list's filters in the browser's history.

/**
 * @typedef {object} View
 * @property {number} op The operation's number.
 * @property {number | undefined} cursor
 * @property {number[]} unfolded
 * @property {boolean} showsHeaders
 * @property {string[] | undefined} filters
 */

// Browsers limit the rate of URL updates, and a held key would exceed it.
const MILLISECONDS_BETWEEN_UPDATES = 200;

/** @returns {View} */
export function viewInUrl() {
  const wanted = new URLSearchParams(location.hash.slice(1));
  const step = Math.floor(Number(wanted.get("step")));
  return {
    op: Number(wanted.get("op")),
    cursor: step > 0 ? step - 1 : undefined,
    unfolded: wanted.get("unfold")?.split(",").map(Number) ?? [],
    showsHeaders: wanted.has("headers"),
    filters: history.state?.filters,
  };
}

/** @param {View} view */
function hashOf({ op, cursor = 0, unfolded, showsHeaders }) {
  const unfold = unfolded.length > 0 ? `&unfold=${unfolded.join(",")}` : "";
  return `#op=${op}&step=${cursor + 1}${unfold}${showsHeaders ? "&headers" : ""}`;
}

export class ViewHistory {
  /** @param {() => View} present */
  constructor(present) {
    this.present = present;
    this.timer = 0;
    // A click on a link leaves the entry before the timer can update it.
    document.addEventListener(
      "click",
      ({ target }) => target instanceof Element && target.closest("a") && this.update(),
      { capture: true },
    );
    addEventListener("popstate", () => this.cancelUpdate());
  }

  cancelUpdate() {
    clearTimeout(this.timer);
    this.timer = 0;
  }

  updateSoon() {
    if (!this.timer) this.timer = setTimeout(() => this.update(), MILLISECONDS_BETWEEN_UPDATES);
  }

  update() {
    this.cancelUpdate();
    const view = this.present();
    if (view.op > 0) history.replaceState({ filters: view.filters }, "", hashOf(view));
  }

  /**
   * Makes a move that the Back button undoes.
   * @param {() => void} move
   */
  jump(move) {
    this.update();
    move();
    const view = this.present();
    if (hashOf(view) !== location.hash)
      history.pushState({ filters: view.filters }, "", hashOf(view));
  }
}
