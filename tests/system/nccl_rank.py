"""One of two ranks that move checked messages through NCCL's verbs transport, on every device.

It stands in for NCCL's core, which needs a GPU, and calls the transport as a network plugin.
Usage: nccl_rank.py LIBRARY FOLDER, under `urnic run -n 2`.
"""

import ctypes
import os
import random
import sys
import time
from ctypes import byref, c_int, c_void_p
from pathlib import Path
from typing import Any

# The members of ncclNet_v6_t after its name.
CALLS = ("init devices getProperties listen connect accept regMr regMrDmaBuf deregMr isend irecv "
         "iflush test closeSend closeRecv closeListen").split()
SIZES = [0, 1, 4096, 70_000, 4 << 20] * 4
HOST_MEMORY = 1

table = (c_void_p * (1 + len(CALLS))).in_dll(ctypes.CDLL(sys.argv[1]), "ncclNetIb")


def call(name: str, *arguments: Any) -> None:
    status = ctypes.CFUNCTYPE(c_int)(table[1 + CALLS.index(name)])(*arguments)
    assert status == 0, f"{name} gave {status}"


def obtain(name: str, *arguments: Any) -> c_void_p:
    """Calls until the last parameter is set."""
    result = c_void_p()
    while not result:
        call(name, *arguments, byref(result))
    return result


def finish(request: c_void_p) -> int:
    done, size = c_int(), c_int()
    while not done:
        call("test", request, byref(done), byref(size))
    return size.value


def connect(device: int, sends: bool) -> c_void_p:
    handle = ctypes.create_string_buffer(128)
    file = Path(sys.argv[2], f"handle{device}")
    if sends:
        while not file.exists():
            time.sleep(0.01)
        handle.raw = file.read_bytes()
        return obtain("connect", device, handle)
    listener = obtain("listen", device, handle)
    file.with_suffix(".draft").write_bytes(handle.raw)
    file.with_suffix(".draft").rename(file)
    return obtain("accept", listener)


def exchange(device: int, sends: bool) -> None:
    connection = connect(device, sends)
    buffer = ctypes.create_string_buffer(max(SIZES))
    region = obtain("regMr", connection, buffer, len(buffer), HOST_MEMORY)
    for number, size in enumerate(SIZES):
        message = random.Random(number).randbytes(size)
        if sends:
            ctypes.memmove(buffer, message, size)
            finish(obtain("isend", connection, buffer, size, 0, region))
        else:
            request = obtain("irecv", connection, 1, byref(ctypes.pointer(buffer)),
                             byref(c_int(len(buffer))), byref(c_int(0)), byref(region))
            assert finish(request) == size and buffer.raw[:size] == message
    call("deregMr", connection, region)


def main() -> None:
    call("init", None)
    devices = c_int()
    call("devices", byref(devices))
    for device in range(devices.value):
        exchange(device, os.environ["URNIC_RANK"] == "0")
    print(f"all right on {devices.value} devices")


main()
