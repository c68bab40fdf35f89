// The rows for iWARP's FPDUs, MPA frames, FINs and RSTs.
import { REQUESTER, boundariesOf, isTraced, otherSide, packetName, sideName } from "./data.js";
import { counted, formatBytes } from "./format.js";
import { alsoAt, controlRow, frameAt, handling, markInferred, networkLink } from "./frames.js";
import { refusal, executeRequest } from "./rows_responder.js";

/** @type {Record<string, string>} */
const streamTexts = {
  "MPA request": "asks for a connection, in the first bytes that it sends over TCP",
  "MPA reply": "accepts. From here on the stream carries FPDUs",
  "MPA rejection": "rejects the connection",
  FIN: "closes its half of the TCP connection",
  RST: "resets the TCP connection",
};

/**
 * The block that detects a Terminate's error, keyed by the error's layer and type.
 * @type {Record<number, string>}
 */
const blockByCause = { 0x00: "dma", 0x01: "keyTable", 0x11: "keyTable", 0x12: "rings" };

/** @param {Step} step */
export function isTerminate(step) {
  return step.cause !== undefined;
}

/** @param {Step} step */
function isImmediate(step) {
  return packetName(step).startsWith("Immediate");
}

/**
 * Whether the request's last FPDU is this one.
 * @param {Op} op
 * @param {Step} step
 */
export function endsRequest(op, step) {
  if (step.kind !== "fpdu" || step.side !== REQUESTER || isTerminate(step)) return false;
  if (op.name === "WRITE with immediate") return isImmediate(step);
  return boundariesOf(step).closes;
}

/**
 * @param {Op} op
 * @param {Step} step
 */
function buildFpdu(op, step) {
  const { side } = step;
  const name = packetName(step);
  if (isTerminate(step)) {
    const text = `The ${sideName(side)} builds a Terminate, the last that it sends: ${step.text}.`;
    return frameAt(side, "qpTable>tx", text, { tone: "fail" });
  }
  if (op.service === "CM" || (side !== REQUESTER && !step.bytes)) {
    return frameAt(side, "qpTable>tx", `The ${sideName(side)}'s adapter builds the ${name}.`);
  }
  const size = formatBytes(step.bytes ?? 0);
  if (side !== REQUESTER) {
    const text = `The responder reads ${size} from memory, and builds a ${name}.`;
    return frameAt(side, "buffers>dma keyTable>dma dma>tx", text);
  }
  const path = "fetch>limiter limiter>tx";
  if (op.work !== "SEND" && op.work !== "WRITE") {
    const text = `The ${name} is built from the WQE alone, and is outstanding until its response.`;
    return frameAt(side, `${path} tx>retry`, text);
  }
  if (!step.bytes || op.inline)
    return frameAt(side, path, `The ${name} FPDU is built from the WQE alone.`);
  const text = `The DMA engine reads ${size} while a ${name} FPDU is built.`;
  return frameAt(side, `buffers>dma dma>tx ${path}`, text);
}

/**
 * @param {Op} op
 * @param {Step} step
 */
function refuseFpdu(op, step) {
  if (step.failure !== undefined && step.side === REQUESTER) return refusal(op, step);
  const side = otherSide(step.side);
  const { cause = 0, text } = op.steps.find(isTerminate) ?? step;
  const block = blockByCause[cause >> 8] ?? "rx";
  const work = block === "keyTable" ? "rx>keyTable" : `rx ${block}`;
  const caption = `The ${sideName(side)} refuses the ${packetName(step)}: ${text}.`;
  const caught = { side, block };
  return handling(side, `refuses: ${text}`, work, caption, { tone: "fail", caught });
}

/**
 * @param {Op} op
 * @param {Step} step
 */
function placeResponse(op, step) {
  const bytes = op.service === "CM" ? 0 : op.work === "READ" ? (step.bytes ?? 0) : 8;
  if (bytes === 0) {
    return handling(REQUESTER, "is answered", "rx>retry", "The response has nothing to write.");
  }
  const size = formatBytes(bytes);
  const text =
    op.work === "READ"
      ? `It is tagged like a Write: the key table checks its STag, and ${size} land at its offset.`
      : "It names the request, into whose buffer the DMA engine writes the old value.";
  return handling(REQUESTER, `writes ${size}`, "rx>dma keyTable>dma dma>buffers rx>retry", text);
}

/**
 * @param {Op} op
 * @param {Step} step
 */
function receiveFpdu(op, step) {
  const side = otherSide(step.side);
  if (step.discard === "badIcrc") {
    const text = "The CRC does not match. A stream cannot skip an FPDU, so the connection ends.";
    return handling(side, "bad CRC", "rx", text, { tone: "fail", caught: { side, block: "rx" } });
  }
  if (step.discard) {
    const text = "The connection has ended by then, so the FPDU is not carried out.";
    return handling(side, "does not read it", "qpTable", text, { tone: "warn" });
  }
  if (isTerminate(step)) {
    const text = "A Terminate is final: both QPs fail, and the connection is closed.";
    return handling(side, "ends the connection", "rx>qpTable", text, { tone: "fail" });
  }
  if (step.terminated) return refuseFpdu(op, step);
  if (side === REQUESTER) return placeResponse(op, step);
  if (op.service === "CM") {
    const text = 'This empty message says "ready to receive".';
    return handling(side, "may send now", "rx>qpTable", text);
  }
  // Each FPDU of a Write names its own key and address, and is checked on its own.
  const opens = op.work === "WRITE" ? Boolean(step.bytes) : boundariesOf(step).opens;
  // A failure on this step belongs to an earlier READ, whose response was in progress.
  const accepted = { ...step, failure: undefined };
  const handled = executeRequest(op, accepted, { opens, closes: endsRequest(op, step) });
  return isImmediate(step) ? { ...handled, text: "takes a receive" } : handled;
}

/**
 * @param {Step} step
 * @param {string} label
 */
function transitFrame(step, label) {
  const receiver = otherSide(step.side);
  const link = networkLink(step, label);
  const again = step.resent ? " TCP sends some of its bytes twice, which DDP never sees." : "";
  const frame = frameAt(step.side, "tx", `TCP carries the ${label}.${again}`, { link });
  if (step.discard === "noQp") return frame;
  frame.text += ` The ${sideName(receiver)} finds it by its length, and checks any CRC.`;
  return alsoAt(frame, receiver, "rx>qpTable");
}

/**
 * @param {Op} op
 * @param {Step} step
 * @returns {Row[]}
 */
export function fpduRows(op, step) {
  const { side, time } = step;
  const label = packetName(step);
  const detail = step.msn === undefined ? undefined : `MSN ${step.msn}`;
  const handled = receiveFpdu(op, step);
  const arrivalIsInferred = step.arrived === undefined;
  /** @type {Row} */
  const row = {
    shape: "arrow",
    side,
    time,
    label,
    detail,
    step,
    tone: isTerminate(step) ? "fail" : step.resent ? "warn" : "plain",
    reaction: { text: handled.text, tone: handled.tone, inferred: arrivalIsInferred },
    frames: [
      ...markInferred([buildFpdu(op, step)], !isTraced(op, side)),
      transitFrame(step, detail ? `${label}, ${detail}` : label),
      ...markInferred(handled.frames, arrivalIsInferred),
    ],
  };
  if (!step.unread) return [row];
  const gap = `${counted(step.unread, "byte")} not read`;
  const text = `${gap}: the capture lacks them, or they hold no FPDU's headers.`;
  return [{ shape: "gap", side, label: gap, frames: [frameAt(side, "", text)] }, row];
}

/**
 * @param {Op} op
 * @param {Step} step
 */
export function streamRow(op, step) {
  const label = packetName(step);
  const fails = op.status === "failed" && (label === "MPA rejection" || label === "RST");
  const privateData = step.bytes ? `, ${formatBytes(step.bytes)} of private data` : "";
  const terms = step.text ? ` Its terms: ${step.text}${privateData}.` : "";
  const text = `${label}: the ${sideName(step.side)} ${streamTexts[label]}.${terms}`;
  return controlRow(step, text, fails && (label === "RST" ? "limiter" : "program"));
}
