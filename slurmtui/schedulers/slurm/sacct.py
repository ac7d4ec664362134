"""Accounting's view: finished jobs for good, but late, and never jobs that are held."""

from collections.abc import Sequence
from functools import partial

from slurmtui.model.job import ACTIVE_STATES, Job
from slurmtui.remote.command import Command
from slurmtui.schedulers.scheduler import Listing
from slurmtui.schedulers.slurm import words
from slurmtui.schedulers.slurm.records import Record, query, to_listing

# All in 20.11: one field that a version lacks fails the whole command.
FIELDS = (
    *("JobID", "JobIDRaw", "JobName", "User", "State", "Partition", "NodeList", "NNodes", "NCPUS"),
    *("AllocTRES", "Submit", "Start", "End", "ElapsedRaw", "CPUTimeRAW", "TimelimitRaw", "ExitCode"),
    *("ConsumedEnergyRaw", "WorkDir"),
)


def command(token: str, *selection: str, fields: Sequence[str] = FIELDS) -> Command:
    layout = (
        "--noheader",
        "--parsable",
        "--noconvert",
        f"--delimiter={token}",
        f"--format={','.join(fields)}",
    )
    return query("sacct", *selection, "--allocations", *layout)


def window(user: str, seconds: int, until: int) -> tuple[str, ...]:
    """Relative, because an absolute time would be read in the cluster's own zone."""
    return (f"--user={user}", f"--starttime=now-{seconds}seconds", f"--endtime=now-{until}seconds")


def parse(output: str, token: str, cluster: str) -> Listing:
    listing = to_listing(output, token, FIELDS, partial(_job, cluster), "sacct")
    # When a quick job's end arrives before its start, accounting holds a blank record for some seconds.
    whole = [job for job in listing.jobs if job.workdir or job.name != "allocation"]
    return Listing(whole, listing.notes)


def _job(cluster: str, record: Record) -> Job:
    state = words.common_state(record["State"])
    code, signal = (None, None) if state in ACTIVE_STATES else words.exit_status(record["ExitCode"])
    nodes = words.word(record["NodeList"])
    minutes = words.number(record["TimelimitRaw"])
    return Job(
        cluster=cluster,
        id=record["JobID"],
        raw_id=record["JobIDRaw"],
        name=record["JobName"],
        user=record["User"] or None,
        state=state,
        native_state=record["State"],
        note=words.note_for(record["State"], None, signal),
        partition=words.word(record["Partition"]),
        node_list=nodes,
        node_count=words.number(record["NNodes"]),
        cpus=words.number(record["NCPUS"]),
        gpus=words.gpu_count(record["AllocTRES"]),
        submit=words.number(record["Submit"]),
        # Before 22.05 a job cancelled in the queue "starts" when it ends.
        start=words.number(record["Start"]) if nodes else None,
        end=words.number(record["End"]),
        elapsed=words.number(record["ElapsedRaw"]),
        cpu_time=words.number(record["CPUTimeRAW"]),
        time_limit=None if minutes is None else minutes * 60,
        exit_code=code,
        signal=signal,
        # Zero means that nothing was measured.
        consumed_energy=words.number(record["ConsumedEnergyRaw"]) or None,
        workdir=words.word(record["WorkDir"]),
    )
