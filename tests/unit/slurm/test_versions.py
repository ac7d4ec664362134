"""Slurm 20.11 to 26.05, by inputs written from its source. They cover releases that the sandbox lacks."""

import asyncio
import re
from types import SimpleNamespace

import pytest

from slurmtui.errors import Unreachable
from slurmtui.model.change import Change, Verb
from slurmtui.model.job import State
from slurmtui.model.log_file import LogFile
from slurmtui.remote.command import Result
from slurmtui.schedulers.slurm import parsing, sacct
from slurmtui.schedulers.slurm.scheduler import Slurm

IN_QUEUE = {
    "JobArrayID": "12_3",
    "JobID": "15",
    "Name": "a",
    "UserName": "ada",
    "State": "RUNNING",
    "Reason": "None",
    "NodeList": "n1",
    "WorkDir": "/100%j",
    "BatchFlag": "1",
    "PriorityLong": "7",
}
ACCOUNTED = {
    "JobID": "12_3",
    "JobIDRaw": "15",
    "JobName": "a",
    "User": "ada",
    "State": "COMPLETED",
    "NodeList": "n1",
    "Start": "100",
    "End": "200",
    "ExitCode": "0:0",
    "WorkDir": "/w",
}
BEFORE_24_05 = [field for field in sacct.FIELDS if not field.startswith(("Std", "Restarts", "SLUID"))]


class Cluster:
    """Prints the fields that are asked for, and fails on one that it lacks, as sacct does."""

    name = "site"
    account = SimpleNamespace(user="ada")

    def __init__(self, queue=(), history=(), fields=BEFORE_24_05, stderr_text=""):
        self.queue, self.history, self.fields, self.stderr_text = queue, history, fields, stderr_text
        self.calls = []

    async def run(self, command, lane):
        self.calls.append(line := " ".join(command.argv[3:]))
        if line == "sacct --helpformat":
            return Result(0, "   ".join(self.fields).encode(), b"")
        if not line.startswith(("sacct", "squeue")):
            return Result(1, b"", self.stderr_text.encode())
        token = re.search("~[0-9a-f]+~", line)[0]
        fields = re.search(r"--[Ff]ormat=(\S+)", line)[1].replace(f":0{token}", "").split(",")
        if line.startswith("sacct") and not set(fields) <= set(self.fields):
            return Result(1, b"", b"sacct: error: Invalid field requested")
        rows = self.history if line.startswith("sacct") else self.queue
        text = "".join("".join(row.get(field, "") + token for field in fields) + "\n" for row in rows)
        return Result(0, text.encode(), b"")


async def queued(**values):
    (job,) = (await Slurm(Cluster(queue=[IN_QUEUE | values])).list_jobs()).jobs
    return job


async def accounted(**values):
    (job,) = (await Slurm(Cluster(history=[ACCOUNTED | values])).list_history(60)).jobs
    return job


@pytest.mark.parametrize(
    ("stdout", "stderr"),
    [
        pytest.param("/100%j/slurm-15.out", "/100%j/slurm-15.out", id="20.11 to 23.11"),
        pytest.param("/100%j/slurm-%A_%a.out", "(null)", id="24.05"),
        pytest.param("slurm-%A_%a.out", "(null)", id="25.11"),
    ],
)
async def test_the_default_log_of_a_task(stdout, stderr):
    job = await queued(StdOut=stdout, StdErr=stderr)
    assert job.stdout_pattern == job.stderr_pattern == "slurm-%A_%a.out"
    assert job.stdout == job.stderr == "/100%j/slurm-12_3.out"


async def test_from_24_05_accounting_names_the_log():
    cluster = Cluster(history=[ACCOUNTED | {"StdOut": "/logs/%j.out"}], fields=sacct.FIELDS)
    slurm = Slurm(cluster)
    (job,) = (await slurm.list_history(60)).jobs
    assert await slurm.locate_log(job, stderr=True) == [LogFile("/logs/15.out", guess=None)]
    assert len(cluster.calls) == 2


async def test_fields_are_matched_by_whole_name_and_probed_again_after_a_refusal():
    cluster = Cluster(history=[ACCOUNTED], fields=sacct.FIELDS)
    slurm = Slurm(cluster)
    await slurm.list_history(60)
    cluster.fields = [*(each for each in BEFORE_24_05 if each != "NCPUS"), "StdOutput"]
    with pytest.raises(Unreachable):
        await slurm.list_history(60)
    (job,) = (await slurm.list_history(60)).jobs
    assert (job.cpus, job.workdir, job.stdout_pattern) == (None, "/w", None)


@pytest.mark.parametrize(
    ("printed", "status"),
    [("35072", (137, None)), ("4294967294", (None, None)), ("137:0", (137, None)), ("", (None, None))],
    ids=["to 22.05", "unset, to 22.05", "from 23.02", "unset, from 23.02"],
)
async def test_the_exit_code_in_the_queue(printed, status):
    job = await queued(State="FAILED", exit_code=printed)
    assert (job.exit_code, job.signal) == status


@pytest.mark.parametrize(("printed", "code"), [("0:0", None), ("128:0", 128)], ids=["to 25.05", "from 25.11"])
async def test_exit_128_in_accounting(printed, code):
    job = await accounted(State="FAILED", ExitCode=printed)
    assert (job.state, job.exit_code) == (State.FAILED, code)


@pytest.mark.parametrize("start", ["200", "None"], ids=["to 21.08", "from 22.05"])
async def test_a_job_cancelled_in_the_queue_never_started(start):
    job = await accounted(State="CANCELLED by 1000", NodeList="None assigned", Start=start)
    assert (job.state, job.start, job.end) == (State.CANCELLED, None, 200)


@pytest.mark.parametrize("word", ["UNLIMITED", "Partition_Limit", "NOT_SET", "INVALID", "NONE", "N/A", ""])
async def test_placeholders_in_place_of_times(word):
    live = await queued(TimeLimit=word, TimeUsed=word, StartTime=word)
    past = await accounted(TimelimitRaw=word, End=word)
    assert {live.time_limit, live.elapsed, live.start, past.time_limit, past.end} == {None}


@pytest.mark.parametrize(
    ("state", "common"),
    [("REQUEUED_CRON", State.PENDING), ("EXPEDITING", State.PENDING), ("?", State.UNKNOWN)],
    ids=["20.11", "25.11", "newer than the client"],
)
async def test_states_of_some_versions(state, common):
    job = await queued(State=state)
    assert (job.state, job.native_state) == (common, state)


@pytest.mark.parametrize(
    ("reason", "note"),
    [
        ("QOSMaxGRESPerUser", "at a limit of its QOS (QOSMaxGRESPerUser)"),
        ("AssocMaxWallDurationPerJobLimit", "asks for more than your account allows"),
        ("QOSMinGRES", "asks for less than its QOS requires"),
        ("ReqNodeNotAvail, UnavailableNodes:n[1,3]", "not available (UnavailableNodes:n[1,3])"),
        ("BeginTime,JobHeldUser", "some of these tasks are held"),
        ("Words from a later version", None),
    ],
)
async def test_reasons_are_explained_by_category_and_kept(reason, note):
    job = await queued(State="PENDING", Reason=reason)
    assert job.reason == reason
    assert note in job.note if note else job.note is None


async def test_a_federation_is_asked_as_one_once_it_shows():
    here = IN_QUEUE | {"JobArrayID": "67108870", "JobID": "67108870"}
    cluster = Cluster(queue=[here, here | {"State": "REVOKED"}])
    slurm = Slurm(cluster)
    for _ in range(2):
        assert [job.state for job in (await slurm.list_jobs()).jobs] == [State.RUNNING]
    assert ["--local" in line for line in cluster.calls] == [True, False, False]


@pytest.mark.parametrize(
    ("stderr_text", "refused"),
    [
        pytest.param("12_1,5: No error\n12_3: Not now", ["12_3"], id="to 22.05"),
        pytest.param("12_3-5: Not now (says the site's plugin)", ["12_3", "12_5"], id="from 23.02"),
        pytest.param("12_1,3,...: Not now", ["12_1", "12_3", "12_5"], id="a list cut short"),
        pytest.param("Not now for job 12_1,3,5", ["12_1", "12_3", "12_5"], id="the whole request"),
        pytest.param("scontrol: error: Not now", ["12_1", "12_3", "12_5", "13"], id="no job named"),
    ],
)
async def test_which_jobs_scontrol_refused(stderr_text, refused):
    change = Change(Verb.SET_TIME_LIMIT, time_limit=61)
    cluster = Cluster(stderr_text=stderr_text)
    reasons = await Slurm(cluster).change(change, ["12_1", "12_3", "12_5", "13"])
    assert cluster.calls == ["scontrol update JobId=13,12_[1,3,5] TimeLimit=2"]
    assert (list(reasons), {why[:7] for why in reasons.values()}) == (refused, {"Not now"})


async def test_an_id_cut_short_before_20_11_8_and_a_fault_in_parsing_cost_their_records(monkeypatch):
    monkeypatch.setattr(parsing, "gpu_count", lambda tres: int(tres or 0))
    rows = [
        ACCOUNTED | {"JobID": "12_[1,4,9,16,25,36,49,64,81,100,1"},
        ACCOUNTED | {"AllocTRES": "?"},
        ACCOUNTED,
    ]
    listing = await Slurm(Cluster(history=rows)).list_history(60)
    assert ([job.id for job in listing.jobs], listing.notes) == (
        ["12_3"],
        ("2 records from sacct could not be read",),
    )


async def test_a_long_history_gives_way_and_shares_its_values(set_timings):
    set_timings(parsing_batch=-1)
    rows = [ACCOUNTED | {"JobID": str(n), "JobIDRaw": str(n), "JobName": "train"} for n in range(10, 210)]
    reading, turns = asyncio.create_task(Slurm(Cluster(history=rows)).list_history(60)), 0
    while not reading.done():
        turns += 1
        await asyncio.sleep(0)
    first, *_, last = reading.result().jobs
    assert turns >= len(rows)
    assert last.id is last.raw_id
    assert all(getattr(first, each) is getattr(last, each) for each in ("name", "workdir", "native_state"))


@pytest.mark.parametrize(
    ("asked", "history", "partial"),
    [
        pytest.param("12", [], {"12"}, id="not in accounting yet"),
        pytest.param("12", ["12_[0-3]"], {"12"}, id="accounting trails tasks that have left"),
        pytest.param("12_3", ["12_[0-3]"], set(), id="but not the one asked for"),
        pytest.param("12", ["12_[2-3]", "12_2"], set(), id="each waiting task is accounted for"),
        pytest.param("12", ["12_3", "12_[1,"], {"12"}, id="an unreadable record"),
    ],
)
async def test_an_array_that_may_lack_tasks_is_named(asked, history, partial):
    rows = [ACCOUNTED | {"JobID": each, "State": "PENDING" if "[" in each else "FAILED"} for each in history]
    assert (await Slurm(Cluster(queue=[IN_QUEUE], history=rows)).describe(asked)).partial == partial


@pytest.mark.parametrize("reason", ["PartitionConfig", "PartitionTimeLimit"])
async def test_a_job_that_may_take_less_time_is_not_called_stuck_from_its_first_second(reason):
    job = await queued(State="PENDING", Reason=reason, MinTime="10:00")
    assert not job.never_starts and "--time-min" in job.note
    assert (await queued(State="PENDING", Reason=reason, MinTime="0:00")).never_starts


async def test_a_cancelled_remainder_does_not_count_a_task_that_had_started():
    remainder = {
        "JobID": "12_[0-3%1]",
        "JobIDRaw": "12",
        "State": "CANCELLED by 7",
        "NodeList": "None assigned",
    }
    rows = [ACCOUNTED | {"JobID": "12_0"}, ACCOUNTED | remainder]
    jobs = (await Slurm(Cluster(history=rows)).list_history(60)).jobs
    assert [(job.id, job.state) for job in jobs] == [("12_0", State.COMPLETED), ("12_[1-3]", State.CANCELLED)]
