"""Edits a cluster's file in the user's editor, and saves it back. What they typed is never lost."""

import asyncio
import os
import posixpath
import re
import secrets
import shutil
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from slurmtui.base.units import format_size
from slurmtui.config.paths import state_folder
from slurmtui.errors import ActionFailed, NotFound, SlurmtuiError
from slurmtui.model.job import State
from slurmtui.remote.files.writing import FileChange, OnlyInPlace, partial_for
from slurmtui.remote.shell import Feed
from slurmtui.services.browse.preview import as_text
from slurmtui.services.cluster import Cluster
from slurmtui.services.local import NOT_RUN, interrupts_left_to_child
from slurmtui.store.recovery import new_edit_path

MAX_EDIT_BYTES = 16 << 20
_SHELL_SHEBANG = re.compile(rb"#!.*\b(a|ba|da|k|mk|z|c|tc|fi)?sh\d*\b")


class EditConflict(ActionFailed):
    """The file changed on the cluster while it was being edited."""


async def replace_file(
    cluster: Cluster, path: str, content: bytes, *, expected: bytes, even_in_place: bool = False
) -> None:
    """Replaces a file's content, if it still holds `expected`, and changes nothing else.

    A symlink stays, and its target is changed. A shell reads its script as it goes, so OnlyInPlace is raised
    where one could misread this file.
    """
    if len(content) > MAX_EDIT_BYTES:
        raise ActionFailed(f"{path} would be over {format_size(MAX_EDIT_BYTES)}", hint="Upload it instead.")
    files, changed = cluster.files, EditConflict(f"{path} changed on {cluster.name} while you edited it")
    try:
        before = await files.stat(path)
    except NotFound:
        raise changed from None
    writer = await files.writer()
    real = await writer.real_path(path)
    folder, name = posixpath.split(real)
    # Remove partial files that a dropped connection left. Removing one in use only makes that write fail.
    ours = partial_for(name, secrets.token_hex())
    leftovers = [entry.name for entry in await writer.partials(folder, [""])]
    await writer.remove(folder, [stale for stale in leftovers if stale.startswith(ours.rpartition("-")[0])])
    partial = posixpath.join(folder, ours)
    copy = f"slurmtui-saved-{secrets.token_hex(4)}"
    is_script = _SHELL_SHEBANG.match(expected) or any(
        candidate.endswith((".sh", ".bash")) for candidate in (path, real)
    )
    may_be_in_place = even_in_place or not is_script or content.startswith(expected)
    change, may_be_damaged = (
        FileChange(expected, content, posixpath.join(folder, copy), may_be_in_place),
        False,
    )
    try:
        await writer.write(partial, 0, Feed.of(content), 0o600)
        # Check as late as possible, since nothing locks the file.
        now = await files.read(real, 0, len(expected) + 1)
        if now.data != expected or await files.stat(path) != before:
            raise changed
        may_be_damaged = True
        await writer.save(partial, real, change)
    except SlurmtuiError as error:
        with suppress(SlurmtuiError):
            await writer.remove(folder, [ours])
            may_be_damaged = may_be_damaged and bool(await writer.look(folder, [copy]))
        if may_be_damaged:
            where = f"If {change.copy} is there, it holds all of your version, and the file may not."
            raise ActionFailed(
                f"It is not known whether {path} was saved", f"{error.title}\n{where}"
            ) from None
        raise changed if isinstance(error, NotFound) else error from None


class Edit:
    """One edit of a remote file. Call `fetch`, `edit` with the terminal released, then `write_back`."""

    def __init__(self, cluster: Cluster, path: str) -> None:
        self._cluster = cluster
        self._path = path
        self._name = posixpath.basename(path)
        self._original = b""
        self._copy = Path()
        self._status = 0

    async def fetch(self) -> None:
        self._cluster.refuse_if_read_only()
        files = self._cluster.files
        head = await files.read(self._path, 0, 1 << 16)
        if head.file_size > MAX_EDIT_BYTES:
            raise ActionFailed(
                f"{self._name} is over {format_size(MAX_EDIT_BYTES)}, too large to edit here",
                hint="Download it.",
            )
        if as_text(head.data, whole=False) is None:
            raise ActionFailed(f"{self._name} is not a text file", hint="Open or download it instead.")
        is_whole = len(head.data) == head.file_size
        self._original = head.data if is_whole else (await files.read(self._path, 0, MAX_EDIT_BYTES)).data
        try:
            await asyncio.to_thread(self._write_copy)
        except OSError as error:
            raise ActionFailed(f"Cannot make a copy to edit in {state_folder()}: {error.strerror}") from None

    async def edit(self) -> None:
        with interrupts_left_to_child():
            line = f'trap : INT; {_editor()} "$1"'
            editor = await asyncio.create_subprocess_exec("sh", "-c", line, "sh", self._copy)
            self._status = await editor.wait()

    async def write_back(self, confirm: Callable[[str], Awaitable[bool | None]]) -> bool:
        """Saves the edit and returns whether it changed anything. `confirm` is asked about a risky save."""
        try:
            edited = await asyncio.to_thread(self._copy.read_bytes)
        except OSError as error:
            raise ActionFailed(f"Cannot read {self._copy}: {error.strerror}") from None
        if edited != self._original:
            try:
                if self._status:
                    raise ActionFailed(f"The editor exited with code {self._status}, so nothing was written")
                await self._save(edited, confirm)
            except SlurmtuiError as error:
                raise ActionFailed(
                    error.title, error.detail, f"Your version is kept in {self._copy}"
                ) from None
        await asyncio.to_thread(shutil.rmtree, self._copy.parent, ignore_errors=True)
        if self._status in NOT_RUN:
            raise ActionFailed(
                f"The editor could not be run: {_editor()}", hint="Set EDITOR to one that is installed."
            )
        return edited != self._original

    async def _save(self, edited: bytes, confirm: Callable[[str], Awaitable[bool | None]]) -> None:
        try:
            await replace_file(self._cluster, self._path, edited, expected=self._original)
        except OnlyInPlace:
            if (jobs := await self._jobs_at_risk()) and not await confirm(
                "This script can only be saved in place. A job that is running it would misread it, "
                f"and could run the wrong commands. {jobs}"
            ):
                raise ActionFailed(f"{self._name} was not saved") from None
            await replace_file(self._cluster, self._path, edited, expected=self._original, even_in_place=True)

    async def _jobs_at_risk(self) -> str | None:
        """Returns a sentence on the jobs that may be running, or None if it is known that none is."""
        try:
            jobs = (await self._cluster.scheduler.list_jobs()).jobs
        except SlurmtuiError:
            return f"It is not known whether you have jobs running on {self._cluster.name}."
        if all(job.has_ended or job.state is State.PENDING for job in jobs):
            return None
        return f"You have jobs running on {self._cluster.name}."

    def _write_copy(self) -> None:
        self._copy = new_edit_path(self._name)
        self._copy.write_bytes(self._original)


def _editor() -> str:
    return os.environ.get("VISUAL", "").strip() or os.environ.get("EDITOR", "").strip() or "vi"
