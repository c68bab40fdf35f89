"""iWARP peers that are old, slow, silent or wrong cost little, and hold up nobody else."""

import contextlib
import random
import re
import socket
import struct
import time
from collections.abc import Iterator
from pathlib import Path

import pytest

from bench.processes import Process, free_port, started
from tests.system.fabric import Fabric
from tests.system.mpa_peer import (CRC, ENHANCED, MARKERS, READ_REQUEST, READ_RESPONSE, REJECT,
                                   REPLY, REQUEST, SEND, TERMINATE, WRITE, Peer, fpdu, mpa_frame,
                                   tagged, untagged)


class Server:
    """A program that exposes 16 MiB to every peer, with the address and STag in its reply."""

    def __init__(self, fabric: Fabric, process: Process, port: int) -> None:
        self.fabric, self.process, self.port = fabric, process, port

    def connect(self) -> tuple[Peer, int, int]:
        peer = Peer.connect(self.port)
        peer.stream.sendall(mpa_frame(REQUEST))
        address, stag = struct.unpack("=4xQI", peer.take_mpa_frame()[2])
        return peer, stag, address

    def serves_others(self) -> None:
        peer, stag, address = self.connect()
        with peer:
            read_request = struct.pack("!IQIIQ", 9, 0, 5, stag, address)
            for byte in tagged(WRITE, stag, address, b"hello") + untagged(READ_REQUEST, 1, 1,
                                                                          read_request):
                peer.stream.sendall(bytes([byte]))
            assert fpdu(peer.take_segment()) == tagged(READ_RESPONSE, 9, 0, b"hello")

    def resident_kib(self) -> int:
        status = Path(f"/proc/{self.process.popen.pid}/status").read_text()
        return int(re.findall(r"RssAnon:\s+(\d+)", status)[0])

    def descriptors(self) -> int:
        return len(list(Path(f"/proc/{self.process.popen.pid}/fd").iterdir()))


@pytest.fixture
def server(streams: Fabric) -> Iterator[Server]:
    port = free_port()
    with started(streams.command([streams.program("memory_server"), str(port)])) as process:
        process.wait_until(lambda: bool(streams.stats()["listeners"]))
        yield Server(streams, process, port)
        assert process.popen.poll() is None, process.output()


def test_junk_closes_the_connection(server: Server) -> None:
    rng = random.Random(1)
    for junk in (b"GET / HTTP/1.0\r\n\r\n", rng.randbytes(100_000), mpa_frame(REPLY),
                 mpa_frame(REQUEST, revision=3), REQUEST + b"\x50\x02\xff\xff"):
        with Peer.connect(server.port) as peer:
            with contextlib.suppress(ConnectionError):
                peer.stream.sendall(junk)
            assert peer.has_ended()
    assert server.fabric.stats()["drops"]["malformed"] == 5
    server.serves_others()


def test_revision_1_is_served_and_markers_are_rejected(server: Server) -> None:
    with Peer.connect(server.port) as peer:
        peer.stream.sendall(mpa_frame(REQUEST, 0, 1, b""))
        flags, revision, private = peer.take_mpa_frame()
        assert (flags, revision, len(private)) == (CRC, 1, 12)
    with Peer.connect(server.port) as peer:
        peer.stream.sendall(mpa_frame(REQUEST, MARKERS | ENHANCED))
        assert peer.take_mpa_frame()[0] & REJECT and peer.has_ended()


def test_depths_that_are_left_to_the_programs_are_answered_in_kind(server: Server) -> None:
    with Peer.connect(server.port) as peer:
        peer.stream.sendall(mpa_frame(REQUEST, private=struct.pack("!HH", 0x3fff, 0x3fff)))
        assert struct.unpack("!HH12x", peer.take_mpa_frame()[2]) == (0x3fff, 0x3fff)
        peer.stream.sendall(untagged(READ_REQUEST, 1, 1, bytes(28)))
        assert fpdu(peer.take_segment()) == tagged(READ_RESPONSE, 0, 0, b"")


@pytest.mark.parametrize("offered, ready", [
    ((0xc001, 0x0001), untagged(SEND, 0, 1, b"")), ((0x8001, 0x8001), tagged(WRITE, 0, 0, b"")),
    ((0x8001, 0x4001), untagged(READ_REQUEST, 1, 1, bytes(28)))], ids=["send", "write", "read"])
def test_each_ready_message_is_taken(server: Server, offered: tuple[int, int],
                                     ready: bytes) -> None:
    with Peer.connect(server.port) as peer:
        peer.stream.sendall(mpa_frame(REQUEST, private=struct.pack("!HH", *offered)))
        assert struct.unpack("!HH12x", peer.take_mpa_frame()[2]) == offered
        is_read = offered[1] == 0x4001
        peer.stream.sendall(ready + (b"" if is_read else untagged(READ_REQUEST, 1, 1, bytes(28))))
        assert fpdu(peer.take_segment()) == tagged(READ_RESPONSE, 0, 0, b"")


@pytest.mark.parametrize("wrong, cause", [
    (untagged(SEND, 0, 1, b"x")[:-1] + b"\0", 0x2002), (untagged(SEND, 0, 2, b"x"), 0x1203),
    (untagged(SEND, 1, 1, b"x"), 0x1201), (untagged(SEND, 0, 1, b"x"), 0x1202),
    (untagged(15, 0, 1, b""), 0x0206), (fpdu(b"\x42\x43" + bytes(16)), 0x1206), (fpdu(b""), 0x2003),
    (tagged(WRITE, 0x1234, 0, b"x"), 0x1100), (tagged(READ_RESPONSE, 1, 0, b"x"), 0x1100),
    (untagged(READ_REQUEST, 1, 1, struct.pack("!IQIIQ", 1, 0, 1, 0x1234, 0)), 0x0100)],
    ids=lambda value: f"{value:04x}" if isinstance(value, int) else "")
def test_a_wrong_fpdu_gets_its_terminate(server: Server, wrong: bytes, cause: int) -> None:
    with server.connect()[0] as peer:
        peer.stream.sendall(wrong)
        assert struct.unpack_from("!xB4xI8xH", peer.take_segment()) == (0x40 | TERMINATE, 2, cause)
        assert peer.has_ended()
    server.serves_others()


def test_stalled_initiators_are_bounded_and_push_nobody_out(server: Server) -> None:
    server.serves_others()
    before = server.resident_kib()
    with contextlib.ExitStack() as stalled:
        for _ in range(600):
            stalled.enter_context(Peer.connect(server.port)).stream.sendall(REQUEST[:9])
        server.serves_others()
        server.process.wait_until(lambda: server.descriptors() < 300)
        assert server.resident_kib() - before < 2048


def test_peers_that_stop_reading_cost_bounded_memory(server: Server) -> None:
    server.serves_others()
    before = server.resident_kib()
    with contextlib.ExitStack() as stopped:
        for _ in range(8):
            peer, stag, address = server.connect()
            read_request = struct.pack("!IQIIQ", 9, 0, 16 << 20, stag, address)
            stopped.enter_context(peer).stream.sendall(
                b"".join(untagged(READ_REQUEST, 1, msn, read_request) for msn in range(1, 129)))
        server.process.wait_until(
            lambda: server.fabric.stats()["wire"]["requests_served"] > 8 * 128)
        server.serves_others()
        assert server.resident_kib() - before < 8 * 768


@pytest.mark.parametrize("sent, outcome", [
    (mpa_frame(REPLY), ""), (mpa_frame(REPLY)[:21], "REJECTED, status -104"),
    (b"SSH-2.0\r\n", "CONNECT_ERROR, status -71")], ids=["whole", "half", "junk"])
def test_a_reply_in_pieces_gives_one_result(streams: Fabric, sent: bytes, outcome: str) -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        command = f"stdbuf -oL rping -c -d -a 127.0.0.1 -p {listener.getsockname()[1]}"
        with started(streams.command(command)) as initiator:
            with Peer(listener.accept()[0]) as peer, contextlib.suppress(ConnectionError):
                peer.take_mpa_frame()
                for byte in sent:
                    assert "ESTABLISHED" not in initiator.output()
                    peer.stream.sendall(bytes([byte]))
                    time.sleep(0.002)
                if not outcome:
                    assert peer.take_segment()[1] == 0x40 | SEND
            initiator.wait_until(lambda: (outcome or "DISCONNECT") in initiator.output())
            results = re.findall(r"cma_event type RDMA_CM_EVENT_(?:ESTAB|REJ|CONNECT)",
                                 initiator.output())
            assert len(results) == 1


def test_a_listener_that_overlooks_the_first_fpdu_gets_a_second_one(streams: Fabric) -> None:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        with (started(streams.command(f"rping -c -a 127.0.0.1 -p {listener.getsockname()[1]}")),
              Peer(listener.accept()[0]) as peer):
            peer.take_mpa_frame()
            peer.stream.sendall(mpa_frame(REPLY))
            assert peer.take_segment()[1] == 0x40 | SEND
            assert fpdu(peer.take_segment()) == tagged(WRITE, 1, 0, b"")
