"""A sweep with a bug is mended and rerun, and only the latest attempt at each task counts."""

from pathlib import Path

import pytest

from tests.sandbox import wait_until
from tests.support.runs import buggy_sweep, results

pytestmark = pytest.mark.long


def mended(laptop, folder, first, write):
    """Returns the two reruns, after which every task has completed."""
    laptop.run("wait", first, code=1)
    reruns = []
    for fix, code in (("fix3", 1), ("fix2", 0)):
        write(folder / fix, "")
        reruns.append(laptop.run("rerun", first, "--failed", "--yes").stdout.strip())
        laptop.run("wait", reruns[-1], code=code)
    assert "Nothing failed" in laptop.run("rerun", first, "--failed", "--yes", code=1).stderr
    return reruns


def test_from_a_sweep_with_a_bug_to_the_winners_checkpoint_by_commands(offline_laptop):
    box = offline_laptop.configure(box={"scheduler": "process"})
    job, rewrite = buggy_sweep(box)
    launch = box.run("submit", job, "--workdir", box.folder, "--follow", code=1)
    first = launch.stdout.split()[0]
    assert "14 tasks that did not complete left no {out}/score" in launch.stderr
    assert "14 tasks: ValueError: bad shape" in box.run("info", first).stdout

    rerun = ("rerun", first, "--failed", "--new-code", "--yes", "--follow")
    rewrite("$1 = 8")
    second = box.run(*rerun, code=1).stdout.split()[0]
    assert box.json("info", first)["run_state"] == "FAILED"
    rewrite()
    third = box.run(*rerun).stdout.split()[0]
    assert "Nothing failed" in box.run(*rerun, code=1).stderr
    assert box.run("status", first).stdout == "FAILED\n"
    assert (
        "Its run is COMPLETED, by each task's latest attempt: 40 completed" in box.run("info", first).stdout
    )
    assert sorted(map(int, results(box, "score"))) == sorted([*range(1, 21)] * 2)

    for named in ([first], [third], [first, second, third], [third, first, second, "--as-named"]):
        ranked = box.json("metrics", *named, "--rank", "loss")
        assert len(ranked) == 20
        assert [(row["parameters"]["width"], row["value"], row["tasks"]) for row in ranked[:4]] == [
            ("8", 0.27, [f"{third}_14", f"{third}_15"]),
            ("9", 0.30, [f"{first}_16", f"{first}_17"]),
            ("7", 0.32, [f"{first}_12", f"{first}_13"]),
            ("10", 0.34, [f"{first}_18", f"{first}_19"]),
        ]
    by_best = box.json("metrics", first, "--rank", "loss", "--by", "best")
    assert [row["value"] for row in by_best[:2]] == [0.1, 0.27]
    (row,) = box.json("metrics", f"{first}_14", f"{third}_14")
    assert (row["last"], row["tasks"]) == (0.27, [f"{third}_14"])
    assert box.json("metrics", f"{first}_14", "--as-named")[0]["last"] == 1.59
    attempts = box.json("info", f"{second}_14")["attempts"]
    assert [(f"box:{each['id']}", each["state"]) for each in attempts] == [
        (f"{first}_14", "FAILED"),
        (f"{second}_14", "FAILED"),
        (f"{third}_14", "COMPLETED"),
    ]

    winner, checkpoint = ranked[0]["tasks"][0], "{out}/model.ckpt"
    for command in (("get", f"{first}_14", "{out}"), ("ls", f"{first}_14"), ("logs", f"{second}_14")):
        assert f"Its latest attempt is {winner}" in box.run(*command).stderr
    pulled = box.run("get", winner, checkpoint)
    assert Path(pulled.stdout.strip()).read_text() == "weights 8 0\n" and "rerun" not in pulled.stderr


def test_an_array_from_sbatch_gets_a_run_and_lists_its_requeues_too(sandbox, laptop):
    folder = sandbox.folder("by hand")
    script = (
        "#!/bin/sh\necho loss=9\n[ -e fix$((SLURM_ARRAY_TASK_ID + 1)) ] && echo loss=$SLURM_ARRAY_TASK_ID\n"
    )
    sandbox.user.write(folder / "job.sh", script)
    sandbox.user.write(folder / "fix1", "")
    first = "alpha:" + sandbox.run("alpha", "sbatch", "--parsable", "-a0-2", "job.sh", cwd=folder).strip()
    # Only accounting has the command that submitted it.
    for task, state in enumerate(("COMPLETED", "FAILED", "FAILED")):
        sandbox.wait_accounted("alpha", f"{first.removeprefix('alpha:')}_{task}", state)
    second, third = mended(laptop, folder, first, sandbox.user.write)
    ranked = laptop.json("metrics", second, "--rank", "loss")
    assert [(row["value"], *row["tasks"]) for row in ranked] == [
        (0, f"{first}_0"),
        (1, f"{third}_1"),
        (2, f"{second}_2"),
    ]
    laptop.run("requeue", f"{second}_2", "--yes")

    def attempts():
        return [f"alpha:{each['id']}" for each in laptop.json("info", f"{first}_2")["attempts"]]

    wait_until(lambda: attempts() == [f"{first}_2", f"{second}_2", f"{second}_2"])
    laptop.run("cancel", second, "--yes")
    mistake = laptop.run("rerun", first, "--yes", "--", "--hold").stdout.strip()
    laptop.run("cancel", mistake, "--yes")
    hidden = laptop.run("metrics", first, "--rank", "loss", code=5)
    assert f"metrics {first} {second} {third} --as-named" in hidden.stderr


SPREAD = """
name = "spread"
command = "echo try >> tries-{seed}; wc -l < tries-{seed} > {out}/n; [ -e ok ] || [ $(({seed} % 2)) = 0 ]"
[sweep.parameters]
seed = [0, 1, 2, 3]
[results]
pull = ["{out}"]
"""


def test_one_rerun_takes_the_failed_tasks_of_every_cluster(sandbox, laptop):
    laptop.configure("alpha", box={"host": "alpha", "scheduler": "process"})
    folder = sandbox.folder("spread")
    submit = ("submit", "-c", "alpha", "-c", "box", "--workdir", folder, laptop.file("spread.toml", SPREAD))
    first = laptop.run(*submit, "--follow", code=1).stdout.split()[0]
    sandbox.user.write(folder / "ok", "")
    result = laptop.run("rerun", first, "--failed", "--yes", "--follow")
    assert "Rerun of 2 failed tasks" in result.stderr
    assert [ref.partition(":")[0] for ref in result.stdout.split()[:2]] == ["alpha", "box"]
    (results,) = laptop.downloads.iterdir()
    assert [(results / task / "n").read_text().strip() for task in "0123"] == ["1", "2", "1", "2"]
    assert "Nothing failed" in laptop.run("rerun", first, "--failed", "--yes", code=1).stderr
