"""What accounting and a job's folder still tell of its log, and of how it was submitted."""

import posixpath
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence

from msgspec.structs import replace

from slurmtui.errors import LinkLost, NotFound, SlurmtuiError
from slurmtui.model.job import Job
from slurmtui.model.job_id import INDEX_LIST, family_of, index_ranges, task_ranges
from slurmtui.model.log_file import LogFile
from slurmtui.model.submission import Recalled
from slurmtui.remote.command import Command, Result
from slurmtui.schedulers.sbatch_options import directives, parse_options
from slurmtui.schedulers.slurm import ids, sacct, sbatch, words
from slurmtui.schedulers.slurm.log_guesses import Clues, guesses, read_first_script
from slurmtui.schedulers.slurm.log_paths import with_log_paths
from slurmtui.schedulers.slurm.recalling import recalled
from slurmtui.schedulers.slurm.records import new_token, query, split_records
from slurmtui.schedulers.slurm.submit_line import SubmitLine

_MOST_CLUES_KEPT = 200

# Each task of an array has a record, and they repeat the same line and the same script.
_SUBMIT_LINES = """
sacct --jobs="$1" --duplicates --allocations --noheader --parsable --delimiter="$2" \\
  --format=Submit,SubmitLine ${SLURM_CLUSTERS:+"--clusters=$SLURM_CLUSTERS"} | uniq
"""
_TOP_OF_STORED_SCRIPT = """
sacct --jobs="$1" --batch-script ${SLURM_CLUSTERS:+"--clusters=$SLURM_CLUSTERS"} | head -c 65536
"""
_TOP_OF_QUEUED_SCRIPT = 'scontrol write batch_script "$1" - | head -c 65536'


class Forgotten:
    def __init__(
        self,
        run: Callable[[Command], Awaitable[Result]],
        ask_accounting: Callable[[Command], Awaitable[Result]],
        known_fields: Callable[[], Awaitable[frozenset[str]]],
    ) -> None:
        self._run = run
        self._ask_accounting = ask_accounting
        self._known_fields = known_fields
        self._clues: dict[object, Clues] = {}

    async def locate_log(self, job: Job, *, stderr: bool) -> Sequence[LogFile]:
        job = with_log_paths(job)
        # The tasks of an array were submitted together.
        key = (job.array_id or job.id, job.submit)
        if not job.stdout and not job.active and key not in self._clues:
            kept = await self._kept_fields(job, ("StdOut", "StdErr", "SubmitLine"))
            output, errors = (words.path(kept.get(field, "")) for field in ("StdOut", "StdErr"))
            job = with_log_paths(replace(job, stdout_pattern=output, stderr_pattern=errors))
            if not job.stdout:
                clues = await self._gather_clues(job, SubmitLine(kept.get("SubmitLine", ""), job.name))
                self._clues = dict(list(self._clues.items())[-_MOST_CLUES_KEPT:]) | {key: clues}
        if job.stdout:
            return [LogFile((stderr and job.stderr) or job.stdout)]
        return [] if job.active else guesses(job, self._clues[key], stderr=stderr)

    async def recall(self, job: Job) -> Recalled:
        kept = await self._kept_fields(job, ("SubmitLine",))
        text = kept.get("SubmitLine") or None
        line = SubmitLine(text or "", job.name)
        name, on_disk = ("", "") if line.is_wrapped else await self._script_on_disk(job, line, whole=True)
        in_queue = query("scontrol", "write", "batch_script", job.array_id or job.id, "-")
        # Until accounting has this job, a script under its id is an earlier job's.
        script = await self._stored_script(job) if kept else ""
        script = script or _from_shebang((await self._run(in_queue)).output)
        if not (script or on_disk) or not job.workdir:
            raise NotFound(
                f"The script of {job.ref} is not known",
                "Slurm has not kept it, and it is not in the job's working directory.",
                "Submit it anew. An interactive job has no script.",
            )
        doubts = [] if script else [f"Slurm has not kept its script, and {name} may have changed since"]
        in_line = name if f" {name} " in f"{text} " else None
        return recalled(job, text, script or on_disk, in_line or None, doubts)

    async def tag_of(self, job: Job) -> str | None:
        if job.tag is not None:
            return job.tag
        line = await self._submit_line(job)
        return sbatch.tag_in_submit_line(line) if line else None

    async def submitted_tasks(self, job: Job) -> str | None:
        if not job.array_id:
            return None
        line = SubmitLine(await self._submit_line(job), job.name)
        script = next(
            (each for each in line.possible_scripts() if posixpath.basename(each) == job.name), None
        )
        given = (*line.values("--array", script), *line.values_after_wrap("--array"))
        if (tasks := _first_that_holds(job, given)) or line.is_wrapped:
            return tasks
        stored = query("read-stored-script", job.array_id, through=_TOP_OF_STORED_SCRIPT)
        queued = query("read-queued-script", job.array_id, through=_TOP_OF_QUEUED_SCRIPT)
        text = _from_shebang((await self._ask_accounting(stored)).output)
        text = text or _from_shebang(await self._output(queued))
        # A requeue resets the submit time, and the file may have been changed before that.
        submitted = job.first_submit or (None if job.restarts else job.submit)
        if not text and job.workdir and submitted:
            names = [*line.possible_scripts(), job.name]
            found = await self._output(read_first_script(names, job.workdir, whole=False, before=submitted))
            text = found.partition("\0")[2]
        return _first_that_holds(job, [parse_options(directives(text)).get("--array", "")])

    async def _submit_line(self, job: Job) -> str:
        """Empty unless accounting has it for this very job, and not only for another with its id."""
        token = new_token()
        result = await self._ask_accounting(
            query("submit-line", family_of(job.id), token, through=_SUBMIT_LINES)
        )
        records = filter(None, split_records(result.stdout, token, 2))
        times = (str(job.submit), str(job.first_submit))
        return next((line for submit, line in records if submit in times and line), "")

    async def _output(self, command: Command) -> str:
        """Empty if it cannot be had. Raises only if the link is lost."""
        try:
            return (await self._run(command)).output
        except LinkLost:
            raise
        except SlurmtuiError:
            return ""

    async def _gather_clues(self, job: Job, line: SubmitLine) -> Clues:
        if line.is_wrapped:
            return Clues(line)
        name, text = await self._script_on_disk(job, line, whole=False)
        if stored := await self._stored_script(job):
            return Clues(line, name, stored, "from its script, as accounting stored it")
        return Clues(line, name, text, f"from {name} as it is now")

    async def _script_on_disk(self, job: Job, line: SubmitLine, *, whole: bool) -> tuple[str, str]:
        if not job.workdir:
            return "", ""
        # Unless it is told otherwise, sbatch names a job after its script.
        command = read_first_script([*line.possible_scripts(), job.name], job.workdir, whole=whole)
        name, _, text = (await self._run(command)).output.partition("\0")
        return name, text

    async def _kept_fields(self, job: Job, wanted: Sequence[str]) -> dict[str, str]:
        """Those of the fields that this version has, and not of an earlier array with its id."""
        fields = sacct.fields_among(await self._known_fields(), ("JobID", "Submit", *wanted))
        token = new_token()
        result = await self._ask_accounting(
            sacct.command(token, fields, f"--jobs={ids.to_ask_for([job.id])[0]}")
        )
        times = (str(job.submit), str(job.first_submit))
        records = [
            dict(zip(fields, each, strict=True))
            for each in split_records(result.stdout, token, len(fields))
            # Accounting may not have heard yet of a requeue, which resets the submit time.
            if each and (each[1] in times or (job.restarts and each[0] == job.id))
        ]
        return next((each for each in records if each["JobID"] == job.id), records[0] if records else {})

    async def _stored_script(self, job: Job) -> str:
        """Empty before 21.08, unless the site stores scripts, and if its id has had different ones."""
        result = await self._ask_accounting(
            query("sacct", f"--jobs={job.array_id or job.id}", "--batch-script")
        )
        # It is printed for each record that has it, under a heading and before a blank line.
        scripts = {
            _from_shebang(each).rstrip("\n") for each in result.output.split("\nBatch Script for ")
        } - {""}
        return f"{scripts.pop()}\n" if len(scripts) == 1 else ""


def _first_that_holds(job: Job, values: Iterable[str]) -> str | None:
    """The indexes of the first value of --array that has the job's tasks. Any other was overridden."""
    own = [index for each in task_ranges(job.id) if each for index in (each[0], each[-1])]
    for value in values:
        if found := re.fullmatch(rf"\[?({INDEX_LIST})\]?(?:%[0-9]+)?\]?", value):
            ranges = index_ranges(found[1])
            if all(any(index in each for each in ranges) for index in own):
                return found[1]
    return None


def _from_shebang(output: str) -> str:
    _, shebang, rest = output.partition("#!")
    return shebang + rest
