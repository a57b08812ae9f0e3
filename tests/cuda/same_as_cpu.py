#!/usr/bin/env python3
"""same_as_cpu.py PROGRAM [FLAGS...]: an example prints the same figures with --device cuda as with --device cpu."""

import math
import re
import subprocess
import sys
import tempfile

FIGURE = re.compile(r"(?:loss|error|gradient|accuracy|distance|bits per byte) (-?\d[\d.]*(?:e[-+]\d+)?|-?nan|-?inf)")
# The programs print a few digits of float32 sums, which the two devices add in different orders.
TOLERANCE = 1e-3


def figures(device: str) -> list[float]:
    """The last value of each kind, since a progress bar prints as often as time allows."""
    with tempfile.TemporaryDirectory() as folder:
        command = [*sys.argv[1:], "--device", device]
        done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    print(done.stdout)
    done.check_returncode()
    return list({found[0].removesuffix(found[1]): float(found[1]) for found in FIGURE.finditer(done.stdout)}.values())


expected, actual = figures("cpu"), figures("cuda")
if not expected or not all(math.isclose(a, b, rel_tol=TOLERANCE) for a, b in zip(actual, expected, strict=True)):
    sys.exit(f"the CPU gives {expected}, and the GPU {actual}")
