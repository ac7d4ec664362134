"""What Grid Engine forgets, kept in the user's home on the cluster so that every laptop sees it.

qacct has no job's folder or logs, and nothing at all of a job that was deleted while it waited.
A line is a job's number and a JSON object. Lines are only appended, to a file for each thousand numbers.
"""

import json
from collections.abc import Collection, Iterable

import msgspec
from msgspec import Struct

from slurmtui.base.text import counted
from slurmtui.base.versioned_json import NewerVersion, from_json
from slurmtui.remote.command import Command, script
from slurmtui.remote.host import Host
from slurmtui.remote.shell_pool import Lane
from slurmtui.schedulers.gridengine.facts import Facts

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
    facts: Facts | None = None
    deletion: Deletion | None = None


def encode(entry: Facts | Deletion) -> str:
    number = entry.number if isinstance(entry, Facts) else entry.id.partition("_")[0]
    kind = "facts" if isinstance(entry, Facts) else "deletion"
    # Not msgspec's JSON, which refuses the undecodable bytes of a path.
    return f"{number} {json.dumps({'version': VERSION, kind: msgspec.structs.asdict(entry)})}\n"


def decode(text: str) -> tuple[list[Facts | Deletion], set[str]]:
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


class Notebook:
    """Where it cannot or may not write, it remembers for as long as the program runs."""

    def __init__(self, host: Host, *, read_only: bool) -> None:
        self._host = host
        self._read_only = read_only
        self.facts: dict[str, Facts] = {}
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

    async def write(self, entries: Collection[Facts | Deletion], lane: Lane) -> bool:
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

    def _enter(self, entries: Iterable[Facts | Deletion]) -> None:
        for entry in entries:
            if isinstance(entry, Deletion):
                self._deletions.setdefault(entry.id.partition("_")[0], {})[entry] = None
            elif entry.submit >= self.facts.get(entry.number, entry).submit:
                self.facts[entry.number] = entry
