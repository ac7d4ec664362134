"""Steps become a job's usage. The GPU figures are laid out as Slurm's source prints them from 23.02."""

import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from slurmtui.errors import Unreachable
from slurmtui.model.job import Job, State
from slurmtui.model.usage import (
    MOST_ENDED,
    MOST_LIVE,
    MeasuredUsage,
    Suggestion,
    Usage,
    sample,
    smaller_request,
)
from slurmtui.remote.command import Result
from slurmtui.schedulers.slurm import usage
from slurmtui.schedulers.slurm.scheduler import Slurm
from slurmtui.services.usage import UsageReport

GIB = 1 << 30
DONE = Job(
    cluster="a", id="7", raw_id="7", name="n", state=State.COMPLETED, start=1000, end=2000, elapsed=1000,
    time_limit=36000, cpus=8, node_count=1, memory=16 * GIB,
)  # fmt: skip
LIVE = replace(DONE, state=State.RUNNING, end=None)
OWN_ROW = "7|||0|COMPLETED|1000|2000|1000|00:00:00\n"
LIVE_ROWS = "7|||0|RUNNING|1000|Unknown|1000|00:00:00\n7.batch|||0|RUNNING|1000|Unknown|1000|00:00:00\n"


def ended(name, total, largest="", start=1000, end=2000, cpu="00:00:00", energy=0):
    return f"7.{name}|{total}|{largest}|{energy}|COMPLETED|{start}|{end}|{end - start}|{cpu}\n"


def added_up(job, past, live=""):
    return usage.add_up(job, usage.parse_steps(past).get("7", ()), usage.parse_steps(live).get("7", ()))


def texts(job, measured):
    report = UsageReport(job, [Usage(job, measured)], 1, Suggestion())
    return {gauge.label: (gauge.percent, gauge.text) for gauge in report.gauges}


def test_memory_is_the_sum_of_tasks_and_of_steps_that_overlap():
    past = (
        OWN_ROW
        + ended("batch", "mem=1G", "mem=1G")
        + ended("0", "mem=4G", "mem=1G", end=1500)
        + ended("1", "mem=3G", "mem=3G", start=1500)
    )
    assert added_up(DONE, past).memory_peak == 5 * GIB


def test_a_live_job_counts_its_ended_steps_and_keeps_its_peak():
    past = LIVE_ROWS + ended("0", "cpu=00:10:00,mem=1G", end=1500, cpu="10:00.500")
    live = "7.batch|cpu=00:06:40,mem=2G|mem=3G|0\n7.extern|cpu=213503982334-14:25:51,mem=0||0\n"
    found = added_up(LIVE, past, live)
    assert (found.cpu_used, found.memory_now, found.memory_peak) == (1000.5, 2 * GIB, 4 * GIB)
    assert not found.final


@pytest.mark.parametrize(
    ("job", "past", "live"),
    [
        (DONE, OWN_ROW + ended("batch", ""), ""),
        (DONE, LIVE_ROWS + ended("0", "cpu=00:00:01,mem=1G"), ""),
        (LIVE, LIVE_ROWS + ended("0", "cpu=00:00:01,mem=1G"), ""),
        (LIVE, LIVE_ROWS, "7.batch|||\n"),
        (LIVE, LIVE_ROWS, "7.extern|cpu=00:00:00,mem=100K|mem=100K|0\n"),
    ],
    ids=["nothing is gathered", "accounting trails", "sstat is silent", "no sample", "only extern"],
)
def test_what_was_not_measured_is_unknown_and_not_zero(job, past, live):
    shown = texts(job, added_up(job, past, live))
    assert shown["CPU"] == ("", "unknown; asked for 8 CPUs")
    assert shown["Memory"] == ("", "unknown; asked for 16.0 GiB")
    assert shown["Energy"] == ("", "unknown")


@pytest.mark.parametrize(
    ("tres", "expected"),
    [
        ("gres/gpumem=3072M,gres/gpuutil=150", ("75%", "1.50 of 2 GPUs busy at peak, holding 3.0 GiB")),
        (f"gres/gpumem={GIB},gres/gpuutil=0", ("0%", "0.00 of 2 GPUs busy at peak, holding 1.0 GiB")),
        ("gres/gpumem=0,gres/gpuutil=0", ("", "unknown; asked for 2 GPUs")),
        ("pages=0", ("", "unknown; asked for 2 GPUs")),
    ],
)
def test_gpu_use(tres, expected):
    job = replace(DONE, gpus=2)
    past = OWN_ROW + ended("0", f"cpu=00:00:22,energy=0,fs/disk=5,{tres},mem=12K,vmem=0")
    assert texts(job, added_up(job, past))["GPU"] == expected


def test_a_gpu_that_was_idle_at_the_last_sample_keeps_its_peak():
    figures = ("gres/gpumem=0,gres/gpuutil=0", "gres/gpumem=1G,gres/gpuutil=80")
    assert added_up(DONE, OWN_ROW + ended("0", *figures)).gpus_busy == 0.8
    live = added_up(LIVE, LIVE_ROWS, f"7.batch|mem=1G,gres/gpumem=1G,gres/gpuutil=5|{figures[1]}|0")
    assert live.gpus_busy == 0.05


def test_steps_on_the_same_nodes_do_not_double_the_energy():
    past = OWN_ROW + ended("batch", "mem=1G", energy=7200) + ended("extern", "mem=1K", energy=7100)
    assert texts(DONE, added_up(DONE, past))["Energy"] == ("", "2.0 Wh")


def test_another_run_under_the_same_id_is_not_taken():
    rows = usage.parse_steps(OWN_ROW + ended("batch", "mem=1G"))["7"]
    assert usage.of_this_run(DONE, rows) == rows
    assert not usage.of_this_run(replace(DONE, start=10, end=20), rows)
    assert not usage.of_this_run(replace(LIVE, start=3000), rows)


TRES = st.lists(
    st.tuples(
        st.sampled_from(["cpu", "mem", "gres/gpuutil", "gres/gpumem"]),
        st.text("0123456789:.-KMG²", max_size=24),
    ).map("=".join),
    max_size=3,
).map(",".join)
WORD = st.sampled_from(["COMPLETED", "RUNNING", "Unknown", "5", "1500", "01:02.5", "9" * 30, ""])
ROW = st.tuples(st.sampled_from(["7", "7.batch", "7.0", "7.0+1", "x"]), TRES, TRES, *[WORD] * 6)


@given(st.lists(ROW, max_size=3), st.lists(ROW, max_size=2), st.text(), st.sampled_from([DONE, LIVE]))
def test_no_reply_gives_a_negative_figure_or_raises(past, live, noise, job):
    found = added_up(
        job, "\n".join([noise, *map("|".join, past)]), "\n".join("|".join(row[:4]) for row in live)
    )
    figures = UsageReport(job, [Usage(job, found)], 1, Suggestion()).as_json()
    assert all(value >= 0 for value in figures.values() if isinstance(value, int | float))
    assert texts(job, found)["Time"][0] != ""


@given(st.lists(st.tuples(st.integers(1, 20), st.integers(1, 10), st.integers(1, 99)), min_size=1))
def test_the_peak_is_the_fullest_second(spans):
    rows = [ended(i, f"mem={size}", start=at, end=at + length) for i, (at, length, size) in enumerate(spans)]
    fullest = max(sum(size for at, length, size in spans if at <= t < at + length) for t in range(31))
    assert added_up(DONE, OWN_ROW + "".join(rows)).memory_peak == fullest


MODEST = MeasuredUsage(elapsed=1000, cpu_used=1000, memory_peak=2 * GIB, final=True)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, Suggestion(cpus=1, memory=5 * GIB // 2, time=1500)),
        ({"cpus": 1, "memory": 3 * GIB, "time_limit": 1800}, Suggestion()),
        ({"node_count": 2}, Suggestion(time=1500)),
        *(({"state": state}, Suggestion()) for state in State if state is not State.COMPLETED),
    ],
)
def test_suggestions(changes, expected):
    job = replace(DONE, **changes)
    assert smaller_request([job], [Usage(job, MODEST)]) == expected


def test_an_array_is_advised_by_its_hungriest_task_and_only_if_all_are_measured():
    tasks = [replace(DONE, id=f"7_{index}") for index in range(2)]
    usages = [Usage(tasks[0], MODEST), Usage(tasks[1], replace(MODEST, memory_peak=8 * GIB, cpu_used=4000))]
    assert smaller_request(tasks, usages) == Suggestion(cpus=5, memory=10 * GIB, time=1500)
    assert smaller_request(tasks, usages[:1]) == Suggestion(time=1500)
    assert smaller_request([tasks[0], replace(tasks[1], state=State.FAILED)], usages) == Suggestion()


def test_a_large_array_is_sampled_within_bounds_and_steadily():
    tasks = [replace(LIVE if index % 10 == 0 else DONE, id=f"7_{index}") for index in range(5000)]
    picked = sample(tasks)
    assert (len(picked), sum(job.active for job in picked)) == (MOST_ENDED + MOST_LIVE, MOST_LIVE)
    assert len({job.id for job in picked} - {job.id for job in sample(tasks[:4900])}) < 15


class Cluster:
    name = "a"

    def __init__(self, **replies):
        self.replies, self.asked = replies, []

    async def run(self, command, lane):
        self.asked.append(str(command))
        status, output, stderr_text = self.replies[str(command).split()[0]]
        return Result(status, output.encode(), stderr_text.encode())


SAMPLE = (0, "7.batch|cpu=00:00:05,mem=1G|mem=1G|0\n", "")


async def test_live_figures_need_no_accounting():
    slurm = Slurm(Cluster(sacct=(1, "", "Slurm accounting storage is disabled"), sstat=SAMPLE))
    live, past = (await slurm.measure([LIVE]))["7"], (await slurm.measure([DONE]))["7"]
    assert (live.memory_peak, past.memory_peak, past.final) == (GIB, None, True)
    assert "has no job accounting (sacct)" in past.notes[0]


async def test_accounting_that_is_down_or_late_decides_nothing():
    with pytest.raises(Unreachable, match="not answering"):
        await Slurm(Cluster(sacct=(0, "", "sacct: error: Connection refused"))).measure([DONE])
    late = Slurm(Cluster(sacct=(0, LIVE_ROWS, "")))
    assert not (await late.measure([replace(DONE, end=int(time.time()))]))["7"].final
    assert (await late.measure([DONE]))["7"].final


async def test_the_last_task_does_not_have_sstat_visit_its_whole_array():
    cluster = Cluster(sacct=(0, LIVE_ROWS + "7.3|||0|RUNNING|1000|Unknown|9|00:00:00\n", ""), sstat=SAMPLE)
    await Slurm(cluster).measure([replace(LIVE, id="7_99")])
    assert "--jobs=7.3,7.batch " in cluster.asked[1]
    assert "--allsteps" not in cluster.asked[1]
