// The transport headers, field by field. Which of them a packet has comes from the opcode table.
import { data, opcodeOf } from "./data.js";
import { field, reserved } from "./fields.js";
import { formatTime, hex } from "./format.js";
import { iwarpHeaderNames, iwarpLayouts } from "./headers_iwarp.js";

/** @type {import("./fields.js").Field["show"]} */
function showAck(value, step) {
  if (step.nak === "rnr") return `${hex(value)}: RNR NAK, wait ${formatTime(step.wait ?? 0)}`;
  return `${hex(value)}: ${step.nak ? step.name : "ACK"}`;
}

/** @param {bigint} value */
function showOpcode(value) {
  return `${hex(value)}: ${data.opcodes[Number(value)].name}`;
}

const remoteAddress = field("VA", 64, "The virtual address in the responder's memory", hex);
const remoteKey = field("R_Key", 32, "Names the region or window that grants the access", hex);

/** @type {Record<string, import("./fields.js").Layout>} */
export const headerLayouts = {
  ...iwarpLayouts,
  BTH: {
    title: "Base Transport Header",
    fields: [
      field("OpCode", 8, "The service, the operation, and the place in the message", showOpcode),
      field("SE", 1, "Solicited event: wake a responder that waits for one"),
      field("M", 1, "The state of path migration"),
      field("Pad", 2, "Bytes that fill the payload up to a multiple of 4"),
      field("TVer", 4, "The version of these headers"),
      field("P_Key", 16, "The partition", hex),
      field("F", 1, "Forward congestion notice; RoCEv2 uses IP's ECN instead"),
      field("B", 1, "Backward congestion notice"),
      reserved(6),
      field("DestQP", 24, "The QP that the packet is for", hex),
      field("A", 1, "The sender asks for an acknowledgement"),
      reserved(7),
      field("PSN", 24, "The packet's sequence number"),
    ],
  },
  DETH: {
    title: "Datagram Extended Transport Header",
    fields: [
      field("Q_Key", 32, "Must equal that of the receiving QP", hex),
      reserved(8),
      field("SrcQP", 24, "The QP that sent the datagram", hex),
    ],
  },
  XRCETH: {
    title: "XRC Extended Transport Header",
    fields: [reserved(8), field("XRCSRQ", 24, "The shared receive queue that serves it", hex)],
  },
  FETH: {
    title: "Flush Extended Transport Header",
    fields: [
      reserved(26),
      field("SEL", 2, "0 flushes the range, and 1 the whole region"),
      field("PLT", 4, "1 asks for global visibility, and 2 for persistence"),
    ],
  },
  RETH: {
    title: "RDMA Extended Transport Header",
    fields: [remoteAddress, remoteKey, field("DMALen", 32, "The length of the whole message")],
  },
  AtomicETH: {
    title: "Atomic Extended Transport Header",
    fields: [
      remoteAddress,
      remoteKey,
      field("SwapAdd", 64, "What to add, or to swap in", hex),
      field("Compare", 64, "What the word must hold for a swap", hex),
    ],
  },
  AETH: {
    title: "ACK Extended Transport Header",
    fields: [
      field("Syndrome", 8, "ACK with credits, RNR NAK with a wait, or NAK with a code", showAck),
      field("MSN", 24, "How many messages the responder has finished"),
    ],
  },
  AtomicAckETH: {
    title: "Atomic ACK Extended Transport Header",
    fields: [field("Original", 64, "What the word held before", hex)],
  },
  ImmDt: {
    title: "Immediate Data",
    fields: [field("Immediate", 32, "Goes into the receive's completion", hex)],
  },
  IETH: {
    title: "Invalidate Extended Transport Header",
    fields: [field("R_Key", 32, "The key that the responder is to invalidate", hex)],
  },
};

/** @param {Opcode} opcode */
export function headerNames(opcode) {
  return ["BTH", ...opcode.headers];
}

/** @param {Step} step */
export function headerNamesOf(step) {
  return step.kind === "packet" ? headerNames(opcodeOf(step)) : iwarpHeaderNames(step);
}

/** @param {string} name */
export function headerLabel(name) {
  return headerLayouts[name].label ?? name;
}

/**
 * A packet's headers with their values. A field that the capture cut off has none.
 * @param {Step} step
 */
export function parseHeaders(step) {
  const digits = step.headers ?? "";
  const all = BigInt(`0x0${digits}`);
  let bitsLeft = digits.length * 4;
  return headerNamesOf(step).map((name) => {
    const { at, fields } = headerLayouts[name];
    if (at !== undefined) bitsLeft = digits.length * 4 - at;
    const values = fields.map(({ bits, show }) => {
      bitsLeft -= bits;
      if (bitsLeft < 0) return undefined;
      return show(BigInt.asUintN(bits, all >> BigInt(bitsLeft)), step);
    });
    return { name, values };
  });
}
