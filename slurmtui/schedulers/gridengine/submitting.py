"""Submits to Grid Engine: says what a job will not get, sends it once, and finds how an old one was sent."""

import asyncio
import posixpath
import re
from contextlib import suppress

from slurmtui.errors import LoginRefused, NotFound, Uncertain, Unreachable
from slurmtui.model.job import Job
from slurmtui.model.job_id import family_of
from slurmtui.model.submission import MAX_SCRIPT_BYTES, Recalled, Receipt, Submission, mend_script
from slurmtui.remote.command import NO_SUCH_PROGRAM, Command
from slurmtui.remote.host import Host
from slurmtui.remote.pool import Lane
from slurmtui.schedulers import once
from slurmtui.schedulers.gridengine import options, qsub, values
from slurmtui.schedulers.gridengine.facts import Facts
from slurmtui.schedulers.gridengine.notebook import Notebook
from slurmtui.schedulers.gridengine.queue import Queue, failure
from slurmtui.schedulers.log_folders import make_log_folders

# A qmaster that was too busy to answer qsub may get to its request a little later.
_LOOKS, _SECONDS_BETWEEN_LOOKS = 3, 2
_UNMET = {
    "gpu_type": "Grid Engine has no GPU types, so {} is not asked for; a queue or a native -l may choose one",
    "qos": "Grid Engine has no QOS, so {} is not asked for",
    "nodes": "Grid Engine cannot be asked for {} nodes; a native -pe may spread the job's slots",
}


class Submitter:
    def __init__(self, host: Host, queue: Queue, notebook: Notebook) -> None:
        self._host = host
        self._queue = queue
        self._notebook = notebook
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
        try:
            result = await once.run_once(self._host, submission.tag, "script", qsub.command(submission))
            if result.status == NO_SUCH_PROGRAM:
                missing = failure(self._host, "qsub", result)
                raise once.NotTaken(missing.title, missing.detail, missing.hint)
            receipt, before = qsub.parse(result, self._host.name)
        except once.AnswerLost as error:
            return await self._find_by_tag(submission.tag, error)
        # The job exists, so nothing that goes wrong from here on may fail the submit.
        with suppress(Unreachable):
            await self._queue.note([qsub.expected_facts(submission, receipt.job_id, before)], Lane.ACTION)
            await self._queue.learn([receipt.job_id], Lane.ACTION)
        return receipt

    async def recall(self, job: Job) -> Recalled:
        number = family_of(job.id)
        await self._notebook.read([number], Lane.ACTION)
        facts = self._notebook.facts.get(number)
        if not facts or not facts.script or not facts.workdir or facts.workdir != job.workdir:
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

    async def _find_by_tag(self, tag: str, doubt: Uncertain) -> Receipt:
        """Not to find it proves nothing: it may have ended, and accounting does not keep the tag."""
        for look in range(_LOOKS):
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS if look else 0)
            with suppress(Unreachable, LoginRefused):
                await self._queue.jobs(Lane.ACTION)
            if found := next((each for each in self._notebook.facts.values() if each.tag == tag), None):
                return Receipt(
                    self._host.name, found.number, ("qsub gave no answer, but Grid Engine has the job",)
                )
        raise once.uncertain(self._host, doubt.detail)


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
