"""Writing through GNU dd, tar and mv."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from itertools import groupby

from msgspec.structs import replace

from slurmtui.base.text import decode, encode
from slurmtui.model.files import FileEntry
from slurmtui.remote.command import Command, Result, script, to_shell_code
from slurmtui.remote.files import gnu_formats
from slurmtui.remote.files.feeds import Staggered, held_back
from slurmtui.remote.files.gnu_formats import ENTRY_FORMAT, parse_entries
from slurmtui.remote.files.writing import (
    CUT_SHORT,
    NOT_VERIFIED,
    ONLY_IN_PLACE,
    PARTIAL_GLOB,
    READ_ONLY,
    FileChange,
    Found,
    SmallFile,
    batch_partial,
    still_as_found,
    usable_mode,
    write_error,
)
from slurmtui.remote.host import Host
from slurmtui.remote.shell import Feed, Sink
from slurmtui.remote.shell_pool import Lane

# Far below the system's limit on the arguments of one program.
_NAMES_AT_ONCE_BYTES = 100_000
_NAMED_AS_GIVEN = ENTRY_FORMAT.replace("%P", "%p").replace("%C@", "0")

_IN_FOLDER = 'cd -- "$1" || exit; shift\n'
_FIND = f'[ -d "$1" ] || exit 0; {_IN_FOLDER}find "$@"'
# After any other failure a file may be there, and must not be taken for absent.
_NOTHING_TO_REPLACE = (
    "No such file or directory",
    "Not a directory",
    "Permission denied",
    "too long",
    "symbolic links",
)
_REMOVE = _IN_FOLDER + 'rm -rf -- "$@"'
# By -m, as a default ACL overrides the umask.
_MAKE_TOP = f"""mask=0$(umask)
make() {{ mode=$(printf %o $(($1 & ~mask))); shift; mkdir -m "$mode" "$@"; }}
make "$2" -p -- "$1" || [ -d "$1" ] || exit
{_IN_FOLDER}shift
"""
_PRINT_FAILURES = """
for name; do
    if [ -d "$name" ]; then [ -w "$name" ] && continue; why='Permission denied'
    else why=$(mkdir -m 700 -- "$name" 2>&1) && continue; fi
    printf '%s\\0' "$name" "$why"
done"""
_SYNC = "dd count=0 conv=notrunc,nocreat,fsync status=none"
_WRITE = f"""
if [ "$2" = 0 ]; then (umask 077; dd of="$1" count=0 conv=notrunc status=none) || exit
elif ! [ "$(stat -c %s -- "$1")" -ge "$2" ]; then echo '{CUT_SHORT}' >&2; exit 1; fi
exec dd of="$1" bs=1M seek="$2" oflag=seek_bytes,nofollow conv=notrunc,nocreat status=none"""
# The first dd keeps all in memory until the last byte is there, and `read` waits for an empty first line.
# If the link is cut and it lets go early, `_WRITE` still refuses to leave a hole.
_WRITE_LATER = f"""dd bs="$3" count=1 iflag=fullblock status=none | {{ read -r _ || exit; {_WRITE}; }}"""
_IF_WHOLE = f"""[ "$(stat -c %s -- "$1")" = "$3" ] || {{ echo '{CUT_SHORT}' >&2; exit 1; }}\n"""
# Some file systems keep no modes, and refuse chmod.
_PLACE = f"""{_IF_WHOLE}chmod "$(printf %o $(($4 & ~0$(umask))))" -- "$1"
[ ! -e "$2" ] || {_SYNC} of="$1" || exit
touch -c -d "@$5" -- "$1" && mv -fT -- "$1" "$2" """
# The file grows first, so that a full disk leaves it as it was.
_COPY_OVER = f"""trap '' HUP PIPE; old=$(stat -c %s -- "$2") || exit
over() {{ dd if="$1" of="$2" bs=1M skip="$3" seek="$3" iflag=skip_bytes oflag=seek_bytes \\
    conv=notrunc,nocreat,fsync status=none; }}
over "$1" "$2" "$old" || {{ truncate -c -s "$old" -- "$2" && rm -f -- "$1"; exit 1; }}
over "$1" "$2" 0 && truncate -c -s "$3" -- "$2" || exit
sum=$(cksum <"$1") && [ "$sum" = "$(cksum <"$2")" ] || {{ echo '{NOT_VERIFIED}' >&2; exit 1; }}
rm -f -- "$1" """
# Fails unless both files have the same attributes, and the file system shows its ACLs among them.
_SAME_ATTRIBUTES = """import errno, os, sys
new, old = ({name: os.getxattr(file, name) for name in os.listxattr(file)} for file in sys.argv[1:])
try:
    "system.nfs4_acl" in old or os.getxattr(sys.argv[2], "system.posix_acl_access")
except OSError as error:
    if error.errno != errno.ENODATA:
        raise
sys.exit(new != old)"""
# File systems other than the first few can have ACLs that cp does not see.
# timeout starts a process group, so the copy is not killed with the shell when the connection is lost.
_SAVE = f"""{_IF_WHOLE}[ -w "$2" ] || {{ echo '{READ_ONLY}' >&2; exit 1; }}
{_SYNC} of="$1" || exit
alike() {{ [ "$(stat -c "$3" -- "$1")" = "$(stat -c "$3" -- "$2")" ]; }}
gpfs_acl() (PATH=$PATH:/usr/lpp/mmfs/bin; mmgetacl "$1")
if {{ chown --reference="$2" -- "$1" && alike "$1" "$2" '%u %g %h' &&
    cp --attributes-only --preserve=mode,xattr -- "$2" "$1" && alike "$1" "$2" '%a %C' &&
    case $(stat -f -c %T -- "$2") in
        ext[234]*|xfs|btrfs|tmpfs|overlayfs|lustre) ;;
        gpfs) new=$(gpfs_acl "$1") && old=$(gpfs_acl "$2") && [ "$new" = "$old" ] ;;
        *) python3 -I -S -c "$6" "$1" "$2" ;;
    esac; }} 2>/dev/null
then {_IF_WHOLE}exec mv -fT -- "$1" "$2"; fi
[ "$7" = 1 ] || {{ echo '{ONLY_IN_PLACE}' >&2; exit 1; }}
{_IF_WHOLE}mv -fT -- "$1" "$4" && timeout 1h sh -c "$5" copy-over "$4" "$2" "$3" """
_LINK = 'ln -sfT -- "$3" "$1" && mv -fT -- "$1" "$2"'
# Each folder gets a stage inside it, so that one mv serves all its files and is a true rename.
# tar must make no other folder, as that would be open to all.
# It prints what was unpacked, as another upload may clear a stage away, and then what `mv -n` left there.
_PUT_MANY = f"""folder=$1 how=$2 making=$3; shift 3
has_folders() {{ cd -- "$folder" && for stage; do [ -d "${{stage%/*}}" ] || return; done; }}
has_folders "$@" || {{ (eval "$making") </dev/null >/dev/null; has_folders "$@"; }} || exit
sync_replacements() {{
    for file in "$1"/* "$1"/.*; do
        [ ! -f "$file" ] || [ ! -e "${{1%/*}}/${{file##*/}}" ] || {_SYNC} of="$file" || return
    done
}}
move() {{
    for stage; do
        [ "$how" = -n ] || sync_replacements "$stage" || return
        find "$stage" -type f -print0 -exec mv "$how" -t "${{stage%/*}}" -- {{}} + || return
    done
}}
tar -xf - --no-same-owner --no-same-permissions && move "$@" && find "$@" -type f -printf 'left %p\\0'
failed=$?; rm -rf -- "$@"; exit "$failed" """

Execute = Callable[[Command, Lane, Sink | None, Feed | None], Awaitable[Result]]


class ShellWriter:
    """A `Writer` through commands in the host's shell."""

    def __init__(self, host: Host, execute: Execute) -> None:
        self._host = host
        self._execute = execute
        self._feeds = Staggered()
        self._writing: dict[tuple[str, int], asyncio.Event] = {}
        """An event for the end of each running write, by its partial and the offset that it will reach."""

    async def look(self, folder: str, names: Sequence[str]) -> dict[str, FileEntry]:
        return {entry.name: entry for entry in await self._find(folder, names, "-maxdepth", "0")}

    async def partials(self, folder: str, names: Sequence[str]) -> list[FileEntry]:
        return await self._find(folder, names, "-maxdepth", "1", "-name", PARTIAL_GLOB)

    async def real_path(self, path: str) -> str:
        result = await self._checked(path, self._run(("readlink", "-e", "-n", "-v", "--", path)))
        return result.output

    async def make_folders(self, folder: str, modes: Mapping[str, int]) -> dict[str, str]:
        async def make(group: list[str]) -> bytes:
            argv = _making_folders(folder, modes, group)
            return (await self._checked(f"{folder}/", self._run(argv))).stdout

        fields = decode(await _in_groups(_parents_first(modes), make)).split("\0")
        pairs = zip(fields[::2], fields[1::2], strict=False)
        return {name.removeprefix("./"): why.rpartition(": ")[2] for name, why in pairs}

    def streams(self, wanted: int) -> int:
        return self._host.reserve(wanted)

    async def write(self, partial: str, offset: int, feed: Feed, mode: int) -> None:
        argv, end = script("write-file", _WRITE, partial, offset), (partial, offset + feed.size)
        if earlier := self._writing.get((partial, offset)):
            feed = held_back(feed, earlier)
            argv = script("write-file", _WRITE_LATER, partial, offset, feed.size)
        ended = self._writing[end] = asyncio.Event()
        try:
            await self._checked(partial, self._run(argv, feed))
        finally:
            self._writing.pop(end, None)
            ended.set()

    async def place(self, partial: str, path: str, entry: FileEntry) -> None:
        argv = script(
            "place-file", _PLACE, partial, path, entry.size, usable_mode(entry), f"{entry.modified:.9f}"
        )
        await self._checked(path, self._run(argv))

    async def save(self, partial: str, path: str, change: FileChange) -> None:
        arguments = (partial, path, len(change.new), change.copy)
        argv = script(
            "save-file", _SAVE, *arguments, _COPY_OVER, _SAME_ATTRIBUTES, int(change.may_be_in_place)
        )
        await self._checked(path, self._run(argv))

    async def link(self, partial: str, path: str, target: str) -> None:
        await self._checked(path, self._run(script("place-link", _LINK, partial, path, target)))

    async def put_many(
        self, folder: str, small_files: Sequence[SmallFile], found: Found, modes: Mapping[str, int]
    ) -> set[str]:
        # New files need no round trip to look first, as mv can refuse to replace anything.
        replaces = any(entry.name in found for entry, _ in small_files)
        if replaces:
            small_files = await still_as_found(self, folder, small_files, found)
        if not small_files:
            return set()
        stage = batch_partial()
        staged = {_in_stage(entry.name, stage): entry.name for entry, _ in small_files}
        feed = Feed.of(await asyncio.to_thread(_archive, small_files, stage))
        stages = {path.rpartition("/")[0] for path in staged}
        group = [f"./{name}" for name in _parents_first(modes)]
        making = to_shell_code(Command(_making_folders(folder, modes, group))) if modes else ""
        argv = script("put-files", _PUT_MANY, folder, "-f" if replaces else "-n", making, *stages)
        result = await self._run(argv, feed)
        printed = set(result.output.split("\0") if result.status == 0 else ())
        return {name for path, name in staged.items() if path in printed and f"left {path}" not in printed}

    async def remove(self, folder: str, names: Sequence[str]) -> None:
        async def remove(group: list[str]) -> bytes:
            return (await self._run(script("remove-partials", _REMOVE, folder, *group))).stdout

        await _in_groups(names, remove)

    async def _find(self, folder: str, names: Sequence[str], *tests: str) -> list[FileEntry]:
        async def find(group: list[str]) -> bytes:
            argv = script("look", _FIND, folder, *group, *tests, "-printf", _NAMED_AS_GIVEN)
            result = await self._run(argv)
            lines = result.stderr_text.split("\n")
            # Only the end of a long stderr is kept, so its first line may be cut.
            unexpected = [
                line for line in lines[len(lines) > 100 :] if not line.endswith(_NOTHING_TO_REPLACE)
            ]
            if result.status > 1 or (result.status and unexpected):
                raise write_error(
                    self._host.name, f"{folder}/", unexpected[0] if unexpected else "find was ended"
                )
            return result.stdout

        return await asyncio.to_thread(parse_entries, await _in_groups(names, find))

    async def _run(self, argv: tuple[str, ...], feed: Feed | None = None) -> Result:
        command = Command(argv, series="write files")
        if not feed:
            return await self._execute(command, Lane.WRITE, None, None)
        output = bytearray()

        async def collect(data: bytes) -> None:
            output.extend(data)

        with self._feeds.in_turn(feed) as staggered:
            return replace(await self._execute(command, Lane.WRITE, collect, staggered), stdout=bytes(output))

    async def _checked(self, path: str, running: Awaitable[Result]) -> Result:
        if (result := await running).status != 0:
            reason = result.stderr_text.rpartition("\n")[2].rpartition(": ")[2]
            raise write_error(self._host.name, path, reason)
        return result


async def _in_groups(names: Sequence[str], action: Callable[[list[str]], Awaitable[bytes]]) -> bytes:
    outputs, group, size = [], [], 0
    for number, name in enumerate(names, 1):
        # "./" keeps a name from being read as an option.
        group.append(f"./{name}")
        size += len(encode(name)) + 11
        if size >= _NAMES_AT_ONCE_BYTES or number == len(names):
            outputs.append(await action(group))
            group, size = [], 0
    return b"".join(outputs)


def _parents_first(modes: Mapping[str, int]) -> list[str]:
    return sorted(modes, key=lambda name: (name.count("/"), modes[name]))


def _making_folders(folder: str, modes: Mapping[str, int], group: Sequence[str]) -> tuple[str, ...]:
    """Returns the argv that makes the folders in `group`, whose names begin with "./"."""
    # One mkdir for each stretch of folders that have the same mode.
    stretches = groupby(enumerate(group, 1), lambda numbered: modes[numbered[1].removeprefix("./")])
    lines = (
        " ".join([f"make {mode} --", *(f'"${{{position}}}"' for position, _ in stretch), "2>/dev/null"])
        for mode, stretch in stretches
    )
    text = _MAKE_TOP + "\n".join(lines) + _PRINT_FAILURES
    return script("make-folders", text, folder, modes.get("", 0o777), *group)


def _in_stage(name: str, stage: str) -> str:
    folder, slash, name = name.rpartition("/")
    return f"./{folder}{slash}{stage}/{name}"


def _archive(small_files: Sequence[SmallFile], stage: str) -> bytes:
    members = [
        gnu_formats.member(_in_stage(entry.name, stage), content, usable_mode(entry), entry.modified)
        for entry, content in small_files
    ]
    return b"".join([*members, gnu_formats.END])
