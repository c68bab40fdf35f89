// The types and helpers for header layouts.

/**
 * @typedef {object} Field
 * @property {string} name Empty if it is reserved.
 * @property {number} bits
 * @property {string} meaning
 * @property {(value: bigint, step: Step) => string} show
 */

/**
 * @typedef {object} Layout
 * @property {string} title
 * @property {Field[]} fields
 * @property {string} [label] The name to show, if it is not the layout's key.
 * @property {number} [at] Its first bit, if it does not simply follow the header before it.
 */

/**
 * @param {string} name
 * @param {number} bits
 * @param {string} meaning
 * @param {Field["show"]} show
 * @returns {Field}
 */
export function field(name, bits, meaning, show = (value) => String(value)) {
  return { name, bits, meaning, show };
}

/** @param {number} bits */
export function reserved(bits) {
  return field("", bits, "");
}
