// The direct path, on which two processes of one host exchange no packets.
import { alsoAt, frameAt } from "./blocks.js";
import { REQUESTER, RESPONDER, failureOf, isNotReady } from "./data.js";
import { formatBytes } from "./format.js";
import { keyCheck, serve } from "./rows_responder.js";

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
  /** @type {Frame["link"]} */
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
 * @param {{opens: boolean, closes: boolean}} place
 * @returns {Row}
 */
export function pieceRow(op, step, place) {
  const size = formatBytes(step.bytes ?? 0);
  const hasPayload = ["SEND", "WRITE", "ATOMIC WRITE"].includes(op.work);
  const carries = hasPayload && !step.byReference;
  let text = "The request goes into a ring that both processes share.";
  if (carries)
    text = `The request and ${size} of payload go into a ring that both processes share.`;
  if (step.byReference)
    text += ` It says where ${size} lie, for the responder to fetch in one copy.`;
  /** @type {Frame["link"]} */
  const link = { path: "ring", label: "shared ring" };
  const put = alsoAt(
    frameAt(REQUESTER, carries && !op.inline ? "fetch buffers>dma" : "fetch dma", text, { link }),
    RESPONDER,
    "dma",
  );

  const served = step.arrived === undefined ? undefined : serve(op, step, place);
  if (step.byReference && served?.tone === "plain") {
    const writing = served.frames.find(({ work }) => work[RESPONDER].includes("dma>buffers"));
    if (writing)
      alsoAt(writing, REQUESTER, "buffers>dma").link = {
        path: "ring",
        label: `one copy of ${size}`,
      };
  }
  return {
    shape: "arrow",
    side: REQUESTER,
    time: step.time,
    label: `${op.work} in the ring`,
    detail: step.byReference ? `${size} by reference` : size,
    reaction: { text: served?.text ?? "not taken", tone: served?.tone ?? "warn", inferred: false },
    frames: [put, ...(served?.frames ?? [])],
  };
}

/**
 * @param {Step} step
 * @returns {Row}
 */
export function answerRow(step) {
  /** @type {Frame["link"]} */
  const link = { path: "ringBack", label: "shared ring" };
  const common = { side: RESPONDER, time: step.time };
  if (step.failure !== undefined) {
    const tone = isNotReady(step) ? "warn" : "fail";
    const text = `The ring brings the refusal back: ${failureOf(step).cause}.`;
    return {
      ...common,
      shape: "arrow",
      label: isNotReady(step) ? "not ready" : "refusal",
      tone,
      reaction: { text: isNotReady(step) ? "must wait" : "gives up", tone, inferred: false },
      frames: [alsoAt(frameAt(REQUESTER, "dma retry", text, { link, tone }), RESPONDER, "dma")],
    };
  }
  const size = formatBytes(step.bytes ?? 0);
  const text = `The ring brings ${size} back, which the requester copies into its buffer.`;
  return {
    ...common,
    shape: "arrow",
    label: "result in the ring",
    detail: size,
    reaction: { text: `writes ${size}`, tone: "plain", inferred: false },
    frames: [
      alsoAt(
        frameAt(REQUESTER, "dma>buffers keyTable>dma", text, { link }),
        RESPONDER,
        "buffers>dma",
      ),
    ],
  };
}

/**
 * @param {number | undefined} time
 * @returns {Row}
 */
export function consumedRow(time) {
  /** @type {Frame["link"]} */
  const link = { path: "ringBack", label: "consumed" };
  const text = "The ring loses nothing, so its count of consumed requests tells that it is done.";
  return {
    shape: "arrow",
    side: RESPONDER,
    time,
    label: "consumed",
    reaction: { text: "is done", tone: "plain", inferred: false },
    frames: [alsoAt(frameAt(REQUESTER, "dma retry", text, { link }), RESPONDER, "dma")],
  };
}
