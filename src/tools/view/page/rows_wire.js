// The life of one packet: built, carried, and dealt with.
import { alsoAt, frameAt } from "./blocks.js";
import {
  REQUESTER,
  isReliable,
  isTraced,
  opcodeOf,
  otherSide,
  packetName,
  sideName,
} from "./data.js";
import { formatBytes, formatPsns, formatTime } from "./format.js";
import { serve } from "./rows_responder.js";

/** @typedef {import("./rows_responder.js").Served} Served */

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
  const remembers = step.resent ? "retry>tx" : isReliable(op) ? "tx>retry" : "";
  const path = `fetch>limiter limiter>tx ${remembers}`;
  const again = step.resent ? "The requester has gone back. " : "";
  if (op.work === "READ" && step.count && !step.inferred) {
    const text = `${again}The ${name} sets ${step.count} PSNs aside, one for each response.`;
    return frameAt(REQUESTER, path, text);
  }
  if (!step.bytes || op.inline) {
    return frameAt(REQUESTER, path, `${again}The ${name} packet is built from the WQE alone.`);
  }
  return frameAt(
    REQUESTER,
    `buffers>dma dma>tx ${path}`,
    `${again}The DMA engine reads ${formatBytes(step.bytes)} while ${name} is built.`,
  );
}

/** @param {Step} step */
function buildResponse(step) {
  const name = packetName(step);
  if (step.bytes) {
    return frameAt(
      step.side,
      "buffers>dma keyTable>dma dma>tx",
      `The responder reads ${formatBytes(step.bytes)} from memory, and builds ${name}.`,
    );
  }
  const { role } = opcodeOf(step);
  if (role === "cnp") {
    return frameAt(
      step.side,
      "limiter>tx",
      "A packet met congestion, so the responder builds a CNP.",
    );
  }
  if (role === "atomicAck") {
    return frameAt(
      step.side,
      "retry>tx qpTable>tx",
      "The responder builds an answer with the old value.",
    );
  }
  const reason = step.shared
    ? "The responder answers a later request, which covers this one too."
    : `The responder builds the ${name}.`;
  return frameAt(step.side, "qpTable>tx", reason);
}

/**
 * @param {string} text
 * @param {Tone} tone
 * @param {string} work
 * @param {string} sentence
 * @returns {Served}
 */
function atRequester(text, tone, work, sentence) {
  return { text, tone, frames: [frameAt(REQUESTER, work, sentence, { tone })] };
}

/** @param {Step} step */
function hearResponse(step) {
  const { role } = opcodeOf(step);
  if (role === "cnp") {
    return atRequester(
      "slows down",
      "warn",
      "rx>qpTable limiter",
      "The rate limiter slows this QP down.",
    );
  }
  if (step.nak === "rnr") {
    return atRequester(
      "must wait",
      "warn",
      "rx>retry",
      `The responder has no receive, and asks for a wait of ${formatTime(step.wait ?? 0)}.`,
    );
  }
  if (step.nak === "sequence") {
    return atRequester(
      `goes back to PSN ${step.psn}`,
      "warn",
      "rx>retry",
      `All before PSN ${step.psn} has arrived. The requester must send again from there.`,
    );
  }
  if (step.nak) {
    return atRequester(
      "gives up",
      "fail",
      "rx>retry",
      "This NAK is final: the request is not tried again.",
    );
  }
  const bytes = role === "atomicAck" ? 8 : step.bytes;
  if (!bytes || step.shared) {
    return atRequester(
      "acknowledged",
      "plain",
      "rx>retry",
      `The replay buffer lets go of all up to PSN ${step.psn}.`,
    );
  }
  return atRequester(
    `writes ${formatBytes(bytes)}`,
    "plain",
    "rx>dma keyTable>dma dma>buffers rx>retry",
    `The DMA engine writes ${formatBytes(bytes)} into the request's buffer, and PSN ${step.psn} ` +
      "counts as acknowledged.",
  );
}

/**
 * @param {Op} op
 * @param {Step} step
 * @returns {Served}
 */
function receivePacket(op, step) {
  const receiver = otherSide(step.side);
  if (step.discard) {
    const [text, sentence] = discards[step.discard];
    const caught = { side: receiver, block: step.discard === "noQp" ? "qpTable" : "rx" };
    return {
      text,
      tone: "warn",
      frames: [frameAt(receiver, "rx>qpTable", sentence, { tone: "warn", caught })],
    };
  }
  if (step.side !== REQUESTER) return hearResponse(step);
  const { position } = opcodeOf(step);
  return serve(op, step, {
    opens: position === "first" || position === "only",
    closes: position === "last" || position === "only",
  });
}

/**
 * @param {Step} step
 * @param {string} label
 */
function travel(step, label) {
  const receiver = otherSide(step.side);
  /** @type {Frame["link"]} */
  const link = { path: step.side === REQUESTER ? "out" : "back", label, lost: step.lost };
  if (step.lost)
    return frameAt(step.side, "tx", `${label} is lost on the way.`, { link, tone: "fail" });
  const congestion = step.congested ? " A switch has marked it as having met congestion." : "";
  const text =
    `${label} crosses the network. The ${sideName(receiver)} checks its ICRC, finds the ` +
    `QP and compares the PSN.${congestion}`;
  return alsoAt(frameAt(step.side, "tx", text, { link }), receiver, "rx>qpTable");
}

/**
 * @param {Frame[]} frames
 * @param {boolean} inferred
 */
export function markInferred(frames, inferred) {
  return frames.map((frame) => ({ ...frame, inferred }));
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
  const served = step.lost ? undefined : receivePacket(op, step);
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
    reaction: served
      ? { text: served.text, tone: served.tone, inferred: arrivalIsInferred }
      : { text: "lost", tone: "fail", inferred: lossIsInferred },
    frames: [
      ...markInferred([built], !isTraced(op, step.side)),
      ...markInferred(
        [travel(step, detail ? `${label}, ${detail}` : label)],
        Boolean(step.inferred) || lossIsInferred,
      ),
      ...markInferred(served?.frames ?? [], arrivalIsInferred),
    ],
  };
}

/**
 * @param {Op} op
 * @param {Step} step
 * @returns {Row}
 */
export function handshakeRow(op, step) {
  const label = packetName(step);
  const receiver = otherSide(step.side);
  const tone =
    op.status === "failed" && (label === "REJ" || label === "SIDR REP") ? "fail" : "plain";
  /** @type {Frame["link"]} */
  const link = { path: step.side === REQUESTER ? "out" : "back", label };
  const text =
    `${label}: the ${sideName(step.side)}'s connection manager ${handshakeTexts[label]}. ` +
    "The message is a datagram between the two QP1s.";
  const frame = alsoAt(
    frameAt(step.side, "program qpTable>tx", text, { link, tone }),
    receiver,
    "rx>qpTable",
  );
  if (tone === "fail") frame.caught = { side: step.side, block: "program" };
  return { shape: "arrow", side: step.side, time: step.time, label, step, tone, frames: [frame] };
}
