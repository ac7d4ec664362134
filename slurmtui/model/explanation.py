"""Why a job waits or failed, and how the cause of a failure is found at the end of its log."""

import re
from collections.abc import Iterable, Sequence

from msgspec import Struct

from slurmtui.base.text import counted
from slurmtui.base.units import format_time
from slurmtui.model.change import Change
from slurmtui.model.job import Job
from slurmtui.model.job_id import group_id, index_list, parent_id_of, task_ranges
from slurmtui.model.job_report import iso_time

OUT_OF_MEMORY = "ran out of memory"

_MAX_CAUSE_LENGTH, _MAX_LIST_LENGTH = 200, 40
# The job survived any error further up.
_LAST_LINES = 120
_ENDING_LINES = 5
_RANK = r"^(?:\[rank\d+\]:|\[?\s*\d+\]?:) ?"
_TRACEBACK = "Traceback (most recent call last):"
# What a launcher raises once its worker has raised the real one.
_LAUNCHER_ERRORS = ("ChildFailedError", "ProcessRaisedException", "ProcessExitedException")
_KILLED_FOR_MEMORY = r"(?i)oom.kill|exceeded (job )?memory limit"
_NO_GPU_MEMORY = r"(?i)(CUDA|HIP)( error:)? out of memory|CUDA_ERROR_OUT_OF_MEMORY"
_NOT_FOUND = r"(?:^|: )([^\s:]+): (?:command not found|not found|Command not found\.)$|not found: (\S+)$"
_ERROR_LINE = (
    r"No space left on device|Disk quota exceeded|Segmentation fault|No such file or directory"
    r"|Permission denied"
    r"|\b(ERROR|FATAL)\b|\b([Ee]rror|[Ff]atal|panic): +[^-0-9 ]|^Error in |^\w+(Error|Exception): "
)
# From 25.05 the step daemon's lines begin with a time in place of its name.
_SLURM_LINE = r"srun: |slurmstepd|\[\d{4}-\d\d-\d\dT[\d:.+-]+Z?\] error: "
_SHELL_PREFIX = r"^\S*(?:slurm_script|/script): (?:line )?\d+: "


class Cause(Struct, frozen=True):
    """A cause of failure that some of a job array's tasks share."""

    text: str
    tasks: tuple[int, ...]
    """The tasks' numbers."""
    ids: tuple[str, ...] = ()
    """The tasks' ids, only if the indexes in them are not the tasks' numbers."""

    def __str__(self) -> str:
        ids = f" (as {_cut(' '.join(self.ids))})" if self.ids else ""
        return f"{counted(len(self.tasks), 'task')}: {self.text} [{_cut(index_list(self.tasks))}]{ids}"


def cause_in(lines: Sequence[str]) -> str | None:
    """Returns why the job failed, in one line, from the end of its log. None if the log names no cause."""
    lines = [line for raw in lines[-_LAST_LINES:] if (line := re.sub(_RANK, "", raw).rstrip())]
    if any(re.search(_KILLED_FOR_MEMORY, line) for line in lines):
        return OUT_OF_MEMORY
    if any(re.search(_NO_GPU_MEMORY, line) for line in lines):
        return "CUDA out of memory"
    # The scheduler's own last lines only say that the job has ended.
    lines = [line for line in lines if not re.match(_SLURM_LINE, line)]
    ending = lines[-_ENDING_LINES:]
    if found := re.search(_NOT_FOUND, ending[-1]) if ending else None:
        return f"command not found: {found[1] or found[2]}"[:_MAX_CAUSE_LENGTH]
    last_error = next((line for line in reversed(ending) if re.search(_ERROR_LINE, line)), None)
    cause = _exception(lines) or last_error
    return cause and re.sub(_SHELL_PREFIX, "", cause.strip())[:_MAX_CAUSE_LENGTH]


def _exception(lines: Sequence[str]) -> str | None:
    """Returns the exception that ended the last traceback."""
    found, inside = [], False
    for line in lines:
        if line.endswith(_TRACEBACK) or line.startswith('  File "'):
            inside = True
        elif inside and re.match(r"[A-Za-z_][\w.]*(:|$)", line):
            found.append(line)
            inside = False
    own = [line for line in found if not any(echo in line for echo in _LAUNCHER_ERRORS)]
    return (own or found)[-1] if found else None


def group_causes(found: Iterable[tuple[Job, str]]) -> list[Cause]:
    """Groups tasks by cause, the commonest first. Messages that differ only in numbers are one cause."""
    groups: dict[str, list[tuple[Job, str]]] = {}
    for job, message in found:
        shape = message if message.startswith(("exited with", "killed by")) else re.sub(r"\d+", "N", message)
        if any(task_ranges(job.id)):
            groups.setdefault(shape, []).append((job, message))
    causes = [
        _cause(members[0][1] if len({message for _, message in members}) == 1 else shape, members)
        for shape, members in groups.items()
    ]
    return sorted(causes, key=lambda cause: (-len(cause.tasks), cause.tasks))


def _cause(message: str, members: Sequence[tuple[Job, str]]) -> Cause:
    tasks = sorted(
        (job.number_of(index), parent_id_of(job.id), index)
        for job, _ in members
        for span in task_ranges(job.id)
        for index in span
    )
    arrays: dict[str, list[int]] = {}
    if any(number != index for number, _, index in tasks):
        for _, array, index in tasks:
            arrays.setdefault(array, []).append(index)
    ids = tuple(group_id(array, sorted(indexes)) for array, indexes in arrays.items())
    return Cause(message, tuple(number for number, _, _ in tasks), ids)


def _cut(text: str) -> str:
    return f"{text[:_MAX_LIST_LENGTH]}…" if len(text) > _MAX_LIST_LENGTH else text


class Explanation(Struct, frozen=True, kw_only=True):
    """Why a job waits or failed, with the evidence."""

    headline: str | None = None
    facts: tuple[str, ...] = ()
    estimated_start: int | None = None
    place: tuple[int, int] | None = None
    """Its position in its partition's queue, and the length of that queue."""
    causes: tuple[Cause, ...] = ()
    events: tuple[str, ...] = ()
    fix: Change | None = None
    """What would let a job start that otherwise never will."""

    @property
    def lines(self) -> list[str]:
        """The lines to show: all but the headline and the events."""
        lines = [*map(str, self.causes), *self.facts]
        if self.place:
            position, length = self.place
            lines.append(f"Position {position:,} of {length:,} pending jobs visible in its partition")
        if self.estimated_start:
            lines.append(f"The scheduler expects it to start by {format_time(self.estimated_start)[:-3]}")
        return lines

    def as_json(self) -> dict[str, object]:
        return {
            "explanation": self.headline,
            "facts": list(self.facts),
            "events": list(self.events),
            "estimated_start": iso_time(self.estimated_start),
            "queue_position": self.place[0] if self.place else None,
            "causes": [{"cause": cause.text, "tasks": list(cause.tasks)} for cause in self.causes],
        }
