"""Moves what was pulled of a task's earlier attempts aside, so that its folder holds only the latest's."""

import os
import posixpath
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from slurmtui.model.files import FileEntry, FileKind
from slurmtui.model.run import Part, Run
from slurmtui.services.outputs import earlier_folder, is_in
from slurmtui.services.transfers.plan import matches_stamp
from slurmtui.store.transfers import CopiedFiles


def out_of(run: Run, part: Part) -> str:
    """Returns the folder on the cluster that has the `{out}` of each of the part's tasks."""
    assert run.results
    return posixpath.join(part.workdir, run.results.out_stem + part.job_id)


def set_aside(written: CopiedFiles, run: Run, earlier: Sequence[Part], numbers: Collection[str]) -> None:
    """Moves the files that were pulled from these parts for these tasks. It blocks.

    A file that was changed here stays. So does one that cannot be moved, which the rerun's may then replace.
    """
    root = Path(earlier[0].destination)
    rows: list[tuple[str, ...]] = []
    with suppress(OSError):
        rows = written.stamps("", (str(root / number) for number in numbers))
    for name, source, *stamps in rows:
        path, remote = Path(name), "/" + source.partition(":/")[2]
        part = next((part for part in earlier if is_in(remote, out_of(run, part))), None)
        # The rows of task 1 include those of 1.txt, which is not in its folder.
        if part and path.is_relative_to(root) and path.relative_to(root).parts[0] in numbers:
            with suppress(OSError):
                _move(path, root / earlier_folder(part) / path.relative_to(root), stamps)


def _move(path: Path, target: Path, stamps: Sequence[str]) -> None:
    found = path.lstat()
    link = os.readlink(path) if path.is_symlink() else None
    kind = FileKind.FOLDER if path.is_dir() else FileKind.FILE
    entry = FileEntry(path.name, kind, found.st_size, found.st_mtime, link_target=link)
    if os.path.lexists(target) or not any(stamp and matches_stamp(entry, stamp) for stamp in stamps):
        return
    # Its folder on the cluster may have been private.
    for folder in reversed(target.parents):
        folder.mkdir(0o700, exist_ok=True)
    path.rename(target)
