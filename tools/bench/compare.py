#!/usr/bin/env python3
"""Time whole training steps of one source, built against pullback and against libtorch.

Prints a Markdown table. libtorch counts at the better of one thread and all threads, and each speed-up is the median of
rounds in which the two programs take turns.
"""

import argparse
import math
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build/release"


@dataclass(frozen=True, order=True)
class Run:
    milliseconds: float
    mebibytes: float
    losses: tuple[float, ...]


def build_ours() -> Path:
    subprocess.run(["cmake", "--preset", "release"], cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
    subprocess.run(["cmake", "--build", BUILD, "--target", "bench_workloads"], check=True, stdout=sys.stderr)
    return BUILD / "tools/bench/workloads"


def build_theirs(prefix: Path) -> Path:
    source, program = ROOT / "tools/bench/workloads.cpp", BUILD / "tools/bench/workloads-libtorch"
    if not program.exists() or program.stat().st_mtime < source.stat().st_mtime:
        includes = [f"-isystem{prefix}/include", f"-isystem{prefix}/include/torch/csrc/api/include"]
        libraries = [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-ltorch", "-ltorch_cpu", "-lc10"]
        subprocess.run(["c++", "-std=c++20", "-O2", *includes, str(source), "-o", str(program), *libraries], check=True)
    return program


def measure(program: Path, workload: str, seconds: float, **environment: str) -> Run:
    output = subprocess.check_output([program, workload, str(seconds)], env=os.environ | environment, text=True)
    milliseconds, mebibytes, *losses = map(float, output.split()[1:])
    return Run(milliseconds, mebibytes, tuple(losses))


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
    parser.add_argument("--libtorch", type=Path, required=True, help="the prefix with libtorch's include/ and lib/")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.7, help="for each run")
    parser.add_argument("--chart", type=Path, help="also write an SVG chart here")
    parser.add_argument("workloads", nargs="*", help="all, if none is named")
    options = parser.parse_args()
    ours, theirs = build_ours(), build_theirs(options.libtorch.resolve())

    print("| workload | ms | libtorch, ms | speed-up | MiB | libtorch, MiB |\n|---|--:|--:|--:|--:|--:|")
    speedups, disagreeing = {}, []
    for name in options.workloads or subprocess.check_output([ours], text=True).split():
        rounds = []
        for _ in range(options.rounds):
            rivals = measure(theirs, name, options.seconds), measure(theirs, name, options.seconds, OMP_NUM_THREADS="1")
            rounds.append((measure(ours, name, options.seconds), min(rivals)))
        speedups[name] = statistics.median(b.milliseconds / a.milliseconds for a, b in rounds)
        a, b = (sorted(side)[len(side) // 2] for side in zip(*rounds, strict=True))
        if not all(math.isclose(x, y, rel_tol=5e-5) for x, y in zip(a.losses, b.losses, strict=True)):
            disagreeing.append(name)
        times = f"{a.milliseconds:.4g} | {b.milliseconds:.4g} | {speedups[name]:.2f}"
        print(f"| {name} | {times} | {a.mebibytes:.0f} | {b.mebibytes:.0f} |", flush=True)

    print(f"\nGeometric mean: {statistics.geometric_mean(speedups.values()):.2f}")
    if options.chart:
        write_chart(options.chart, speedups)
    if disagreeing:
        print(f"The losses differ from libtorch's in: {', '.join(disagreeing)}", file=sys.stderr)
    return 1 if disagreeing else 0


if __name__ == "__main__":
    sys.exit(main())
