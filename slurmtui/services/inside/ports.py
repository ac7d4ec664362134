"""Ports as people type them, and as servers announce them in a log."""

import re
from contextlib import suppress

from msgspec import Struct

from slurmtui.base.text import decode
from slurmtui.errors import SlurmtuiError, UsageError
from slurmtui.model.job import Job
from slurmtui.services.cluster import Cluster
from slurmtui.services.logs.locate import locate

_BYTES_AT_EACH_END = 1 << 17
_MOST_OFFERED = 8
_HIGHEST = 65535
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_URL = re.compile(
    r"(https?)://(?:[\w.-]{1,253}|\[[0-9a-fA-F:]+\]):([0-9]{2,5})(?![0-9])([/?][\w./?=&%#~+-]{0,300})?",
    re.ASCII,
)
_MENTION = re.compile(
    r"(?:\bport[ =:]{1,2}|\b(?:localhost|127\.0\.0\.1|0\.0\.0\.0):)([0-9]{4,5})\b", re.ASCII | re.IGNORECASE
)


class Ports(Struct, frozen=True):
    remote: int
    local: int | None = None
    """None is for the same number if that is free, and 0 for any."""


class Announced(Struct, frozen=True):
    """What the log says of a server, such as the token that Jupyter wants."""

    scheme: str = "http"
    path: str = "/"


def parse_ports(text: str) -> Ports:
    if match := re.fullmatch(r"([0-9]{1,5})(?::([0-9]{1,5}))?", text.strip()):
        ports = Ports(int(match[1]), int(match[2]) if match[2] else None)
        if 0 < ports.remote <= _HIGHEST and (ports.local or 0) <= _HIGHEST:
            return ports
    raise UsageError(
        f"{text!r} is not a port", hint=f"Give PORT or PORT:LOCAL_PORT, up to {_HIGHEST}, such as 8888:9000."
    )


def ports_in(text: str) -> dict[int, Announced]:
    """Those in links come first, and the latest before the earlier."""
    text = _COLOUR.sub("", text)
    found: dict[int, Announced] = {}
    for scheme, port, path in reversed(_URL.findall(text)):
        known = found.get(int(port))
        if known is None or ("token=" in path and "token=" not in known.path):
            found[int(port)] = Announced(scheme, path.rstrip(".") or "/")
    for port in reversed(_MENTION.findall(text)):
        found.setdefault(int(port), Announced())
    return dict([each for each in found.items() if 0 < each[0] <= _HIGHEST][:_MOST_OFFERED])


async def ports_in_log(cluster: Cluster, job: Job) -> dict[int, Announced]:
    """From both ends of its output and its errors. A log that cannot be read names none."""
    pieces: dict[str, bytes] = {}
    for stderr in (False, True):
        with suppress(SlurmtuiError):
            path = (await locate(cluster, job, stderr=stderr, search=False)).path
            if path not in pieces:
                head = await cluster.files.read(path, 0, _BYTES_AT_EACH_END)
                pieces[path] = head.data
                if head.file_size > len(head.data):
                    start = max(len(head.data), head.file_size - _BYTES_AT_EACH_END)
                    tail = await cluster.files.read(path, start, _BYTES_AT_EACH_END)
                    pieces[path] += (b"\n" if start > len(head.data) else b"") + tail.data
    return ports_in(decode(b"\n".join(pieces.values())))
