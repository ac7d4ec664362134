"""What was requested for a job, which Grid Engine forgets, and the files that keep it.

Only qstat reports a request. qacct has no job's folder or logs, and nothing at all of a job that was deleted
while it waited.
"""

import json
import posixpath
import re
import shlex
from collections.abc import Collection, Iterable

import msgspec
from msgspec import Struct

from slurmtui.base.text import counted
from slurmtui.base.versioned_json import NewerVersion, from_json
from slurmtui.model.job import Job, State
from slurmtui.model.job_id import index_ranges
from slurmtui.remote.command import Command, script
from slurmtui.remote.host import Account, Host
from slurmtui.remote.shell_pool import Lane
from slurmtui.schedulers.gridengine import values
from slurmtui.schedulers.gridengine.config import GridEngineConfig
from slurmtui.schedulers.submit_once import tag_in_path

TAG, ONLY_TASKS = "slurmtui", "slurmtui_tasks"
"""Keys of a job's context (-ac): the submit's tag, and the wanted tasks if its range includes others."""

_VARIABLE = re.compile(r"\$(HOME|USER|JOB_ID|JOB_NAME|HOSTNAME|TASK_ID)")

VERSION = 1

_FOLDER = """
cell=$(echo "${SGE_ROOT-}/${SGE_CELL:-default}/${SGE_CLUSTER_NAME-}" | cksum)
folder=${XDG_STATE_HOME:-$HOME/.local/state}/slurmtui/gridengine/${cell%% *}
"""
_READ_NUMBERS = f"""{_FOLDER}
cd "$folder" 2>/dev/null || exit 0
awk -v all="$1" '{{ wanted[$1]; files[int($1 / 1000)] }} END {{
  for (file in files) {{
    while ((getline <file) > 0) if (all || $1 in wanted) print
    close(file)
  }}
}}'
"""
_READ_RECENT = f"""{_FOLDER}
[ ! -d "$folder" ] || find "$folder" -type f -mmin "-$1" -exec awk NF {{}} +
"""
# The empty line ends one that a full disk has cut short.
_APPEND = f"""{_FOLDER}
umask 077
mkdir -p "$folder" && cd "$folder" || exit
awk '{{ file = int($1 / 1000) ""; printf "\\n%s\\n", $0 >>file; close(file) }}' || exit
find . -type f -mtime +400 -exec rm -f {{}} +
"""


class SiteNames(Struct, frozen=True):
    """The names of the resources and the parallel environment, which each site chooses."""

    gpu: str = "gpu"
    memory: str = "h_vmem"
    parallel_environment: str = "smp"

    @classmethod
    def of(cls, config: GridEngineConfig) -> "SiteNames":
        default = cls()
        return cls(
            config.gpu_resource or default.gpu,
            config.memory_resource or default.memory,
            config.parallel_environment or default.parallel_environment,
        )


class JobRequest(Struct, frozen=True, kw_only=True):
    """What a job asked for at submit. The fields' names are stored in the metadata files."""

    number: str
    submit: int
    name: str
    workdir: str | None = None
    stdout: str | None = None
    stderr: str | None = None
    """The log patterns as -o and -e take them, with a `/` after a folder. None means the default name."""
    merged: bool = False
    interactive: bool = False
    tasks: str | None = None
    cap: int | None = None
    slots: int = 1
    parallel_environment: str | None = None
    requests: dict[str, str] = {}
    queue: str | None = None
    script: str | None = None
    program: str | None = None
    """What `qsub -b y` runs in place of a script."""
    arguments: tuple[str, ...] = ()
    tag: str | None = None

    @property
    def command(self) -> str | None:
        if not (path := self.script or self.program):
            return None
        name = posixpath.basename(path) if tag_in_path(path) else path.removeprefix(f"{self.workdir}/")
        return " ".join((name, *map(shlex.quote, self.arguments)))

    @property
    def task_ids(self) -> list[str]:
        if self.tasks is None:
            return [self.number]
        return [f"{self.number}_{index}" for indexes in index_ranges(self.tasks) for index in indexes]


class Cell(Struct, frozen=True):
    """A Grid Engine cell (cluster), which turns a `JobRequest` into `Job` records and log paths."""

    name: str
    account: Account
    names: SiteNames

    def job(self, request: JobRequest, job_id: str, state: State, node: str | None = None) -> Job:
        memory_per_slot = values.amount(request.requests.get(self.names.memory))
        limit = request.requests.get("h_rt") or request.requests.get("s_rt")
        return Job(
            cluster=self.name,
            id=job_id,
            name=request.name,
            command=request.command,
            state=state,
            user=self.account.user,
            partition=request.queue,
            node_list=node,
            # Only its parallel environment knows whether slots are spread.
            node_count=1 if request.slots == 1 else None,
            cpus=request.slots,
            gpus=values.leading_int(request.requests.get(self.names.gpu)),
            memory=int(memory_per_slot * request.slots) if memory_per_slot else None,
            submit=request.submit,
            time_limit=values.seconds(limit),
            workdir=request.workdir,
            tag=request.tag or "",
            stdout=self.log_path(request, job_id, node, stderr=False),
            stderr=self.log_path(request, job_id, node, stderr=not request.merged),
        )

    def log_path(self, request: JobRequest, job_id: str, node: str | None, *, stderr: bool) -> str | None:
        pattern = (request.stderr if stderr else request.stdout) or ""
        if (
            not request.workdir
            or request.interactive
            or "[" in job_id
            or ("$HOSTNAME" in pattern and not node)
        ):
            return None
        number, _, task = job_id.partition("_")
        if not pattern or pattern.endswith("/"):
            pattern += f"$JOB_NAME.{'e' if stderr else 'o'}$JOB_ID{'.$TASK_ID' if task else ''}"
        variables = {
            "HOME": self.account.home,
            "USER": self.account.user,
            "JOB_ID": number,
            "JOB_NAME": request.name,
            "HOSTNAME": node or "",
            "TASK_ID": task or "undefined",
        }
        return self.account.absolute(
            _VARIABLE.sub(lambda match: variables[match[1]], pattern), request.workdir
        )

    def fixed_path(self, request: JobRequest, pattern: str | None) -> str | None:
        """Returns the path that a log pattern expands to, unless it depends on the job's id or node."""
        if not pattern or re.search(r"\$(JOB_ID|HOSTNAME|TASK_ID)", pattern):
            return None
        probe = JobRequest(
            number="0", submit=0, name=request.name, workdir=request.workdir, stdout=f"{pattern}/."
        )
        return self.log_path(probe, "0", None, stderr=False)

    def log_folders(self, request: JobRequest) -> set[str]:
        patterns = (request.stdout, None if request.merged else request.stderr)
        folders = (self.fixed_path(request, posixpath.dirname(pattern)) for pattern in patterns if pattern)
        return {folder for folder in folders if folder}


class Deletion(Struct, frozen=True, kw_only=True):
    """The record that slurmtui deleted a job, or some of its tasks, with qdel."""

    id: str
    submit: int
    at: int
    start: int | None = None
    node: str | None = None
    error: str | None = None
    """The job's error, if it had already failed and qdel only removed it from the queue."""


class _Line(Struct, frozen=True):
    version: int
    facts: JobRequest | None = None
    deletion: Deletion | None = None


def encode(entry: JobRequest | Deletion) -> str:
    """Returns the entry as one line of a metadata file."""
    number = entry.number if isinstance(entry, JobRequest) else entry.id.partition("_")[0]
    kind = "facts" if isinstance(entry, JobRequest) else "deletion"
    # Not msgspec's JSON, which refuses the undecodable bytes of a path.
    return f"{number} {json.dumps({'version': VERSION, kind: msgspec.structs.asdict(entry)})}\n"


def decode(text: str) -> tuple[list[JobRequest | Deletion], set[str]]:
    """Returns a file's entries, and the job numbers of lines in a newer format. Skips damaged lines."""
    entries, newer = [], set()
    for line in text.split("\n"):
        number, _, payload = line.partition(" ")
        try:
            parsed = from_json(payload, _Line, VERSION)
        except NewerVersion:
            newer.add(number)
        except ValueError:
            pass
        else:
            if entry := parsed.facts or parsed.deletion:
                entries.append(entry)
    return entries, newer


class JobMetadataFiles:
    """The job metadata files, in the user's home on the cluster so that every laptop sees them.

    A line is a job's number and a JSON object. Lines are only appended, to a file for each thousand numbers.
    Where it cannot or may not write, entries are held in memory for as long as the program runs.
    """

    def __init__(self, host: Host, *, read_only: bool) -> None:
        self._host = host
        self._read_only = read_only
        self.facts: dict[str, JobRequest] = {}
        """The request of the last job to have each number."""
        self._deletions: dict[str, dict[Deletion, None]] = {}
        self._newer: set[str] = set()

    @property
    def notes(self) -> tuple[str, ...]:
        jobs = f"{counted(len(self._newer), 'job')} on {self._host.name}"
        return (f"The saved details of {jobs} can be read only by a newer slurmtui",) if self._newer else ()

    def deletions(self, number: str) -> list[Deletion]:
        return list(self._deletions.get(number, ()))

    async def read(self, numbers: Collection[str], lane: Lane, *, with_neighbours: bool = False) -> None:
        """Loads the entries of these jobs, or `with_neighbours` all that are in the same files."""
        if numbers:
            wanted = "".join(f"{number}\n" for number in numbers).encode()
            argv = script("read-job-notes", _READ_NUMBERS, int(with_neighbours))
            await self._read(Command(argv, input=wanted), lane)

    async def read_recent(self, seconds: int) -> None:
        await self._read(Command(script("read-job-notes", _READ_RECENT, seconds // 60 + 1)), Lane.HISTORY)

    async def write(self, entries: Collection[JobRequest | Deletion], lane: Lane) -> bool:
        """Appends the entries that are new. Returns whether all are now saved on the cluster."""
        new = [
            entry for entry in entries if isinstance(entry, Deletion) or self.facts.get(entry.number) != entry
        ]
        self._add(new)
        if not new or self._read_only:
            return not new
        lines = "".join(map(encode, new)).encode()
        return not (await self._host.run(Command(script("note-jobs", _APPEND), input=lines), lane)).status

    async def _read(self, command: Command, lane: Lane) -> None:
        entries, newer = decode((await self._host.run(command, lane)).output)
        self._newer |= newer
        self._add(entries)

    def _add(self, entries: Iterable[JobRequest | Deletion]) -> None:
        for entry in entries:
            if isinstance(entry, Deletion):
                self._deletions.setdefault(entry.id.partition("_")[0], {})[entry] = None
            elif entry.submit >= self.facts.get(entry.number, entry).submit:
                self.facts[entry.number] = entry
