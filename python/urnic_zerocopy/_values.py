"""Options, results and events. The enumerations count as those of the C++ library do."""

from dataclasses import dataclass
from enum import IntEnum


class Status(IntEnum):
    OK = 0
    CANCELLED = 1
    TIMED_OUT = 2
    PEER_FAILED = 3
    TOO_SMALL = 4
    REFUSED = 5
    NO_HANDLER = 6
    STALE = 7
    DENIED = 8
    UNREGISTERED = 9
    NO_MEMORY = 10
    UNREACHABLE = 11
    OVERLOADED = 12
    INVALID = 13
    CLOSED = 14


class Mode(IntEnum):
    AUTOMATIC = 0
    PROCESS = 1
    HOST = 2
    NETWORK = 3


class Reduction(IntEnum):
    SUM = 0
    PRODUCT = 1
    MIN = 2
    MAX = 3


class PeerEventKind(IntEnum):
    JOINED = 0
    LEFT = 1
    FAILED = 2


class Error(Exception):
    """An operation failed, or could not start."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(status, reason)
        self.status = Status(status)

    def __str__(self) -> str:
        return str(self.args[1])


@dataclass(frozen=True, kw_only=True)
class Options:
    """None stands for the library's default. Times are in seconds."""

    address: str | None = None
    mode: Mode | None = None
    eager_bytes: int | None = None
    window_bytes: int | None = None
    queue_limit: int | None = None
    spin_time: float | None = None
    peer_timeout: float | None = None
    join_timeout: float | None = None
    adapters: int | None = None
    max_clients: int | None = None


@dataclass(frozen=True)
class Result:
    """What an operation gave. One that fails raises Error instead."""

    size: int
    """The bytes that were transferred, or the size of a message that was probed."""
    peer: int | None
    tag: int
    previous: int
    """The word's value before an atomic."""


@dataclass(frozen=True)
class PeerEvent:
    kind: PeerEventKind
    peer: int
    reason: str
