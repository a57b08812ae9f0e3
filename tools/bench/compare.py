#!/usr/bin/env python3
"""Time whole training steps of one source, built against pullback and against libtorch.

Prints a Markdown table. libtorch counts at the better of one thread and all threads, and each speed-up is the median of
rounds in which the two programs take turns.
"""

import argparse
import math
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from rivals import add_arguments, build_both, environment_for


@dataclass(frozen=True, order=True)
class Run:
    milliseconds: float
    mebibytes: float
    page_faults: float
    losses: tuple[float, ...]


def measure(program: Path, workload: str, options: argparse.Namespace, variant: str = "", **environment: str) -> Run:
    command = [str(program), workload, str(options.seconds), variant or options.variant]
    output = subprocess.check_output(command, env=environment_for(options) | environment, text=True)
    milliseconds, mebibytes, faults, *losses = map(float, output.split()[1:])
    return Run(milliseconds, mebibytes, faults, tuple(losses))


def write_chart(path: Path, speedups: dict[str, float]) -> None:
    """Bars on a logarithmic axis, from a line that stands for libtorch."""
    left, per_doubling, row = 190, 90, 24
    height = row * len(speedups) + 34
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="720" height="{height}" font-family="sans-serif" '
        'font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="{left}" y="{height - 8}" fill="#555">libtorch = 1; speed-up of a training step, log scale</text>',
    ]
    for position, (name, speedup) in enumerate(sorted(speedups.items(), key=lambda item: -item[1])):
        top, end = 8 + position * row, left + per_doubling * math.log2(speedup)
        parts += [
            f'<text x="8" y="{top + 13}">{name}</text>',
            f'<rect x="{min(left, end):.0f}" y="{top}" width="{abs(end - left):.0f}" height="17" fill="#3572a5"/>',
            f'<text x="{max(left, end) + 6:.0f}" y="{top + 13}">{speedup:.1f}×</text>',
        ]
    parts += [f'<line x1="{left}" y1="4" x2="{left}" y2="{height - 24}" stroke="#555"/>', "</svg>\n"]
    path.write_text("\n".join(parts))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("--variant", choices=["usual", "odd", "tenfold", "float64", "channels_last"], default="usual")
    parser.add_argument("--wide", action="store_true", help="the suite of today's models")
    parser.add_argument("--seconds", type=float, default=0.7, help="for each run")
    parser.add_argument("--chart", type=Path, help="also write an SVG chart here")
    parser.add_argument("workloads", nargs="*", help="all, if none is named")
    options = parser.parse_args()
    ours, theirs = build_both("wide_workloads" if options.wide else "workloads", options.libtorch)

    print("| workload | libtorch, ms | ms | speed-up | captured, ms | speed-up | libtorch, MiB | MiB | captured, MiB |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|--:|")
    variants = [options.variant, *["captured"] * (options.variant == "usual")]
    speedups: list[dict[str, float]] = [{} for _ in variants]
    disagreeing = []
    for name in options.workloads or subprocess.check_output([ours], text=True).split():
        rounds = []
        for _ in range(options.rounds):
            rival = min(measure(theirs, name, options), measure(theirs, name, options, OMP_NUM_THREADS="1"))
            rounds.append([rival, *(measure(ours, name, options, variant) for variant in variants)])
        rival, *own = (sorted(side)[len(side) // 2] for side in zip(*rounds, strict=True))
        times = [f"{rival.milliseconds:.4g}"]
        for place, run in enumerate(own):
            speedups[place][name] = statistics.median(r[0].milliseconds / r[1 + place].milliseconds for r in rounds)
            times += [f"{run.milliseconds:.4g}", f"{speedups[place][name]:.2f}"]
            if not all(math.isclose(x, y, rel_tol=5e-5) for x, y in zip(run.losses, rival.losses, strict=True)):
                disagreeing.append(name)
        memory = [f"{run.mebibytes:.0f}" for run in (rival, *own)]
        print("|", " | ".join([name, *(times + ["", ""])[:5], *(memory + [""])[:3]]), "|", flush=True)

    print("\nGeometric mean:", ", ".join(f"{statistics.geometric_mean(each.values()):.2f}" for each in speedups))
    if options.chart:
        write_chart(options.chart, speedups[0])
    if disagreeing:
        print(f"The losses differ from libtorch's in: {', '.join(disagreeing)}", file=sys.stderr)
    return 1 if disagreeing else 0


if __name__ == "__main__":
    sys.exit(main())
