#!/usr/bin/env python3
"""Compares two results of `sweep --benchmark_out=FILE`, slowest first. Fails if a row is over the limit or broken."""

import argparse
import json
import math
import statistics
import sys
from pathlib import Path


def best_times(path: Path) -> dict[str, float]:
    """Each benchmark's best time in microseconds; infinite if it only failed."""
    times: dict[str, float] = {}
    for run in json.loads(path.read_text())["benchmarks"]:
        if run["run_type"] == "iteration":
            name = run["run_name"].removesuffix("/real_time")
            time = math.inf if run.get("error_occurred") else run["real_time"]
            times[name] = min(time, times.get(name, math.inf))
    return times


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pullback", type=Path)
    parser.add_argument("libtorch", type=Path)
    parser.add_argument("--limit", type=float, default=1.5, help="the largest ratio of times that passes")
    arguments = parser.parse_args()
    ours, theirs = best_times(arguments.pullback), best_times(arguments.libtorch)

    ratios = {name: time / theirs[name] for name, time in ours.items() if math.isfinite(theirs.get(name, math.inf))}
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
