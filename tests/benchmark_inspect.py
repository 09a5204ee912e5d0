#!/usr/bin/env python3
"""Measures `cltrace inspect` and `cltrace view` on long traces of tests/programs/simulation.c.

    tests/benchmark_inspect.py --cltrace PATH [--driver NAME]... [--rounds N]

The search for a NaN in the last of 10,000 launches is timed against a sandboxed replay. The viewer is timed from its start
until it has sent its first page's data, for a trace of a million calls. Each figure is the median of the rounds.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
import urllib.request
from pathlib import Path
from signal import SIGINT

from benchmark_sanitize import Bench
from workloads import ROOT, script

# A step has two launches and one more call.
STEPS_FOR_LAUNCHES = 5_000
STEPS_FOR_CALLS = 315_000


def search(bench: Bench, elements: int, rounds: int) -> str:
    steps = STEPS_FOR_LAUNCHES
    trace = bench.capture("search.cltrace", "./simulation", str(steps), str(elements), str(steps - 1))
    ratios = []
    for _ in range(rounds):
        replay, _ = bench.run(bench.cltrace, "replay", trace)
        seconds, printed = bench.run(bench.cltrace, "inspect", trace, "--find", "nan")
        assert "line 3" in printed, printed
        ratios.append(seconds / replay)
    return f"{bench.driver}: with {elements:,} elements, finding the NaN takes {statistics.median(ratios):.1f} replays"


def seconds_to_open(bench: Bench, trace: str) -> float:
    started = time.perf_counter()
    command = [bench.cltrace, "view", trace, "--no-open"]
    with subprocess.Popen(command, cwd=bench.folder, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as viewer:
        assert viewer.stdout
        address = viewer.stdout.readline().strip()
        urllib.request.urlopen(f"{address}api/session").read()
        seconds = time.perf_counter() - started
        viewer.send_signal(SIGINT)
    return seconds


def opening(bench: Bench, rounds: int) -> str:
    trace = bench.capture("long.cltrace", "./simulation", str(STEPS_FOR_CALLS), "128", "-1")
    seconds = statistics.median(seconds_to_open(bench, trace) for _ in range(rounds))
    reading = statistics.median(bench.run(bench.cltrace, "check", trace)[0] for _ in range(rounds))
    return f"the viewer opens a million calls in {seconds:.2f} s, {seconds / reading:.1f} times the time of `check`"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cltrace", type=Path, required=True, help="a release build")
    parser.add_argument("--driver", action="append", help="pocl and intel by default")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        source = ROOT / "tests/programs/simulation.c"
        subprocess.run(["cc", "-O2", "-I", ROOT / "samples", source, "-o", f"{folder}/simulation", "-lOpenCL", "-lm"], check=True)
        vendors = Path(script("drivers"))
        for driver in options.driver or ["pocl", "intel"]:
            bench = Bench(options.cltrace.resolve(), folder, driver, {"OCL_ICD_VENDORS": f"{vendors / driver}/"})
            for elements in (256, 262_144):
                print(search(bench, elements, options.rounds), flush=True)
        print(opening(bench, options.rounds))


if __name__ == "__main__":
    main()
