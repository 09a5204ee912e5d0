#!/usr/bin/env python3
"""Measures what `cltrace sanitize` costs, and prints ratios.

    tests/benchmark_sanitize.py --cltrace PATH [--driver NAME]... [--rounds N]
    tests/benchmark_sanitize.py --cltrace PATH --here NAME --side N [TRACE]...

First the kernel of tests/programs/product.c runs plain, with checks, and under Oclgrind with race detection. Then the
whole command is timed against a plain sandboxed replay of real programs. With --here, the driver is the environment's,
Oclgrind is left out, and the real programs are the traces given. Each figure is the median of the rounds.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from workloads import ROOT, applications, libraries, script

# The first launch builds the kernel on some drivers, so launches are timed by the difference between two traces.
LAUNCHES = (1, 4)
# Oclgrind runs a smaller product. Its time is scaled by the number of multiplications.
OCLGRIND_SIDE = 128


class Bench:
    def __init__(self, cltrace: Path, folder: str, driver: str, variables: dict[str, str]) -> None:
        self.cltrace, self.folder, self.driver, self.variables = str(cltrace), folder, driver, variables

    def run(self, *command: str) -> tuple[float, str]:
        """The seconds that it takes, and what it prints."""
        started, environment = time.perf_counter(), os.environ | self.variables
        ran = subprocess.run(command, cwd=self.folder, env=environment, capture_output=True, text=True, check=False)
        assert ran.returncode in (0, 1), f"{command} failed: {ran.stdout}{ran.stderr[-1000:]}"
        return time.perf_counter() - started, ran.stdout

    def capture(self, name: str, *command: str) -> str:
        Path(self.folder, name).unlink(missing_ok=True)
        self.run(self.cltrace, "capture", "--from-source", "-o", name, "--", *command)
        return name

    def checked_launches(self, trace: str) -> float:
        report = json.loads(self.run(self.cltrace, "sanitize", trace, "--json", "--device", self.driver)[1])
        assert not report["findings"] and report["coverage"]["checked"] == report["coverage"]["launches"], report
        return float(report["seconds"]["launches"])

    def kernel(self, side: int, rounds: int, has_oclgrind: bool) -> str:
        few, many = (self.capture(f"{count}.cltrace", "./product", str(side), str(count)) for count in LAUNCHES)
        plain, checked, simulated = [], [], []
        for _ in range(rounds):
            plain.append(float(self.run("./product", str(side), "4")[1]))
            checked.append((self.checked_launches(many) - self.checked_launches(few)) / (LAUNCHES[1] - LAUNCHES[0]))
            if has_oclgrind:
                seconds = float(self.run("oclgrind", "--data-races", "./product", str(OCLGRIND_SIDE), "1")[1])
                simulated.append(seconds * (side / OCLGRIND_SIDE) ** 3)
        ours = statistics.median(checked)
        text = f"{self.driver}: a product of side {side} takes {ours * 1e3:.0f} ms with checks"
        text += f", {ours / statistics.median(plain):.1f} times as long as plain"
        return text + (f", and {statistics.median(simulated) / ours:.0f} times less than Oclgrind" if simulated else "")

    def command(self, name: str, trace: str, rounds: int) -> str:
        def seconds(command: str) -> float:
            return self.run(self.cltrace, command, trace, "--device", self.driver, "--timeout", "900")[0]

        pairs = [(seconds("replay"), seconds("sanitize")) for _ in range(rounds)]
        plain, checked = (statistics.median(side) for side in zip(*pairs))
        return f"| {self.driver} | {name} | {plain:.1f} s | {checked:.1f} s | {checked / plain:.1f}× |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cltrace", type=Path, required=True, help="a release build")
    parser.add_argument("--driver", action="append", help="pocl and intel by default")
    parser.add_argument("--here", metavar="NAME", help="a driver of the environment, such as a GPU's")
    parser.add_argument("--only", default="", help="only the real programs whose name has this text")
    parser.add_argument("--side", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("traces", nargs="*", type=Path)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        source = ROOT / "tests/programs/product.c"
        subprocess.run(["cc", "-O2", "-I", ROOT / "samples", source, "-o", f"{folder}/product", "-lOpenCL", "-lm"], check=True)
        if options.here:
            bench = Bench(options.cltrace.resolve(), folder, options.here, {})
            print(bench.kernel(options.side, options.rounds, False), flush=True)
            for trace in options.traces:
                print(bench.command(trace.stem, str(trace.resolve()), options.rounds), flush=True)
            return
        script("packages", "ffmpeg")
        vendors, python = Path(script("drivers")), script("python")
        programs = libraries(python, Path(folder))
        programs += [program for program in applications(python) if program.name in ("ffmpeg", "OpenCV blur", "PyOpenCL scan")]
        for driver in options.driver or ["pocl", "intel"]:
            # With a home of their own, the programs find no binaries from earlier runs.
            variables = {"OCL_ICD_VENDORS": f"{vendors / driver}/", "HOME": tempfile.mkdtemp(dir=folder)}
            bench = Bench(options.cltrace.resolve(), folder, driver, variables)
            print(bench.kernel(options.side, options.rounds, True), flush=True)
            for program in (program for program in programs if options.only in program.name):
                print(bench.command(program.name, bench.capture("app.cltrace", *program.command), options.rounds), flush=True)


if __name__ == "__main__":
    main()
