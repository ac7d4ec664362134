"""Puts an edited file back, unless someone else has changed it."""

from slurmtui.errors import ActionFailed
from slurmtui.remote.command import Command, script
from slurmtui.services.cluster import Cluster

LARGEST = 16 << 20
_REPLACE = 'f=$(readlink -f -- "$1") && cp -p -- "$f" "$f.$$" && cat >"$f.$$" && mv -f -- "$f.$$" "$f"'


class ChangedMeanwhile(ActionFailed):
    """The file no longer holds what was edited."""


async def replace_file(cluster: Cluster, path: str, content: bytes, *, expected: bytes) -> None:
    cluster.refuse_if_read_only()
    if (await cluster.files.read(path, 0, len(expected) + 1)).data != expected:
        raise ChangedMeanwhile(f"{path} changed on {cluster.name} while you edited it")
    result = await cluster.host.run(Command(script("replace-file", _REPLACE, path), input=content))
    if result.status:
        raise ActionFailed(f"Cannot write {path} on {cluster.name}", result.complaint)
