"""Searches a whole file where it lies, in spans, so that a near match is quick and a far one can be left."""

from collections.abc import Callable

from slurmtui.model.log_search import Search
from slurmtui.services.cluster import Cluster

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
