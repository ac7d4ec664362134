"""Submits to Slurm: makes the log folders, and finds the job by its tag if sbatch loses the answer."""

import asyncio
import posixpath
import re
import time
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from slurmtui.errors import ActionFailed, LoginRefused, SlurmtuiError, Uncertain, Unreachable
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import index_ranges
from slurmtui.model.submission import Receipt, Submission
from slurmtui.remote.command import NO_SUCH_PROGRAM, Command, Result
from slurmtui.remote.host import Host
from slurmtui.schedulers import once
from slurmtui.schedulers.log_folders import make_log_folders
from slurmtui.schedulers.sbatch_options import all_options
from slurmtui.schedulers.slurm import sbatch
from slurmtui.schedulers.slurm.log_paths import log_path
from slurmtui.schedulers.slurm.records import query

_MOST_LOG_FOLDERS = 10_000
# A controller that was too busy to answer sbatch may get to its request a little later.
_LOOKS, _SECONDS_BETWEEN_LOOKS = 4, 3


class Submitter:
    def __init__(
        self, host: Host, submission: Submission, run: Callable[[Command], Awaitable[Result]]
    ) -> None:
        self._host = host
        self._submission = submission
        self._run = run
        self._options = all_options(submission)
        patterns = (self._options.get(name, "") for name in ("--output", "--error"))
        self._folders = {folder for pattern in patterns if (folder := posixpath.dirname(pattern))} - {"/dev"}

    async def submit(self) -> Receipt:
        is_array = "--array" in self._options
        unknowable = {each for each in self._folders if re.search(f"%[0-9]*[N{'jJ' * is_array}]", each)}
        need_the_id = {each for each in self._folders - unknowable if re.search("%[0-9]*[jJA]", each)}
        await self._make(self._folders - unknowable - need_the_id, "0")
        holding = bool(need_the_id) and "--hold" not in self._options
        receipt = await self._send(*["--hold"] * holding)
        notices = [
            f"The log folder {each} cannot be made in advance; before 23.02 Slurm does not make it"
            for each in unknowable
        ]
        try:
            await self._make(need_the_id, receipt.job_id)
            if holding:
                released = await self._surely(query("scontrol", "release", receipt.job_id))
                if released.status:
                    raise ActionFailed(released.complaint)
        except SlurmtuiError as error:
            notices.append(f"{error.title}. Make its log folder{', and release the job' * holding}.")
        return replace(receipt, notices=(*receipt.notices, *notices))

    async def _send(self, *further: str) -> Receipt:
        submission = self._submission
        try:
            result = await once.run_once(
                self._host, submission.tag, submission.file_name, sbatch.command(submission, *further)
            )
            if result.status == NO_SUCH_PROGRAM:
                # It raises, with the cure.
                await self._run(query("sbatch", "--version"))
            return sbatch.parse(result, self._host.name)
        except once.AnswerLost as error:
            return await self._find_by_tag(error)

    async def _find_by_tag(self, doubt: Uncertain) -> Receipt:
        looks, deadline = 0, time.monotonic() + once.PATIENCE
        while looks < _LOOKS and time.monotonic() < deadline:
            try:
                job_id, answered = await self._look()
            except (Unreachable, LoginRefused):
                break
            if job_id:
                return Receipt(self._host.name, job_id, ("sbatch gave no answer, but Slurm has the job",))
            looks += answered
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
        if looks < _LOOKS or isinstance(doubt, once.StillRunning):
            raise once.uncertain(self._host, doubt.detail)
        raise once.NotTaken(
            f"{self._host.name} did not take the job",
            f"{doubt.detail}\nSlurm answers again, and has no job with this submit's tag.".strip(),
            "Submit it again.",
        )

    async def _look(self) -> tuple[str | None, bool]:
        """The job's id if it is there, and whether the controller answered."""
        user, tag = f"--user={self._host.account.user}", self._submission.tag
        queue = await self._surely(
            query("squeue", user, "--all", "--states=all", "--noheader", "--format=%F %k %o")
        )
        tagged = re.compile(rf"^([0-9]+)[ _+|].*{re.escape(tag)}", re.MULTILINE)
        # The job can be forgotten by the time that the controller answers, or that the person asks again.
        past = query(
            "sacct", user, "--starttime=now-2days", "-X", "-n", "-P", "-o", "JobID,Comment,SubmitLine"
        )
        found = tagged.search(queue.output) or tagged.search((await self._surely(past)).output)
        return found and found[1], queue.status == 0

    async def _make(self, patterns: set[str], job_id: str) -> None:
        submission = self._submission
        job = Job(
            cluster=self._host.name,
            id=job_id,
            raw_id=job_id,
            state=State.PENDING,
            name=self._options.get("--job-name") or submission.file_name,
            user=self._host.account.user,
            workdir=posixpath.join(submission.workdir, self._options.get("--chdir", "")),
        )
        tasks = [
            f"{job_id}_{index}"
            for each in index_ranges(self._options.get("--array", ""))
            for index in each[:_MOST_LOG_FOLDERS]
        ]
        folders = {
            log_path(pattern, replace(job, id=task))
            for pattern in patterns
            for task in (tasks if tasks and re.search("%[0-9]*[ab]", pattern) else [job_id])
        }
        await make_log_folders(self._host, filter(None, folders), "--output")

    async def _surely(self, command: Command) -> Result:
        return await once.through_outages(self._host, lambda: self._run(command))
