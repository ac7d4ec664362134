"""Sites that wrap Slurm's commands, or whose slurm.conf has aged."""

from datetime import datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest

from slurmtui.remote.command import Result
from slurmtui.schedulers.slurm.parsing import read_time
from slurmtui.schedulers.slurm.records import has_failed, without_config_warnings
from tests.integration.slurm.rig import by_id, connected, wrapped
from tests.sandbox import wait_until

SCRIPT = "#!/bin/sh\n#SBATCH --hold\ntrue\n"


def all_wrapped(sandbox, text, *tools):
    return "; ".join(wrapped(sandbox, tool, text) for tool in tools)


@pytest.mark.parametrize(
    "wrapper",
    [
        '$real "$@"; echo 5000',
        'echo "Job $($real "$@") is queued. Hours left:"; echo 5000',
    ],
)
def test_a_wrappers_own_number_is_not_the_job(sandbox, laptop, wrapper):
    laptop.configure(site={"host": "alpha", "setup": wrapped(sandbox, "sbatch", wrapper)})
    ref = laptop.run("submit", laptop.file("counted.sh", SCRIPT)).stdout.strip()
    assert ref == "site:" + sandbox.run("alpha", "squeue", "-h", "-n", "counted.sh", "-o", "%i").strip()


def test_a_wrappers_number_does_not_hide_a_refusal(sandbox, laptop):
    laptop.configure(site={"host": "alpha", "setup": wrapped(sandbox, "sbatch", '$real "$@"; echo 5000')})
    said = laptop.run("submit", laptop.file("a.sh", SCRIPT), "--", "--constraint=absent", code=1)
    assert "refused the job" in said.stderr and "feature" in said.stderr


@pytest.mark.parametrize(
    "wrapper",
    [
        "unset SLURM_TIME_FORMAT",
        "unset SLURM_TIME_FORMAT TZ",
        "unset SLURM_TIME_FORMAT; export TZ=Australia/Adelaide",
    ],
)
async def test_times_are_right_without_our_format(sandbox, tmp_path, wrapper):
    # Half a year on, Adelaide's clocks have mostly changed.
    later = sandbox.sbatch("alpha", "true", "--begin=now+182days")
    ended = sandbox.sbatch("alpha", "true", "-J", "2026-07-01T12:00:00")
    sandbox.wait_accounted("alpha", ended, "COMPLETED")
    wait_until(lambda: "/" in sandbox.run("alpha", "sacct", "-XPnj", ended, "-o", "workdir"))
    setup = all_wrapped(sandbox, f'{wrapper}; exec $real "$@"', "squeue", "sacct")

    async def times(**settings):
        async with connected(sandbox, tmp_path, **settings) as site:
            queued = by_id(await site.slurm.list_jobs())
            jobs = [queued[later], by_id(await site.slurm.look_up_history([ended]))[ended]]
            start = (await site.slurm.why_waiting(queued[later])).estimated_start
            return start, [(job.name, job.submit, job.start, job.end) for job in jobs]

    plain = await times()
    assert plain[0] and all(plain[1][1])
    assert await times(setup=f"export TZ=Australia/Adelaide; {setup}") == plain


async def test_a_drained_nodes_time_is_right_without_our_format(sandbox, tmp_path):
    async def nodes(**settings):
        async with connected(sandbox, tmp_path, **settings) as site:
            return await site.slurm.list_nodes()

    admin = sandbox.clusters["alpha"].admin
    admin("scontrol", "update", "NodeName=alpha-2", "State=DRAIN", "Reason=fan")
    try:
        setup = wrapped(sandbox, "sinfo", 'unset SLURM_TIME_FORMAT; TZ=Asia/Tokyo $real "$@"')
        assert (await nodes(setup=f"export TZ=Asia/Tokyo; {setup}")).outages == (await nodes()).outages
    finally:
        admin("scontrol", "update", "NodeName=alpha-2", "State=RESUME")


def test_each_time_has_the_offset_of_its_own_day():
    for text, offset in (("2026-01-15T12:00:00", "+01:00"), ("2026-07-15T12:00:00", "+02:00")):
        assert read_time(text, ZoneInfo("Europe/Berlin")) == datetime.fromisoformat(text + offset).timestamp()


@pytest.mark.parametrize("wrapper", ["SLURM_TIME_FORMAT=relative", "SLURM_TIME_FORMAT= TZ=Pacific/Marquesas"])
def test_doctor_fails_where_times_cannot_be_read(sandbox, laptop, wrapper):
    sandbox.sbatch("alpha", "true", "--hold")
    laptop.configure(site={"host": "alpha", "setup": wrapped(sandbox, "squeue", f'{wrapper} $real "$@"')})
    assert "✗ scheduler  The times of jobs on site cannot be read" in laptop.run("doctor", code=3).stdout


def test_a_warning_about_slurm_conf_is_no_failure(sandbox, laptop):
    conf = Path(sandbox.environment("alpha")["SLURM_CONF"]).read_text()
    aged = sandbox.user.write(sandbox.folder("etc") / "slurm.conf", f"{conf}\nControlMachine=old\n")
    assert "error:" in sandbox.run("alpha", "sh", "-c", f"SLURM_CONF={aged} sacct -nj 999999 2>&1")
    laptop.configure(site={"host": "alpha", "setup": f"export SLURM_CONF={aged}"})
    assert "has no job" in laptop.run("status", "999999", code=5).stderr
    said = laptop.run("submit", laptop.file("a.sh", SCRIPT))
    assert "error" not in said.stderr
    assert "error" not in laptop.run("cancel", said.stdout.strip(), "--yes").stderr


@pytest.mark.parametrize(
    ("said", "is_failure"),
    [
        ('The option "CacheGroups" is defunct, please remove it from slurm.conf.', False),
        ("Ignoring obsolete FastSchedule=1 option. Please remove from your configuration.", False),
        ("KeepAliveTime parameter has moved to CommunicationParameters. Please update your config.", False),
        (
            'The option "X" is defunct\nsacct: error: Problem talking to the database: Connection refused',
            True,
        ),
        ("Parse error in file slurm.conf line 3\nsacct: fatal: Unable to process configuration file", True),
    ],
)
def test_a_real_error_with_exit_0_still_counts(said, is_failure):
    assert (
        has_failed(without_config_warnings(Result(0, b"", f"sacct: error: {said}\n".encode()))) is is_failure
    )
