"""Spares each pytest process work that tests nothing: compiling again, and most garbage collection."""

import fcntl
import gc
import os
import sys

import pytest

# Container images set this, and then every worker and every command compiles the whole project.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
gc.set_threshold(10_000, 10)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """Workers take turns at each file, so that one compiles it and the others find the result."""
    if not isinstance(collector, pytest.Module):
        return (yield)
    with collector.path.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        return (yield)


def pytest_collection_finish():
    """What exists by now stays to the end, so the collector need not look at it again."""
    gc.freeze()
