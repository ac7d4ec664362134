import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurmtui.base.text import encode
from slurmtui.model.job import Job, State
from slurmtui.remote.command import Result
from slurmtui.schedulers.sbatch.options import directives, parse_options
from slurmtui.schedulers.slurm import parsing, records, sbatch
from slurmtui.schedulers.slurm.log_paths import log_path
from slurmtui.schedulers.slurm.records import split_records
from slurmtui.schedulers.submit_once import AnswerLost

TOKEN = "~0a1b2c3d~"


def printed(*rows):
    return encode("".join("".join(value + TOKEN for value in row) + "\n" for row in rows))


@given(st.lists(st.tuples(st.integers(1).map(str), st.text("a|\n~ é"), st.text("/\n|"))), st.integers(1, 99))
def test_any_name_survives_wherever_the_reply_is_cut(rows, block):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "_BLOCK_BYTES", block)
        assert list(split_records(printed(*rows), TOKEN, 3)) == [list(row) for row in rows]


@pytest.mark.parametrize("bad", [("2",), ("2", "b"), ("2", "b", "/", "x"), ("2", *"abcdefgh")])
@pytest.mark.parametrize("index", [0, 1, 2])
def test_a_malformed_record_costs_only_itself(bad, index):
    rows = [["1", "a", "/"], ["3", "c", "/"]]
    output = b"Notice from the site\n" + printed(*rows[:index], bad, *rows[index:])
    assert list(split_records(output, TOKEN, 3)) == [*rows[:index], None, *rows[index:]]


@pytest.mark.parametrize(
    ("text", "status"),
    [("768", (3, None)), ("9", (0, 9)), ("4021", (0, 53)), ("3:0", (3, None)), ("0:9", (0, 9))],
)
def test_exit_status(text, status):
    assert parsing.exit_status(text) == status


@pytest.mark.parametrize(
    ("native", "state"),
    [
        ("CANCELLED by 1000", "CANCELLED"),
        ("COMPLETING", "RUNNING"),
        ("NODE_FAIL", "FAILED"),
        ("NEW", "UNKNOWN"),
    ],
)
def test_states(native, state):
    assert parsing.common_state(native) == state


def test_typed_gpus_are_not_added_to_their_total():
    assert parsing.gpu_count("cpu=1,gres/gpu=2,gres/gpu:a100=2,gres/gpumem=9") == 2
    assert parsing.gpu_count("gres/gpu:a100=2,gres/gpu:v100=1") == 3


@pytest.mark.parametrize(
    ("pattern", "job_id", "path"),
    [
        ("%x-%5j.out", "17", "/w/n%j-00017.out"),
        ("/logs/%A_%3a-%j-%b", "12_14", "/logs/12_014-17-4"),
        ("%A_%a", "17", "/w/17_4294967294"),
        ("%u.%N.%s.%n.%t.100%%", "17", "/w/me.gpu-07.batch.0.0.100%"),
        ("%99J", "17", "/w/0000000017"),
        (r"a\%j", "17", "/w/a%j"),
    ],
)
def test_log_patterns(pattern, job_id, path):
    details = {"user": "me", "node_list": "gpu-[07-08]", "workdir": "/w", "raw_id": "17"}
    assert log_path(pattern, Job(cluster="a", id=job_id, name="n%j", state=State.RUNNING, **details)) == path


@pytest.mark.parametrize("option", ["-o 'a b'", '-o"a b"', '--output="a b" # why', "-o x --out 'a b'"])
def test_the_output_option_of_a_script(option):
    script = f"#!/bin/sh\n# note\n\n#SBATCH --open-mode=append {option}\nrun\n#SBATCH -o late\n"
    assert parse_options(directives(script))["--output"] == "a b"


@pytest.mark.parametrize(
    "output", [b"12\n", b"12;west\n", b"Hello\nSubmitted batch job 12 on cluster west\n"]
)
def test_the_id_from_sbatch(output):
    submitted = sbatch.parse(Result(0, output, b"sbatch: quota is low\n"), "a")
    assert (submitted.ref, submitted.warnings[-1]) == ("a:12", "sbatch: quota is low")


def test_sbatch_never_calls_an_uncertain_job_refused():
    with pytest.raises(AnswerLost):
        sbatch.parse(Result(1, b"", b"sbatch: error: Socket timed out on send/recv operation"), "a")
    with pytest.raises(AnswerLost):
        sbatch.parse(Result(0, b"", b""), "a")
