"""What is built on the scheduler seam, on Grid Engine and on Kubernetes: it works, or says why not."""

import asyncio
import json
import tomllib

import pytest

from slurmtui import Client, State
from tests.sandbox.gridengine import ALIAS
from tests.support import pools
from tests.support.notifications import watching

pytestmark = pytest.mark.long

CRASH = "ModuleNotFoundError: No module named 'torch'"


@pytest.fixture(params=["gridengine", "kubernetes"])
def elsewhere(request, offline_laptop):
    """A laptop whose only cluster is `far`."""
    if request.param == "kubernetes":
        return offline_laptop.configure(far=request.getfixturevalue("team").settings())
    ssh_config = str(request.getfixturevalue("cell").ssh_config)
    return offline_laptop.configure(far={"host": ALIAS, "scheduler": "gridengine", "ssh_config": ssh_config})


async def test_a_sweep_from_python_is_announced_explained_ranked_and_completed(elsewhere):
    laptop = elsewhere
    sweep = {
        "name": "tuning",
        "command": f'echo step 1 loss 0.{{n}} | tee {{out}}/n; [ {{n}} = 1 ] || ! echo "{CRASH}"',
        "sweep": {"parameters": {"n": [1, 2]}},
        "results": {"pull": ["{out}"]},
    }

    def from_python():
        with Client(config=laptop.config) as client:
            job = client.submit(sweep)
            return job.refs[0], job.pull(timeout=90).folder, job.info()

    async with watching(laptop.workspace()) as watch:
        ref, folder, info = await asyncio.to_thread(from_python)
        await watch.until(lambda: any(f"tuning ({ref})" in title for title in watch.titles))
    assert [(task.parameters["n"], task.state) for task in info.tasks] == [
        ("1", State.COMPLETED),
        ("2", State.FAILED),
    ]
    assert info.causes == {CRASH: (info.tasks[1].task,)}
    for task, loss in zip(info.tasks, ("0.1", "0.2"), strict=True):
        assert task.id.endswith(f"_{task.task}")
        assert (folder / f"{task.task}/n").read_text() == f"step 1 loss {loss}\n"

    ranking = laptop.run("metrics", ref, "--rank", "loss").stdout.splitlines()[1:]
    assert [row.split()[1:3] for row in ranking] == [["n=1", "0.1"], ["n=2", "0.2"]]
    assert laptop.run("usage", f"far:{info.tasks[0].id}").stdout.startswith("Time")
    typed = {
        "_SLURMTUI_COMPLETE": "bash_complete",
        "LAST_PART": "f",
        "TYPED": f"slurmtui --config {laptop.config} logs f",
    }
    assert f"plain,{ref}" in laptop.run(env=typed).stdout.split()
    assert "✓ files" in laptop.run("doctor").stdout
    assert "nodes are not listed" in laptop.run("nodes").stderr
    assert "cannot start interactive jobs" in laptop.run("allocate", code=1).stderr


def test_a_pool_grows_and_its_workers_are_drained(elsewhere, request):
    laptop = elsewhere
    if "team" in request.fixturenames:
        folder, workdir = request.getfixturevalue("team").storage, "/data"
    else:
        folder = workdir = request.getfixturevalue("cell").folder("pool")
    work = (
        "id=${SLURMTUI_JOB_ID:-$JOB_ID}; touch up-$id; until [ -e leave-$id ]; do sleep 0.2; done; rm up-$id"
    )
    worker = {"command": work, "workdir": str(workdir)}
    by_signal = pools.pool_file(laptop, "p", worker, cluster="far")
    assert "give a drain command" in laptop.run("pool", by_signal, code=2).stderr
    drain = f'touch "{folder}/leave-$SLURMTUI_JOB_ID"'
    with pools.running(laptop, pools.pool_file(laptop, "p", worker, 2, cluster="far", drain=drain)) as pool:
        pool.until(lambda: len(list(folder.glob("up-*"))) == 2)
        pools.set_backlog(laptop, 0)
        pool.until(lambda: not list(folder.glob("up-*")))
        pool.interrupt()
    refs = [f"far:{path.name.removeprefix('leave-')}" for path in folder.glob("leave-*")]
    assert laptop.run("wait", *refs).stdout.count("COMPLETED") == 2


@pytest.mark.parametrize("scheduler", ["gridengine", "kubernetes"])
async def test_the_cluster_is_added_in_the_app(scheduler, offline_laptop, request, monkeypatch):
    if scheduler == "kubernetes":
        team = request.getfixturevalue("team")
        config = json.loads(team.cluster.kubeconfig("CN=kim").read_text())
        config["contexts"][0]["context"]["namespace"] = team.namespace.name
        monkeypatch.setenv("KUBECONFIG", str(offline_laptop.file("kubeconfig", json.dumps(config))))
    else:
        cell = request.getfixturevalue("cell")
        monkeypatch.setenv("PATH", str(cell.bin), prepend=":")
        for name, value in cell.environment.items():
            monkeypatch.setenv(name, value)
    # The other schedulers' commands are installed here too.
    for name in ("squeue", *["qstat"] * (scheduler == "kubernetes")):
        offline_laptop.file(name, "#!/bin/sh\nexit 127\n").chmod(0o755)
    monkeypatch.setenv("PATH", str(offline_laptop.folder), prepend=":")
    async with offline_laptop.configure(box={"scheduler": "process"}).app((80, 24)) as user:
        await user.press("A")
        await user.see("Add a cluster")
        await user.type("this")
        await user.press("enter")
        if scheduler == "kubernetes":
            await user.see("Kubernetes is not auto-detected")
            await user.press("up", "left", "enter")
        await user.see(
            "✓ Kubernetes 1." if scheduler == "kubernetes" else "✓ Grid Engine", "will be saved in"
        )
        await user.press("enter")
        await user.see("● local")
    assert tomllib.loads(offline_laptop.config.read_text())["clusters"]["local"] == {"scheduler": scheduler}
