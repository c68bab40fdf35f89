"""Batches of 4,096 puts of 16 KiB, each to a random place, on two ranks. Rank 0 prints GB/s."""

import random
import time

import urnic_zerocopy as zc

PIECES = 4096
PIECE_BYTES = 16 << 10
ROUNDS = 40


def main() -> None:
    with zc.Node.join() as node:
        memory = bytearray([node.rank + 1]) * (PIECES * PIECE_BYTES)
        region = node.region(memory)
        name = bytearray(bytes(region.remote()))
        node.share(1, name).wait()
        if node.rank == 0:
            remote = zc.RemoteSlice(bytes(name))
            starts = range(0, len(memory), PIECE_BYTES)
            places = random.Random(1).sample(starts, PIECES)
            pieces = [(remote.slice(place, PIECE_BYTES),
                       memoryview(memory)[start:start + PIECE_BYTES])
                      for start, place in zip(starts, places)]
            for rounds in (ROUNDS // 10, ROUNDS):
                began = time.perf_counter()
                for _ in range(rounds):
                    node.put_batch(pieces).wait()
                seconds = time.perf_counter() - began
            print(1e-9 * ROUNDS * len(memory) / seconds)
        node.barrier().wait()
        if memory.count(1) != len(memory):
            raise RuntimeError("the batch delivered wrong bytes")


if __name__ == "__main__":
    main()
