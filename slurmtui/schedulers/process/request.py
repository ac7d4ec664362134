"""What a script's sbatch options mean on a plain machine, and which of them mean nothing there."""

import posixpath
import re

from msgspec import Struct

from slurmtui.errors import UsageError
from slurmtui.model.job_id import task_ranges
from slurmtui.model.spec import MAX_TASKS
from slurmtui.model.submission import Submission
from slurmtui.model.text import counted
from slurmtui.schedulers.process.record import Description, Template
from slurmtui.schedulers.sbatch_options import (
    all_options,
    command_line,
    parse_options,
    parse_time,
    refuse_stray_words,
)

MAX_RUNNING = 1000

_HONOURED = ("--job-name", "--time", "--array", "--output", "--error", "--chdir")
# Going ahead without these would run the job when the person asked that it should not.
_REFUSED = ("--dependency", "--hold", "--begin", "--test-only")
_MAX_PADDING = 10


class Machine(Struct, frozen=True):
    name: str
    cpus: int
    user: str
    jobs_folder: str


class Request:
    """Raises UsageError for an option that is wrong, or that cannot safely be left out."""

    def __init__(self, submission: Submission, machine: Machine) -> None:
        refuse_stray_words(submission.native_options)
        self._machine = machine
        self._options = all_options(submission) | parse_options(command_line(submission))
        if refused := [name for name in _REFUSED if name in self._options]:
            raise UsageError(
                f"{refused[0]} needs a scheduler, and {machine.name} has none",
                hint="A job there starts at once. Take the option out, and submit when it should start.",
            )
        self.name = self._options.get("--job-name") or submission.file_name
        self.workdir = posixpath.normpath(
            posixpath.join(submission.workdir, self._options.get("--chdir", ""))
        )
        self.time_limit = _time_limit(self._options.get("--time", "0"))
        self.array, self._cap = _array(self._options.get("--array"))
        self._task_count = sum(map(len, self.array)) if self.array else 1

    @property
    def workers(self) -> int:
        cpus = self._options.get("--cpus-per-task", "")
        usual = self._machine.cpus // max(1, int(cpus) if cpus.isdecimal() else 1)
        return max(1, min(self._cap or usual, self._task_count, MAX_RUNNING))

    @property
    def notices(self) -> tuple[str, ...]:
        notices = []
        if ignored := [
            f"{name} {value}".strip() for name, value in self._options.items() if name not in _HONOURED
        ]:
            notices.append(f"Not enforced, as this machine has no scheduler: {', '.join(ignored)}")
        if self.workers < min(self._cap or self._task_count, self._task_count):
            reason = "the most allowed" if self._cap else f"for {counted(self._machine.cpus, 'CPU')}"
            cure = "" if self._cap else "; max_running or --array=...%N changes that"
            notices.append(f"Runs {counted(self.workers, 'task')} at a time, {reason}{cure}")
        return tuple(notices)

    def describe(self, job_id: str) -> Description:
        # With the machine's name, because machines that share a home folder each count from 1.
        stdout = self._options.get("--output") or "job-%j.%N.out"
        return Description(
            name=self.name,
            user=self._machine.user,
            machine=self._machine.name,
            workdir=self.workdir,
            stdout=self._template(stdout, job_id),
            stderr=self._template(self._options.get("--error") or stdout, job_id),
            time_limit=self.time_limit,
            array=tuple((tasks.start, tasks[-1], tasks.step) for tasks in self.array) or None,
        )

    def _template(self, pattern: str, job_id: str) -> Template:
        texts = {"x": self.name.replace("/", "_"), "u": self._machine.user, "N": self._machine.name, "%": "%"}
        parts: list[str | int] = [] if pattern.startswith("/") else [f"{self.workdir.rstrip('/')}/"]
        for literal, digits, letter in re.findall(r"([^%]+|%(?![0-9]{0,9}[jJAaxuN%]))|%([0-9]*)(.)", pattern):
            width = min(int(digits or 0), _MAX_PADDING)
            if literal or letter in texts:
                parts.append(literal or texts[letter])
            elif letter == "a":
                parts.append(width)
            else:
                # A task has no number of its own, so its %j is its whole id.
                parts += [job_id.zfill(width), *(("_", 0) if self.array and letter != "A" else ())]
        return tuple(parts)


def _time_limit(text: str) -> int | None:
    if text.upper() in ("UNLIMITED", "INFINITE"):
        return None
    seconds = parse_time(text)
    if seconds is None:
        raise UsageError(
            f"--time={text} is not a time limit", hint="Write it as 90 (minutes), 2h or 1-12:00:00."
        )
    return seconds or None


def _array(text: str | None) -> tuple[list[range], int | None]:
    if text is None:
        return [], None
    indexes = r"[0-9]{1,9}(?:-[0-9]{1,9}(?::[1-9][0-9]{0,8})?)?"
    written = re.fullmatch(rf"{indexes}(?:,{indexes})*(?:%([0-9]{{1,9}}))?", text)
    ranges = task_ranges(f"0_[{text}]") if written else []
    if not written or not all(ranges):
        raise UsageError(
            f"--array={text[:80]} is not a list of tasks", hint="Write it as 0-9, 1,3,7 or 0-99%4."
        )
    if sum(map(len, ranges)) > MAX_TASKS:
        raise UsageError(
            f"--array={text[:80]} is more than {MAX_TASKS:,} tasks", hint="Split it into several."
        )
    return ranges, int(written[1] or 0) or None
