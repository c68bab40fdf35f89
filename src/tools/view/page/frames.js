// Builds the frames of the block diagram, and the parts of rows that all transports share.
import { REQUESTER, otherSide, packetName } from "./data.js";

/**
 * A frame in which one side works.
 * @param {Side} side
 * @param {string} work Blocks and arrows, with spaces between them.
 * @param {string} text
 * @param {Partial<Frame>} more
 * @returns {Frame}
 */
export function frameAt(side, work, text, more = {}) {
  const parts = work.split(" ").filter(Boolean);
  return { text, work: side === REQUESTER ? [parts, []] : [[], parts], ...more };
}

/**
 * Adds the other side's work to a frame.
 * @param {Frame} frame
 * @param {Side} side
 * @param {string} work
 */
export function alsoAt(frame, side, work) {
  frame.work[side].push(...work.split(" "));
  return frame;
}

/**
 * @param {Frame[]} frames
 * @param {boolean} inferred
 */
export function markInferred(frames, inferred) {
  return frames.map((frame) => ({ ...frame, inferred }));
}

/**
 * What a receiver does, as a few words for the timing diagram and as one frame.
 * @param {Side} side
 * @param {string} text
 * @param {string} work
 * @param {string} caption
 * @param {Partial<Frame>} more
 * @returns {Handling}
 */
export function handling(side, text, work, caption, more = {}) {
  return { text, tone: more.tone ?? "plain", frames: [frameAt(side, work, caption, more)] };
}

/**
 * @param {Step} step
 * @param {string} label
 * @returns {Link}
 */
export function networkLink({ side, lost }, label) {
  return { path: side === REQUESTER ? "out" : "back", label, lost };
}

/**
 * The row of a message that sets up or ends a connection.
 * @param {Step} step
 * @param {string} text
 * @param {string | false} failingBlock The sender's block to mark, if the message is a failure.
 * @returns {Row}
 */
export function controlRow(step, text, failingBlock) {
  const { side, time } = step;
  const label = packetName(step);
  const tone = failingBlock ? "fail" : "plain";
  const frame = frameAt(side, "program qpTable>tx", text, { link: networkLink(step, label), tone });
  if (failingBlock) frame.caught = { side, block: failingBlock };
  const frames = [alsoAt(frame, otherSide(side), "rx>qpTable")];
  return { shape: "arrow", side, time, label, step, tone, frames };
}
