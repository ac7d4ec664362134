"""The wrapper of a worker's script, on real processes."""

import os
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest

from slurmtui.model.submission import Submission
from slurmtui.schedulers.relay import refusal_in, with_relay
from tests.sandbox import wait_until

# It has no handler until it is let, and runs a task that any signal would end.
WORKER = """
import os, signal, subprocess, sys, time
def await_file(name):
    while not os.path.exists(name):
        time.sleep(0.02)
number = getattr(signal, "SIG" + sys.argv[1])
signal.signal(number, signal.SIG_DFL)
open("begun", "w").close()
await_file("handle")
task = subprocess.Popen(["cat"], stdin=subprocess.PIPE)
signal.signal(number, lambda *_: open("heard", "a").write("x"))
open("ready", "w").close()
await_file("finish")
task.communicate()
sys.exit(task.returncode or 7)
"""
PROGRAM = f"{shlex.quote(sys.executable)} -S worker.py"
LOOP = f'until [ "$leave" ]; do {PROGRAM} $1; done\n'


@contextmanager
def job(folder, script, name, *arguments):
    (folder / "worker.py").write_text(WORKER)
    wrapped = with_relay(Submission(script=script.encode(), file_name="w", workdir="/"), name)
    (folder / "job").write_bytes(wrapped.script)
    (folder / "start.sh").write_text(f"trap : EXIT\n{PROGRAM} $1 2>&1 | tee copy\n")
    (folder / "loop.sh").write_text(LOOP)
    argv = ["bash", "job", *arguments]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(argv, cwd=folder, stderr=log, start_new_session=True) as process,
    ):
        try:
            wait_until((folder / "begun").exists)
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@pytest.mark.long
@pytest.mark.parametrize(
    ("script", "name"),
    [
        (f"#!/bin/sh\ncd . && {PROGRAM} $1; exit", "TERM"),
        (f"#!/usr/bin/env bash\ntrap 'echo \"it'\\''s over\"' EXIT\n{PROGRAM} $1", "USR1"),
        (f"#!{sys.executable}\n{WORKER}", "INT"),
        (f"#!/bin/bash\n{PROGRAM} $1; exit", "INT"),
        ("#!/bin/sh\n# for later\nbash start.sh $1; exit 7", "TERM"),
        (f"#!/bin/bash\nfor each in 1; do :; done\nexec {PROGRAM} $1", "TERM"),
    ],
    ids=["under a shell", "under an exit trap", "no shell", "one that shells catch", "nested", "exec"],
)
def test_the_worker_gets_one_signal_once_it_can(tmp_path, script, name):
    signals_file = tmp_path / "heard"
    with job(tmp_path, script, name, name) as process:
        os.killpg(process.pid, signal.SIGURG)
        assert "no handler" in wait_until(lambda: refusal_in((tmp_path / "log").read_text()))
        (tmp_path / "handle").touch()
        wait_until(signals_file.exists)
        for _ in range(5):
            os.killpg(process.pid, signal.SIGURG)
        (tmp_path / "finish").touch()
        assert process.wait(10) == 7
    assert signals_file.read_text() == "x"


@pytest.mark.parametrize(
    ("script", "why"),
    [
        (LOOP, "has no trap"),
        ("trap leave=1 TERM; trap : EXIT; . ./loop.sh", "has an EXIT trap"),
        ("sh loop.sh $1; exit", "has no trap"),
        (f"bash -c {shlex.quote(LOOP)} loop $1; exit", "has no trap"),
        (f"timeout --foreground 1h {PROGRAM} $1; exit", "timeout may"),
        (f"tail -f /dev/null & {PROGRAM} $1; exit", "Several programs"),
    ],
    ids=["a loop", "a sourced loop", "a loop in a script", "a loop in -c", "a launcher", "two programs"],
)
def test_what_may_be_a_task_gets_no_signal(tmp_path, script, why):
    (tmp_path / "handle").touch()
    with job(tmp_path, f"#!/bin/bash\n{script}", "TERM", "TERM") as process:
        wait_until((tmp_path / "ready").exists)
        process.send_signal(signal.SIGURG)
        assert why in refusal_in(wait_until((tmp_path / "log").read_text))
    assert not (tmp_path / "heard").exists()


def test_a_loop_with_a_trap_leaves_after_its_task(tmp_path):
    (tmp_path / "handle").touch()
    with job(tmp_path, f"#!/bin/bash\ntrap leave=1 TERM\n{LOOP}", "TERM", "TERM") as process:
        wait_until((tmp_path / "ready").exists)
        process.send_signal(signal.SIGURG)
        wait_until(lambda: "asking the worker" in (tmp_path / "log").read_text())
        (tmp_path / "finish").touch()
        assert process.wait(10) == 7
    assert not (tmp_path / "heard").exists()


def test_a_cancel_is_not_doubled_and_leaves_time_to_clean_up(tmp_path):
    (tmp_path / "handle").touch()
    with job(tmp_path, f"#!/bin/sh\nexec {PROGRAM} TERM", "TERM") as process:
        wait_until((tmp_path / "ready").exists)
        process.terminate()
        (tmp_path / "finish").touch()
        assert process.wait(10) == 7
    assert not (tmp_path / "heard").exists()
