"""Runs a check's programs, and makes sure that they end."""

from __future__ import annotations

import contextlib
import os
import shlex
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from .outcome import Outcome, Verdict

POLL_SECONDS = 0.05
FALLBACK = "falls back to"


@dataclass
class Run:
    output: str
    status: int | None  # None if it was stopped.
    ending: str
    is_out_of_time: bool = False

    @property
    def verdict(self) -> Verdict:
        return Verdict.UNFINISHED if self.is_out_of_time else Verdict.PASSED if self.status == 0 else Verdict.FAILED


def end_group(process: subprocess.Popen[bytes]) -> None:
    """SIGTERM comes first, since mpirun's ranks are in groups of their own, and only mpirun can end them."""
    for stop, patience in [(signal.SIGTERM, 1), (signal.SIGKILL, 5)]:
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, stop)
            process.wait(patience)


def describe(status: int) -> str:
    return f"exited with status {status}" if status >= 0 else f"died of signal {-status} ({signal.strsignal(-status)})"


@dataclass
class Runner:
    """One check's processes. It fails the check if any of them warns of a fallback."""

    work: Path
    environment: Mapping[str, str]
    deadline: float
    patience: float  # A process that prints nothing for this long is taken to hang.
    cancelled: threading.Event
    log: Callable[[str], None]
    outcome: Outcome

    def has_time(self) -> bool:
        return time.monotonic() < self.deadline and not self.cancelled.is_set()

    def run(
        self,
        command: Sequence[str | Path],
        settings: Mapping[str, str] | None = None,
        has_seen_enough: Callable[[str], bool] = lambda output: False,
    ) -> Run:
        words, settings = [str(word) for word in command], settings or {}
        if not self.has_time():
            return Run("", None, "had no time to start", is_out_of_time=True)
        # A file, unlike a pipe, never blocks its writer, and no grandchild can hold it open.
        with tempfile.TemporaryFile() as sink:

            def read() -> str:
                return os.pread(sink.fileno(), os.fstat(sink.fileno()).st_size, 0).decode(errors="replace")

            try:
                process = subprocess.Popen(
                    words,
                    cwd=self.work,
                    env={**self.environment, **settings},
                    stdin=subprocess.DEVNULL,
                    stdout=sink,
                    stderr=sink,
                    start_new_session=True,
                )
            except OSError as error:
                return Run(str(error), None, "could not be started")
            try:
                run = self.watch(process, read, has_seen_enough)
            finally:
                end_group(process)
            run.output = read()
        line = shlex.join([*(f"{name}={value}" for name, value in settings.items()), *words])
        self.log(f"$ {line}\n{run.output}\n[It {run.ending}.]")
        if fallbacks := dict.fromkeys(line for line in run.output.splitlines() if FALLBACK in line):
            self.outcome.note(Verdict.FAILED, "a slow fallback ran", "\n".join(fallbacks))
        return run

    def watch(
        self, process: subprocess.Popen[bytes], read: Callable[[], str], has_seen_enough: Callable[[str], bool]
    ) -> Run:
        seen, last_heard = 0, time.monotonic()
        while (status := process.poll()) is None:
            if len(output := read()) > seen:
                seen, last_heard = len(output), time.monotonic()
                if has_seen_enough(output):
                    return Run("", None, "was stopped at its first fault")
            if time.monotonic() - last_heard > self.patience:
                return Run("", None, f"printed nothing for {self.patience:g} s")
            if not self.has_time():
                return Run("", None, "ran out of time", is_out_of_time=True)
            time.sleep(POLL_SECONDS)
        return Run("", status, describe(status))

    def require(
        self, name: str, command: Sequence[str | Path], settings: Mapping[str, str] | None = None
    ) -> str | None:
        """The output of a program that has to succeed, or else None, with the failure noted."""
        run = self.run(command, settings)
        if run.verdict == Verdict.PASSED:
            return run.output
        self.outcome.note(run.verdict, f"{name} {run.ending}", run.output)
        return None
