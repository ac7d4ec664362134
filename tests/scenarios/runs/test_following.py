"""What `submit --follow` says of a sweep while it waits."""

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


@pytest.mark.parametrize("results", [RESULTS, ""], ids=["results", "logs"])
def test_a_sweep_that_can_never_start_is_told_and_left_queued(sandbox, laptop, results):
    laptop.configure("alpha")
    with following(laptop, SWEEP + results, "--", "--time=9-0") as process:
        ref = process.stdout.readline().strip()
        said = read_until(process, "0 of 3 ended: 3 pending", "3 tasks on alpha: will never start")
        print(said)
        assert f"slurmtui info {ref}" in said
        assert f"slurmtui cancel {ref}\n" in process.stderr.read() and process.wait() == 1
    assert laptop.run("status", ref).stdout == "PENDING\n"
    laptop.run("cancel", ref, "--yes")
