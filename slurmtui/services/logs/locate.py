"""Which file is a job's log, or in plain words why there is none to show."""

from msgspec import Struct

from slurmtui.errors import NotFound
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import is_task_group
from slurmtui.model.job_report import explain
from slurmtui.services.cluster import Cluster


class LogFile(Struct, frozen=True):
    path: str
    guess: str | None = None


async def locate(cluster: Cluster, job: Job, *, stderr: bool = False) -> LogFile:
    """Raises NotFound, with the reason, for a job that has no log."""
    # Whatever has the log's name now is left over from another job.
    if job.state is State.PENDING:
        why = explain(job)
        raise NotFound(f"{job.ref} has not started yet" + (f": {why}" if why else ""))
    if is_task_group(job.id) or (job.start is None and job.state is State.CANCELLED):
        raise NotFound(f"{job.ref} never started, so it has no log")
    files = await cluster.scheduler.locate_logs(job)
    if files is None:
        raise NotFound(f"{job.ref} has no log file", hint="An interactive job writes to its terminal.")
    path = files.stderr if stderr else files.stdout
    if path == "/dev/null":
        raise NotFound(f"The output of {job.ref} is sent to /dev/null")
    return LogFile(path, files.guess)


def missing(job: Job, log: LogFile) -> NotFound:
    if job.active:
        return NotFound(f"{job.ref} has no output yet", f"Waiting for {log.path}")
    guess = f" (a guess: {log.guess})" if log.guess else ""
    return NotFound(
        f"The log of {job.ref} was not found",
        f"Looked for {log.path}{guess}",
        "It may have been moved or removed. Look in the job's working directory.",
    )
