// The tour's table of a family's opcodes, and the headers that they carry.
import { data } from "./data.js";
import { byId, classes, html } from "./dom.js";
import { headerNames } from "./headers.js";
import { headerFigure, headerTitle } from "./inspector.js";

/**
 * The opcodes of the family's requests and of their responses.
 * @param {string} family
 */
function opcodesOfFamily(family) {
  const ops = data.ops.filter((op) => op.lesson?.family === family);
  const works = new Set(family === "Errors" ? [] : ops.map(({ work }) => work));
  const used = new Set(ops.flatMap(({ steps }) => steps.map(({ code }) => code)));
  return Object.entries(data.opcodes)
    .map(([code, opcode]) => ({ code: Number(code), ...opcode }))
    .filter(
      ({ code, service, role, work }) =>
        service === "RC" && (used.has(code) || (role === "request" && works.has(work))),
    );
}

/** @param {Op} op */
export function showCatalogue(op) {
  if (!op.lesson) return;
  const opcodes = opcodesOfFamily(op.lesson.family);
  const rows = opcodes.map((opcode) =>
    html(
      "tr",
      { class: classes(op.steps.some(({ code }) => code === opcode.code) && "used") },
      html("td", { class: "value" }, `0x${opcode.code.toString(16).padStart(2, "0")}`),
      html("td", {}, opcode.name),
      html(
        "td",
        { class: "strip" },
        ...headerNames(opcode).map((name) => html("span", { class: "header" }, name)),
        opcode.payload && html("span", {}, "payload"),
        html("span", {}, "ICRC"),
      ),
    ),
  );
  const names = new Set(opcodes.flatMap(headerNames));
  byId("catalogue").hidden = false;
  byId("catalogue").replaceChildren(
    html("h3", {}, `${op.lesson.family}: opcodes and headers`),
    html(
      "table",
      { class: "opcodes" },
      html("tr", {}, ...["Code", "Packet", "After IP and UDP"].map((name) => html("th", {}, name))),
      ...rows,
    ),
    ...[...names].map((name) =>
      html("section", {}, html("h4", {}, ...headerTitle(name)), headerFigure(name)),
    ),
  );
}
