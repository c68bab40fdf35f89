// Turns an operation into the rows of its timing diagram, each with its block diagram frames.
import { frameAt } from "./blocks.js";
import {
  REQUESTER,
  RESPONDER,
  failureOf,
  isReliable,
  isTraced,
  opcodeOf,
  positionOf,
  sideName,
} from "./data.js";
import { counted, formatBytes, formatPsns, formatTime } from "./format.js";
import { answerRow, consumedRow, copyRow, pieceRow } from "./rows_direct.js";
import { endsRequest, fpduRows, isTerminate, streamRow } from "./rows_stream.js";
import { handshakeRow, markInferred, packetRow } from "./rows_wire.js";

const SHORTEST_FOLD = 4;

/**
 * @param {Side} side
 * @param {number | undefined} time Without one, the row is inferred.
 * @param {string} label
 * @param {Frame[]} frames
 * @param {Tone} tone
 * @returns {Row}
 */
function noteRow(side, time, label, frames, tone = "plain") {
  const inferred = time === undefined;
  return {
    shape: "note",
    side,
    time,
    label,
    tone,
    inferred,
    frames: markInferred(frames, inferred),
  };
}

/** @param {Op} op */
function openingRows(op) {
  const traced = isTraced(op, REQUESTER);
  if (!traced && op.partial) return [];
  const rows = [
    noteRow(REQUESTER, traced ? 0 : undefined, `posts ${op.name}`, [
      frameAt(
        REQUESTER,
        "program>rings",
        `The program writes a WQE for the ${op.name} into the send queue.`,
      ),
      frameAt(
        REQUESTER,
        "program>fetch",
        "It rings the doorbell: one store to a register of the adapter.",
      ),
    ]),
  ];
  if (traced && op.fetched === undefined) return rows;
  const hasKeys = !op.inline && op.work !== "FLUSH";
  rows.push(
    noteRow(
      REQUESTER,
      op.fetched,
      hasKeys ? "fetches the WQE, checks the lkey" : "fetches the WQE",
      [
        frameAt(
          REQUESTER,
          `rings>fetch qpTable ${hasKeys ? "fetch>keyTable" : ""}`,
          "The adapter reads the WQE and the QP's context" +
            (hasKeys ? ", and checks the lkey of each buffer." : "."),
        ),
      ],
    ),
  );
  return rows;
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
  const frame = frameAt(REQUESTER, block, `The request fails: ${cause}.`, {
    tone: "fail",
    caught: { side: REQUESTER, block },
  });
  return [noteRow(REQUESTER, op.completed, cause, [frame], "fail")];
}

/**
 * On iWARP nothing answers a SEND or a WRITE, so it may complete well and be refused later.
 * @param {Op} op
 */
function completesOnceSent(op) {
  if (op.work !== "SEND" && op.work !== "WRITE") return false;
  const completedWell = isTraced(op, REQUESTER) ? op.completed !== undefined && !op.failure : true;
  return completedWell && op.steps.some((step) => endsRequest(op, step));
}

/** @param {Op} op */
function whyItIsDone(op) {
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
    return noteRow(
      REQUESTER,
      op.completed,
      "flushed",
      [
        frameAt(
          REQUESTER,
          `qpTable ${path}`,
          "The QP is in its error state, so the request ends with IBV_WC_WR_FLUSH_ERR.",
          { tone: "warn" },
        ),
      ],
      "warn",
    );
  }
  if (outcome === "failed") {
    // A Terminate does not tell which status the requester's adapter makes of it.
    const status = op.failure ? failureOf(op).status : "of an error";
    return noteRow(
      REQUESTER,
      op.completed,
      op.failure ? `CQE: ${status.replace("IBV_WC_", "")}` : "CQE: an error",
      [
        frameAt(REQUESTER, path, `The adapter writes a completion with the status ${status}.`, {
          tone: "fail",
        }),
      ],
      "fail",
    );
  }
  if (traced && !op.signalled) {
    return noteRow(REQUESTER, op.completed, "done; unsignalled, so no CQE", [
      frameAt(
        REQUESTER,
        "cqe",
        "The request is done. It was not signalled, so no completion is written.",
      ),
    ]);
  }
  return noteRow(REQUESTER, op.completed, "writes a CQE", [
    frameAt(
      REQUESTER,
      path,
      `${whyItIsDone(op)} The adapter writes a completion` +
        (traced ? "." : ", if one was asked for."),
    ),
  ]);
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
    rows.push(
      noteRow(REQUESTER, op.completed, "changes the key table", [
        frameAt(
          REQUESTER,
          "rings>fetch fetch>keyTable",
          "The adapter changes its key table. Nothing is sent.",
        ),
      ]),
    );
  }
  rows.push(completionRow(op));
  if (op.polled !== undefined) {
    rows.push(
      noteRow(REQUESTER, op.polled, "polls the CQE", [
        frameAt(
          REQUESTER,
          "cq>program",
          `The program polls the completion, and finds wr_id ${op.wrId}.`,
        ),
      ]),
    );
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
  return {
    shape: "wait",
    side,
    time,
    label,
    tone: "warn",
    inferred,
    frames: [frameAt(side, "retry", text, { tone: "warn", inferred })],
  };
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
    return noteRow(RESPONDER, time, "writes a CQE", [frameAt(RESPONDER, path, text)]);
  }
  const status = failureOf(step).receiverStatus;
  const frame = frameAt(RESPONDER, path, `The receive ends with the status ${status}.`, {
    tone: "fail",
  });
  return noteRow(RESPONDER, time, `CQE: ${status.replace("IBV_WC_", "")}`, [frame], "fail");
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
    case "receivePosted":
      return noteRow(side, time, "posts a receive", [
        frameAt(
          side,
          "program>rings",
          "The responder's program posts a receive: a WQE that names a buffer.",
        ),
      ]);
    case "receiveCompleted":
      return receiveRow(op, time, step);
    case "receivePolled":
      return noteRow(side, time, "polls the CQE", [
        frameAt(
          side,
          "cq>program",
          `The responder's program polls the completion, and finds wr_id ${step.wrId}.`,
        ),
      ]);
    case "state":
      return noteRow(
        side,
        time,
        `QP enters ${step.name}`,
        [
          frameAt(
            side,
            "qpTable",
            `The ${sideName(side)}'s QP enters the state ${step.name}, and flushes what is queued.`,
            { tone: "fail" },
          ),
        ],
        "fail",
      );
    case "fault":
      return noteRow(
        side,
        time,
        `injected fault: ${step.name}`,
        [
          frameAt(side, "tx", `This was done on purpose: --faults injected "${step.name}".`, {
            tone: "warn",
          }),
        ],
        "warn",
      );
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
  const position = positionOf(step);
  const closes = position === "last" || position === "only";
  return (
    !isTraced(op, RESPONDER) &&
    (op.work === "SEND" || op.name === "WRITE with immediate") &&
    (op.iwarp ? endsRequest(op, step) : opcodeOf(step).role === "request" && closes) &&
    !step.terminated &&
    !step.lost &&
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
 * What rows must have in common to fold together, or nothing for a row that never folds.
 * @param {Row} row
 */
function foldKey(row) {
  const { step } = row;
  if (!step || step.lost || step.inferred || positionOf(step) !== "middle") return undefined;
  return `${step.code} ${row.tone} ${row.reaction?.text}`;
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
  const together = first.frames.reduce(
    (sum, frame) => ({
      ...sum,
      work: /** @type {Frame["work"]} */ (
        sum.work.map((parts, side) => [...parts, ...frame.work[side]])
      ),
      link: frame.link ? { ...frame.link, label: both } : sum.link,
      inferred: sum.inferred || frame.inferred,
    }),
    frameAt(
      REQUESTER,
      "",
      `${label} follow each other with ${bytes}. Both adapters work at once, like a pipeline.`,
      { tone: first.reaction?.tone },
    ),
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
export function narrate(op) {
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
