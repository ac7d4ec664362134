"""An upload that leaves out of each folder what git would."""

import asyncio
import os
from pathlib import Path

from slurmtui.base.text import counted, first_few
from slurmtui.errors import ActionFailed
from slurmtui.model.files import FileEntry
from slurmtui.services.runs.code_files import git_files
from slurmtui.services.runs.code_reuse import folders_of
from slurmtui.services.transfers.scan import is_folder
from slurmtui.services.transfers.upload import Upload

_MOST_NAMED = 4


class UploadWithoutIgnored(Upload):
    """An upload without the `.git` and the ignored files inside its folders. A note names them."""

    async def _wanted(self, entries: list[FileEntry]) -> list[FileEntry]:
        try:
            return await asyncio.to_thread(self._without_ignored, entries)
        except OSError as error:
            raise ActionFailed(
                f"It is not known which files are ignored: {error.filename}: {error.strerror}",
                hint="Fix that, or upload all of the folder.",
            ) from None

    def _without_ignored(self, entries: list[FileEntry]) -> list[FileEntry]:
        # What the user named goes, whatever git thinks of it.
        tops = [entry.name for entry in entries if "/" not in entry.name]
        files = set(tops)
        for top in (entry for entry in entries if "/" not in entry.name and is_folder(entry)):
            root = Path(os.path.realpath(self._source_path(top)))
            if ".git" in root.parts:
                files.update(entry.name for entry in entries if entry.name.startswith(f"{top.name}/"))
            else:
                listed = git_files(root, self.report.notes)
                files.update(f"{top.name}/{path.relative_to(root)}" for path, _ in listed)
        ignored = [entry.name for entry in entries if not is_folder(entry) and entry.name not in files]
        left_out = {*ignored, *folders_of(ignored)} - files.union(folders_of(files))
        wanted, outermost = [], []
        for entry in entries:
            if entry.name.rpartition("/")[0] in left_out:
                left_out.add(entry.name)
            elif entry.name in left_out:
                outermost.append(entry.name + "/" * is_folder(entry))
            else:
                wanted.append(entry)
        if ignored:
            names = ", ".join(first_few(sorted(outermost), _MOST_NAMED))
            self.report.notes.insert(
                0, f"Left out {counted(len(ignored), 'file')}, in .git or ignored: {names}"
            )
        return wanted
