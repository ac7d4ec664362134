"""A filter on a sweep whose tasks still wait, by key presses and checked on the cluster."""

import pytest

from tests.sandbox import wait_until

SWEEP = """
name = "tune"
command = "sleep 600 # {seed} {opt}"
[sweep]
max_running = 1
[sweep.parameters]
seed = [1, 10, 2]
opt = ["adam", "sgd", "adamw"]
"""


@pytest.mark.long
async def test_only_the_tasks_that_match_are_listed_marked_held_and_cancelled(sandbox, laptop):
    laptop.configure("alpha")
    ref = laptop.run(
        "submit", laptop.file("tune.toml", SWEEP), "--workdir", sandbox.folder("tune")
    ).stdout.strip()
    array = ref.partition(":")[2]

    def queued(*options, reason=""):
        lines = sandbox.run("alpha", "squeue", "-hr", "-j", array, "-o", "%K %r", *options).splitlines()
        return sorted(int(line.split()[0]) for line in lines if reason in line)

    wait_until(lambda: queued("-tR") == [0])
    assert [job["id"] for job in laptop.json("jobs", "--filter", f"id:{array} opt=sgd")] == [
        f"{array}_[1-7:3]"
    ]
    (task,) = laptop.json("jobs", "--filter", f"id:{array} opt=adam seed=10")
    assert (task["id"], task["parameters"]) == (f"{array}_3", {"seed": "10", "opt": "adam"})
    async with laptop.app() as user:

        async def keep(text, count):
            await user.press("slash", "ctrl+u")
            await user.type(f"id:{array} {text}")
            await user.press("enter")
            await user.see(f"{array} ×{count}", f"{count} of ")

        await keep(f"{array}_8", 1)
        await user.press("H")
        await user.see(f'Hold {ref}_8 "tune" (pending)?')
        await user.press("y")
        await user.until(lambda: queued(reason="JobHeld") == [8])

        await keep("-opt=adam", 6)
        await user.press("c")
        await user.see("(6 tasks")
        await user.press("y")
        await user.until(lambda: queued("-tPD,R") == [0, 3, 6])

        await keep("seed=10 pending", 1)
        await user.press("space")
        await keep("state:active", 3)
        await user.see("1 marked")
        assert user.cursor_row.startswith("▌+")
        sandbox.run("alpha", "scancel", f"{array}_0")
        await user.until(lambda: queued("-tR") == [3])
        await user.press("r")
        await user.see(f"{array} ×2", "1 running, 1 pending", "1 marked")
        await user.press("c")
        await user.see(f'Cancel {ref}_3 "tune" (running)?')
        await user.press("y")
        await user.until(lambda: queued("-tPD,R") == [6])
