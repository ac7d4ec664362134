"""Why a job waits, or why it failed, with the facts."""

import re
from collections.abc import Iterable, Sequence

from msgspec import Struct

from slurmtui.base.text import counted
from slurmtui.base.units import format_time
from slurmtui.model.change import Change
from slurmtui.model.job import Job
from slurmtui.model.job_id import group_id, index_list, parent_id_of, task_ranges
from slurmtui.model.job_report import iso_time

# Why a job failed, in one line, from the end of its log.

OUT_OF_MEMORY = "ran out of memory"

_LONGEST, _LONGEST_LIST = 200, 40
# An error further up was survived.
_LAST_LINES = 120
_LAST_WORDS = 5
_RANK = r"^(?:\[rank\d+\]:|\[?\s*\d+\]?:) ?"
_TRACEBACK = "Traceback (most recent call last):"
# What a launcher raises once its worker has raised the real one.
_ECHOES = ("ChildFailedError", "ProcessRaisedException", "ProcessExitedException")
_KILLED_FOR_MEMORY = r"(?i)oom.kill|exceeded (job )?memory limit"
_NO_GPU_MEMORY = r"(?i)(CUDA|HIP)( error:)? out of memory|CUDA_ERROR_OUT_OF_MEMORY"
_NOT_FOUND = r"(?:^|: )([^\s:]+): (?:command not found|not found|Command not found\.)$|not found: (\S+)$"
_TROUBLE = (
    r"No space left on device|Disk quota exceeded|Segmentation fault|No such file or directory"
    r"|Permission denied"
    r"|\b(ERROR|FATAL)\b|\b([Ee]rror|[Ff]atal|panic): +[^-0-9 ]|^Error in |^\w+(Error|Exception): "
)
# From 25.05 the step daemon's lines begin with a time in place of its name.
_SLURMS_OWN = r"srun: |slurmstepd|\[\d{4}-\d\d-\d\dT[\d:.+-]+Z?\] error: "
_SHELL_PREFIX = r"^\S*(?:slurm_script|/script): (?:line )?\d+: "


class Cause(Struct, frozen=True):
    """One that some of an array's tasks share."""

    words: str
    tasks: tuple[int, ...]
    """Their numbers."""
    ids: tuple[str, ...] = ()
    """Only if the indexes in those are not the tasks' numbers."""

    def __str__(self) -> str:
        ids = f" (as {_cut(' '.join(self.ids))})" if self.ids else ""
        return f"{counted(len(self.tasks), 'task')}: {self.words} [{_cut(index_list(self.tasks))}]{ids}"


def cause_in(lines: Sequence[str]) -> str | None:
    """None if the log names none."""
    lines = [line for each in lines[-_LAST_LINES:] if (line := re.sub(_RANK, "", each).rstrip())]
    if any(re.search(_KILLED_FOR_MEMORY, line) for line in lines):
        return OUT_OF_MEMORY
    if any(re.search(_NO_GPU_MEMORY, line) for line in lines):
        return "CUDA out of memory"
    # The scheduler's own last words only say that the job has ended.
    lines = [line for line in lines if not re.match(_SLURMS_OWN, line)]
    ending = lines[-_LAST_WORDS:]
    if found := re.search(_NOT_FOUND, ending[-1]) if ending else None:
        return f"command not found: {found[1] or found[2]}"[:_LONGEST]
    last_stderr = next((line for line in reversed(ending) if re.search(_TROUBLE, line)), None)
    words = _exception(lines) or last_stderr
    return words and re.sub(_SHELL_PREFIX, "", words.strip())[:_LONGEST]


def _exception(lines: Sequence[str]) -> str | None:
    """The one that ended the last traceback."""
    found, inside = [], False
    for line in lines:
        if line.endswith(_TRACEBACK) or line.startswith('  File "'):
            inside = True
        elif inside and re.match(r"[A-Za-z_][\w.]*(:|$)", line):
            found.append(line)
            inside = False
    own = [line for line in found if not any(echo in line for echo in _ECHOES)]
    return (own or found)[-1] if found else None


def group_causes(found: Iterable[tuple[Job, str]]) -> list[Cause]:
    """The commonest first. Words that differ only in their numbers are one cause."""
    groups: dict[str, list[tuple[Job, str]]] = {}
    for job, words in found:
        shape = words if words.startswith(("exited with", "killed by")) else re.sub(r"\d+", "N", words)
        if any(task_ranges(job.id)):
            groups.setdefault(shape, []).append((job, words))
    causes = [
        _cause(members[0][1] if len({words for _, words in members}) == 1 else shape, members)
        for shape, members in groups.items()
    ]
    return sorted(causes, key=lambda cause: (-len(cause.tasks), cause.tasks))


def _cause(words: str, members: Sequence[tuple[Job, str]]) -> Cause:
    tasks = sorted(
        (job.number_of(index), parent_id_of(job.id), index)
        for job, _ in members
        for each in task_ranges(job.id)
        for index in each
    )
    arrays: dict[str, list[int]] = {}
    if any(number != index for number, _, index in tasks):
        for _, array, index in tasks:
            arrays.setdefault(array, []).append(index)
    ids = tuple(group_id(array, sorted(indexes)) for array, indexes in arrays.items())
    return Cause(words, tuple(number for number, _, _ in tasks), ids)


def _cut(text: str) -> str:
    return f"{text[:_LONGEST_LIST]}…" if len(text) > _LONGEST_LIST else text


class Explanation(Struct, frozen=True, kw_only=True):
    headline: str | None = None
    facts: tuple[str, ...] = ()
    estimated_start: int | None = None
    place: tuple[int, int] | None = None
    """In its partition's queue, and the length of that."""
    causes: tuple[Cause, ...] = ()
    events: tuple[str, ...] = ()
    fix: Change | None = None
    """What would let a job start that otherwise never will."""

    @property
    def lines(self) -> list[str]:
        """All but the headline and the events."""
        lines = [*map(str, self.causes), *self.facts]
        if self.place:
            place, length = self.place
            lines.append(f"Number {place:,} of the {length:,} that you can see waiting for its partition")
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
            "causes": [{"cause": cause.words, "tasks": list(cause.tasks)} for cause in self.causes],
        }
