"""The Python package, as both ranks of a job run it. tests/system/test_python.py starts them."""

import asyncio
import gc
import os
import pickle
import signal
import threading
import weakref
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import urnic_zerocopy as zc


@pytest.fixture(scope="module")
def job() -> Iterator[zc.Node]:
    with zc.Node.join() as joined:
        yield joined


@pytest.fixture
def node(job: zc.Node) -> Iterator[zc.Node]:
    yield job
    job.barrier().within(60).wait()


class Tensor:
    """Has DLPack and no buffer protocol, as PyTorch's tensors do."""

    def __init__(self, array: np.ndarray) -> None:
        self.__dlpack__ = array.__dlpack__


def remote_of_rank_0(node: zc.Node, region: zc.Region) -> zc.RemoteSlice:
    name = bytearray(bytes(region.remote()))
    node.share(0, name).wait()
    return zc.RemoteSlice(bytes(name))


def status_of(pending: zc.Pending) -> zc.Status:
    with pytest.raises(zc.Error) as failure:
        pending.wait()
    return failure.value.status


def test_any_contiguous_buffer_travels(node: zc.Node) -> None:
    values = np.arange(30_000, dtype=np.float32)
    sources = [values, values.tobytes(), memoryview(values)[:10], values.reshape(100, 300),
               Tensor(values.reshape(3, 1, -1)), b""]
    for tag, source in enumerate(sources):
        if node.rank == 0:
            node.send(1, source, tag).wait()
            continue
        size = node.probe().wait().size
        into = np.zeros(size // 4, np.float32)
        assert node.receive(Tensor(into) if tag % 2 else into).wait() == zc.Result(size, 0, tag, 0)
        assert (into == values[:len(into)]).all()


def test_what_is_no_buffer_is_named(node: zc.Node) -> None:
    matrix = np.zeros((4, 4))
    for wrong, words in (("text", "a str is no buffer"), (None, "None"), (b"abc", "read-only"),
                         (matrix[:, 0], "not contiguous"), (Tensor(matrix.T), "not contiguous"),
                         (np.array([object()]), "Python objects")):
        with pytest.raises((TypeError, ValueError), match=words):
            node.receive(wrong)
    with pytest.raises(zc.Error, match="there is no rank 2"):
        node.send(2, b"")
    with pytest.raises(TypeError, match="piece 0 of the batch"):
        node.put_batch([(b"", b"")])
    with pytest.raises(TypeError, match="byte order"):
        node.all_reduce(np.zeros(3, ">f4"))
    with pytest.raises(zc.Error, match="eager_bytes is 99999"):
        zc.Node.listen("@unused", options=zc.Options(eager_bytes=99_999))


def test_a_buffer_lives_until_its_operation_ends(node: zc.Node) -> None:
    source = np.full(100_000, node.rank, np.uint8)
    alive = weakref.ref(source)
    node.send(1 - node.rank, source)
    resizable = bytearray(100_000)
    pending = node.receive(resizable, tag=9)
    del source
    gc.collect()
    assert alive() is not None
    with pytest.raises(BufferError):
        resizable.clear()
    pending.cancel()
    assert status_of(pending) == zc.Status.CANCELLED
    node.barrier().wait()
    node.receive(resizable).wait()
    assert set(resizable) == {1 - node.rank}
    node.barrier().wait()
    resizable.clear()
    assert alive() is None


def test_batches_and_atomics(node: zc.Node) -> None:
    cache = np.arange(64 * 512, dtype=np.uint64).reshape(64, 512) * node.rank
    with node.region(cache) as region:
        remote = pickle.loads(pickle.dumps(remote_of_rank_0(node, region)))
        rows = [remote.slice(row * 4096, 4096) for row in range(64)]
        if node.rank == 1:
            assert node.put_batch(zip(reversed(rows), cache), notice=4).wait().size == cache.nbytes
            copy = np.zeros_like(cache)
            node.get_batch(zip(rows, copy)).wait()
            assert (copy == cache[::-1]).all()
            node.barrier().wait()
            word = rows[63].slice(8, 8)
            assert node.fetch_add(word, -1).wait().previous == 1
            assert node.compare_exchange(word, 0, 7).wait().previous == 0
            assert node.exchange(word, 0).wait().previous == 7
        else:
            count = np.zeros(1, np.uint64)
            node.receive(count, tag=4).wait()
            assert count[0] == cache.nbytes and cache[0, 0] == 63 * 512
            node.barrier().wait()
        node.barrier().wait()
    node.barrier().wait()
    assert status_of(node.put(remote, b"late")) == zc.Status.STALE


def test_collectives(node: zc.Node) -> None:
    for kind in (np.int8, np.uint32, np.int64, np.float32, np.float64):
        values = np.arange(50, dtype=kind) + node.rank
        node.all_reduce(values).wait()
        node.all_reduce(Tensor(values), zc.Reduction.MAX).wait()
        assert (values == np.arange(50) * 2 + 1).all()
    both = bytearray(2)
    node.all_gather(bytes([node.rank + 5]), both).wait()
    assert both == b"\5\6"
    node.all_to_all([b"ab", b"cd"][node.rank], both).wait()
    assert both == [b"ac", b"bd"][node.rank]


def test_threads_share_a_node_and_waits_release_the_gil(node: zc.Node) -> None:
    def converse(tag: int) -> int:
        number = np.zeros(1, np.int64)
        for _ in range(100):
            if node.rank == 0:
                node.send(1, number + 1, tag).wait()
            node.receive(number, tag=tag).within(60).wait()
            if node.rank == 1:
                node.send(0, number + 1, tag).wait()
        return int(number[0])

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(converse, range(4))) == [200 - node.rank] * 4


def test_a_signal_ends_a_wait_and_cancels(node: zc.Node) -> None:
    pending = node.receive(bytearray(1))
    threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGINT)).start()
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        pending.wait()
    signal.signal(signal.SIGINT, previous)
    assert status_of(pending) == zc.Status.CANCELLED


def test_asyncio(node: zc.Node) -> None:
    async def main() -> None:
        peer = 1 - node.rank
        buffers = [np.zeros(20_000, np.uint8) for _ in range(20)]
        await asyncio.gather(
            *(node.receive(buffer, peer, tag) for tag, buffer in enumerate(buffers)),
            *(node.send(peer, np.full(20_000, tag, np.uint8), tag) for tag in range(20)))
        assert [set(buffer) for buffer in buffers] == [{tag} for tag in range(20)]

        endless = node.receive(buffers[0], tag=99)
        with pytest.raises(asyncio.TimeoutError):
            await asyncio.wait_for(endless, 0.01)
        assert await asyncio.to_thread(status_of, endless) == zc.Status.CANCELLED
        with pytest.raises(zc.Error, match="deadline"):
            await node.probe(tag=99).within(0.01)

    asyncio.run(main())


def test_a_server_sees_its_clients_come_and_go() -> None:
    address = f"@urnic-python-{os.getpid()}"

    def be_a_client() -> None:
        with zc.Node.connect(address, zc.Options(join_timeout=30)) as client:
            client.send(0, bytes([client.rank])).wait()

    async def serve(server: zc.Node) -> None:
        visit = asyncio.create_task(asyncio.to_thread(be_a_client))
        event = await server.next_event()
        assert event == zc.PeerEvent(zc.PeerEventKind.JOINED, 1, "")
        message = bytearray(1)
        await server.receive(message, event.peer)
        await visit
        assert message == b"\1"

    with zc.Node.listen(address) as server:
        asyncio.run(serve(server))
        assert server.wait_for_event(60).kind == zc.PeerEventKind.LEFT
        with pytest.raises(zc.Error, match="deadline"):
            server.wait_for_event(0)
        pending = server.receive(bytearray(1))
    assert status_of(pending) == zc.Status.CLOSED
