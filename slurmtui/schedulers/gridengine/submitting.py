"""Submits to Grid Engine: says what a job will not get, sends it once, and finds how an old one was sent."""

import posixpath
import re
from contextlib import suppress

from slurmtui.errors import NotFound, Uncertain, Unreachable
from slurmtui.model.job import Job
from slurmtui.model.job_id import family_of
from slurmtui.model.submission import MAX_SCRIPT_BYTES, Recalled, Receipt, Submission, mend_script
from slurmtui.remote.command import NO_SUCH_PROGRAM, Command, Result
from slurmtui.remote.host import Host
from slurmtui.remote.shell_pool import Lane
from slurmtui.schedulers import submit_once
from slurmtui.schedulers.base import NoHistory
from slurmtui.schedulers.gridengine import options, qsub, values
from slurmtui.schedulers.gridengine.accounting import Accounting
from slurmtui.schedulers.gridengine.facts import Facts
from slurmtui.schedulers.gridengine.notebook import Notebook
from slurmtui.schedulers.gridengine.queue import Queue, failure
from slurmtui.schedulers.gridengine.records import LONGEST_QSUB, is_of
from slurmtui.schedulers.submit_once import SubmitOnce, make_log_folders

_UNMET = {
    "gpu_type": "Grid Engine has no GPU types, so {} is not asked for; a queue or a native -l may choose one",
    "qos": "Grid Engine has no QOS, so {} is not asked for",
    "nodes": "Grid Engine cannot be asked for {} nodes; a native -pe may spread the job's slots",
}


class Submitter:
    def __init__(self, host: Host, queue: Queue, notebook: Notebook, accounting: Accounting) -> None:
        self._host = host
        self._queue = queue
        self._notebook = notebook
        self._accounting = accounting
        self._resources = ""

    async def review(self, submission: Submission) -> tuple[str, ...]:
        qsub.check(submission)
        given = options.all_options(submission)
        context = values.requests(",".join(each[-1] for each in given if each[0] == "-ac"))
        notices = [
            text.format(context[key])
            for what, text in _UNMET.items()
            if (key := options.UNMET + what) in context
        ]
        asked, name = qsub.name_of(submission)
        if asked != name or f"{options.UNMET}name" in context:
            notices.append(f"It is named {name}, as Grid Engine does not take the name that was given")
        if re.search(rb"(?m)^#SBATCH", submission.script) and not options.directives(submission.script):
            notices.append(
                "Grid Engine does not read #SBATCH lines, so the job gets none of what they ask for"
            )
        if any("_" in job_id for job_id in submission.after_end):
            notices.append("It waits for the whole array, as Grid Engine cannot wait for one task")
        facts, gpu = qsub.expected_facts(submission), self._queue.cell.names.gpu
        if (
            facts.slots > 1
            and (gpus := values.whole(facts.requests.get(gpu)))
            and await self._is_for_each_slot(gpu)
        ):
            notices.append(f"{gpu} is counted for each slot here, so the job takes {gpus * facts.slots} GPUs")
        return tuple(notices)

    async def submit(self, submission: Submission) -> Receipt:
        qsub.check(submission)
        await make_log_folders(
            self._host, self._queue.cell.log_folders(qsub.expected_facts(submission)), "-o"
        )
        return await self._qsub(submission).send(qsub.qsub_command(submission), "script")

    async def find_submitted(self, submission: Submission, age: float) -> Receipt | None:
        return await self._qsub(submission).find(age)

    def _qsub(self, submission: Submission) -> "_Qsub":
        return _Qsub(self._host, submission, self._queue, self._notebook, self._accounting)

    async def recall(self, job: Job) -> Recalled:
        number = family_of(job.id)
        await self._notebook.read([number], Lane.ACTION)
        facts = self._notebook.facts.get(number)
        # The notes may be of a later job with its number.
        if not facts or not is_of(facts, job.submit or 0) or not facts.script or not facts.workdir:
            raise NotFound(f"Grid Engine does not keep the script of {job.ref}", hint="Submit it anew.")
        read = await self._host.run(Command(("head", "-c", str(MAX_SCRIPT_BYTES + 1), "--", facts.script)))
        if read.status:
            raise NotFound(f"The script of {job.ref} is gone", read.complaint, "Submit it anew.")
        content = mend_script(read.stdout, facts.script)
        submission = Submission(
            script=content,
            file_name=posixpath.basename(facts.script),
            path=facts.script if content == read.stdout else None,
            workdir=facts.workdir,
            native_options=tuple(options.words_of(_options_of(facts, options.directives(content)))),
            arguments=facts.arguments,
        )
        doubts = (
            f"This is {facts.script} as it is now; Grid Engine keeps no copy",
            "Of qsub's command line only the name, queue, resources, tasks and logs are known",
        )
        return Recalled(submission, doubts)

    async def _is_for_each_slot(self, resource: str) -> bool:
        self._resources = table = self._resources or (await self._host.run(Command(("qconf", "-sc")))).output
        return any(resource in row[:2] and row[5:6] == ["YES"] for row in map(str.split, table.splitlines()))


class _Qsub(SubmitOnce):
    scheduler_name, program = "Grid Engine", "qsub"
    longest_request = LONGEST_QSUB

    def __init__(
        self, host: Host, submission: Submission, queue: Queue, notebook: Notebook, accounting: Accounting
    ) -> None:
        super().__init__(host, submission)
        self._queue = queue
        self._notebook = notebook
        self._accounting = accounting

    async def _receipt(self, answer: Result) -> Receipt:
        """From qsub's answer. It notes the job, unless a poll has meanwhile noted all about it."""
        if answer.status == NO_SUCH_PROGRAM:
            missing = failure(self._host, "qsub", answer)
            raise submit_once.NotTaken(missing.title, missing.detail, missing.hint)
        receipt, before = qsub.parse_qsub(answer, self._host.name)
        # The job exists, so nothing that goes wrong from here on may fail the submit.
        with suppress(Unreachable):
            if self._is_late:
                await self._notebook.read([receipt.job_id], Lane.ACTION)
            noted = self._notebook.facts.get(receipt.job_id)
            if not noted or noted.submit < before:
                facts = qsub.expected_facts(self._submission, receipt.job_id, before)
                await self._queue.note([facts], Lane.ACTION)
            await self._queue.learn([receipt.job_id], Lane.ACTION)
        return receipt

    async def _look(self) -> tuple[str | None, bool]:
        if self._is_late:
            await self._notebook.read_recent(int(self._age) + LONGEST_QSUB)
        await self._queue.jobs(Lane.ACTION)
        noted = self._notebook.facts.values()
        return next((each.number for each in noted if each.tag == self._submission.tag), None), True

    async def _check_ended(self, doubt: Uncertain | None) -> None:
        """Accounting does not keep the tag, so any job there with its name and time may be this one."""
        try:
            if namesakes := await self._unnoted_namesakes():
                raise submit_once.uncertain(
                    self._host, f"Job {namesakes[0]}, which has ended, may be this one"
                )
        except NoHistory as error:
            if doubt:
                raise submit_once.uncertain(self._host, error.title) from None

    async def _unnoted_namesakes(self) -> list[str]:
        """The jobs in accounting that have its name and time, and whose tag nobody saw."""
        await self._accounting.read_span(int(self._age) + LONGEST_QSUB, 0)
        name, sent = qsub.name_of(self._submission)[1], self._queue.now - self._age
        alike = [
            record.facts
            for number in self._accounting.numbers
            for record in self._accounting.of(number)
            if record.facts.name == name and abs(record.facts.submit - sent) <= LONGEST_QSUB
        ]
        await self._notebook.read({each.number for each in alike}, Lane.ACTION)
        noted = self._notebook.facts
        return [
            each.number
            for each in alike
            if each.number not in noted or not is_of(noted[each.number], each.submit)
        ]


def _options_of(facts: Facts, in_script: list[options.Option]) -> list[options.Option]:
    simple = {
        "-N": facts.name,
        "-wd": facts.workdir,
        "-q": facts.queue,
        "-o": facts.stdout,
        "-e": facts.stderr,
        "-j": "y" if facts.merged else None,
        "-t": facts.tasks,
        "-tc": facts.cap and str(facts.cap),
    }
    environment = facts.parallel_environment
    return [
        *(
            (name, value)
            for name, value in simple.items()
            if value and value != options.last(in_script, name)
        ),
        *([("-pe", environment, str(facts.slots))] if environment else []),
        *(("-l", f"{name}={value}") for name, value in facts.requests.items()),
    ]
