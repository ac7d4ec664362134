"""The whole loop in the app, by key, checked on the screen and on the cluster."""

import asyncio

import pytest

from tests.sandbox import slurm_release
from tests.support.driver import eventually
from tests.support.twins import FOLDER, NAME, files_under, script_for, start_twins


@pytest.fixture
def twins(sandbox):
    return start_twins(sandbox)


async def test_the_whole_loop_on_one_login_per_cluster(sandbox, laptop, twins):
    logins = {name: sandbox.servers[name].logins() for name in ("alpha", "beta")}
    beta = twins.folders["beta"]
    async with laptop.app() as user:
        await user.see("● alpha", "● beta")
        await user.see_row("alpha", twins.id, NAME, "Running")
        await user.see_row("beta", twins.id, NAME, "Running")

        await user.go_to(f"alpha:{twins.id}")
        await user.see("first line from alpha", f"slurm-{twins.id}.out · following")
        await user.go_to(f"beta:{twins.id}")
        await user.see("first line from beta")
        assert "from alpha" not in user.screen
        (beta / "go").touch()
        await user.see("second line from beta")

        await user.press("i")
        await user.see(
            *("Running for 0:", f"ID beta:{twins.id}", f"Name {NAME}", f"User {sandbox.user.name}"),
            *("Nodes beta-", "Partition batch", "Elapsed 0:", "Started 20", "Submitted 20"),
            f"Folder ~/{beta.relative_to(sandbox.user.home)}",
        )

        await user.press("f")
        await user.see("results/", f"slurm-{twins.id}.out", FOLDER)
        await user.press("d")
        await user.see("2 files downloaded")
        arrived = laptop.downloads / f"beta-{twins.id}"
        assert files_under(arrived / "results") == files_under(beta / "results")
        await user.press("enter")
        await user.see("model.bin")
        await user.press("l")
        await user.see("it's [b]é.txt")
        next(arrived.glob("results/*/it's*")).unlink()
        await user.press("d")
        await user.see("1 file downloaded")
        assert next(arrived.glob("results/*/it's*")).read_text() == "notes of beta\n"
        await user.press("h", "h")
        await user.see("results/")

        await user.press("escape", "c")
        await user.see(f'Cancel beta:{twins.id} "{NAME}" (running)?')
        await user.press("y")
        await user.see(f"beta:{twins.id} cancelled")
        await user.see_row("beta", twins.id, "Cancelled")
        await user.see_row("alpha", twins.id, "Running")
        assert f"beta {twins.id} " in " ".join(user.cursor_row.split())
    assert sandbox.state("beta", twins.id) == "CANCELLED"
    assert sandbox.state("alpha", twins.id) == "RUNNING"
    assert {name: sandbox.servers[name].logins() - before for name, before in logins.items()} == {
        "alpha": 1,
        "beta": 1,
    }


async def test_only_y_confirms_a_cancel(sandbox, laptop, twins):
    async with laptop.app((80, 24)) as user:
        await user.go_to(f"alpha:{twins.id}")
        for refusal in ("n", "escape"):
            await user.press("c")
            await user.see("Cancel job")
            await user.press("enter", "c", refusal)
            await user.see_no("Cancel job")
        (twins.folders["alpha"] / "go").touch()
        await user.see("second line from alpha")
    assert sandbox.state("alpha", twins.id) == "RUNNING"


@pytest.mark.long
@pytest.mark.parametrize("on_cluster", [False, True], ids=["local script", "script on the cluster"])
async def test_submit_lands_on_the_new_job(sandbox, laptop, on_cluster):
    folder = sandbox.folder(FOLDER)
    older = sandbox.sbatch("alpha", "sleep 300")
    async with laptop.app((80, 24)) as user:
        await user.go_to(f"alpha:{older}")
        await user.press("s", "up", "up", "right", "down")
        if on_cluster:
            await user.press("right", "down")
            await user.type(str(sandbox.user.write(folder / "job.sh", script_for("beta"))))
        else:
            await user.press("down")
            await user.type(str(laptop.file("job.sh", script_for("beta"))))
            await user.press("down", "down")
            await user.type(str(folder))
        await user.press("enter")
        await user.see("Submitted beta:")
        await user.see("first line from beta")
        job_id, name, workdir = sandbox.run("beta", "squeue", "-h", "-o", "%i\t%j\t%Z").strip().split("\t")
        assert (name, workdir) == (NAME, str(folder))
        assert user.cursor_row.split()[1:3] == ["beta", job_id]


@pytest.mark.long
async def test_a_refused_submit_keeps_what_was_typed(sandbox, laptop):
    laptop.file("job.sh", "#!/bin/sh\ntrue\n")
    async with laptop.app() as user:
        await user.see("● alpha", "● beta")
        await user.press("s")
        await user.type(str(laptop.folder / "job.sh"))
        await user.press("up", "up", "up")
        await user.type("--constraint=nowhere")
        await user.press("enter")
        await user.see("refused the job", "Invalid feature specification", "--constraint=nowhere", "job.sh")
    assert sandbox.run("alpha", "squeue", "-h") + sandbox.run("beta", "squeue", "-h") == ""


@pytest.mark.long
async def test_a_job_is_seen_to_end_and_keeps_its_log(sandbox, laptop, twins):
    async with laptop.app() as user:
        await user.go_to(f"alpha:{twins.id}")
        for signal in ("go", "stop"):
            (twins.folders["alpha"] / signal).touch()
        await asyncio.to_thread(sandbox.wait_for, "alpha", twins.id, "FAILED")
        await user.refresh_until_row("alpha", twins.id, "Failed", "exited with code 3")
        await user.see("last line from alpha")
        await user.press("i")
        await user.see("Failed after 0:", "Exit code 3", "State FAILED")


@pytest.mark.long
async def test_the_grid_has_held_jobs_and_those_that_the_queue_has_forgotten(sandbox, laptop):
    folder = sandbox.folder(FOLDER)
    old = sandbox.sbatch("beta", "#!/bin/sh\n#SBATCH -o old-%4j.log\necho long ago\n", "-J", NAME, cwd=folder)
    held = sandbox.sbatch("alpha", "true", "--hold")
    sandbox.wait_accounted("beta", old, "COMPLETED")
    sandbox.wait_forgotten("beta", old)
    async with laptop.app() as user:
        await user.see_row("alpha", held, "Held", "held by you")
        await user.go_to(f"alpha:{held}")
        await user.see("has not started yet")
        await user.go_to(f"beta:{old}")
        await user.see_row("beta", old, NAME, "Done")
        await user.see("long ago", f"old-{old:0>4}.log" + " · a guess" * (slurm_release() < (24, 5)))


@pytest.mark.long
async def test_the_folder_is_downloaded_after_asking_and_local_changes_are_kept(laptop, twins):
    arrived = laptop.downloads / f"alpha-{twins.id}" / FOLDER
    model = arrived / "results/model.bin"
    async with laptop.app() as user:
        await user.go_to(f"alpha:{twins.id}")
        await user.press("d")
        await user.see(f"Download the folder of alpha:{twins.id}")
        await user.press("y")
        await user.see("3 files downloaded")
        assert files_under(arrived) == files_under(twins.folders["alpha"])

        model.write_text("my own edit")
        await user.press("d", "y")
        await user.see("1 local file kept", "press 3 and R")
        await user.press("3", "R")
        await user.see("Replace 1 local file?")
        await user.press("n")
        await user.see_row("Incomplete")
        assert model.read_text() == "my own edit"
        await user.press("R")
        await user.see("Replace 1 local file?")
        await user.press("y")
        await eventually(lambda: model.read_text() == "weights of alpha\n")


async def test_a_refused_key_is_explained_and_the_other_cluster_works(sandbox, laptop, twins):
    laptop.configure("beta", gamma={"host": "badkey"})
    refusals = sandbox.servers["alpha"].log.read_text().count("authenticating user")
    async with laptop.app((80, 24)) as user:
        await user.see(
            "✗ gamma", sandbox.user.name, "127.0.0.1", sandbox.wrong_key.name, "SSH key may be wrong"
        )
        await user.go_to(f"beta:{twins.id}")
        await user.see("● beta", "first line from beta")
    assert sandbox.servers["alpha"].log.read_text().count("authenticating user") == refusals + 1


@pytest.mark.long
async def test_keys_can_be_rebound(laptop, twins):
    laptop.configure("alpha", keys={"cancel": "x", "help": "!"})
    async with laptop.app() as user:
        await user.go_to(f"alpha:{twins.id}")
        await user.see("x Cancel")
        await user.press("c", "exclamation_mark")
        await user.see("x cancel the job")
        await user.press("escape", "x")
        await user.see("Cancel job")
