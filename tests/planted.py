#!/usr/bin/env python3
"""Plants faults in the kernels of real libraries, and counts how often `cltrace explain` names their place.

    tests/planted.py --cltrace PATH [--driver NAME] [--seed N] [--faults N] [--only TEXT]

A fault counts if it changes a result on the driver or on a second one. It is named when `explain`, with default options,
has a finding that the unchanged program lacks, and that
- for a missing initialiser: names the line of the declaration;
- for an off-by-one bound or a dropped barrier: names a line of that function, or of one that it calls. The line of a
  race or an overrun is that of the access, which is not the one that was changed.
"""

import argparse
import json
import random
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from workloads import Bench, Program, libraries, script

# Each fault as a pattern, and what takes its place.
EDITS = {
    "dropped barrier": (r"\b(barrier\s*\([^;]*\)|LOCAL_BARRIER)\s*;", ";"),
    "off-by-one bound": (r"(\b(?:if|for|while)\s*\([^<>]*)(?:<(?![<=])|(>)=)", None),
    "missing initialiser": (r"^(\s*(?:\w+\s+)+\w+)\s*=\s*(?:\(\w+\)\s*)?\(?-?[01](?:\.0*f?)?\)?\s*([;,])", r"\1\2"),
}


@dataclass
class Function:
    lines: set[int]
    words: set[str]


@dataclass
class Fault:
    kind: str
    file: Path
    line: int
    edited: str
    # The lines at which it may be named.
    places: set[int]


def functions(file: Path, options: str) -> dict[str, Function]:
    """The functions that the preprocessor leaves in, by name."""
    macros = re.findall(r"-D\s*(\S+)", " ".join(shlex.split(options)))
    command = ["cpp", "-undef", "-w", *(f"-D{macro}" for macro in macros), "-"]
    source = re.sub(r"#\s*include.*", "", file.read_text())
    found: dict[str, Function] = {}
    line, depth, name, previous, is_own = 0, 0, "", "", True
    for text in subprocess.run(command, input=source, capture_output=True, text=True, check=False).stdout.split("\n"):
        line += 1
        if marker := re.match(r'# (\d+) "(.*)"', text):
            line, is_own = int(marker[1]) - 1, marker[2] == "<stdin>"
            continue
        for token in re.findall(r"\w+|\S", text):
            if token == "(" and depth == 0 and not previous.startswith("__attribute"):
                name = previous
            depth += (token in "({") - (token in ")}")
            if depth > 0 and is_own:
                function = found.setdefault(name, Function(set(), set()))
                function.lines.add(line)
                function.words.add(token)
            previous = token
    return found


def reached(all_functions: dict[str, Function], names: set[str]) -> set[str]:
    while True:
        called = {word for name in names for word in all_functions[name].words if word in all_functions}
        if called <= names:
            return names
        names = names | called


def edited(kind: str, text: str) -> str:
    pattern, replacement = EDITS[kind]
    if replacement is None:
        return re.sub(pattern, lambda bound: bound[1] + (">" if bound[2] else "<="), text, count=1)
    return re.sub(pattern, replacement, text, count=1)


def possible_faults(sources: Path, launched: set[str]) -> list[Fault]:
    faults = []
    for entry in re.split(r"\n(?=program)", (sources / "programs.txt").read_text()):
        file = sources / f"{entry.split()[0]}.cl"
        options = re.search(r"clBuildProgram:(.*)", entry)
        if not file.exists() or not options:
            continue
        all_functions, texts = functions(file, options[1]), file.read_text().split("\n")
        for name in sorted(reached(all_functions, launched & all_functions.keys())):
            below = {line for called in reached(all_functions, {name}) for line in all_functions[called].lines}
            for line in sorted(all_functions[name].lines):
                for kind in EDITS:
                    text = edited(kind, texts[line - 1])
                    if text != texts[line - 1]:
                        faults.append(Fault(kind, file, line, text, {line} if kind == "missing initialiser" else below))
    return faults


def named_lines(finding: dict[str, Any]) -> set[int]:
    lines = {int(line) for line in re.findall(r"line (\d+)", " ".join(finding["details"]))}
    return lines | ({finding["source"]["line"]} if "source" in finding else set())


class Trial:
    def __init__(self, bench: Bench, driver: str, folder: str) -> None:
        self.bench, self.driver, self.folder = bench, driver, folder

    def cltrace(self, *arguments: str) -> str:
        return self.bench.run([self.bench.cltrace, *arguments], "all", self.folder, "cache").stdout

    def explain(self, *options: str) -> Any:
        return json.loads(self.cltrace("explain", "app.cltrace", "--json", "--device", self.driver, *options))

    def differences(self, driver: str, *options: str) -> set[tuple[str, int]]:
        command = ["replay", "app.cltrace", "--json", "--timeout", "30", "--device", driver, *options]
        return {(found["kind"], found["call"]) for found in json.loads(self.cltrace(*command))["findings"]}

    def plant(self, program: Program, seed: int, count: int) -> Counter[str]:
        capture = [self.bench.cltrace, "capture", "--from-source", "-o", "app.cltrace", "--", *program.command]
        self.bench.run(capture, self.driver, self.folder, "cache")
        self.cltrace("export", "app.cltrace", "--format", "sources", "-o", "sources")
        launched = set(re.findall(r"clEnqueueNDRangeKernel\(\w+, \w+ `(\w+)`", self.cltrace("dump", "app.cltrace")))
        unchanged = self.explain()
        known = {(found["kind"], found["message"], found.get("source", {}).get("line")) for found in unchanged["findings"]}
        print(f"{program.name}: unchanged, {len(known)} findings, finished: {unchanged['finished']}", flush=True)
        tally = Counter({"unfinished": int(not unchanged["finished"])})
        usual = {driver: self.differences(driver) for driver in (self.driver, "pocl" if self.driver != "pocl" else "intel")}

        faults = possible_faults(Path(self.folder, "sources"), launched)
        random.Random(seed).shuffle(faults)
        for fault in faults:
            if tally[fault.kind] == count:
                continue
            original = fault.file.read_text()
            texts = original.split("\n")
            texts[fault.line - 1] = fault.edited
            fault.file.write_text("\n".join(texts))
            new = (self.differences(driver, "--sources", "sources") - usual[driver] for driver in usual)
            if any(kinds and all(kind != "build-failed" for kind, _ in kinds) for kinds in new):
                findings = self.explain("--sources", "sources")["findings"]
                findings = [f for f in findings if (f["kind"], f["message"], f.get("source", {}).get("line")) not in known]
                is_named = any(named_lines(found) & fault.places for found in findings)
                tally.update([fault.kind, "named" if is_named else "missed"])
                said = [(found["kind"], sorted(named_lines(found))) for found in findings[:2]]
                place = f"{fault.file.name}:{fault.line} `{fault.edited.strip()[:70]}`"
                print(f"  {'named' if is_named else 'MISSED'}: {fault.kind} at {place}: {said}", flush=True)
            fault.file.write_text(original)
        return tally


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cltrace", required=True, help="the binary to test")
    parser.add_argument("--driver", default="intel")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--faults", type=int, default=3, help="at most so many of each kind in each library")
    parser.add_argument("--only", default="", help="only the programs whose command has this text")
    options = parser.parse_args()

    bench = Bench(str(Path(options.cltrace).resolve()), Path(script("drivers")))
    tally = Counter[str]()
    with tempfile.TemporaryDirectory() as built:
        for program in libraries(script("python"), Path(built)):
            if options.only in " ".join(program.command):
                with tempfile.TemporaryDirectory() as folder:
                    tally += Trial(bench, options.driver, folder).plant(program, options.seed, options.faults)
    planted = tally["named"] + tally["missed"]
    print(f"{tally['named']} of {planted} faults that change a result are named")
    return int(tally["named"] < 0.9 * planted or tally["unfinished"] > 0)


if __name__ == "__main__":
    sys.exit(main())
