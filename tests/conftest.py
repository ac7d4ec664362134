"""Fixtures for all tests: a private environment, and the sandbox for those that ask for it."""

import os
import signal
import tempfile
from collections.abc import Iterator

import pytest
from hypothesis import HealthCheck, settings

from tests.sandbox import Sandbox
from tests.support.skipping import started_or_skipped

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

# A shell ignores SIGINT for what it starts with `&`, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def sandbox(pytestconfig: pytest.Config) -> Iterator[Sandbox]:
    """Two Slurm clusters behind OpenSSH, shared by all tests."""
    with started_or_skipped("Slurm", Sandbox()) as started:
        pytestconfig.stash[STARTED] = started
        yield started


@pytest.fixture(scope="module")
def same_user(sandbox: Sandbox) -> Iterator[None]:
    """For a module's fixture whose jobs several tests share."""
    with sandbox.same_user():
        yield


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
        # Not under the home folder, as a socket's path must be short.
        with tempfile.TemporaryDirectory(
            prefix="sockets-", dir="/tmp", ignore_cleanup_errors=True
        ) as sockets:
            patch.setenv("SLURMTUI_SOCKET_DIR", sockets)
            yield


@pytest.fixture(autouse=True)
def _no_jobs_left(request: pytest.FixtureRequest) -> Iterator[None]:
    yield
    if "sandbox" in request.fixturenames and STARTED in request.config.stash:
        request.config.stash[STARTED].drop_frozen_links()
        request.config.stash[STARTED].cancel_all()
        request.config.stash[STARTED].renew_user()
