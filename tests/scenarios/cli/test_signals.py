"""A command that is told to stop says nothing, whenever that comes."""

import os
import random
import signal
import time

import pytest


@pytest.fixture
def waiting(offline_laptop):
    laptop = offline_laptop.configure(here={"scheduler": "process"})
    script = laptop.file("job.sh", "#!/bin/sh\nsleep 300\n")
    ref = laptop.run("submit", script, "--workdir", laptop.folder).stdout.strip()
    yield laptop, ref
    laptop.run("cancel", ref, "--yes")


def as_in_the_background():
    signal.signal(signal.SIGINT, signal.SIG_IGN)


@pytest.mark.long
def test_sigterm_at_any_moment_prints_nothing(waiting):
    laptop, ref = waiting
    began = time.monotonic()
    laptop.run("status", ref, fresh=True)
    span, chance = time.monotonic() - began, random.Random(os.environ.get("SLURMTUI_SEED", 0))
    for number in range(16):
        with laptop.start("wait", ref, preexec_fn=as_in_the_background if number % 2 else None) as process:
            time.sleep(chance.uniform(0.3, 1.2) * span)
            # Again and again, so that one also falls in the middle of closing.
            while process.poll() is None:
                process.terminate()
                time.sleep(0.001)
            assert (process.stderr.read().strip(), laptop.crashes) == (b"", "")
            assert process.returncode in (130, -signal.SIGTERM)
