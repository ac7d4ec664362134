"""What the Info tab and `slurmtui info` say of a job: a headline, then its fields in sections."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from slurmtui.base.units import format_duration, format_size, format_time
from slurmtui.model.job import FAILED_STATES, Job, State
from slurmtui.model.launch import GitState, Launch
from slurmtui.model.sweep import format_parameters

_Field = tuple[str, object]
"""A label and its value. One whose value is None, empty or 0 is left out."""


class Section(NamedTuple):
    """A group of a job's fields."""

    title: str
    rows: list[tuple[str, str]]
    """Labels and values. A row with no label is a line of a list."""


def headline(job: Job, why: str | None, tasks: Sequence[Job] = ()) -> str:
    """Returns what happened and why, in one line. `tasks` are the records that `job` sums up."""
    if len(tasks) > 1:
        return f"{'Tasks' if tasks[0].array_id else 'Jobs'}: {why}"
    what = "Failed" if job.state in FAILED_STATES else job.state.capitalize()
    if why and job.state is State.CANCELLED and why.startswith("cancelled by "):
        what, why = why[0].upper() + why[1:], None
    return what + _how_long(job) + (f": {why}" if why else "")


def _how_long(job: Job) -> str:
    if not _has_run(job) or job.elapsed is None or job.state is State.UNKNOWN:
        return ""
    if job.state is not State.RUNNING:
        return f" after {format_duration(job.elapsed)}" + (" in its last attempt" if job.was_requeued else "")
    left = (job.time_limit or 0) - job.elapsed
    until_limit = f", with {format_duration(left)} of its time limit left" if left > 0 else ""
    return f" for {format_duration(job.elapsed)}{until_limit}"


def sections(
    job: Job, home: str | None = None, events: Sequence[str] = (), launch: Launch | None = None
) -> list[Section]:
    """Returns the job's fields, without the empty ones. Paths in the folder `home` start with `~`."""
    launch = launch or Launch(command=job.command)
    fields: dict[str, list[_Field]] = {
        "Job": _identity(job),
        "Time": _times(job),
        "Resources": _with_requested(_resources(job), launch),
        "Launch": _launch(launch),
        "Files": [(label, path and shorten_home(path, home)) for label, path in _paths(job)],
        "Events": [("", event) for event in events],
    }
    return [
        Section(title, rows)
        for title, own in fields.items()
        if (rows := [(label, str(value)) for label, value in own if value])
    ]


def shorten_home(path: str, home: str | None) -> str:
    """Returns the path with `~` for the home folder."""
    home = (home or "").rstrip("/")
    return "~" + path[len(home) :] if home and f"{path}/".startswith(f"{home}/") else path


def _identity(job: Job) -> list[_Field]:
    native = job.native_state
    return [
        ("Name", job.name),
        ("ID", job.ref),
        ("Task", _formatted(str, job.task) if job.sweep else None),
        ("Parameters", format_parameters(job.parameters or ())),
        ("State", f"{job.state} ({native})" if native and native.upper() != job.state else job.state),
        ("Reason", job.active and job.reason),
        ("Exit code", _formatted(str, job.exit_code)),
        ("Signal", job.signal),
        ("Deleted", job.details.is_deleted and "from the cluster; this is the record on this machine"),
        ("Restarts", job.restarts),
        ("User", job.user),
    ]


def _times(job: Job) -> list[_Field]:
    return [
        ("Submitted", _formatted(format_time, job.submit)),
        ("Started", _formatted(format_time, job.start)),
        ("Ended", _formatted(format_time, job.end)),
        ("Elapsed", _formatted(format_duration, job.elapsed if _has_run(job) else job.elapsed or None)),
        ("Time limit", _formatted(format_duration, job.time_limit)),
    ]


def _resources(job: Job) -> list[_Field]:
    several = (job.node_count or 0) > 1
    count = f"{job.node_count}: " if several else ""
    memory = _formatted(format_size, job.memory or None)
    return [
        ("Partition", job.partition),
        ("Nodes", f"{count}{job.node_list}" if job.node_list else job.node_count),
        ("CPUs", job.cpus),
        ("GPUs", f"{job.gpus}: GPU {job.details.gpu_ids}" if job.details.gpu_ids else job.gpus),
        ("Memory", memory and memory + (" per node" if several else "")),
        ("Image", job.details.image),
        ("Node selector", job.details.node_selector),
        ("CPU time", _formatted(format_duration, job.cpu_time or None)),
        ("Energy", _formatted("{:,} J".format, job.consumed_energy or None)),
    ]


def requested_fields(launch: Launch) -> list[tuple[str, str]]:
    """Returns the labels and values of what a job asked for."""
    asked = launch.resources
    fields: list[_Field] = [
        ("Partition", asked.partition),
        ("Nodes", asked.nodes),
        ("CPUs", asked.cpus),
        ("GPUs", asked.gpus),
        ("GPU type", asked.gpu_type),
        ("Memory", _formatted(format_size, asked.memory or None)),
        ("Time limit", _formatted(format_duration, asked.time)),
        ("Account", asked.account),
        ("QOS", asked.qos),
        ("Array", asked.array),
        ("Options", launch.options),
    ]
    return [(label, str(value)) for label, value in fields if value]


def format_git(git: GitState) -> str:
    return f"{git.commit[:12]}, {'with uncommitted changes' if git.dirty else 'clean'}"


def _with_requested(fields: list[_Field], launch: Launch) -> list[_Field]:
    """Returns the fields, and then what was asked for that the job's record does not tell."""
    shown = {label for label, value in fields if value} | {"Time limit", "Array", "Options"}
    return fields + [field for field in requested_fields(launch) if field[0] not in shown]


def _launch(launch: Launch) -> list[_Field]:
    first, *more = (launch.command or "").strip().split("\n")
    return [
        ("Note", launch.note),
        ("Command", first + (" (it may have had more arguments)" if first and launch.is_partial else "")),
        *((" ", line) for line in more),
        ("Options", launch.options),
        ("Commit", launch.git and format_git(launch.git)),
    ]


def _paths(job: Job) -> list[tuple[str, str | None]]:
    if job.stdout == job.stderr:
        return [("Folder", job.workdir), ("Log", job.stdout)]
    return [("Folder", job.workdir), ("Stdout", job.stdout), ("Stderr", job.stderr)]


def _has_run(job: Job) -> bool:
    return job.start is not None and job.state is not State.PENDING


def _formatted(format_value: Callable[[int], str], value: int | None) -> str | None:
    return None if value is None else format_value(value)
