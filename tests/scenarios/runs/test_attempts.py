"""A sweep with a bug is mended and rerun, and only the latest attempt at each task counts."""

import pytest

from tests.sandbox import wait_until

pytestmark = pytest.mark.long

# Widths 2 and 3 crash at a loss of 1.59 until they are mended. Width 4 does best on its way, and then worse.
SWEEP = """
name = "tune"
command = '''
echo step=1 loss=1.59
case {width} in 2) [ -e fix2 ] || exit 1 ;; 3) [ -e fix3 ] || exit 1 ;; 4) echo step=2 loss=0.1 ;; esac
echo step=3 loss=0.{width}7
'''
[sweep.parameters]
width = [5, 4, 3, 2]
seed = [0, 1]
"""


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


async def test_a_good_rerun_is_never_averaged_with_its_crashed_first_try(offline_laptop):
    box = offline_laptop.configure(box={"scheduler": "process"})
    first = box.run("submit", box.file("tune.toml", SWEEP), "--workdir", box.folder).stdout.strip()
    second, third = mended(box, box.folder, first, lambda path, text: path.write_text(text))

    for named in ([first], [third], [first, second, third]):
        ranked = box.json("metrics", *named, "--rank", "loss")
        assert [(row["parameters"]["width"], row["value"], row["tasks"]) for row in ranked] == [
            ("2", 0.27, [f"{third}_6", f"{third}_7"]),
            ("3", 0.37, [f"{second}_4", f"{second}_5"]),
            ("4", 0.47, [f"{first}_2", f"{first}_3"]),
            ("5", 0.57, [f"{first}_0", f"{first}_1"]),
        ]
    assert [row["value"] for row in box.json("metrics", first, "--rank", "loss", "--by", "best")][:2] == [
        0.1,
        0.27,
    ]
    (row,) = box.json("metrics", f"{first}_6", f"{third}_6")
    assert (row["last"], row["tasks"]) == (0.27, [f"{third}_6"])
    assert box.json("metrics", f"{first}_6", "--as-named")[0]["last"] == 1.59
    assert [(f"box:{each['id']}", each["state"]) for each in box.json("info", f"{second}_6")["attempts"]] == [
        (f"{first}_6", "FAILED"),
        (f"{second}_6", "FAILED"),
        (f"{third}_6", "COMPLETED"),
    ]

    async with box.app((80, 24)) as user:
        await user.press("m", ">")
        await user.see(f"1 width=2 0.27 ± 0 0.27 ± 0 2 {third}_6")
        await user.press("b")
        await user.see("best values", "1 width=4")
        await user.press("j", "enter", "i")
        await user.see(f"{third}_6", "width=2 seed=0")
        await user.see(f"1 {first}_6 Failed", f"3 {third}_6 Completed")
        await user.press("escape", "g", "R")
        await user.see("All 8 tasks", f"Nothing failed in {first}")


def test_an_array_from_sbatch_gets_a_run_and_lists_its_requeues_too(sandbox, laptop):
    folder = sandbox.folder("by hand")
    script = (
        "#!/bin/sh\necho loss=9\n[ -e fix$((SLURM_ARRAY_TASK_ID + 1)) ] && echo loss=$SLURM_ARRAY_TASK_ID\n"
    )
    sandbox.user.write(folder / "job.sh", script)
    sandbox.user.write(folder / "fix1", "")
    first = "alpha:" + sandbox.run("alpha", "sbatch", "--parsable", "-a0-2", "job.sh", cwd=folder).strip()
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
