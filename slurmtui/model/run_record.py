"""A run's record on a cluster, from which the user's other machines learn of it.

What is read there is remote text. Only the fields that are named here cross, so never a local path, a pull or
a clean-up.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from posixpath import basename

from msgspec import Struct
from msgspec.structs import replace

from slurmtui.model.job import Job
from slurmtui.model.job_id import INDEX_LIST, index_ranges, task_ranges
from slurmtui.model.job_identity import fits_closely
from slurmtui.model.run import Part, Run, SubmitState
from slurmtui.model.spec import MAX_ARRAY_TASKS, MAX_TASKS
from slurmtui.model.submission import Submission
from slurmtui.model.sweep import Sweep

RECORD_VERSION = 1
ANOTHER_CLUSTER = "another cluster"
"""Stands for the name and address of a part's cluster, until the record there has been read."""

_WORD = re.compile(r"[A-Za-z0-9][\w.-]{0,252}", re.ASCII)
_LATEST_TIME = 1 << 35
_RUN_FIELDS = ("tag", "name", "created_at", "sweep")
_PART_FIELDS = (
    *("tag", "run", "submit", "workdir", "command", "array", "share", "sent_between"),
    *("job_id", "uid", "cleaned_up"),
)


class RunRecord(Struct, frozen=True, kw_only=True):
    """What one machine knows of a run, as it tells one cluster."""

    version: int = RECORD_VERSION
    run: Run
    parts: tuple[Part, ...]
    """Oldest first. Those on this cluster have no cluster name, as each machine has its own."""
    submissions: tuple[Submission, ...] = ()
    note: str = ""
    noted_at: float = 0.0
    """When the note was written or removed, by the cluster's clock. The latest wins."""

    @property
    def parts_here(self) -> list[Part]:
        return [part for part in self.parts if not part.cluster and part.sent is SubmitState.ACCEPTED]


def shared_run(run: Run) -> Run:
    return Run(**{name: getattr(run, name) for name in _RUN_FIELDS})


def shared_part(part: Part, *, is_here: bool) -> Part:
    """Returns the part as other machines see it. Only its own can resolve it, so until then it is unsent."""
    where = "" if is_here else ANOTHER_CLUSTER
    return Part(
        **{name: getattr(part, name) for name in _PART_FIELDS},
        cluster=where,
        identity=where,
        place=where,
        sent=SubmitState.ACCEPTED if part.sent is SubmitState.ACCEPTED else SubmitState.NEVER,
        git=part.git and replace(part.git, path=part.git.path if part.git.runs_in_place else ""),
        is_from_record=True,
    )


def checked(record: RunRecord) -> RunRecord:
    """Returns the shared fields of a record that was read. Raises ValueError if they make no sense."""
    run, parts = record.run, record.parts
    if not (
        _WORD.fullmatch(run.tag)
        and all(0 <= moment < _LATEST_TIME for moment in (run.created_at, record.noted_at))
        and (run.sweep is None or _is_sound_sweep(run.sweep))
        and len({part.tag for part in parts}) == len(parts)
        and all(_is_sound_part(part, run) for part in parts)
        and all("/" not in submission.file_name for submission in record.submissions)
    ):
        raise ValueError("it is not a run")
    parts = tuple(shared_part(part, is_here=not part.cluster) for part in parts)
    return replace(record, run=shared_run(run), parts=parts)


def _is_sound_sweep(sweep: Sweep) -> bool:
    return (
        set(sweep.drawn_together) <= sweep.parameters.keys()
        and len(set(sweep.drawn_together)) == len(sweep.drawn_together)
        and all(sweep.parameters.values())
        and sweep.task_count <= MAX_TASKS
    )


def _is_sound_part(part: Part, run: Run) -> bool:
    words = (part.tag, part.submit, *([part.job_id] if part.sent is SubmitState.ACCEPTED else []))
    return (
        part.run == run.tag
        and all(map(_WORD.fullmatch, words))
        and part.workdir[:1] in ("", "/")
        and all(0 <= moment < _LATEST_TIME for moment in part.sent_between)
        and (part.array is None or _is_sound_array(part.array))
        and (
            (share := part.share) is None
            or (
                0 < share.count <= MAX_TASKS
                and all(0 <= n <= MAX_TASKS for n in (share.first, share.first_index, share.counted_from))
            )
        )
    )


def _is_sound_array(array: str) -> bool:
    if not re.fullmatch(INDEX_LIST, array) or re.search("[0-9]{11}", array):
        return False
    return sum(map(len, index_ranges(array))) <= MAX_ARRAY_TASKS


def maker_of(job: Job, parts: Iterable[Part]) -> Part | None:
    """Returns the part that made the job, of some with its id, or None unless that is sure.

    Clusters can share a home folder, so a sweep that is split among them leaves each one's record on both.
    """
    makers = [
        part
        for part in parts
        if part.made(job) and (job.tag or job.uid or job.restarts or fits_closely(job, part.sent_between))
    ]
    if makers[1:]:
        # The scheduler names the folder by its real path.
        makers = [part for part in makers if basename(part.workdir) == basename(job.workdir or "")] or makers
    if makers[1:] and (tasks := task_ranges(job.id)):
        makers = [part for part in makers if any(tasks[0].start in s for s in index_ranges(part.array or ""))]
    return makers[0] if len(makers) == 1 else None


def news(incoming: Sequence[Part], known: Mapping[str, Part]) -> list[Part]:
    """Returns the parts to store from a record. One that this machine submitted is never among them."""
    return [part for part in incoming if part.tag not in known or _says_more(part, known[part.tag])]


def _says_more(part: Part, known: Part) -> bool:
    if not known.is_from_record or known.run != part.run or part.sent is not SubmitState.ACCEPTED:
        return False
    if known.place == ANOTHER_CLUSTER:
        return part.place != ANOTHER_CLUSTER or known.sent is not SubmitState.ACCEPTED
    is_later = known.sent is not SubmitState.ACCEPTED or (part.cleaned_up and not known.cleaned_up)
    return part.place == known.place and is_later
