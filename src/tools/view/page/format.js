// Formats numbers and names.
import { data } from "./data.js";

/**
 * @param {number} value
 * @param {string[]} units Each is a thousand times the one before.
 */
function scaled(value, units) {
  let unit = 0;
  for (; Math.abs(value) >= 999.5 && unit < units.length - 1; unit++) value /= 1000;
  return `${Number(value.toPrecision(3))} ${units[unit]}`;
}

/** @param {number} nanoseconds */
export function formatTime(nanoseconds) {
  return nanoseconds === 0 ? "0" : scaled(nanoseconds, ["ns", "µs", "ms", "s"]);
}

/** @param {number} bytesPerSecond */
export function formatRate(bytesPerSecond) {
  return scaled(bytesPerSecond, ["B/s", "kB/s", "MB/s", "GB/s"]);
}

/** @param {number} count */
export function formatCount(count) {
  return count.toLocaleString("en");
}

/** @param {number} bytes */
export function formatBytes(bytes) {
  if (bytes >= 2 ** 20 && bytes % 2 ** 20 === 0) return `${bytes / 2 ** 20} MiB`;
  return bytes >= 2 ** 14 && bytes % 1024 === 0 ? `${bytes / 1024} KiB` : `${bytes} B`;
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number | bigint} value */
export function hex(value) {
  return `0x${value.toString(16)}`;
}

/**
 * @param {number} first
 * @param {number} count
 */
export function formatPsns(first, count) {
  return count > 1 ? `PSN ${first}–${(first + count - 1) % 2 ** 24}` : `PSN ${first}`;
}

/** @param {End} end */
export function partyName(end) {
  const party = data.parties[end.party];
  if (!party.traced || data.isTour) return party.name;
  return `${party.name} [${party.pid}]${party.device ? ` on ${party.device}` : ""}`;
}

/**
 * The QP or the port, to follow the party's name.
 * @param {End} end
 */
export function endSuffix({ qp, port }) {
  if (qp !== undefined) return ` · QP ${hex(qp)}`;
  return port === undefined ? "" : ` · port ${port}`;
}

/** @param {End} end */
export function endName(end) {
  return partyName(end) + endSuffix(end);
}

/**
 * @param {string} text
 * @param {number} width
 */
export function shortened(text, width) {
  return text.length > width ? `${text.slice(0, width - 1)}…` : text;
}

/**
 * @param {string} text
 * @param {number} width In characters.
 */
export function wrapped(text, width) {
  const lines = [""];
  // A number stays with its unit, and with "PSN".
  for (const word of text.split(/(?<!PSN) (?!(?:[nµm]?s|[KM]iB|B)\b)/)) {
    const line = lines[lines.length - 1];
    if (line !== "" && line.length + word.length >= width) lines.push(word);
    else lines[lines.length - 1] = line === "" ? word : `${line} ${word}`;
  }
  return lines;
}
