"""A forked command must pass for a new process, as most scenarios rely on it."""

import os
import select
import subprocess

import pytest

from tests.support import warm_python


@pytest.mark.parametrize(("arguments", "code"), [("--help", 0), ("status 999999", 5), ("jbos", 2)])
def test_a_fork_and_a_new_process_say_the_same(laptop, arguments, code):
    forked, fresh = (laptop.run(*arguments.split(), code=code, fresh=fresh) for fresh in (False, True))
    assert (forked.stdout, forked.stderr) == (fresh.stdout, fresh.stderr)


def test_what_python_reads_as_it_starts_gets_a_new_process(offline_laptop):
    assert "import time:" in offline_laptop.run("--help", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr


@pytest.mark.skipif(not warm_python.can_fork(os.environ), reason="nothing is forked here")
def test_a_fork_that_takes_too_long_is_killed(offline_laptop):
    os.mkfifo(config := offline_laptop.folder / "fifo")
    # With a writer, the command waits for input, and the writer learns when the command has gone.
    with open(config, "r+b", 0) as both_ends, open(config, "wb", 0) as writer:
        with pytest.raises(subprocess.TimeoutExpired):
            warm_python.run(["--config", config, "jobs"], offline_laptop.folder, dict(os.environ), 2)
        both_ends.close()
        poll = select.poll()
        poll.register(writer, select.POLLERR)
        assert poll.poll(30_000)
