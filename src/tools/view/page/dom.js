// Builds elements. Text only ever becomes text nodes, so no name in a recording can become markup.

/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */
/** @typedef {Node | string | false | undefined} Child */

/**
 * @template {Element} Made
 * @param {Made} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined && value !== false) element.setAttribute(name, String(value));
  }
  for (const child of children) {
    if (child) element.append(child);
  }
  return element;
}

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** @param {string} id */
export function byId(id) {
  const element = document.getElementById(id);
  if (!element) throw new Error(`the page has no #${id}`);
  return element;
}

/** @param {(string | false | undefined)[]} names */
export function classes(...names) {
  return names.filter(Boolean).join(" ");
}

/**
 * Lines of SVG text, centred on `y`.
 * @param {string[]} lines
 * @param {number} x
 * @param {number} y
 * @param {string} className
 */
export function textLines(lines, x, y, className) {
  const lineHeight = 14;
  const top = y + 4 - ((lines.length - 1) * lineHeight) / 2;
  const texts = lines.flatMap((line, index) => [
    svg("text", { x, y: top + index * lineHeight }, line),
    " ",
  ]);
  return svg("g", { class: className }, ...texts);
}

/**
 * An arrowhead with its tip at (x, y). SVG's own markers cannot take their line's colour.
 * @param {number} x
 * @param {number} y
 * @param {number} degrees
 */
export function arrowhead(x, y, degrees) {
  const transform = `translate(${x} ${y}) rotate(${degrees})`;
  return svg("path", { class: "head", d: "M0 0L-8.5 4.2L-8.5 -4.2Z", transform });
}

/**
 * @param {number} x
 * @param {number} y
 */
export function cross(x, y) {
  return svg("path", { class: "cross", d: `M${x - 6} ${y - 6}l12 12m0 -12l-12 12` });
}
