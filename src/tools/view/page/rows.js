// Turns an operation into the rows of its timing diagram, each with its block diagram frames.
import {
  REQUESTER,
  RESPONDER,
  boundariesOf,
  failureOf,
  isReliable,
  isTraced,
  opcodeOf,
  positionOf,
  sideName,
} from "./data.js";
import { counted, formatBytes, formatPsns, formatTime } from "./format.js";
import { frameAt } from "./frames.js";
import { answerRow, consumedRow, copyRow, pieceRow } from "./rows_direct.js";
import { endsRequest, fpduRows, isTerminate, streamRow } from "./rows_stream.js";
import { handshakeRow, packetRow } from "./rows_wire.js";

const SHORTEST_FOLD = 4;

/**
 * A row for something that one side does alone, with one frame.
 * @param {Side} side
 * @param {number | undefined} time Without a time, the row is inferred.
 * @param {string} label
 * @param {string} work
 * @param {string} text
 * @param {Tone} tone
 * @returns {Row}
 */
function noteRow(side, time, label, work, text, tone = "plain") {
  const inferred = time === undefined;
  const frames = [frameAt(side, work, text, { tone, inferred })];
  return { shape: "note", side, time, label, tone, inferred, frames };
}

/** @param {Op} op */
function postRow(op) {
  const time = isTraced(op, REQUESTER) ? 0 : undefined;
  const text = `The program writes a WQE for the ${op.name} into the send queue.`;
  const row = noteRow(REQUESTER, time, `posts ${op.name}`, "program>rings", text);
  const doorbell = "It rings the doorbell: one store to a register of the adapter.";
  row.frames.push(frameAt(REQUESTER, "program>fetch", doorbell, { inferred: row.inferred }));
  return row;
}

/** @param {Op} op */
function fetchRow(op) {
  const hasKeys = !op.inline && op.work !== "FLUSH";
  const label = hasKeys ? "fetches the WQE, checks the lkey" : "fetches the WQE";
  const work = `rings>fetch qpTable ${hasKeys ? "fetch>keyTable" : ""}`;
  const keys = hasKeys ? ", and checks the lkey of each buffer" : "";
  const text = `The adapter reads the WQE and the QP's context${keys}.`;
  return noteRow(REQUESTER, op.fetched, label, work, text);
}

/** @param {Op} op */
function openingRows(op) {
  const traced = isTraced(op, REQUESTER);
  if (!traced && op.partial) return [];
  return traced && op.fetched === undefined ? [postRow(op)] : [postRow(op), fetchRow(op)];
}

/**
 * @param {Op} op
 * @returns {Row[]}
 */
function ownFailureRows(op) {
  const wasRefused = op.steps.some(
    (step) =>
      step.nak === "fatal" ||
      isTerminate(step) ||
      (step.kind === "answer" && step.failure === op.failure),
  );
  if (op.status !== "failed" || wasRefused) return [];
  const { cause, block } = failureOf(op);
  const text = `The request fails: ${cause}.`;
  const row = noteRow(REQUESTER, op.completed, cause, block, text, "fail");
  row.frames[0].caught = { side: REQUESTER, block };
  return [row];
}

/**
 * iWARP does not acknowledge a SEND or a WRITE, so it may succeed locally and be refused later.
 * @param {Op} op
 */
function completesOnceSent(op) {
  if (op.work !== "SEND" && op.work !== "WRITE") return false;
  const completedWell = isTraced(op, REQUESTER) ? op.completed !== undefined && !op.failure : true;
  return completedWell && op.steps.some((step) => endsRequest(op, step));
}

/** @param {Op} op */
function completionReason(op) {
  if (completesOnceSent(op))
    return "Nothing answers it on iWARP, so the request is done once TCP has taken its bytes.";
  return isReliable(op) || op.iwarp
    ? "The request is done."
    : "Nothing is acknowledged on this service, so the request is done once it has left.";
}

/** @param {Op} op */
function completionRow(op) {
  const traced = isTraced(op, REQUESTER);
  const outcome = completesOnceSent(op) ? "ok" : op.status;
  const wasAnswered =
    !completesOnceSent(op) && op.steps.some((step) => positionOf(step) && step.side === RESPONDER);
  const path = `${wasAnswered && op.status !== "flushed" ? "rx>cqe" : ""} cqe>cq`;
  if (outcome === "flushed") {
    const text = "The QP is in its error state, so the request ends with IBV_WC_WR_FLUSH_ERR.";
    return noteRow(REQUESTER, op.completed, "flushed", `qpTable ${path}`, text, "warn");
  }
  if (outcome === "failed") {
    // A Terminate does not show which completion status the requester's adapter reports.
    const status = op.failure ? failureOf(op).status : "of an error";
    const label = op.failure ? `CQE: ${status.replace("IBV_WC_", "")}` : "CQE: an error";
    const text = `The adapter writes a completion with the status ${status}.`;
    return noteRow(REQUESTER, op.completed, label, path, text, "fail");
  }
  if (traced && !op.signalled) {
    const text = "The request is done. It was not signalled, so no completion is written.";
    return noteRow(REQUESTER, op.completed, "done; unsignalled, so no CQE", "cqe", text);
  }
  const condition = traced ? "" : ", if one was asked for";
  const text = `${completionReason(op)} The adapter writes a completion${condition}.`;
  return noteRow(REQUESTER, op.completed, "writes a CQE", path, text);
}

/** @param {Op} op */
function closingRows(op) {
  if (op.status === "unfinished") return [];
  const rows = ownFailureRows(op);
  const last = op.steps
    .filter(({ kind }) => kind === "piece" || kind === "answer" || kind === "copy")
    .pop();
  if (op.status === "ok" && last?.kind === "piece") rows.push(consumedRow(op.completed));
  if (op.status === "ok" && (op.work === "BIND" || op.work === "INVALIDATE")) {
    const work = "rings>fetch fetch>keyTable";
    const text = "The adapter changes its key table. Nothing is sent.";
    rows.push(noteRow(REQUESTER, op.completed, "changes the key table", work, text));
  }
  rows.push(completionRow(op));
  if (op.polled !== undefined) {
    const text = `The program polls the completion, and finds wr_id ${op.wrId}.`;
    rows.push(noteRow(REQUESTER, op.polled, "polls the CQE", "cq>program", text));
  }
  return rows;
}

/**
 * @param {Step} step
 * @returns {Row}
 */
function timerRow(step) {
  const wait = step.wait ? formatTime(step.wait) : "";
  /** @type {Record<string, string[]>} */
  const texts = {
    rnrWait: [
      `waits ${wait}`,
      `The requester waits ${wait}, to give the responder time to post a receive.`,
    ],
    timeout: [
      wait ? `timeout after ${wait}` : "timeout",
      "No answer has come in time, so the requester goes back.",
    ],
    probe: [
      "probe timer",
      "The path has lost packets, so the requester tries again before its timeout.",
    ],
    silence: [
      `no answer; waits ${wait}`,
      "No QP there takes the request. The requester waits as for a timeout.",
    ],
  };
  const [label, text] = texts[step.name ?? "timeout"];
  const { side, time, inferred } = step;
  const frames = [frameAt(side, "retry", text, { tone: "warn", inferred })];
  return { shape: "wait", side, time, label, tone: "warn", inferred, frames };
}

/**
 * @param {Op} op
 * @param {number | undefined} time
 * @param {Step} [step]
 */
function receiveRow(op, time, step) {
  const path = `${op.packets > 0 ? "rx>cqe" : ""} cqe>cq`;
  if (step?.failure === undefined) {
    const text = "The message is whole, so the responder's adapter completes the receive.";
    return noteRow(RESPONDER, time, "writes a CQE", path, text);
  }
  const status = failureOf(step).receiverStatus;
  const text = `The receive ends with the status ${status}.`;
  return noteRow(RESPONDER, time, `CQE: ${status.replace("IBV_WC_", "")}`, path, text, "fail");
}

/**
 * @param {Op} op
 * @param {Step} step
 * @returns {Row}
 */
function eventRow(op, step) {
  const { side, time } = step;
  switch (step.kind) {
    case "timer":
      return timerRow(step);
    case "receivePosted": {
      const text = "The responder's program posts a receive: a WQE that names a buffer.";
      return noteRow(side, time, "posts a receive", "program>rings", text);
    }
    case "receiveCompleted":
      return receiveRow(op, time, step);
    case "receivePolled": {
      const text = `The responder's program polls the completion, and finds wr_id ${step.wrId}.`;
      return noteRow(side, time, "polls the CQE", "cq>program", text);
    }
    case "state": {
      const qp = `The ${sideName(side)}'s QP`;
      const text = `${qp} enters the state ${step.name}, and flushes what is queued.`;
      return noteRow(side, time, `QP enters ${step.name}`, "qpTable", text, "fail");
    }
    case "pause": {
      const text = `Nothing is sent for ${step.text}.`;
      const frames = [frameAt(side, "limiter", text, { tone: "warn", inferred: true })];
      const label = "is paused";
      return { shape: "wait", side, time, label, tone: "warn", inferred: true, frames };
    }
    case "fault": {
      const text = `This was done on purpose: --faults injected "${step.name}".`;
      return noteRow(side, time, `injected fault: ${step.name}`, "tx", text, "warn");
    }
    default: {
      const label = `${counted(step.count ?? 0, "step")} left out`;
      const text = `${label} to keep the page small. "urnic view --ops ${op.number}" draws more.`;
      return { shape: "gap", side, time, label, frames: [frameAt(side, "", text)] };
    }
  }
}

/**
 * Whether an untraced responder must have completed a receive for this packet.
 * @param {Op} op
 * @param {Step} step
 */
function impliesReceive(op, step) {
  const { closes } = boundariesOf(step);
  return (
    !isTraced(op, RESPONDER) &&
    (op.work === "SEND" || op.name === "WRITE with immediate") &&
    (op.iwarp ? endsRequest(op, step) : opcodeOf(step).role === "request" && closes) &&
    !step.terminated &&
    !step.lost &&
    !step.unconfirmed &&
    !(step.inferred && step.cut) &&
    !step.discard &&
    step.failure === undefined
  );
}

/** @param {Op} op */
function stepRows(op) {
  let offset = 0;
  return op.steps.flatMap((step) => {
    if (step.kind === "packet" || step.kind === "fpdu") {
      const rows = step.kind === "fpdu" ? fpduRows(op, step) : [packetRow(op, step)];
      return impliesReceive(op, step) ? [...rows, receiveRow(op, undefined)] : rows;
    }
    if (step.kind === "copy") return [copyRow(op, step)];
    if (step.kind === "answer") return [answerRow(step)];
    if (step.kind === "timer") offset = 0;
    if (step.kind !== "piece") return [eventRow(op, step)];
    const opens = offset === 0;
    offset += step.bytes ?? 0;
    const closes = offset >= op.bytes || op.work === "FLUSH";
    if (closes) offset = 0;
    return [pieceRow(op, step, { opens, closes })];
  });
}

/**
 * Rows with equal keys fold together. A row that never folds has no key.
 * @param {Row} row
 */
function foldKey(row) {
  const { step } = row;
  if (!step || step.lost || step.inferred || positionOf(step) !== "middle") return undefined;
  return `${step.code} ${row.tone} ${row.reaction?.text} ${step.congested} ${step.altered}`;
}

/**
 * What becomes of each packet of a run. That is the last frame of its row, unless all goes well.
 * @param {Row} row
 * @returns {[string, Partial<Frame>]}
 */
function fateOfRun({ step, reaction, frames }) {
  const { text, tone, caught } = frames[frames.length - 1];
  if (reaction && reaction.tone !== "plain") return [`For each: ${text}`, { tone, caught }];
  if (step?.resent && step.kind === "packet")
    return ["They are sent again, and this time they are taken.", { tone: "warn" }];
  if (step?.congested) return ["A switch has marked each as congested.", { tone: "warn" }];
  return ["Both adapters work at once, like a pipeline.", {}];
}

/**
 * @param {Row[]} run
 * @returns {Row}
 */
function foldRow(run) {
  const [first] = run;
  const label = `${run.length} × ${first.label}`;
  const detail =
    first.step?.psn === undefined ? first.detail : formatPsns(first.step.psn, run.length);
  const bytes = formatBytes(run.reduce((sum, { step }) => sum + (step?.bytes ?? 0), 0));
  const both = detail ? `${label}, ${detail}` : label;
  const [fate, marks] = fateOfRun(first);
  const together = first.frames.reduce(
    (sum, frame) => ({
      ...sum,
      work: /** @type {Frame["work"]} */ (
        sum.work.map((parts, side) => [...parts, ...frame.work[side]])
      ),
      link: frame.link ? { ...frame.link, label: both } : sum.link,
      inferred: sum.inferred || frame.inferred,
    }),
    frameAt(REQUESTER, "", `${label} follow each other with ${bytes}. ${fate}`, marks),
  );
  const reaction = first.reaction && { ...first.reaction, text: `${first.reaction.text}, each` };
  return { ...first, label, detail, reaction, folded: run, frames: [together] };
}

/** @param {Row[]} rows */
function foldMiddles(rows) {
  /** @type {Row[][]} */
  const runs = [];
  rows.forEach((row, index) => {
    const before = rows[index - 1];
    const follows =
      before &&
      foldKey(row) &&
      foldKey(row) === foldKey(before) &&
      (row.step?.kind === "fpdu" || row.step?.psn === ((before.step?.psn ?? 0) + 1) % 2 ** 24);
    if (follows) runs[runs.length - 1].push(row);
    else runs.push([row]);
  });
  return runs.flatMap((run) => (run.length >= SHORTEST_FOLD ? [foldRow(run)] : run));
}

/**
 * @param {Op} op
 * @param {Step} step
 */
function connectionRows(op, step) {
  if (step.kind === "fpdu") return fpduRows(op, step);
  if (step.kind === "stream") return [streamRow(op, step)];
  return [step.kind === "packet" ? handshakeRow(op, step) : eventRow(op, step)];
}

/** @param {Op} op */
export function rowsOf(op) {
  if (op.service === "CM") return op.steps.flatMap((step) => connectionRows(op, step));
  const rows = stepRows(op);
  rows.splice(rows.filter(({ time }) => (time ?? 0) < 0).length, 0, ...openingRows(op));
  // The responder may go on after the requester has finished.
  for (const row of closingRows(op)) {
    let place = rows.length;
    while (place > 0 && (rows[place - 1].time ?? 0) > (row.time ?? Infinity)) place--;
    if (row.time === undefined && completesOnceSent(op))
      place = rows.findIndex(({ step }) => step && endsRequest(op, step)) + 1;
    rows.splice(place, 0, row);
  }
  return foldMiddles(rows);
}
