"""Fixtures for all tests: a private environment, and the sandbox for those that ask for it."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterator

import pytest
from hypothesis import HealthCheck, settings

from tests.sandbox import Sandbox, Unavailable

REQUIRE = "SLURMTUI_REQUIRE_SANDBOX"
SKIPPED = "the sandbox is not available"
STARTED = pytest.StashKey[Sandbox]()

XDG_FOLDERS = {
    "XDG_CACHE_HOME": ".cache",
    "XDG_CONFIG_HOME": ".config",
    "XDG_CONFIG_DIRS": ".system/config",
    "XDG_DATA_HOME": ".local/share",
    "XDG_DATA_DIRS": ".system/share",
    "XDG_STATE_HOME": ".local/state",
    "XDG_RUNTIME_DIR": ".run",
}
REMOVED_NAMES = ("SLURMTUI_CONFIG", "SSH_AUTH_SOCK", "NO_COLOR")
REMOVED_PREFIXES = ("SSH_ASKPASS", "SLURM_", "XDG_")

settings.register_profile(
    "quick",
    max_examples=50,
    derandomize=True,
    deadline=None,
    database=None,
    # A busy machine is no fault of a strategy.
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def sandbox(pytestconfig: pytest.Config) -> Iterator[Sandbox]:
    """Two Slurm clusters behind OpenSSH, shared by all tests."""
    with contextlib.ExitStack() as stack:
        try:
            started = stack.enter_context(Sandbox())
        except Exception as error:
            if os.environ.get(REQUIRE) == "1":
                raise
            problem = (
                error
                if isinstance(error, Unavailable)
                else Unavailable(
                    f"The sandbox did not start: {error}",
                    "Remove that cause; `make sandbox` starts the sandbox without the tests.",
                )
            )
            # In the reason, since the summary is written by another process.
            pytest.skip(f"{SKIPPED}\nWhy: {problem.reason}\nTo enable them: {problem.cure}")
        pytestconfig.stash[STARTED] = started
        yield started


@pytest.fixture(autouse=True)
def _private_environment(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """Keep the developer's own configuration, keys and clusters out of every test."""
    home = tmp_path_factory.mktemp("home")
    # Not the monkeypatch fixture, whose undo() in a test would bring the real home back.
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name in REMOVED_NAMES or name.startswith(REMOVED_PREFIXES):
                patch.delenv(name)
        patch.setenv("HOME", str(home))
        for name, folder in XDG_FOLDERS.items():
            patch.setenv(name, str(home / folder))
        (home / XDG_FOLDERS["XDG_RUNTIME_DIR"]).mkdir(mode=0o700)
        yield


@pytest.fixture(autouse=True)
def _no_jobs_left(request: pytest.FixtureRequest) -> Iterator[None]:
    yield
    if "sandbox" in request.fixturenames and STARTED in request.config.stash:
        request.config.stash[STARTED].cancel_all()


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    reports = [
        report for report in terminalreporter.stats.get("skipped", []) if SKIPPED in str(report.longrepr)
    ]
    if not reports:
        return
    terminalreporter.section(f"{len(reports)} tests against real Slurm were skipped", yellow=True)
    for file, count in sorted(Counter(report.nodeid.partition("::")[0] for report in reports).items()):
        terminalreporter.line(f"{count:5}  {file}")
    terminalreporter.line(reports[0].longrepr[2].partition("\n")[2])
    terminalreporter.line(f"With {REQUIRE}=1 they fail instead of being skipped.")
