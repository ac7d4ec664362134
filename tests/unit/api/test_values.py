import ast
import re
import subprocess
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy
import pytest
import tomli_w

from slurmtui.api.arguments import read_config, read_request
from slurmtui.api.records import ScriptText
from slurmtui.errors import UsageError
from slurmtui.model.spec import fill_in
from slurmtui.schedulers.batch_script import TASK_ID, batch_script
from slurmtui.schedulers.kubernetes.request import render_script

TRIALS = [{"lr": 0.1, "arch": "mlp"}, {"arch": "cnn", "lr": 0.3}]


async def spec_of(job, arguments=()):
    return (await read_request(job, None, None, arguments, ())).spec


async def tasks_of(**sweep):
    found = (await spec_of({"command": "run", "sweep": sweep})).sweep
    return [" ".join(value for _, value in found.values_of(task)) for task in range(found.task_count)]


async def test_the_parameters_multiply_the_trials():
    assert await tasks_of(trials=TRIALS) == ["0.1 mlp", "0.3 cnn"]
    with_seeds = await tasks_of(trials=TRIALS, parameters={"seed": range(2)})
    assert with_seeds == ["0.1 mlp 0", "0.1 mlp 1", "0.3 cnn 0", "0.3 cnn 1"]


async def test_text_that_looks_like_a_number_is_told_from_one(tmp_path):
    parameters = {"tag": {"choice": ["1e3"], "count": 1}, "flag": "true", "n": [8, "16", "auto", 3.1]}
    sweep = {"trials": [{"python": "3.10", "lr": 3.10}], "parameters": parameters}
    (file := tmp_path / "job.toml").write_text(tomli_w.dumps({"command": "run", "Sweep": sweep}))
    quoted = (("flag", "true"), ("n", "16"), ("python", "3.10"), ("tag", "1e3"))
    for job in ({"command": "run", "sweep": sweep}, file):
        assert (await spec_of(job)).sweep.quoted == quoted


async def test_each_trial_gets_every_draw():
    drawn = {"count": 2, "parameters": {"a": {"uniform": [0, 1]}, "seed": [0, 1], "b": {"integers": [1, 99]}}}
    alone = [task.split() for task in await tasks_of(**drawn)]
    assert await tasks_of(trials=TRIALS, **drawn) == [
        f"{trial} {a} {b} {seed}" for trial in ("0.1 mlp", "0.3 cnn") for a, seed, b in alone
    ]


async def test_whole_numbers_include_both_ends_and_repeat_at_every_submit():
    sweep = {"parameters": {"layers": {"integers": [-1, 2], "count": 60}}}
    assert set(drawn := await tasks_of(**sweep)) == {"-1", "0", "1", "2"}
    assert await tasks_of(**sweep) == drawn
    (large,) = await tasks_of(count=1, parameters={"seed": {"integers": [10**14, 10**15 - 1]}})
    assert re.fullmatch("[0-9]{15}", large)


@pytest.mark.parametrize(
    "render",
    [lambda spec: batch_script(spec, [], "JOB", TASK_ID, None), lambda spec: render_script(spec, None)],
)
async def test_a_stem_is_one_word_and_the_same_in_a_path(render):
    parameters = {"config": ["a/one.yaml", "b.c/t $(wo).v2.yaml"], "config_stem": ["x"]}
    command = "printf '[%s]' {config.stem} \"{config}\" {config_stem} {other.stem}"
    script = render(await spec_of({"command": command, "sweep": {"parameters": parameters}}))
    printed = subprocess.check_output(["bash", "-c", f"{TASK_ID}=1; {script.decode()}"], text=True)
    assert printed == "[t $(wo).v2][b.c/t $(wo).v2.yaml][x][{other.stem}]"
    assert fill_in("runs/{config.stem}/x", {"config": parameters["config"][1]}) == "runs/t $(wo).v2/x"


async def test_numbers_and_arrays_are_spelled_as_they_print():
    words = [numpy.float32(0.1), numpy.int8(3), numpy.True_, numpy.array(2.5), Decimal("1.5"), Fraction(1, 4)]
    words += [1e-5, numpy.str_("a"), Path("b/c")]
    spelled = ["0.1", "3", "true", "2.5", "1.5", "0.25", "1e-05", "a", "b/c"]
    assert await tasks_of(parameters={"x": words}) == spelled
    assert await tasks_of(trials=[{"x": word} for word in words]) == spelled
    script = ScriptText("#!/bin/sh\n")
    assert list((await spec_of(script, words)).arguments) == spelled
    assert (await spec_of(script, numpy.arange(2))).arguments == ("0", "1")
    assert await tasks_of(parameters={"x": numpy.array([0.1, 0.2], "float32")}) == ["0.1", "0.2"]
    assert (await spec_of({"command": "x", "resources": {"cpus": numpy.int64(4)}})).resources.cpus == 4


@pytest.mark.parametrize(
    ("job", "said"),
    [
        ({"resources": 4}, "Give a dict."),
        ({"cpus": 4}, "in the dict at resources"),
        ({"zzz": 4}, "The keys here are"),
        ({"name": {"a": 1}}, "a dict is the wrong kind"),
        ({"resources": {"cpus": "many"}}, '"cpus": 2'),
        ({"results": {"clean_up": 1}}, '"clean_up": True or'),
        ({"results": {"clean_up": True}}, 'needs "code"'),
        ({"command": ""}, '"command": "python train.py"'),
        ({"sweep": {"parameters": {"a": {"choice": [1]}}}}, '"count": 20 in the dict at sweep'),
        ({"sweep": {"count": 2, "parameters": {"a": [1]}}}, '"lr": {"uniform": [0, 1]}'),
        ({"sweep": {"parameters": {"a": numpy.eye(2)}}}, "not a list of plain values"),
        ({"sweep": {"parameters": {"a": {"integers": [1.5, 3], "count": 1}}}}, "whole number"),
        ({"sweep": {"parameters": {"a": {"integers": [3, 1], "count": 1}}}}, "not a range"),
        ({"sweep": {"trials": []}}, "is empty"),
        ({"sweep": {"trials": [3]}}, '{"lr": 0.1}'),
        ({"sweep": {"trials": [{"a": 1}, {"a": 1, "b": 2}]}}, "trials.b: is not in trial 0"),
        ({"sweep": {"trials": [{"a": 1, "b": 2}, {"a": 1}]}}, "trials.b: is not in trial 1"),
        ({"sweep": {"trials": [{"a": [1, 2]}]}}, "trials[0].a: not a plain value"),
        ({"sweep": {"trials": [{"a": None}]}}, 'such as "None"'),
        ({"sweep": {"trials": [{"out": 1}]}}, "not a usable name"),
        ({"sweep": {"trials": TRIALS, "parameters": {"lr": [1]}}}, "also in the trials"),
        ({"sweep": {"trials": TRIALS, "parameters": {"a": range(60_000)}}}, "more than 100,000"),
    ],
)
async def test_an_error_about_a_dict_shows_python(job, said):
    with pytest.raises(UsageError, match=re.escape(said)) as caught:
        await spec_of({"command": "x"} | job)
    assert not re.search(r"TOML|table|heading| = |\[[a-z]+\]", str(caught.value))


def test_an_error_about_clusters_shows_python():
    with pytest.raises(UsageError, match='"read_only": True'):
        read_config(None, {"alpha": {"read_only": 3}})


async def test_the_job_that_is_advised_for_a_program_is_one_that_runs_it(tmp_path):
    (tmp_path / "train.py").write_text("print(1)\n")
    with pytest.raises(UsageError, match="not a batch script") as caught:
        await spec_of(tmp_path / "train.py", [0.1])
    spec = await spec_of(ast.literal_eval(caught.value.hint.partition("submit")[2]))
    assert (spec.command, spec.code) == ("python train.py 0.1", str(tmp_path))
