"""Slurm's controller and accounting in memory, answering the commands that slurmtui sends.

It runs arrays only. Their scripts really run, in the instant in which a task ends.
"""

import asyncio
import os
import re
import subprocess
import time
from collections import deque
from dataclasses import dataclass, field
from pathlib import Path

from slurmtui.model.command_log import CommandLog
from slurmtui.remote.command import Result, to_shell_code
from slurmtui.remote.host import Account, Host
from slurmtui.remote.local import LocalTransport
from slurmtui.remote.shell import Startup
from slurmtui.schedulers.slurm import sacct

USER = "user"
MIN_JOB_AGE = 300
MAX_ARRAY_SIZE = 4
FIRST_ID = 100
ACTIVE = ("PENDING", "RUNNING")

_LATENCY = 0.05
_TIME_TO_RECONNECT = 20
_NO_DATABASE = Result(1, b"", b"sacct: error: Problem talking to the database: Connection refused\n")
_SUBMIT_ERRORS = {
    "refused": b"sbatch: error: QOSMaxSubmitJobPerUserLimit\n",
    "timed out": b"sbatch: error: Batch job submission failed: Socket timed out on send/recv operation\n",
}
_SHELL_SCRIPTS = ("real-paths", "hash-files", "remove-files", "make-log-folders", "read-scripts", "git-state")


@dataclass(eq=False)
class Record:
    """One task, or those of an array that have not started, which go by the array's own number."""

    array: "Array"
    raw_id: int
    indexes: list[int]
    state: str = "PENDING"
    start: int | None = None
    end: int | None = None

    def copy(self, indexes=None):
        return Record(self.array, self.raw_id, indexes or [*self.indexes], self.state, self.start, self.end)

    @property
    def id(self):
        tasks = ",".join(map(str, self.indexes))
        return f"{self.array.id}_{tasks}" if self.start else f"{self.array.id}_[{tasks}]"

    def field(self, name, *, in_queue):
        array, node = self.array, "n1" if self.start else "" if in_queue else "None assigned"
        failed, seconds = self.state == "FAILED", int((self.end or time.time()) - (self.start or time.time()))
        log = f"{array.workdir}/slurm-{self.raw_id}.out"
        values = {
            ("JobArrayID",): self.id,
            ("JobID",): self.raw_id if in_queue else self.id,
            ("JobIDRaw",): self.raw_id,
            ("Name", "JobName"): array.name,
            ("UserName", "User"): USER,
            ("State",): self.state,
            ("Reason",): "None",
            ("Partition",): "batch",
            ("NodeList", "BatchHost"): node,
            ("NumNodes", "NNodes", "NumCPUs", "NCPUS", "BatchFlag", "PriorityLong"): 1,
            ("SubmitTime", "Submit"): array.submit,
            ("StartTime", "Start"): self.start or "None",
            ("EndTime", "End"): self.end or "Unknown",
            ("TimeUsed",): "0:00",
            ("ElapsedRaw", "CPUTimeRAW"): max(0, seconds),
            ("TimeLimit", "TimelimitRaw"): "UNLIMITED",
            ("exit_code",): 256 * failed,
            ("ExitCode",): f"{failed:d}:0",
            ("WorkDir",): array.workdir,
            ("StdOut", "StdErr"): log,
            ("Comment",): array.comment,
            ("SubmitLine",): array.line,
            ("RestartCnt",): 0,
            ("MinTime",): "0:00",
        }
        return str(next((value for names, value in values.items() if name in names), ""))


@dataclass(eq=False)
class Array:
    id: int
    name: str
    workdir: str
    submit: int
    comment: str
    line: str
    script: str
    max_running: int
    after: "Array | None"
    states: dict[int, str] = field(default_factory=dict)
    """What truly became of each task."""

    @property
    def active(self):
        return any(state in ACTIVE for state in self.states.values())


class SimulatedSlurm:
    def __init__(self):
        self.lag = 3
        """The seconds after which accounting records a change."""
        self.arrays = []
        self.next_id = FIRST_ID
        self.accounting_is_up = True
        self.next_submits = deque()
        """How each goes: "taken", "refused", "timed out", or "taken, timed out"."""
        self._queue = []
        self._backlog = deque()
        self._accounted = {}
        self._last_sent = {}
        self._reconnects_at = 0
        self._answers = {}

    # What happens on the cluster

    @property
    def running(self):
        return [record for record in self._queue if record.state == "RUNNING"]

    @property
    def startable(self):
        return [
            record
            for record in self._queue
            if record.state == "PENDING"
            and not (record.array.after and record.array.after.active)
            and sum(each.array is record.array for each in self.running) < record.array.max_running
        ]

    def start(self, waiting):
        """The last task to start takes over the array's own number."""
        task = waiting
        if len(waiting.indexes) > 1:
            task = Record(waiting.array, self._new_id(), [waiting.indexes.pop(0)])
            self._queue.append(task)
            self._changed(waiting)
        task.state, task.start = "RUNNING", int(time.time())
        self._changed(task)
        return task

    def finish(self, task, **variables):
        array, (index,) = task.array, task.indexes
        variables |= {"SLURM_ARRAY_JOB_ID": str(array.id), "SLURM_ARRAY_TASK_ID": str(index)}
        status = 1
        if os.path.isdir(array.workdir):
            with Path(array.workdir, f"slurm-{array.id}_{index}.out").open("w") as log:
                argv, environment = ["bash", "-c", array.script], os.environ | variables
                status = subprocess.call(argv, cwd=array.workdir, env=environment, stdout=log, stderr=log)
        task.state, task.end = "FAILED" if status else "COMPLETED", int(time.time())
        self._changed(task)

    def cancel(self, job_id):
        array_id, _, tasks = job_id.partition("_")
        for record in self._queue:
            hit = [index for index in record.indexes if not tasks or index in _indexes(tasks)]
            if record.array.id != int(array_id) or record.state not in ACTIVE or not hit:
                continue
            record.array.states |= dict.fromkeys(hit, "CANCELLED")
            if hit != record.indexes:
                # While others wait, nothing is left of them.
                record.indexes = [index for index in record.indexes if index not in hit]
            else:
                record.state, record.end = "CANCELLED", int(time.time())
                self._changed(record, self._last_sent[record])

    def set_accounting(self, *, up):
        """Once it is back, it answers for a while without what happened meanwhile."""
        self._catch_up()
        self.accounting_is_up, self._reconnects_at = up, time.time() + _TIME_TO_RECONNECT

    def sbatch(self, argv, script, workdir):
        text = "\n".join([*re.findall(r"(?m)^#SBATCH (.*)", script), *argv])
        options = dict(re.findall(r"(?m)^(--[\w-]+)=(.*)", text))
        tasks, _, cap = options["--array"].partition("%")
        after = options.get("--dependency", "").partition(":")[2]
        array = Array(
            id=self._new_id(),
            name=options["--job-name"],
            workdir=workdir,
            submit=int(time.time()),
            comment=options.get("--comment", "(null)"),
            line=" ".join(argv),
            script=script,
            max_running=int(cap or MAX_ARRAY_SIZE),
            after=next((each for each in reversed(self.arrays) if str(each.id) == after), None),
        )
        self.arrays.append(array)
        self._queue.append(Record(array, array.id, _indexes(tasks)))
        self._changed(self._queue[-1])
        return array

    def _new_id(self):
        self._catch_up()
        while any(self.next_id in (record.raw_id, record.array.id) for record in self._queue):
            self.next_id += 1
        self.next_id += 1
        return self.next_id - 1

    def _changed(self, record, indexes=None):
        record.array.states |= dict.fromkeys(record.indexes, record.state)
        self._last_sent[record] = [*record.indexes]
        self._backlog.append((time.time() + self.lag, record.copy(indexes)))

    def _catch_up(self):
        now = time.time()
        self._queue = [record for record in self._queue if not record.end or now - record.end < MIN_JOB_AGE]
        while (
            self.accounting_is_up and self._backlog and now >= max(self._backlog[0][0], self._reconnects_at)
        ):
            _, record = self._backlog.popleft()
            self._accounted[record.array, record.raw_id] = record

    # Its commands

    def answer(self, command):
        self._catch_up()
        _, _, _, name, *args = command.argv
        if name == "submit":
            return self._submit_once(args, command)
        # There is only one machine.
        if name in ("write-run-record", "list-run-records"):
            return _printed("")
        if name in _SHELL_SCRIPTS:
            done = subprocess.run(
                ["sh", "-c", to_shell_code(command)], input=command.input, capture_output=True
            )
            return Result(done.returncode, done.stdout, done.stderr)
        options = {arg.partition("=")[0]: arg.partition("=")[2] for arg in args}
        match name, *args:
            case "squeue", *_:
                return _printed(self._squeue(options))
            case "scancel", "--verbose", "--", *job_ids:
                for job_id in job_ids:
                    self.cancel(job_id)
                return _printed("")
            case "scontrol", "show", "config":
                return _printed(f"MaxArraySize = {MAX_ARRAY_SIZE}\nMinJobAge = {MIN_JOB_AGE} sec\n")
            case "sacct", "--helpformat":
                return _printed(" ".join({*sacct.FIELDS, "SubmitLine"} - {"StdOut", "StdErr"}))
            case "read-queued-script", job_id:
                return _printed(self._script(job_id, self._queue))
            case "scontrol", "write", "batch_script", job_id, "-":
                return _printed(self._script(job_id, self._queue))
            case ("sacct" | "submit-line" | "read-stored-scripts", *_) if not self.accounting_is_up:
                return _NO_DATABASE
            case "read-stored-scripts", job_ids:
                scripts = {each.array.id: each.array.script for each in _under(job_ids, self._history())}
                return _printed("".join(f"Batch Script for {each}\n{scripts[each]}\n" for each in scripts))
            case "sacct", *_:
                return _printed(self._sacct(options))
            case "submit-line", job_ids, token:
                table = _table(_under(job_ids, self._history()), ["JobID", "Submit", "SubmitLine"], token)
                return _printed(re.sub(r"(?m)^(\d+)_[^~]*", r"\1", table))
        raise NotImplementedError(str(command))

    def _submit_once(self, args, command):
        """As the script around sbatch, which keeps the first answer for each tag."""
        tag, _, _, _, *argv = args
        if tag not in self._answers and argv[0] != "sbatch":
            self._answers[tag] = Result(0, argv[-1].removeprefix("exit ").encode() + b"\n", b"")
        elif tag not in self._answers:
            outcome = self.next_submits.popleft() if self.next_submits else "taken"
            array = self.sbatch(argv, command.input.decode(), command.cwd) if "taken" in outcome else None
            error = _SUBMIT_ERRORS.get(outcome.removeprefix("taken, "))
            self._answers[tag] = Result(0, b"1\n", error) if error else _printed(f"0\n{array.id}\n")
        return self._answers[tag]

    def _squeue(self, options):
        records = _under(options.get("--jobs"), self._queue)
        if "--format" in options:
            return "".join(f"{each.array.id} 1 {each.array.comment} job.sh\n" for each in records)
        names, tokens = zip(*(each.split(":0") for each in options["--Format"].split(",")), strict=True)
        return _table(records, names, tokens[0], in_queue=True)

    def _sacct(self, options):
        if "--batch-script" in options:
            return self._script(options["--jobs"], self._history())
        since, until = (
            time.time() - int(re.sub(r"\D", "", options.get(name, default)))
            for name, default in (("--starttime", "999999"), ("--endtime", "0"))
        )
        records = [
            record
            for record in _under(options.get("--jobs"), self._history())
            if record.array.submit <= until and (record.end or since) >= since
        ]
        # Of the records that have one number it prints the newest. An older array's other tasks still show.
        newest = {record.raw_id: record for record in records}.values()
        if "-o" in options:
            return _table(newest, ["JobID", "Comment", "SubmitLine"], "|")
        return _table(newest, options["--format"].split(","), options["--delimiter"])

    def _history(self):
        return list(self._accounted.values()) if self.accounting_is_up else []

    def _script(self, job_id, records):
        return next((record.array.script for record in reversed(_under(job_id, records))), "")


class SimulatedHost(Host):
    """Its disk is this machine's. `at_each_command` is called before and after each one."""

    def __init__(self, name, slurm, home, at_each_command):
        super().__init__(name, LocalTransport(), Startup(), CommandLog(), local=True)
        self._account, self.clock_ahead = Account(USER, str(home), str(home)), 0
        self._slurm, self._at_each_command = slurm, at_each_command

    async def run(self, command, lane=None):
        self._at_each_command(command)
        await asyncio.sleep(_LATENCY)
        result = self._slurm.answer(command)
        self._at_each_command(command)
        await asyncio.sleep(_LATENCY)
        return result


def _printed(text):
    return Result(0, text.encode(), b"")


def _table(records, names, token, *, in_queue=False):
    return "".join(
        "".join(record.field(name, in_queue=in_queue) + token for name in names) + "\n" for record in records
    )


def _under(job_ids, records):
    def is_under(job_id, record):
        array_id, _, task = job_id.partition("_")
        if task:
            return record.array.id == int(array_id) and int(task) in record.indexes
        return int(array_id) in (record.array.id, record.raw_id)

    return [each for each in records if not job_ids or any(is_under(one, each) for one in job_ids.split(","))]


def _indexes(text):
    spans = re.findall(r"(\d+)(?:-(\d+))?(?::(\d+))?", text)
    return [
        index
        for first, last, step in spans
        for index in range(int(first), int(last or first) + 1, int(step or 1))
    ]
