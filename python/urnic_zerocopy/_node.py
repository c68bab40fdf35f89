"""One rank of a job, or a server or a client, and everything that it can do."""

import weakref
from collections import deque
from collections.abc import Callable, Iterable
from time import monotonic
from typing import TypeAlias

from urnic_zerocopy import _native
from urnic_zerocopy._native import RemoteSlice
from urnic_zerocopy._pending import Pending, Poller
from urnic_zerocopy._values import Error, Options, PeerEvent, Reduction, Status

# Anything contiguous that has the buffer protocol or DLPack. No static type covers them all.
Buffer: TypeAlias = object
Pieces: TypeAlias = Iterable[tuple[RemoteSlice, Buffer]]

ANY_RANK = -1
ALL_BITS = 2**64 - 1
# A program that never waits still releases the buffers of what has completed.
STARTS_BETWEEN_POLLS = 256


class Region:
    """Registered memory. Transfers from or into any view of it use this registration."""

    def __init__(self, node: "Node", native: _native.Node, buffer: Buffer) -> None:
        self._node = node
        self._native = native
        self._number = native.add_region(buffer)
        self._finalizer = weakref.finalize(self, native.remove_region, self._number)

    def remote(self) -> RemoteSlice:
        """Names the memory for other ranks, which may use it until the region is closed."""
        return self._native.remote(self._number)

    def close(self) -> None:
        self._finalizer()

    def __enter__(self) -> "Region":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Node:
    """Make one with `join`, `listen` or `connect`. Any number of threads may use it."""

    def __init__(self, native: _native.Node, keeps_events: bool = False) -> None:
        self._native = native
        self._poller = Poller(native)
        self._poller.events = deque() if keeps_events else None
        self._started = 0
        self._finalizer = weakref.finalize(self._poller, native.close)

    @classmethod
    def join(cls, options: Options = Options()) -> "Node":
        """Joins the job that `urnic run -n`, mpirun or srun started, or forms a job of one."""
        return cls(_native.Node.join(options))

    @classmethod
    def listen(cls, address: str, size: int | None = None, options: Options = Options()) -> "Node":
        """Starts a server at "HOST:PORT". With a size, forms a job of so many ranks instead."""
        return cls(_native.Node.listen(address, size, options), keeps_events=size is None)

    @classmethod
    def connect(cls, address: str, options: Options = Options()) -> "Node":
        return cls(_native.Node.connect(address, options))

    def close(self) -> None:
        """Leaves the job. What is pending fails with the status CLOSED."""
        self._poller.close()

    def __enter__(self) -> "Node":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def rank(self) -> int:
        return self._native.rank()

    @property
    def size(self) -> int:
        return self._native.size()

    def disconnect(self, peer: int) -> None:
        """Ends the connection at once, and drops the peer's unreceived messages."""
        self._native.disconnect(peer)

    def wait_for_event(self, timeout: float | None = None) -> PeerEvent:
        """Blocks until a client of this server joins, leaves or fails."""
        events = self._events()
        deadline = None if timeout is None else monotonic() + timeout
        self._poller.poll(0)
        self._poller.block_until(lambda: bool(events) or self._poller.is_closed
                                 or (deadline is not None and monotonic() >= deadline))
        return self._take_event()

    async def next_event(self) -> PeerEvent:
        """Like wait_for_event, for asyncio."""
        events = self._events()
        await self._poller.wait_until(lambda: bool(events) or self._poller.is_closed, events)
        return self._take_event()

    def region(self, buffer: Buffer) -> Region:
        """Registers the buffer. If it is read-only, so is the region."""
        return Region(self, self._native, buffer)

    def send(self, to: int, source: Buffer, tag: int = 0) -> Pending:
        return self._start(self._native.send, to, tag, source)

    def receive(self, destination: Buffer, sender: int | None = None,
                tag: int | None = None) -> Pending:
        """None matches any sender, or any tag."""
        if destination is None:
            raise TypeError("the destination is None, not a buffer")
        return self._start(self._native.receive, *_match(sender, tag), destination)

    def probe(self, sender: int | None = None, tag: int | None = None) -> Pending:
        """Gives the size of a matching message, and leaves it to be received."""
        return self._start(self._native.receive, *_match(sender, tag), None)

    def get(self, source: RemoteSlice, destination: Buffer, notice: int | None = None) -> Pending:
        return self.get_batch([(source, destination)], notice)

    def put(self, destination: RemoteSlice, source: Buffer, notice: int | None = None) -> Pending:
        return self.put_batch([(destination, source)], notice)

    def get_batch(self, pieces: Pieces, notice: int | None = None) -> Pending:
        """The owner then gets a message with the tag `notice`, and the count of bytes in it."""
        return self._start(self._native.get, pieces, notice)

    def put_batch(self, pieces: Pieces, notice: int | None = None) -> Pending:
        """The owner then gets a message with the tag `notice`, and the count of bytes in it."""
        return self._start(self._native.put, pieces, notice)

    def fetch_add(self, word: RemoteSlice, addend: int) -> Pending:
        return self._start(self._native.fetch_add, word, addend & ALL_BITS)

    def exchange(self, word: RemoteSlice, desired: int) -> Pending:
        return self._start(self._native.exchange, word, None, desired)

    def compare_exchange(self, word: RemoteSlice, expected: int, desired: int) -> Pending:
        return self._start(self._native.exchange, word, expected, desired)

    def barrier(self) -> Pending:
        return self._start(self._native.barrier)

    def share(self, root: int, data: Buffer) -> Pending:
        """Copies the root's `data` into that of every other rank."""
        return self._start(self._native.share, root, data)

    def all_reduce(self, values: Buffer, reduction: Reduction = Reduction.SUM) -> Pending:
        return self._start(self._native.all_reduce, values, reduction)

    def all_gather(self, own: Buffer, destination: Buffer) -> Pending:
        return self._start(self._native.all_gather, own, destination)

    def all_to_all(self, source: Buffer, destination: Buffer) -> Pending:
        return self._start(self._native.all_to_all, source, destination)

    def _start(self, start: Callable[..., int], *arguments: object) -> Pending:
        self._started += 1
        if self._started % STARTS_BETWEEN_POLLS == 0:
            self._poller.poll(0)
        return Pending(self._poller, start, *arguments)

    def _events(self) -> deque[PeerEvent]:
        if self._poller.events is None:
            raise Error(Status.INVALID, "only a server has events")
        return self._poller.events

    def _take_event(self) -> PeerEvent:
        if events := self._events():
            return events.popleft()
        status = Status.CLOSED if self._poller.is_closed else Status.TIMED_OUT
        raise Error(status, _native.describe(status))


def _match(sender: int | None, tag: int | None) -> tuple[int, int, int]:
    return ANY_RANK if sender is None else sender, tag or 0, 0 if tag is None else ALL_BITS
