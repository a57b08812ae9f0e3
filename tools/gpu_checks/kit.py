"""The kit: one folder with the programs and all that they need. A bundle is its archive."""

from __future__ import annotations

import gzip
import importlib.util
import os
import re
import shutil
import struct
import subprocess
import tarfile
from pathlib import Path

IMAGES = Path("/usr/share/datasets/fashion-mnist")
TRAINING_IMAGES = 20_000
MAX_BUNDLE_BYTES = 55_000_000
# The target machine has its own of these.
NOT_BUNDLED = re.compile(r"^(ld-|lib(c|m|dl|rt|pthread|cuda|cublas|cublasLt|cudnn\w*|nccl|nvrtc)\.so)")


def build(root: Path, architectures: str | None) -> Path:
    """Builds in a folder of its own, so that the settings do not stick to the developer's."""
    folder = root / "build/gpu_check"
    chosen = "PULLBACK_CUDA_ARCHITECTURES"
    settings = [f"-D{chosen}={architectures.replace(',', ';')}" if architectures else f"-U{chosen}"]
    settings += ["-DPULLBACK_CUDA=ON", "-DPULLBACK_CUDA_LINE_INFO=ON", "-DPULLBACK_BUILD_TESTS=ON"]
    subprocess.run([root / "tools/dev", "cudnn-frontend"], check=True)
    subprocess.run(["cmake", "--preset=release", "-B", folder, *settings], cwd=root, check=True)
    subprocess.run(["cmake", "--build", folder, "--target", "gpu_check_programs"], check=True)
    return folder


def copy_images(folder: Path) -> None:
    """All the test images, and as many for training as leave the bundle small."""
    folder.mkdir()
    for source in IMAGES.glob("t10k-*"):
        shutil.copy(source, folder)
    for name, header, each in [("train-images-idx3-ubyte", 16, 28 * 28), ("train-labels-idx1-ubyte", 8, 1)]:
        with gzip.open(IMAGES / f"{name}.gz") as whole:
            part = bytearray(whole.read(header + TRAINING_IMAGES * each))
        struct.pack_into(">I", part, 4, TRAINING_IMAGES)
        (folder / name).write_bytes(part)


def gather(root: Path, build_folder: Path, kit: Path, travels: bool) -> None:
    """A kit that travels lacks the ranks' tests, since a program must be built with the MPI that launches it."""
    for part in ("bin", "lib"):
        (kit / part).mkdir(parents=True)
    libraries: dict[str, str] = {}
    for built in map(Path, (build_folder / "gpu_check_programs.txt").read_text().splitlines()):
        if travels and built.name == "distributed_ranks":
            continue
        shutil.copy(built, kit / ("lib" if built.name.startswith("lib") else "bin"))
        libraries |= dict(re.findall(r"(\S+) => (/.+) \(0x", subprocess.check_output(["ldd", built], text=True)))
    for name, path in libraries.items():
        if not NOT_BUNDLED.match(name):
            shutil.copy(path, kit / "lib" / name)
    benchmarks = [f"tools/bench/{name}" for name in ("models.py", "workloads.cpp", "workload.h")]
    for source in ("tools/gpu_check", *benchmarks, "tests/distributed/launch"):
        shutil.copy(root / source, kit)
    shutil.copytree(root / "tools/gpu_checks", kit / "gpu_checks", ignore=shutil.ignore_patterns("__pycache__"))
    if IMAGES.exists():
        copy_images(kit / "fashion-mnist")


def pack(kit: Path, archive: Path) -> bool:
    with tarfile.open(archive, "w:xz" if archive.suffix == ".xz" else "w:gz") as packed:
        packed.add(kit, "pullback-gpu-check")
    size = archive.stat().st_size
    print(f"{archive}: {size / 1e6:.1f} MB")
    if size >= MAX_BUNDLE_BYTES:
        print(
            f"That is over {MAX_BUNDLE_BYTES / 1e6:.0f} MB. Name fewer --architectures, or end its name with .tar.xz."
        )
    return size < MAX_BUNDLE_BYTES


def package_folders(name: str) -> list[Path]:
    found = importlib.util.find_spec(name)
    return [Path(folder) for folder in (found and found.submodule_search_locations) or []]


def library_path(*first: Path) -> str:
    """NVIDIA's libraries may be those that came in wheels, as PyTorch's do."""
    wheels = [path for base in package_folders("nvidia") for path in sorted(base.glob("*/lib"))]
    return ":".join(str(folder) for folder in [*first, os.environ.get("LD_LIBRARY_PATH"), *wheels] if folder)
