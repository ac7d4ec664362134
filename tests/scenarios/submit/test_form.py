"""The submit form, by key, against real Slurm."""

import re
import tomllib

import pytest

from tests.sandbox import wait_until


async def go_to(user, field):
    form = user.app.screen
    for _ in form._rows:
        if form.focused is form._rows[field].entry:
            return
        await user.press("down")
    raise AssertionError(f"{field} cannot be reached on:\n{user.screen}")


async def fill(user, field, text):
    await go_to(user, field)
    await user.press("end", "ctrl+u")
    await user.type(text)


async def choose(user, field, option):
    await go_to(user, field)
    choice = user.app.screen._rows[field].entry
    await user.until(lambda: option in choice.options, f"{option} to be offered")
    await user.press(*["right"] * ((choice.options.index(option) - choice.index) % len(choice.options)))
    assert choice.value == option


async def open_form(user):
    await user.see("● alpha", "● beta")
    await user.press("s")
    await user.see("Submit a job")


def beside(user, label):
    """The two lines under a field, on the form's side."""
    lines = [line[:41] for line in user.screen.split("\n")]
    row = next(index for index, line in enumerate(lines) if re.match(rf"│ {label} ", line))
    return " ".join(" ".join(lines[row + 1 : row + 3]).replace("│", " ").split())


@pytest.mark.long
async def test_a_command_with_what_the_cluster_offers(sandbox, laptop):
    folder = sandbox.folder("run")
    async with laptop.app((80, 24)) as user:
        await open_form(user)
        await choose(user, "cluster", "alpha")
        await choose(user, "kind", "command")
        await fill(user, "what", "sleep 300")
        await fill(user, "workdir", str(folder))
        for field, option in {
            "partition": "gpu",
            "account": "research",
            "qos": "normal",
            "gpu_type": "a100",
        }.items():
            await choose(user, f"resources.{field}", option)
        await fill(user, "resources.memory", "lots")
        await user.until(lambda: "'lots' is not an amount" in beside(user, "Memory"))
        await fill(user, "resources.memory", "2 GiB")
        await fill(user, "resources.time", "10h")
        await user.until(lambda: "Asks for 10:00:00, but gpu allows 4:00:00" in beside(user, "Time"))
        await user.press("enter")
        await user.see("It exceeds a limit")
        assert sandbox.run("alpha", "squeue", "-h") == ""
        await fill(user, "resources.time", "90m")
        await fill(user, "resources.cpus", "99")
        await user.until(lambda: "a node of gpu has 16" in beside(user, "CPUs"))
        await fill(user, "resources.cpus", "2")
        await user.see("#SBATCH --time=1:30:00", "#SBATCH --gres=gpu:a100:1", "#SBATCH --cpus-per-task=2")
        previewed = ["".join(text for text, _ in line) for line in user.app.screen._script._lines]
        await user.press("enter")
        await user.see("Submitted alpha:")
    job, asked = sandbox.run("alpha", "squeue", "-h", "-o", "%i %P %a %q %m %l %C").strip().split(" ", 1)
    assert asked == "gpu research normal 2G 1:30:00 2"
    sent = sandbox.run("alpha", "scontrol", "write", "batch_script", job, "-").splitlines()
    assert previewed[-len(sent) :] == sent


@pytest.mark.long
async def test_a_picked_script_waits_for_the_marked_jobs(sandbox, laptop):
    first = sandbox.sbatch("beta", "true", "--hold")
    folder = sandbox.folder("run")
    sandbox.user.write(folder / "second.sh", "#!/bin/sh\n#SBATCH --time=5\ntrue\n")
    async with laptop.app() as user:
        await user.go_to(f"beta:{first}")
        await user.press("space")
        await open_form(user)
        await choose(user, "kind", "remote script")
        await fill(user, "workdir", str(folder))
        await user.press("ctrl+o")
        await user.see("A script on beta", "second.sh")
        await user.press("enter")
        await choose(user, "after", "marked jobs to succeed")
        await fill(user, "resources.array", "1-3")
        await user.see(f"After {first}", "--array=1-3 second.sh", "#SBATCH --time=5")
        await user.press("enter")
        await user.see("Submitted beta:")
    assert f"5:00 afterok:{first}" in sandbox.run("beta", "squeue", "-h", "-n", "second.sh", "-o", "%l %E")


@pytest.mark.long
async def test_a_form_is_saved_and_loaded_again_with_what_it_has_no_field_for(sandbox, laptop, monkeypatch):
    monkeypatch.chdir(laptop.folder)
    text = 'command = """\necho {lr}\necho done"""\n[Resources]\n'
    text += "nodes = 1\nnative = [\"--comment='a b'\"]\n[sweep.parameters]\nlr = [1e-4, 0.10]\n"
    laptop.file("a.toml", text)
    async with laptop.app() as user:
        await open_form(user)
        await user.press("ctrl+o")
        await user.see("a.toml")
        while "▌   a.toml" not in user.screen:
            await user.press("j")
        await user.press("enter")
        await user.see("A sweep of 2 tasks", "echo {lr}⏎echo done")
        await fill(user, "resources.time", "2h")
        await user.press("ctrl+s")
        await user.see("Save as a job file")
        await user.press("enter")
        await user.see("Replace the file?")
        await user.press("n", "ctrl+s")
        await user.see("Save as a job file")
        await user.type("b")
        await user.press("enter")
        await user.see("Saved")
    assert (laptop.folder / "a.toml").read_text() == text
    assert tomllib.loads((laptop.folder / "b.toml").read_text())["resources"]["time"] == "2h"
    before, after = (
        laptop.run("submit", "-c", "alpha", name, "--dry-run").stdout for name in ("a.toml", "b.toml")
    )
    assert after.replace("#SBATCH --time=2:00:00\n", "") == before


@pytest.mark.long
async def test_clusters_are_ranked_by_when_it_would_start(sandbox, laptop):
    busy = sandbox.sbatch("alpha", "sleep 300", "--nodes=2", "--exclusive", "--time=3:00:00")
    sandbox.wait_for("alpha", busy, "RUNNING")
    job = laptop.file("job.toml", 'command = "sleep 300"\n[resources]\ntime = "5h"')
    assert re.fullmatch(
        r"beta +now\nalpha +in about [23]:\d\d:\d\d\n", laptop.run("submit", job, "--soonest").stdout
    )
    assert "gpu allows 4:00:00" in laptop.run("submit", job, "--soonest", "--", "-p", "gpu", code=1).stdout
    async with laptop.app() as user:
        await user.go_to(f"alpha:{busy}")
        await open_form(user)
        await user.type(str(job))
        await user.press("ctrl+t")
        await user.see("beta now alpha in about")
        assert sandbox.run("beta", "squeue", "-h") == ""
        await user.press("enter")
        await user.see("Submitted beta:")
    wait_until(lambda: sandbox.run("beta", "squeue", "-h"))


async def test_the_form_shows_whole_choices_and_only_fields_that_the_scheduler_has(sandbox, laptop):
    slurm_only = ("Partition", "Account", "QOS", "GPU type")
    async with laptop.configure("alpha", box={"scheduler": "process"}).app((80, 24)) as user:
        await user.see("● alpha", "● box")
        await user.press("s")
        await user.see("● local script", "○ remote script", "○ command", *slurm_only)
        await choose(user, "resources.partition", "gpu")
        await choose(user, "cluster", "box")
        await user.see_no("Account")
        # What would still be sent stays in sight.
        assert [label for label in slurm_only if label in user.text] == ["Partition"]
        await choose(user, "cluster", "alpha")
        await user.see(*slurm_only)


@pytest.mark.long
async def test_a_launch_is_offered_after_a_restart_with_each_clusters_resources(sandbox, laptop):
    file = laptop.file(
        "both.toml",
        'command = "true"\n[resources]\ntime = "9m"\n[clusters.beta.resources]\ntime = "7m"\n',
    )
    script = laptop.file("train.sh", "#!/bin/sh\nsleep 300\n")
    for _ in range(2):
        laptop.run("submit", "-c", "beta", script, "--args", "--lr 0.1", "--", "--hold")
    laptop.run("submit", "-c", "alpha", file)
    async with laptop.app((80, 24)) as user:
        await open_form(user)
        await user.press("ctrl+r")
        await user.see("Recent launches", "both.toml", "train.sh --lr 0.1 --hold")
        assert user.screen.count("--lr 0.1 --hold") == 1
        await user.press("enter")
        await user.see("#SBATCH --time=9:00")
        await choose(user, "cluster", "beta")
        await user.see("#SBATCH --time=7:00")
        await fill(user, "resources.time", "5m")
        await user.see("#SBATCH --time=5:00")
        await user.press("ctrl+r")
        await user.see("Recent launches")
        await user.press("down", "enter")
        await user.see("With --hold train.sh --lr 0.1")
        await fill(user, "arguments", "--lr 0.2")
        await user.press("enter")
        await user.see("Submitted beta:")
    async with laptop.app((80, 24)) as user:
        await open_form(user)
        await user.press("ctrl+r")
        await user.see("train.sh --lr 0.2 --hold")
