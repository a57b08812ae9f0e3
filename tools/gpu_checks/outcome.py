"""What a check found."""

from __future__ import annotations

import enum
from dataclasses import dataclass, field


class Verdict(enum.IntEnum):
    """From the best to the worst."""

    SKIPPED = enum.auto()
    PASSED = enum.auto()
    UNFINISHED = enum.auto()
    FAILED = enum.auto()

    def __str__(self) -> str:
        return self.name if self > Verdict.PASSED else self.name.lower()


@dataclass
class Outcome:
    verdict: Verdict = Verdict.PASSED
    summary: str = ""
    # Titles and texts, for the report.
    exhibits: list[tuple[str, str]] = field(default_factory=list)
    seconds: float = 0

    def note(self, verdict: Verdict, title: str, text: str = "") -> None:
        self.verdict = max(self.verdict, verdict)
        self.exhibits.append((title, text))

    def headline(self) -> str:
        """The summary and, if all is not well, the first thing that was noted."""
        trouble = self.exhibits[0][0] if self.verdict > Verdict.PASSED and self.exhibits else ""
        return "; ".join(filter(None, [self.summary, trouble]))
