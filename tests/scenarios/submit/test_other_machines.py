"""A laptop and a desktop that name the same real clusters differently."""

import pytest

from tests.support.laptop import Laptop
from tests.support.runs import job_file, results

pytestmark = pytest.mark.long
TABLES = """
[resources]
time = "9m"
[clusters.beta.resources]
time = "7m"
[sweep.parameters]
n = [1, 2, 3, 4]
"""


def test_a_desktop_shows_and_reruns_a_split_sweep_and_only_the_laptop_pulls(sandbox, laptop, tmp_path):
    (tmp_path / "desktop").mkdir()
    desktop = Laptop(tmp_path / "desktop", laptop.ssh_config)
    desktop.configure(big={"host": "alpha"}, small={"host": "beta"})
    there = {"env": {"XDG_STATE_HOME": str(desktop.folder / "state")}}
    command = "echo {n} >{out}/x; [ {n} != 2 ] || ! mkdir tried"
    file = job_file(laptop, command, TABLES)
    refs = laptop.run("submit", "-c", "alpha", "-c", "beta", file, "--follow", code=1).stdout.split()
    run = laptop.json("info", refs[0])["run"]

    def shown(machine, **options):
        return {job["parameters"]["n"]: job for job in machine.json("jobs", **options) if job["run"] == run}

    here, seen = shown(laptop), shown(desktop, **there)
    assert [(seen[n]["cluster"], seen[n]["time_limit"]) for n in "1234"] == [
        ("big", 540), ("big", 540), ("small", 420), ("small", 420),
    ]  # fmt: skip
    assert {job["run"] for job in seen.values()} == {here["1"]["run"]}
    array = seen["2"]["id"].partition("_")[0]
    assert desktop.json("info", f"big:{array}_1", **there)["command"] == command

    laptop.run("note", f"alpha:{array}", "promising try")
    assert len(desktop.json("jobs", "--filter", "promising", **there)) == 4
    desktop.run("note", f"big:{array}", "", **there)
    assert laptop.json("info", f"alpha:{array}")["note"] is None

    refused = desktop.run("rerun", f"big:{array}", "--failed", "--new-code", "--yes", code=1, **there)
    assert "submitted from another machine" in refused.stderr and not refused.stdout
    rerun = desktop.run("rerun", f"big:{array}", "--failed", "--yes", **there)
    assert "not pulled" in rerun.stderr
    desktop.run("wait", again := rerun.stdout.strip(), **there)
    attempts = laptop.json("info", f"alpha:{array}_1")["attempts"]
    assert [(each["id"], each["state"]) for each in attempts] == [
        (f"{array}_1", "FAILED"), (f"{again.partition(':')[2]}_1", "COMPLETED"),
    ]  # fmt: skip
    assert results(laptop, "x") == ["1", "2", "3", "4"] and not desktop.downloads.exists()
