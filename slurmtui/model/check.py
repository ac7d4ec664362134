"""The steps between a config and a cluster's files, and how each went."""

from enum import Enum

from msgspec import Struct

from slurmtui.errors import SlurmtuiError


class Step(Enum):
    """In the order in which they are checked."""

    CONFIG = "config"
    RESOLVE = "resolve"
    REACH = "reach"
    HOST_KEY = "host key"
    LOGIN = "login"
    SHELL = "shell"
    SCHEDULER = "scheduler"
    ACCOUNTING = "accounting"
    FILES = "files"


class Verdict(Enum):
    PASSED = "✓"
    WARNING = "!"
    FAILED = "✗"
    SKIPPED = "-"


class Check(Struct, frozen=True):
    step: Step
    verdict: Verdict
    finding: str
    error: SlurmtuiError | None = None
    """Set when it failed."""

    def __str__(self) -> str:
        return f"{self.verdict.value} {self.step.value:<11}{self.finding}"


def passed(step: Step, finding: str) -> Check:
    return Check(step, Verdict.PASSED, finding)


def failed(step: Step, error: SlurmtuiError) -> Check:
    return Check(step, Verdict.FAILED, error.title, error)
