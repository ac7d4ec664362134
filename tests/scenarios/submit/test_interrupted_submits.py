"""A submit that is refused, interrupted or killed half way is finished or reported, and loses nothing."""

import signal

import pytest

from slurmtui import ActionFailed, Client, State
from tests.integration.slurm.rig import wrapped
from tests.sandbox import wait_until
from tests.support.runs import job_file, results, watch

TWELVE = "[sweep.parameters]\nn = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]"
HOLD_THE_ANSWER = 'touch "$at/taken"; until [ -e "$at/go" ]; do sleep 0.1; done'


@pytest.fixture
def site(sandbox, laptop):
    """Call it with what the nth sbatch does instead. An array has at most four tasks."""
    folder = sandbox.folder("sbatch")

    def configure(nth, text):
        count = f'at={folder}; echo >>"$at/calls"; [ "$(wc -l <"$at/calls")" = {nth} ] || exec $real "$@"'
        small = '[ "$2" = config ] || exec $real "$@"; $real "$@" | sed "/^MaxArraySize/s/=.*/= 4/"'
        setup = f"{wrapped(sandbox, 'sbatch', f'{count}; {text}')}; {wrapped(sandbox, 'scontrol', small)}"
        laptop.configure(alpha={"host": "alpha", "setup": setup})
        return folder

    return configure


def interrupt(laptop, folder, how, *arguments):
    """Stops a submit while sbatch holds back its answer. Returns the ids that it had printed."""
    (temporary := laptop.folder / "tmp").mkdir()
    with laptop.start("submit", *arguments, env={"TMPDIR": str(temporary)}) as process:
        wait_until((folder / "taken").exists)
        process.send_signal(how)
        printed = process.communicate(timeout=30)[0].decode().split()
    (folder / "go").touch()
    return printed


@pytest.mark.long
def test_a_sweep_whose_second_array_is_refused_is_not_announced_as_completed(sandbox, laptop, site):
    site(2, "echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1")
    with watch(laptop) as watching:
        watching.expect("alpha: watching")
        refused = laptop.run("submit", job_file(laptop, "echo {n} > {out}/x", TWELVE), code=1)
        watching.expect("ended: 8 of 12 tasks were never submitted: 4 completed, 8 never submitted")
        watching.expect("as not all of it was submitted")
        assert ") completed" not in watching.said
    assert results(laptop, "x") == [*"0123"]
    ref = refused.stdout.strip()
    assert "The rest: 8 tasks never submitted" in laptop.run("status", ref).stderr
    listed = laptop.json("jobs", "--filter", f"id:{ref.removeprefix('alpha:')} state:cancelled")
    assert [job["explanation"] for job in listed] == ["never submitted"] * 2


@pytest.mark.long
def test_the_rest_of_a_rerun_that_was_refused_half_way_goes_with_the_next(sandbox, laptop, site):
    site(5, "echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1")
    job = job_file(laptop, "echo {n} > {out}/x; [ -e tried-{n} ] || ! touch tried-{n}", TWELVE)
    first = laptop.run("submit", job, "--follow", code=1).stdout.split()[0]
    refused = laptop.run("rerun", first, "--failed", "--yes", code=1)
    assert "To submit the rest, rerun the failed tasks again" in refused.stderr
    laptop.run("wait", refused.stdout.strip())
    assert "Rerun of 8 failed tasks" in laptop.run("rerun", first, "--failed", "--yes", "--follow").stderr
    assert laptop.json("info", first)["run_state"] == "COMPLETED"


def test_the_api_gives_a_handle_on_the_arrays_that_were_submitted(sandbox, laptop, site):
    site(2, "echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1")
    with Client(config=laptop.config) as client:
        with pytest.raises(ActionFailed) as raised:
            client.submit(job_file(laptop, "echo {n} > {out}/x", TWELVE))
        job = raised.value.job
        assert (len(job.refs), job.wait(timeout=60).state) == (1, State.CANCELLED)
        job.pull(timeout=60)
    assert results(laptop, "x") == [*"0123"]


@pytest.mark.long
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=["Ctrl-C", "kill"])
def test_the_next_command_names_the_array_that_was_on_its_way_and_its_results_are_pulled(
    sandbox, laptop, site, how
):
    folder = site(2, f'$real "$@"; {HOLD_THE_ANSWER}')
    (first,) = interrupt(laptop, folder, how, job_file(laptop, "echo {n} > {out}/x", TWELVE))
    said = laptop.run("status", first).stderr
    second = said.partition(f"was interrupted. It created {first}, ")[2].split(",")[0]
    assert f"{second}, 4 tasks never submitted." in said
    assert "interrupted" not in laptop.run("wait", first, second).stderr
    with watch(laptop) as watching:
        watching.expect("as not all of it was submitted")
    assert results(laptop, "x") == [*"01234567"]
    assert len((folder / "calls").read_text()) == 2


def test_a_job_held_for_its_log_folder_is_released_by_the_next_command(sandbox, laptop, site):
    folder = site(1, f'$real "$@"; {HOLD_THE_ANSWER}')
    script = laptop.file("job.sh", "#!/bin/sh\necho ran\n")
    interrupt(laptop, folder, signal.SIGINT, script, "--workdir", folder, "--", "-o", "logs/%j/out")
    ref = laptop.run("jobs").stderr.partition("It created ")[2].partition(".")[0]
    assert laptop.run("logs", "--follow", ref).stdout == "ran\n"


def test_a_kill_during_the_upload_leaves_no_copy_and_makes_no_job(sandbox, laptop):
    folder = sandbox.folder("tools")
    slow = wrapped(
        sandbox, "tar", f'at={folder}; [ -e "$at/go" ] || {{ {HOLD_THE_ANSWER}; }}; exec $real "$@"'
    )
    laptop.configure(alpha={"host": "alpha", "setup": slow})
    interrupt(laptop, folder, signal.SIGKILL, job_file(laptop, "true {out}", files={"train.py": "pass"}))
    assert len(list((laptop.folder / "tmp").rglob("train.py"))) == 1
    assert "was interrupted. No job was created on alpha." in laptop.run("jobs").stderr
    assert (list((laptop.folder / "tmp").iterdir()), sandbox.run("alpha", "squeue", "-h")) == ([], "")
