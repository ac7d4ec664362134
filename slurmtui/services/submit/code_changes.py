"""Finds what has changed in a job's code and script since it was submitted."""

import asyncio
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from slurmtui.base.text import counted, first_few
from slurmtui.errors import ActionFailed, NotFound, UsageError
from slurmtui.model.run import Part, Source, UploadedFile, snapshot_tag
from slurmtui.model.submission import MAX_SCRIPT_BYTES, Submission
from slurmtui.services.cluster import Cluster
from slurmtui.services.submit.job_source import checked_script, file_digest, read_local, spec_from_file

if TYPE_CHECKING:
    from slurmtui.services.runs.code import Code

_UNUSABLE = (ActionFailed, NotFound, UsageError)


class CodeChanges(Struct, frozen=True, kw_only=True):
    """How the code and script that a job came from differ from what it ran."""

    source: Source = Source()
    files: Mapping[str, str] = {}
    """The snapshot's files that are "changed", "added" or "removed", by name."""
    script: bytes | None = None
    """The script as it is now, if it has changed."""
    unknown: str = ""
    """Why they cannot be compared, and so cannot be sent again."""
    notes: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.files or self.script)

    @property
    def can_upload(self) -> bool:
        return bool(self.source.code) and not self.unknown

    @property
    def summary(self) -> str:
        count = len(self._by_name())
        return (
            f"The code differs, as {counted(count, 'file')} {'has' if count == 1 else 'have'} changed since"
        )

    def joined(self, other: "CodeChanges") -> "CodeChanges":
        """Returns the changes of two jobs of one run together."""
        return replace(
            self,
            files={**other.files, **self.files},
            script=self.script or other.script,
            unknown=self.unknown or other.unknown,
        )

    def lines(self, most: int) -> list[str]:
        """Returns a line for each of the first files, such as `changed  train.py`."""
        by_kind = sorted(self._by_name().items(), key=lambda item: (item[1] != "changed", item[1], item[0]))
        return first_few([f"{kind:<7}  {name}" for name, kind in by_kind], most)

    def _by_name(self) -> dict[str, str]:
        if not self.script:
            return dict(self.files)
        is_local = not self.source.script_on_cluster
        name = is_local and _name_in(self.source.code, self.source.script)
        return {**self.files, name or self.source.script: "changed"}


async def find_changes(cluster: Cluster, part: Part | None, submission: Submission) -> CodeChanges:
    """Compares a submission with its files as they are now. `part` is None for a job submitted elsewhere."""
    source = (part and part.source) or Source(script=submission.path or "", script_on_cluster=True)
    uploads = await cluster.runs.store.uploads(source.snapshot) if source.snapshot else {}
    if unknown := part and await _why_unknown(cluster, part, source, bool(uploads)):
        return CodeChanges(source=source, unknown=unknown)
    source, notes = await _with_job_file(source)
    script = None
    try:
        script = await _read_script(cluster, source)
    except _UNUSABLE as error:
        if not source.code:
            return CodeChanges(source=source, unknown=error.title, notes=notes)
        notes += (f"{error.title}, so the script stays as it was",)
    try:
        files = await _changed_files(source, uploads)
    except _UNUSABLE as error:
        return CodeChanges(source=source, unknown=error.title, notes=notes)
    return CodeChanges(
        source=source, files=files, script=None if script == submission.script else script, notes=notes
    )


async def _why_unknown(cluster: Cluster, part: Part, source: Source, has_uploads: bool) -> str:
    """Returns why the records on this machine do not say what the part was sent, or "" if they do."""
    is_a_snapshot = snapshot_tag(await cluster.runs.store.parts_of(part.run) or [part], part.workdir)
    if part.is_from_record and (is_a_snapshot or not source.script_on_cluster):
        return "It was submitted from another machine"
    if source.code and not has_uploads:
        return "This machine has no record of what was uploaded"
    return (
        "The folder that it was uploaded from was not recorded" if is_a_snapshot and not source.code else ""
    )


async def _with_job_file(source: Source) -> tuple[Source, tuple[str, ...]]:
    """Returns the source with its job file's present `include`, and a note if that file has changed."""
    if not source.job_file:
        return source, ()
    if await asyncio.to_thread(file_digest, source.job_file) in ("", source.job_file_digest):
        return source, ()
    with suppress(*_UNUSABLE):
        if (spec := await spec_from_file(source.job_file)).code == source.code:
            source = replace(source, include=spec.include)
    name = os.path.basename(source.job_file)
    return source, (
        f"{name} has changed, but a rerun keeps its command, resources and parameters. "
        "To use the new ones, submit it again",
    )


async def _read_script(cluster: Cluster, source: Source) -> bytes | None:
    if not source.script:
        return None
    if source.script_on_cluster:
        content = (
            await cluster.host_files.read(
                cluster.host.account.absolute(source.script), 0, MAX_SCRIPT_BYTES + 1
            )
        ).data
    else:
        content = await asyncio.to_thread(read_local, Path(source.script))
    return checked_script(content, source.script)


async def _changed_files(source: Source, uploads: Mapping[str, UploadedFile]) -> dict[str, str]:
    if not source.code:
        return {}
    from slurmtui.services.runs.code import scan_code

    if not await asyncio.to_thread(os.path.isdir, source.code):
        raise NotFound(f"{source.code} is not on this machine")
    code = await scan_code(source.code, source.input_files, source.include)
    # As an unmounted disk looks.
    if not code.sizes:
        raise NotFound(f"{source.code} is empty")
    files = await asyncio.to_thread(_compare, code, uploads)
    # It has a note of its own, as new code does not bring its changes.
    files.pop(_name_in(source.code, source.job_file), None)
    return files


def _compare(code: "Code", uploads: Mapping[str, UploadedFile]) -> dict[str, str]:
    files = {name: "removed" for name in uploads if name not in code.sizes}
    for name in code.sizes:
        if name not in uploads:
            files[name] = "added"
        elif not _is_same(code.root / name, uploads[name]):
            files[name] = "changed"
    return files


def _is_same(path: Path, uploaded: UploadedFile) -> bool:
    """Whether the content is as uploaded. Its time says nothing: `git checkout` and `cp -p` mislead."""
    with suppress(OSError):
        if not path.is_file():
            return uploaded.digest == f"-> {os.readlink(path)}"
        return path.stat().st_size == uploaded.size and file_digest(str(path)) == uploaded.digest
    return False


def _name_in(folder: str, path: str) -> str:
    """Returns the path from the folder, or "" for one outside it."""
    return os.path.relpath(path, folder) if folder and Path(path).is_relative_to(folder) else ""
