"""`tasks.json` and `[results] to`, with jobs that are plain processes."""

import json
import shutil

import pytest

from tests.sandbox import wait_until
from tests.support.runs import files_in

pytestmark = pytest.mark.long

SWEEP = """
command = '''{command}'''
[code]
[sweep]
trials = [{{ lr = 1, config = "a/x.yaml" }}, {{ lr = 2, config = "a/y.yaml" }}]
[results]
pull = {pull}
to = "results"
"""


@pytest.fixture
def project(sandbox, laptop):
    laptop.configure(box={"host": "alpha", "scheduler": "process"})
    (folder := laptop.folder / "project").mkdir()
    return folder


def job(project, command, pull='["{out}"]'):
    (project / "job.toml").write_text(SWEEP.format(command=command, pull=pull))
    return project / "job.toml"


def listed(folder, name="tasks.json"):
    rows = json.loads((folder / name).read_text())
    return [(f"{row['cluster']}:{row['id']}", row["state"], row["folder"]) for row in rows]


def test_each_task_is_listed_by_its_latest_attempt(sandbox, laptop, project):
    fixed, results = sandbox.folder("flags") / "fixed", project / "results"
    file = job(project, f"[ {{lr}} = 1 -o -e {fixed} ] && echo {{config.stem}} > {{out}}/x")
    ref = laptop.run("submit", file, "--follow", code=1).stdout.split()[0]
    assert listed(results) == [(f"{ref}_0", "COMPLETED", "0"), (f"{ref}_1", "FAILED", "1")]
    fixed.touch()
    again = laptop.run("rerun", ref, "--failed", "--yes", "--follow").stdout.strip()
    assert listed(results) == [(f"{ref}_0", "COMPLETED", "0"), (f"{again}_1", "COMPLETED", "1")]
    last = json.loads((results / "tasks.json").read_text())[1]
    assert last["parameters"] == {"lr": "2", "config": "a/y.yaml"}
    assert (results / last["folder"] / "x").read_text() == "y\n"


def test_runs_into_one_folder_lose_nothing_and_are_not_uploaded(laptop, project):
    results = project / "results"
    first = laptop.run("submit", job(project, "echo first {lr} {config} > {out}/x"), "--follow")
    second = laptop.run("submit", job(project, ": {lr} {config}; ls > {out}/x"), "--follow")
    refs = [first.stdout.strip(), second.stdout.strip()]
    inside = results / refs[1].replace(":", "-")
    assert f"these results go to {inside}" in second.stderr
    assert (results / "1/x").read_text() == "first 2 a/y.yaml\n"
    assert "job.toml" in (seen := (inside / "1/x").read_text()) and "results" not in seen
    assert [listed(folder)[0][0] for folder in (results, inside)] == [f"{ref}_0" for ref in refs]

    shutil.rmtree(results)
    # The third has not been pulled when the fourth is submitted.
    laptop.run("submit", job(project, "echo third > {out}/x"))
    assert f"{results}/box-" in laptop.run("submit", job(project, "echo fourth > {out}/x")).stderr
    assert files_in(results) == [".slurmtui-results"]


@pytest.mark.parametrize("whose", ["the user's", "the job's"])
def test_another_file_named_tasks_json_is_kept(sandbox, laptop, project, whose):
    results, go = project / "results", sandbox.folder("flags") / "go"
    if whose == "the user's":
        results.mkdir()
        (results / "tasks.json").write_text("[]\n")
    # The second task waits until the list has been written for the first.
    command = f"""mkdir -p runs/{{config.stem}}; echo {{lr}} > runs/{{config.stem}}/x; echo [] > tasks.json
        until [ {{lr}} = 1 -o -e {go} ]; do sleep 0.2; done"""
    pull = ["runs/{config.stem}/x", *["tasks.json"] * (whose == "the job's")]
    with laptop.start("submit", job(project, command, json.dumps(pull)), "--follow", text=True) as process:
        try:
            wait_until(lambda: any("COMPLETED" in file.read_text() for file in results.glob("*tasks.json")))
        finally:
            go.touch()
        ref, said = process.stdout.read().strip(), process.stderr.read()
        assert process.wait() == 0, said
    assert (results / "tasks.json").read_text() == "[]\n" and "listed in slurmtui-tasks.json" in said
    assert listed(results, "slurmtui-tasks.json") == [
        (f"{ref}_0", "COMPLETED", "runs/x"),
        (f"{ref}_1", "COMPLETED", "runs/y"),
    ]
