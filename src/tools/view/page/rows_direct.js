// The rows for the direct path, on which two processes of one host exchange no packets.
import { REQUESTER, RESPONDER, failureOf, isNotReady } from "./data.js";
import { formatBytes } from "./format.js";
import { alsoAt, frameAt, handling } from "./frames.js";
import { keyCheck, executeRequest } from "./rows_responder.js";

/**
 * @param {Op} op
 * @param {Step} step
 * @returns {Row}
 */
export function copyRow(op, step) {
  const size = formatBytes(step.bytes ?? 0);
  const reads = op.work === "READ";
  const check = keyCheck(op, "");
  check.text += " The requester does this itself, in tables that the responder publishes.";
  /** @type {Link} */
  const link = { path: reads ? "ringBack" : "ring", label: `one copy of ${size}` };
  const source = reads ? RESPONDER : REQUESTER;
  const copy = frameAt(
    source,
    "buffers>dma keyTable>dma",
    `The requester copies ${size} from one process's memory to the other's, with no ` +
      "packets and no help from the responder.",
    { link },
  );
  return {
    shape: "arrow",
    side: source,
    time: step.time,
    label: "direct copy",
    detail: size,
    reaction: { text: `${size} arrive`, tone: "plain", inferred: false },
    frames: [check, alsoAt(copy, reads ? REQUESTER : RESPONDER, "dma>buffers keyTable>dma")],
  };
}

/**
 * @param {Op} op
 * @param {Step} step
 * @param {Boundaries} boundaries
 * @returns {Row}
 */
export function pieceRow(op, step, boundaries) {
  const size = formatBytes(step.bytes ?? 0);
  const hasPayload = ["SEND", "WRITE", "ATOMIC WRITE"].includes(op.work);
  const carries = hasPayload && !step.byReference;
  let text = "The request goes into a ring that both processes share.";
  if (carries)
    text = `The request and ${size} of payload go into a ring that both processes share.`;
  if (step.byReference)
    text += ` It says where ${size} lie, for the responder to fetch in one copy.`;
  /** @type {Link} */
  const link = { path: "ring", label: "shared ring" };
  const work = carries && !op.inline ? "fetch buffers>dma" : "fetch dma";
  const put = alsoAt(frameAt(REQUESTER, work, text, { link }), RESPONDER, "dma");

  const handled = step.arrived === undefined ? undefined : executeRequest(op, step, boundaries);
  if (step.byReference && handled?.tone === "plain") {
    const writing = handled.frames.find((frame) => frame.work[RESPONDER].includes("dma>buffers"));
    const label = `one copy of ${size}`;
    if (writing) alsoAt(writing, REQUESTER, "buffers>dma").link = { path: "ring", label };
  }
  const { text: reaction = "not taken", tone = "warn" } = handled ?? {};
  return {
    shape: "arrow",
    side: REQUESTER,
    time: step.time,
    label: `${op.work} in the ring`,
    detail: step.byReference ? `${size} by reference` : size,
    reaction: { text: reaction, tone, inferred: false },
    frames: [put, ...(handled?.frames ?? [])],
  };
}

/**
 * A row for what the ring carries back to the requester.
 * @param {number | undefined} time
 * @param {string} label
 * @param {Handling} handled
 * @param {string} responderWork
 * @returns {Row}
 */
function returnRow(time, label, { text, tone, frames }, responderWork = "dma") {
  const linkLabel = label === "consumed" ? label : "shared ring";
  alsoAt(frames[0], RESPONDER, responderWork).link = { path: "ringBack", label: linkLabel };
  const reaction = { text, tone, inferred: false };
  return { shape: "arrow", side: RESPONDER, time, label, tone, reaction, frames };
}

/** @param {Step} step */
export function answerRow(step) {
  if (step.failure !== undefined) {
    const caption = `The ring brings the refusal back: ${failureOf(step).cause}.`;
    const waits = isNotReady(step);
    const text = waits ? "must wait" : "gives up";
    const tone = waits ? "warn" : "fail";
    const handled = handling(REQUESTER, text, "dma retry", caption, { tone });
    return returnRow(step.time, waits ? "not ready" : "refusal", handled);
  }
  const size = formatBytes(step.bytes ?? 0);
  const caption = `The ring brings ${size} back, which the requester copies into its buffer.`;
  const handled = handling(REQUESTER, `writes ${size}`, "dma>buffers keyTable>dma", caption);
  return { ...returnRow(step.time, "result in the ring", handled, "buffers>dma"), detail: size };
}

/** @param {number | undefined} time */
export function consumedRow(time) {
  const text = "The ring loses nothing, so its count of consumed requests tells that it is done.";
  return returnRow(time, "consumed", handling(REQUESTER, "is done", "dma retry", text));
}
