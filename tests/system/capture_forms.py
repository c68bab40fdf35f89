"""The forms in which people save captures, each as a function from one file to another."""

import gzip
import struct
from collections.abc import Callable, Iterator
from pathlib import Path

from bench.processes import run

Form = Callable[[Path, Path], object]
Frames = list[tuple[int, bytes]]

ETHERNET, RAW, COOKED, COOKED_2 = 1, 101, 113, 276


def read_frames(path: Path) -> Frames:
    """Microseconds and bytes, from a little-endian pcap."""
    data, frames, offset = path.read_bytes(), [], 24
    assert data.startswith(struct.pack("<I", 0xA1B2C3D4))
    while offset < len(data):
        seconds, fraction, size, _ = struct.unpack_from("<4I", data, offset)
        frames.append((seconds * 10**6 + fraction, data[offset + 16:offset + 16 + size]))
        offset += 16 + size
    return frames


def pcap(frames: Frames, link_type: int = ETHERNET, order: str = "<") -> bytes:
    return struct.pack(order + "I2H4I", 0xA1B2C3D4, 2, 4, 0, 0, 1 << 18, link_type) + b"".join(
        struct.pack(order + "4I", *divmod(time, 10**6), len(frame), len(frame)) + frame
        for time, frame in frames)


def big_endian_pcapng(frames: Frames) -> bytes:
    def block(kind: int, body: bytes) -> bytes:
        body += bytes(-len(body) % 4)
        size = struct.pack(">I", len(body) + 12)
        return struct.pack(">I", kind) + size + body + size

    nanoseconds = struct.pack(">2HB3x2H", 9, 1, 9, 0, 0)
    return b"".join([
        block(0x0A0D0D0A, struct.pack(">I2Hq", 0x1A2B3C4D, 1, 0, -1)),
        block(1, struct.pack(">2HI", ETHERNET, 0, 0) + nanoseconds),
        *(block(6, struct.pack(">IQ2I", 0, time * 1000, len(frame), len(frame)) + frame)
          for time, frame in frames)])


def coalesced(frames: Frames) -> Iterator[tuple[int, bytes]]:
    """As receive offload does: a run of equal datagrams, of which the last may be shorter."""
    while frames:
        time, first = frames[0]
        is_ipv4 = first[12:14] == b"\x08\x00"
        start = 42 if is_ipv4 else 62
        count = 1
        while (count < min(len(frames), 50) and len(frames[count - 1][1]) == len(first)
               and len(frames[count][1]) <= len(first) and frames[count][1][:12] == first[:12]
               and frames[count][1][start - 8:start - 4] == first[start - 8:start - 4]):
            count += 1
        batch = bytearray(first + b"".join(frame[start:] for _, frame in frames[1:count]))
        offset, uncounted = (16, 14) if is_ipv4 else (18, 54)
        struct.pack_into(">H", batch, offset, len(batch) - uncounted)
        struct.pack_into(">H", batch, start - 4, len(batch) - start + 8)
        yield time, bytes(batch)
        frames = frames[count:]


def editcap(*options: str) -> Form:
    return lambda source, target: run(["editcap", *options, source, target])


def rewritten(change: Callable[[Frames], bytes]) -> Form:
    return lambda source, target: target.write_bytes(change(read_frames(source)))


def reframed(change: Callable[[bytes], bytes], link_type: int) -> Form:
    return rewritten(lambda frames: pcap([(at, change(frame)) for at, frame in frames], link_type))


def gzipped(source: Path, target: Path) -> None:
    editcap("-F", "pcapng")(source, target)
    target.write_bytes(gzip.compress(target.read_bytes()))


def mixed_with_other_traffic(source: Path, target: Path) -> None:
    """DNS on an interface of another link type, between all the packets."""
    query = bytes.fromhex("4500002c000140004011" "0000" "0a0000010a000002" "c000003500180000")
    other = target.with_suffix(".other")
    other.write_bytes(pcap([(time + 1, query + bytes(16)) for time, _ in read_frames(source)], RAW))
    run(["mergecap", "-w", target, source, other])


def seen_on_two_interfaces(frames: Frames) -> bytes:
    return pcap([(time + index, frame[12:14] + struct.pack(">HIHBB8x", 0, index, 1, 0, 6)
                  + frame[14:]) for time, frame in frames for index in (1, 2)], COOKED_2)


FORMS: dict[str, Form] = {
    "pcapng": editcap("-F", "pcapng"),
    "nanoseconds": editcap("-F", "nsecpcap"),
    "modified pcap": editcap("-F", "modpcap"),
    "raw IP": editcap("-C", "14", "-L", "-T", "rawip"),
    "snap length": editcap("-s", "160"),
    "gzip": gzipped,
    "other traffic": mixed_with_other_traffic,
    # editcap cannot make these.
    "big-endian pcap": rewritten(lambda frames: pcap(frames, order=">")),
    "big-endian pcapng": rewritten(big_endian_pcapng),
    "VLAN": reframed(lambda frame: frame[:12] + bytes.fromhex("88a8000181006064") + frame[12:]
                     + b"FCS!", ETHERNET),
    "cooked": reframed(lambda frame: struct.pack(">3H8x", 0, 1, 6) + frame[12:], COOKED),
    "cooked twice": rewritten(seen_on_two_interfaces),
    "batches": rewritten(lambda frames: pcap(list(coalesced(frames)))),
}
