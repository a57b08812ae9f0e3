#!/usr/bin/env python3
"""Prints the table of docs/transforms.md: our function transforms beside our own loops, torch.func and JAX."""

import argparse
import math
import subprocess
import sys
from pathlib import Path

from rivals import BUILD, ROOT


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--torch-python", type=Path, required=True, help="a Python that has PyTorch")
    parser.add_argument("--jax-python", type=Path, required=True, help="a Python that has JAX")
    parser.add_argument("--rounds", type=int, default=3, help="how often the programs take turns")
    options = parser.parse_args()
    subprocess.run(["cmake", "--preset", "release"], cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
    subprocess.run(["cmake", "--build", BUILD, "--target", "bench_transforms"], check=True, stdout=sys.stderr)

    commands = [
        [BUILD / "tools/bench/transforms"],
        [options.torch_python, ROOT / "tools/bench/transforms_torch.py"],
        [options.jax_python, ROOT / "tools/bench/transforms_jax.py"],
    ]
    best: list[dict[str, float]] = [{} for _ in commands]
    for _ in range(options.rounds):
        for command, times in zip(commands, best):
            for line in subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout.splitlines():
                name, milliseconds = line.split("\t")
                times[name] = min(times.get(name, math.inf), float(milliseconds))

    ours, torch, jax = best
    print("| ms | pullback | our loop | torch.func | JAX, jitted |\n|---|---|---|---|---|")
    for name in torch:
        row = [ours[name], ours.get(f"{name}/loop"), torch[name], jax[name]]
        print(f"| {name} |", " | ".join("" if time is None else f"{time:.3g}" for time in row), "|")


if __name__ == "__main__":
    main()
