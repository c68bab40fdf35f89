// What page_writer.cpp puts into the page. Times are nanoseconds: an operation's and an event's from
// the start of the recording, and a step's from the start of its operation.

/** 0 is the requester and 1 the responder. */
type Side = 0 | 1;

interface Party {
  name: string;
  host: string;
  device: string;
  pid: number;
  traced: boolean;
}

interface End {
  party: number;
  qp?: number;
  /** The TCP port, for an iWARP end whose QP is unknown. */
  port?: number;
}

interface Opcode {
  name: string;
  service: string;
  role: "request" | "response" | "ack" | "atomicAck" | "cnp";
  work: string;
  position: "first" | "middle" | "last" | "only";
  payload: boolean;
  headers: string[];
}

interface Failure {
  cause: string;
  block: string;
  status: string;
  receiverStatus: string;
}

interface Step {
  kind:
    | "packet"
    | "piece"
    | "answer"
    | "copy"
    | "timer"
    | "fault"
    | "receivePosted"
    | "receiveCompleted"
    | "receivePolled"
    | "state"
    | "fpdu"
    | "stream"
    | "pause"
    | "omitted";
  side: Side;
  time: number;
  arrived?: number;
  bytes?: number;
  code?: number;
  psn?: number;
  /** The number of PSNs in the packet, or of omitted steps. */
  count?: number;
  /** In hexadecimal, from the BTH or from MPA's first byte on. */
  headers?: string;
  name?: string;
  nak?: "rnr" | "sequence" | "fatal";
  wait?: number;
  wrId?: string;
  discard?: "duplicate" | "outOfSequence" | "badIcrc" | "noQp" | "stale";
  /** An index of Data.failures. */
  failure?: number;
  lost?: boolean;
  resent?: boolean;
  inferred?: boolean;
  shared?: boolean;
  congested?: boolean;
  cut?: boolean;
  byReference?: boolean;
  /** Nothing shows whether the packet arrived. */
  unconfirmed?: boolean;
  /** Its ICRC is wrong in the capture, but it was delivered. */
  altered?: boolean;
  /** It is dropped because the QP has failed. */
  afterFailure?: boolean;
  /** The names and values of a CM message's fields. */
  fields?: [string, string][];
  // The remaining fields apply to iWARP. An FPDU's code is RDMAP's opcode.
  position?: Opcode["position"];
  msn?: number;
  /** How many bytes before it could not be read. */
  unread?: number;
  /** A Terminate refers to this FPDU. */
  terminated?: boolean;
  /** A Terminate's cause code. */
  cause?: number;
  /** That cause in words, an MPA frame's parameters, or a stall's pause frames. */
  text?: string;
}

interface Op {
  number: number;
  work: string;
  name: string;
  service: string;
  status: "ok" | "failed" | "flushed" | "unfinished";
  bytes: number;
  start: number;
  duration: number;
  packets: number;
  requester: End;
  responder: End;
  failure?: number;
  iwarp?: boolean;
  partial?: boolean;
  signalled?: boolean;
  inline?: boolean;
  /** Whether a compare-and-swap matched, if that is known. */
  swapped?: boolean;
  wrId?: string;
  address?: string;
  rkey?: number;
  fetched?: number;
  completed?: number;
  polled?: number;
  findings: { kind: string; text: string; inferred?: boolean }[];
  steps: Step[];
  lesson?: { family: string; title: string; text: string };
}

interface RecordedEvent {
  time: number;
  kind: "state" | "explanation" | "fault" | "failure" | "packet";
  text: string;
  where: End;
}

interface Bin {
  bytes: number;
  median: number;
  worst: number;
  retransmits: number;
  /** For each plot, the number of the operation that adds most to its bar, or 0. */
  causes: number[];
}

interface Data {
  title: string;
  version: string;
  fromCaptures: boolean;
  /** What became of each packet of the captures. */
  account: string;
  isTour: boolean;
  notes: string[];
  opcodes: Record<number, Opcode>;
  failures: Failure[];
  totals: {
    all: number;
    ops: number;
    failed: number;
    troubled: number;
    packets: number;
    events: number;
    duration: number;
  };
  plots: { start: number; binWidth: number; bins: Bin[] };
  ops: Op[];
  events: RecordedEvent[];
  parties: Record<number, Party>;
}

// The page turns an operation into rows and frames. The cursor is on one frame of one row.

type Tone = "plain" | "warn" | "fail";

/** What travels between the two sides. */
type Link = { path: "out" | "back" | "ring" | "ringBack"; label: string; lost?: boolean };

/** Whether a packet is the first of its message, and whether it is the last. */
type Boundaries = { opens: boolean; closes: boolean };

/** What a receiver does with a packet. `text` is a few words for the timing diagram. */
type Handling = { text: string; tone: Tone; frames: Frame[] };

/** One state of the block diagram. */
interface Frame {
  text: string;
  /** For each side, the blocks that work, and arrows as "from>to". */
  work: [string[], string[]];
  link?: Link;
  /** The block that notices a problem. */
  caught?: { side: Side; block: string };
  tone?: Tone;
  inferred?: boolean;
}

/** One line of the timing diagram. */
interface Row {
  shape: "arrow" | "note" | "wait" | "gap";
  side: Side;
  time?: number;
  label: string;
  detail?: string;
  /** What the other side does when the arrow arrives. */
  reaction?: { text: string; tone: Tone; inferred: boolean };
  tone?: Tone;
  inferred?: boolean;
  step?: Step;
  /** The rows that this row replaces while it is folded. */
  folded?: Row[];
  frames: Frame[];
}
