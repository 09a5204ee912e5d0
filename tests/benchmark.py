#!/usr/bin/env python3
"""Measures tests/clbench.c alone, under capture and replayed, interleaved, and prints ratios.

    tests/benchmark.py [--driver NAME]... [--mode NAME]... [--rounds N] [--clintercept FOLDER]
    tests/benchmark.py --scaling

Each figure is the median of the rounds. --clintercept names a folder with the libOpenCL.so.1 of a
build of Intel's OpenCL Intercept Layer. --scaling measures time and memory on large traces instead.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
MODES = ["calls", "launches", "threads", "compute", "repeat", "noise", "stream", "map"]
# The whole of `map` moves 125 GiB.
SCALES = {"map": "0.1"}


@dataclass
class Ran:
    seconds: float
    output: str

    def figure(self, name: str) -> float:
        found = re.search(rf"{name}=([\d.]+)", self.output)
        assert found, self.output
        return float(found[1])


def note_peaks(process: int, peaks: dict[int, int]) -> None:
    """Keeps the highest resident size, in KiB, of the process and of each of its descendants."""
    with suppress(OSError):
        found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
        peaks[process] = max(peaks.get(process, 0), int(found[1]) if found else 0)
        for children in Path(f"/proc/{process}/task").glob("*/children"):
            for child in children.read_text().split():
                note_peaks(int(child), peaks)


class Bench:
    def __init__(self, binaries: Path, folder: Path, variables: dict[str, str], driver: str) -> None:
        self.cltrace, self.limits = str(binaries / "cltrace"), str(binaries / "examples/limits")
        self.folder, self.variables, self.driver = folder, variables, driver

    def run(self, *command: str, **variables: str) -> Ran:
        started, environment = time.perf_counter(), os.environ | self.variables | variables
        ran = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True, check=False)
        assert ran.returncode == 0, f"{command} failed: {ran.stdout}{ran.stderr[-1000:]}"
        return Ran(time.perf_counter() - started, ran.stdout)

    def weigh(self, *command: str) -> tuple[float, float]:
        """The seconds that it takes, and the sum of the peaks of all its processes in MiB."""
        started, peaks, null = time.perf_counter(), dict[int, int](), subprocess.DEVNULL
        with subprocess.Popen(command, cwd=self.folder, env=os.environ | self.variables, stdout=null, stderr=null) as child:
            while child.poll() is None:
                note_peaks(child.pid, peaks)
                time.sleep(0.002)
        assert child.returncode == 0, f"{command} failed"
        return time.perf_counter() - started, sum(peaks.values()) / 1024

    def peak(self, *command: str) -> float:
        """The most MiB that all its processes take at one time, for a command that has a finding."""
        most, null = 0, subprocess.DEVNULL
        with subprocess.Popen(command, cwd=self.folder, env=os.environ | self.variables, stdout=null, stderr=null) as child:
            while child.poll() is None:
                peaks = dict[int, int]()
                note_peaks(child.pid, peaks)
                most = max(most, sum(peaks.values()))
                time.sleep(0.005)
        assert child.returncode == 1, f"{command} found nothing"
        return most / 1024

    def capture(self, *command: str, options: tuple[str, ...] = ()) -> Ran:
        (self.folder / "t.cltrace").unlink(missing_ok=True)
        return self.run(self.cltrace, "capture", *options, "-o", "t.cltrace", "--", *command)

    def seconds_to_write(self, size: int) -> float:
        """For a file that takes the trace's place, as a capture's does."""
        path, block = self.folder / "t.cltrace", os.urandom(1 << 20)
        path.unlink()
        started = time.perf_counter()
        with path.open("wb", buffering=0) as file:
            for _ in range(size >> 20):
                file.write(block)
        return time.perf_counter() - started

    def size(self) -> int:
        return (self.folder / "t.cltrace").stat().st_size

    def replay_line(self) -> tuple[str, ...]:
        # With the user's driver cache, as the native program has it.
        return self.cltrace, "replay", "t.cltrace", "--device", self.driver, "--no-sandbox"

    def intercepted(self, library: Path, mode: str, scale: float, **settings: str) -> float:
        """How many times slower the loop is under CLIntercept."""
        dump = self.folder / "intercept"
        variables = {f"CLI_{name}": value for name, value in settings.items()} | {"CLI_DumpDir": str(dump)}
        native = self.run("./clbench", mode, str(scale))
        ran = self.run("./clbench", mode, str(scale), LD_LIBRARY_PATH=str(library), **variables)
        assert dump.exists(), "CLIntercept did not run"
        shutil.rmtree(dump)
        return ran.figure("seconds") / native.figure("seconds")

    def measure(self, mode: str, rounds: int, limits: dict[str, float], clintercept: Path | None) -> str:
        program, samples = ("./clbench", mode, SCALES.get(mode, "1")), defaultdict(list)
        # These fill the driver's cache.
        self.capture("./clbench", mode, "0.01")
        self.run(*self.replay_line())
        for _ in range(rounds):
            native, captured = self.run(*program), self.capture(*program)
            loop, added = native.figure("seconds"), captured.figure("seconds") - native.figure("seconds")
            decompression = float(self.run(self.limits, "t.cltrace").output)
            if mode in ("noise", "stream"):
                unwritten = self.run(self.cltrace, "capture", "-o", os.devnull, "--", *program)
                samples["unwritten"].append(unwritten.figure("seconds") / loop)
            replay = self.run(*self.replay_line()).seconds
            size = self.size()
            if mode in ("noise", "stream"):
                samples["disk"].append(self.seconds_to_write(size) / loop)
            for name, value in {
                "native": loop,
                "loop": captured.figure("seconds") / loop,
                "whole": captured.seconds / native.seconds,
                "ns": added / native.figure("calls") * 1e9,
                "passes": added * limits["hash"] * 1e9 / max(native.figure("bytes"), 1),
                "replay": replay / max(native.seconds, decompression),
            }.items():
                samples[name].append(value)
        median = {name: statistics.median(values) for name, values in samples.items()}
        loop_text, file = f"{median['loop']:.2f}×", f"{size / 2**20:.1f} MiB"
        if mode == "calls":
            loop_text = f"+{median['ns']:.0f} ns = {median['ns'] / limits['clock_ns']:.1f} clock reads"
        if mode == "map":
            loop_text = f"+{median['passes']:.1f} hashing passes"
        if mode in ("calls", "launches", "threads"):
            if mode == "threads":
                self.capture(*program, options=("--contents", "none"))
            file = f"{self.size() / native.figure('calls'):.1f} B a call"
        if mode in ("noise", "stream"):
            file = f"{size / native.figure('bytes'):.1%} of the data"
            loop_text += f"; {median['unwritten']:.2f}× to `/dev/null`; writing the file alone {median['disk']:.2f}×"
        if mode == "stream":
            slower = self.capture(*program, options=("--small",)).figure("seconds") / median["native"]
            file += f"; `--small` {self.size() / native.figure('bytes'):.1%} at {slower:.1f}×"
        cells = [self.driver, mode, f"{median['native']:.3f} s", loop_text, f"{median['whole']:.2f}×", file]
        cells.append(f"{median['replay']:.2f}×")
        if clintercept:
            log = self.intercepted(clintercept, mode, 0.1, CallLogging="1", LogToFile="1")
            full = self.intercepted(clintercept, mode, 0.02 if mode in ("launches", "threads", "map") else 0.2, CaptureReplay="1")
            cells += [f"{log:.1f}×", f"{full:.1f}×"]
        return "| " + " | ".join(cells) + " |"

    def start_up(self) -> str:
        pairs = [(self.run("clinfo").seconds, self.capture("clinfo").seconds) for _ in range(25)]
        alone, captured = (statistics.median(side) for side in zip(*pairs))
        return f"{self.driver}: `clinfo` takes {alone * 1e3:.0f} ms, and {captured / alone - 1:+.1%} under capture."

    def scaling(self) -> None:
        print("| trace | capture adds | info --quick | info | dump | check | diff | replay |\n" + "|---" * 8 + "|")
        self.run("./clbench", "calls", "0.01")
        self.run("./clbench", "noise", "0.01")
        for mode, scale in [("calls", "0.5"), ("calls", "5"), ("noise", "1"), ("noise", "10")]:
            program, trace = ("./clbench", mode, scale), "t.cltrace"
            (self.folder / trace).unlink(missing_ok=True)
            native = self.weigh(*program)[1]
            captured = self.weigh(self.cltrace, "capture", "-o", trace, "--", *program)[1]
            lines = [["info", "--quick", trace], ["info", trace], ["dump", trace], ["check", trace], ["diff", trace, trace]]
            runs = [self.weigh(self.cltrace, *line) for line in lines]
            seconds, replayed = self.weigh(*self.replay_line())
            calls = json.loads(self.run(self.cltrace, "info", "--quick", "--json", trace).output)["calls"]
            cells = [f"{calls:,} calls, {self.size() / 1e6:,.0f} MB", f"{captured - native:.0f} MiB"]
            cells += [f"{seconds:.2f} s, {peak:.0f} MiB" for seconds, peak in [*runs, (seconds, replayed)]]
            print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--driver", action="append", help="pocl and intel by default")
    parser.add_argument("--mode", action="append", choices=MODES)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--clintercept", type=Path)
    parser.add_argument("--scaling", action="store_true")
    parser.add_argument("--binaries", type=Path, help="a built target/release; the drivers are then the environment's")
    options = parser.parse_args()

    vendors = None
    if not options.binaries:
        subprocess.run(["cargo", "build", "--release", "--bins", "--examples"], cwd=ROOT, check=True)
        vendors = Path(subprocess.check_output([ROOT / "scripts/drivers"], text=True).strip())
    binaries = (options.binaries or ROOT / "target/release").resolve()
    with tempfile.TemporaryDirectory() as folder:
        compile_line = ["cc", "-O2", str(ROOT / "tests/clbench.c"), "-o", "clbench", "-lOpenCL", "-lm", "-lpthread"]
        subprocess.run(compile_line, cwd=folder, check=True)
        benches = [
            Bench(binaries, Path(folder), {"OCL_ICD_VENDORS": f"{vendors / driver}/"} if vendors else {}, driver)
            for driver in options.driver or ["pocl", "intel"]
        ]
        if options.scaling:
            return benches[0].scaling()
        limits = json.loads(benches[0].run(benches[0].limits).output)
        print(f"Limits: a clock read {limits['clock_ns']:.0f} ns; copying {limits['copy']:.1f} GB/s;", end=" ")
        print(f"hashing {limits['hash']:.1f} GB/s; zstd level 1 on floats {limits['zstd']:.1f} GB/s;", end=" ")
        print(f"writing a new file {limits['write']:.1f} GB/s.\n")
        columns = ["driver", "mode", "native loop", "capture: loop", "capture: whole command", "file", "replay"]
        columns += ["CLIntercept: log", "CLIntercept: capture"] if options.clintercept else []
        print("| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|")
        for bench in benches:
            for mode in options.mode or MODES:
                print(bench.measure(mode, options.rounds, limits, options.clintercept), flush=True)
        print("", *(bench.start_up() for bench in benches), sep="\n")


if __name__ == "__main__":
    main()
