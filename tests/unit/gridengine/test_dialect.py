"""What is read from Grid Engine's programs, and what is written for them."""

import subprocess
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurmtui.base.text import decode, encode
from slurmtui.errors import UsageError
from slurmtui.model.job import State
from slurmtui.model.job_id import index_list, index_ranges
from slurmtui.model.spec import JobSpec, Resources
from slurmtui.model.submission import Submission
from slurmtui.remote.command import Result
from slurmtui.remote.host import Account, Host
from slurmtui.remote.local import LocalTransport
from slurmtui.remote.shell import Startup
from slurmtui.remote.shell_pool import Lane
from slurmtui.schedulers.gridengine import changes, metadata, options, qacct, qstat, qsub, values
from slurmtui.schedulers.gridengine.config import GridEngineConfig
from slurmtui.schedulers.gridengine.metadata import Cell, JobRequest, SiteNames
from slurmtui.schedulers.gridengine.qstat import QstatRow
from slurmtui.schedulers.gridengine.queue import ended, gone, latest_with_number

CELL = Cell("ge", Account("ada", "/home/ada", "/home/ada"), SiteNames())
ANY_BYTES = st.binary(max_size=30).map(decode) | st.text(alphabet="<>&;%lt/a'\"\n ", max_size=12)


def submission(*native, script=b"#!/bin/sh\n", **fields):
    return Submission(script=script, file_name="a.sh", workdir="/w", native_options=native, **fields)


def accounted(**fields):
    usual = {
        "jobnumber": 7,
        "taskid": "undefined",
        "qsub_time": "Thu Jan  1 00:00:00 2026",
        "start_time": "Thu Jan  1 00:00:10 2026",
        "end_time": "Thu Jan  1 00:01:10 2026",
        "failed": 0,
        "exit_status": 0,
    }
    return "=====\n" + "".join(f"{key:13}{value}   \n" for key, value in (usual | fields).items())


def record(**fields):
    return qacct.parse_qacct(accounted(**fields) + "status 0\n")[0][0]


@given(ANY_BYTES.filter(lambda text: "%lt;" not in text))
def test_any_bytes_in_qstats_xml_stay_text(text):
    escaped = text.replace("&", "&amp;").replace("<", "%lt;").replace(">", "&gt;")
    top = qstat.parse_xml(f"<?xml version='1.0'?>\n<a x='y'><b>{escaped}</b><><c/></></a>\n")
    assert top.findtext("b") == text


@given(st.integers(0, 75))
def test_an_answer_that_is_cut_short_is_not_an_empty_queue(length):
    whole = "<job_info><job_list><JB_job_number>7</JB_job_number></job_list></job_info>\n9"
    assert [row.id for row in qstat.parse_rows(whole)[0]] == ["7"]
    with pytest.raises(ValueError):
        qstat.parse_rows(whole[:length])


def test_open_cluster_schedulers_names_and_dates(tmp_path):
    """Written from the source of version 9."""
    waiting = (
        "<JB_job_number>7</JB_job_number>"
        "<JAT_submission_time>2026-01-01T00:00:00.250000</JAT_submission_time>"
    )
    (row,), _ = qstat.parse_rows(f"<job_info><job_list>{waiting}</job_list></job_info>9")
    scopes = "".join(
        f"<element><JRS_scope>{scope}</JRS_scope><JRS_hard_resource_list><element><CE_name>h_rt</CE_name>"
        f"<CE_stringval>{limit}</CE_stringval></element></JRS_hard_resource_list><JRS_hard_queue_list>"
        f"<element><QR_name>{queue}</QR_name></element></JRS_hard_queue_list></element>"
        for scope, limit, queue in ((1, 5, "head.q"), (0, 60, "all.q"))
    )
    details, _ = qstat.parse_details(
        "<detailed_job_info><djob_info><element><JB_job_number>7</JB_job_number>"
        "<JB_submission_time>1767225600250000</JB_submission_time>"
        f"<JB_request_set_list>{scopes}</JB_request_set_list></element></djob_info></detailed_job_info>9"
    )
    job_request = details["7"].request
    assert (row.submit, job_request.submit) == (1767225600, 1767225600)
    assert (job_request.requests, job_request.queue) == ({"h_rt": "60"}, "all.q")

    def on(day, **fields):
        clocks = {"qsub_time": "00:00:00", "start_time": "00:00:10", "end_time": "00:01:10"}
        return accounted(**{key: f"{day} {clock}.250000" for key, clock in clocks.items()}, **fields)

    (tmp_path / "all").write_text(
        on("2025-12-31", jobnumber=6) + on("2026-01-01", failed=37, exit_status=137)
    )
    filtering = qacct.qacct_command("ada", since=1767225600).argv[:6]
    (kept,), _ = qacct.parse_qacct(subprocess.check_output([*filtering, "cat", tmp_path / "all"], text=True))
    assert ended(CELL, job_request, kept, ()).state is State.TIMEOUT


@given(st.integers(10**8, 4 * 10**9))
def test_every_form_of_a_moment(epoch):
    utc = time.gmtime(epoch)
    forms = [time.strftime(form, utc) for form in ("%Y-%m-%dT%H:%M:%S", "%m/%d/%Y %H:%M:%S.123")]
    assert {values.parse_timestamp(text) for text in (*forms, time.asctime(utc), str(epoch))} == {epoch}


@given(st.text(alphabet="0123456789:./-TGkBs é", max_size=20))
def test_no_value_is_fatal(text):
    assert all(
        (read(text) or 0) >= 0
        for read in (values.parse_timestamp, values.seconds, values.amount, values.leading_int)
    )


@pytest.mark.parametrize(
    ("forms", "state"),
    [
        ("qw hqw hRwq", State.PENDING),
        ("r t hr ht Rr Rt dr", State.RUNNING),
        ("s ts S tS T RtT", State.SUSPENDED),
        ("Eqw Ehqw", State.FAILED),
        ("z", State.UNKNOWN),
    ],
)
def test_the_state_that_qstats_letters_stand_for(forms, state):
    unset = dict.fromkeys(("submit", "start", "queue", "node"))
    for letters in forms.split():
        row = QstatRow(
            number="7", id="7", name="x", letters=letters, slots=1, requests={}, waits_for=(), **unset
        )
        assert row.state is state, letters


@pytest.mark.parametrize(
    ("fields", "state", "note"),
    [
        ({}, State.COMPLETED, None),
        ({"exit_status": 137}, State.FAILED, None),
        ({"failed": "26  : opening input/output file", "start_time": "-/-"}, State.FAILED, "failed to start"),
        ({"failed": "100 : assumedly after job", "exit_status": "137 (Killed)"}, State.FAILED, "qdel"),
        ({"failed": 37, "exit_status": 137, "category": "-u x -l h_rt=0:1:0,a=b"}, State.TIMEOUT, None),
        ({"failed": 100, "exit_status": 138, "category": "-l s_rt=59"}, State.TIMEOUT, None),
        ({"failed": 37, "category": "-l h_rt=99,h_vmem=1G", "maxvmem": "1.1GB"}, State.OUT_OF_MEMORY, None),
        ({"failed": 37}, State.FAILED, "limit"),
        ({"failed": 30, "exit_status": 100}, State.FAILED, "error state"),
        ({"failed": "15 : in epilog"}, State.FAILED, "after its script"),
    ],
)
def test_how_a_job_ended(fields, state, note):
    ending = qacct.ending(record(**fields))
    assert ending.state is state
    assert note in ending.note if note else ending.note is None


def test_old_records_are_left_on_the_cluster_but_not_a_recent_failure_to_start(tmp_path):
    old = {"qsub_time": "Mon Dec  1 00:00:00 2025", "end_time": "Tue Dec  2 00:00:00 2025"}
    never = {"start_time": "-/-", "end_time": "-/-", "failed": 26}
    text = accounted(jobnumber=1, **old) + accounted(jobnumber=2, **never) + accounted(jobnumber=3)
    (tmp_path / "qacct").write_text(f"#!/bin/sh\ncat <<'END'\n{text}Total System Usage\nEND\n")
    (tmp_path / "qacct").chmod(0o755)

    def read(**wanted):
        argv, environment = qacct.qacct_command("ada", **wanted).argv, {"PATH": f"{tmp_path}:/usr/bin:/bin"}
        found, status = qacct.parse_qacct(subprocess.check_output(argv, env=environment, text=True))
        return [each.id for each in found], status

    assert read(since=values.parse_timestamp("2025-12-31T12:00:00")) == (["2", "3"], 0)
    assert read(numbers=["1", "3"]) == (["1", "3"], 0)


def test_a_reused_number_takes_nothing_from_the_earlier_job():
    earlier = record()
    later = JobRequest(number="7", submit=earlier.request.submit + 10**7, name="new", workdir="/new")
    assert latest_with_number(later, [earlier]) == (later, [])
    older = JobRequest(number="7", submit=1, name="old", workdir="/old")
    assert latest_with_number(older, [earlier]) == (None, [earlier])


def test_each_task_that_has_left_is_told_of_once():
    done = record(taskid=2)
    job_request = JobRequest(number="7", submit=done.request.submit, name="a", tasks="1-6:1")
    deletion = metadata.Deletion(id="7_[2-4]", submit=job_request.submit, at=job_request.submit + 5)
    jobs = gone(CELL, job_request, [CELL.job(job_request, "7_[5-6]", State.PENDING)], [done], [deletion])
    assert {job.id: job.state for job in jobs} == {
        "7_1": State.UNKNOWN,
        "7_2": State.COMPLETED,
        "7_[3-4]": State.CANCELLED,
    }


@given(ANY_BYTES)
def test_notes_hold_any_path_and_survive_damage(text):
    job_request = JobRequest(
        number="7", submit=1, name=text, workdir=text, arguments=(text,), requests={text: text}
    )
    line = metadata.encode(job_request)
    later = line.replace('"version": 1', '"version": 2')
    assert metadata.decode(f"{line[:20]}\n7 []\n{later}{line}") == ([job_request], {"7"})


def test_notes_of_version_1_are_read():
    text = '7 {"version": 1, "deletion": {"id": "7_[2-4]", "submit": 5, "at": 9}}\n'
    assert metadata.decode(text) == ([metadata.Deletion(id="7_[2-4]", submit=5, at=9)], set())


async def test_notes_of_a_later_version_are_left_out_with_a_warning(monkeypatch):
    host = Host("cell", LocalTransport(), Startup(), local=True)
    await host.connect()
    try:
        with monkeypatch.context() as later:
            later.setattr(metadata, "VERSION", 2)
            writer = metadata.JobMetadataFiles(host, read_only=False)
            assert await writer.write([JobRequest(number="7", submit=1, name="a")], Lane.ACTION)
        reader = metadata.JobMetadataFiles(host, read_only=False)
        await reader.read(["7"], Lane.ACTION)
    finally:
        await host.close()
    assert reader.facts == {}
    assert reader.notes == ("The saved details of 1 job on cell can be read only by a newer slurmtui",)


@given(ANY_BYTES.filter(lambda text: text and "\n" not in text), st.integers(2, 64), st.integers(1, 10**6))
def test_a_header_reads_back_as_what_was_asked(text, cpus, seconds):
    wanted = Resources(cpus=cpus, gpus=2, memory=cpus << 30, time=seconds, partition=text, array="1-9%2")
    lines = options.header(JobSpec(name=text, resources=wanted), None, SiteNames())
    script = encode("\n".join(["#!/bin/bash", *lines, "#$ -q other", ""]))
    assert options.requested_resources(submission(script=script), SiteNames()) == wanted
    name = options.last(options.directives(script), "-N")
    assert name.isascii() and not name[0].isdigit() and not set(name) & set(" /:@\\*?")


def test_resources_have_the_sites_names():
    names = SiteNames.of(
        GridEngineConfig(gpu_resource="card", memory_resource="mem_free", parallel_environment="mpi")
    )
    spec = JobSpec(name="n", resources=Resources(cpus=2, gpus=1, memory=2 << 30))
    assert {"#$ -pe mpi 2", "#$ -l mem_free=1024M", "#$ -l card=1"} <= set(options.header(spec, None, names))


@given(st.sets(st.integers(1, 60), min_size=1))
def test_any_tasks_are_one_range_less_its_gaps(tasks):
    argv = qsub.qsub_command(submission("-t", index_list(sorted(tasks)))).argv
    (covering,) = index_ranges(argv[argv.index("-t") + 1])
    gaps = {task for each in index_ranges(argv[4].replace(" ", ",")) for task in each}
    assert set(covering) - gaps == tasks
    assert ("-h" in argv) == bool(gaps)


@pytest.mark.parametrize(
    "native",
    [
        "other.sh",
        "--time=5",
        "-sync y",
        "-verify",
        "-b y",
        "-t 0-9",
        "-t 9-1",
        "-t 1-999999999",
        "-N",
        "-pe smp",
    ],
)
def test_options_that_would_mislead_are_refused(native):
    with pytest.raises(UsageError) as refusal:
        qsub.check(submission(*native.split()))
    assert refusal.value.hint


def test_only_ids_reach_qdel_and_a_job_that_has_ended_is_no_refusal():
    words = ("7", "7_3", "7_[1-9:2,12]", "all", "*", "-u", "7_", "7_[]", "0")
    assert list(filter(changes.is_job_id, words)) == list(words[:3])
    said = b'denied: job "8" does not exist\nada - you lack the privileges to delete the job "9"\n'
    assert list(changes.refusals(["7", "8", "9_1"], changes.stderr_lines(Result(1, said, b"")))) == ["9_1"]
