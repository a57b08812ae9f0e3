"""Builds one benchmark against pullback and against libtorch, and sets up the runs of both."""

import argparse
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build/release"

HELD_TO_AVX2 = {
    "PULLBACK_SIMD": "avx2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--libtorch", type=Path, required=True, help="the prefix with libtorch's include/ and lib/")
    parser.add_argument("--rounds", type=int, default=3, help="how often the two programs take turns")
    parser.add_argument("--avx2", action="store_true", help="hold both libraries to AVX2")


def environment_for(options: argparse.Namespace) -> dict[str, str]:
    return os.environ | (HELD_TO_AVX2 if options.avx2 else {})


def build_both(name: str, libtorch: Path, *libraries: str) -> tuple[Path, Path]:
    """Our program and theirs."""
    subprocess.run(["cmake", "--preset", "release"], cwd=ROOT, check=True, stdout=subprocess.DEVNULL)
    subprocess.run(["cmake", "--build", BUILD, "--target", f"bench_{name}"], check=True, stdout=sys.stderr)
    source, theirs = ROOT / f"tools/bench/{name}.cpp", BUILD / f"tools/bench/{name}-libtorch"
    if not theirs.exists() or theirs.stat().st_mtime < max(f.stat().st_mtime for f in source.parent.iterdir()):
        prefix = libtorch.resolve()
        includes = [f"-isystem{prefix}/include", f"-isystem{prefix}/include/torch/csrc/api/include"]
        links = [*libraries, f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-ltorch", "-ltorch_cpu", "-lc10"]
        subprocess.run(["c++", "-std=c++20", "-O2", *includes, str(source), "-o", str(theirs), *links], check=True)
    return BUILD / f"tools/bench/{name}", theirs
