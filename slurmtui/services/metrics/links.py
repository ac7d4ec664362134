"""Finds and opens the web links in a job's logs, such as the page of an experiment tracker's run."""

import asyncio
import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import urlsplit

from slurmtui.base.cooperative import yield_to_ui
from slurmtui.base.units import format_size
from slurmtui.errors import ActionFailed, NotFound
from slurmtui.model.job import Job
from slurmtui.remote.files.access import Files
from slurmtui.services.cluster import Cluster
from slurmtui.services.local import run_opener
from slurmtui.services.logs.locate import locate

_COLOUR = re.compile(rb"\x1b\[[0-9;:]{0,64}m")
# ASCII alone, so that what is shown is what is opened.
_LINK = re.compile(r"https?://[\w\[][\w.~:/?#\[\]@!$&()*+,;=%-]{0,2000}+(?![\w/%-])", re.ASCII)
_TRACKER = re.compile(r"wandb|comet|neptune|mlflow|clear\.?ml|tensorboard|/runs?/|/experiments/")

END_BYTES = 1 << 20
MOST_LINKS = 200

_BATCH_LINES = 500


def links_in(data: bytes) -> list[str]:
    text = _COLOUR.sub(b"", data).decode("ascii", "replace")
    return [link for link in map(_trimmed, dict.fromkeys(_LINK.findall(text))) if host_of(link)]


def host_of(link: str) -> str | None:
    """Returns the host that a link really leads to, or None unless it is http or https."""
    try:
        return urlsplit(link).hostname if _LINK.fullmatch(link) else None
    except ValueError:
        return None


def runs_first(links: Iterable[str]) -> list[str]:
    """Returns the distinct links, with those that look like a tracker's run first."""
    return sorted(dict.fromkeys(links), key=lambda link: -len(set(_TRACKER.findall(link))))


def _trimmed(link: str) -> str:
    """Returns the link without the punctuation of the sentence around it."""
    while link[-1] in ".,;:!?*" or any(
        link[-1] == closing and link.count(closing) > link.count(opening) for opening, closing in ("()", "[]")
    ):
        link = link[:-1]
    return link


class Links(NamedTuple):
    """The links found in a job's logs, and notes on what was left out."""

    found: list[str]
    notes: list[str]


async def find_links(cluster: Cluster, job: Job) -> Links:
    """Returns the links in the job's stdout and stderr. Raises NotFound if there is none.

    Only both ends of a long log are read, as trackers print their links as a run begins and as it ends.
    """
    found: list[str] = []
    notes: list[str] = []
    paths: list[str] = []
    missing: list[NotFound] = []
    for stderr in (False, True):
        try:
            log = await locate(cluster, job, stderr=stderr)
            if (path := log.path) not in paths:
                lines, is_whole = await _both_ends(log.files(cluster), path)
                paths.append(path)
                notes += [] if is_whole else [f"Only {format_size(END_BYTES)} at each end of {path} was read"]
                for start in range(0, len(lines), _BATCH_LINES):
                    found += links_in(b"\n".join(lines[start : start + _BATCH_LINES]))
                    await yield_to_ui()
        except NotFound as error:
            missing.append(error)
    if not paths:
        raise missing[0]
    if not found:
        raise NotFound(f"The log of {job.ref} has no http or https link", "\n".join(notes))
    found = await asyncio.to_thread(runs_first, found)
    if len(found) > MOST_LINKS:
        notes.append(f"These are the first {MOST_LINKS} of {len(found):,} links")
    return Links(found[:MOST_LINKS], notes)


async def _both_ends(files: Files, path: str) -> tuple[list[bytes], bool]:
    head = await files.read(path, 0, END_BYTES)
    if head.file_size <= END_BYTES:
        return head.data.splitlines(), True
    tail = await files.read(path, max(END_BYTES, head.file_size - END_BYTES), END_BYTES)
    if tail.offset == END_BYTES:
        return (head.data + tail.data).splitlines(), True
    # A link that is cut short would lead somewhere else.
    return head.data.splitlines()[:-1] + tail.data.splitlines()[1:], False


async def open_link(link: str) -> None:
    """Opens a link in the browser. Only http and https, since any other scheme can start a program."""
    if not host_of(link):
        raise ActionFailed("Only http and https links are opened", link)
    await run_opener(link, "the link", f"Copy it into a browser instead: {link}")
