// iWARP's headers, field by field: MPA (RFC 5044, 6581), DDP (5041) and RDMAP (5040, 7306).
import { field, reserved } from "./fields.js";
import { hex } from "./format.js";

const ddpFlags = [
  field("T", 1, "Tagged: it names its own place in memory, and needs no receive"),
  field("L", 1, "The last segment of its message"),
  reserved(4),
  field("DV", 2, "DDP's version"),
];

const taggedFields = [
  ...ddpFlags,
  field("RsvdULP", 8, "Left to RDMAP", hex),
  field("STag", 32, "The steering tag, or rkey, of the region that it lands in", hex),
  field("TO", 64, "The tagged offset: the address at which this segment lands", hex),
];

const untaggedFields = [
  ...ddpFlags,
  field("RsvdULP", 8, "Left to RDMAP", hex),
  field("RsvdULP 2", 32, "Left to RDMAP too", hex),
  field("QN", 32, "The queue: 0 Sends, 1 Read and Atomic Requests, 2 Terminates, 3 Results"),
  field("MSN", 32, "The message's number in that queue, from 1"),
  field("MO", 32, "This segment's offset in its message"),
];

const rdmapControl = [
  field("RV", 2, "RDMAP's version"),
  reserved(2),
  field("Opcode", 4, "The kind of message", (value, step) => `${hex(value)}: ${step.name}`),
];

const quotedLength = field("Length", 16, "Of the segment that was refused");

/** @type {Record<string, import("./fields.js").Layout>} */
export const iwarpLayouts = {
  MPA: {
    title: "Marker PDU Aligned framing",
    fields: [field("ULPDU Length", 16, "Of the DDP segment. Padding and a CRC follow that")],
  },
  tagged: { label: "DDP", title: "Direct Data Placement, tagged", fields: taggedFields },
  untagged: { label: "DDP", title: "Direct Data Placement, untagged", fields: untaggedFields },
  RDMAP: { title: "Control field, within DDP's header", at: 24, fields: rdmapControl },
  invalidating: {
    label: "RDMAP",
    title: "Control field and key, within DDP's header",
    at: 24,
    fields: [...rdmapControl, field("Invalidate STag", 32, "The key that is to stop working", hex)],
  },
  Read: {
    title: "RDMAP's Read Request header",
    at: 160,
    fields: [
      field("Sink STag", 32, "The requester's region, into which the response is written", hex),
      field("Sink TO", 64, "The address in that region", hex),
      field("Size", 32, "How many bytes to read"),
      field("Source STag", 32, "The rkey of the responder's region", hex),
      field("Source TO", 64, "The address to read from", hex),
    ],
  },
  Atomic: {
    title: "RDMAP's Atomic Request header",
    at: 160,
    fields: [
      reserved(28),
      field("AOp", 4, "0 is fetch and add, and 2 compare and swap"),
      field("Request ID", 32, "The response repeats it"),
      field("STag", 32, "The rkey of the responder's region", hex),
      field("TO", 64, "The word's address", hex),
      field("Add or Swap", 64, "What to add, or to swap in", hex),
      field("Add or Swap Mask", 64, "Where carries stop, or which bits are swapped", hex),
      field("Compare", 64, "What the word must hold for a swap", hex),
      field("Compare Mask", 64, "Which bits are compared", hex),
    ],
  },
  Result: {
    title: "RDMAP's Atomic Response header",
    at: 160,
    fields: [
      field("Request ID", 32, "That of the request"),
      field("Original", 64, "What the word held before", hex),
    ],
  },
  Imm: {
    title: "RDMAP's Immediate Data",
    at: 160,
    fields: [field("Immediate", 64, "Its first half goes into the receive's completion", hex)],
  },
  Cause: {
    title: "RDMAP's Terminate header",
    at: 160,
    fields: [
      field("Layer", 4, "Which found the error: 0 RDMAP, 1 DDP, 2 MPA"),
      field("EType", 4, "The kind of error within that layer"),
      field("Code", 8, "The error", (value, step) => `${hex(value)}: ${step.text}`),
      field("M", 1, "The quoted length is valid"),
      field("D", 1, "The offender's DDP header follows"),
      field("R", 1, "Its RDMAP header follows too"),
      reserved(13),
    ],
  },
  taggedQuote: {
    label: "Quote",
    title: "The DDP header that was refused",
    fields: [quotedLength, ...taggedFields],
  },
  untaggedQuote: {
    label: "Quote",
    title: "The DDP header that was refused",
    fields: [quotedLength, ...untaggedFields],
  },
  frame: {
    label: "MPA",
    title: "Request or reply frame",
    fields: [
      field("Key", 128, "Tells a request from a reply, and both from other protocols", (value) =>
        value.toString(16).replace(/../g, (pair) => String.fromCharCode(parseInt(pair, 16))),
      ),
      field("M", 1, "The sender wants markers in what it receives"),
      field("C", 1, "The sender wants CRCs. If either does, both use them"),
      field("R", 1, "The reply rejects the connection"),
      field("S", 1, "The private data begins with the read depths"),
      reserved(4),
      field("Rev", 8, "MPA's revision"),
      field("PD Length", 16, "Of the private data, with the read depths"),
    ],
  },
  Depths: {
    title: "Enhanced connection data",
    fields: [
      field("A", 1, "Peer-to-peer: an empty message will say that the active side is ready"),
      field("B", 1, "That message may be a Send"),
      field("IRD", 14, "How many READs the sender serves at once"),
      field("C", 1, "That message may be a Write"),
      field("D", 1, "That message may be a Read"),
      field("ORD", 14, "How many READs the sender has outstanding at most"),
    ],
  },
};

// By RDMAP's opcode: the headers behind MPA's.
const rdmapHeaders = [
  ["tagged", "RDMAP"],
  ["untagged", "RDMAP", "Read"],
  ["tagged", "RDMAP"],
  ["untagged", "RDMAP"],
  ["untagged", "invalidating"],
  ["untagged", "RDMAP"],
  ["untagged", "invalidating"],
  ["untagged", "RDMAP", "Cause"],
  ["untagged", "RDMAP", "Imm"],
  ["untagged", "RDMAP", "Imm"],
  ["untagged", "RDMAP", "Atomic"],
  ["untagged", "RDMAP", "Result"],
];

/**
 * The layouts of an FPDU or of an MPA frame.
 * @param {Step} step
 */
export function iwarpHeaderNames(step) {
  const digits = step.headers ?? "";
  if (step.kind === "stream") return digits.length > 40 ? ["frame", "Depths"] : ["frame"];
  const names = ["MPA", ...rdmapHeaders[step.code ?? 0]];
  // Only a Terminate quotes another header. The quoted header's tagged flag is in byte 26.
  const quotedFlags = names.includes("Cause") ? digits.slice(52, 54) : "";
  if (quotedFlags !== "")
    names.push(parseInt(quotedFlags, 16) < 0x80 ? "untaggedQuote" : "taggedQuote");
  return names;
}
