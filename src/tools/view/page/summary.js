// The text around the diagrams: the totals, the notes, the events and an operation's heading.
import { data, explanationsOf, packetNoun } from "./data.js";
import { byId, html } from "./dom.js";
import { counted, endName, formatBytes, formatCount, formatTime } from "./format.js";

/** @param {string} text */
function addNote(text) {
  byId("notes").append(html("li", {}, text));
}

/**
 * @param {string} tone
 * @param {string} text
 */
function badge(tone, text) {
  return html("span", { class: `badge ${tone}` }, text);
}

function showEvents() {
  byId("events-button").textContent = `Events (${formatCount(data.totals.events)})`;
  byId("events-button").hidden = data.isTour || data.events.length === 0;
  byId("events-button").addEventListener("click", () => {
    byId("events-table").replaceChildren(
      ...data.events.map(({ time, kind, where, text }) =>
        html(
          "tr",
          { class: kind },
          html("td", { class: "value" }, formatTime(time)),
          html("td", {}, endName(where)),
          html("td", { class: "text" }, text),
        ),
      ),
    );
    /** @type {HTMLDialogElement} */ (byId("events")).showModal();
  });
}

export function showOverview() {
  const { totals } = data;
  document.title = `${data.title} · urnic`;
  byId("title").textContent = data.title;
  const nouns = new Set(data.ops.map(packetNoun));
  const figures = data.isTour
    ? ["Every operation here really ran, between two processes"]
    : [
        counted(totals.ops, "operation"),
        totals.packets > 0 && counted(totals.packets, nouns.size === 1 ? [...nouns][0] : "packet"),
        formatTime(totals.duration),
      ];
  byId("totals").append(figures.filter(Boolean).join(" · "));
  if (!data.isTour) {
    byId("totals").append(
      totals.failed > 0 ? badge("fail", `${formatCount(totals.failed)} failed`) : "",
      totals.troubled > 0 ? badge("warn", `${formatCount(totals.troubled)} with findings`) : "",
    );
  }

  byId("account").textContent = data.account && `T${data.account.slice(1)}.`;
  data.notes.forEach(addNote);
  if (!data.isTour && data.ops.length < totals.ops) {
    addNote(
      `Detail was left out: the list has ${formatCount(data.ops.length)} of the ` +
        `${formatCount(totals.ops)} operations, failures and findings first. The plots count ` +
        'all. "urnic view --ops FROM-TO" draws any others.',
    );
  }
  if (data.ops.some(({ steps }) => steps.some(({ kind }) => kind === "omitted"))) {
    addNote("Detail was left out of the longest operations; their diagrams show where.");
  }
  if (data.events.length < totals.events) {
    addNote(
      `Only ${formatCount(data.events.length)} events are listed. "urnic view --text" prints all.`,
    );
  }
  const failure = data.events.find(({ kind }) => kind === "failure");
  if (failure)
    addNote(`${endName(failure.where)} had a failure beyond the trace's limit: ${failure.text}`);
  showEvents();
}

/** @param {Op} op */
export function showHeading(op) {
  const hasSize = op.service !== "CM" && op.work !== "BIND" && op.work !== "INVALIDATE";
  const facts = [
    op.service,
    hasSize && `${op.partial ? "at least " : ""}${formatBytes(op.bytes)}`,
    op.packets > 0 && counted(op.packets, packetNoun(op)),
    formatTime(op.duration),
    !op.lesson && op.wrId !== undefined && `wr_id ${op.wrId}`,
    !op.lesson && hasSize && op.address !== undefined && `at ${op.address}`,
  ];
  const tone = { ok: "ok", failed: "fail", flushed: "warn", unfinished: "warn" }[op.status];
  byId("heading").replaceChildren(
    html(
      "div",
      { class: "line" },
      html("h2", {}, op.lesson?.title ?? op.name),
      badge(tone, op.status),
      html("span", { class: "quiet" }, facts.filter(Boolean).join(" · ")),
      html("a", { href: `#op=${op.number}`, title: "A link to this operation" }, `#${op.number}`),
    ),
    op.lesson
      ? html("p", { class: "lesson" }, op.lesson.text)
      : html(
          "ul",
          { class: "findings" },
          ...op.findings.map(({ kind, text, inferred }) =>
            html(
              "li",
              { class: kind === "failure" ? "fail" : "warn" },
              html("b", {}, kind),
              ` ${text}`,
              inferred && html("i", {}, " (inferred)"),
            ),
          ),
          ...explanationsOf(op).map(({ text }) => html("li", { class: "explanation" }, text)),
        ),
  );
}
