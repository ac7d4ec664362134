"""Which file is a job's log."""

import re
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from slurmtui.model.files import FileEntry
from slurmtui.model.job import Job
from slurmtui.model.job_id import split_id

NOWHERE = "/dev/null"
# A file server's clock can differ from the scheduler's, and it may get the last lines late.
CLOCK_SLACK = 300
# A job's end is in whole seconds, and clocks that are kept in step differ by less than one.
END_SLACK = 2

_ERROR_NAME = r"(?i)(?<![a-z])(std)?err(or)?s?(?![a-z])|\.e[0-9]*$"
_LOG_ENDING = r"(?i)\.((std)?(out|err)|output|error|logs?|[oe][0-9]*)$"
_TEXT_ENDING = r"(?i)(^[^.]*|\.txt|\.[-_0-9]+)$"


class LogFile(Struct, frozen=True):
    """The path of a job's log."""

    path: str
    guess: str | None = None
    """What the path was guessed from. None if the scheduler or the user named it."""


def ids_in_file_names(job: Job) -> list[str]:
    """Returns the ids of which one is in the path of any file that is named for the job."""
    return list(dict.fromkeys(filter(None, (job.raw_id or job.id, job.array_id))))


def named_for(job: Job, entries: Iterable[FileEntry], *, stderr: bool) -> list[str]:
    """Returns the files that may be the job's log, by their names and times, the likeliest first."""
    pattern = _id_pattern(job)
    found = []
    for entry in entries:
        name = entry.name.rpartition("/")[2]
        is_log = bool(re.search(_LOG_ENDING, name))
        in_time = entry.modified > (job.start or 0) - CLOCK_SLACK
        if in_time and pattern.search(entry.name) and (is_log or re.search(_TEXT_ENDING, name)):
            other_stream = bool(re.search(_ERROR_NAME, name)) != stderr
            found.append((not is_log, other_stream, entry.name.count("/"), entry.name))
    return [ranked[-1] for ranked in sorted(found)]


def is_named_for(job: Job, path: str) -> bool:
    """Whether the path has the job's id, so that another job is unlikely to write there."""
    if job.raw_id == job.array_id:
        # That number alone may be the array's, in the name of a log that all its tasks share.
        job = replace(job, raw_id=None)
    return bool(_id_pattern(job).search(path.removeprefix(f"{job.workdir}/")))


def is_written_after(job: Job, path: str, modified: float) -> bool:
    """Whether the log changed after the job's end. Only one that is named for it may get its lines late."""
    slack = CLOCK_SLACK if is_named_for(job, path) else END_SLACK
    return job.has_ended and job.end is not None and modified >= job.end + slack


def _id_pattern(job: Job) -> re.Pattern[str]:
    def whole(number: str) -> str:
        return rf"(?<![0-9])0*{re.escape(number)}(?![0-9])"

    if not job.array_id:
        return re.compile(whole(job.raw_id or job.id))
    as_task = f"{whole(job.array_id)}[^0-9]+{whole(split_id(job.id)[1])}"
    if not job.raw_id:
        return re.compile(as_task)
    if job.raw_id != job.array_id:
        return re.compile(f"{as_task}|{whole(job.raw_id)}")
    # The last task's own number is also the array's, and so in the name of every other task's log.
    return re.compile(rf"{as_task}|{whole(job.raw_id)}(?![-_.][0-9])")
