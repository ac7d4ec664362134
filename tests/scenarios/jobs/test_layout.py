"""How the jobs view shares out its lines and columns, and what its first and last lines say."""

import re
from contextlib import asynccontextmanager
from itertools import product

import pytest

from slurmtui.model.change import Verb
from slurmtui.model.job import Job, State
from slurmtui.tui.app import SlurmtuiApp
from tests.snapshots.stand_ins import NOW, FixedCluster, workspace_of
from tests.support.driver import Driver


def job(number, name="train", state="COMPLETED", cluster="alpha", **fields):
    usual = {"submit": NOW, "partition": "gpu", "workdir": "/scratch/me"}
    ran = {} if state == "PENDING" else {"start": NOW, "elapsed": 60}
    return Job(cluster=cluster, id=str(number), name=name, state=State(state), **usual | ran | fields)


@asynccontextmanager
async def showing(jobs, size=(80, 24)):
    app = SlurmtuiApp(workspace_of(jobs))
    async with app.run_test(size=size) as pilot:
        user = Driver(pilot)
        await user.see("● alpha", "● beta", "State")
        yield user
        app.workers.cancel_all()


def lines(user):
    return user.screen.split("\n")


def pane_line(user):
    return next(number for number, line in enumerate(lines(user)) if "Log  Info  Files" in line)


def headings(user):
    return re.split(r"\s{2,}", next(line for line in lines(user) if "State" in line).strip(" ▁▂▃▄▅▆▇"))


async def footer_says(user, *hints):
    await user.until(lambda: all(f" {hint} " in lines(user)[-1] for hint in hints), str(hints))


async def test_a_short_grid_gives_its_lines_to_the_pane_and_seldom_moves_it():
    async with showing([job(number) for number in range(1, 7)], (160, 45)) as user:

        async def pane_line_with(count):
            user.app.monitor.workspace.cluster("alpha").scheduler.jobs = [
                job(number) for number in range(1, count + 1)
            ]
            await user.press("r")
            await user.see(f" {count} done")
            await user.until(lambda: user.has_drawn)
            return pane_line(user)

        await user.until(lambda: pane_line(user) == 11)
        assert [await pane_line_with(count) for count in (7, 8, 9)] == [11, 11, 14]
        assert len(re.findall(r"\d +train", user.screen)) == 9

        assert await pane_line_with(100) == 23
        await user.press("slash", *"id:77")
        await user.see("1 of 100")
        assert pane_line(user) == 23
        await user.press("enter")
        await user.until(lambda: pane_line(user) == 7)
        await user.press("escape")
        await user.until(lambda: pane_line(user) == 23)


async def test_a_sweeps_parameters_get_the_room_of_columns_that_say_nothing():
    values = list(product(("1e-3", "3e-4"), ("32", "64"), "12"))
    tasks = [
        job(f"48190_{index}", "sweep", parameters=tuple(zip(("lr", "bs", "seed"), task, strict=True)))
        for index, task in enumerate(values)
    ]
    async with showing(tasks) as user:
        await user.press("right")
        await user.see(*(f"lr={lr} bs={size} seed={seed}" for lr, size, seed in values))
        assert not {"Limit", "GPUs", "Partition"} & set(headings(user))


async def test_a_workflows_jobs_are_told_apart_and_a_chosen_column_stays_though_empty():
    steps = ("FASTQC_(S1)", "FASTQC_(S2)", "TRIMGALORE_(S1)", "TRIMGALORE_(S2)", "SALMON_QUANT_(S1)")
    jobs = [job(number, f"nf-NFCORE_RNASEQ_RNASEQ_FASTQ_QC_{step}") for number, step in enumerate(steps, 1)]
    async with showing(jobs) as user:
        await user.see(*steps)
        assert headings(user) == ["Job", "Name", "State", "Elapsed"]
        await user.press("o", *"j" * 7, "enter")
        await user.see("GPUs▼", *steps)


async def test_a_column_comes_back_where_a_long_table_has_something_in_it():
    jobs = [job(1, state="FAILED", exit_code=3), *map(job, range(2, 1000))]
    async with showing(jobs) as user:
        await user.see("998 done")
        assert "Where / why" not in headings(user)
        await user.press("G")
        await user.see("Where / why", "exited with code 3")


async def test_the_footer_offers_only_what_the_scheduler_can_do(monkeypatch):
    monkeypatch.setattr(FixedCluster, "verbs", frozenset({Verb.CANCEL}))
    async with showing([job(1, state="PENDING")], (160, 24)) as user:
        for key, hint in (("j", "i Info"), ("space", "Esc Unmark")):
            await user.press(key)
            await footer_says(user, hint, "c Cancel")
            assert not re.search("Hold|Time limit|Requeue|Signal", lines(user)[-1])


@pytest.mark.parametrize("width", [80, 160])
async def test_the_footer_has_the_keys_for_the_row_and_those_that_change_their_meaning(width):
    jobs = [
        job(5, state="RUNNING"),
        job(4, state="PENDING", held=True),
        job(3, state="PENDING", never_starts=True),
        job(2, state="FAILED"),
        job(1),
    ]
    always = ("o Columns", "d Get" if width == 80 else "d Download", "> Sort", "? Help")
    async with showing(jobs, (width, 24)) as user:
        for hints in (
            ("c Cancel", "i Info", "m Plot", "S Shell"),
            ("c Cancel", "i Info", "H Release"),
            ("X Fix", "c Cancel", "i Info"),
            ("R Rerun", "i Info", "E Error", "m Plot"),
            ("R Rerun", "i Info", "m Plot", "f Files"),
        ):
            await footer_says(user, "s Submit", *hints, *always)
            await user.press("j")
        assert "Cancel" not in lines(user)[-1]
        for key, hints in (
            ("space", ("Esc Unmark", *always)),
            ("escape", ("s Submit",)),
            ("l", ("o Pick file", "e Stderr", "d Save", "> Sort jobs")),
            ("e", ("e Stdout",)),
            ("m", ("o Metrics", "e Source", "d CSV", "> Rank")),
            ("i", ("z Zoom  R Rerun", "o Columns", "d Download", "> Sort jobs")),
            ("f", ("o Open", "e Edit", "d Download", "> Sort")),
            ("3", ("o Open folder",)),
        ):
            await user.press(key)
            await footer_says(user, *hints)
            keys = re.findall(" [oed>] ", lines(user)[-1])
            assert len(keys) == len(set(keys))


async def test_under_a_filter_the_header_counts_the_matching_jobs_and_tasks():
    jobs = [job("7_1", "sweep", "FAILED"), job("7_[2-9]", "sweep", "PENDING"), job(8), job(9, state="FAILED")]
    async with showing(jobs) as user:
        await user.see("8 pending · 2 failed · 1 done")
        await user.press("slash", *"sweep")
        await user.until(lambda: re.match(r" 8 pending · 1 failed +9 of 11", lines(user)[1]))
        await user.press("escape", "a", "a")
        await user.until(lambda: re.match(r" 2 failed +failed: 2 of 11", lines(user)[1]))
