"""Runs a test program's cases, or the op table's rows, so that one device fault costs one case.

After a kernel's fault every later CUDA call of that process fails. So the process is stopped at the first, the case
runs again alone with a wait after each launch, which makes the guilty op throw, and a new process takes the rest.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from .outcome import Verdict
from .processes import Run, Runner

MAX_RESTARTS = 8
DURATION = re.compile(r"^\d+\.\d+ s: (.*)\n", re.MULTILINE)
FAILURE = re.compile(r": FAILED:|^========= \w", re.MULTILINE)
DEVICE_FAULT = re.compile(r"cudaError(?!MemoryAllocation)[A-Z]|CU(BLAS|DNN)_STATUS_(EXECUTION_FAILED|INTERNAL)")
SANITIZERS_BANNER = "========= COMPUTE-SANITIZER"


@dataclass
class Suite:
    """A Catch2 program."""

    program: Path
    tag: str = "~[.]"
    wrapper: Sequence[str] = ()
    unit = "case"

    def names(self, runner: Runner) -> list[str]:
        # Catch2 2 has the first form, and exits with the count. Catch2 3 has the second.
        run = runner.run([self.program, self.tag, "--list-test-names-only"])
        if "Unrecognised token" not in run.output and run.status == len(run.output.splitlines()) % 256:
            return run.output.splitlines()
        listing = runner.require("the listing", [self.program, self.tag, "--list-tests", "--verbosity", "quiet"])
        return (listing or "").splitlines()

    def select(self, runner: Runner, names: Sequence[str]) -> tuple[list[str], dict[str, str]]:
        """The arguments and the environment that run these cases, in the listing's order."""
        escaped = (re.sub(r'[\\,\[\]*~"]', r"\\\g<0>", name) for name in names)
        return [",".join(escaped), "--durations", "yes", "--order", "decl"], {}

    def run(self, runner: Runner, names: Sequence[str], has_seen_enough: Callable[[str], bool], **settings: str) -> Run:
        arguments, selection = self.select(runner, names)
        return runner.run([*self.wrapper, self.program, *arguments], selection | settings, has_seen_enough)


@dataclass
class Table(Suite):
    """One test case of `table_test`, which checks many rows."""

    unit = "row"

    def names(self, runner: Runner) -> list[str]:
        listing = runner.require("the listing", [self.program, "[names]"])
        return re.findall(r"^row (.*)", listing or "", re.MULTILINE)

    def select(self, runner: Runner, names: Sequence[str]) -> tuple[list[str], dict[str, str]]:
        file = runner.work / "rows"
        file.write_text("".join(f"{name}\n" for name in names))
        return [self.tag], {"PULLBACK_ROW_FILE": str(file)}


def split_by_case(output: str, names: Sequence[str]) -> tuple[list[str], str]:
    """What each finished case printed, and what came after them. A case's duration ends it."""
    texts: list[str] = []
    start, output = 0, output.replace(SANITIZERS_BANNER, "")
    for line in DURATION.finditer(output):
        if len(texts) < len(names) and line[1] == names[len(texts)]:
            texts.append("")
        # A case with sections or generators runs, and is timed, several times.
        if texts and line[1] == names[len(texts) - 1]:
            texts[-1] += output[start : line.start()]
            start = line.end()
    return texts, output[start:]


def has_faulted(text: str) -> bool:
    return bool(DEVICE_FAULT.search(text) and FAILURE.search(text))


def check_suite(runner: Runner, suite: Suite, share: tuple[int, int] = (0, 1)) -> None:
    """`share` is this check's place among those that divide the suite, and their number."""
    outcome, all_names = runner.outcome, suite.names(runner)
    if not all_names and outcome.verdict == Verdict.PASSED:
        outcome.note(Verdict.FAILED, f"no {suite.unit} was found")
    waiting = all_names[share[0] :: share[1]]
    total, passed, restarts = len(waiting), 0, 0

    def has_seen_fault(output: str) -> bool:
        return any(map(has_faulted, split_by_case(output, waiting)[0]))

    while waiting and restarts <= MAX_RESTARTS:
        run = suite.run(runner, waiting, has_seen_fault)
        texts, rest = split_by_case(run.output, waiting)
        sound = next((index for index, text in enumerate(texts) if has_faulted(text)), len(texts))
        failures = [(name, text) for name, text in zip(waiting, texts[:sound], strict=False) if FAILURE.search(text)]
        for name, text in failures:
            outcome.note(Verdict.FAILED, f"{suite.unit} '{name}' failed", text)
        passed += sound - len(failures)
        waiting, evidence = waiting[sound:], [*texts, rest][sound]
        if not waiting:
            if run.status != 0 and not failures:
                outcome.note(run.verdict, f"after its last {suite.unit} the program {run.ending}", rest)
            break
        if run.is_out_of_time and not has_faulted(evidence):
            outcome.note(Verdict.UNFINISHED, f"time ran out in {suite.unit} '{waiting[0]}'", evidence)
            break

        culprit, restarts = waiting.pop(0), restarts + 1
        trouble = "made the device fault" if has_faulted(evidence) else run.ending
        outcome.note(Verdict.FAILED, f"{suite.unit} '{culprit}' {trouble}", evidence)
        # One that hung would only hang again.
        if has_faulted(evidence) or run.status is not None:
            alone = suite.run(runner, [culprit], lambda output: False, PULLBACK_SYNC="1")
            ending = "passed" if alone.status == 0 else alone.ending
            outcome.note(Verdict.FAILED, f"alone and with PULLBACK_SYNC=1, it {ending}", alone.output)
    outcome.summary = f"{passed} of {total} {suite.unit}s passed" + (f", {len(waiting)} not run" if waiting else "")
