"""The bugs that plant_bugs.py plants. Each replaces a piece of right code with a wrong one."""

from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class Bug:
    kind: str  # The simulator's command that must find it.
    file: str
    name: str
    right: str
    wrong: str = ""

    @property
    def path(self) -> Path:
        return ROOT / "src/adapter" / self.file

    def planted_text(self) -> str:
        text = self.path.read_text()
        if text.count(self.right) != 1:
            raise ValueError(f"{self.file} no longer has this once: {self.right}")
        return text.replace(self.right, self.wrong)


ROCE = "transport/roce/engine/"
IWARP = "transport/iwarp/engine/"
DIRECT = "transport/direct/engine/"
PROGRESS = "runtime/engine/progress.cpp"

BUGS = [
    Bug("seeds", ROCE + "responder.cpp", "a repeated atomic runs again",
        "if (saved.psn == psn) send_word_response(psn, request.operation, saved.original);",
        "uint64_t old = 0; if (saved.psn != psn) continue;"
        "qp_.responder().execute(request, {}, old);"
        "send_word_response(psn, request.operation, saved.original);"),
    Bug("seeds", ROCE + "responder.cpp", "a repeated atomic gets another's result",
        "request.operation, saved.original);",
        "request.operation, atomic_results_.back().original);"),
    Bug("seeds", ROCE + "responder.cpp", "a duplicate is not acknowledged",
        "return schedule_ack();", "return;"),
    Bug("seeds", ROCE + "responder.cpp", "a packet after a gap is accepted",
        "if (psn > expected_psn_) return", "if (psn > expected_psn_ + 1) return"),
    Bug("seeds", ROCE + "responder.cpp", "an ACK covers one PSN too many",
        "ack = response(Role::acknowledge, expected_psn_ - 1);",
        "ack = response(Role::acknowledge, expected_psn_);"),
    Bug("seeds", ROCE + "requester.cpp", "a later ACK completes an unanswered READ",
        "if (awaits_response(wqe.request().operation)) {", "if (false) {"),
    Bug("seeds", ROCE + "requester.cpp", "the short path fails a QP",
        "if (transmitter_.is_short()) return false;\n    accept_nak", "accept_nak"),
    Bug("seeds", ROCE + "requester.cpp", "a QP that finds no room for its peer never sends",
        "  share_.wait();"),
    Bug("seeds", ROCE + "transmitter.cpp", "the packets of a split WRITE land on each other",
        "packet.request.address += offset;"),
    Bug("seeds", ROCE + "requester.cpp", "a resumed READ starts at its first byte",
        "packet.request.address += offset;",
        "if (next_ >= unsent_) packet.request.address += offset;"),
    Bug("seeds", ROCE + "requester.cpp", "PSNs do not wrap",
        "packet.psn.near(unacknowledged_);", "packet.psn.widened();"),
    Bug("seeds", ROCE + "requester.cpp", "progress does not renew the retries",
        "recovering_ = false;\n  retries_.reset();", "recovering_ = false;"),
    Bug("seeds", ROCE + "requester.cpp", "nothing is resent after an RNR wait",
        "go_back();\n    timer_.stop();", "timer_.stop();"),
    Bug("seeds", "core/send_queue.cpp", "a fence does not wait",
        "(wqe.fenced && head_ < fence_)", "false"),
    Bug("seeds", "core/send_queue.cpp", "an error leaves a request unflushed",
        "while (head_ != tail_) retire_oldest", "while (head_ + 1 < tail_) retire_oldest"),
    Bug("seeds", ROCE + "unreliable.cpp", "UC splices a message across a gap",
        "packet.psn != expected_psn_ || opens_message(position)", "opens_message(position)"),
    Bug("seeds", "cm/ib_manager.cpp", "a repeated REQ is taken for a new one",
        "if (!active) passive_[name] = connection.get();"),
    Bug("seeds", "cm/ib_connection.cpp", "a lost RTU is not sent again",
        ": kind == Kind::rtu;", ": false;"),

    Bug("iwarp", IWARP + "endpoint.cpp", "iWARP takes an FPDU with a wrong CRC",
        "!protocol::has_good_crc(whole)", "false"),
    Bug("iwarp", IWARP + "requester.cpp", "iWARP sends more READs than the peer takes",
        "!qp_.may_send_read_or_atomic(outstanding_reads_)", "false"),
    Bug("iwarp", IWARP + "responder.cpp", "iWARP's short path fails a QP",
        "if (framer_.is_short) return false;"),
    Bug("iwarp", IWARP + "connection.cpp", "iWARP's passive side sends first",
        "endpoint_of(qp).await_first_message();"),
    Bug("iwarp", IWARP + "responder.cpp", "Immediate Data tells the last segment's length",
        "write_bytes_ += request.length", "write_bytes_ = request.length"),

    Bug("direct", DIRECT + "inbound_short.cpp", "a consumed request wakes nobody",
        "requests_.acknowledge();\n  end_.ring();", "requests_.acknowledge();"),
    Bug("direct", DIRECT + "outbound.cpp", "room for responses wakes nobody",
        "if (retired_ != requests_.position()) end_.ring();"),
    Bug("direct", DIRECT + "channel_set.cpp", "a new channel has no doorbell request",
        "channel->end().memory().responder.wants_doorbell.store(true);"),
    Bug("direct", PROGRESS, "the rings are not polled again after a doorbell request",
        "if (channels_.ask_for_doorbells()) recheck_rings_at_ = now + tick;",
        "channels_.ask_for_doorbells();"),
    Bug("direct", PROGRESS, "a new timer does not wake the progress thread",
        "nic_.scheduler.next_deadline() < sleep_.until", "false"),
    Bug("direct", PROGRESS, "the tick goes on after the program has stopped polling",
        "if (program_polled && steps_on_sockets_ == 0", "if (steps_on_sockets_ == 0"),
    Bug("direct", PROGRESS, "peers rely on a tick that never comes",
        "if (channels_.set_ticking(ticks) || ticks) recheck_rings_at_ = now + tick;",
        "channels_.set_ticking(ticks);"),
    Bug("direct", DIRECT + "channel_end.cpp", "a peer takes an event offer and posts nothing",
        "peer_->post_event();"),
    Bug("direct", DIRECT + "event_offerer.cpp", "an event is lost with the peer that took it",
        "if (!stop_waiting()) post();", "stop_waiting();"),
    Bug("direct", DIRECT + "channel_end.hpp", "a copy starts with no fence",
        "base::store_and_fence(ours_.copy, scope.word(++end.copies_));",
        "ours_.copy.store(scope.word(++end.copies_), std::memory_order_relaxed);"),
    Bug("direct", "core/key_table.cpp", "a key goes while a peer copies",
        "  wait_for_copies_(row.name);"),
    Bug("direct", DIRECT + "channel_set.cpp", "a peer's cached mapping outlives its key",
        "own_state_.withdrawals.store(own_state_.withdrawals.load() + 1);"),
    Bug("direct", "transport/path_selector.cpp", "a QP stops while a peer copies",
        "channels_.wait_for_copies({qp_.number()});\n}\n\nvoid PathSelector::ring_doorbell",
        "{}\n}\n\nvoid PathSelector::ring_doorbell"),
    Bug("direct", DIRECT + "inbound.cpp", "requests behind a refusal are served",
        "skipping_[request.source] = true;"),
    Bug("direct", DIRECT + "outbound.cpp", "the consumed count is read after the responses",
        "  retire_before(consumed);", "  retire_before(requests_.read_consumed());"),
    Bug("direct", DIRECT + "outbound.cpp", "an ACK in a reply passes over a refusal",
        "(!responses_.has_message() || take_short_results())", "true"),
    Bug("direct", DIRECT + "shard_channels.cpp", "a dead peer's requests never complete",
        "channel->abandon();", "{}"),
    Bug("direct", DIRECT + "short_path.cpp", "a copy overtakes the ring",
        "sends_.in_flight() == 0 && "),
    Bug("direct", DIRECT + "ring.hpp", "a payload overwrites one that is unread",
        "if (start + payload_bytes - arena_reclaimed_ > arena_bytes) return {};"),
]
