"""The memory of other devices: dma-bufs, and that of GPUs."""

import os
import shutil
from pathlib import Path

from bench.processes import RELEASE, run
from tests.system.fabric import Fabric, require
from tests.system.test_network import KERNEL_PEER


def test_a_peer_writes_and_reads_a_dma_buf() -> None:
    require(KERNEL_PEER.exists() and os.geteuid() == 0, "../shared and root")
    run([KERNEL_PEER, "--prepare"], 1200)
    script = " && ".join(
        f"{RELEASE}/bin/urnic run {option} -- {RELEASE}/tests/device_memory dma-buf"
        for option in ("", "--wire"))
    output = run([KERNEL_PEER, "--timeout", "300", "--guest", script], 400)
    assert output.count("the dma-buf was written and read") == 2, output


def test_gpu_memory_is_refused_with_settings_that_avoid_it(plain: Fabric, scratch: Path) -> None:
    # Any library stands in for the driver's, since only its name counts.
    library = shutil.copy(next(Path("/usr/lib").glob("*/libz.so.1")), scratch / "libcuda.so.1")
    status, output = plain.attempt([plain.program("device_memory"), "gpu", library])
    assert status == 1 and "device_memory: ibv_reg_mr: Bad address" in output, output
    assert "has loaded libcuda.so" in output and "NCCL_NET_GDR_LEVEL=LOC" in output, output
