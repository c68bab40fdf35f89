"""What mirror ports, sniffers and other link layers make of a capture's Ethernet frames."""

import random
import struct
import zlib
from collections.abc import Callable

from tests.system.capture_forms import Frames

Wrapper = Callable[[bytes], bytes]
ERF, INFINIBAND = 197, 247


def udp_offset(frame: bytes) -> int:
    return 34 if frame[12:14] == b"\x08\x00" else 54


def is_udp(frame: bytes) -> bool:
    return frame[23 if udp_offset(frame) == 34 else 20] == 17


def source_of(frame: bytes) -> bytes:
    return frame[26:30] if udp_offset(frame) == 34 else frame[22:38]


def patched(frame: bytes, offset: int, patch: bytes) -> bytes:
    return frame[:offset] + patch + frame[offset + len(patch):]


def _in_ip(protocol: int, payload: bytes) -> bytes:
    return (bytes.fromhex("020000000002 020000000001 0800") +
            struct.pack(">BBHHHBBH8B", 0x45, 0, 20 + len(payload), 0, 0, 64, protocol, 0,
                        192, 0, 2, 1, 192, 0, 2, 2) + payload)


def _in_gre(header: str, skipped: int = 0) -> Wrapper:
    return lambda frame: _in_ip(47, bytes.fromhex(header) + frame[skipped:])


def _in_udp(port: int, header: str) -> Wrapper:
    def wrap(frame: bytes) -> bytes:
        payload = bytes.fromhex(header) + frame
        return _in_ip(17, struct.pack(">4H", 50000, port, 8 + len(payload), 0) + payload)
    return wrap


TUNNELS: dict[str, Wrapper] = {
    "ERSPAN I": _in_gre("0000 88be"),
    "ERSPAN II": _in_gre("1000 88be 00000001 10000007 00000000"),
    "ERSPAN III": _in_gre("1000 22eb 00000001 20000007 00000000 00000000"),
    "ERSPAN III with a platform header": _in_gre(
        "1000 22eb 00000001 20000007 00000000 00000001 0c000000 00000000"),
    "GRE with Ethernet": _in_gre("a000 6558 00000000 00000005"),
    "GRE with IP": lambda frame: _in_ip(47, bytes(2) + frame[12:]),
    "IP in IP": lambda frame: _in_ip(4 if udp_offset(frame) == 34 else 41, frame[14:]),
    "VXLAN": _in_udp(4789, "08000000 00000100"),
    "Geneve": _in_udp(6081, "01006558 00000100 01020300"),
}


def in_erf(kind: int, body: bytes, time: int) -> bytes:
    seconds, microseconds = divmod(time, 10**6)
    return (struct.pack("<2I", (microseconds << 32) // 10**6, seconds) +
            struct.pack(">2B3H", kind, 4, 16 + len(body), 0, len(body)) + body)


def _grh(frame: bytes, size: int) -> bytes:
    addresses = frame[22:54] if udp_offset(frame) == 54 else b"".join(
        bytes(10) + b"\xff\xff" + frame[start:start + 4] for start in (26, 30))
    return struct.pack(">IH2B", 0x6010_0000, size, 0x1b, 64) + addresses


def _sealed(masked_headers: bytes, packet: bytes) -> bytes:
    """`packet` runs from the BTH to the ICRC."""
    covered = masked_headers + patched(packet, 4, b"\xff")[:-4]
    return packet[:-4] + zlib.crc32(covered).to_bytes(4, "little")


def _behind_grh(frame: bytes) -> bytes:
    packet = frame[udp_offset(frame) + 8:]
    grh = _grh(frame, len(packet))
    return grh + _sealed(b"\xff" * 8 + b"\x6f\xff\xff\xff" + grh[4:7] + b"\xff" + grh[8:], packet)


def as_roce_v1(frame: bytes) -> bytes:
    return frame[:12] + b"\x89\x15" + _behind_grh(frame)


def as_infiniband(frame: bytes, is_global: bool) -> bytes:
    """An address's last byte becomes its LID."""
    udp = udp_offset(frame)
    packet = frame[udp + 8:]
    words = (8 + 40 * is_global + len(packet)) // 4
    lrh = struct.pack(">2B3H", 0x10, 2 + is_global, frame[udp - 1], words, source_of(frame)[-1])
    return lrh + (_behind_grh(frame) if is_global else _sealed(b"\xf0" + lrh[1:], packet)) + b"VC"


def pause_frame(priority: int, quanta: int) -> bytes:
    times = [quanta if each == priority else 0 for each in range(8)]
    return (bytes.fromhex("0180c2000001 020000000009 8808 0101") +
            struct.pack(">9H", 1 << priority, *times) + bytes(26))


def with_unknown_opcodes(frames: Frames, dice: random.Random) -> Frames:
    result: Frames = []
    for time, frame in frames:
        result.append((time, frame))
        if is_udp(frame) and dice.random() < 0.2:
            stranger = patched(frame, udp_offset(frame) + 8, bytes([dice.randrange(0xc0, 0xe0)]))
            result.append((time, patched(stranger, udp_offset(frame) + 13, b"\x00\x0a\xbc")))
    return result


def with_other_ports(frames: Frames, dice: random.Random) -> Frames:
    """Some mirrors choose one for each packet, to spread the sniffer's load."""
    ports = dice.sample(range(1024, 65536), dice.choice([1, 50]))
    return [(time, patched(frame, udp_offset(frame) + 2, dice.choice(ports).to_bytes(2, "big"))
             if is_udp(frame) and frame[udp_offset(frame) + 8] < 0xc0 else frame)
            for time, frame in frames]


def doubled(frames: Frames, dice: random.Random) -> Frames:
    """The second copy may come behind later packets of the same sender."""
    result: Frames = []
    late: Frames = []
    for time, frame in frames:
        if late and (source_of(late[0][1]) != source_of(frame) or time - late[0][0] > 100
                     or dice.random() < 0.5):
            result += [(result[-1][0], copy) for _, copy in late]
            late = []
        result.append((time, frame))
        late.append((time, frame))
    return result + [(result[-1][0], copy) for _, copy in late]


def with_a_clock_step(frames: Frames, dice: random.Random) -> Frames:
    place, step = dice.randrange(len(frames)), dice.choice([5_000_000, 3600 * 10**6])
    return [(time - step * (index > place), frame) for index, (time, frame) in enumerate(frames)]
