"""What `submit --follow` says of a sweep while it waits."""

import signal
from contextlib import contextmanager

import pytest

pytestmark = pytest.mark.long

SWEEP = """
command = '''
[ {lr} != 9 ] || { echo "ValueError: too steep" >&2; exit 1; }
until [ -e go ]; do sleep 0.2; done; echo {lr} > {out}/lr'''
[sweep]
max_running = 1
trials = [{ lr = 9 }, { lr = 1 }, { lr = 2 }]
"""
RESULTS = '[results]\npull = "{out}"\n'


@contextmanager
def following(laptop, text, *options):
    with laptop.start("submit", laptop.file("job.toml", text), "--follow", *options, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def read_until(process, *texts):
    said = ""
    while not all(text in said for text in texts):
        line = process.stderr.readline()
        assert line, said
        said += line
    return said


@pytest.mark.parametrize(("scheduler", "results"), [("slurm", RESULTS), ("process", "")])
def test_a_failure_is_told_once_while_the_others_still_run(sandbox, laptop, scheduler, results):
    laptop.configure(site={"host": "alpha", "scheduler": scheduler})
    folder = sandbox.folder("run")
    with following(laptop, SWEEP + results, "--workdir", folder) as process:
        said = read_until(process, " of 3 ended", "Pending, ", "_0 (lr=9) failed: ValueError: too steep")
        (folder / "go").touch()
        said += process.stderr.read()
        print(said)
        assert process.wait() == 1
    assert said.count("(lr=9) failed") == 1 and "3 of 3 ended: 2 completed, 1 failed" in said


def test_tasks_that_can_never_start_are_told(sandbox, laptop):
    laptop.configure("alpha")
    with following(laptop, SWEEP + RESULTS, "--", "--time=9-0") as process:
        ref = process.stdout.readline().strip()
        said = read_until(process, "0 of 3 ended: 3 pending", "3 tasks on alpha: will never start")
        print(said)
        assert f"slurmtui info {ref}" in said
        process.send_signal(signal.SIGINT)
        assert process.wait() == 130
    laptop.run("cancel", ref, "--yes")
