"""The controller's view: every active job, and finished ones for a few minutes."""

from functools import partial

from msgspec.structs import replace

from slurmtui.model.job import ACTIVE_STATES, Job, State
from slurmtui.model.job_id import is_task_group
from slurmtui.remote.command import Command
from slurmtui.schedulers.scheduler import Listing
from slurmtui.schedulers.slurm import words
from slurmtui.schedulers.slurm.log_paths import default_log_path, log_path
from slurmtui.schedulers.slurm.records import Record, query, to_listing

# All in 20.11. JobArrayID is the id as people know it; JobID is the raw number.
FIELDS = (
    *("JobArrayID", "JobID", "Name", "UserName", "State", "Reason", "Partition", "NodeList", "NumNodes"),
    *("NumCPUs", "tres-alloc", "SubmitTime", "StartTime", "EndTime", "TimeUsed", "TimeLimit", "exit_code"),
    *("WorkDir", "StdOut", "StdErr", "BatchHost", "BatchFlag"),
)


def command(token: str, selection: str) -> Command:
    # Without --all, jobs in hidden partitions are left out. Width 0 stops the cut at 20 characters.
    layout = ",".join(f"{field}:0{token}" for field in FIELDS)
    return query("squeue", selection, "--all", "--states=all", "--noheader", f"--Format={layout}")


def parse(output: str, token: str, cluster: str) -> Listing:
    return to_listing(output, token, FIELDS, partial(_job, cluster), "squeue")


def _job(cluster: str, record: Record) -> Job:
    state = words.common_state(record["State"])
    active = state in ACTIVE_STATES
    nodes = words.word(record["NodeList"])
    # Until it starts, the start is an estimate; until it ends, the end is only its time limit.
    started = state is not State.PENDING and nodes is not None
    code, signal = (None, None) if active else words.exit_status(record["exit_code"])
    reason = words.word(record["Reason"])
    cpus = words.number(record["NumCPUs"])
    elapsed = words.duration(record["TimeUsed"])
    job = Job(
        cluster=cluster,
        id=record["JobArrayID"],
        raw_id=record["JobID"],
        name=record["Name"],
        user=record["UserName"],
        state=state,
        native_state=record["State"],
        reason=reason if active else None,
        note=words.note_for(record["State"], reason, signal),
        partition=words.word(record["Partition"]),
        node_list=nodes,
        node_count=words.number(record["NumNodes"].partition("-")[0]),
        cpus=cpus,
        gpus=words.gpu_count(record["tres-alloc"]),
        submit=words.number(record["SubmitTime"]),
        start=words.number(record["StartTime"]) if started else None,
        end=None if active else words.number(record["EndTime"]),
        elapsed=elapsed,
        cpu_time=None if elapsed is None or cpus is None else elapsed * cpus,
        time_limit=words.duration(record["TimeLimit"]),
        exit_code=code,
        signal=signal,
        workdir=words.word(record["WorkDir"]),
    )
    if record["BatchFlag"] == "0" or is_task_group(job.id):
        return job
    return replace(job, stdout=_path(job, record, "StdOut"), stderr=_path(job, record, "StdErr"))


def _path(job: Job, record: Record, field: str) -> str | None:
    pattern = words.word(record[field]) or words.word(record["StdOut"])
    # Before 24.05 squeue makes this name up when there was no -o, and it is wrong for an array task.
    if pattern is None or pattern == f"{job.workdir}/slurm-{job.raw_id}.out":
        return default_log_path(job)
    return log_path(pattern, job, words.word(record["BatchHost"]))
