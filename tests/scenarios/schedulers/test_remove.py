"""`rm`, and what a rerun or a refused submit says and leaves, on the schedulers that run scripts."""

import pytest

from tests.sandbox import wait_until
from tests.support.laptop import Laptop
from tests.support.twins import files_under

pytestmark = pytest.mark.long


@pytest.fixture
def box(tmp_path):
    return Laptop(tmp_path).configure(box={"scheduler": "process"})


def submit(laptop, body, *options):
    (work := laptop.folder / "work").mkdir(exist_ok=True)
    script = laptop.file("job.sh", f"#!/bin/sh\n{body}\n")
    return laptop.run("submit", script, "--workdir", work, "--", *options).stdout.strip()


async def test_a_finished_process_is_forgotten_and_its_files_stay(box):
    done, array = submit(box, "echo kept | tee result"), submit(box, "echo task", "--array=0-2")
    in_app = submit(box, "true", "--job-name=by-key")
    busy = submit(box, "until [ -e go ]; do sleep 0.1; done", "--job-name=busy")
    try:
        box.run("wait", done, array, in_app)
        wait_until(lambda: box.run("status", busy).stdout == "RUNNING\n")
        before = files_under(box.folder / "work")
        assert "second copy in the same folder" in box.run("rerun", busy, code=2).stderr
        assert "second copy" not in box.run("rerun", done, code=2).stderr
        assert "has not finished" in box.run("rm", busy, "--yes", code=1).stdout
        assert "only all of it" in box.run("rm", f"{array}_1", "--yes", code=1).stdout
        assert box.run("rm", done, array, "--yes").stdout == f"{done} removed\n{array} removed\n"
        for ref in (done, array):
            assert "has no job" in box.run("status", ref, code=5).stderr
        async with box.app() as user:
            await user.see_row("by-key")
            await user.go_to(in_app)
            await user.press("x")
            await user.see(f"Remove {in_app}", "files are kept")
            await user.press("y")
            await user.see(f"{in_app} removed")
            await user.see_no("by-key")
            await user.press("R")
            await user.see("second copy")
        assert [job["name"] for job in box.json("jobs")] == ["busy"]
        assert files_under(box.folder / "work") == before
    finally:
        (box.folder / "work/go").touch()


async def test_a_run_goes_whole_in_the_app_and_the_command_says_what_stays(box):
    first = submit(box, "false", "--job-name=flaky")
    box.run("wait", first, code=1)
    for _ in range(2):
        box.run("wait", last := box.run("rerun", first, "--yes").stdout.strip(), code=1)
    assert f"its run still has {first}" in box.run("rm", last, "--yes").stdout
    async with box.app() as user:
        await user.see_row("flaky")
        await user.press("x")
        await user.see("Remove 2 jobs")
        await user.press("y")
        await user.see("2 removed", "No jobs")


async def test_an_open_app_drops_what_a_command_removed(box):
    gone = [submit(box, "true", "--job-name=gone", *options) for options in ([], ["--array=0-2"])]
    box.run("wait", *gone, submit(box, "true", "--job-name=stays"))
    async with box.app() as user:
        await user.see("5 done")
        box.run("rm", *gone, "--yes")
        await user.press("r")
        await user.see("1 done", "stays")
        await user.see_no("gone")


def test_a_job_is_not_forgotten_before_its_results_are_pulled(box):
    text = f'command = "date >{{out}}/r"\nworkdir = "{box.folder}"\n[results]\npull = ["{{out}}"]'
    ref = box.run("submit", box.file("job.toml", text)).stdout.strip()
    box.run("wait", ref)
    assert "still has results to pull" in box.run("rm", ref, "--yes", code=1).stdout
    assert box.run("status", ref).stdout == "COMPLETED\n"


def test_a_submit_that_slurm_refuses_leaves_no_code(sandbox, tmp_path):
    laptop = Laptop(tmp_path).configure(alpha={"host": "alpha", "ssh_config": str(sandbox.ssh_config)})
    (code := tmp_path / "code").mkdir()
    (code / "work.sh").write_text("#!/bin/sh\n#SBATCH --output=logs/%j.out\ntrue\n")
    runs = sandbox.user.home / "slurmtui-runs"
    before = set(runs.glob("*"))
    said = laptop.run("submit", code / "work.sh", "--code", code, "--", "--partition=absent", code=1).stderr
    assert "partition" in said
    assert set(runs.iterdir()) == before
