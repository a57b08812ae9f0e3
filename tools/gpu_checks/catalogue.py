"""Which checks there are, in stages, the most informative first."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from .outcome import Verdict
from .processes import Runner
from .suites import Suite, Table, check_suite
from .timings import check_model, check_workloads

GATE = "first-kernel"
MIN_ACCURACY = 85
# Words in the names of the rows that reach a path on trial.
TRIAL_ROWS = "attention,conv,batch_norm,instance_norm,linear,addmm"
SANITIZER_SHARES = 4
LOOPBACK = {"NCCL_SOCKET_IFNAME": "lo"}


@dataclass
class Check:
    name: str
    action: Callable[[Runner], None]
    settings: Mapping[str, str] = field(default_factory=dict)


@dataclass
class Stage:
    """Its checks run side by side. While another stage waits, it may take only a share of the time that is left."""

    checks: list[Check]
    share: float = 1
    is_default: bool = True


def skip(runner: Runner, reason: str) -> None:
    runner.outcome.verdict, runner.outcome.summary = Verdict.SKIPPED, reason


def check_first_kernel(runner: Runner, kit: Path) -> None:
    runner.require("the program", [kit / "bin/workloads", "tiny_ops", "0", "usual", "cuda"])


def check_learning(runner: Runner, kit: Path) -> None:
    if not (images := kit / "fashion-mnist").exists():
        return skip(runner, "the images were missing")
    output = runner.require("the example", [kit / "bin/fashion_mnist", "--device", "cuda", "--data", images])
    if output is None:
        return
    accuracy = float([0, *re.findall(r"test accuracy ([\d.]+)%", output)][-1])
    runner.outcome.summary = f"test accuracy {accuracy}%"
    if accuracy < MIN_ACCURACY:
        runner.outcome.note(Verdict.FAILED, f"that is under {MIN_ACCURACY}%", output)


def check_nccl(runner: Runner, kit: Path) -> None:
    program = kit / "bin/distributed_gpu_link"
    if not program.exists() or "libnccl.so" in runner.run([program, "--help"]).output:
        return skip(runner, "NCCL was not found")
    check_suite(runner, Suite(program))


def check_ranks(runner: Runner, kit: Path) -> None:
    program = kit / "bin/distributed_ranks"
    if not (program.exists() and shutil.which("mpirun") and shutil.which("nvidia-smi")):
        return skip(runner, "they need a checkout, MPI and nvidia-smi")
    gpus = len(re.findall(r"^GPU ", runner.run(["nvidia-smi", "--list-gpus"]).output, re.MULTILINE))
    # NCCL refuses ranks that share a GPU.
    ways = [("through the host", 2, "0"), ("over NCCL", min(gpus, 4), "1")][: 1 + (gpus > 1)]
    for way, count, nccl in ways:
        command = [str(kit / "launch"), str(count), str(program), "--order", "decl", "--durations", "yes", "[devices]"]
        runner.require(f"the job {way}", command, {"PULLBACK_TEST_DEVICE": "cuda", "PULLBACK_NCCL": nccl})
    runner.outcome.summary = ", ".join(f"{count} {way}" for way, count, _ in ways)


def check_sanitized(runner: Runner, tool: str, suite: Suite, share: tuple[int, int] = (0, 1)) -> None:
    sanitizer = shutil.which("compute-sanitizer", path=os.environ.get("PATH", "") + ":/usr/local/cuda/bin")
    if not sanitizer:
        return skip(runner, "compute-sanitizer is not installed")
    # NVIDIA's own kernels are slow to instrument and give false reports. Some tests ask for too much memory on purpose.
    options = ["--kernel-name", "kns=pullback", "--report-api-errors", "no", "--error-exitcode", "1"]
    suite.wrapper = [sanitizer, "--tool", tool, *options]
    runner.patience *= 5
    check_suite(runner, suite, share)


def all_stages(kit: Path, trial: str, model_flags: Mapping[str, Sequence[str]]) -> list[Stage]:
    table = kit / "bin/table_test"
    programs = {path.name[len("cuda_") : -len("_test")]: path for path in sorted(kit.glob("bin/cuda_*_test"))}

    def suite(name: str, tests: Suite, share: tuple[int, int] = (0, 1), **settings: str) -> Check:
        return Check(name, partial(check_suite, suite=tests, share=share), settings)

    def sanitized(tool: str, name: str, tests: Suite, share: tuple[int, int] = (0, 1)) -> Check:
        action = partial(check_sanitized, tool=tool, suite=tests, share=share)
        return Check(f"{tool}-{name}", action, {"PULLBACK_CUDA_CACHE": "0"})

    def model(name: str) -> Check:
        return Check(name, partial(check_model, kit=kit, arguments=[name, *model_flags[name]], trial=trial))

    results = [suite("table", Table(table, "[cuda]")), *(suite(name, Suite(path)) for name, path in programs.items())]
    results += [
        suite("streams", Suite(kit / "bin/engine_test", "[cuda]")),
        Check("nccl", partial(check_nccl, kit=kit), LOOPBACK),
    ]
    if trial:
        rows = os.environ.get("PULLBACK_ROWS") or TRIAL_ROWS
        results.append(suite("table-trial", Table(table, "[cuda]"), PULLBACK_CUDA_TRIAL=trial, PULLBACK_ROWS=rows))
        results += [suite(f"{name}-trial", Suite(path), PULLBACK_CUDA_TRIAL=trial) for name, path in programs.items()]
    results.append(Check("fashion-mnist", partial(check_learning, kit=kit)))

    rest = [suite(f"large-{half + 1}", Table(table, "[cuda_large]"), (half, 2)) for half in range(2)]
    rest.append(suite("transforms", Table(table, "[cuda_transforms]")))
    if "products" in programs:
        convolutions = Suite(programs["products"], "[more]")
        rest.append(suite("convolutions", convolutions))
        rest += [suite("convolutions-trial", convolutions, PULLBACK_CUDA_TRIAL=trial)] * bool(trial)
    rest.append(Check("ranks", partial(check_ranks, kit=kit), LOOPBACK))

    sanitizers = [sanitized("racecheck", "kernels", Suite(kit / "bin/cuda_kernels_test"))]
    sanitizers += [sanitized("memcheck", name, Suite(path)) for name, path in programs.items()]
    for index in range(SANITIZER_SHARES):
        sanitizers.append(
            sanitized("memcheck", f"table-{index + 1}", Table(table, "[cuda]"), (index, SANITIZER_SHARES))
        )

    return [
        Stage([Check(GATE, partial(check_first_kernel, kit=kit))]),
        Stage(results, share=0.5),
        Stage([model("gpt2")], share=0.5),
        Stage([model("resnet50")], share=0.7),
        Stage(rest, share=0.5),
        Stage([Check("workloads", partial(check_workloads, kit=kit))], share=0.5, is_default=False),
        Stage(sanitizers, is_default=False),
    ]
