"""A job's command: how it is read from Slurm, merged, searched, shown, and kept out of messages."""

import json
import random

import pytest

from slurmtui.model.job import Job, State
from slurmtui.model.job_report import as_json
from slurmtui.model.launch import LONGEST_LISTED, listed_command
from slurmtui.schedulers.slurm.submit_line import parse_launch, split_line
from slurmtui.services.jobs.cache import JobCache
from slurmtui.services.jobs.filter import JobFilter
from slurmtui.tui.jobs.shorten import Arguments

COPY = "/home/me/.local/state/slurmtui/submits-1/20270102-143914-0cef0ca2-0000.AbCdEf"


def job(command=None, name="train.sh", **fields):
    known = {"id": "7", "raw_id": "7", "submit": 100, "state": State.RUNNING} | fields
    return Job(cluster="alpha", name=name, command=command, **known)


@pytest.mark.parametrize(
    ("line", "name", "command"),
    [
        ("sbatch -p gpu --mem=4G train.sh --lr 3 -p x", "train.sh", "train.sh --lr 3 -p x"),
        ("/usr/bin/sbatch -J my run.sh job train.sh a", "my run.sh job", "train.sh a"),
        ("sbatch --comment=two words -o a.py go 1", "go", "go 1"),
        ("sbatch -J fit launch model.py", "fit", "launch model.py"),
        ("sbatch -t 5 --wrap python a.py --n 2", "wrap", "python a.py --n 2"),
        ("sbatch --comment=two words --wrap=hostname", "wrap", "hostname"),
        ("sbatch train.sh --wrap 80", "train.sh", "train.sh --wrap 80"),
        ("srun -n 2 --pty python a.py", "python", "python a.py"),
        (f"sbatch --parsable {COPY}/train.sh 1", "train.sh", "train.sh 1"),
        ("sbatch --hold", "sbatch", ""),
    ],
)
def test_the_command_in_a_submit_line(line, name, command):
    assert split_line(line, name)[1] == command


def test_any_submit_line_can_be_read():
    words = ["", "-", "--", "-J", "--wrap", "--wrap=", "a.sh", "x", "\n", "-p", "é\udcff", "(", "--new"]
    chance = random.Random(1)
    for _ in range(2000):
        line = " ".join(["sbatch", *chance.choices(words, k=chance.randrange(7))])
        command = split_line(line, " ".join(chance.choices(words, k=chance.randrange(1, 3))))[1]
        assert set(command) <= set(line)


def test_the_script_tells_a_wrapped_command_from_the_options_after_it():
    script = "#!/bin/sh\n# This script was created by sbatch --wrap.\n\necho a -t 1\n"
    launch = parse_launch(job(name="wrap"), "sbatch --wrap=echo a -t 1 -t 5", script)
    assert (launch.command, launch.options, launch.is_partial) == ("echo a -t 1", "-t 5", False)
    assert parse_launch(job("train.sh"), "", "").is_partial
    cut = listed_command("x " * 5000)
    assert len(cut) == LONGEST_LISTED and parse_launch(job(cut), "", "").is_partial
    assert not parse_launch(job("train.sh 1"), "", "").is_partial


def test_accounting_adds_the_arguments_that_the_queue_lacks():
    cache = JobCache()
    cache.enter_stored([job("train.sh")])
    cache.enter_queue([job("train.sh")])
    assert cache.awaited(0) == ["7"]
    cache.asked_about(["7"], 0)
    cache.enter_history([job("train.sh --lr 3", from_accounting=True)])
    cache.enter_queue([job("train.sh", elapsed=5)])
    assert [each.command for each in cache.jobs] == ["train.sh --lr 3"] and not cache.awaited(1e12)
    cache.enter_history([job("train.sh --lr 4", id="8", from_accounting=True)])
    cache.enter_queue([job("train.sh", id="8")])
    assert cache.jobs[-1].command == "train.sh --lr 4" and "8" not in cache.awaited(1e12)


@pytest.mark.parametrize(
    ("text", "ids"),
    [("adamw", "1"), ("--opt", "12"), ("--opt sgd", "2"), ("-command:opt", "3"), ("note:BEST", "2")],
)
def test_the_filter_searches_commands_and_notes(text, ids):
    jobs = [job("a.sh --opt AdamW", id="1"), job("a.sh --opt sgd", id="2"), job(id="3")]
    found = JobFilter(text, lambda each: {"2": "the best"}.get(each.id)).select(jobs)
    assert "".join(each.id for each in found) == ids


def test_rows_of_one_name_show_the_arguments_that_differ():
    jobs = [
        job("train.sh data --lr 3e-4 --bias -1 --amp"),
        job("/home/me/train.sh data --lr 1e-3 --bias -1"),
        job("train.sh data --lr 1e-3 --bias -2 --tag 'a b'"),
        job(),
        job("eval.sh --all", name="eval"),
    ]
    assert list(map(Arguments(jobs).label, jobs)) == [
        "train.sh --lr 3e-4 --bias -1 --amp",
        "train.sh --lr 1e-3 --bias -1",
        "train.sh --lr 1e-3 --bias -2 --tag 'a b'",
        "train.sh",
        "eval",
    ]


def test_the_fields_that_go_to_webhooks_lack_the_command():
    assert "hunter2" not in json.dumps(as_json(job("train.sh --token hunter2")))
