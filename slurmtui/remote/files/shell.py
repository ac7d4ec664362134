"""Files through GNU find, dd and tar: one round trip each, and no need for SFTP."""

import asyncio
import posixpath
import re
from collections.abc import Awaitable, Callable, Sequence

from msgspec.structs import replace

from slurmtui.base.text import encode
from slurmtui.errors import ActionFailed
from slurmtui.model.files import FileChunk, FileEntry, FileKind, FolderSize, Tree
from slurmtui.remote.command import NO_SUCH_FOLDER, Command, Result, script
from slurmtui.remote.files.access import NOT_REGULAR, file_error
from slurmtui.remote.files.gnu_formats import ENTRY_FORMAT, Unpacker, parse_entries
from slurmtui.remote.files.shell_writer import ShellWriter
from slurmtui.remote.files.writing import Answer, Inspector, Writer
from slurmtui.remote.host import Host
from slurmtui.remote.shell import Feed, Sink
from slurmtui.remote.shell_pool import Lane

_GLOB = re.compile(r"[][*\\]")
_DD = "dd bs=1M iflag=skip_bytes,count_bytes status=none"
_TAR = (
    "tar -cf - -b 128 --format=gnu --numeric-owner --hard-dereference --no-recursion --no-unquote --null -T -"
)
# What tar says of a file that it leaves out, which spoils no other.
_LEFT_OUT = re.compile(r".*: Cannot (open|stat): [^:]*|tar: Exiting with failure status.*")
_MAX_UNPACKED_BYTES = 32 << 20
# bash reads a command byte by byte, so for more than this a further round trip is quicker.
_LONGEST_INLINE = 48 << 10

_FIND_RANGE = f"""
facts=$(stat -L -c '%s %i' -- "$1") || exit
[ -f "$1" ] || {{ echo '{NOT_REGULAR}' >&2; exit 1; }}
size=${{facts% *}} offset=$2 length=$3
[ "$offset" -ge 0 ] || offset=$((size + offset > 0 ? size + offset : 0))
skip=$((offset < size ? offset : size))
"""
_SEND_RANGE = f'exec {_DD} if="$1" skip="$skip" count=$((size - skip < length ? size - skip : length))'
_READ = f'{_FIND_RANGE}echo "$offset $facts"\n{_SEND_RANGE}'
_COPY = _FIND_RANGE + _SEND_RANGE
_CHECKSUM = f"{_FIND_RANGE}( {_SEND_RANGE} ) | sha1sum"
# A match never spans an update of a progress bar, and grep need not hold a whole bar in memory.
_SEARCH = f"""{_FIND_RANGE}[ -r "$1" ] || {{ echo 'Permission denied' >&2; exit 1; }}
( {_SEND_RANGE} ) | tr '\\r\\000' '\\n\\n' | grep -aboE -e "$4" | "$5" -n 1 | cut -d: -f1
"""
# `head -z` came only with coreutils 8.25, so NULs and newlines change places around it.
_SWAP = r"tr '\000\n' '\n\000'"
_FIRST_ENTRIES = f'fields=$1; shift; "$@" | {_SWAP} | head -n "$fields" | {_SWAP}'
_FIND_NAMED = 'timeout 4 find "$@" 2>/dev/null | head -c 200000'
# Leaves only the errors after which a file may be there.
_STAT_MANY = """{ { find -H "$@" 2>&1 >&3; [ $? -le 1 ] || echo 'find was ended'; } |
    sed -e '/: No such file or directory$/d' -e '/: Not a directory$/d' -e '/symbolic links$/d' >&2; } 3>&1
"""
_PATHS_AT_ONCE = 500

_NOT_GNU = 113
# Tries the options themselves, as a host may have some of the tools and not others.
_IF_GNU = f"""
{{ find / -maxdepth 0 -printf %Y && stat -L -c %i / && {_DD} count=0 && {_TAR}; }} \\
    </dev/null >/dev/null 2>&1 || exit {_NOT_GNU}
exec "$@"
"""


class ToolsMissing(Exception):
    """The host's find, stat, dd or tar lacks an option that is needed. Nothing was read."""


class ShellFiles:
    """`Files` through commands in the host's shell. Raises ToolsMissing without the GNU tools."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._has_tools = False

    async def stat(self, path: str) -> FileEntry:
        command = Command(("find", "-H", path, "-maxdepth", "0", "-printf", ENTRY_FORMAT))
        result = await self._execute(command, Lane.FILES)
        entry = parse_entries(self._checked(path, result).stdout)[0]
        if entry.kind is FileKind.BROKEN_LINK:
            raise file_error(self._host.name, path, "No such file")
        return replace(entry, name=posixpath.basename(path), link_target=None)

    async def stat_many(self, paths: Sequence[str]) -> dict[str, FileEntry]:
        entries: dict[str, FileEntry] = {}
        for start in range(0, len(paths), _PATHS_AT_ONCE):
            group = paths[start : start + _PATHS_AT_ONCE]
            tests = ("-maxdepth", "0", "-printf", ENTRY_FORMAT.replace("%P", "%p"))
            result = await self._execute(
                Command(script("stat-files", _STAT_MANY, *group, *tests)), Lane.FILES
            )
            if result.status or result.stderr_text:
                raise ActionFailed(f"Cannot read some files on {self._host.name}", result.stderr_text)
            entries |= {
                entry.name: replace(entry, name=posixpath.basename(entry.name), link_target=None)
                for entry in parse_entries(result.stdout)
                if entry.kind is not FileKind.BROKEN_LINK
            }
        return entries

    async def inspect(self, question: Callable[[Inspector], Awaitable[Answer]]) -> Answer:
        return await question(ShellWriter(self._host, self._execute))

    async def list(self, folder: str, limit: int | None = None) -> list[FileEntry]:
        return (await self._find(folder, Lane.FILES, "-maxdepth", "1", limit=limit)).entries

    async def measure(self, folder: str) -> FolderSize:
        size = files = 0
        rest = b""

        async def add(data: bytes) -> None:
            nonlocal size, files, rest
            *sizes, rest = (rest + data).split(b"\n")
            size, files = size + sum(map(int, sizes)), files + len(sizes)

        argv = ("find", folder.rstrip("/") + "/", "-type", "f", "-printf", r"%s\n")
        result = await self._execute(Command(argv), Lane.FILES, add)
        if result.status and not files:
            await self.list(folder, 1)
        return FolderSize(size, files, result.status == 0)

    async def walk(self, folder: str) -> Tree:
        return await self._find(folder, Lane.TRANSFER)

    async def read(self, path: str, offset: int, length: int) -> FileChunk:
        result = await self._execute(
            Command(script("read-file", _READ, path, offset, length), series=path), Lane.LOG
        )
        heading, _, data = self._checked(path, result).stdout.partition(b"\n")
        start, size, inode = heading.split()
        return FileChunk(data, int(start), int(size), inode.decode())

    async def copy(self, path: str, offset: int, length: int, sink: Sink) -> None:
        command = Command(script("copy-file", _COPY, path, offset, length), series=f"copy {path}")
        result = await self._execute(command, Lane.TRANSFER, sink)
        self._checked(path, result)

    async def read_many(self, folder: str, names: Sequence[str]) -> dict[str, bytes]:
        # "./" keeps a name from being read as an option.
        listing = b"".join(b"./%s\0" % encode(name) for name in names)
        feed = Feed.of(listing) if len(listing) > _LONGEST_INLINE else None
        command = Command(tuple(_TAR.split()), cwd=folder, input=b"" if feed else listing)
        unpacker = Unpacker(_MAX_UNPACKED_BYTES)
        result = await self._execute(command, Lane.TRANSFER, unpacker.take, feed)
        if result.status == 0 or all(map(_LEFT_OUT.fullmatch, result.stderr_text.split("\n"))):
            return unpacker.files
        del unpacker
        # tar pads a file that shrank, and says which only in prose. Halving finds the clean ones.
        if len(names) < 2 or result.status == NO_SUCH_FOLDER:
            return {}
        half = len(names) // 2
        return await self.read_many(folder, names[:half]) | await self.read_many(folder, names[half:])

    async def checksum(self, path: str, span: range) -> str | None:
        argv = script("checksum-file", _CHECKSUM, path, span.start, len(span))
        result = await self._execute(Command(argv, series=f"check {path}"), Lane.TRANSFER)
        return result.output[:40] if result.status == 0 else None

    async def writer(self) -> Writer:
        if not self._has_tools:
            await self.stat("/")
        return ShellWriter(self._host, self._execute)

    async def search(self, path: str, pattern: str, span: range, *, last: bool) -> int | None:
        argv = script(
            "search-file", _SEARCH, path, span.start, len(span), pattern, "tail" if last else "head"
        )
        result = self._checked(path, await self._execute(Command(argv, series=f"search {path}"), Lane.FILES))
        return span.start + int(result.stdout) if result.stdout.strip() else None

    async def find_named(self, folder: str, texts: Sequence[str], depth: int) -> Sequence[FileEntry]:
        named = [word for text in texts for word in ("-o", "-path", f"./*{_GLOB.sub('?', text)}*")][1:]
        # Hidden folders are caches and repositories, which are large and hold no logs.
        tests = ("-name", ".?*", "-prune", "-o", "-type", "f", "(", *named, ")", "-printf", ENTRY_FORMAT)
        argv = script("find-named", _FIND_NAMED, ".", "-maxdepth", depth, *tests)
        result = await self._execute(Command(argv, cwd=folder), Lane.FILES)
        # What follows the last NUL was cut short.
        entries = parse_entries(result.stdout.rpartition(b"\0")[0])
        return [entry for entry in entries if entry.name.count("/") == depth - 1]

    async def _find(self, folder: str, lane: Lane, *tests: str, limit: int | None = None) -> Tree:
        argv = ("find", folder.rstrip("/") + "/", "-mindepth", "1", *tests, "-printf", ENTRY_FORMAT)
        argv = script("first-entries", _FIRST_ENTRIES, limit * 3, *argv) if limit else argv
        result = await self._execute(Command(argv, series=f"list {folder}"), lane)
        if not result.stdout and (result.status or result.stderr_text):
            raise file_error(self._host.name, folder, result.stderr_text.rpartition(": ")[2])
        problems = [line.removeprefix("find: ") for line in result.stderr_text.splitlines()]
        return Tree(await asyncio.to_thread(parse_entries, result.stdout), problems)

    async def _execute(
        self, command: Command, lane: Lane, sink: Sink | None = None, feed: Feed | None = None
    ) -> Result:
        """Runs the command. Until one has run, each also checks for the tools, which saves a round trip."""
        argv = command.argv if self._has_tools else script("if-gnu", _IF_GNU, *command.argv)
        command = replace(command, argv=argv, env={"LC_ALL": "C"}, unset=("TAR_OPTIONS",))
        result = await (
            self._host.stream(command, sink, lane, feed) if sink else self._host.run(command, lane)
        )
        if result.status == _NOT_GNU:
            raise ToolsMissing
        self._has_tools |= result.status in (0, 1)
        return result

    def _checked(self, path: str, result: Result) -> Result:
        if result.status != 0:
            raise file_error(self._host.name, path, result.stderr_text.rpartition(": ")[2])
        return result
