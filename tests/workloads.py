#!/usr/bin/env python3
"""Runs real programs alone and under capture, replays them, and prints a table.

    tests/workloads.py [--quick] [--only TEXT] [--every N] [--cltrace PATH]

It installs what it lacks. A row passes when the program's result under capture is the one it gives
alone, and its replay on the recorded driver has no finding. The second driver's outcome is only shown.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
FFMPEG = (
    "ffmpeg -nostdin -v error -init_hw_device opencl=cl:0.0 -filter_hw_device cl -f lavfi "
    "-i testsrc=s=128x96:r=5:d=1 -vf format=yuv420p,hwupload,avgblur_opencl=2,sobel_opencl,hwdownload,format=yuv420p "
    "-f md5 -"
)
HASHCAT = (
    "hashcat --force -D 1,2,3 --potfile-disable --restore-disable --logfile-disable --quiet -m 0 -a 3 -O "
    "900150983cd24fb0d6963f7d28e17f72 ?l?l?l"
)


@dataclass
class Program:
    name: str
    command: list[str]
    driver: str = "pocl"
    second: str = "intel"
    quick: bool = False
    # Its output has timings or amounts of free memory, so only the text round the numbers is compared.
    has_measurements: bool = False
    # It keeps binaries, so it is also captured a second time, when it loads them.
    caches: bool = False
    is_piglit: bool = False


@dataclass
class Row:
    program: Program
    calls: int
    captured: str
    recorded: str
    second: str

    def passes(self) -> bool:
        return self.captured != "differs" and self.recorded in ("clean", "no calls", "crashes as recorded")


def script(name: str, *arguments: str) -> str:
    command = [str(ROOT / "scripts" / name), *arguments]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def applications(python: str) -> list[Program]:
    def job(name: str) -> Program:
        command = [python, str(ROOT / "samples/python/pyopencl_job.py"), name]
        return Program(f"PyOpenCL {name}", command, quick=name in ("scan", "fine-svm"), caches=name == "scan")

    return [
        Program("clinfo", ["clinfo"], quick=True, has_measurements=True),
        Program("clpeak", ["clpeak", "--kernel-latency"], has_measurements=True),
        Program("CLBlast xaxpy", ["clblast_test_xaxpy"], "intel", "pocl", quick=True),
        Program("ffmpeg", shlex.split(FFMPEG)),
        *map(job, ["array", "reduction", "scan", "random", "svm", "fine-svm"]),
        Program("OpenCV blur", [python, str(ROOT / "samples/python/opencv_blur.py")], quick=True, caches=True),
        Program("hashcat", shlex.split(HASHCAT), "intel", "pocl", caches=True),
    ]


def libraries(python: str, folder: Path) -> list[Program]:
    """Numerical libraries at real sizes. It installs them, and builds one program in the folder."""
    script("packages", "g++", "libclblast-dev")
    subprocess.run([python, "-m", "pip", "install", "--quiet", "reikna==0.9.0", "pyclesperanto", "scipy"], check=True)
    sgemm, samples = str(folder / "sgemm"), ROOT / "samples"
    subprocess.run(["g++", "-O2", samples / "clblast_sgemm.cpp", "-o", sgemm, "-lclblast", "-lOpenCL"], check=True)
    return [
        Program("CLBlast sgemm", [sgemm]),
        Program("Reikna", [python, str(samples / "python/reikna_job.py")]),
        Program("OpenCV Canny", [python, str(samples / "python/opencv_canny.py")]),
        Program("clEsperanto", [python, str(samples / "python/clesperanto_blobs.py")]),
        Program("PyOpenCL reduction", [python, str(samples / "python/pyopencl_job.py"), "reduction"]),
    ]


def piglit(every: int) -> list[Program]:
    folder = next(Path("/usr/lib").glob("*/piglit"))
    programs = sorted([*folder.glob("bin/cl-api-*"), *folder.glob("bin/cl-custom-*")])
    sources = sorted([*folder.glob("tests/cl/program/**/*.cl"), *folder.glob("generated_tests/cl/**/*.cl")])
    commands = [[str(path)] for path in programs]
    commands += [[str(folder / "bin/cl-program-tester"), str(path)] for path in sources[::every]]
    return [Program(Path(command[-1]).name, command, is_piglit=True) for command in commands]


class Bench:
    def __init__(self, cltrace: str, vendors: Path) -> None:
        self.cltrace, self.vendors = cltrace, vendors

    def run(self, command: list[str], driver: str, folder: str, cache: str) -> subprocess.CompletedProcess[str]:
        variables = {"OCL_ICD_VENDORS": f"{self.vendors / driver}/", "XDG_CACHE_HOME": f"{folder}/{cache}"}
        variables |= {"POCL_CACHE_DIR": f"{folder}/pocl", "XDG_DATA_HOME": folder, "RUSTICL_ENABLE": "llvmpipe"}
        return subprocess.run(
            command, cwd=folder, env=os.environ | variables, capture_output=True, text=True, errors="replace", check=False
        )

    def result(self, program: Program, prefix: list[str], folder: str, cache: str) -> tuple[int, str]:
        ran = self.run(prefix + program.command, program.driver, folder, cache)
        lines = [line for line in ran.stdout.splitlines() if not program.is_piglit or line.startswith("PIGLIT")]
        return ran.returncode, re.sub(r"[\d.]+", "N", "\n".join(lines)) if program.has_measurements else "\n".join(lines)

    def replay(self, driver: str, folder: str, crashed: bool) -> str:
        command = [self.cltrace, "replay", "app.cltrace", "--json", "--timeout", "600", "--device", driver]
        ran = self.run(command, driver, folder, "captured")
        if not ran.stdout:
            return ran.stderr.strip()
        report = json.loads(ran.stdout)
        if not report["findings"]:
            return "clean" if ran.returncode == 0 else f"incomplete: {report['incomplete'][0].split(': ')[-1]}"
        first = report["findings"][0]
        if crashed and first["kind"] == "crash":
            return "crashes as recorded"
        return f"{first['kind']} in `{first['kernel'] or first['function']}`"

    def rows(self, program: Program) -> list[Row]:
        with tempfile.TemporaryDirectory() as folder:
            alone = self.result(program, [], folder, "alone")
            rows = [self.row(program, alone, folder)]
            if program.caches:
                rows.append(self.row(replace(program, name=f"{program.name}, cached"), alone, folder))
            return rows

    def row(self, program: Program, alone: tuple[int, str], folder: str) -> Row:
        captured = self.result(program, [self.cltrace, "capture", "-o", "app.cltrace", "--"], folder, "captured")
        same = "same" if captured == alone else "differs"
        if captured != alone and self.result(program, [], folder, "alone") != alone:
            same = "varies alone"
        if not Path(folder, "app.cltrace").exists():
            return Row(program, 0, same, "no calls" if program.is_piglit else "not recorded", "")
        info = self.run([self.cltrace, "info", "app.cltrace", "--json"], "all", folder, "captured")
        if not info.stdout:
            return Row(program, 0, same, info.stderr.strip(), "")
        summary = json.loads(info.stdout)
        crashed = captured[0] < 0 or bool(summary["in_flight"])
        outcomes = [self.replay(driver, folder, crashed) for driver in (program.driver, program.second)]
        return Row(program, summary["calls"], same, *outcomes)


def show(row: Row) -> None:
    program = row.program
    cells = [program.name, f"{row.calls:,}", row.captured, f"{program.driver}: {row.recorded}"]
    print("|", " | ".join([*cells, f"{program.second}: {row.second}"]), "|", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--quick", action="store_true", help="only a few programs, and no piglit")
    parser.add_argument("--only", default="", help="only the programs whose command has this text")
    parser.add_argument("--every", type=int, default=6, help="take every Nth of piglit's program tests")
    parser.add_argument("--cltrace", help="the binary to test, in place of a release build of this checkout")
    options = parser.parse_args()

    vendors, python = Path(script("drivers")), script("python")
    script("packages", "clblast-tests", *([] if options.quick else ["clpeak", "ffmpeg", "hashcat", "piglit"]))
    if not options.cltrace:
        subprocess.run(["cargo", "build", "--release"], cwd=ROOT, check=True)
    bench = Bench(str(Path(options.cltrace or ROOT / "target/release/cltrace").resolve()), vendors)
    programs = [program for program in applications(python) if program.quick or not options.quick]
    programs += [] if options.quick else piglit(options.every)
    programs = [program for program in programs if options.only in " ".join(program.command)]

    print("| program | calls | result under capture | replay on the recorded driver | on a second driver |")
    print("|---|--:|---|---|---|")
    rows: list[Row] = []
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for row in (row for found in pool.map(bench.rows, programs) for row in found):
            rows.append(row)
            if not (row.program.is_piglit and row.passes()):
                show(row)
    tests = [row for row in rows if row.program.is_piglit]
    passed = sum(row.passes() for row in tests)
    if tests:
        seconds = Counter(row.second.split(" in ")[0].split(":")[0] for row in tests).most_common()
        print(f"\npiglit: {passed} of {len(tests)} pass. On the second driver:", ", ".join(f"{n} {o}" for o, n in seconds))
    return int(passed < 0.99 * len(tests) or not all(row.passes() for row in rows if not row.program.is_piglit))


if __name__ == "__main__":
    sys.exit(main())
