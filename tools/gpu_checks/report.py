"""The report and the log. Both are on disk after every check, whatever becomes of the run."""

from __future__ import annotations

import os
import re
import subprocess
import threading
import time
from collections.abc import Iterable
from pathlib import Path

from .outcome import Outcome, Verdict

MAX_EXHIBITS = 40
HEAD, TAIL = 3000, 1000


def describe_machine() -> str:
    query = ["nvidia-smi", "--query-gpu=name,compute_cap,memory.total,driver_version", "--format=csv,noheader"]
    try:
        machine = subprocess.run(query, capture_output=True, text=True, timeout=10).stdout.strip()
    except (OSError, subprocess.TimeoutExpired):
        machine = "nvidia-smi gives no answer."
    if chosen := os.environ.get("PULLBACK_CUDA_LIBRARY"):
        machine += f"\nThe back end was {chosen}, not the one that was built for the GPU."
    return machine


def fenced(text: str) -> str:
    """The start of a long text matters most: what follows a failure is often its consequence."""
    text = text.strip("\n")
    if len(text) > HEAD + TAIL:
        text = f"{text[:HEAD]}\n[The log has {len(text) - HEAD - TAIL} more characters here.]\n{text[-TAIL:]}"
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return f"{fence}text\n{text}\n{fence}"


def plain(text: str) -> str:
    return re.sub(r"[\\`*|<\[]", r"\\\g<0>", text)


class Report:
    """Any thread may call it."""

    def __init__(self, path: Path, names: Iterable[str]) -> None:
        self.path, self.log_path = path, path.with_name(path.stem + ".log")
        self.outcomes = {name: Outcome(Verdict.UNFINISHED, "not run") for name in names}
        self.heading = f"# pullback on a GPU\n\n{time.strftime('%Y-%m-%d')}\n\n{fenced(describe_machine())}\n"
        self.lock = threading.Lock()
        self.log_path.write_text("")
        self.write()

    def log(self, name: str, text: str) -> None:
        with self.lock, self.log_path.open("a", encoding="utf-8") as log:
            log.write(f"#### {name}\n{text}\n\n")

    def record(self, name: str, outcome: Outcome) -> None:
        with self.lock:
            self.outcomes[name] = outcome
            self.write()
            print(self.line(name), flush=True)

    def line(self, name: str) -> str:
        outcome = self.outcomes[name]
        return f"{outcome.verdict!s:11}{name:20}{outcome.seconds:4.0f} s  {outcome.headline()}"

    def troubles(self) -> list[str]:
        return [name for name, outcome in self.outcomes.items() if outcome.verdict > Verdict.PASSED]

    def write(self) -> None:
        lines = [self.heading, "| check | verdict | seconds | |", "|---|---|--:|---|"]
        for name, outcome in self.outcomes.items():
            lines.append(f"| {name} | {outcome.verdict!s} | {outcome.seconds:.0f} | {plain(outcome.headline())} |")
        for name, outcome in self.outcomes.items():
            lines += ["", f"## {name}"] * bool(outcome.exhibits)
            for index, (title, text) in enumerate(outcome.exhibits):
                lines += ["", f"- {plain(title)}"] + ["", fenced(text)] * bool(text.strip() and index < MAX_EXHIBITS)
        draft = self.path.with_name(self.path.name + ".new")
        draft.write_text("\n".join(lines) + "\n", encoding="utf-8")
        draft.replace(self.path)
