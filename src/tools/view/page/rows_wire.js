// The rows for RoCE packets and CM messages.
import {
  REQUESTER,
  boundariesOf,
  isReliable,
  isTraced,
  opcodeOf,
  otherSide,
  packetName,
  sideName,
} from "./data.js";
import { formatBytes, formatPsns, formatTime } from "./format.js";
import { alsoAt, controlRow, frameAt, handling, markInferred, networkLink } from "./frames.js";
import { executeRequest } from "./rows_responder.js";

const discards = {
  duplicate: [
    "duplicate: answers again",
    "Its PSN was seen before. It is answered again, but nothing is written twice.",
  ],
  outOfSequence: [
    "out of sequence: drops it",
    "An earlier PSN is still missing, so the packet is dropped.",
  ],
  badIcrc: ["bad ICRC: drops it", "The ICRC does not match, so the packet is dropped in silence."],
  noQp: [
    "no QP takes it",
    "The QP is not ready, or not meant for this packet, which is dropped in silence.",
  ],
  afterFailure: [
    "the QP has failed: drops it",
    "An earlier request has put the responder's QP into its error state, so the packet is dropped.",
  ],
  stale: ["already known: ignores it", "It answers something that is settled, and is ignored."],
};

/** @type {Record<string, string>} */
const handshakeTexts = {
  REQ: "asks for a connection, and names its QP and first PSN",
  REP: "accepts, and names its own QP and first PSN",
  RTU: "confirms that the connection is ready to use",
  MRA: "asks for more time",
  REJ: "rejects the connection",
  DREQ: "asks to end the connection",
  DREP: "confirms the end",
  "SIDR REQ": "asks which datagram QP serves a port",
  "SIDR REP": "answers with a QP number and a Q_Key, or refuses",
};

/**
 * @param {Op} op
 * @param {Step} step
 */
function buildRequest(op, step) {
  const name = packetName(step);
  const retryWork = step.resent ? "retry>tx" : isReliable(op) ? "tx>retry" : "";
  const path = `fetch>limiter limiter>tx ${retryWork}`;
  const again = step.resent ? "The requester has gone back. " : "";
  if (op.work === "READ" && step.count && !step.inferred) {
    const text = `${again}The ${name} sets ${step.count} PSNs aside, one for each response.`;
    return frameAt(REQUESTER, path, text);
  }
  if (step.inferred && !step.bytes) {
    return frameAt(REQUESTER, path, `${again}The PSNs show that the requester sent more here.`);
  }
  if (!step.bytes || op.inline) {
    return frameAt(REQUESTER, path, `${again}The ${name} packet is built from the WQE alone.`);
  }
  const text = `${again}The DMA engine reads ${formatBytes(step.bytes)} while ${name} is built.`;
  return frameAt(REQUESTER, `buffers>dma dma>tx ${path}`, text);
}

/** @param {Step} step */
function buildResponse(step) {
  const name = packetName(step);
  if (step.bytes) {
    const text = `The responder reads ${formatBytes(step.bytes)} from memory, and builds ${name}.`;
    return frameAt(step.side, "buffers>dma keyTable>dma dma>tx", text);
  }
  const { role } = opcodeOf(step);
  if (role === "cnp") {
    const text = "A packet met congestion, so the responder builds a CNP.";
    return frameAt(step.side, "limiter>tx", text);
  }
  if (role === "atomicAck") {
    const text = "The responder builds an answer with the old value.";
    return frameAt(step.side, "retry>tx qpTable>tx", text);
  }
  const text = step.shared
    ? "The responder answers a later request, which covers this one too."
    : `The responder builds the ${name}.`;
  return frameAt(step.side, "qpTable>tx", text);
}

/** @param {Step} step */
function receiveNak({ nak, psn, wait = 0 }) {
  if (nak === "rnr") {
    const caption = `The responder has no receive, and asks for a wait of ${formatTime(wait)}.`;
    return handling(REQUESTER, "must wait", "rx>retry", caption, { tone: "warn" });
  }
  if (nak === "sequence") {
    const caption = `All before PSN ${psn} has arrived. The requester must send again from there.`;
    return handling(REQUESTER, `goes back to PSN ${psn}`, "rx>retry", caption, { tone: "warn" });
  }
  const caption = "This NAK is final: the request is not tried again.";
  return handling(REQUESTER, "gives up", "rx>retry", caption, { tone: "fail" });
}

/** @param {Step} step */
function receiveResponse(step) {
  const { role } = opcodeOf(step);
  if (role === "cnp") {
    const caption = "The rate limiter slows this QP down.";
    return handling(REQUESTER, "slows down", "rx>qpTable limiter", caption, { tone: "warn" });
  }
  if (step.nak) return receiveNak(step);
  if (role === "response" && step.inferred && !step.bytes) {
    const caption = "The DMA engine writes its payload, whose size the capture does not show.";
    return handling(REQUESTER, "writes its payload", "rx>dma keyTable>dma dma>buffers", caption);
  }
  const bytes = role === "atomicAck" ? 8 : step.bytes;
  if (!bytes || step.shared) {
    const caption = `The replay buffer lets go of all up to PSN ${step.psn}.`;
    return handling(REQUESTER, "acknowledged", "rx>retry", caption);
  }
  const size = formatBytes(bytes);
  const caption =
    `The DMA engine writes ${size} into the request's buffer, and PSN ${step.psn} ` +
    "counts as acknowledged.";
  return handling(REQUESTER, `writes ${size}`, "rx>dma keyTable>dma dma>buffers rx>retry", caption);
}

/**
 * @param {Op} op
 * @param {Step} step
 */
function receivePacket(op, step) {
  const receiver = otherSide(step.side);
  if (step.discard) {
    const cause = step.afterFailure ? "afterFailure" : step.discard;
    const [text, caption] = discards[cause];
    const block = cause === "noQp" || cause === "afterFailure" ? "qpTable" : "rx";
    const caught = { side: receiver, block };
    return handling(receiver, text, "rx>qpTable", caption, { tone: "warn", caught });
  }
  if (step.unconfirmed) {
    const caption = "Nothing in the recording shows whether it arrived, or what became of it.";
    return handling(receiver, "not known to arrive", "", caption, { tone: "warn" });
  }
  if (step.side !== REQUESTER) return receiveResponse(step);
  if (step.inferred && step.cut) {
    const caption = "It was acknowledged, but the capture does not show what it asked for.";
    return handling(receiver, "accepts it", "rx>qpTable", caption);
  }
  if (step.inferred && !step.bytes && (op.work === "SEND" || op.work === "WRITE")) {
    const caption = "The DMA engine writes its payload, whose size the capture does not show.";
    return handling(receiver, "writes its payload", "rx>dma keyTable>dma dma>buffers", caption);
  }
  return executeRequest(op, step, boundariesOf(step));
}

/**
 * @param {Step} step
 * @param {string} label
 */
function transitFrame(step, label) {
  const receiver = otherSide(step.side);
  const link = networkLink(step, label);
  if (step.lost)
    return frameAt(step.side, "tx", `${label} is lost on the way.`, { link, tone: "fail" });
  if (step.unconfirmed) return frameAt(step.side, "tx", `${label} is sent.`, { link });
  const alteration = step.altered ? " Its ICRC is wrong only in the capture." : "";
  const congestion = step.congested ? " A switch has marked it as having met congestion." : "";
  const text =
    `${label} crosses the network. The ${sideName(receiver)} checks its ICRC, finds the ` +
    `QP and compares the PSN.${congestion}${alteration}`;
  return alsoAt(frameAt(step.side, "tx", text, { link }), receiver, "rx>qpTable");
}

/**
 * @param {Op} op
 * @param {Step} step
 * @returns {Row}
 */
export function packetRow(op, step) {
  const receiver = otherSide(step.side);
  const label = packetName(step);
  const count = step.inferred ? (step.count ?? 1) : 1;
  const detail = step.psn === undefined ? undefined : formatPsns(step.psn, count);
  const built = step.side === REQUESTER ? buildRequest(op, step) : buildResponse(step);
  const transit = transitFrame(step, detail ? `${label}, ${detail}` : label);
  const handled = step.lost ? undefined : receivePacket(op, step);
  const lossIsInferred = Boolean(step.lost) && !isTraced(op, receiver) && !isTraced(op, step.side);
  const arrivalIsInferred = (step.arrived === undefined && !step.shared) || !isTraced(op, receiver);
  return {
    shape: "arrow",
    side: step.side,
    time: step.time,
    label,
    detail,
    step,
    inferred: step.inferred,
    tone: step.lost || step.nak === "fatal" ? "fail" : step.nak || step.resent ? "warn" : "plain",
    reaction: handled
      ? { text: handled.text, tone: handled.tone, inferred: arrivalIsInferred }
      : { text: "lost", tone: "fail", inferred: lossIsInferred },
    frames: [
      ...markInferred([built], !isTraced(op, step.side)),
      ...markInferred([transit], Boolean(step.inferred) || lossIsInferred),
      ...markInferred(handled?.frames ?? [], arrivalIsInferred),
    ],
  };
}

/**
 * @param {Op} op
 * @param {Step} step
 */
export function handshakeRow(op, step) {
  const label = packetName(step);
  const fails = op.status === "failed" && (label === "REJ" || label === "SIDR REP");
  const reason = step.fields?.find(([name]) => name === "Reason" || name === "Status");
  const text =
    `${label}: the ${sideName(step.side)}'s connection manager ${handshakeTexts[label]}. ` +
    (reason ? `${reason.join(" ")}.` : "The message is a datagram between the two QP1s.");
  return controlRow(step, text, fails && "program");
}
