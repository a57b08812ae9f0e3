#!/usr/bin/env python3
"""Compares two builds of `sweep`, or two files from their `--benchmark_out`, slowest row first.

Fails if a row is over the limit or broken.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from rivals import environment_for

Times = dict[str, float]

# A busy neighbour slows a shared machine for many seconds. So rows that pass this share of the limit are timed again,
# in a fixed number of short turns, and each side keeps its best.
SUSPECT = 0.7
ROWS_PER_TURN = 8


def best_times(path: Path) -> Times:
    """Each benchmark's best time in microseconds; infinite if it only failed."""
    times: Times = {}
    for run in json.loads(path.read_text())["benchmarks"]:
        if run["run_type"] == "iteration":
            name = run["run_name"].removesuffix("/real_time")
            time = math.inf if run.get("error_occurred") else run["real_time"]
            times[name] = min(time, times.get(name, math.inf))
    return times


def ratios_of(ours: Times, theirs: Times) -> dict[str, float]:
    return {name: time / theirs[name] for name, time in ours.items() if math.isfinite(theirs.get(name, math.inf))}


def run_sweep(program: Path, pattern: str, environment: dict[str, str]) -> Times:
    with tempfile.NamedTemporaryFile(suffix=".json") as results:
        flags = ["min_time=0.03", "repetitions=3", f"filter={pattern}", f"out={results.name}"]
        command = [str(program.resolve()), *(f"--benchmark_{flag}" for flag in flags)]
        subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        return best_times(Path(results.name))


def take_turns(options: argparse.Namespace) -> tuple[Times, Times]:
    environment = environment_for(options)
    ours, theirs = (run_sweep(program, ".", environment) for program in (options.pullback, options.libtorch))
    suspects = [name for name, ratio in ratios_of(ours, theirs).items() if ratio > SUSPECT * options.limit]
    for _ in range(options.rounds):
        for first in range(0, len(suspects), ROWS_PER_TURN):
            pattern = f"^({'|'.join(suspects[first : first + ROWS_PER_TURN])})/real_time"
            for program, times in ((options.pullback, ours), (options.libtorch, theirs)):
                for name, time in run_sweep(program, pattern, environment).items():
                    times[name] = min(time, times[name])
    return ours, theirs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pullback", type=Path)
    parser.add_argument("libtorch", type=Path)
    parser.add_argument("--limit", type=float, default=1.5, help="the largest ratio of times that passes")
    parser.add_argument("--rounds", type=int, default=5, help="how often programs time their slower rows again")
    parser.add_argument("--avx2", action="store_true", help="hold both programs to AVX2")
    arguments = parser.parse_args()
    if os.access(arguments.pullback, os.X_OK) and arguments.pullback.suffix != ".json":
        ours, theirs = take_turns(arguments)
    else:
        ours, theirs = best_times(arguments.pullback), best_times(arguments.libtorch)

    ratios = ratios_of(ours, theirs)
    print(f"{'row':48}{'pullback µs':>14}{'libtorch µs':>14}{'ratio':>8}")
    for name in sorted(ratios, key=ratios.__getitem__, reverse=True):
        print(f"{name:48}{ours[name]:14.1f}{theirs[name]:14.1f}{ratios[name]:8.2f}")
    for name in sorted(ours.keys() - ratios.keys()):
        print(f"{name:48}{ours[name]:14.1f}{'none':>14}")
    over = sum(ratio > arguments.limit for ratio in ratios.values())
    print(f"{over} of {len(ratios)} take more than {arguments.limit} times libtorch's time")
    finite = [ratio for ratio in ratios.values() if math.isfinite(ratio)]
    if finite:
        print(f"the geometric mean of the ratios is {statistics.geometric_mean(finite):.2f}")
    return 1 if over or not ratios else 0


if __name__ == "__main__":
    sys.exit(main())
