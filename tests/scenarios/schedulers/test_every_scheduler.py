"""Slurm, plain processes, Grid Engine and Kubernetes side by side, all real."""

import asyncio
import re
from contextlib import ExitStack

import pytest

from slurmtui.model.job import State
from slurmtui.services.jobs.lookup import describe
from slurmtui.services.submit.submit_request import SubmitRequest
from tests.sandbox.gridengine import ALIAS
from tests.support.site import submit
from tests.support.twins import files_under

pytestmark = pytest.mark.long

NAMES = ("slurm", "box", "cell", "pods")
SWEEP = """\
name = "everywhere"
command = "sh work.sh {word} {seed} {out}"

[code]
path = "code"

[sweep]
max_running = 2
[sweep.parameters]
word = ["it's", "a b"]
seed = [0, 1]

[results]
pull = ["{out}"]
"""


@pytest.fixture
def four(sandbox, cell, team):
    slurm = {"host": "alpha", "ssh_config": str(sandbox.ssh_config)}
    return team.laptop.configure(
        slurm=slurm,
        box=slurm | {"scheduler": "process"},
        cell={"host": ALIAS, "scheduler": "gridengine", "ssh_config": str(cell.ssh_config)},
        pods=team.settings(),
    )


def test_one_job_file_runs_a_sweep_on_each(four):
    (four.folder / "code").mkdir()
    four.file("code/work.sh", 'echo "$1 $2" >"$3/got"')
    file = four.file("sweep.toml", SWEEP)
    expected = sorted(f"{word} {seed}\n".encode() for word in ("it's", "a b") for seed in (0, 1))
    with ExitStack() as stack:
        running = [stack.enter_context(four.start("submit", "-c", name, file, "--follow")) for name in NAMES]
        for process in running:
            ref, said = (text.decode() for text in process.communicate(timeout=150))
            assert process.returncode == 0, said
            pulled = files_under(four.downloads / ref.strip().replace(":", "-"))
            assert pulled.pop("tasks.json").count(b"COMPLETED") == 4
            assert sorted(pulled.values()) == expected, ref


@pytest.mark.parametrize("name", ["box", "cell"])
def test_files_go_up_and_down_with_no_job(four, name):
    four.run("put", f"{name}:~/data of {name}", four.file("a.csv", "1"))
    assert [entry["name"] for entry in four.json("ls", f"{name}:~/data of {name}")] == ["a.csv"]
    four.run("get", f"{name}:~/data of {name}/a.csv", "-o", "got")
    assert files_under(four.folder / "got") == {"a.csv": b"1"}


async def test_all_four_in_one_grid_with_a_log_followed_and_a_job_cancelled_on_each(four, team):
    refs = {}
    async with four.workspace() as workspace:
        for name in NAMES:
            ticking = f"n=0; while :; do echo {name} says $((n += 1)).; sleep 0.5; done"
            request = SubmitRequest(file=str(team.job_file(f"on-{name}", ticking)))
            refs[name] = (await submit(workspace.cluster(name), request)).ref
        for name, ref in refs.items():
            while (await describe(workspace.cluster(name), ref.partition(":")[2])).summary.start is None:
                await asyncio.sleep(0.3)

    async with four.app() as user:
        for name in NAMES:
            await user.see_row(name, f"on-{name}", "Running")
        for name, ref in refs.items():
            await user.go_to(ref)

            def last_line(name=name):
                return max(map(int, re.findall(rf"{name} says ([0-9]+)\.", user.screen)), default=0)

            first = await user.until(last_line, f"the log of {ref}")
            await user.until(lambda: last_line() > first, "the log to grow")  # noqa: B023
            await user.press("c")
            await user.see(f"Cancel {ref}")
            await user.press("y")
            await user.see_row(name, f"on-{name}", "Cancelled")
        await user.go_to(refs["pods"])
        await user.see("pods says")

    assert not team.objects("jobs")
    assert [four.run("status", ref).stdout.strip() for ref in refs.values()] == [State.CANCELLED] * 4
