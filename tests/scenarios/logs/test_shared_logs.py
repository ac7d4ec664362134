"""Runs of one job that all write `nightly.log`, and fail differently."""

import os

import pytest

from slurmtui.model.job import State
from tests.support.notifications import watching
from tests.support.site import kinds, open_site

pytestmark = pytest.mark.long


@pytest.fixture(params=kinds(without=("kubernetes", "gcp", "process over ssh", "gridengine here")))
async def site(request, tmp_path):
    async with open_site(request.param, request, tmp_path) as site:
        yield site


async def fail(site, code):
    """Each names a missing command, so that appending leaves the last line as the cause too."""
    options = ("-j", "y") if site.dialect.task_index == "SGE_TASK_ID" else ()
    job_id = await site.submit(f"sleep 1; tool{code}; exit {code}", "-o", "nightly.log", *options)
    return await site.until(job_id, State.FAILED)


def cause(site, job):
    return site.laptop.json("info", job.ref)["explanation"]


async def test_a_run_is_never_given_a_later_ones_error(site):
    read_in_time = await fail(site, 3)
    assert "tool3" in cause(site, read_in_time)
    overwritten, last = await fail(site, 4), await fail(site, 5)
    # As from a file server whose clock is behind, or with no gap: the file's time tells nothing.
    os.utime(site.folder / "nightly.log", (read_in_time.start,) * 2)
    assert cause(site, overwritten) == "exited with code 4"
    assert "tool3" in cause(site, read_in_time) and "tool5" in cause(site, last)
    async with site.laptop.app() as user:
        await user.see_row(read_in_time.id, "tool3")
        await user.see_row(last.id, "tool5")
        await user.go_to(overwritten.ref)
        await user.press("i")
        await user.until(lambda: user.text.count("exited with code 4") > 1)


@pytest.mark.parametrize("site", ["process here"], indirect=True)
async def test_a_write_by_no_known_job_counts_too_also_in_a_notification(site):
    async with watching(site.laptop.workspace()):
        pass
    job = await fail(site, 3)
    (log := site.folder / "nightly.log").write_text("sh: 1: other: not found\n")
    os.utime(log, (job.end + 20,) * 2)
    async with watching(site.laptop.workspace()) as watch:
        assert (await watch.expect("failed")).text == "exited with code 3"
    assert "written to after" in site.laptop.run("logs", job.ref).stderr
    log.write_text("loss=0.5\n")
    os.utime(log, (job.end + 20,) * 2)
    assert "written to after" in site.laptop.run("metrics", job.ref, code=1).stderr
    assert "0.5" in site.laptop.run("metrics", job.ref, "--from", "nightly.log").stdout


def test_a_later_run_counts_though_slurm_has_forgotten_its_log(sandbox, laptop):
    folder = sandbox.folder("run")
    jobs = []
    for code in (3, 4):
        jobs.append(
            sandbox.sbatch("alpha", f"sleep 1; tool{code}; exit {code}", "-o", "nightly.log", cwd=folder)
        )
        sandbox.wait_for("alpha", jobs[-1], "FAILED")
    log = folder / "nightly.log"
    os.utime(log, (log.stat().st_mtime - 60,) * 2)
    for job in jobs:
        sandbox.wait_forgotten("alpha", job)
    causes = [laptop.json("info", f"alpha:{job}")["explanation"] for job in jobs]
    assert causes == ["exited with code 3", "command not found: tool4"]
