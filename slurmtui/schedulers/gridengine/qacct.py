"""The qacct command, its records, how a job ended according to them, and their cache."""

import asyncio
import math
import re
import time
from collections.abc import Collection

from msgspec import Struct

from slurmtui.errors import Unreachable
from slurmtui.model.job import State
from slurmtui.remote.command import NO_SUCH_PROGRAM, SIGNALLED, Command, script
from slurmtui.remote.host import Host
from slurmtui.remote.shell_pool import Lane
from slurmtui.schedulers.base import NoHistory
from slurmtui.schedulers.gridengine import values
from slurmtui.schedulers.gridengine.metadata import JobRequest

_TIMEOUT = 600
# Values of `failed`, from execution_states.h.
_RUNS_AGAIN = (24, 25)
_AFTER_ITS_SCRIPT = (12, 13, 14, 15, 16)
_ASKED_FOR_AN_ERROR, _OVER_A_LIMIT, _KILLED = 30, 37, 100
_SIGKILL = 9
_NEAR_LIMIT = 0.95

# Not qacct's own -b: a job that failed to start has no times, and would be left out. Records are cut to
# the fields that are used, as there can be very many. A date in an unknown form keeps its record.
_FILTERED = r"""
since=$1 numbers=$2
shift 2
{ "$@"; echo "status $?"; } | awk -v since="$since" -v numbers="$numbers" '
  function flush() {
    if (record != "" && (day == "" || day >= since + 0) && (numbers == "" || number in wanted))
      printf "=\n%s", record
    record = day = ""
  }
  BEGIN { count = split(numbers, each, " "); for (n = 1; n <= count; n++) wanted[each[n]] }
  /^====/ { flush(); next }
  /^status / { flush(); last = $0; next }
  $1 == "jobnumber" { number = $2 }
  ($1 == "qsub_time" || $1 == "end_time") && NF == 6 {
    day = $6 * 10000 + (index("JanFebMarAprMayJunJulAugSepOctNovDec", $3) + 2) / 3 * 100 + $4
  }
  ($1 == "qsub_time" || $1 == "end_time") && $2 ~ /^[0-9][0-9][0-9][0-9]-[0-9][0-9]-[0-9][0-9]$/ {
    split($2, part, "-")
    day = part[1] * 10000 + part[2] * 100 + part[3]
  }
  $1 ~ /^(qname|hostname|job(name|number)|(pe_)?taskid|(qsub|start|end)_time|granted_pe|slots)$/ ||
  $1 ~ /^(failed|exit_status|cpu|maxvmem|category|cwd)$/ { record = record $0 "\n" }
  END { print last }'
"""

_COOLDOWN_FACTOR, _MIN_COOLDOWN = 20, 1
# History may trail by five minutes, and `wait` gives up on an unknown outcome after one.
_MAX_COOLDOWN, _MAX_COOLDOWN_IF_AWAITED = 240, 40
# History is asked for in steps, which one reading then answers.
_READ_AHEAD, _READ_AHEAD_FACTOR = 8 * 86400, 4
_MAX_NUMBERS = 5000


class QacctRecord(Struct, frozen=True, kw_only=True):
    """One accounting record of a job or task."""

    id: str
    request: JobRequest
    """The job's request, as far as accounting has it."""
    node: str | None
    start: int | None
    end: int | None
    failed: int
    failure: str
    status: int
    cpu: float | None
    memory_peak: int | None

    @property
    def is_final(self) -> bool:
        """Whether no later record can follow.

        A job that failed to start stays in the queue, and runs if its error is cleared.
        """
        return self.start is not None and self.failed != _ASKED_FOR_AN_ERROR

    @property
    def was_killed(self) -> bool:
        return self.failed == _KILLED


class Ending(Struct, frozen=True):
    """How a job ended."""

    state: State
    note: str | None = None
    exit_code: int | None = None
    signal: int | None = None


def qacct_command(user: str, *, since: float = 0, numbers: Collection[str] = ()) -> Command:
    argv = ("qacct", "-o", user, "-j", *(numbers if len(numbers) == 1 else ()))
    day = time.strftime("%Y%m%d", time.gmtime(max(0, since)))
    filtered = script("qacct", _FILTERED, day, " ".join(numbers), *argv)
    return Command(filtered, env=values.IN_UTC, timeout=_TIMEOUT, shown=str(Command(argv)))


def parse_qacct(output: str) -> tuple[list[QacctRecord], int | None]:
    """Returns the records, oldest first, and qacct's exit status."""
    body, _, last = output.rstrip("\n").rpartition("\n")
    records = (_record(block) for block in re.split(r"(?m)^=+$", body))
    status = values.leading_int(last.removeprefix("status "))
    return [record for record in records if record and record.failed not in _RUNS_AGAIN], status


def _record(block: str) -> QacctRecord | None:
    fields = {key: value.strip() for key, _, value in (line.partition(" ") for line in block.split("\n"))}
    number, submit = fields.get("jobnumber", ""), values.parse_timestamp(fields.get("qsub_time", ""))
    failed, status = values.leading_int(fields.get("failed")), values.leading_int(fields.get("exit_status"))
    is_pe_task = fields.get("pe_taskid", "NONE") != "NONE"
    if not number.isdecimal() or submit is None or failed is None or status is None or is_pe_task:
        return None
    task, requested = (
        values.leading_int(fields.get("taskid")),
        re.search(r"(?:^| )-l (\S+)", fields.get("category", "")),
    )
    environment = fields.get("granted_pe", "NONE")
    return QacctRecord(
        id=f"{number}_{task}" if task else number,
        request=JobRequest(
            number=number,
            submit=submit,
            name=fields.get("jobname", ""),
            workdir=fields["cwd"] if fields.get("cwd", "").startswith("/") else None,
            slots=values.leading_int(fields.get("slots")) or 1,
            parallel_environment=None if environment == "NONE" else environment,
            requests=values.requests(requested[1]) if requested else {},
            queue=fields.get("qname"),
        ),
        node=fields.get("hostname"),
        start=values.parse_timestamp(fields.get("start_time", "")),
        end=values.parse_timestamp(fields.get("end_time", "")),
        failed=failed,
        failure=fields["failed"].partition(":")[2].strip(),
        status=status,
        cpu=values.amount(fields.get("cpu")),
        # 0 is a job that ended before it was first sampled.
        memory_peak=int(values.amount(fields.get("maxvmem")) or 0) or None,
    )


def ending(record: QacctRecord) -> Ending:
    """Returns how the job ended. `exit_status` is not enough: it is 0 for a job that never started."""
    failed, status = record.failed, record.status
    if not failed:
        return Ending(State.FAILED if status else State.COMPLETED, exit_code=status)
    if failed in _AFTER_ITS_SCRIPT:
        return Ending(State.FAILED, f"failed after its script ended: {record.failure}", status)
    if failed == _ASKED_FOR_AN_ERROR:
        return Ending(State.FAILED, f"exited with code {status}, which puts a job in an error state", status)
    if failed not in (_OVER_A_LIMIT, _KILLED):
        what = "failed" if record.start else "failed to start"
        return Ending(State.FAILED, f"{what}: {record.failure or f'code {failed}'}")
    return _killed(record)


def _killed(record: QacctRecord) -> Ending:
    """Returns how a killed job ended, judged by how near it came to its limits."""
    signal = record.status - SIGNALLED if record.status > SIGNALLED else None
    requested, ran = record.request.requests, (record.end or 0) - (record.start or 0)
    if any(0 < (values.seconds(requested.get(name)) or 0) <= ran for name in ("h_rt", "s_rt")):
        return Ending(State.TIMEOUT, signal=signal)
    memory = (values.amount(requested.get("h_vmem")) or 0) * record.request.slots
    if record.failed == _OVER_A_LIMIT:
        if memory and (record.memory_peak or 0) >= memory * _NEAR_LIMIT:
            return Ending(State.OUT_OF_MEMORY, signal=signal)
        return Ending(State.FAILED, "killed at a limit on its time, CPU time or memory", signal=signal)
    if signal == _SIGKILL:
        return Ending(State.FAILED, "killed (SIGKILL): by qdel, or perhaps for its memory", signal=signal)
    return Ending(State.FAILED, None if signal else "ended abnormally on its node", signal=signal)


class QacctCache:
    """The records read so far. It runs qacct rarely, as each call scans the whole accounting file."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._lock = asyncio.Lock()
        self._records: dict[str, dict[tuple[str, int], QacctRecord]] = {}
        self._queried: set[str] = set()
        self._last_duration = 0.0
        self._read_at = self._all_read_at = -math.inf
        self._read_since = math.inf
        self.notes: tuple[str, ...] = ()

    @property
    def numbers(self) -> list[str]:
        return list(self._records)

    def of(self, number: str) -> list[QacctRecord]:
        """Returns each task's last record that has been read. A reused number has those of several jobs."""
        return list(self._records.get(number, {}).values())

    async def read_span(self, seconds: int, until: int) -> None:
        """Reads the last `seconds` of accounting, unless a recent enough read covers them."""
        async with self._lock:
            now = time.time()
            age = now - self._all_read_at
            is_covered = self._read_since <= now - seconds
            if is_covered and 0 <= age < max(until, self._cooldown(_MAX_COOLDOWN)):
                return
            since = now - (seconds if is_covered else max(seconds * _READ_AHEAD_FACTOR, _READ_AHEAD))
            if is_covered:
                since = min(since, self._all_read_at - _MAX_COOLDOWN)
            await self._read(qacct_command(self._host.account.user, since=since))
            self._read_since, self._all_read_at = min(since, self._read_since), now

    async def read_jobs(self, numbers: Collection[str], *, awaited: bool) -> None:
        """Reads these jobs' records.

        During the cooldown it does so only for a job that is `awaited` and was never queried.
        """
        async with self._lock:
            cooldown = self._cooldown(_MAX_COOLDOWN_IF_AWAITED if awaited else _MAX_COOLDOWN)
            is_new = awaited and not self._queried.issuperset(numbers)
            if is_new or not 0 <= time.time() - self._read_at < cooldown:
                named = sorted(numbers) if len(numbers) <= _MAX_NUMBERS else ()
                await self._read(qacct_command(self._host.account.user, numbers=named))
                self._queried.update(numbers)

    def _cooldown(self, longest: float) -> float:
        return min(longest, max(_MIN_COOLDOWN, self._last_duration * _COOLDOWN_FACTOR))

    async def _read(self, command: Command) -> None:
        began, name = time.monotonic(), self._host.name
        result = await self._host.run(command, Lane.HISTORY)
        self._last_duration, self._read_at = time.monotonic() - began, time.time()
        records, status = await asyncio.to_thread(parse_qacct, result.output)
        stderr = result.stderr_text
        if status == NO_SUCH_PROGRAM:
            raise NoHistory(f"{name} has no qacct, so how jobs ended is not known")
        # The file is made when the first job ends. Some sites keep it from the login nodes.
        has_no_file = "No such file" in stderr and "accounting" in stderr
        is_empty = "not found" in stderr or stderr == "no jobs running since startup"
        if status != 0 and not (has_no_file or is_empty):
            raise Unreachable(
                f"qacct on {name} failed", stderr, "Ask whether you may read the accounting file."
            )
        self.notes = (
            (f"{name} has no accounting file, so how jobs ended is not known",) if has_no_file else ()
        )
        for record in records:
            self._records.setdefault(record.request.number, {})[record.id, record.request.submit] = record
