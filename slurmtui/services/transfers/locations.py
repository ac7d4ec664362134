"""A path on a cluster that is named without a job, as `cluster:PATH`."""

import posixpath
import re
from collections.abc import Sequence

from slurmtui.errors import UsageError
from slurmtui.services.cluster import Cluster
from slurmtui.services.transfers.paths import WholeHome, expand_remote, holds_home, holds_home_by_path
from slurmtui.services.workspace import Workspace

# The name may hold colons too, as in `host:2222`.
_LOCATION = re.compile(r"(?s)([^/~]+?):([/~].*)")


def split_location(reference: str) -> tuple[str, str] | None:
    """Returns the cluster's name and the path in `cluster:PATH`, or None for what may be a job."""
    if found := _LOCATION.fullmatch(reference):
        return found[1], found[2]
    if "/" in reference or reference.startswith(("~", ".")):
        raise UsageError(
            f"{reference} is neither a job nor a path on a cluster",
            hint="That comes first. Write it as cluster:PATH, where PATH starts with / or ~.",
        )
    return None


async def find_location(workspace: Workspace, name: str, path: str, shells: int = 0) -> tuple[Cluster, str]:
    """Logs in, and returns the cluster and the absolute path. `shells` is for `Cluster.expect_transfer`."""
    if re.match("~[^/]", path):
        raise UsageError(f"{path.partition('/')[0]} is not expanded", hint="Write that folder's whole path.")
    cluster = workspace.cluster(name)
    cluster.expect_transfer(shells)
    await cluster.connect()
    return cluster, absolute_path(cluster, path, "/")


def absolute_path(cluster: Cluster, path: str, folder: str) -> str:
    """Returns the absolute form of a typed path, as jobs see it. A relative one starts at `folder`."""
    if cluster.path_map and path.partition("/")[0] == "~":
        raise UsageError(
            f"Jobs on {cluster.name} have no home folder, so there is no ~",
            hint=f"Give the path that they see, such as {cluster.name}:{cluster.start_folder}",
        )
    # POSIX lets a path begin with two slashes, and normpath keeps them.
    return "/" + cluster.host.account.absolute(path, folder).lstrip("/")


async def sources_at(cluster: Cluster, location: str, paths: Sequence[str]) -> list[str]:
    """Returns what the paths or globs match in the folder `location`.

    With none, it returns what `location` itself matches, or raises `WholeHome`.
    """
    if paths:
        patterns = [absolute_path(cluster, path, location) for path in paths]
        return [found for pattern in patterns for found in await expand_remote(cluster, pattern, location)]
    sources = await expand_remote(cluster, location)
    for source in sources:
        # A glob may match thousands, too many to ask the cluster about each.
        if await holds_home(cluster, source) if len(sources) == 1 else holds_home_by_path(cluster, source):
            raise WholeHome.at(cluster, source, sources)
    return sources


def common_folder(sources: Sequence[str]) -> str:
    return posixpath.commonpath([posixpath.dirname(source) for source in sources])
