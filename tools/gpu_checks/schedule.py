"""Chooses the checks, and runs them within the time that there is."""

from __future__ import annotations

import signal
import tempfile
import threading
import time
import traceback
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

from .catalogue import GATE, Check, Stage
from .outcome import Outcome, Verdict
from .processes import Runner
from .report import Report


def choose(stages: Sequence[Stage], only: Sequence[str], skip: Sequence[str]) -> list[Stage]:
    """By patterns as the shell has them. The gate always runs, unless it is skipped."""
    names = [check.name for stage in stages for check in stage.checks]
    for pattern in [*only, *skip]:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise ValueError(f"no check is called '{pattern}'. There are {', '.join(names)}.")

    def is_wanted(stage: Stage, name: str) -> bool:
        matches = partial(fnmatchcase, name)
        return (any(map(matches, [GATE, *only])) if only else stage.is_default) and not any(map(matches, skip))

    chosen = [replace(stage, checks=[it for it in stage.checks if is_wanted(stage, it.name)]) for stage in stages]
    return [stage for stage in chosen if stage.checks]


@dataclass
class Schedule:
    report: Report
    environment: Mapping[str, str]
    seconds: float
    patience: float
    jobs: int
    cancelled: threading.Event = field(default_factory=threading.Event)

    def run(self, stages: Sequence[Stage]) -> None:
        # The programs have process groups of their own, which no signal to this one reaches.
        for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(stop, lambda *_: self.cancelled.set())
        end = time.monotonic() + self.seconds
        for stage in stages:
            deadline = end if stage is stages[-1] else end - (1 - stage.share) * (end - time.monotonic())
            with ThreadPoolExecutor(self.jobs) as pool:
                list(pool.map(partial(self.perform, deadline=deadline), stage.checks))
            if GATE in self.report.troubles():
                return

    def perform(self, check: Check, deadline: float) -> None:
        outcome, start, log = Outcome(), time.monotonic(), partial(self.report.log, check.name)
        with tempfile.TemporaryDirectory() as work:
            environment = {**self.environment, **check.settings}
            runner = Runner(Path(work), environment, deadline, self.patience, self.cancelled, log, outcome)
            if not runner.has_time():
                return
            try:
                check.action(runner)
            except Exception:
                # The other checks' time on the GPU is worth more than a clean crash.
                outcome.note(Verdict.FAILED, "the check itself failed", traceback.format_exc())
        outcome.seconds = time.monotonic() - start
        self.report.record(check.name, outcome)
