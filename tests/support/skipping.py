"""When the tests of a sandbox that cannot start are skipped, and how the report says so."""

import contextlib
import os
from collections import Counter

import pytest

from tests.sandbox import KernelUnfit, Unavailable

REQUIRE = "SLURMTUI_REQUIRE_SANDBOX"
_SKIPPED = " cannot run here\n"


@contextlib.contextmanager
def started_or_skipped(name, sandbox):
    with contextlib.ExitStack() as stack:
        try:
            started = stack.enter_context(sandbox)
        except Exception as error:
            is_excused = isinstance(error, KernelUnfit)
            if os.environ.get(REQUIRE) == "1" and not is_excused:
                raise
            reason, fix = (
                (error.reason, error.fix)
                if isinstance(error, Unavailable)
                else (f"The sandbox did not start: {error}", "Remove that cause.")
            )
            strict = "" if is_excused else f"\nWith {REQUIRE}=1 they fail instead of being skipped."
            # In the reason, since the summary is written by another process.
            pytest.skip(f"{name}{_SKIPPED}Why: {reason}\nTo enable them: {fix}{strict}")
        yield started


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    files_by_reason: dict[str, Counter[str]] = {}
    for report in terminalreporter.stats.get("skipped", []):
        if _SKIPPED in (reason := report.longrepr[2].removeprefix("Skipped: ")):
            files_by_reason.setdefault(reason, Counter())[report.nodeid.partition("::")[0]] += 1
    for reason, files in files_by_reason.items():
        name, _, why = reason.partition(_SKIPPED)
        terminalreporter.section(f"{files.total()} tests against real {name} were skipped", yellow=True)
        for file, count in sorted(files.items()):
            terminalreporter.line(f"{count:5}  {file}")
        terminalreporter.line(why)
