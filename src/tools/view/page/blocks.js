// The blocks of a host and its adapter: their places, their jobs, and the arrows between them.

/**
 * @typedef {object} Block
 * @property {[number, number, number, number]} box x, y, width and height within a side.
 * @property {string[]} lines
 * @property {string} [name] The full name, if `lines` shortens it.
 * @property {string} job
 */

export const SIDE_WIDTH = 372;
export const SIDE_GAP = 20;
export const PCIE_Y = 179;

/** @type {Record<string, Block>} */
const blocks = {
  program: {
    box: [20, 36, 338, 28],
    lines: ["Program"],
    job:
      "Posts work requests and polls for completions, through libibverbs. The kernel takes no " +
      "part in either.",
  },
  rings: {
    box: [20, 98, 98, 42],
    lines: ["Descriptor", "rings"],
    job:
      "The send, receive and shared receive queues. Each entry, a WQE, describes one request or " +
      "one receive buffer. The program writes them and the adapter reads them.",
  },
  buffers: {
    box: [140, 98, 98, 42],
    lines: ["Registered", "buffers"],
    job:
      "The program's own memory, which it has registered. Payload moves straight from and to " +
      "it, and the processor copies nothing.",
  },
  cq: {
    box: [260, 98, 98, 42],
    lines: ["CQ storage"],
    job: "The completion queue: holds each completion, a CQE, until the program polls it.",
  },
  fetch: {
    box: [20, 218, 98, 44],
    lines: ["WQE fetch,", "TX scheduler"],
    job:
      "Hears the doorbell, reads WQEs from the send queue, and chooses fairly which QP sends " +
      "next.",
  },
  dma: {
    box: [140, 218, 98, 44],
    lines: ["DMA engine"],
    job:
      "Translates addresses and walks scatter-gather lists. It is the only block that touches " +
      "the program's buffers, and the place of an IOMMU's checks.",
  },
  cqe: {
    box: [260, 218, 98, 44],
    lines: ["CQE", "generation"],
    name: "CQE generation and events",
    job:
      "Writes a completion for each receive, each signalled request and each failure. It also " +
      "raises completion events and asynchronous events.",
  },
  limiter: {
    box: [20, 286, 98, 44],
    lines: ["Rate limiter,", "CNPs"],
    name: "Rate limiter and CNP generation",
    job:
      "Paces each QP. Under DCQCN a responder answers packets that met congestion with a CNP, " +
      "and the requester cuts its rate for each one.",
  },
  keyTable: {
    box: [140, 286, 98, 44],
    lines: ["Key table", "and cache"],
    job:
      "Turns an lkey or an rkey into a region or a window, and checks its protection domain, " +
      "its bounds and its rights.",
  },
  rx: {
    box: [260, 286, 98, 172],
    lines: ["RX parser,", "PSN check,", "reassembly"],
    job:
      "Checks a packet's ICRC and headers. By its PSN it is the expected one, a duplicate, or " +
      "beyond a gap. Follows each message from FIRST to LAST.",
  },
  tx: {
    box: [20, 350, 98, 108],
    lines: ["TX packet", "build"],
    job:
      "Cuts a message into packets of the path MTU, and gives each its headers, its padding and " +
      "its ICRC. It builds acknowledgements too.",
  },
  qpTable: {
    box: [140, 350, 98, 44],
    lines: ["QP table", "and cache"],
    job:
      "Turns a QP number into its context: its state, its peer, its rights, and the PSNs that " +
      "come next.",
  },
  retry: {
    box: [140, 414, 98, 44],
    lines: ["Replay buffer,", "retry timer"],
    job:
      "Knows what is not yet acknowledged, and goes back to it after a NAK or a timeout. Waits " +
      "out RNR NAKs, and keeps the results of atomics for repeated requests.",
  },
};

/**
 * On iWARP, TCP does what RoCE needs PSNs, acknowledgements and a retry timer for.
 * @type {Record<string, Block>}
 */
const iwarpBlocks = {
  ...blocks,
  limiter: {
    box: blocks.limiter.box,
    lines: ["TCP send", "window"],
    job:
      "Lets a QP send only what TCP has room for. TCP acknowledges, resends and reacts to " +
      "congestion, beneath iWARP. urnic uses the kernel's.",
  },
  rx: {
    box: blocks.rx.box,
    lines: ["RX parser,", "CRC check,", "placement"],
    job:
      "Finds each FPDU in the stream by its length, and checks its CRC and headers. A tagged one " +
      "says where it lands; an untagged one belongs to the next message of its queue.",
  },
  tx: {
    box: blocks.tx.box,
    lines: ["TX FPDU", "build"],
    job:
      "Cuts a message into DDP segments, and frames each as an FPDU with its length, its padding " +
      "and its CRC. It builds responses and Terminates too.",
  },
  qpTable: {
    ...blocks.qpTable,
    job:
      "Turns a TCP connection into its QP's context: its state, its read depths, and the MSNs " +
      "that come next.",
  },
  retry: {
    box: blocks.retry.box,
    lines: ["Outstanding", "requests"],
    job:
      "Knows which requests await a response, and holds READs and atomics to the agreed depth. " +
      "It has no timer and sends nothing again.",
  },
};

/** @param {Op} op */
export function blocksOf(op) {
  return op.iwarp ? iwarpBlocks : blocks;
}

/**
 * Each arrow's corners within a side, as x, y, x, y and so on. "b>a" is "a>b" backwards.
 * @type {Record<string, number[]>}
 */
export const routes = {
  "program>rings": [69, 64, 69, 98],
  "cq>program": [309, 98, 309, 64],
  "program>fetch": [20, 50, 7, 50, 7, 240, 20, 240],
  "rings>fetch": [69, 140, 69, 218],
  "rings>dma": [102, 140, 102, 158, 160, 158, 160, 218],
  "buffers>dma": [189, 140, 189, 218],
  "cqe>cq": [309, 218, 309, 140],
  "fetch>keyTable": [118, 240, 125, 240, 125, 300, 140, 300],
  "fetch>limiter": [69, 262, 69, 286],
  "limiter>tx": [69, 330, 69, 350],
  "dma>tx": [158, 262, 158, 274, 133, 274, 133, 360, 118, 360],
  "keyTable>dma": [189, 286, 189, 262],
  "rx>dma": [278, 286, 278, 277, 220, 277, 220, 262],
  "rx>cqe": [309, 286, 309, 262],
  "rx>keyTable": [260, 308, 238, 308],
  "rx>qpTable": [260, 372, 238, 372],
  "qpTable>tx": [140, 378, 118, 378],
  "rx>retry": [260, 436, 238, 436],
  "tx>retry": [118, 436, 140, 436],
};

const farSide = SIDE_WIDTH + SIDE_GAP;

/** The links between the two sides, and the positions of their labels. */
export const links = {
  out: { corners: [69, 458, 69, 536, farSide + 309, 536, farSide + 309, 458], labelY: 536 },
  back: { corners: [farSide + 69, 458, farSide + 69, 506, 309, 506, 309, 458], labelY: 506 },
  ring: { corners: [222, 218, 222, 203, farSide + 150, 203, farSide + 150, 218], labelY: 203 },
  ringBack: { corners: [farSide + 150, 218, farSide + 150, 203, 222, 203, 222, 218], labelY: 203 },
};
