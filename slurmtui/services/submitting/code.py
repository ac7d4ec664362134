"""The files of a local folder that git would not ignore, sent to a fresh folder on a cluster."""

import asyncio
import hashlib
import os
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec import Struct
from pathspec import GitIgnoreSpec

from slurmtui.errors import ActionFailed, UsageError
from slurmtui.model.run import UploadedFile
from slurmtui.model.text import counted, first_few
from slurmtui.model.transfer import TransferReport
from slurmtui.model.units import format_size
from slurmtui.services.cluster import Cluster
from slurmtui.services.transfers.resuming import Resuming
from slurmtui.services.transfers.upload import Upload

PROOF_FILE = ".slurmtui-run"
"""Holds the submit's tag. A folder is removed only if that is still in it."""

_SURPRISING_BYTES, _SURPRISING_FILES = 100 << 20, 5000
_MOST_FILES = 200_000

_Rules = list[tuple[Path, GitIgnoreSpec]]


class Code(Struct, frozen=True):
    root: Path
    sizes: dict[str, int]
    """By each file's path from the root."""

    @property
    def surprise(self) -> str | None:
        """What to tell the person before it is sent, if it is larger than code usually is."""
        total = sum(self.sizes.values())
        if total <= _SURPRISING_BYTES and len(self.sizes) <= _SURPRISING_FILES:
            return None
        tops: dict[str, int] = {}
        for name, size in self.sizes.items():
            top = "".join(name.partition("/")[:2])
            tops[top] = tops.get(top, 0) + size
        largest = ", ".join(
            f"{top} ({format_size(tops[top])})" for top in sorted(tops, key=tops.__getitem__)[:-4:-1]
        )
        amount = f"{counted(len(self.sizes), 'file')} and {format_size(total)}"
        return f"{self.root} has {amount} that .gitignore lets through. Largest: {largest}."


async def scan_code(folder: str, needed: Sequence[str] = ()) -> Code:
    """`needed` goes along even if it is ignored."""
    try:
        return await asyncio.to_thread(_scan, Path(folder), needed)
    except OSError as error:
        raise _unreadable(error) from None


class CodeCopy:
    """A local copy, so that every cluster gets the same files whatever is edited meanwhile."""

    def __init__(self, code: Code, tag: str) -> None:
        self._code = code
        self._tag = tag
        self.folder = Path(tempfile.gettempdir(), f"slurmtui-code-{tag}")
        """Named beforehand, so that it is found again after a kill."""
        self._is_made = False

    async def make(self) -> dict[str, UploadedFile]:
        """Returns what it holds, by each file's path from the root."""
        try:
            self.folder.mkdir(mode=0o700)
        except OSError as error:
            raise ActionFailed(
                f"There is no place for a copy of the code: {error.strerror}",
                hint="Free some space in the temporary folder, or set TMPDIR to another.",
            ) from None
        self._is_made = True
        try:
            return await asyncio.to_thread(self._copy, self.folder)
        except OSError as error:
            raise _unreadable(error) from None

    async def upload(
        self, cluster: Cluster, folder: str, watch: Callable[[TransferReport], None]
    ) -> list[str]:
        """Returns notes for the person."""
        sources = await asyncio.to_thread(sorted, self.folder.iterdir())

        def create() -> Upload:
            upload = Upload(cluster, sources, folder, overwrite=True)
            upload.sources_are_named = False
            watch(upload.report)
            return upload

        report = await Resuming(create, lambda _: None).run()
        if not report.complete:
            detail = "\n".join(first_few(report.problems, 5))
            raise ActionFailed(
                f"The code did not all reach {cluster.name}, so nothing was submitted there", detail
            )
        return first_few(report.notes, 5)

    async def discard(self) -> None:
        if self._is_made:
            self._is_made = False
            await asyncio.to_thread(shutil.rmtree, self.folder, ignore_errors=True)

    def _copy(self, target: Path) -> dict[str, UploadedFile]:
        files = {}
        for name in self._code.sizes:
            # A submit that was interrupted leaves this thread running.
            if not self._is_made:
                break
            (copy := target / name).parent.mkdir(parents=True, exist_ok=True)
            source = self._code.root / name
            # A link to a file goes as that file, which is all that the job needs of it.
            shutil.copy2(source, copy, follow_symlinks=source.is_file())
            found = copy.lstat()
            files[name] = UploadedFile(found.st_size, found.st_mtime, digest_of(copy))
        (target / PROOF_FILE).write_text(self._tag)
        return files


def digest_of(path: Path) -> str:
    """As `UploadedFile.digest`."""
    if path.is_symlink():
        return f"-> {os.readlink(path)}"
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _scan(root: Path, needed: Sequence[str]) -> Code:
    sizes: dict[str, int] = {}
    waiting = [(root, _rules_above(root))]
    while waiting:
        folder, rules = waiting.pop()
        rules = [*rules, *_rules_in(folder, ".gitignore")]
        for path in folder.iterdir():
            is_folder = path.is_dir() and not path.is_symlink()
            if path.name in (".git", PROOF_FILE) or _is_ignored(rules, path, is_folder):
                continue
            if is_folder:
                waiting.append((path, rules))
            elif path.is_file() or path.is_symlink():
                sizes[str(path.relative_to(root))] = path.stat().st_size if path.is_file() else 0
        if len(sizes) > _MOST_FILES:
            raise UsageError(
                f"{root} has more than {_MOST_FILES:,} files to upload",
                hint="List data and environments in .gitignore.",
            )
    for name in needed:
        if (root / name).is_file():
            sizes[os.path.normpath(name)] = (root / name).stat().st_size
            # Under a link to a folder, it would be written to wherever that leads.
            for folder in Path(name).parents:
                sizes.pop(str(folder), None)
    return Code(root, sizes)


def _rules_above(root: Path) -> _Rules:
    """Those of the repository that the folder is in."""
    top = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), None)
    if top is None:
        return []
    above = [folder for folder in reversed(root.parents) if folder.is_relative_to(top)]
    return _rules_in(top, ".git/info/exclude") + [
        rule for folder in above for rule in _rules_in(folder, ".gitignore")
    ]


def _rules_in(folder: Path, name: str) -> _Rules:
    if not (folder / name).is_file():
        return []
    lines = (folder / name).read_text(encoding="utf-8-sig", errors="surrogateescape").splitlines()
    # Git passes over a line that it cannot read.
    return [(folder, GitIgnoreSpec.from_lines(filter(_is_a_pattern, lines)))]


def _is_a_pattern(line: str) -> bool:
    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:
        return False
    return True


def _is_ignored(rules: _Rules, path: Path, is_folder: bool) -> bool:
    """The nearest file that has a word on it decides."""
    for folder, spec in reversed(rules):
        verdict = spec.check_file(f"{path.relative_to(folder)}{'/' * is_folder}").include
        if verdict is not None:
            return verdict
    return False


def _unreadable(error: OSError) -> ActionFailed:
    return ActionFailed(
        f"The code cannot be copied: {error.filename}: {error.strerror}",
        hint="Mend that, or list it in .gitignore.",
    )
