"""Captures as mirror ports and sniffers make them say nothing that the clean ones do not."""

import os
import random
import re
from pathlib import Path

import pytest

from bench.processes import RELEASE, run
from tests.system import mirror_forms as forms
from tests.system.capture_forms import ETHERNET, Frames, pcap, read_frames
from tests.system.fabric import SHARED
from tests.system.test_view_captures import EXPECTED
from tests.system.viewing import Op, attempt, capture, ops_in, view

IWARP = ["iwarp-rping", "iwarp-send-write-read", "iwarp-terminate", "iwarp-reject"]
# Among real resends, a packet that the sniffer missed looks like one that the network lost.
WITH_RESENDS = ["rc-nak-rnr", "rc-loss-request", "rc-loss-response"]
SEEDS = 5000 if "URNIC_TEST_SOAK" in os.environ else 400


def saved(scratch: Path, frames: Frames, link_type: int = ETHERNET, name: str = "spoilt") -> Path:
    (scratch / name).write_bytes(pcap(frames, link_type))
    return scratch / name


def counted_packets(text: str) -> int:
    [(total, parts)] = re.findall(r"the input has (\d+) packets?: (.*)", text)
    assert int(total) == sum(int(part.split()[0]) for part in parts.split(", "))
    return int(total)


@pytest.mark.parametrize("form", ["cut", "doubled", "port", "erspan", "dropped", "unknown"])
def test_the_field_cases(form: str) -> None:
    capture("uc")
    assert " right" in run(["env", f"URNIC={RELEASE}/bin/urnic", SHARED / "field/mirror.py", form])


@pytest.mark.parametrize("tunnel", forms.TUNNELS)
def test_tunnels_are_unwrapped(tunnel: str, scratch: Path) -> None:
    for name in ("rc-read", "cm-rping-ipv6", "iwarp-rping"):
        frames = read_frames(capture(name))
        file = saved(scratch, [(time, forms.TUNNELS[tunnel](frame)) for time, frame in frames])
        assert ops_in(file) == ops_in(capture(name)), name
    # tshark agrees that the frames are in this tunnel.
    assert "iwarp_mpa" in run(["tshark", "-r", file, "-T", "fields", "-e", "frame.protocols"])


@pytest.mark.parametrize("name", ["rc-loss-request", "cm-rping", "rc-ipv6", "ud"])
def test_roce_v1_infiniband_and_erf(name: str, scratch: Path) -> None:
    def psns_by_tshark(file: Path) -> list[str]:
        return re.findall(r"(?m)^\d+$", run(["tshark", "-r", file, "-T", "fields",
                                            "-e", "infiniband.bth.psn"]))

    def without_ends(ops: list[Op]) -> list[tuple[str, str, dict[str, str]]]:
        return [(op.summary(), op.route, op.findings) for op in ops]

    frames, clean = read_frames(capture(name)), ops_in(capture(name))
    file = saved(scratch, [(time, forms.as_roce_v1(frame)) for time, frame in frames])
    assert ops_in(file) == clean and len(psns_by_tshark(file)) == len(frames)
    for is_global in (False, True):
        packets = [(time, forms.as_infiniband(frame, is_global)) for time, frame in frames]
        file = saved(scratch, packets, forms.INFINIBAND)
        assert without_ends(ops_in(file)) == without_ends(clean)
        file = saved(scratch, [(time, forms.in_erf(21, packet, time)) for time, packet in packets],
                     forms.ERF)
        assert without_ends(ops_in(file)) == without_ends(clean)
        assert "LID " in ops_in(file)[0].requester and "ICRC" not in view("--text", file)
    assert psns_by_tshark(file) == psns_by_tshark(capture(name))
    (scratch / "native").write_bytes(b"".join(
        forms.in_erf(2, bytes(2) + frame, time) for time, frame in frames))
    assert psns_by_tshark(scratch / "native") == psns_by_tshark(capture(name))
    assert ops_in(scratch / "native") == clean


def test_wrong_icrcs_are_the_captures_only_if_they_were_accepted(scratch: Path) -> None:
    frames = [(time, frame[:-1] + bytes([frame[-1] ^ 1]))
              for time, frame in read_frames(capture("rc-write"))]
    file = saved(scratch, frames)
    assert ops_in(file) == ops_in(capture("rc-write"))
    assert "the capture has altered them" in view("--text", file)
    requests = [entry for entry in frames if forms.source_of(entry[1]) == frames[0][1][26:30]]
    assert all("bad ICRC" in op.findings for op in ops_in(saved(scratch, requests)))


def test_one_direction_shows_no_outcome_and_no_fault(scratch: Path) -> None:
    frames = read_frames(capture("rc-read"))
    requests = [entry for entry in frames if forms.source_of(entry[1]) == frames[0][1][26:30]]
    file = saved(scratch, requests)
    assert [(op.summary(), op.findings) for op in ops_in(file)] == [
        (f"{summary} unfinished", {}) for summary in EXPECTED["rc-read"]]
    assert "one direction only" in view("--text", file)


def test_pause_frames_are_counted_beside_their_stall(scratch: Path) -> None:
    frames = [(10**9 + 2 * index + 3000 * (index > 20), frame)
              for index, (_, frame) in enumerate(read_frames(capture("rc-send-long")))]
    pauses = [(frames[20][0] + delay, forms.pause_frame(3, quanta))
              for delay, quanta in ((1, 65535), (1000, 65535), (2000, 65535), (2999, 0))]
    file = saved(scratch, sorted([*frames, *pauses, (frames[-1][0] + 5, pauses[0][1])]))
    [op] = ops_in(file)
    assert op.findings == {"pause": "1 stall while the link was told to pause: "
                                    "3 ms with 3 pause frames for priority 3 (inferred)"}
    assert "5 of flow control" in view("--text", file)
    assert run(["tshark", "-r", file, "-Y", "macc.cbfc.pause_time.c3 > 0"]).count("Flow") == 4
    assert ops_in(saved(scratch, frames))[0].findings == {}


def psns_of(op: Op) -> set[tuple[str, int]]:
    numbers = re.match(r"PSN (\d+)(?:-(\d+))?", op.route)
    if not numbers:
        return set()
    first = int(numbers[1])
    count = (int(numbers[2] or first) - first) % 2**24 + 1
    return {(op.requester.split("/")[0], (first + index) % 2**24) for index in range(count)}


def assert_nothing_is_invented(shown: list[Op], clean: list[Op]) -> None:
    for op in shown:
        truths = [truth for truth in clean if psns_of(truth) & psns_of(op)] or [
            truth for truth in clean if truth.kind == op.kind]
        assert set(op.findings) - {"gap"} <= {kind for truth in truths for kind in truth.findings}
        assert op.status in {"unfinished", *(truth.status for truth in truths)}, op
        if size := re.match(r"(at least )?(\d+) B", op.details):
            # Without its responses, a READ seems to have the PSNs up to the next request.
            truth = truths[0] if psns_of(op) else op
            true_size = int(truth.details.split()[0])
            assert int(size[2]) <= true_size if size[1] else int(size[2]) == true_size, op


def into_files(frames: Frames, dice: random.Random, may_skew: bool) -> list[Frames]:
    """As one file, as two that follow each other, one for each direction, or one for each host."""
    skew = dice.choice([0, -7_000_000, 40_000]) if may_skew else 0
    sender = forms.source_of(frames[0][1])
    half = len(frames) // 2
    files = dice.choice([
        [frames], [frames], [frames[half:], frames[:half]],
        [[(time, frame) for time, frame in frames if forms.source_of(frame) == sender],
         [(time, frame) for time, frame in frames if forms.source_of(frame) != sender]],
        [frames, [(time + skew + 1, frame) for time, frame in frames]]])
    return [file for file in files if file]


def test_all_damage_together_invents_nothing(scratch: Path) -> None:
    names = [*EXPECTED, *IWARP]
    clean = {name: ops_in(capture(name)) for name in names}
    for seed in range(SEEDS):
        dice = random.Random(seed)
        name = names[seed % len(names)]
        frames = read_frames(capture(name))
        is_roce = name not in IWARP
        misses = is_roce and name not in WITH_RESENDS and dice.random() < 0.6
        if misses:
            deaf_to = forms.source_of(dice.choice(frames)[1]) if dice.random() < 0.2 else b""
            share = dice.choice([0.05, 0.2, 0.4])
            frames = [entry for entry in frames
                      if dice.random() > share and forms.source_of(entry[1]) != deaf_to] or frames
        files = into_files(frames, dice, True) if is_roce else [frames]
        damages = [damage for damage in (forms.with_unknown_opcodes, forms.with_other_ports,
                                         forms.doubled) if dice.random() < 0.5]
        if len(files) == 1 and dice.random() < 0.4:
            damages.append(forms.with_a_clock_step)
        wrap = dice.choice([bytes, bytes, *forms.TUNNELS.values()])
        kept = dice.choice([160, 256, None]) if is_roce else None
        paths, total = [], 0
        for index, file in enumerate(files):
            for damage in damages:
                file = damage(file, dice)
            total += len(file)
            paths.append(saved(scratch, [(time, wrap(frame[:kept])) for time, frame in file],
                               name=f"file{index}"))

        story = f"seed {seed}: {name}, {len(files)} files, {[each.__name__ for each in damages]}"
        result = attempt("view", "--text", *paths)
        assert result.returncode == 0 and counted_packets(result.stdout) == total, (story, result)
        try:
            assert_nothing_is_invented(ops_in(*paths), clean[name]) if is_roce else None
            if not misses:
                # How long the wait was in which the clock stepped cannot be known.
                unknown = {"timeout"} if forms.with_a_clock_step in damages else set()
                shown, truth = ([(op.summary(), op.route, op.findings.keys() - unknown)
                                 for op in ops] for ops in (ops_in(*paths), clean[name]))
                assert shown == truth
        except (AssertionError, ValueError) as error:
            pytest.fail(f"{story}: {error}\n{result.stdout}")


def test_running_out_of_memory_says_what_to_do(scratch: Path) -> None:
    (time, request), _ = read_frames(capture("rc-write"))[:2]
    frames = [(time + psn, forms.patched(request, 51, psn.to_bytes(3, "big")))
              for psn in range(400_000)]
    with pytest.raises(RuntimeError, match=r"(?s)status 125\n.*memory ran out.*editcap -c"):
        run(["prlimit", f"--as={64 << 20}", RELEASE / "bin/urnic", "view",
             saved(scratch, frames), "-o", scratch / "page"])


@pytest.mark.parametrize("case", ["view_many_qps", "capture_after_full_disk"])
def test_the_stress_cases(case: str) -> None:
    capture("uc")
    assert "1 passed, 0 failed" in run(["env", f"URNIC={RELEASE}/bin/urnic", f"ONLY={case}",
                                        SHARED / "stress/run"])
