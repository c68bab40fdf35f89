// What a responder does with a request that has reached it, whichever path brought it.
import { frameAt } from "./blocks.js";
import { RESPONDER, failureOf, isNotReady, isTraced } from "./data.js";
import { formatBytes, hex } from "./format.js";

/**
 * @typedef {object} Served
 * @property {string} text A few words for the timing diagram.
 * @property {Tone} tone
 * @property {Frame[]} frames
 */

/**
 * A NAK alone tells only the kind of check that failed.
 * @type {Record<string, string>}
 */
const blockByStatus = {
  IBV_WC_REM_ACCESS_ERR: "keyTable",
  IBV_WC_REM_INV_REQ_ERR: "rx",
  IBV_WC_REM_OP_ERR: "dma",
};

/**
 * @param {Op} op
 * @param {Step} step
 * @returns {Served}
 */
export function refusal(op, step) {
  const failure = failureOf(step);
  const waits = isNotReady(step);
  const isKnown = waits || isTraced(op, RESPONDER);
  const block = isKnown ? failure.block : (blockByStatus[failure.status] ?? "rx");
  const cause = failure.cause.replace(/^the peer/, "it");
  const tone = waits ? "warn" : "fail";
  const asks = step.kind !== "piece" && (block === "keyTable" || block === "qpTable");
  const text = `The responder refuses the request: ${cause}.`;
  const caught = { side: RESPONDER, block };
  return {
    text: waits ? cause : `refuses: ${cause.replace(/^it refused /, "")}`,
    tone,
    frames: [frameAt(RESPONDER, asks ? `rx>${block}` : block, text, { tone, caught })],
  };
}

/**
 * @param {Op} op
 * @param {string} from The block that hands the request on, as "rx>", or nothing.
 */
export function keyCheck(op, from) {
  if (op.work === "SEND") {
    return frameAt(
      RESPONDER,
      "rings>dma keyTable",
      "The responder takes the oldest receive from its ring, and checks the buffer's lkey.",
    );
  }
  const key = op.rkey === undefined ? "the rkey" : `rkey ${hex(op.rkey)}`;
  const text = `The key table checks ${key}: its domain, its bounds and its rights.`;
  if (op.iwarp) return frameAt(RESPONDER, `${from}keyTable`, text);
  return frameAt(
    RESPONDER,
    `${from}keyTable ${from}qpTable`,
    `${text} The QP must allow the access too.`,
  );
}

/**
 * @param {Op} op
 * @param {number} bytes
 * @param {string} from
 * @returns {{text: string, frame?: Frame}}
 */
function memoryAccess(op, bytes, from) {
  const path = `${from}dma keyTable>dma dma>buffers`;
  const size = formatBytes(bytes);
  // On iWARP no request comes twice.
  const atomicPath = `${path} buffers>dma ${op.iwarp ? "" : "retry"}`;
  const kept = op.iwarp ? "" : " Its old value is kept, in case the request comes again.";
  switch (op.work) {
    case "READ":
      return { text: "" };
    case "FETCH ADD":
      return {
        text: "adds to the word",
        frame: frameAt(
          RESPONDER,
          atomicPath,
          `The word is read, added to and written back as one.${kept}`,
        ),
      };
    case "COMPARE SWAP":
      return {
        text: "compares and swaps",
        frame: frameAt(
          RESPONDER,
          atomicPath,
          `The word is read, and replaced if it equals the compare value.${kept}`,
        ),
      };
    case "FLUSH":
      return {
        text: "flushes the range",
        frame: frameAt(
          RESPONDER,
          path,
          "Earlier writes to the range are pushed all the way to memory.",
        ),
      };
    default: {
      if (bytes === 0) return { text: "has nothing to write" };
      const place = op.work === "SEND" ? "into the receive's buffer" : "to memory";
      return {
        text: `writes ${size}`,
        frame: frameAt(RESPONDER, path, `The DMA engine writes ${size} ${place}.`),
      };
    }
  }
}

/**
 * @param {Op} op
 * @param {Step} step
 * @param {{opens: boolean, closes: boolean}} place In its message.
 * @returns {Served}
 */
export function serve(op, step, { opens, closes }) {
  if (step.failure !== undefined) return refusal(op, step);
  const from = step.kind === "piece" ? "" : "rx>";
  const access = memoryAccess(op, step.bytes ?? 0, from);
  const words = [
    opens && (op.work === "SEND" ? "takes a receive" : "checks the rkey"),
    access.text,
  ];
  const frames = [...(opens ? [keyCheck(op, from)] : []), ...(access.frame ? [access.frame] : [])];
  if (closes && op.name === "WRITE with immediate") {
    words.push("takes a receive");
    frames.push(
      frameAt(
        RESPONDER,
        "rings>dma",
        "The immediate data needs a completion, so it uses up a receive, but not its buffer.",
      ),
    );
  }
  if (closes && op.name === "SEND with invalidate") {
    words.push("invalidates the key");
    frames.push(
      frameAt(RESPONDER, `${from}keyTable`, "The key that the request names stops working."),
    );
  }
  return { text: words.filter(Boolean).join(", "), tone: "plain", frames };
}
