"""Fills a new snapshot of the code, on the cluster, with the files that earlier snapshots there have."""

import asyncio
import io
import re
import tarfile
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from slurmtui.base.text import decode, encode
from slurmtui.errors import ActionFailed, ConnectionLost, NotFound, TimedOut
from slurmtui.model.run import UploadedFile
from slurmtui.remote.command import Command, script
from slurmtui.remote.host import NoShell
from slurmtui.remote.shell import Feed
from slurmtui.remote.shell_pool import Lane
from slurmtui.services.cluster import Cluster

_MOST_COMPARED, _MOST_TRIED = 8, 3
# More goes as an upload, which shows its progress and resumes.
_MOST_SENT_ALONG = 1 << 20
# Nothing is printed while it copies.
_TIMEOUT = 3600
# sha256sum escapes these, and the lists have a name on each line.
_UNLISTABLE = re.compile(r"[\\\n\r]")

# The folder is built aside, and gets its name once all that is in it has been checked. The copies are what
# is hashed, as a job may be writing to the originals. A link, a pipe or a file that outgrew all is not read.
# Each file in sums/ lists the files with one mode and, if they need one, one new time.
# Where there is openssl, it hashes three times as fast as sha256sum.
_FILL = r"""new=$1 too_large=$2; shift 2
mkdir -p -- "${new%/*}/" && stage=$(mktemp -d -- "$new.XXXXXX") || exit
trap 'cd / && rm -rf -- "$stage"' EXIT; trap 'exit 1' HUP PIPE TERM
cd -- "$stage" && tar -xf - --no-same-owner --no-same-permissions && sort sums/* >wanted && cd code || exit
each() { xargs -r -d '\n' "$@"; }
hash='openssl dgst -sha256 -r'; $hash </dev/null >/dev/null 2>&1 || hash='sha256sum -b'
check() {
    mkdir ../found && find . -type f | each -P 4 -n 250 sh -c 'exec $0 "$@" >>../found/$$' "$hash" &&
    sort ../found/* | comm -13 - ../wanted >../absent && cut -c 67- ../absent >../missing &&
    each rm -f <../missing && rm -r ../found
}
check || exit
for earlier; do
    [ -s ../missing ] && [ -d "$earlier" ] || continue
    (cd -- "$earlier" && each sh -c 'find "$@" -maxdepth 0 -type f -size "-$0c"' "$too_large" |
        each -P 4 -n 250 cp -P --parents --reflink=auto --preserve=timestamps -t "$stage/code"
    ) <../missing 2>/dev/null
    check || exit
done
mask=0$(umask)
for list in ../sums/*; do
    group=${list##*/}
    cut -c 67- "$list" | each chmod "$(printf %o $((${group%_*} & ~mask)))"
    [ -z "${group#*_}" ] || cut -c 67- "$list" | each touch -c -d "@${group#*_}"
done 2>/dev/null
cd .. && mv -T -- code "$new" && cat missing
"""


class Reusable(Struct, frozen=True):
    """The earlier snapshots on a cluster that have some of the code, by the records of their uploads."""

    folders: Sequence[str] = ()
    """The likeliest first."""
    modified: Mapping[str, float] = {}
    """The files that the first should have with the right content, and the time of each there."""


class WantedFile(Struct, frozen=True):
    """A file or symlink of the code, and the mode that it is to have."""

    uploaded: UploadedFile
    mode: int

    @property
    def is_link(self) -> bool:
        return self.uploaded.digest.startswith("-> ")


async def find_reusable(cluster: Cluster, files: Mapping[str, WantedFile]) -> Reusable:
    """Returns the recent snapshots that had most of these files. It asks the cluster nothing."""
    if cluster.local:
        return Reusable()
    store, found = cluster.runs.store, []
    parts = {part.workdir: part for part in await store.parts_with_uploads(cluster.runs.address)}
    for part in [part for part in parts.values() if not part.cleaned_up][:_MOST_COMPARED]:
        same = {
            name: old.modified
            for name, old in (await store.uploads(part.submit)).items()
            if (new := files.get(name)) and new.uploaded.digest == old.digest and _is_listed(name, new)
        }
        if size := sum(files[name].uploaded.size for name in same):
            found.append((size, part.workdir, same))
    found.sort(key=lambda snapshot: -snapshot[0])
    return Reusable([folder for _, folder, _ in found[:_MOST_TRIED]], found[0][2]) if found else Reusable()


async def fill_from_earlier(
    cluster: Cluster, folder: str, reusable: Reusable, files: Mapping[str, WantedFile], copy: Path, mode: int
) -> set[str]:
    """Makes `folder` with this mode in one command, and returns the names that still have to be uploaded.

    `copy` has the code's folders, its symlinks and the files that changed, of which a few go along.
    If it fails, as without GNU's tools, `folder` is not made or has only files that were checked.
    """
    if not reusable.folders:
        return set(files)
    archive = await asyncio.to_thread(_archive, reusable, files, copy, mode)
    output = bytearray()

    async def collect(data: bytes) -> None:
        output.extend(data)

    try:
        host, new = await cluster.shell_for(folder)
        earlier = [(await cluster.shell_for(path))[1] for path in reusable.folders]
        too_large = max(files[name].uploaded.size for name in reusable.modified) + 1
        argv = script("reuse-code", _FILL, new, too_large, *earlier)
        command = Command(argv, env={"LC_ALL": "C"}, unset=("TAR_OPTIONS",), timeout=_TIMEOUT)
        if (await host.stream(command, collect, Lane.TRANSFER, Feed.of(archive))).status:
            return set(files)
    except (ActionFailed, NotFound, NoShell, ConnectionLost, TimedOut):
        return set(files)
    missing = {line.removeprefix("./") for line in decode(bytes(output)).split("\n")}
    return {name for name in files if name in missing or _UNLISTABLE.search(name)}


def _is_listed(name: str, file: WantedFile) -> bool:
    return not file.is_link and not _UNLISTABLE.search(name)


def _archive(reusable: Reusable, files: Mapping[str, WantedFile], copy: Path, mode: int) -> bytes:
    """Returns a tar of `code/`, with all but the files to reuse or upload, and of `sums/`."""
    sums: dict[str, list[str]] = defaultdict(list)
    along, room = folders_of(files), _MOST_SENT_ALONG
    for name, file in sorted(files.items(), key=lambda item: item[1].uploaded.size):
        uploaded, old_time = file.uploaded, reusable.modified.get(name)
        if _is_listed(name, file):
            new_time = "" if old_time in (None, uploaded.modified) else int(uploaded.modified)
            sums[f"{file.mode}_{new_time}"].append(f"{uploaded.digest} *./{name}\n")
        if old_time is None and not _UNLISTABLE.search(name) and (file.is_link or uploaded.size <= room):
            along.append(name)
            room -= uploaded.size
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", encoding="utf-8") as tar:
        top = tar.gettarinfo(copy, "code")
        top.mode = mode
        tar.addfile(top)
        for name in along:
            tar.add(copy / name, f"code/{name}", recursive=False)
        for group, lines in sums.items():
            member, content = tarfile.TarInfo(f"sums/{group}"), encode("".join(lines))
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def folders_of(files: Iterable[str]) -> list[str]:
    """Returns the folders that the files are in, each before those inside it."""
    folders = set()
    for folder in {name.rpartition("/")[0] for name in files}:
        while folder:
            folders.add(folder)
            folder = folder.rpartition("/")[0]
    return sorted(folders)
