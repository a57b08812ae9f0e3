"""Training steps, timed beside PyTorch's. A wrong loss fails these checks, but a slow step does not."""

from __future__ import annotations

import math
import re
import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from .kit import library_path, package_folders
from .outcome import Verdict
from .processes import Runner

COLUMNS = ["step", "forward", "backward", "update", "MiB", "loss", "gradient", "last_loss"]
# Of the first step, which is all that rounding to bfloat16 leaves comparable.
TOLERANCES = {"loss": 0.01, "gradient": 0.05}
NO_PYTORCH = re.compile(r"No module named 'torch'|not compiled with CUDA")

Figures = dict[str, float]


def read_figures(runner: Runner, name: str, output: str | None) -> Figures | None:
    if output is None:
        return None
    found = dict(re.findall(r"\b(\w+)=(-?(?:[\d.]+(?:e[+-]\d+)?|nan|inf))", output))
    figures = {column: float(found.get(column, "nan")) for column in COLUMNS}
    if all(map(math.isfinite, figures.values())):
        return figures
    runner.outcome.note(Verdict.FAILED, f"{name} gave a figure that is missing or not finite", output)
    return None


def check_model(runner: Runner, kit: Path, arguments: Sequence[str], trial: str) -> None:
    """As it is by default, in PyTorch, and with the paths that are on trial."""
    outcome, program = runner.outcome, [str(kit / "bin/models"), *arguments]
    found = {"pullback": read_figures(runner, "pullback", runner.require("pullback", program))}
    theirs = runner.run([sys.executable, kit / "models.py", *arguments], {"LD_LIBRARY_PATH": library_path()})
    if theirs.verdict == Verdict.PASSED:
        found["PyTorch"] = read_figures(runner, "PyTorch", theirs.output)
    elif not NO_PYTORCH.search(theirs.output):
        outcome.note(Verdict.UNFINISHED, f"PyTorch {theirs.ending}", theirs.output)
    if trial:
        found["trial"] = read_figures(runner, "trial", runner.require("trial", program, {"PULLBACK_CUDA_TRIAL": trial}))

    results = {name: figures for name, figures in found.items() if figures}
    if not results:
        return
    standard = "PyTorch" if "PyTorch" in results else next(iter(results))
    rows = [f"{'':10}" + "".join(f"{column:>11}" for column in COLUMNS)]
    for name, figures in results.items():
        rows.append(f"{name:10}" + "".join(f"{figures[column]:11.5g}" for column in COLUMNS))
        for column, tolerance in TOLERANCES.items():
            if not math.isclose(own := figures[column], expected := results[standard][column], rel_tol=tolerance):
                outcome.note(Verdict.FAILED, f"the first {column} is {own:g} in {name} and {expected:g} in {standard}")
        if figures["last_loss"] >= figures["loss"]:
            outcome.note(Verdict.FAILED, f"the loss did not fall in {name}")
    outcome.note(Verdict.PASSED, "milliseconds, peak memory, and the first loss and gradient norm", "\n".join(rows))
    times = [f"{name} {figures['step']:.1f} ms" for name, figures in results.items()]
    outcome.summary = ", ".join(times + ["no PyTorch with CUDA"] * bool(NO_PYTORCH.search(theirs.output)))


def build_rival(runner: Runner, kit: Path) -> Path | None:
    """The workloads against the libtorch inside PyTorch, if that has CUDA and there is a compiler."""
    torch = next((path for path in package_folders("torch") if (path / "lib/libtorch_cuda.so").exists()), None)
    if not torch or not shutil.which("c++"):
        return None
    command = ["c++", "-std=c++20", "-O2", "-w", str(kit / "workloads.cpp"), "-o", "rival"]
    command += [f"-isystem{torch}/include", f"-isystem{torch}/include/torch/csrc/api/include", f"-L{torch}/lib"]
    command += [f"-Wl,-rpath,{torch}/lib,--no-as-needed", "-ltorch", "-ltorch_cpu", "-ltorch_cuda", "-lc10"]
    built = replace(runner, patience=math.inf).require("the compiler", command, {"LD_LIBRARY_PATH": library_path()})
    return None if built is None else runner.work / "rival"


def check_workloads(runner: Runner, kit: Path) -> None:
    """The steps of docs/performance.md. They are sized for a CPU, and so show what a launch costs."""
    outcome, ours, rival = runner.outcome, kit / "bin/workloads", build_rival(runner, kit)
    rows = [f"{'workload':20}{'ms':>10}{'libtorch, ms':>14}{'speed-up':>10}"]
    for name in (runner.require("the listing", [ours]) or "").split():
        arguments = [name, "0.5", "usual", "cuda"]
        outputs = [runner.require(name, [ours, *arguments])]
        if rival:
            outputs.append(
                runner.require(f"libtorch's {name}", [rival, *arguments], {"LD_LIBRARY_PATH": library_path()})
            )
        # Its name, milliseconds, MiB, page faults, and the first and third losses.
        lines = [re.search(rf"^{name} (\S+) \S+ \S+ (\S+) ", output or "", re.MULTILINE) for output in outputs]
        figures = [(float(line[1]), float(line[2])) for line in lines if line]
        if len(figures) < len(outputs):
            continue
        (own_time, own_loss), *others = figures
        rows.append(
            f"{name:20}{own_time:10.4g}" + "".join(f"{time:14.4g}{time / own_time:10.2f}" for time, _ in others)
        )
        # libtorch lets cuDNN use TF32.
        for _, loss in others:
            if not math.isclose(own_loss, loss, rel_tol=5e-3):
                outcome.note(Verdict.FAILED, f"{name}'s first loss is {own_loss}, and libtorch's {loss}")
    outcome.note(Verdict.PASSED, "times", "\n".join(rows))
    outcome.summary = f"{len(rows) - 1} timed" + ("" if rival else ", with no libtorch beside them")
