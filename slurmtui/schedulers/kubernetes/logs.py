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

_LINE = re.compile(rb"^([0-9-]{10}T[0-9:]{8}(?:\.[0-9]+)?(?:Z|[+-][0-9:]{5})) ([^\n]*\n?)", re.MULTILINE)

Line = tuple[str, bytes]

_PAUSE_WHILE_BUSY, _PAUSE_WHILE_QUIET = 1.0, 5.0
_QUIET_AFTER = 30
_PAUSE_FOR_EACH_LOG = 0.5
_NOT_THERE = ("NotFound", "not found", "waiting to start", "is terminated", "is not available")


def since_option(cursor: Cursor) -> tuple[str, ...]:
    """Returns the option that resumes `kubectl logs`, which can only start at a whole second."""
    return (f"--since-time={re.sub(r'[.][0-9]+', '', cursor.stamp)}",) if cursor.stamp else ()


def parse_lines(reply: bytes, *, has_ended: bool) -> list[Line]:
    """Returns the lines of `kubectl logs --timestamps`.

    A line with no timestamp is the kubelet's own error message, and is dropped. So is a last line with no
    newline, while it may still grow.
    """
    lines = [(stamp.decode(), text) for stamp, text in _LINE.findall(reply)]
    return lines if has_ended or not lines or lines[-1][1].endswith(b"\n") else lines[:-1]


def overlaps_cursor(cursor: Cursor, lines: list[Line]) -> bool:
    """Whether the lines include the last one that was read, so that none is missing in between."""
    return any(stamp == cursor.stamp for stamp, _ in lines)


def advance(cursor: Cursor, lines: list[Line]) -> tuple[Cursor, bytes]:
    """Returns the new cursor, and the output after the old one.

    It goes by position where it can, as the timestamps of stdout and stderr need not be in order.
    """
    positions = [position for position, (stamp, _) in enumerate(lines) if stamp == cursor.stamp]
    if positions:
        new = lines[positions[: cursor.count][-1] + 1 :]
    else:
        new = [line for line in lines if not cursor.stamp or _order(line[0]) > _order(cursor.stamp)]
    if not new:
        return cursor, b""
    last = new[-1][0]
    return Cursor(last, sum(stamp == last for stamp, _ in lines)), b"".join(text for _, text in new)


def _order(stamp: str) -> tuple[datetime, str]:
    # Python's times stop at microseconds.
    return datetime.fromisoformat(stamp), stamp


class LogCopier:
    """Keeps the local copies of pods' logs up to date."""

    def __init__(self, kubectl: Kubectl) -> None:
        self._kubectl = kubectl
        self._checks: dict[Path, tuple[object, float, float]] = {}
        """For each copy: the state of its pods, when it was last fetched, and when it grew."""

    async def refresh(self, copy: Path, pods: Sequence[Pod]) -> None:
        """Updates the copy at a limited rate, or at once if a container has started or ended."""
        now, state = (
            time.monotonic(),
            [(pod.metadata.uid, pod.has_ended, pod.main_status) for pod in pods],
        )
        before, asked_at, grew_at = self._checks.get(copy, (None, now, now))
        followed = sum(now - check[1] < 2 * _PAUSE_WHILE_QUIET for check in self._checks.values())
        pause = _PAUSE_WHILE_QUIET if now - grew_at > _QUIET_AFTER else _PAUSE_WHILE_BUSY
        if state != before or now - asked_at > max(pause, min(followed * _PAUSE_FOR_EACH_LOG, 10)):
            grew = await self.update(copy, pods)
            self._checks[copy] = (state, time.monotonic(), now if grew else grew_at)

    async def update(self, copy: Path, pods: Sequence[Pod]) -> bool:
        """Appends the pods' new output to the copy. Returns whether it grew."""
        started = [pod for pod in pods if pod.main_status.latest_run]
        if not started:
            return False
        async with lock_log(copy):
            progress = await asyncio.to_thread(read_progress, copy)
            size = progress.size
            for pod in started:
                source = f"{pod.metadata.name}/{pod.main_status.name}"
                cursor = progress.cursors.get(source, Cursor())
                if cursor.is_whole:
                    continue
                cursor, parts = await self._fetch_new(pod, cursor)
                if parts and progress.source not in ("", source):
                    parts.insert(0, f"pod {pod.metadata.name}")
                progress.source = source if parts else progress.source
                progress.cursors[source] = replace(cursor, is_whole=pod.has_ended)
                await asyncio.to_thread(append_to_log, copy, progress, parts)
            return progress.size > size

    async def _fetch_new(self, pod: Pod, cursor: Cursor) -> tuple[Cursor, list[bytes | str]]:
        """Returns the new cursor, and the new output as bytes with our own remarks among it as str."""
        current, earlier = await self._lines(pod, cursor), []
        if not overlaps_cursor(cursor, current) and (cursor.stamp or pod.main_status.restart_count):
            earlier = await self._lines(pod, cursor, "--previous")
        has_gap = bool(cursor.stamp) and not overlaps_cursor(cursor, earlier + current)
        cursor, old = advance(cursor, earlier)
        cursor, new = advance(cursor, current)
        parts: list[bytes | str] = [old, "the container restarted" if earlier and new else "", new]
        if has_gap and (old or new):
            parts.insert(0, "lines may be missing here, as the node no longer has them")
        return cursor, [part for part in parts if part]

    async def _lines(self, pod: Pod, cursor: Cursor, *options: str) -> list[Line]:
        arguments = (
            f"pod/{pod.metadata.name}",
            f"--container={pod.main_status.name}",
            "--timestamps",
            *since_option(cursor),
        )
        try:
            reply = await self._kubectl.do("logs", *arguments, *options, lane=Lane.LOG)
        except ActionFailed as error:
            if not any(phrase in error.detail for phrase in _NOT_THERE):
                raise
            return []
        has_ended = bool(options) or not pod.main_status.state.running
        return await asyncio.to_thread(parse_lines, reply, has_ended=has_ended)
