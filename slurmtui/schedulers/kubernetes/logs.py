"""Copies a job's log to this machine, through all its pods and restarts, asking only for what is new."""

import asyncio
import re
import time
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from msgspec.structs import replace

from slurmtui.errors import ActionFailed
from slurmtui.remote.shell_pool import Lane
from slurmtui.schedulers.kubernetes.kubectl import Kubectl
from slurmtui.schedulers.kubernetes.objects import Pod
from slurmtui.store.kubernetes_archive import Cursor, append_to_log, lock_log, read_progress

# Finds what is new in `kubectl logs --timestamps`, which can only start at a whole second.

_LINE = re.compile(rb"^([0-9-]{10}T[0-9:]{8}(?:\.[0-9]+)?(?:Z|[+-][0-9:]{5})) ([^\n]*\n?)", re.MULTILINE)

Line = tuple[str, bytes]


def since_option(cursor: Cursor) -> tuple[str, ...]:
    return (f"--since-time={re.sub(r'[.][0-9]+', '', cursor.stamp)}",) if cursor.stamp else ()


def parse_lines(reply: bytes, *, has_ended: bool) -> list[Line]:
    """What has no stamp is the kubelet's own excuse. A last line without its end may still grow."""
    lines = [(stamp.decode(), text) for stamp, text in _LINE.findall(reply)]
    return lines if has_ended or not lines or lines[-1][1].endswith(b"\n") else lines[:-1]


def joins(cursor: Cursor, lines: list[Line]) -> bool:
    """Whether they take in the last line that was read, so that nothing lies between."""
    return any(stamp == cursor.stamp for stamp, _ in lines)


def advance(cursor: Cursor, lines: list[Line]) -> tuple[Cursor, bytes]:
    """By position where it can, as the stamps of stdout and stderr need not be in order."""
    places = [place for place, (stamp, _) in enumerate(lines) if stamp == cursor.stamp]
    if places:
        news = lines[places[: cursor.count][-1] + 1 :]
    else:
        news = [line for line in lines if not cursor.stamp or _order(line[0]) > _order(cursor.stamp)]
    if not news:
        return cursor, b""
    last = news[-1][0]
    return Cursor(last, sum(stamp == last for stamp, _ in lines)), b"".join(text for _, text in news)


def _order(stamp: str) -> tuple[datetime, str]:
    # Python's times stop at microseconds.
    return datetime.fromisoformat(stamp), stamp


_PAUSE_WHILE_BUSY, _PAUSE_WHILE_QUIET = 1.0, 5.0
_QUIET_AFTER = 30
_PAUSE_FOR_EACH_LOG = 0.5
_NOT_THERE = ("NotFound", "not found", "waiting to start", "is terminated", "is not available")


class LogCopier:
    def __init__(self, kubectl: Kubectl) -> None:
        self._kubectl = kubectl
        self._looks: dict[Path, tuple[object, float, float]] = {}
        """For each copy: the state of its pods, when it was asked about, and when it grew."""

    async def refresh(self, copy: Path, pods: Sequence[Pod]) -> None:
        """For any number of reads a second. It asks at once only if a container has started or ended."""
        now, state = time.monotonic(), [(pod.metadata.uid, pod.has_ended, pod.telling) for pod in pods]
        before, asked_at, grew_at = self._looks.get(copy, (None, now, now))
        followed = sum(now - each[1] < 2 * _PAUSE_WHILE_QUIET for each in self._looks.values())
        pause = _PAUSE_WHILE_QUIET if now - grew_at > _QUIET_AFTER else _PAUSE_WHILE_BUSY
        if state != before or now - asked_at > max(pause, min(followed * _PAUSE_FOR_EACH_LOG, 10)):
            grew = await self.update(copy, pods)
            self._looks[copy] = (state, time.monotonic(), now if grew else grew_at)

    async def update(self, copy: Path, pods: Sequence[Pod]) -> bool:
        """Returns whether it grew."""
        started = [pod for pod in pods if pod.telling.latest_run]
        if not started:
            return False
        async with lock_log(copy):
            progress = await asyncio.to_thread(read_progress, copy)
            size = progress.size
            for pod in started:
                source = f"{pod.metadata.name}/{pod.telling.name}"
                cursor = progress.cursors.get(source, Cursor())
                if cursor.is_whole:
                    continue
                cursor, parts = await self._news(pod, cursor)
                if parts and progress.source not in ("", source):
                    parts.insert(0, f"pod {pod.metadata.name}")
                progress.source = source if parts else progress.source
                progress.cursors[source] = replace(cursor, is_whole=pod.has_ended)
                await asyncio.to_thread(append_to_log, copy, progress, parts)
            return progress.size > size

    async def _news(self, pod: Pod, cursor: Cursor) -> tuple[Cursor, list[bytes | str]]:
        """Output, and among it our own remarks as text."""
        current, earlier = await self._lines(pod, cursor), []
        if not joins(cursor, current) and (cursor.stamp or pod.telling.restart_count):
            earlier = await self._lines(pod, cursor, "--previous")
        has_gap = bool(cursor.stamp) and not joins(cursor, earlier + current)
        cursor, old = advance(cursor, earlier)
        cursor, new = advance(cursor, current)
        parts: list[bytes | str] = [old, "the container restarted" if earlier and new else "", new]
        if has_gap and (old or new):
            parts.insert(0, "lines may be missing here, as the node no longer has them")
        return cursor, [part for part in parts if part]

    async def _lines(self, pod: Pod, cursor: Cursor, *options: str) -> list[Line]:
        words = (
            f"pod/{pod.metadata.name}",
            f"--container={pod.telling.name}",
            "--timestamps",
            *since_option(cursor),
        )
        try:
            reply = await self._kubectl.do("logs", *words, *options, lane=Lane.LOG)
        except ActionFailed as error:
            if not any(words in error.detail for words in _NOT_THERE):
                raise
            return []
        has_ended = bool(options) or not pod.telling.state.running
        return await asyncio.to_thread(parse_lines, reply, has_ended=has_ended)
