"""An iWARP peer made by hand from the RFCs, which tests can make misbehave."""

import socket
import struct
from dataclasses import dataclass

REQUEST, REPLY = b"MPA ID Req Frame", b"MPA ID Rep Frame"
MARKERS, CRC, REJECT, ENHANCED = 0x80, 0x40, 0x20, 0x10
WRITE, READ_REQUEST, READ_RESPONSE, SEND, TERMINATE = 0, 1, 2, 3, 7


def crc32c(data: bytes) -> int:
    crc = 0xffffffff
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82f63b78 if crc & 1 else 0)
    return crc ^ 0xffffffff


def mpa_frame(key: bytes, flags: int = CRC | ENHANCED, revision: int = 2,
              private: bytes = struct.pack("!HH", 128, 128)) -> bytes:
    return key + struct.pack("!BBH", flags, revision, len(private)) + private


def fpdu(segment: bytes) -> bytes:
    framed = struct.pack("!H", len(segment)) + segment
    framed += bytes(-len(framed) % 4)
    return framed + struct.pack("<I", crc32c(framed))


def untagged(opcode: int, queue: int, msn: int, rest: bytes) -> bytes:
    return fpdu(struct.pack("!BBIIII", 0x41, 0x40 | opcode, 0, queue, msn, 0) + rest)


def tagged(opcode: int, stag: int, offset: int, payload: bytes) -> bytes:
    return fpdu(struct.pack("!BBIQ", 0xc1, 0x40 | opcode, stag, offset) + payload)


@dataclass
class Peer:
    stream: socket.socket

    @staticmethod
    def connect(port: int) -> "Peer":
        return Peer(socket.create_connection(("127.0.0.1", port), timeout=60))

    def __enter__(self) -> "Peer":
        return self

    def __exit__(self, *_: object) -> None:
        self.stream.close()

    def take(self, size: int) -> bytes:
        taken = b""
        while len(taken) < size and (more := self.stream.recv(size - len(taken))):
            taken += more
        return taken

    def take_mpa_frame(self) -> tuple[int, int, bytes]:
        """Its flags, its revision and its private data."""
        flags, revision, size = struct.unpack("!16xBBH", self.take(20))
        return flags, revision, self.take(size)

    def take_segment(self) -> bytes:
        length = self.take(2)
        size = int.from_bytes(length, "big")
        rest = self.take(size + -(size + 2) % 4 + 4)
        assert length + rest == fpdu(rest[:size])
        return rest[:size]

    def has_ended(self) -> bool:
        try:
            return self.take(1) == b""
        except ConnectionResetError:
            return True
