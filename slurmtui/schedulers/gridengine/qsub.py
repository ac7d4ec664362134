"""Submitting to Grid Engine: the qsub command and its reply, warnings, and an old job's submission."""

import math
import posixpath
import re
from contextlib import suppress

from slurmtui.base.text import decode, encode
from slurmtui.errors import ActionFailed, NotFound, Uncertain, Unreachable, UsageError, WrongOption
from slurmtui.model.job import Job
from slurmtui.model.job_id import INDEX_LIST, index_list, index_ranges, parent_id_of
from slurmtui.model.spec import MAX_TASKS
from slurmtui.model.submission import (
    MAX_SCRIPT_BYTES,
    OriginalSubmission,
    Submission,
    SubmitResult,
    normalize_script,
)
from slurmtui.remote.command import NO_SUCH_PROGRAM, SIGNALLED, Command, Result, script
from slurmtui.remote.host import Host
from slurmtui.remote.shell_pool import Lane
from slurmtui.schedulers import submit_once
from slurmtui.schedulers.base import NoHistory
from slurmtui.schedulers.gridengine import options, values
from slurmtui.schedulers.gridengine.metadata import ONLY_TASKS, TAG, JobMetadataFiles, JobRequest
from slurmtui.schedulers.gridengine.options import Option
from slurmtui.schedulers.gridengine.qacct import QacctCache
from slurmtui.schedulers.gridengine.queue import LONGEST_QSUB, Queue, failure, matches_submit
from slurmtui.schedulers.submit_once import INPUT_FILE, AnswerLost, NotTaken, SubmitOnce, make_log_folders

_TIMEOUT = 180
_JOB_ID = re.compile(r"^submitted ([0-9]+) at ([0-9]+)$", re.MULTILINE)
_NEVER_SENT = ("Connection refused", "unable to contact qmaster", "unable to read qmaster name")
_ANSWER_LOST = ("failed receiving gdi request", "Error reading answer list", "got read error", "timeout")
_HINTS = {
    "unknown resource": "`qconf -sc` lists the resources. Set gpu_resource or memory_resource in the config.",
    "parallel environment": "`qconf -spl` lists them. Set parallel_environment in the config.",
    "unknown queue": "`qconf -sql` lists the queues.",
}
_OPTIONS_WITHOUT_JOB_ID = {
    ("-sync", "y"): "Use --follow instead.",
    ("-verify", ""): "Use --dry-run to see what would be submitted.",
    ("-w", "v"): "Use --dry-run to see what would be submitted.",
    ("-w", "p"): "Use --dry-run to see what would be submitted.",
    ("-help", ""): "Leave it out.",
}

# -t takes one range. For any other list the array goes in held, and loses the tasks in between.
# A site's wrapper may print numbers of its own, so the tag decides among several, and before any qdel.
_SUBMIT = r"""
gaps=$1 release=$2 tag=$3
shift 3
now=$(date +%s)
answer=$("$@")
status=$?
id=$(printf '%s\n' "$answer" | sed -n 's/^\([0-9][0-9]*\)\(\.[-0-9:]*\)\{0,1\}$/\1/p' | sort -u)
case $id in
*[!0-9]*) id=$(for each in $id; do qstat -j "$each" 2>/dev/null | grep -qF "$tag" && echo "$each"; done) ;;
?*) if [ -n "$gaps" ] && about=$(qstat -j "$id" 2>/dev/null); then
      case $about in *"$tag"*) ;; *) id= ;; esac
    fi ;;
esac
printf '%s\n' "$answer" | grep -v '^[0-9][-0-9.:]*$'
[ -n "$id" ] || exit $status
if [ -n "$gaps" ]; then
  if ! printf "$id.%s\n" $gaps | xargs qdel >/dev/null; then
    qdel "$id" >&2
    echo "The tasks that were not asked for could not be taken out of job $id." >&2
    exit 1
  fi
  [ -z "$release" ] || qrls "$id" >/dev/null || echo "Job $id is still held. Release it." >&2
fi
echo "submitted $id at $now"
"""

_UNMET = {
    "gpu_type": "Grid Engine has no GPU types, so {} is not asked for; a queue or a native -l may choose one",
    "qos": "Grid Engine has no QOS, so {} is not asked for",
    "nodes": "Grid Engine cannot be asked for {} nodes; a native -pe may spread the job's slots",
}


def check(submission: Submission) -> None:
    """Raises UsageError for options that qsub would understand differently than the user meant."""
    for option in options.parse(submission.native_options):
        if not option[0].startswith("-") or option[0].startswith("--"):
            raise WrongOption(
                f"{option[0]} is neither an option of qsub nor an option's value",
                hint="Give one script, and after it only qsub's options, such as -l h_rt=600.",
            )
    given = options.all_options(submission)
    for option in (
        *options.parse(submission.native_options)[-1:],
        *options.directives(submission.script)[-1:],
    ):
        if options.parse([*option, "-h"])[0] != option:
            raise UsageError(f"{' '.join(option)} lacks a value", hint="`man qsub` says what it takes.")
    for name, *value in given:
        if hint := _OPTIONS_WITHOUT_JOB_ID.get((name, "".join(value)[:1])):
            raise WrongOption(f"With {' '.join((name, *value))}, qsub gives no job id in time", hint=hint)
    if (options.last(given, "-b") or "").startswith("y"):
        raise WrongOption("With -b y, qsub would not keep the script", hint="Leave it out.")
    if submission.after_success:
        raise UsageError(
            "Grid Engine cannot wait for a job to succeed, only for it to end",
            hint="Let it wait for any end instead, and have the script check what it needs.",
        )
    _tasks(given)


def name_of(submission: Submission) -> tuple[str, str]:
    """Returns the name that was asked for, and the one that the job gets."""
    asked = options.last(options.all_options(submission), "-N") or submission.file_name
    return asked, options.valid_name(asked)


def qsub_command(submission: Submission) -> Command:
    given, command_line = options.all_options(submission), options.parse(submission.native_options)
    if encode(f"\n{options.END_OF_HEADER}\n") in submission.script:
        # No line of a job file's command, or of a sweep's values, may be taken for an option.
        command_line = [("-C", f"#{submission.tag}"), *_last_of_each(given)]
    added: list[Option] = [("-N", name_of(submission)[1]), ("-ac", f"{TAG}={submission.tag}")]
    if not options.has(given, "-cwd", "-wd"):
        added.append(("-cwd",))
    if not options.has(given, "-S") and (shell := _interpreter(submission.script)):
        # Unless a queue's shell_start_mode is unix_behavior, the #! line counts for nothing.
        added.append(("-S", shell))
    if submission.after_end:
        waits = (options.last(given, "-hold_jid"), *map(parent_id_of, submission.after_end))
        added.append(("-hold_jid", ",".join(filter(None, waits))))
    gaps: list[str] = []
    if tasks := _tasks(given):
        step = math.gcd(*(task - tasks[0] for task in tasks)) or 1
        added.append(("-t", f"{tasks[0]}-{tasks[-1]}:{step}"))
        if unwanted := set(range(tasks[0], tasks[-1], step)).difference(tasks):
            gaps = index_list(sorted(unwanted)).split(",")
            added.append(("-ac", f"{ONLY_TASKS}={index_list(tasks).replace(',', '+')}"))
    holding = bool(gaps) and not options.has(given, "-h")
    command_line = options.without(command_line, {option[0] for option in added} - {"-ac"})
    arguments = options.flatten([*command_line, *added, *([("-h",)] if holding else []), ("-terse",)])
    argv = ("qsub", *arguments, submission.path or INPUT_FILE, *submission.arguments)
    return Command(
        script("submit", _SUBMIT, " ".join(gaps), "yes" if holding else "", f"{TAG}={submission.tag}", *argv),
        cwd=submission.workdir,
        input=b"" if submission.path else submission.script,
        timeout=_TIMEOUT,
        shown=str(Command(argv)),
    )


def parse_qsub(result: Result, cluster: str) -> tuple[SubmitResult, int]:
    """Returns the result, and the cluster's time from just before qsub ran."""
    lines = f"{_JOB_ID.sub('', result.output)}\n{result.stderr_text}".splitlines()
    warnings = tuple(line for line in lines if line.strip() not in ("", "Exiting."))
    message = "\n".join(warnings[:20])
    # Beside a refusal, a number is a wrapper's own, or that of its second try.
    if (found := _JOB_ID.search(result.output)) and "Unable to run job" not in message:
        return SubmitResult(cluster, found[1], warnings), int(found[2])
    if any(phrase in message for phrase in _NEVER_SENT):
        raise NotTaken(f"Grid Engine's qmaster on {cluster} is not answering", message, "Try again later.")
    # A refusal has a message. Without one, a full disk has cut the answer short.
    if (
        not message
        or result.status == 0
        or result.status > SIGNALLED
        or any(phrase in message for phrase in _ANSWER_LOST)
    ):
        raise AnswerLost(f"qsub on {cluster} gave no job id", message)
    fix = next((fix for phrase, fix in _HINTS.items() if phrase in message), None)
    raise ActionFailed(
        f"{cluster} refused the job", message, fix or "Correct the script or its options, and submit again."
    )


def expected_request(submission: Submission, number: str = "0", submit: int = 0) -> JobRequest:
    """Returns the request as the submission alone gives it, without the site's defaults."""
    given = options.all_options(submission)
    stdout, stderr = (_for_any_host(options.last(given, name)) for name in ("-o", "-e"))
    return JobRequest(
        number=number,
        submit=submit,
        name=name_of(submission)[1],
        workdir=posixpath.normpath(posixpath.join(submission.workdir, options.last(given, "-wd") or "")),
        stdout=stdout,
        stderr=stderr,
        merged=(options.last(given, "-j") or "").startswith("y"),
        tasks=index_list(tasks) if (tasks := _tasks(given)) else None,
        slots=values.leading_int(options.last(given, "-pe", 2)) or 1,
        parallel_environment=options.last(given, "-pe"),
        requests=options.hard_requests(given),
        script=submission.path,
        arguments=submission.arguments,
        tag=submission.tag,
    )


def _for_any_host(paths: str | None) -> str | None:
    """Returns the first path in `[[host]:]path,...` that names no host."""
    plain = (path.removeprefix(":") for path in (paths or "").split(",") if ":" not in path[1:])
    return next(plain, None) or None


def _last_of_each(given: list[Option]) -> list[Option]:
    """Drops all but the last of each single-valued option.

    On one command line qsub warns if these come twice, and joins two queues.
    """
    single = ("-pe", "-q", "-A", "-tc", "-S", "-j", "-o", "-e")
    return [
        option
        for position, option in enumerate(given)
        if option[0] not in single or not options.has(given[position + 1 :], option[0])
    ]


def _tasks(given: list[Option]) -> list[int]:
    if (text := options.last(given, "-t")) is None:
        return []
    ranges = index_ranges(text) if re.fullmatch(INDEX_LIST, text) else []
    if not ranges or not all(ranges):
        raise UsageError(
            f"{text[:80]} is not a list of array tasks", hint="Write it as 1-10, 1-9:2 or 1,3,7."
        )
    first, end = min(indexes.start for indexes in ranges), max(indexes.stop for indexes in ranges)
    if not first:
        raise UsageError(
            f"An array's tasks start at 1 on Grid Engine, and {text[:80]} has a task 0",
            hint="Count from 1, or use a [sweep], which runs on every scheduler.",
        )
    if (len(ranges[0]) if len(ranges) == 1 else end - first) > 10 * MAX_TASKS:
        raise UsageError(f"{text[:80]} is too large an array", hint="Split it into several.")
    return sorted({task for indexes in ranges for task in indexes})


def _interpreter(content: bytes) -> str | None:
    shebang = decode(content.partition(b"\n")[0]).removeprefix("#!").split()
    if shebang and posixpath.basename(shebang[0]) == "env":
        return f"/bin/{shebang[1]}" if shebang[1:] in (["bash"], ["sh"]) else None
    return shebang[0] if shebang and re.fullmatch(r"/[\w./+-]+", shebang[0]) else None


class GridEngineSubmitter:
    """Submits jobs, warns of what they will not get, and rebuilds the submission of an old one."""

    def __init__(
        self, host: Host, queue: Queue, metadata_files: JobMetadataFiles, accounting: QacctCache
    ) -> None:
        self._host = host
        self._queue = queue
        self._metadata_files = metadata_files
        self._accounting = accounting
        self._resources = ""

    async def warnings_for(self, submission: Submission) -> tuple[str, ...]:
        check(submission)
        given = options.all_options(submission)
        context = values.requests(",".join(option[-1] for option in given if option[0] == "-ac"))
        warnings = [
            text.format(context[key])
            for what, text in _UNMET.items()
            if (key := options.UNMET + what) in context
        ]
        asked, name = name_of(submission)
        if asked != name or f"{options.UNMET}name" in context:
            warnings.append(f"It is named {name}, as Grid Engine does not take the name that was given")
        if re.search(rb"(?m)^#SBATCH", submission.script) and not options.directives(submission.script):
            warnings.append(
                "Grid Engine does not read #SBATCH lines, so the job gets none of what they ask for"
            )
        if any("_" in job_id for job_id in submission.after_end):
            warnings.append("It waits for the whole array, as Grid Engine cannot wait for one task")
        request, gpu = expected_request(submission), self._queue.cell.names.gpu
        if (
            request.slots > 1
            and (gpus := values.leading_int(request.requests.get(gpu)))
            and await self._is_per_slot(gpu)
        ):
            warnings.append(
                f"{gpu} is counted for each slot here, so the job takes {gpus * request.slots} GPUs"
            )
        return tuple(warnings)

    async def submit(self, submission: Submission) -> SubmitResult:
        check(submission)
        await make_log_folders(self._host, self._queue.cell.log_folders(expected_request(submission)), "-o")
        return await self._qsub(submission).send(qsub_command(submission), "script")

    async def find_submitted(self, submission: Submission, age: float) -> SubmitResult | None:
        return await self._qsub(submission).find(age)

    def _qsub(self, submission: Submission) -> "_Qsub":
        return _Qsub(self._host, submission, self._queue, self._metadata_files, self._accounting)

    async def original_submission(self, job: Job) -> OriginalSubmission:
        number = parent_id_of(job.id)
        await self._metadata_files.read([number], Lane.ACTION)
        request = self._metadata_files.facts.get(number)
        # The metadata may be of a later job with the same number.
        if (
            not request
            or not matches_submit(request, job.submit or 0)
            or not request.script
            or not request.workdir
        ):
            raise NotFound(
                f"Grid Engine does not keep the script of {job.ref}", hint="Submit it as a new job."
            )
        read = await self._host.run(Command(("head", "-c", str(MAX_SCRIPT_BYTES + 1), "--", request.script)))
        if read.status:
            raise NotFound(f"The script of {job.ref} is gone", read.stderr_text, "Submit it as a new job.")
        content = normalize_script(read.stdout, request.script)
        submission = Submission(
            script=content,
            file_name=posixpath.basename(request.script),
            path=request.script if content == read.stdout else None,
            workdir=request.workdir,
            native_options=tuple(options.flatten(_options_of(request, options.directives(content)))),
            arguments=request.arguments,
        )
        warnings = (
            f"This is {request.script} as it is now; Grid Engine keeps no copy",
            "Of qsub's command line only the name, queue, resources, tasks and logs are known",
        )
        return OriginalSubmission(submission, warnings)

    async def _is_per_slot(self, resource: str) -> bool:
        self._resources = table = self._resources or (await self._host.run(Command(("qconf", "-sc")))).output
        return any(resource in row[:2] and row[5:6] == ["YES"] for row in map(str.split, table.splitlines()))


class _Qsub(SubmitOnce):
    scheduler_name, program = "Grid Engine", "qsub"
    longest_request = LONGEST_QSUB

    def __init__(
        self,
        host: Host,
        submission: Submission,
        queue: Queue,
        metadata_files: JobMetadataFiles,
        accounting: QacctCache,
    ) -> None:
        super().__init__(host, submission)
        self._queue = queue
        self._metadata_files = metadata_files
        self._accounting = accounting

    async def _parse_answer(self, answer: Result) -> SubmitResult:
        """Returns the job in qsub's answer, and records its request unless a poll already has."""
        if answer.status == NO_SUCH_PROGRAM:
            missing = failure(self._host, "qsub", answer)
            raise submit_once.NotTaken(missing.title, missing.detail, missing.hint)
        submitted, before = parse_qsub(answer, self._host.name)
        # The job exists, so nothing that goes wrong from here on may fail the submit.
        with suppress(Unreachable):
            if self._is_late:
                await self._metadata_files.read([submitted.job_id], Lane.ACTION)
            recorded = self._metadata_files.facts.get(submitted.job_id)
            if not recorded or recorded.submit < before:
                request = expected_request(self._submission, submitted.job_id, before)
                await self._queue.save_requests([request], Lane.ACTION)
            await self._queue.fetch_and_save([submitted.job_id], Lane.ACTION)
        return submitted

    async def _look(self) -> tuple[str | None, bool]:
        if self._is_late:
            await self._metadata_files.read_recent(int(self._age) + LONGEST_QSUB)
        await self._queue.jobs(Lane.ACTION)
        recorded = self._metadata_files.facts.values()
        return next(
            (request.number for request in recorded if request.tag == self._submission.tag), None
        ), True

    async def _check_ended(self, uncertain_error: Uncertain | None) -> None:
        """Raises Uncertain if an ended job has this one's name and time, as accounting keeps no tag."""
        try:
            if matches := await self._unrecorded_matches():
                raise submit_once.uncertain(self._host, f"Job {matches[0]}, which has ended, may be this one")
        except NoHistory as error:
            if uncertain_error:
                raise submit_once.uncertain(self._host, error.title) from None

    async def _unrecorded_matches(self) -> list[str]:
        """Returns the jobs in accounting with this one's name and time, whose tag was never seen."""
        await self._accounting.read_span(int(self._age) + LONGEST_QSUB, 0)
        name, sent = name_of(self._submission)[1], self._queue.now - self._age
        similar = [
            record.request
            for number in self._accounting.numbers
            for record in self._accounting.of(number)
            if record.request.name == name and abs(record.request.submit - sent) <= LONGEST_QSUB
        ]
        await self._metadata_files.read({request.number for request in similar}, Lane.ACTION)
        recorded = self._metadata_files.facts
        return [
            request.number
            for request in similar
            if request.number not in recorded or not matches_submit(recorded[request.number], request.submit)
        ]


def _options_of(request: JobRequest, in_script: list[Option]) -> list[Option]:
    """Returns the qsub options that repeat a request, without those that the script already gives."""
    simple = {
        "-N": request.name,
        "-wd": request.workdir,
        "-q": request.queue,
        "-o": request.stdout,
        "-e": request.stderr,
        "-j": "y" if request.merged else None,
        "-t": request.tasks,
        "-tc": request.cap and str(request.cap),
    }
    environment = request.parallel_environment
    return [
        *(
            (name, value)
            for name, value in simple.items()
            if value and value != options.last(in_script, name)
        ),
        *([("-pe", environment, str(request.slots))] if environment else []),
        *(("-l", f"{name}={value}") for name, value in request.requests.items()),
    ]
