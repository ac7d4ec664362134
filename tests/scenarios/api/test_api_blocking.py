"""The blocking client in a running loop, in threads, and in programs that are interrupted or just end."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from slurmtui import Client, ScriptText, State, UsageError
from tests.sandbox.waiting import wait_until

NEVER_CLOSES = """
import os, sys, warnings, slurmtui

client = slurmtui.Client(config=sys.argv[1])
job = client.submit({"command": "true"}, native_options=["--hold"])
try:
    print("waiting", flush=True)
    job.wait()
except KeyboardInterrupt:
    print(job.status(), flush=True)
warnings.filterwarnings("ignore", "This process .* is multi-threaded")
if not os.fork():
    try:
        job.status()
    except slurmtui.UsageError as error:
        print(error.title, flush=True)
    os._exit(0)
os.wait()
"""


def loop_threads():
    return [thread for thread in threading.enumerate() if thread.name == "slurmtui"]


@pytest.mark.long
async def test_it_works_inside_a_running_loop_and_from_threads(sandbox, laptop):
    with Client(config=laptop.config) as client, ThreadPoolExecutor(4) as threads:
        assert client.clusters == ("alpha", "beta")
        logins = sandbox.servers["alpha"].logins()

        def run(number):
            job = client.submit(ScriptText(f"#!/bin/sh\necho {number}\n"), cluster="alpha")
            return "".join(chunk.text for chunk in job.follow()), job.wait().state, job.log_bytes()

        assert list(threads.map(run, range(4))) == [(f"{n}\n", "COMPLETED", b"%d\n" % n) for n in range(4)]
        assert sandbox.servers["alpha"].logins() == logins + 1

        job = client.submit({"command": "true"}, cluster="alpha", native_options=["--hold"])
        assert job.cancel()
        job = client.submit({"command": "true"}, cluster="alpha", native_options=["--hold"])
        waiting = threads.submit(job.wait)
        assert client.attach(*job.refs).info().state is State.PENDING
        client.close()
        for call in (waiting.result, job.status):
            with pytest.raises(UsageError, match="closed"):
                call()
    assert loop_threads() == []


def test_a_handle_keeps_its_client_and_dropping_both_logs_out(sandbox, laptop):
    job = Client(config=laptop.config).submit({"command": "seq 3; sleep 600"}, cluster="alpha")
    assert next(job.follow(lines=5)).text == "1\n2\n3\n"
    assert len(loop_threads()) == 1
    del job
    wait_until(lambda: not loop_threads())


@pytest.mark.parametrize("transport", ["asyncssh", "openssh"])
def test_ctrl_c_leaves_it_usable_and_it_exits_cleanly_unclosed(sandbox, laptop, transport):
    laptop.configure("alpha", alpha={"transport": transport})
    logins = sandbox.servers["alpha"].logins()
    argv = [sys.executable, "-W", "default", "-c", NEVER_CLOSES, laptop.config]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}

    def as_from_a_terminal():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(
        argv, text=True, start_new_session=True, preexec_fn=as_from_a_terminal, **pipes
    ) as program:
        try:
            assert program.stdout.readline() == "waiting\n"
            os.killpg(program.pid, signal.SIGINT)
            assert program.communicate(timeout=30) == ("PENDING\nThis client was opened before a fork\n", "")
        finally:
            program.kill()
    assert program.returncode == 0
    assert sandbox.servers["alpha"].logins() == logins + 1
