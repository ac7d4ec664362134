"""Finds a job's log, and how it was submitted, from accounting and the job's folder.

Before 24.05 accounting holds no log path, so the log of a job that the controller has forgotten is guessed.
"""

import math
import posixpath
import re
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from slurmtui.errors import ConnectionLost, NotFound, SlurmtuiError
from slurmtui.model.job import Job
from slurmtui.model.job_id import INDEX_LIST, index_ranges, parent_id_of, task_ranges
from slurmtui.model.launch import Launch
from slurmtui.model.log_file import LogFile
from slurmtui.model.merge import last_moment
from slurmtui.model.submission import MAX_SCRIPT_BYTES, OriginalSubmission
from slurmtui.remote.command import Command, Result, script
from slurmtui.remote.shell_pool import Lane
from slurmtui.schedulers.base import SubmittedTasks
from slurmtui.schedulers.sbatch.options import directives, parse_options
from slurmtui.schedulers.slurm import ids, parsing, sacct, sbatch
from slurmtui.schedulers.slurm.log_paths import default_pattern, log_path, with_log_paths
from slurmtui.schedulers.slurm.records import (
    NO_ACCOUNTING,
    SHORT_TIMEOUT,
    has_failed,
    new_token,
    query,
    split_records,
)
from slurmtui.schedulers.slurm.sacct import Accounting
from slurmtui.schedulers.slurm.submit_line import SubmitLine, parse_launch, parse_submission

# Each search is a folder, the names to try there, and the token.
_FIRST_SCRIPTS = """
length=$1 token=$2 folder=
shift 2
for word; do
    if [ "$word" = "$token" ]; then
        printf %s "$token"
        folder=
    elif [ -z "$folder" ]; then
        folder=$word found=
    elif [ -z "$found" ]; then
        case $word in /*) path=$word;; *) path=$folder/$word;; esac
        if [ -f "$path" ] && [ "$(head -c 2 "$path" 2>/dev/null)" = '#!' ]; then
            found=yes
            printf '%s\\0%s\\0' "$word" "$(stat -L -c %Z "$path" 2>/dev/null)"
            head -c "$length" "$path"
        fi
    fi
done
"""
_MAX_SEARCHES_PER_COMMAND = 200
_MAX_CHARACTERS_PER_COMMAND = 60_000

Search = tuple[str, ...]
"""A working directory, and the names that a job's script may have."""

_MAX_CACHED_CLUES = 200
_MAX_ARRAYS_PER_QUERY = 500
# Each look at a hung file system leaves a process behind.
_SKIP_HUNG_FILES_FOR = 600

# Each task of an array has a record, and they repeat the same line and the same script.
_SUBMIT_LINES = r"""
sacct --jobs="$1" --duplicates --allocations --noheader --parsable --delimiter="$2" \
  --format=JobID,Submit,SubmitLine ${SLURM_CLUSTERS:+"--clusters=$SLURM_CLUSTERS"} |
  LC_ALL=C sed "s/^\([0-9]*\)[_+][][0-9,:%-]*$2/\1$2/" | uniq
"""
_STORED_SCRIPT_HEADERS = r"""
sacct --jobs="$1" --batch-script ${SLURM_CLUSTERS:+"--clusters=$SLURM_CLUSTERS"} | LC_ALL=C awk '
  /^Batch Script for [0-9]/ { sub(/[_+].*/, "", $4); wanted = !seen[$4]++; if (wanted) print; next }
  !/^([ \t]*#.*|[- \t]*)$/ { wanted = 0 }
  wanted'
"""
_QUEUED_SCRIPT_HEADER = 'scontrol write batch_script "$1" - | head -c 65536'


class Clues(Struct, frozen=True):
    """What a job's log path is guessed from: its submit line and its script."""

    line: SubmitLine
    script_name: str | None = None
    script_text: str = ""
    script_source: str = ""


class ScriptFile(Struct, frozen=True):
    """A script that was read from disk. Its name is empty if none was found."""

    name: str = ""
    text: str = ""
    changed: float = math.inf
    """Its ctime, by the cluster's clock."""


async def read_first_scripts(
    run: Callable[[Command], Awaitable[Result]], searches: Iterable[Search], *, whole: bool
) -> dict[Search, ScriptFile]:
    """Returns, for each search, the first of its names that is a script. Many go into one command."""
    length, token = MAX_SCRIPT_BYTES if whole else 1 << 16, new_token()
    found: dict[Search, ScriptFile] = {}
    for batch in _batches(dict.fromkeys(searches)):
        args = (arg for search in batch for arg in (*search, token))
        result = await run(Command(script("read-scripts", _FIRST_SCRIPTS, length, token, *args), timeout=15))
        found |= zip(batch, map(_parse_script, result.output.split(token)[:-1]), strict=False)
    return found


def _batches(searches: Iterable[Search]) -> Iterator[list[Search]]:
    batch: list[Search] = []
    size = 0
    for search in searches:
        batch.append(search)
        size += sum(map(len, search))
        if len(batch) == _MAX_SEARCHES_PER_COMMAND or size > _MAX_CHARACTERS_PER_COMMAND:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _parse_script(output: str) -> ScriptFile:
    if output.count("\0") < 2:
        return ScriptFile()
    name, changed, text = output.split("\0", 2)
    return ScriptFile(name, text, int(changed) if changed.isdigit() else math.inf)


def guesses(job: Job, clues: Clues, *, stderr: bool) -> list[LogFile]:
    """Returns the files that may be the job's log, the likeliest first."""
    files = _guesses_for("--output", job, clues)
    if stderr:
        shared = [LogFile(file.path, f"stdout, {file.guess}") for file in files]
        files = _guesses_for("--error", job, clues) + shared
    return list(
        {file.path: next(first for first in files if first.path == file.path) for file in files}.values()
    )


def _guesses_for(option: str, job: Job, clues: Clues) -> list[LogFile]:
    on_line = "from its sbatch command"
    found = [(value, on_line) for value in clues.line.values(option, clues.script_name)]
    if in_script := parse_options(directives(clues.script_text)).get(option):
        found.append((in_script, clues.script_source))
    if option == "--output":
        found.append((default_pattern(job.id), "Slurm's default name"))
    found += [(value, on_line) for value in clues.line.values_after_wrap(option)]
    return [LogFile(path, source) for pattern, source in found if (path := log_path(pattern, job))]


_Files = dict[Search, ScriptFile]
"""The scripts read so far. Many arrays come from one script."""


class FinishedJobLookup:
    """Looks up what a job's record lacks: its log, its submission, its tag and its array's tasks."""

    def __init__(
        self,
        run: Callable[[Command], Awaitable[Result]],
        accounting: Accounting,
        forgets_before: Callable[[], Awaitable[float]],
    ) -> None:
        """`forgets_before` gives the time before which a job that ended has left the controller."""
        self._forgets_before = forgets_before
        self._run = run
        self._accounting = accounting
        self._ask_accounting = accounting.ask_unless_it_hangs
        self._clues: dict[object, Clues] = {}
        self._files_hung_at = -math.inf

    async def locate_log(self, job: Job, *, stderr: bool) -> Sequence[LogFile]:
        job = with_log_paths(job)
        # The tasks of an array were submitted together.
        key = (job.array_id or job.id, job.submit)
        if not job.stdout and not job.active and key not in self._clues:
            fields = await self._accounting_fields(job, ("StdOut", "StdErr", "SubmitLine"))
            output, errors = (parsing.path(fields.get(field, "")) for field in ("StdOut", "StdErr"))
            job = with_log_paths(replace(job, stdout_pattern=output, stderr_pattern=errors))
            if not job.stdout:
                clues = await self._gather_clues(job, SubmitLine(fields.get("SubmitLine", ""), job.name))
                self._clues = dict(list(self._clues.items())[-_MAX_CACHED_CLUES:]) | {key: clues}
        if job.stdout:
            return [LogFile((stderr and job.stderr) or job.stdout)]
        return [] if job.active else guesses(job, self._clues[key], stderr=stderr)

    async def original_submission(self, job: Job) -> OriginalSubmission:
        fields = await self._accounting_fields(job, ("SubmitLine",))
        text = fields.get("SubmitLine") or None
        line = SubmitLine(text or "", job.name)
        name, on_disk = ("", "") if line.is_wrapped else await self._script_on_disk(job, line, whole=True)
        in_queue = query("scontrol", "write", "batch_script", job.array_id or job.id, "-")
        # Until accounting has this job, a script under its id is an earlier job's.
        script = await self._stored_script(job) if fields else ""
        script = script or _from_shebang((await self._run(in_queue)).output)
        if not (script or on_disk) or not job.workdir:
            raise NotFound(
                f"The script of {job.ref} is not known",
                "Slurm has not kept it, and it is not in the job's working directory.",
                "Submit it as a new job. An interactive job has no script.",
            )
        warnings = [] if script else [f"Slurm has not kept its script, and {name} may have changed since"]
        in_line = name if f" {name} " in f"{text} " else None
        return parse_submission(job, text, script or on_disk, in_line or None, warnings)

    async def launch_of(self, job: Job) -> Launch:
        # The controller has a wrapped command in the job's script, and older releases list the arguments.
        if job.active and not job.from_accounting:
            is_a_script = posixpath.basename((job.command or "").partition(" ")[0]) == job.name
            script = "" if is_a_script else await self._queued_script_header(job)
            if not (queued := parse_launch(job, "", script)).is_partial or not job.command:
                return queued
        seconds = None if job.from_accounting else SHORT_TIMEOUT
        line = (await self._accounting_fields(job, ("SubmitLine",), seconds)).get("SubmitLine", "")
        script = ""
        # Only its script has a wrapped command with its quotes, or at all before 21.08.
        if SubmitLine(line, job.name).is_wrapped or not (line or job.command):
            # Until accounting has this job, a script under its id is an earlier job's.
            script = await self._stored_script(job) if line else ""
            script = script or await self._queued_script_header(job)
        return parse_launch(job, line, script)

    async def tag_of(self, job: Job) -> str | None:
        if job.tag is not None:
            return job.tag
        line = (await self._submit_lines([job]) or {}).get(parent_id_of(job.id))
        return sbatch.tag_in_submit_line(line) if line else None

    async def submitted_tasks(self, jobs: Sequence[Job]) -> SubmittedTasks:
        result = SubmittedTasks()
        files: _Files = {}
        for start in range(0, len(jobs), _MAX_ARRAYS_PER_QUERY):
            await self._add_tasks(jobs[start : start + _MAX_ARRAYS_PER_QUERY], files, result)
        return result

    async def _add_tasks(self, jobs: Sequence[Job], files: _Files, result: SubmittedTasks) -> None:
        texts = await self._submit_lines(jobs)
        found: dict[str, str | None] = {}
        in_script: dict[str, tuple[Job, SubmitLine]] = {}
        for job in jobs:
            array = parent_id_of(job.id)
            line = SubmitLine((texts or {}).get(array, ""), job.name)
            scripts = (path for path in line.possible_scripts() if posixpath.basename(path) == job.name)
            given = (*line.values("--array", next(scripts, None)), *line.values_after_wrap("--array"))
            found[array] = _matching_indexes(job, given)
            if not found[array] and not line.is_wrapped:
                in_script[array] = job, line
        from_scripts, unread = await self._tasks_in_scripts(in_script, texts or {}, files)
        result.indexes |= {array: tasks for array, tasks in (found | from_scripts).items() if tasks}
        result.with_line.update(texts or ())
        result.unanswered.update(found if texts is None else unread - result.indexes.keys())

    async def _tasks_in_scripts(
        self, in_script: Mapping[str, tuple[Job, SubmitLine]], in_accounting: Collection[str], files: _Files
    ) -> tuple[dict[str, str | None], set[str]]:
        """Returns the indexes of each array's `#SBATCH --array`, and the arrays whose script went unread."""
        # Until accounting has this job, a script under its id is an earlier job's.
        accounted = [job for array, (job, _) in in_script.items() if array in in_accounting]
        stored = await self._stored_script_headers(accounted)
        headers = {
            array: (stored or {}).get(array) or await self._queued_script_header(job)
            for array, (job, _) in in_script.items()
        }
        searches = {
            array: _search(job, line)
            for array, (job, line) in in_script.items()
            if not headers[array] and job.workdir and _first_submit(job)
        }
        await self._read_files(searches.values(), files)
        found = {}
        for array, (job, _) in in_script.items():
            file = files.get(searches.get(array, ()), ScriptFile())
            text = file.text if file.changed < _first_submit(job) else headers[array]
            found[array] = _matching_indexes(job, [parse_options(directives(text)).get("--array", "")])
        unread = {array for array, search in searches.items() if search not in files}
        unread.update(in_script if stored is None else ())
        return found, unread

    async def _queued_script_header(self, job: Job) -> str:
        if job.from_accounting or (not job.active and last_moment(job) < await self._forgets_before()):
            return ""
        queued = query("read-queued-script", parent_id_of(job.id), through=_QUEUED_SCRIPT_HEADER)
        return _from_shebang(await self._output(queued))

    async def _read_files(self, searches: Iterable[Search], files: _Files) -> None:
        """Adds the scripts of these searches to `files`, unless the file system has hung lately."""
        if time.monotonic() - self._files_hung_at < _SKIP_HUNG_FILES_FOR:
            return
        try:
            files |= await read_first_scripts(self._run, set(searches) - files.keys(), whole=False)
        except ConnectionLost:
            raise
        except SlurmtuiError:
            self._files_hung_at = time.monotonic()

    async def _submit_lines(self, jobs: Sequence[Job]) -> dict[str, str] | None:
        """Returns the submit lines by job or array, not of other jobs with the same ids. None on failure."""
        if (has_them := await self._accounting.has_field("SubmitLine")) is not True:
            return None if has_them is None else {}
        token = new_token()
        result = await self._ask_accounting(
            query("submit-line", _jobs_argument(jobs), token, through=_SUBMIT_LINES)
        )
        if has_failed(result) and NO_ACCOUNTING not in result.stderr_text:
            return None
        times = {
            (parent_id_of(job.id), moment)
            for job in jobs
            for moment in (job.submit, job.first_submit)
            if moment
        }
        read_time = await self._accounting.times.reader("sacct", result)
        records = filter(None, split_records(result.stdout, token, 3))
        return {
            array: line for array, submit, line in records if (array, read_time(submit)) in times and line
        }

    async def _stored_script_headers(self, jobs: Sequence[Job]) -> dict[str, str] | None:
        """Returns the header of the script that accounting stored, by array. None if accounting fails."""
        if not jobs:
            return {}
        command = query("read-stored-scripts", _jobs_argument(jobs), through=_STORED_SCRIPT_HEADERS)
        if has_failed(result := await self._ask_accounting(command)):
            return None
        _, *parts = re.split(r"(?m)^Batch Script for ([0-9]+)$", result.output)
        return dict(zip(parts[::2], map(_from_shebang, parts[1::2]), strict=True))

    async def _output(self, command: Command) -> str:
        """Returns the command's output, or "" if it fails to run. Raises only if the connection is lost."""
        try:
            return (await self._run(command)).output
        except ConnectionLost:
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
        search = _search(job, line)
        file = (await read_first_scripts(self._run, [search], whole=whole)).get(search, ScriptFile())
        return file.name, file.text

    async def _accounting_fields(
        self, job: Job, wanted: Sequence[str], seconds: float | None = None
    ) -> dict[str, str]:
        """Returns the wanted fields that this release has, for this job and not an earlier one of its id."""
        known = await self._accounting.fields(Lane.ACTION, seconds or self._accounting.timeout)
        fields = sacct.fields_among(known, ("JobID", "Submit", *wanted))
        token = new_token()
        command = sacct.sacct_command(token, fields, f"--jobs={ids.to_ask_for([job.id])[0]}")
        result = await self._accounting.ask(command, seconds or self._accounting.timeout)
        read_time, times = (
            await self._accounting.times.reader("sacct", result),
            {job.submit, job.first_submit} - {None},
        )
        records = [
            dict(zip(fields, record, strict=True))
            for record in split_records(result.stdout, token, len(fields))
            # Accounting may not know yet of a requeue, which resets the submit time.
            if record and (read_time(record[1]) in times or (job.restarts and record[0] == job.id))
        ]
        return next(
            (record for record in records if record["JobID"] == job.id), records[0] if records else {}
        )

    async def _stored_script(self, job: Job) -> str:
        """Returns the script that accounting stored.

        Empty before 21.08, unless the site stores scripts, and if the job's id has had different ones.
        """
        result = await self._ask_accounting(
            query("sacct", f"--jobs={job.array_id or job.id}", "--batch-script")
        )
        # It is printed for each record that has it, under a heading and before a blank line.
        scripts = {
            _from_shebang(part).rstrip("\n") for part in result.output.split("\nBatch Script for ")
        } - {""}
        return f"{scripts.pop()}\n" if len(scripts) == 1 else ""


def _search(job: Job, line: SubmitLine) -> Search:
    # Unless it is given a name, sbatch names a job after its script.
    return job.workdir or "", *line.possible_scripts(), job.name


def _first_submit(job: Job) -> int:
    """Returns when the job was first submitted, or 0 if unknown. A requeue resets the submit time."""
    return job.first_submit or (0 if job.restarts else job.submit or 0)


def _jobs_argument(jobs: Sequence[Job]) -> str:
    """Returns ids for `--jobs`. A task that accounting is known to have saves it listing the whole array."""
    return ",".join(ids.to_ask_for(job.id if job.from_accounting else parent_id_of(job.id) for job in jobs))


def _matching_indexes(job: Job, values: Iterable[str]) -> str | None:
    """Returns the indexes of the first --array value that has the job's tasks. Any other was overridden."""
    own = [index for indexes in task_ranges(job.id) if indexes for index in (indexes[0], indexes[-1])]
    for value in values:
        if found := re.fullmatch(rf"\[?({INDEX_LIST})\]?(?:%[0-9]+)?\]?", value):
            ranges = index_ranges(found[1])
            if all(any(index in indexes for indexes in ranges) for index in own):
                return found[1]
    return None


def _from_shebang(output: str) -> str:
    _, shebang, rest = output.partition("#!")
    return shebang + rest
