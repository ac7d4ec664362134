"""What was requested for a job, which Grid Engine forgets, and the files that keep it."""

import json
import posixpath
import re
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

# What was asked for a job. Only the queue tells it, and accounting keeps little of it.

TAG, ONLY_TASKS = "slurmtui", "slurmtui_tasks"
"""In a job's context: its submit's tag, and the tasks that are meant if its range has others."""

_VARIABLE = re.compile(r"\$(HOME|USER|JOB_ID|JOB_NAME|HOSTNAME|TASK_ID)")


class Names(Struct, frozen=True):
    """What each site names as it likes."""

    gpu: str = "gpu"
    memory: str = "h_vmem"
    parallel_environment: str = "smp"

    @classmethod
    def of(cls, config: GridEngineConfig) -> "Names":
        usual = cls()
        return cls(
            config.gpu_resource or usual.gpu,
            config.memory_resource or usual.memory,
            config.parallel_environment or usual.parallel_environment,
        )


class JobRequest(Struct, frozen=True, kw_only=True):
    number: str
    submit: int
    name: str
    workdir: str | None = None
    stdout: str | None = None
    stderr: str | None = None
    """As -o and -e take them, with a `/` after a folder. None is the usual name."""
    merged: bool = False
    interactive: bool = False
    tasks: str | None = None
    cap: int | None = None
    slots: int = 1
    parallel_environment: str | None = None
    requests: dict[str, str] = {}
    queue: str | None = None
    script: str | None = None
    arguments: tuple[str, ...] = ()
    tag: str | None = None

    @property
    def task_ids(self) -> list[str]:
        if self.tasks is None:
            return [self.number]
        return [f"{self.number}_{index}" for each in index_ranges(self.tasks) for index in each]


class Cell(Struct, frozen=True):
    """Turns facts into the common record."""

    name: str
    account: Account
    names: Names

    def job(self, facts: JobRequest, job_id: str, state: State, node: str | None = None) -> Job:
        for_each_slot = values.amount(facts.requests.get(self.names.memory))
        limit = facts.requests.get("h_rt") or facts.requests.get("s_rt")
        return Job(
            cluster=self.name,
            id=job_id,
            name=facts.name,
            state=state,
            user=self.account.user,
            partition=facts.queue,
            node_list=node,
            # Only its parallel environment knows whether slots are spread.
            node_count=1 if facts.slots == 1 else None,
            cpus=facts.slots,
            gpus=values.whole(facts.requests.get(self.names.gpu)),
            memory=int(for_each_slot * facts.slots) if for_each_slot else None,
            submit=facts.submit,
            time_limit=values.seconds(limit),
            workdir=facts.workdir,
            tag=facts.tag or "",
            stdout=self.log_path(facts, job_id, node, stderr=False),
            stderr=self.log_path(facts, job_id, node, stderr=not facts.merged),
        )

    def log_path(self, facts: JobRequest, job_id: str, node: str | None, *, stderr: bool) -> str | None:
        pattern = (facts.stderr if stderr else facts.stdout) or ""
        if not facts.workdir or facts.interactive or "[" in job_id or ("$HOSTNAME" in pattern and not node):
            return None
        number, _, task = job_id.partition("_")
        if not pattern or pattern.endswith("/"):
            pattern += f"$JOB_NAME.{'e' if stderr else 'o'}$JOB_ID{'.$TASK_ID' if task else ''}"
        words = {
            "HOME": self.account.home,
            "USER": self.account.user,
            "JOB_ID": number,
            "JOB_NAME": facts.name,
            "HOSTNAME": node or "",
            "TASK_ID": task or "undefined",
        }
        return self.account.absolute(_VARIABLE.sub(lambda match: words[match[1]], pattern), facts.workdir)

    def fixed_path(self, facts: JobRequest, pattern: str | None) -> str | None:
        """The path, unless it depends on the job's id or node."""
        if not pattern or re.search(r"\$(JOB_ID|HOSTNAME|TASK_ID)", pattern):
            return None
        probe = JobRequest(
            number="0", submit=0, name=facts.name, workdir=facts.workdir, stdout=f"{pattern}/."
        )
        return self.log_path(probe, "0", None, stderr=False)

    def log_folders(self, facts: JobRequest) -> set[str]:
        patterns = (facts.stdout, None if facts.merged else facts.stderr)
        folders = (self.fixed_path(facts, posixpath.dirname(each)) for each in patterns if each)
        return {folder for folder in folders if folder}


# What Grid Engine forgets, kept in the user's home on the cluster so that every laptop sees it.
#
# qacct has no job's folder or logs, and nothing at all of a job that was deleted while it waited.
# A line is a job's number and a JSON object. Lines are only appended, to a file for each thousand numbers.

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


class Deletion(Struct, frozen=True, kw_only=True):
    """Of a job or some tasks, by a qdel of ours."""

    id: str
    submit: int
    at: int
    start: int | None = None
    node: str | None = None
    error: str | None = None
    """If it had failed, and was only removed from the queue."""


class _Line(Struct, frozen=True):
    version: int
    facts: JobRequest | None = None
    deletion: Deletion | None = None


def encode(entry: JobRequest | Deletion) -> str:
    number = entry.number if isinstance(entry, JobRequest) else entry.id.partition("_")[0]
    kind = "facts" if isinstance(entry, JobRequest) else "deletion"
    # Not msgspec's JSON, which refuses the undecodable bytes of a path.
    return f"{number} {json.dumps({'version': VERSION, kind: msgspec.structs.asdict(entry)})}\n"


def decode(text: str) -> tuple[list[JobRequest | Deletion], set[str]]:
    """Without lines that are damaged. Of those of a later version, only the jobs' numbers."""
    entries, newer = [], set()
    for line in text.split("\n"):
        number, _, written = line.partition(" ")
        try:
            read = from_json(written, _Line, VERSION)
        except NewerVersion:
            newer.add(number)
        except ValueError:
            pass
        else:
            if entry := read.facts or read.deletion:
                entries.append(entry)
    return entries, newer


class JobMetadataFiles:
    """Where it cannot or may not write, it remembers for as long as the program runs."""

    def __init__(self, host: Host, *, read_only: bool) -> None:
        self._host = host
        self._read_only = read_only
        self.facts: dict[str, JobRequest] = {}
        """Of the last job to have each number."""
        self._deletions: dict[str, dict[Deletion, None]] = {}
        self._newer: set[str] = set()

    @property
    def notes(self) -> tuple[str, ...]:
        jobs = f"{counted(len(self._newer), 'job')} on {self._host.name}"
        return (f"What is noted of {jobs} can be read only by a newer slurmtui",) if self._newer else ()

    def deletions(self, number: str) -> list[Deletion]:
        return list(self._deletions.get(number, ()))

    async def read(self, numbers: Collection[str], lane: Lane, *, with_neighbours: bool = False) -> None:
        if numbers:
            wanted = "".join(f"{number}\n" for number in numbers).encode()
            argv = script("read-job-notes", _READ_NUMBERS, int(with_neighbours))
            await self._read(Command(argv, input=wanted), lane)

    async def read_recent(self, seconds: int) -> None:
        await self._read(Command(script("read-job-notes", _READ_RECENT, seconds // 60 + 1)), Lane.HISTORY)

    async def write(self, entries: Collection[JobRequest | Deletion], lane: Lane) -> bool:
        """Returns whether they are kept on the cluster."""
        news = [each for each in entries if isinstance(each, Deletion) or self.facts.get(each.number) != each]
        self._enter(news)
        if not news or self._read_only:
            return not news
        lines = "".join(map(encode, news)).encode()
        return not (await self._host.run(Command(script("note-jobs", _APPEND), input=lines), lane)).status

    async def _read(self, command: Command, lane: Lane) -> None:
        entries, newer = decode((await self._host.run(command, lane)).output)
        self._newer |= newer
        self._enter(entries)

    def _enter(self, entries: Iterable[JobRequest | Deletion]) -> None:
        for entry in entries:
            if isinstance(entry, Deletion):
                self._deletions.setdefault(entry.id.partition("_")[0], {})[entry] = None
            elif entry.submit >= self.facts.get(entry.number, entry).submit:
                self.facts[entry.number] = entry
