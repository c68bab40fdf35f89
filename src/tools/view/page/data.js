// The recording that the page shows, and queries on it.

/** @type {Data} */
export const data = JSON.parse(document.getElementById("data")?.textContent ?? "");

/** @type {Side} */
export const REQUESTER = 0;
/** @type {Side} */
export const RESPONDER = 1;

/** @param {Side} side */
export function otherSide(side) {
  return side === REQUESTER ? RESPONDER : REQUESTER;
}

/** @param {Side} side */
export function sideName(side) {
  return side === REQUESTER ? "requester" : "responder";
}

/**
 * @param {Op} op
 * @param {Side} side
 */
export function endOf(op, side) {
  return side === REQUESTER ? op.requester : op.responder;
}

/**
 * Whether what this side did was recorded, and so need not be inferred.
 * @param {Op} op
 * @param {Side} side
 */
export function isTraced(op, side) {
  return data.parties[endOf(op, side).party].traced;
}

/** @param {Op} op */
export function isReliable(op) {
  return op.service === "RC" || op.service === "XRC";
}

/** @param {Step} step */
export function opcodeOf(step) {
  return data.opcodes[step.code ?? 0];
}

/** @param {Step} step */
export function positionOf(step) {
  return step.kind === "packet" ? opcodeOf(step).position : step.position;
}

/**
 * @param {Step} step
 * @returns {Boundaries}
 */
export function boundariesOf(step) {
  const position = positionOf(step);
  const isOnly = position === "only";
  return { opens: isOnly || position === "first", closes: isOnly || position === "last" };
}

/** @param {Op} op */
export function packetNoun(op) {
  return op.iwarp ? "FPDU" : "packet";
}

/** @param {Step} step */
export function packetName(step) {
  return step.name ?? opcodeOf(step).name;
}

/** @param {{failure?: number}} holder */
export function failureOf(holder) {
  return data.failures[holder.failure ?? 0];
}

/**
 * Whether the failure only makes the requester wait and try again.
 * @param {Step} step
 */
export function isNotReady(step) {
  return step.failure !== undefined && failureOf(step).status === "IBV_WC_RNR_RETRY_EXC_ERR";
}

/**
 * The explanations that urnic gave for either QP while this operation failed.
 * @param {Op} op
 */
export function explanationsOf(op) {
  if (op.status !== "failed") return [];
  const margin = 1e6;
  const lastStep = op.steps[op.steps.length - 1]?.time ?? 0;
  const end = op.start + Math.max(op.duration, op.polled ?? 0, lastStep) + margin;
  return data.events.filter(
    ({ kind, time, where }) =>
      kind === "explanation" &&
      time >= op.start &&
      time <= end &&
      [op.requester, op.responder].some(
        ({ party, qp }) => party === where.party && qp === where.qp,
      ),
  );
}
