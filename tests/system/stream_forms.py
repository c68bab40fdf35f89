"""What TCP and its capture can do to a stream. Each takes and gives Ethernet frames with IPv4."""

import random
import struct
from collections.abc import Callable, Iterator

from tests.system.capture_forms import Frames

IP, TCP = 14, 34
FIN_SYN_RST = 7


def payload_start(frame: bytes) -> int:
    return TCP + 4 * (frame[TCP + 12] >> 4)


def part(frame: bytes, first: int, end: int) -> bytes:
    """A segment with only these bytes of the payload."""
    start = payload_start(frame)
    result = bytearray(frame[:start] + frame[start:][first:end])
    struct.pack_into(">H", result, IP + 2, len(result) - IP)
    sequence, = struct.unpack_from(">I", frame, TCP + 4)
    struct.pack_into(">I", result, TCP + 4, (sequence + first) % 2**32)
    return bytes(result)


def joined(frames: Frames, _: random.Random) -> Frames:
    """As receive offload does, with all that one side sends before the other sends."""
    runs: Frames = []
    for time, frame in frames:
        payload = frame[payload_start(frame):]
        before = runs[-1][1] if runs else b""
        if payload and before[:12] == frame[:12] and not before[TCP + 13] & FIN_SYN_RST:
            runs[-1] = (runs[-1][0], part(before + payload, 0, 1 << 16))
        elif payload or frame[TCP + 13] & FIN_SYN_RST:
            runs.append((time, frame))
    return runs


def recut(frames: Frames, rng: random.Random) -> Frames:
    """Short frames are padded, as on Ethernet."""
    def pieces(frame: bytes) -> Iterator[bytes]:
        size = len(frame) - payload_start(frame)
        cuts = sorted({0, size, *(rng.randint(0, size) for _ in range(3 + size // 100))})
        for first, end in zip(cuts, cuts[1:] or [0]):
            yield part(frame, first, end).ljust(80, b"\xee")

    return [(time, piece) for time, frame in joined(frames, rng) for piece in pieces(frame)]


def reordered(frames: Frames, rng: random.Random) -> Frames:
    """Each piece moves by a few places, and takes the time of its new place."""
    frames = recut(frames, rng)
    order = sorted(range(2, len(frames)), key=lambda index: index + rng.uniform(0, 8))
    return [(time, frames[index][1]) for (time, _), index in zip(frames, [0, 1, *order])]


def overlapping(frames: Frames, rng: random.Random) -> Frames:
    """Some of the pieces, and then all again in other segments."""
    some = [piece for piece in recut(frames, rng) if rng.random() < 0.5]
    return frames[:2] + sorted(some + frames[2:], key=lambda timed: timed[0])


def on_ipv6(frames: Frames, _: random.Random) -> Frames:
    prefix = bytes.fromhex("fd79") + bytes(10)
    return [(time, frame[:12] + struct.pack(">HIH2B", 0x86DD, 6 << 28, len(frame) - TCP, 6, 64)
             + prefix + frame[26:30] + prefix + frame[30:]) for time, frame in frames]


STREAM_FORMS: dict[str, Callable[[Frames, random.Random], Frames]] = {
    form.__name__: form for form in (joined, recut, reordered, overlapping, on_ipv6)}
