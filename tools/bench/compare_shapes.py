#!/usr/bin/env python3
"""Time the convolutions and products of real networks against libtorch. Prints a Markdown table, slowest first.

A shape counts at its best round in each library. Fails if one is below 0.7 of libtorch's speed, or if a kind's
geometric mean is below 1.
"""

import argparse
import json
import math
import statistics
import subprocess
import sys
from pathlib import Path

from rivals import add_arguments, build_both, environment_for

LEAST_SPEEDUP = 0.7


def measure(program: Path, options: argparse.Namespace, best: dict[str, float]) -> None:
    flags = [f"--benchmark_filter={options.filter}", f"--benchmark_min_time={options.seconds}"]
    command = [str(program), "--benchmark_format=json", *flags]
    for run in json.loads(subprocess.check_output(command, env=environment_for(options)))["benchmarks"]:
        name = run["run_name"].removesuffix("/real_time")
        best[name] = min(run["real_time"], best.get(name, math.inf))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("--seconds", type=float, default=0.05, help="for each shape in each round")
    parser.add_argument("--layers", action="store_true", help="time recurrent layers and factorisations, with no limit")
    parser.add_argument("filter", nargs="?", default=".", help="a regular expression for the shapes' names")
    options = parser.parse_args()
    our_program, their_program = build_both("layers" if options.layers else "shapes", options.libtorch, "-lbenchmark")
    ours: dict[str, float] = {}
    theirs: dict[str, float] = {}
    for _ in range(options.rounds):
        measure(our_program, options, ours)
        measure(their_program, options, theirs)

    speedups = {name: theirs[name] / time for name, time in ours.items()}
    print("| shape | ms | libtorch, ms | speed-up |\n|---|--:|--:|--:|")
    kinds: dict[str, list[float]] = {}
    for name in sorted(speedups, key=speedups.__getitem__):
        print(f"| {name} | {ours[name]:.3g} | {theirs[name]:.3g} | {speedups[name]:.2f} |")
        kinds.setdefault(f"{name.split('/')[0]}, {name.split('/')[-1]}", []).append(speedups[name])
    if options.layers:
        return 0
    print("\n| kind | shapes | least | geometric mean | greatest |\n|---|--:|--:|--:|--:|")
    means = {kind: statistics.geometric_mean(values) for kind, values in sorted(kinds.items())}
    for kind, mean in means.items():
        print(f"| {kind} | {len(kinds[kind])} | {kinds[kind][0]:.2f} | {mean:.2f} | {kinds[kind][-1]:.2f} |")
    return 0 if min(speedups.values()) >= LEAST_SPEEDUP and min(means.values()) >= 1 else 1


if __name__ == "__main__":
    sys.exit(main())
