"""Free resources on real clusters, with a job that takes some and a node that is really drained."""

import pytest

from tests.sandbox import wait_until

WHY = "bad [b]fan[/] | \x1b[31mrack 3"


def resume(beta):
    beta.admin("scontrol", "update", "NodeName=beta-2", "State=RESUME", check=False)
    # It counts as not responding until it has registered.
    wait_until(lambda: beta.admin("sinfo", "-h", "-pgpu", "-o%T").strip() == "idle")


@pytest.fixture
def busy(sandbox):
    """On alpha a job has a quarter of the second node. On beta the second node is drained."""
    job = sandbox.sbatch("alpha", "sleep 300", "-pgpu", "-c4", "--mem=16000M", "--gres=gpu:1")
    beta = sandbox.clusters["beta"]
    beta.admin("scontrol", "update", "NodeName=beta-2", "State=DRAIN", f"Reason={WHY}")
    try:
        sandbox.wait_for("alpha", job, "RUNNING")
        yield
    finally:
        resume(beta)


def asked(user):
    return sum(entry.text.startswith("sinfo --Node") for entry in user.app.workspace.command_log.entries)


def test_the_command(sandbox, laptop, busy):
    laptop.configure("alpha", "beta", box={"scheduler": "process"})
    alpha, beta, box = laptop.json("nodes")
    gpu = alpha["partitions"][1]
    assert (gpu["name"], gpu["time_limit"], gpu["cpus"]) == ("gpu", 14400, {"free": 12, "total": 16})
    assert gpu["memory"] == {"free": 48000 << 20, "total": 64000 << 20}
    assert gpu["gpus"] == [{"type": "a100", "free": 3, "total": 4}]
    assert [each["gpus"][0]["free"] for each in beta["partitions"]] == [4, 0]
    assert beta["partitions"][0]["nodes"] == {"free": 1, "total": 2, "unavailable": 1}
    (down,) = beta["unavailable"]
    assert (down["nodes"], down["state"], down["reason"]) == (["beta-2"], "drained", WHY)
    assert down["since"].startswith("20")
    (share,) = alpha["fair_share"]
    listed = sandbox.run("alpha", "sshare", "-UnP", "--format=Account")
    assert share["account"] == listed.strip()
    assert 0 <= share["factor"] <= 1
    assert (box["partitions"], box["box"]["cpus"] > 0, alpha["box"]) == ([], True, None)


def test_a_cluster_that_fails_costs_the_others_nothing(sandbox, laptop, busy):
    link = sandbox.link("alpha")
    sandbox.add_alias("gone", link)
    link.refuse()
    result = laptop.configure("gone", "beta", box={"scheduler": "process"}).run("nodes", code=3)
    assert "beta: fair share" in result.stdout
    assert "bad [b]fan[/] | \\x1b[31mrack 3  beta-2" in result.stdout
    assert "gone" in result.stderr
    assert "box:\nDEVICE" in result.stdout


async def test_the_view(sandbox, laptop, busy):
    laptop.configure("alpha", "beta", box={"scheduler": "process"})
    async with laptop.app((80, 24)) as user:
        await user.see("● alpha", "● beta")
        assert asked(user) == 0
        await user.press("4")
        await user.see_row("alpha", "gpu", "0/1", "12/16", "46.9/62.5 GiB", "3/4 a100")
        await user.see_row("beta", "gpu", "0/1", "1", "0/16", "0/62.5 GiB", "0/4 a100")
        await user.see("1 node down or reserved · fair share", "in research")
        await user.see_row("box", "CPUs", "GiB")
        # The cursor is on the cluster that answered first.
        await user.press("g", "enter")
        await user.see("batch on alpha", "at most 16 CPUs, 62.5 GiB, 4 GPUs")
        await user.press("escape", "tab", "enter")
        await user.see("CPUs on box")
        await user.press("escape", "a")
        await user.see_row("beta", "beta-2", "drained", "bad [b]fan[/] | \\x1b[31mrack 3")
        await user.press("enter")
        await user.see("Down on beta", "Partitions batch, gpu")
        await user.press("escape", "escape", "4")
        await user.see("drained")
        assert asked(user) == 2

        resume(sandbox.clusters["beta"])
        await user.press("r")
        await user.see("No node is down on alpha, beta, box.")

        # Out of sight it asks nothing, even when it is due.
        view, ticks = user.app.screen, []
        await user.until(lambda: asked(user) == 4)
        await user.press("3")
        for poller in view._pollers.values():
            poller.hurry()
        view.set_interval(0.5, lambda: ticks.append(1))
        await user.until(lambda: len(ticks) >= 2)
        assert asked(user) == 4


async def test_a_cluster_that_hangs_delays_no_other(sandbox, laptop):
    link = sandbox.link("alpha")
    sandbox.add_alias("slow", link)
    async with laptop.configure("slow", "beta").app((80, 24)) as user:
        await user.see("● slow", "● beta")
        link.freeze()
        await user.press("4")
        await user.see_row("beta", "batch*", "32/32")
        assert "slow asking…" in user.text
        link.close()
        await user.see_no("asking…")
        await user.see_row("beta", "batch*", "32/32")
