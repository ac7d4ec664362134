"""A run's tasks, curves and ranking, reruns, uploads and pulls, on two plain machines with pretend GPUs."""

import gc
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from slurmtui import ActionFailed, AsyncClient, Client, NotFound, State, UsageError
from tests.support.gpus import PretendGpus
from tests.support.laptop import Laptop

MANUAL = (Path(__file__).parents[3] / "docs/python.md").read_text()
(SEARCH,) = re.findall(r"^```python\n(import optuna\n.*?)^```", MANUAL, re.MULTILINE | re.DOTALL)
BOXES = ["box1", "box2"]

TRAIN = """
import argparse, json, math, os, pathlib, sys, time

parser = argparse.ArgumentParser()
for name, kind in dict(trial=int, lr=float, layers=int, seed=int, out=pathlib.Path).items():
    parser.add_argument(f"--{name}", type=kind, required=True)
given = parser.parse_args()
loss = abs(math.log10(given.lr) + 2) + given.layers / 10 + given.seed / 100
gpu = [os.environ["BOX"], os.environ["CUDA_VISIBLE_DEVICES"]]
model = json.dumps({"lr": given.lr, "layers": given.layers, "seed": given.seed, "loss": loss, "gpu": gpu})
with open(os.environ["TRAINED"], "a") as file:
    file.write(model + "\\n")
# The first four wait for each other, so that every GPU is in use at once.
for _ in range(600):
    if pathlib.Path(os.environ["TRAINED"]).read_text().count("\\n") >= 4:
        break
    time.sleep(0.05)
# One seed of the first trial reports the best loss of all, and then crashes.
if (given.trial, given.seed) == (0, 0):
    print("step=1 val_loss=-100.0")
    sys.exit("RuntimeError: CUDA out of memory")
for step in (1, 2, 3):
    print(f"step={step} val_loss={loss + 3 - step!r}")
(given.out / "model.pt").write_text(model)
"""


@pytest.fixture
def lab(tmp_path, monkeypatch):
    def box(name):
        gpus, home = PretendGpus(tmp_path / f"{name}-nvidia", 2), tmp_path / name
        home.mkdir()
        variables = f"BOX={name} HOME={home} XDG_STATE_HOME={home}/state TRAINED={tmp_path}/trained"
        path = f"{gpus.folder}:{os.path.dirname(sys.executable)}:$PATH"
        return {"scheduler": "process", "setup": f"export {variables} PATH={path}"}

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return Laptop(tmp_path).configure(**{name: box(name) for name in BOXES})


@pytest.mark.long
def test_the_manuals_search_ends_with_the_best_checkpoint(lab):
    Path("train.py").write_text(TRAIN)
    report = "\nimport json\nprint(json.dumps([[t.state.name, t.value, t.params] for t in study.trials]))\n"
    argv = [sys.executable, lab.file("search.py", SEARCH + report)]
    environment = os.environ | {"SLURMTUI_CONFIG": str(lab.config)}
    result = subprocess.run(argv, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    trials = json.loads(result.stdout.splitlines()[-1])
    trained = [json.loads(line) for line in (lab.folder / "trained").read_text().splitlines()]
    assert len(trained) == 24 and len({tuple(model["gpu"]) for model in trained[:4]}) == 4
    assert [state for state, _, _ in trials] == ["FAIL"] + ["COMPLETE"] * 11
    for _, value, parameters in trials[1:]:
        losses = [model["loss"] for model in trained if parameters.items() <= model.items()]
        assert len(losses) == 2 and value == pytest.approx(sum(losses) / 2)
    _, _, best = min(trials[1:], key=lambda trial: trial[1])
    assert (best | {"seed": 0}).items() <= json.loads(Path("best/model.pt").read_text()).items()
    assert re.search(r"box1:1_0 \(.*\) failed: .*CUDA out of memory", result.stderr)
    assert result.stderr.count("8 of 8 ended") == 3


@pytest.fixture
def notebook(monkeypatch):
    """What a wait draws, through a stand-in for IPython's `display`."""
    drawn = []
    output = SimpleNamespace(update=lambda data, raw: drawn.append(data))
    monkeypatch.setattr("slurmtui.api.display._ipython_display", lambda: lambda *_, **__: output)
    return drawn


FIT = """for step in 1 2; do echo "step=$step loss=$(($1 * 10 + $2 * 2 - step)).0 seed=9.5"; done
[ "$1$2" != 10 ] && [ "$1$2" != 31 ] || { echo "ValueError: <no>" >&2; exit 1; }
echo "$1 $2" > "$3/model.pt"
"""
SWEEP = {
    "command": "sh fit.sh {width} {seed} {out}",
    "code": {"path": "."},
    "resources": {"gpus": 1},
    "sweep": {"parameters": {"width": [1, 2, 3], "lr": [1e-4], "fast": [True], "py": "3.10", "seed": [0, 1]}},
    "results": {"pull": ["{out}"]},
}


@pytest.mark.long
def test_a_run_gives_its_results_through_a_rerun(lab, notebook):
    import pandas

    Path("fit.sh").write_text(FIT)
    with Client(config=lab.config) as client:
        run = client.submit(SWEEP, cluster=BOXES)
        assert run.wait(timeout=60, progress=True).state is State.FAILED
        assert (
            "6 of 6 ended" in notebook[-1]["text/plain"]
            and "ValueError: &lt;no&gt;" in notebook[-1]["text/html"]
        )
        assert "4 completed, 2 failed" in run._repr_html_()
        tasks = run.tasks()
        assert [task.state for task in tasks] == ["FAILED", *["COMPLETED"] * 4, "FAILED"]
        assert (
            repr(tasks[3].parameters) == "{'width': 2, 'lr': 0.0001, 'fast': True, 'py': '3.10', 'seed': 1}"
        )
        assert (tasks[3].metrics["loss"], tasks[3].folder, run.tasks(metrics=False)[3].metrics) == (
            20,
            None,
            {},
        )
        table = pandas.DataFrame(tasks)
        assert table.groupby("width")["loss"].mean().to_dict() == {1: 9, 2: 19, 3: 29}
        assert (list(table["seed"][:2]), table["metric_seed"][0]) == ([0, 1], 9.5)
        curve = pandas.DataFrame(run.curves("loss")).query("width == 2")
        assert curve[["x", "mean", "min", "max", "runs"]].values.tolist() == [
            [1, 20, 19, 21, 2],
            [2, 19, 18, 20, 2],
        ]
        ranking = run.ranking("loss")
        assert [(row.value, row.complete) for row in ranking] == [(9, False), (19, True), (29, False)]
        printed = lab.json("metrics", run.refs[0], "--rank", "loss")
        assert [(row["value"], row["best_task"]) for row in printed] == [
            (r.value, r.tasks[0]) for r in ranking
        ]
        assert [row.value for row in run.ranking("loss", best="highest", by="best")] == [30, 20, 10]
        assert [row.value for row in run.ranking("loss", over="width")] == [18, 20]
        with pytest.raises(UsageError, match='Did you mean "loss"'):
            run.ranking("los")
        assert [job.task for job in client.jobs("state:failed width=3")] == [5]
        assert len(pandas.DataFrame(client.jobs(cluster="box2"))) == 3

        Path("fit.sh").write_text(FIT.replace("exit 1;", ""))
        with pytest.raises(UsageError, match=r'(?s)fit\.sh.*code="new"'):
            run.rerun(failed=True)
        again = run.rerun(failed=True, code="new")
        assert again.refs == ("box1:2", "box2:2") and again.wait(timeout=60).state is State.COMPLETED
        assert [task.ref for task in run.tasks()[::5]] == ["box1:2_0", "box2:2_5"]
        attempts = client.attach("box2:1_5").info().attempts
        assert [(each.id, each.state) for each in attempts] == [("1_5", "FAILED"), ("2_5", "COMPLETED")]
        with pytest.raises(ActionFailed, match="Nothing failed"):
            run.rerun(failed=True)
        with pytest.raises(UsageError, match="one sweep"):
            client.attach("box1:1", "box1:2").rerun()
    del run, again
    gc.collect()

    with Client(config=lab.config) as client:
        run = client.attach("box2:1")
        pulled = run.pull(timeout=60)
        assert sorted(pulled.paths) == [pulled.folder / str(number) for number in range(6)]
        tasks = run.tasks()
        assert [(task.folder / "model.pt").read_text() for task in tasks] == [
            "{width} {seed}\n".format(**task.parameters) for task in tasks
        ]
        listed = json.loads((pulled.folder / "tasks.json").read_text())
        assert {row["py"] for row in (*tasks, *run.ranking("loss"), *run.curves())} == {"3.10"}
        assert [row["cluster"] for row in listed] == ["box1"] * 3 + ["box2"] * 3
        assert [pulled.folder / row["folder"] for row in listed] == [task.folder for task in tasks]
        assert run.ranking("loss")[0].folder == pulled.folder / "0"
        assert (second := run.pull(timeout=60)).copied == 0 and second.paths == pulled.paths
        whole = client.attach("box1:1", "box2:1").rerun(code="new")
        assert [path.name for path in whole.pull(timeout=60).paths] == list("012345")
        assert {task.ref.partition("_")[0] for task in run.tasks()} == {"box1:3", "box2:3"}


@pytest.mark.long
def test_uploads_and_the_results_of_a_job_that_is_no_sweep(lab, caplog):
    Path("a.txt").write_text("loss=0.5\n")
    work = lab.folder / "work"
    with Client(config=lab.config) as client:
        assert client.upload("*.txt", to=f"box1:{work}").folders == (f"box1:{work}",)
        described = {"command": "cat a.txt; cp a.txt b.csv", "workdir": work, "results": {"pull": ["*.csv"]}}
        job = client.submit(described, cluster="box1")
        # The first handle still has its claim on the pull.
        pulled = client.attach(*job.refs).pull(timeout=60)
        assert pulled.paths == (pulled.folder / "b.csv",)
        (task,) = job.tasks()
        assert (task.task, task.parameters, task.metrics, task.folder) == (
            None,
            {},
            {"loss": 0.5},
            pulled.folder,
        )
        assert (job.upload("a.txt", to="in").copied, job.upload(Path("a.txt"), to="in").copied) == (1, 0)
        (work / "in/a.txt").write_text("edited there")
        with pytest.raises(ActionFailed, match="overwrite=True"):
            job.upload("a.txt", to="in")
        assert job.upload("a.txt", to="in", overwrite=True).copied == 1
        busy = client.submit({"command": "sleep 600"}, cluster="box1")
        for copy in (busy.rerun(), busy):
            copy.cancel()
        assert "second copy" in caplog.text
        quiet = client.submit({"command": "true"}, cluster="box1")
        quiet.wait(timeout=60)
        assert quiet.tasks()[0].metrics == {}
        (work / "wide.csv").write_text("step,loss\n1,0.5\n", "utf-16")
        for error, message, call in (
            (ActionFailed, "UTF-16", lambda: job.tasks(file="wide.csv")),
            (NotFound, "No metrics", quiet.curves),
            (UsageError, "no results to pull", quiet.pull),
            (UsageError, "'last' or 'best'", lambda: job.ranking("loss", by="first")),
            (UsageError, "'new' or 'same'", lambda: job.rerun(code=True)),
            (UsageError, "nothing to upload", job.upload),
            (UsageError, "cluster:PATH", lambda: client.upload("a.txt", to="data")),
        ):
            with pytest.raises(error, match=message):
                call()


@pytest.mark.long
async def test_the_async_form_on_slurm_from_waiting_tasks_to_a_rerun(sandbox, laptop):
    sweep = {
        "command": "echo loss={n}.5; [ {n} != 2 ] || [ -e fixed ]",
        "sweep": {"parameters": {"n": [1, 2]}},
    }
    folder = sandbox.folder("api results")
    async with AsyncClient(config=laptop.config) as client:
        run = await client.submit(sweep, cluster="alpha", workdir=str(folder), native_options=["--hold"])
        assert [(task.state, task["n"], task.metrics) for task in await run.tasks()] == [
            ("PENDING", 1, {}),
            ("PENDING", 2, {}),
        ]
        sandbox.run("alpha", "scontrol", "release", run.id)
        await run.wait(timeout=60)
        assert [(row.value, row.remarks) for row in await run.ranking("loss")] == [
            (1.5, ""),
            (2.5, "1 failed"),
        ]
        await run.upload(laptop.file("fixed", ""))
        again = await run.rerun(failed=True)
        await again.wait(timeout=60)
        assert [row.complete for row in await run.ranking("loss")] == [True, True]
        assert [each.id for each in (await run.info()).attempts] == [run.id, again.id]
