"""Slurm behind the scheduler seam: runs the commands that its sibling modules build and parse."""

import re
from collections.abc import Mapping, Sequence

from slurmtui.errors import ActionFailed, LinkLost, Unreachable
from slurmtui.model.change import Change, Verb
from slurmtui.model.job import Job, LogFiles
from slurmtui.model.job_id import is_task_group, overlaps
from slurmtui.model.merge import merge_record, outcome_unknown, without_doubles
from slurmtui.model.spec import JobSpec
from slurmtui.model.submission import Receipt, Submission
from slurmtui.remote.command import NO_SUCH_PROGRAM, Command, Result
from slurmtui.remote.host import Host
from slurmtui.remote.pool import Lane
from slurmtui.schedulers.batch_script import batch_script
from slurmtui.schedulers.sbatch_options import directives, header, parse_options
from slurmtui.schedulers.scheduler import Listing, NoHistory
from slurmtui.schedulers.slurm import sacct, sbatch, squeue, words
from slurmtui.schedulers.slurm.log_paths import default_log_path, log_path
from slurmtui.schedulers.slurm.records import new_token, query, split_records

_JOB_ID = re.compile(r"[0-9]{1,10}(?:_[0-9]{1,10}|_\[[0-9][0-9,:%-]*\]|\+[0-9]{1,5})?")
_ALREADY_OVER = ("already completing or completed", "Invalid job id")


class Slurm:
    verbs = frozenset({Verb.CANCEL})

    def __init__(self, host: Host) -> None:
        self._host = host
        self._cluster = host.name
        self._accounting_fields: set[str] | None = None

    async def version(self) -> str | None:
        result = await self._host.run(query("squeue", "--version"), Lane.ACTION)
        if result.status == NO_SUCH_PROGRAM:
            return None
        # Without its config, Slurm is there and yet prints no version.
        number = re.search(r"(?im)^slurm\S* ([0-9]\S*)", result.output)
        return f"Slurm {number[1]}" if number else "Slurm"

    async def list_jobs(self) -> Listing:
        return await self._squeue(f"--user={self._host.account.user}", Lane.POLL)

    async def list_history(self, seconds: int, until: int = 0) -> Listing:
        return await self._sacct(Lane.HISTORY, *sacct.window(self._host.account.user, seconds, until))

    async def look_up_history(self, job_ids: Sequence[str]) -> Listing:
        return await self._sacct(Lane.HISTORY, _selection(job_ids))

    async def describe(self, *asked: str) -> Listing:
        if not (job_ids := [job_id for job_id in asked if _JOB_ID.fullmatch(job_id)]):
            return Listing([])
        selection = _selection(job_ids)
        # Accounting first: then a job that it calls active and the queue lacks has truly left the queue.
        failure = None
        try:
            past = await self._sacct(Lane.ACTION, selection)
        except LinkLost:
            raise
        except Unreachable as error:
            past, failure = Listing([], (error.title,)), error
        live = await self._squeue(selection, Lane.ACTION)
        if failure and not live.jobs and not isinstance(failure, NoHistory):
            raise failure
        accounted = {job.id: job for job in past.jobs}
        jobs = [merge_record(job, accounted.pop(job.id, None)) for job in live.jobs]
        for job in accounted.values():
            if not job.active:
                jobs.append(job)
            elif not is_task_group(job.id):
                jobs.append(outcome_unknown(job))
        wanted = [
            job for job in jobs if any(overlaps(each, job.id) or job.raw_id == each for each in job_ids)
        ]
        return Listing(without_doubles(wanted), live.notes + past.notes)

    def render(self, spec: JobSpec) -> bytes:
        job_id = "SLURM_ARRAY_JOB_ID" if spec.parameters else "SLURM_JOB_ID"
        return batch_script(spec, header(spec), job_id, "SLURM_ARRAY_TASK_ID")

    async def review(self, submission: Submission) -> tuple[str, ...]:
        """Slurm honours or refuses every option itself."""
        sbatch.check_options(submission.native_options)
        return ()

    async def submit(self, submission: Submission) -> Receipt:
        return sbatch.parse(await self._run(sbatch.command(submission), Lane.ACTION), self._cluster)

    async def change(self, change: Change, job_ids: Sequence[str]) -> Mapping[str, str]:
        refusals = {}
        for job_id in job_ids:
            try:
                await self._cancel(job_id)
            except ActionFailed as error:
                refusals[job_id] = error.title
        return refusals

    async def _cancel(self, job_id: str) -> None:
        # scancel is silent and exits 0 on most failures unless it is verbose. It takes no throttle.
        command = query("scancel", "--verbose", "--", re.sub(r"%[0-9]+", "", job_id))
        result = await self._run(command, Lane.ACTION)
        errors = [line for line in result.complaint.splitlines() if "error:" in line]
        refusals = [line for line in errors if not any(words in line for words in _ALREADY_OVER)]
        if refusals or (result.status != 0 and not errors):
            raise ActionFailed((refusals or [result.complaint])[0].rpartition(": ")[2] or "scancel failed")

    async def locate_logs(self, job: Job) -> LogFiles | None:
        if job.stdout:
            return LogFiles(job.stdout, job.stderr or job.stdout)
        if job.active:
            return None
        kept = await self._kept_fields(job, ("StdOut", "StdErr", "SubmitLine"))
        output, errors, guess = words.word(kept.get("StdOut", "")), words.word(kept.get("StdErr", "")), None
        if output is None:
            # Before 24.05 accounting holds no log path. SubmitLine has lost its quoting.
            options = parse_options(await self._stored_directives(job) + kept.get("SubmitLine", "").split())
            output, errors = options.get("--output"), options.get("--error")
            guess = "from its sbatch options" if output else "Slurm's default name"
        stdout = log_path(output, job) if output else default_log_path(job)
        if stdout is None:
            return None
        return LogFiles(stdout, (errors and log_path(errors, job)) or stdout, guess)

    async def _kept_fields(self, job: Job, wanted: Sequence[str]) -> dict[str, str]:
        """Those of the fields that this version has. sacct would take an unknown name as a prefix."""
        if self._accounting_fields is None:
            reply = await self._run(query("sacct", "--helpformat"), Lane.ACTION)
            self._accounting_fields = set(reply.output.split())
        fields = ["JobID", *(field for field in wanted if field in self._accounting_fields)]
        token = new_token()
        result = await self._run(sacct.command(token, f"--jobs={job.id}", fields=fields), Lane.ACTION)
        records, _ = split_records(result.output, token, fields)
        return next((record for record in records if record["JobID"] == job.id), {})

    async def _stored_directives(self, job: Job) -> list[str]:
        """Empty before 21.08, and unless the site stores scripts."""
        result = await self._run(
            query("sacct", f"--jobs={job.array_id or job.id}", "--batch-script"), Lane.ACTION
        )
        _, shebang, rest = result.output.partition("#!")
        return directives(shebang + rest)

    async def _squeue(self, selection: str, lane: Lane) -> Listing:
        token = new_token()
        result = await self._run(squeue.command(token, selection), lane)
        if "Invalid job id" in result.complaint:
            return Listing([])
        if result.status != 0:
            raise Unreachable(
                f"Slurm on {self._cluster} is not answering", result.complaint, "Try again in a while."
            )
        return squeue.parse(result.output, token, self._cluster)

    async def _sacct(self, lane: Lane, *selection: str) -> Listing:
        token = new_token()
        result = await self._run(sacct.command(token, *selection), lane)
        if "accounting storage is disabled" in result.complaint:
            raise NoHistory(f"{self._cluster} keeps no accounting, so finished jobs soon leave the list")
        # Before 23.11.4 a failed query can exit 0.
        if result.status != 0 or ("error:" in result.complaint and not result.stdout):
            raise Unreachable(
                f"Accounting on {self._cluster} is not answering, so finished jobs may be missing",
                result.complaint,
                "Try again in a while.",
            )
        return sacct.parse(result.output, token, self._cluster)

    async def _run(self, command: Command, lane: Lane) -> Result:
        result = await self._host.run(command, lane)
        if result.status == NO_SUCH_PROGRAM:
            raise Unreachable(
                f"Slurm's commands were not found on {self._cluster}",
                f"{result.complaint}\n{self._host.startup_output}".strip(),
                'If they need a module, add setup = "module load slurm" to this cluster in the config.',
            )
        return result


def _selection(job_ids: Sequence[str]) -> str:
    return "--jobs=" + ",".join(each.partition("_")[0] if is_task_group(each) else each for each in job_ids)
