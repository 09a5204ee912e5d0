#!/usr/bin/env python3
"""Runs `cltrace sanitize` on real programs and on piglit's kernels, and prints what is not clean.

    tests/corpus.py --cltrace PATH [--driver NAME] [--only TEXT] [--every N] [--keep FOLDER]

A program passes when all its launches are checked, and either give the recorded results or have a finding.
Each finding is printed, to be read: it is a fault of the program, or one of cltrace.
"""

import argparse
import array
import json
import os
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from workloads import Bench, Program, applications, libraries, piglit, script


@dataclass
class Outcome:
    name: str
    launches: int
    passes: bool
    remarks: list[str]


def darktable(folder: Path) -> Program:
    picture = folder / "ramp.pfm"
    width, height = 600, 400
    values = (((x * 7 + y * 13 + c * 50) % 256) / 255 for y in range(height) for x in range(width) for c in range(3))
    picture.write_bytes(f"PF\n{width} {height}\n-1.0\n".encode() + array.array("f", values).tobytes())
    # It enters a processor in its settings as disabled, so a first run makes the entry and `sed` enables it.
    run = f"darktable-cli {picture} out.png --width 300 --core --configdir config --cachedir cache --conf opencl=TRUE"
    enable = r"sed -i -E 's/^(cldevice_v4_[a-z0-9]+=(\S+ ){7})1/\10/' config/darktablerc"
    return Program("darktable", ["sh", "-c", f"{run} && {enable} && exec {run}"])


def examine(bench: Bench, program: Program, driver: str, keep: Path | None) -> Outcome:
    with tempfile.TemporaryDirectory() as folder:
        capture = [bench.cltrace, "capture", "--from-source", "-o", "app.cltrace", "--"]
        bench.run(capture + program.command, driver, folder, "cache")
        # Of several processes, that with the largest trace has done the work.
        trace = max(Path(folder).glob("app*.cltrace"), key=lambda path: path.stat().st_size, default=None)
        if not trace:
            return Outcome(program.name, 0, True, [])
        if keep:
            shutil.copy(trace, keep / f"{program.name.replace(' ', '-')}.cltrace")
        sanitize = [bench.cltrace, "sanitize", str(trace), "--json", "--timeout", "900"]
        ran = bench.run(sanitize, driver, folder, "cache")
    if not ran.stdout:
        return Outcome(program.name, 1, False, [ran.stderr.strip()])
    report = json.loads(ran.stdout)
    remarks = []
    for found in report["findings"]:
        remarks.append(f"{found['kind']}: {found['message']}: {found.get('source', {}).get('text', '')}")
    remarks += [f"note: {note['message']}" for note in report["notes"]] + report["incomplete"]
    passes = report["finished"] and (bool(report["findings"]) or report["same_results"] is True)
    return Outcome(program.name, report["coverage"]["launches"], passes, remarks)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cltrace", required=True, help="the binary to test")
    parser.add_argument("--driver", default="intel")
    parser.add_argument("--only", default="", help="only the programs whose command has this text")
    parser.add_argument("--every", type=int, default=1, help="take every Nth of piglit's program tests")
    parser.add_argument("--keep", type=Path, help="copy the traces into this folder")
    options = parser.parse_args()

    script("packages", "clblast-tests", "clpeak", "darktable", "ffmpeg", "hashcat", "piglit")
    bench = Bench(str(Path(options.cltrace).resolve()), Path(script("drivers")))
    outcomes = []
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        python = script("python")
        programs = [*applications(python), *libraries(python, Path(folder)), darktable(Path(folder))]
        programs += piglit(options.every)
        programs = [program for program in programs if options.only in " ".join(program.command)]
        for outcome in pool.map(lambda program: examine(bench, program, options.driver, options.keep), programs):
            if outcome.launches > 0:
                outcomes.append(outcome)
            for remark in outcome.remarks:
                print(f"{outcome.name}: {remark}", flush=True)
    passed = sum(outcome.passes for outcome in outcomes)
    print(f"{passed} of {len(outcomes)} programs that launch a kernel pass")
    return int(passed < 0.99 * len(outcomes))


if __name__ == "__main__":
    sys.exit(main())
