// What a responder does with a request that has reached it, whichever path brought it.
import { RESPONDER, failureOf, isNotReady, isTraced } from "./data.js";
import { formatBytes, hex } from "./format.js";
import { frameAt, handling } from "./frames.js";

/**
 * A NAK shows only the kind of check that failed.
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
 */
export function refusal(op, step) {
  const failure = failureOf(step);
  const waits = isNotReady(step);
  const isKnown = waits || isTraced(op, RESPONDER);
  const block = isKnown ? failure.block : (blockByStatus[failure.status] ?? "rx");
  const cause = failure.cause.replace(/^the peer/, "it");
  const tone = waits ? "warn" : "fail";
  const looksUp = step.kind !== "piece" && (block === "keyTable" || block === "qpTable");
  const work = looksUp ? `rx>${block}` : block;
  const text = waits ? cause : `refuses: ${cause.replace(/^it refused /, "")}`;
  const caption = `The responder refuses the request: ${cause}.`;
  return handling(RESPONDER, text, work, caption, { tone, caught: { side: RESPONDER, block } });
}

/**
 * @param {Op} op
 * @param {string} from The block that passes the request on, as "rx>", or nothing.
 */
export function keyCheck(op, from) {
  if (op.work === "SEND") {
    const text =
      "The responder takes the oldest receive from its ring, and checks the buffer's lkey.";
    return frameAt(RESPONDER, "rings>dma keyTable", text);
  }
  const key = op.rkey === undefined ? "the rkey" : `rkey ${hex(op.rkey)}`;
  const text = `The key table checks ${key}: its domain, its bounds and its rights.`;
  if (op.iwarp) return frameAt(RESPONDER, `${from}keyTable`, text);
  const work = `${from}keyTable ${from}qpTable`;
  return frameAt(RESPONDER, work, `${text} The QP must allow the access too.`);
}

/**
 * @param {Op} op
 * @param {number} bytes
 * @param {string} from
 * @returns {Handling}
 */
function memoryAccess(op, bytes, from) {
  const path = `${from}dma keyTable>dma dma>buffers`;
  const size = formatBytes(bytes);
  // iWARP never repeats a request, so the responder keeps no atomic results.
  const atomicPath = `${path} buffers>dma ${op.iwarp ? "" : "retry"}`;
  const kept = op.iwarp ? "" : " Its old value is kept, in case the request comes again.";
  switch (op.work) {
    case "READ":
      return { text: "", tone: "plain", frames: [] };
    case "FETCH ADD": {
      const caption = `The word is read, added to and written back as one.${kept}`;
      return handling(RESPONDER, "adds to the word", atomicPath, caption);
    }
    case "COMPARE SWAP": {
      if (op.swapped === false) {
        const caption = `The word is read. It is not the compare value, so it is unchanged.${kept}`;
        const readPath = atomicPath.replace("dma>buffers", "");
        return handling(RESPONDER, "compares, and the word is unchanged", readPath, caption);
      }
      const [text, caption] = op.swapped
        ? ["compares and swaps", "The word equals the compare value, so it is replaced."]
        : [
            "compares, and swaps if equal",
            "The word is replaced if it equals the compare value. The recording does not tell.",
          ];
      return handling(RESPONDER, text, atomicPath, caption + kept);
    }
    case "FLUSH": {
      const caption = "Earlier writes to the range are pushed all the way to memory.";
      return handling(RESPONDER, "flushes the range", path, caption);
    }
    default: {
      if (bytes === 0) return { text: "has nothing to write", tone: "plain", frames: [] };
      const place = op.work === "SEND" ? "into the receive's buffer" : "to memory";
      return handling(RESPONDER, `writes ${size}`, path, `The DMA engine writes ${size} ${place}.`);
    }
  }
}

/**
 * @param {Op} op
 * @param {Step} step
 * @param {Boundaries} boundaries
 * @returns {Handling}
 */
export function executeRequest(op, step, { opens, closes }) {
  if (step.failure !== undefined) return refusal(op, step);
  const from = step.kind === "piece" ? "" : "rx>";
  const access = memoryAccess(op, step.bytes ?? 0, from);
  const check = op.work === "SEND" ? "takes a receive" : "checks the rkey";
  const words = [opens && check, access.text];
  const frames = [...(opens ? [keyCheck(op, from)] : []), ...access.frames];
  if (closes && op.name === "WRITE with immediate") {
    words.push("takes a receive");
    const caption =
      "The immediate data needs a completion, so it uses up a receive, but not its buffer.";
    frames.push(frameAt(RESPONDER, "rings>dma", caption));
  }
  if (closes && op.name === "SEND with invalidate") {
    words.push("invalidates the key");
    frames.push(
      frameAt(RESPONDER, `${from}keyTable`, "The key that the request names stops working."),
    );
  }
  return { text: words.filter(Boolean).join(", "), tone: "plain", frames };
}
