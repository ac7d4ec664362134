"""Finds the tests that never call Slurm, so that the runs on other releases can leave them out."""

import json
import os
from pathlib import Path

import pytest

from tests.sandbox import Sandbox

_WATCHED = pytest.StashKey[tuple[int, list[Path]]]()


def pytest_addoption(parser):
    parser.addoption(
        "--list-without-slurm", metavar="FILE", help="add the tests that never call Slurm to FILE"
    )
    parser.addoption("--deselect-listed", metavar="FILE", help="leave out the tests that such a FILE lists")


def pytest_collection_modifyitems(config, items):
    if file := config.getoption("deselect_listed"):
        listed = set(Path(file).read_text().splitlines())
        config.hook.pytest_deselected(items=[item for item in items if _line(item) in listed])
        items[:] = [item for item in items if _line(item) not in listed]


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Each of Slurm's commands reads slurm.conf, which shows in that file's access time."""
    if item.config.getoption("list_without_slurm"):
        files = [cluster.conf for sandbox in Sandbox.running for cluster in sandbox.clusters.values()]
        if all(map(_watch, files)):
            item.stash[_WATCHED] = (Sandbox.starts, files)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    outcome = yield
    starts, files = item.stash.get(_WATCHED, (None, []))
    if starts == Sandbox.starts and not any(map(_was_read, files)):
        with open(item.config.getoption("list_without_slurm"), "a") as listing:
            listing.write(f"{_line(item)}\n")
    return outcome


def _watch(file):
    """Marks it as unread. False if its file system keeps no access times."""
    unread = (0, file.stat().st_mtime_ns)
    os.utime(file, ns=unread)
    file.read_bytes()
    keeps_times = _was_read(file)
    os.utime(file, ns=unread)
    return keeps_times


def _was_read(file):
    return not file.exists() or file.stat().st_atime_ns != 0


def _line(item):
    # Not its id, to which xdist adds the name of a group.
    return json.dumps([item.parent.nodeid, item.name])
