"""What is made of the clues that a forgotten job leaves."""

import pytest

from slurmtui.model.files import FileEntry, FileKind
from slurmtui.model.job import Job, State
from slurmtui.model.log_file import named_for
from slurmtui.schedulers.slurm.finished_jobs import Clues, guesses
from slurmtui.schedulers.slurm.submit_line import SubmitLine


def job(job_id="12", **fields):
    fields = {"raw_id": "12", "start": 10_000, "workdir": "/w"} | fields
    return Job(cluster="a", id=job_id, name="tune", state=State.COMPLETED, **fields)


@pytest.mark.parametrize(
    ("line", "script", "values"),
    [
        ("sbatch -o a.out run.sh", None, ["a.out"]),
        ("sbatch -oa.out run.sh", None, ["a.out"]),
        ("sbatch --out=a.out -t 5 run", "run", ["a.out"]),
        ("sbatch -o a -o b run.sh", None, ["b", "a"]),
        ("sbatch -o logs dir/%x-%5j.out run.sh", "run.sh", ["logs dir/%x-%5j.out", "logs"]),
        ("sbatch --output=a b -t 5 my run.sh", "my run.sh", ["a b", "a"]),
        ("sbatch -J tune -once run.sh", None, []),
        ("sbatch --job-name=tune -once -o a run.sh", None, ["a"]),
        ("sbatch run.sh -o model.pt", None, []),
        ("sbatch --exclusive run --output model.pt", "run", []),
        ("sbatch -o a --wrap sort -o sorted", None, ["a"]),
        ("sbatch --wrap=sort -o sorted", None, []),
        ("sbatch -o", None, []),
        ("", None, []),
    ],
)
def test_the_output_option_of_a_command_that_lost_its_quotes(line, script, values):
    assert SubmitLine(line, "tune -once").values("--output", script) == values


def test_a_scripts_name_may_have_spaces():
    assert "my run.sh" in SubmitLine("sbatch -p gpu my run.sh -o x", "n").possible_scripts()


def paths(line, script="", stderr=False):
    return [
        file.path for file in guesses(job(), Clues(SubmitLine(line, "tune"), None, script), stderr=stderr)
    ]


def test_the_command_comes_before_the_script_and_that_before_the_default():
    script = "#!/bin/sh\n#SBATCH -o 'b %j'\n#SBATCH -e /e/%x\ntrue\n#SBATCH -o late\n"
    assert paths("sbatch -o a run.sh", script) == ["/w/a", "/w/b 12", "/w/slurm-12.out"]
    assert paths("sbatch run.sh", script, stderr=True) == ["/e/tune", "/w/b 12", "/w/slurm-12.out"]


def test_an_option_after_wrap_comes_last_as_it_may_be_the_commands():
    assert paths("sbatch --wrap sort -o sorted") == ["/w/slurm-12.out", "/w/sorted"]


def named(the_job, *names, modified=10_000, stderr=False):
    return named_for(the_job, [FileEntry(name, FileKind.FILE, 1, modified) for name in names], stderr=stderr)


def test_a_name_needs_the_whole_id_and_the_ending_of_a_text():
    names = ("a-112.out", "a-120.out", "model-12.pt", "12.txt", "12/train.log", "a-00012.out", "a.e12")
    assert named(job(), *names) == ["a-00012.out", "12/train.log", "a.e12", "12.txt"]
    assert named(job(), *names, stderr=True)[0] == "a.e12"


def test_a_file_from_before_the_job_is_not_its_log():
    assert named(job(), "a-12.out", modified=100) == []


def test_a_task_is_not_given_its_neighbours_log():
    names = ("a-12_1.out", "a-12_2.out", "a-12_21.out", "a-13.out")
    assert named(job("12_1", raw_id="13"), *names) == ["a-12_1.out", "a-13.out"]
    assert named(job("12_1", raw_id="13"), "a-13-1.out") == ["a-13-1.out"]
    assert named(job("12_2", raw_id="12"), *names) == ["a-12_2.out"]
