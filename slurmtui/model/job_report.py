"""Formats a job for users and for scripts. The app and the CLI both show these."""

from collections import Counter
from collections.abc import Callable, Sequence
from operator import attrgetter

from msgspec.structs import replace

from slurmtui.base.text import counted
from slurmtui.base.units import format_duration, format_size, local_time
from slurmtui.model.job import FAILED_STATES, Job, State, combined_state, with_cause
from slurmtui.model.job_id import is_task_group
from slurmtui.model.run_key import run_name

# Linux's numbers, whatever this machine's are: the job ran on a cluster.
_SIGNAL_NAMES = {
    1: "HUP",
    2: "INT",
    4: "ILL",
    6: "ABRT",
    7: "BUS",
    8: "FPE",
    9: "KILL",
    11: "SEGV",
    15: "TERM",
}
_STATE_LABELS = {State.TIMEOUT: "timed out", State.OUT_OF_MEMORY: "out of memory"}


def explain(job: Job) -> str | None:
    """Returns why the job waits, or how it ended, by the scheduler alone. It quotes no log."""
    if job.note:
        return job.note
    match job.state:
        case State.PENDING | State.SUSPENDED:
            return job.reason
        case State.FAILED if job.signal:
            name = _SIGNAL_NAMES.get(job.signal)
            return f"killed by signal {job.signal}" + (f" (SIG{name})" if name else "")
        case State.FAILED if job.exit_code:
            return f"exited with code {job.exit_code}"
        case State.TIMEOUT:
            return "hit its time limit" + (f" of {format_duration(job.time_limit)}" if job.time_limit else "")
        case State.OUT_OF_MEMORY:
            return "ran out of memory" + (f" (limit {format_size(job.memory)})" if job.memory else "")
    return None


def is_explained_by_log(job: Job) -> bool:
    """Whether its log may say more than the scheduler does.

    What the scheduler says, such as that a node failed, outweighs what the program made of it.
    """
    is_explained = job.note and job.native_state != job.state
    return job.state is State.FAILED and job.start is not None and not is_explained


def cause_or_explanation(job: Job) -> str | None:
    """Returns the cause that is known from the job's log, or else what the scheduler says."""
    return job.details.cause if job.details.cause and is_explained_by_log(job) else explain(job)


def where_or_why(job: Job) -> str:
    text = cause_or_explanation(job) or (job.node_list if job.active else None) or ""
    # A record of several tasks has the count of just one.
    if not job.restarts or is_task_group(job.id):
        return text
    restarts = counted(job.restarts, "restart")
    return f"{text} ({restarts})" if text else restarts


def count_states(jobs: Sequence[Job]) -> Counter[State]:
    """Returns how many jobs and array tasks are in each state."""
    counts: Counter[State] = Counter(map(attrgetter("state"), jobs))
    for job in jobs:
        if is_task_group(job.id):
            counts[job.state] += job.task_count - 1
    return counts


def log_owner(records: Sequence[Job], *, failed_first: bool = True) -> Job:
    """Returns the task whose log stands for all: the oldest that runs, else a failed one, else the last."""

    def rank(task: Job) -> tuple[int, int, int, str]:
        if task.state is State.RUNNING:
            return (0, task.start or 0, len(task.id), task.id)
        has_run = task.start is not None and not is_task_group(task.id)
        group = 3 if not has_run else 1 if failed_first and task.state in FAILED_STATES else 2
        return (group, -(task.end or 0), len(task.id), task.id)

    return min(records, key=rank)


def format_state_counts(counts: Counter[State]) -> str:
    return ", ".join(
        f"{counts[state]:,} {_STATE_LABELS.get(state, state.lower())}" for state in State if counts[state]
    )


def summarise(job_id: str, records: Sequence[Job], counts: Counter[State] | None = None) -> Job:
    """Returns one record for an id: its own, or for an array what holds of all its tasks.

    `counts` are those of the tasks, where the records are summaries themselves.
    """
    first = records[0]
    if len(records) == 1 and first.id == job_id:
        return first

    def over(combine: Callable[[list[int]], int], field: str, among: Sequence[Job] = records) -> int | None:
        known = [value for value in map(attrgetter(field), among) if value is not None]
        return combine(known) if known else None

    if len(records) == 1:
        return replace(first, id=job_id, raw_id=None)
    state = combined_state(records)
    representative = next(job for job in records if job.state is state)
    active = any(job.active for job in records)
    # What is left of the time limit is a matter of the tasks that still run.
    timed = [job for job in records if job.state is state] if state is State.RUNNING else records
    shared = {
        field: None
        for field in ("node_list", "stdout", "stderr", "parameters")
        if len(set(map(attrgetter(field), records))) > 1
    }
    return replace(
        with_cause(representative, None),
        id=job_id,
        raw_id=None,
        restarts=None,
        note=", ".join(
            f"{count} {state.lower()}" if count else "maybe more tasks"
            for state, count in (counts or count_states(records)).items()
        ),
        submit=over(min, "submit"),
        start=over(min, "start"),
        end=None if active else over(max, "end"),
        elapsed=over(max, "elapsed", timed),
        cpu_time=over(sum, "cpu_time"),
        consumed_energy=over(sum, "consumed_energy"),
        **shared,
    )


def iso_time(epoch: float | None) -> str | None:
    return None if epoch is None else local_time(epoch).isoformat(timespec="seconds")


def as_json(job: Job) -> dict[str, object]:
    """Returns the public fields. Users' scripts read them: add, but never rename or remove."""
    return {
        "cluster": job.cluster,
        "id": job.id,
        "name": job.name,
        "user": job.user,
        "state": job.state.value,
        "native_state": job.native_state,
        "reason": job.reason,
        "explanation": explain(job),
        "partition": job.partition,
        "node_list": job.node_list,
        "node_count": job.node_count,
        "cpus": job.cpus,
        "gpus": job.gpus,
        "submit": iso_time(job.submit),
        "start": iso_time(job.start),
        "end": iso_time(job.end),
        "elapsed": job.elapsed,
        "cpu_time": job.cpu_time,
        "time_limit": job.time_limit,
        "exit_code": job.exit_code,
        "signal": job.signal,
        "restarts": job.restarts,
        "consumed_energy": job.consumed_energy,
        "workdir": job.workdir,
        "stdout": job.stdout,
        "stderr": job.stderr,
        "run": run_name(job),
        "task": job.task,
        "parameters": dict(job.parameters) if job.parameters else None,
    }
