"""Submits to Slurm: makes the log folders, and finds the job by its tag if sbatch loses the answer."""

import posixpath
import re
import time
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from slurmtui.errors import ActionFailed, SlurmtuiError, Uncertain, Unreachable, WrongOption
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import index_ranges
from slurmtui.model.submission import Submission, SubmitResult
from slurmtui.remote.command import NO_SUCH_PROGRAM, Command, Result
from slurmtui.remote.host import Host
from slurmtui.schedulers.slurm import limits, sbatch
from slurmtui.schedulers.slurm.log_paths import log_path, uses
from slurmtui.schedulers.slurm.records import has_failed, query
from slurmtui.schedulers.submit_once import (
    LOOKUPS,
    NotTaken,
    SentElsewhere,
    SubmitOnce,
    make_log_folders,
    retry_through_outages,
    uncertain,
)

_FOR_EACH_TASK = re.compile("%[0-9]*[ab]")
_RECORDS_KEPT_FOR = 2 * 86400
_MAX_CLOCK_SKEW = 300


class SlurmSubmitter(SubmitOnce):
    """One submit by sbatch. A job whose log folder is named for its id is held until the folder is made."""

    scheduler_name, program = "Slurm", "sbatch"

    def __init__(
        self,
        host: Host,
        submission: Submission,
        run: Callable[[Command], Awaitable[Result]],
        keeps_ended_for: Callable[[], Awaitable[float]],
        cluster_name: Callable[[], Awaitable[str]],
        has_field: Callable[[str], Awaitable[bool | None]],
    ) -> None:
        super().__init__(host, submission)
        self._run = run
        self._keeps_ended_for = keeps_ended_for
        self._cluster_name = cluster_name
        self._has_field = has_field
        self._began = time.time()
        self._options = sbatch.request(submission, host.variables).values
        self._name = sbatch.job_name(submission, host.variables)
        patterns = (
            _with_name(self._options.get(option, ""), self._name) for option in ("--output", "--error")
        )
        folders = {folder for pattern in patterns if (folder := posixpath.dirname(pattern))} - {"/dev"}
        is_array = "--array" in self._options
        self._unknowable_folders = {
            folder for folder in folders if uses("NSjJ" if is_array else "NS", folder)
        }
        self._folders_with_id = {
            folder for folder in folders - self._unknowable_folders if uses("jJA", folder)
        }
        self._known_folders = folders - self._unknowable_folders - self._folders_with_id
        self._holding = bool(self._folders_with_id) and "--hold" not in self._options

    async def submit(self) -> SubmitResult:
        if any(map(_FOR_EACH_TASK.search, self._known_folders)):
            await self._check_array()
        await self._make_folders(self._known_folders, "0")
        submission = self._submission
        hold = ["--hold"] if self._holding else []
        command = sbatch.command(submission, *hold, variables=self._host.variables)
        return await self._finish(await self.send(command, submission.file_name), release=self._holding)

    async def find(self, age: float) -> SubmitResult | None:
        """Returns the job of an interrupted submit, and finishes what was to follow sbatch."""
        if not (submitted := await super().find(age)):
            return None
        if not self._folders_with_id:
            return await self._finish(submitted, release=False)
        queue = await self._queue()
        if queue.status:
            raise uncertain(self._host, queue.stderr_text)
        # By the tag, as the id may be another job's by now. A held job has priority 0.
        if not any(found[2] == "0 " for found in self._tagged(queue.output)):
            return submitted
        return await self._finish(submitted, release=self._holding)

    async def _check_array(self) -> None:
        """Raises WrongOption for an array that Slurm would refuse, before a folder is made for each task."""
        array = self._options.get("--array", "")
        if not (ranges := list(filter(None, index_ranges(array)))):
            return
        config = (await self._run_with_retries(limits.CONFIG)).output
        size, most = limits.array_size(config), limits.largest_array(config)
        highest = max(tasks[-1] for tasks in ranges)
        if "MaxArraySize" in config and (highest >= size or max(map(len, ranges)) > most):
            raise WrongOption(
                f"--array={array[:80]} is more than {self._host.name} allows",
                hint=f"Give at most {most:,} tasks, with indexes below {size:,}.",
            )

    async def _finish(self, submitted: SubmitResult, *, release: bool) -> SubmitResult:
        """Makes the log folders that have the job's id in their names, and then lets the job start."""
        warnings = [
            f"The log folder {folder} cannot be created in advance, and Slurm before 23.02 does not create it"
            for folder in self._unknowable_folders
        ]
        try:
            await self._make_folders(self._folders_with_id, submitted.job_id)
            if release:
                released = await self._run_with_retries(query("scontrol", "release", submitted.job_id))
                if released.status:
                    raise ActionFailed(released.stderr_text)
        except SlurmtuiError as error:
            if isinstance(error, Unreachable) and self._is_late:
                # Whoever asked will ask again.
                raise
            warnings.append(
                f"{error.title}. Create its log folder{', and release the job' if release else ''}."
            )
        return replace(submitted, warnings=(*submitted.warnings, *warnings))

    async def _parse_answer(self, answer: Result) -> SubmitResult:
        """Returns the job that sbatch's answer names. A site's wrapper can send it to another cluster."""
        if answer.status == NO_SUCH_PROGRAM and not self._is_late:
            # It raises, with a hint on how to load Slurm.
            await self._run(query("sbatch", "--version"))
        submitted = sbatch.parse(answer, self._host.name)
        if there := sbatch.cluster_named(answer):
            await self._check_cluster(submitted.job_id, there)
        return await self._confirmed(submitted, answer) if sbatch.is_uncertain(answer) else submitted

    async def _confirmed(self, submitted: SubmitResult, answer: Result) -> SubmitResult:
        """Returns the result with the id that Slurm has for our tag."""
        printed = f"{answer.output}{answer.stderr_text}".strip()[-2000:]
        uncertainty = uncertain(self._host, f"sbatch printed no single job id:\n{printed}")
        is_refused = sbatch.says_refused(answer)
        is_alone = len(sbatch.ids_in(answer)) == 1 and not is_refused
        try:
            found = await self._find_by_tag(uncertainty, 1 if is_alone or is_refused else LOOKUPS)
            return replace(submitted, job_id=found.job_id)
        except NotTaken:
            if is_refused:
                # It raises, with sbatch's reason.
                sbatch.parse(Result(1, b"", printed.encode(errors="replace")), self._host.name)
        except Uncertain:
            pass
        # A site may also replace the comment that has the tag.
        if is_alone:
            return submitted
        raise uncertainty

    async def _check_cluster(self, job_id: str, there: str) -> None:
        job = f"job {job_id} on the Slurm cluster {there}"
        try:
            here = await self._cluster_name()
        except Unreachable as error:
            raise uncertain(self._host, f"sbatch created {job}.\n{error.title}") from None
        if there.lower() != here.lower():
            raise SentElsewhere(
                f"sbatch created {job}, but {self._host.name} reaches only {here}",
                "It is held, as its log folder does not exist yet." if self._holding else "",
                f"To follow or cancel it, use {sbatch.entry_for(there)}.",
            )

    async def _look(self) -> tuple[str | None, bool]:
        """Looks for our tag in squeue, then sacct. A lookup counts if it would have shown such a job."""
        queue = await self._queue()
        if found := self._tagged(queue.output):
            return found[0][1], True
        # A send may be the user asking again, long after the first try.
        seconds_back = self._age + _MAX_CLOCK_SKEW if self._is_late else _RECORDS_KEPT_FOR
        window = (self._user_option, f"--starttime=now-{round(seconds_back)}seconds")
        # 20.11 has no SubmitLine, and a site need not store comments.
        has_line = await self._has_field("SubmitLine")
        fields = "JobID,Comment,SubmitLine" if has_line else "JobID,Comment"
        past = await self._run_with_retries(query("sacct", *window, "-X", "-n", "-P", "-o", fields))
        if found := self._tagged(past.output):
            return found[0][1], True
        if queue.status or "Invalid user" in queue.stderr_text:
            return None, False
        would_show = has_line and not has_failed(past)
        return None, would_show or await self._keeps_ended_for() > time.time() - self._began + self._age

    async def _queue(self) -> Result:
        layout = ("--noheader", "--format=%F %Q %k %o")
        return await self._run_with_retries(
            query("squeue", self._user_option, "--all", "--states=all", *layout)
        )

    def _tagged(self, output: str) -> list[re.Match[str]]:
        """Returns the lines with our tag, each with its job id and the number that follows."""
        return list(re.finditer(rf"(?m)^([0-9]+)[ _+|]([0-9]+ )?.*{re.escape(self._submission.tag)}", output))

    @property
    def _user_option(self) -> str:
        return f"--user={self._host.account.user}"

    async def _make_folders(self, patterns: set[str], job_id: str) -> None:
        submission = self._submission
        job = Job(
            cluster=self._host.name,
            id=job_id,
            raw_id=job_id,
            state=State.PENDING,
            name=self._name,
            user=self._host.account.user,
            workdir=posixpath.join(submission.workdir, self._options.get("--chdir", "")),
        )
        ranges = (
            index_ranges(self._options.get("--array", ""))
            if any(map(_FOR_EACH_TASK.search, patterns))
            else []
        )
        tasks = [f"{job_id}_{index}" for indexes in ranges for index in indexes]
        folders = {
            log_path(pattern, replace(job, id=task))
            for pattern in patterns
            for task in (tasks if tasks and _FOR_EACH_TASK.search(pattern) else [job_id])
        }
        await make_log_folders(self._host, filter(None, folders), "--output", log_in=not self._is_late)

    async def _run_with_retries(self, command: Command) -> Result:
        if self._is_late:
            return await self._run(command)
        return await retry_through_outages(self._host, lambda: self._run(command))


def _with_name(pattern: str, name: str) -> str:
    """Returns the pattern with `%x` expanded, since a slash in the job's name makes a folder.

    A backslash in the pattern turns all expansion off.
    """
    if "\\" in pattern + name:
        return pattern
    return re.sub("%%|%[0-9]*x", lambda found: "%%" if found[0] == "%%" else name.replace("%", "%%"), pattern)
