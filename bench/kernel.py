"""urnic and the kernel's Soft-RoCE in turn, inside one emulated guest."""

import shlex
import statistics
import tempfile
from pathlib import Path

from bench.measures import perftest_figure
from bench.processes import RELEASE, ROOT, run

KERNEL_PEER = ROOT.parent / "shared/tools/kernel-peer"
ROUNDS = 3
# The tool, the size of a message, and how many.
CASES = [("ib_send_lat", 8, 1000), ("ib_write_bw", 65536, 300)]

URNIC = f"{shlex.quote(str(RELEASE / 'bin/urnic'))} run"
# What stands before a tool, and the index of the IPv4 GID.
ADAPTERS = {"Soft-RoCE": ("", 1), "urnic --wire": (f"{URNIC} --wire --", 0),
            "urnic": (f"{URNIC} --", 0)}


def guest_script() -> str:
    lines = ["set -e"]
    for turn in range(ROUNDS):
        for tool, size, iterations in CASES:
            for index, (prefix, gid) in enumerate(ADAPTERS.values()):
                command = f"{prefix} {tool} -F -u 20 -x {gid} -s {size} -n {iterations}"
                lines += [f"{command} >/dev/null &",
                          "until ss -Hltn | grep -q :18515; do sleep 0.1; done",
                          f'{command} 127.0.0.1 >"$KP_DIR/{tool}.{index}.{turn}"', "wait $!"]
    return "\n".join(lines)


def main() -> None:
    if not KERNEL_PEER.exists():
        raise SystemExit(f"bench: this needs {KERNEL_PEER}")
    run([KERNEL_PEER, "--prepare"], 1200)
    with tempfile.TemporaryDirectory() as folder:
        run([KERNEL_PEER, "--cpus", "2", "--mtu", "4200", "--timeout", "600", "--dir", folder,
             "--guest", guest_script()], 700)
        print(f"\n| Emulated | {' | '.join(ADAPTERS)} |\n|---|---|---|---|")
        for tool, size, _ in CASES:
            unit, scale = ("us", 1) if "_lat" in tool else ("MB/s", 1000)
            medians = [statistics.median(perftest_figure(tool, size, output.read_text())
                                         for output in Path(folder).glob(f"{tool}.{index}.*"))
                       for index in range(len(ADAPTERS))]
            cells = " | ".join(f"{median * scale:.1f} {unit}" for median in medians)
            print(f"| {tool} {size:,} B | {cells} |")
