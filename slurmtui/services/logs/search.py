"""Searches a whole file where it lies, in spans, so that a near match is quick and a far one can be left."""

from collections.abc import Callable

from slurmtui.model.log_search import Search
from slurmtui.services.cluster import Cluster
from slurmtui.services.logs.live import LiveLog
from slurmtui.services.logs.locate import Located, locate

_FIRST_SPAN = 1 << 20
# Also the most that grep holds in memory on the login node.
_WIDEST_SPAN = 64 << 20
_OVERLAP = 4096


async def find(
    cluster: Cluster,
    path: str,
    search: Search,
    within: range,
    *,
    last: bool,
    progress: Callable[[float], None],
) -> int | None:
    """The offset of the first match, or of the last."""
    done, width = 0, _FIRST_SPAN
    progress(0)
    while done < len(within):
        span = (
            within[-done - width - _OVERLAP : len(within) - done]
            if last
            else within[done:][: width + _OVERLAP]
        )
        if (found := await cluster.files.search(path, search.pattern, span, last=last)) is not None:
            return found
        done, width = done + width, min(width * 4, _WIDEST_SPAN)
        progress(min(1, done / len(within)))
    return None


async def last_in_other_log(
    live: LiveLog, searched: str | None, search: Search, progress: Callable[[float], None]
) -> tuple[Located, int] | None:
    """Of stdout and stderr the one that is not on show, with the offset of its last match."""
    other = await locate(live.cluster, live.job, stderr=not live.stderr)
    if other.path == searched or other.is_relayed:
        return None
    whole = range((await live.cluster.files.stat(other.path)).size)
    found = await find(live.cluster, other.path, search, whole, last=True, progress=progress)
    return None if found is None else (other, found)
