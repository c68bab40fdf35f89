// Shows a packet's headers, or the description of a block.
import { blocksOf } from "./blocks.js";
import { packetName } from "./data.js";
import { byId, classes, html } from "./dom.js";
import { counted } from "./format.js";
import { headerLabel, headerLayouts, parseHeaders } from "./headers.js";

const WORD_BITS = 32;

/**
 * A header as specifications draw it, 32 bits to a line.
 * @param {string} name
 */
export function headerFigure(name) {
  return html(
    "div",
    { class: "words" },
    ...headerLayouts[name].fields.map(({ name: label, bits, meaning }) => {
      const lines = Math.ceil(bits / WORD_BITS);
      const style = `grid-area: span ${lines} / span ${Math.min(bits, WORD_BITS)}`;
      return html(
        "span",
        { class: classes(!label && "reserved", bits < 4 && "narrow"), style, title: meaning },
        label,
      );
    }),
  );
}

/** @param {string} name */
export function headerTitle(name) {
  const { title, fields } = headerLayouts[name];
  const bytes = fields.reduce((sum, { bits }) => sum + bits, 0) / 8;
  return [
    html("b", {}, headerLabel(name)),
    html("span", { class: "quiet" }, ` ${title}, ${counted(bytes, "byte")}`),
  ];
}

/**
 * @param {string} name
 * @param {(string | undefined)[]} values
 */
function fieldTable(name, values) {
  return html(
    "table",
    { class: "fields" },
    ...headerLayouts[name].fields.map(
      (field, index) =>
        field.name !== "" &&
        html(
          "tr",
          { "data-field": field.name },
          html("th", {}, field.name),
          html("td", { class: "value" }, values[index] ?? "not captured"),
          html("td", { class: "quiet" }, field.meaning),
        ),
    ),
  );
}

/**
 * @param {string} name
 * @param {[string, string][]} fields
 */
function messageSection(name, fields) {
  const rows = fields.map(([field, value]) =>
    html("tr", {}, html("th", {}, field), html("td", { class: "value" }, value)),
  );
  return html(
    "section",
    { id: "message" },
    html("h4", {}, html("b", {}, name), html("span", { class: "quiet" }, " The recorded fields")),
    html("table", { class: "fields" }, ...rows),
  );
}

/**
 * @param {Step | undefined} step
 * @param {string} [wanted] The header to show first.
 */
export function showHeaders(step, wanted) {
  const body = byId("inspector-body");
  byId("inspector").hidden = false;
  if (!step?.headers) {
    byId("inspector-title").textContent = "Headers";
    body.replaceChildren(html("p", { class: "quiet" }, "No headers were seen at this step."));
    return;
  }
  byId("inspector-title").textContent = `Headers of ${packetName(step)}`;
  const headers = parseHeaders(step);
  const sections = headers.map(({ name, values }) =>
    html(
      "section",
      { "data-header": name },
      html("h4", {}, ...headerTitle(name)),
      headerFigure(name),
      fieldTable(name, values),
    ),
  );
  const all = step.fields ? [messageSection(packetName(step), step.fields), ...sections] : sections;
  body.replaceChildren(...all);
  const section = sections[headers.findIndex(({ name }) => name === wanted)];
  if (section) body.scrollTop = section.offsetTop - all[0].offsetTop;
}

export function hideHeaders() {
  byId("inspector").hidden = true;
}

export function headersAreShown() {
  return !byId("inspector").hidden;
}

/**
 * @param {Op} op
 * @param {string} name
 */
export function explainBlock(op, name) {
  const { name: fullName, lines, job } = blocksOf(op)[name];
  byId("block-job").replaceChildren(html("b", {}, `${fullName ?? lines.join(" ")}. `), job);
}
