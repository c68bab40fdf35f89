// Saves a diagram as an SVG file that needs nothing from the page.
import { byId, html, svg } from "./dom.js";

/** @param {SVGSVGElement} diagram */
function standalone(diagram) {
  const rules = byId("diagram-style").textContent ?? "";
  const theme = getComputedStyle(document.documentElement);
  // Many SVG readers lack CSS variables, so the theme's colours are substituted.
  const style = rules.replace(
    /var\((--[\w-]+)\)/g,
    (whole, name) => theme.getPropertyValue(name).trim() || whole,
  );
  const copy = /** @type {SVGSVGElement} */ (diagram.cloneNode(true));
  const { x, y, width, height } = diagram.viewBox.baseVal;
  copy.setAttribute("width", String(width));
  copy.setAttribute("height", String(height));
  for (const band of copy.querySelectorAll(".band:not(.current)")) band.remove();
  copy.prepend(
    svg("style", {}, style),
    svg("rect", { x, y, width, height, fill: theme.getPropertyValue("--surface").trim() }),
  );
  return new XMLSerializer().serializeToString(copy);
}

/**
 * @param {HTMLElement} holder
 * @param {string} name
 */
export function saveDiagram(holder, name) {
  const diagram = holder.querySelector("svg");
  if (!diagram) return;
  const href = URL.createObjectURL(new Blob([standalone(diagram)], { type: "image/svg+xml" }));
  html("a", { href, download: `${name}.svg` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60000);
}
