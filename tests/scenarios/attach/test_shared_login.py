"""ssh into a job, and a notebook, over a login that another slurmtui holds."""

import os
import shlex
from contextlib import contextmanager

import pytest

from tests.sandbox import wait_until
from tests.support.inside import connected, notebook, run_cell, running, ssh, ssh_config_for, steps
from tests.support.site import is_running, unique_sleep

pytestmark = pytest.mark.long


@contextmanager
def logged_in(laptop, **env):
    laptop.run("login", env=env, fresh=True)
    try:
        yield
    finally:
        laptop.run("logout")


def test_neither_asks_for_a_second_code_and_logout_ends_the_connection(sandbox, laptop):
    job, _ = running(sandbox)
    askpass = laptop.file("askpass", f"#!/bin/sh\necho {shlex.quote(sandbox.next_code())}\n")
    askpass.chmod(0o755)
    logins, sleep = sandbox.servers["mfa"].logins(), unique_sleep()
    with logged_in(laptop.configure("mfa"), SSH_ASKPASS=str(askpass)):
        config = ssh_config_for(laptop, job)
        # As an editor that was not started from a shell.
        bare = {name: os.environ[name] for name in ("PATH", "HOME")}
        assert ssh(config, "job", "echo $SLURM_JOB_ID", env=bare).stdout == f"{job}\n"
        with notebook(laptop) as (_, url):
            assert run_cell(url, "6 * 7") == "42"
        with connected(config, sleep) as process:
            wait_until(lambda: is_running(sleep))
            laptop.run("logout")
            assert process.wait(60) == 255
    wait_until(lambda: not is_running(sleep) and not steps(sandbox, job))
    assert sandbox.servers["mfa"].logins() == logins + 1


def test_with_one_session_a_proxy_takes_it_and_gives_it_back(sandbox, laptop):
    job, _ = running(sandbox)
    logins = sandbox.servers["single"].logins()
    with logged_in(laptop.configure("single")):
        config = ssh_config_for(laptop, job)
        for _ in range(2):
            assert ssh(config, "job", "echo $SLURM_JOB_ID").stdout == f"{job}\n"
        assert laptop.run("status", job).stdout == "RUNNING\n"
    assert sandbox.servers["single"].logins() == logins + 1


def test_a_connection_outlives_the_one_whose_login_it_uses(sandbox, laptop):
    job, _ = running(sandbox)
    config, logins = ssh_config_for(laptop.configure("alpha"), job), sandbox.servers["alpha"].logins()
    with connected(config, "cat") as first, connected(config, "cat") as second:
        assert first.communicate(b"one", timeout=60) == (b"one", b"")
        wait_until(lambda: steps(sandbox, job) == ["slurmtui"])
        assert second.communicate(b"two", timeout=60) == (b"two", b"")
    assert sandbox.servers["alpha"].logins() == logins + 1
