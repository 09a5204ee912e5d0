#!/usr/bin/env python3
"""Measures what large and scattered memory, checkpoints and stacks cost, with tests/programs/shapes.c and tests/clbench.c.

    tests/benchmark_memory.py --binaries target/release [--driver NAME]... [--rounds N]

Each time is the median of the rounds.
"""

import argparse
import statistics
import subprocess
import tempfile
from pathlib import Path

from benchmark import ROOT, Bench

GIBIBYTE = "1024"
# A mode of clbench, and options for its capture.
OPTIONS = [("launches", "--stacks"), ("launches", "--keep-last", "1MB"), ("stream", "--keep-last", "100MB")]


class Shapes:
    def __init__(self, bench: Bench, rounds: int) -> None:
        self.bench, self.rounds = bench, rounds

    def loops(self, *program: str, options: tuple[str, ...] = ()) -> tuple[float, float]:
        """The seconds of the program's loop alone, and under capture."""
        alone, captured = [], []
        for _ in range(self.rounds):
            alone.append(self.bench.run(*program).figure("seconds"))
            captured.append(self.bench.capture(*program, options=options).figure("seconds"))
        return statistics.median(alone), statistics.median(captured)

    def large(self, mode: str) -> str:
        launches = self.bench.run("./shapes", mode, "64").figure("launches")
        alone, captured = self.loops("./shapes", mode, GIBIBYTE)
        return f"{mode} of 1 GiB: a launch takes {(captured - alone) / launches * 1e3:.2f} ms more"

    def many(self, mode: str) -> str:
        few, more = (self.loops("./shapes", mode, count) for count in ("3000", "30000"))
        return f"{mode}: 30,000 take {more[1] / few[1]:.1f} times as long as 3,000; alone, {more[0] / few[0]:.1f} times"

    def with_options(self, mode: str, *options: str) -> str:
        alone, captured = self.loops("./clbench", mode, options=options)
        return f"{mode} with {' '.join(options)}: {captured / alone:.2f} times, and {self.bench.size() / 1e6:.1f} MB"

    def checkpoint(self) -> str:
        """One round of `map` has a buffer of 64 MiB of noise, and the second launch of the program."""
        seconds = []
        for launch in ("999999", "2"):
            runs = [self.bench.capture("./clbench", "map", "0.0005", options=("--start-at-launch", launch)) for _ in range(9)]
            seconds.append(statistics.median(run.figure("seconds") for run in runs))
        return f"a checkpoint takes {(seconds[1] - seconds[0]) * 1024 / 64:.2f} s for each GiB of noise"

    def large_result(self, other: Bench) -> str:
        """A replay whose every value differs from the recording. The figures include the driver and its compiler."""
        peaks = []
        for mebibytes in ("1", GIBIBYTE):
            other.capture("./shapes", "large-result", mebibytes)
            peaks.append(self.bench.peak(*self.bench.replay_line()))
        return f"comparing 1 GiB that differs takes {peaks[1] - 1024:.0f} MiB beside the buffer; 1 MiB takes {peaks[0]:.0f} MiB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--binaries", type=Path, required=True, help="a built target/release")
    parser.add_argument("--driver", action="append", help="pocl and intel by default")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    vendors = Path(subprocess.check_output([ROOT / "scripts/drivers"], text=True).strip())
    with tempfile.TemporaryDirectory() as folder:
        for source in (ROOT / "tests/clbench.c", ROOT / "tests/programs/shapes.c"):
            line = ["cc", "-O2", f"-I{ROOT / 'samples'}", str(source), "-o", source.stem, "-lOpenCL", "-lm", "-lpthread"]
            subprocess.run(line, cwd=folder, check=True)

        def bench_on(driver: str) -> Bench:
            return Bench(options.binaries.resolve(), Path(folder), {"OCL_ICD_VENDORS": f"{vendors / driver}/"}, driver)

        for driver in options.driver or ["pocl", "intel"]:
            shapes = Shapes(bench_on(driver), options.rounds)
            for mode in ("large-svm", "large-host-memory"):
                print(f"{driver}: {shapes.large(mode)}", flush=True)
            for mode in ("many-allocations", "many-host-buffers"):
                print(f"{driver}: {shapes.many(mode)}", flush=True)
            for mode, *words in OPTIONS:
                print(f"{driver}: {shapes.with_options(mode, *words)}", flush=True)
            print(f"{driver}: {shapes.checkpoint()}", flush=True)
            print(f"{driver}: {shapes.large_result(bench_on('pocl' if driver == 'intel' else 'intel'))}", flush=True)


if __name__ == "__main__":
    main()
