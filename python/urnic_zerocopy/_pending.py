"""An operation under way, and how threads and event loops wait for it."""

import asyncio
import threading
from collections import Counter, deque
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any

from urnic_zerocopy import _native
from urnic_zerocopy._values import Error, PeerEvent, PeerEventKind, Result, Status

# Python handles signals only between calls, so no call blocks for longer than this.
LONGEST_POLL = 0.1


class Poller:
    """One thread at a time polls the node, for all that wait."""

    def __init__(self, native: _native.Node) -> None:
        self.native = native
        # It is None while nobody takes events, which are then dropped.
        self.events: deque[PeerEvent] | None = None
        self.is_closed = False
        self._changed = threading.Condition()
        self._is_polling = False
        # The futures of coroutines, by the operation or the queue of events that they wait for.
        self._awaiting: dict[int, list[asyncio.Future[None]]] = {}
        self._loops: Counter[asyncio.AbstractEventLoop] = Counter()
        self._descriptor = -1

    def poll(self, seconds: float, is_done: Callable[[], bool] = lambda: False) -> None:
        with self._changed:
            if is_done():
                return
            if self._is_polling:
                self._changed.wait(seconds)
                return
            self._is_polling = True
        changed: list[object] = []
        try:
            completed, events = self.native.poll(seconds)
            changed += completed
            if self.events is not None and (events or self.is_closed):
                self.events.extend(PeerEvent(PeerEventKind(kind), peer, reason)
                                   for kind, peer, reason in events)
                changed.append(self.events)
        finally:
            with self._changed:
                self._is_polling = False
                self._changed.notify_all()
                for subject in changed:
                    for future in self._awaiting.get(id(subject), ()):
                        with suppress(RuntimeError):  # Its loop has been closed.
                            future.get_loop().call_soon_threadsafe(_resolve, future)

    def block_until(self, is_done: Callable[[], bool]) -> None:
        while not is_done():
            self.poll(LONGEST_POLL, is_done)

    async def wait_until(self, is_done: Callable[[], bool], subject: object) -> None:
        loop = asyncio.get_running_loop()
        while not is_done():
            if self._descriptor < 0:
                self._descriptor = self.native.descriptor()
            future: asyncio.Future[None] = loop.create_future()
            with self._changed:
                self._awaiting.setdefault(id(subject), []).append(future)
                self._loops[loop] += 1
                if self._loops[loop] == 1:
                    loop.add_reader(self._descriptor, self.poll, 0)
            try:
                if not is_done():
                    await future
            finally:
                self._stop_awaiting(subject, future)

    def _stop_awaiting(self, subject: object, future: "asyncio.Future[None]") -> None:
        loop = future.get_loop()
        with self._changed:
            self._awaiting[id(subject)].remove(future)
            if not self._awaiting[id(subject)]:
                del self._awaiting[id(subject)]
            self._loops[loop] -= 1
            if self._loops[loop] == 0:
                del self._loops[loop]
                loop.remove_reader(self._descriptor)

    def close(self) -> None:
        self.native.close()
        self.is_closed = True
        with self._changed:
            self._changed.wait_for(lambda: not self._is_polling)
        self.poll(0)


def _resolve(future: "asyncio.Future[None]") -> None:
    if not future.done():
        future.set_result(None)


class Pending:
    """Call `wait` on it, or await it. Its buffers are kept alive until it ends."""

    __slots__ = ("_poller", "_number", "_outcome")

    def __init__(self, poller: Poller, start: Callable[..., int], *arguments: object) -> None:
        self._poller = poller
        self._outcome: tuple[int, int, int, int, int] | None = None
        self._number = start(self, *arguments)

    def done(self) -> bool:
        """Returns whether it has ended, without blocking."""
        self._poller.poll(0, self._has_ended)
        return self._has_ended()

    def cancel(self) -> None:
        """Asks for an early end. A transfer that has begun completes."""
        self._poller.native.cancel(self._number, None)

    def within(self, seconds: float) -> "Pending":
        """Cancels it after this time, with the status TIMED_OUT."""
        self._poller.native.cancel(self._number, seconds)
        return self

    def wait(self) -> Result:
        """Blocks without the GIL. Raises Error if the operation failed."""
        try:
            self._poller.block_until(self._has_ended)
        except BaseException:
            self.cancel()
            raise
        return self._result()

    def __await__(self) -> Generator[Any, None, Result]:
        try:
            yield from self._poller.wait_until(self._has_ended, self).__await__()
        except asyncio.CancelledError:
            self.cancel()
            raise
        return self._result()

    def _has_ended(self) -> bool:
        return self._outcome is not None

    def _result(self) -> Result:
        assert self._outcome is not None
        status, size, peer, tag, previous = self._outcome
        if status == Status.OK:
            return Result(size, peer if peer >= 0 else None, tag, previous)
        reason = _native.describe(status)
        if peer >= 0:
            cause = self._poller.native.failure(peer) if status == Status.PEER_FAILED else ""
            reason += f" (rank {peer}: {cause})" if cause else f" (rank {peer})"
        raise Error(status, reason)
