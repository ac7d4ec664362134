"""The one list of a folder's files that `[code]` counts, shows, and sends to a fresh folder on a cluster."""

import asyncio
import hashlib
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TypeVar

from msgspec import Struct

from slurmtui.base.text import counted, first_few
from slurmtui.base.units import format_size
from slurmtui.config.job_sweep import matching
from slurmtui.errors import ActionFailed, UsageError
from slurmtui.model.files import FileEntry
from slurmtui.model.run import UploadedFile
from slurmtui.model.transfer import TransferReport
from slurmtui.remote.files.writing import partial_of, permission_mask
from slurmtui.services.cluster import Cluster
from slurmtui.services.results_folder import RESULTS_MARKER
from slurmtui.services.runs.code_files import (
    files_under,
    git_files,
    holds_a_private_key,
    is_named_like_a_credential,
    is_named_like_a_job_log,
)
from slurmtui.services.runs.code_reuse import (
    Reusable,
    WantedFile,
    fill_from_earlier,
    find_reusable,
    folders_of,
)
from slurmtui.services.transfers.resuming import Resuming
from slurmtui.services.transfers.scan import is_folder, leads_out
from slurmtui.services.transfers.upload import Upload

PROOF_FILE = ".slurmtui-run"
"""The marker file that holds the submit's tag. A folder is removed only if that is still in it."""

_LARGE_BYTES, _MANY_FILES = 100 << 20, 5000
_MOST_FILES = 200_000
_MOST_NAMED = 20

_Result = TypeVar("_Result")


class Code(Struct, frozen=True):
    """The files of a local folder that `[code]` uploads."""

    root: Path
    sizes: dict[str, int]
    """The size of each file, by its path from the root. Exactly these are sent."""
    warnings: tuple[str, ...] = ()
    """Messages for the user on what was left out."""

    @property
    def size_warning(self) -> str | None:
        """The warning to show before the upload if it is larger than code usually is, else None."""
        total = sum(self.sizes.values())
        if total <= _LARGE_BYTES and len(self.sizes) <= _MANY_FILES:
            return None
        tops: dict[str, int] = {}
        for name, size in self.sizes.items():
            top = "".join(name.partition("/")[:2])
            tops[top] = tops.get(top, 0) + size
        largest = ", ".join(
            f"{top} ({format_size(tops[top])})" for top in sorted(tops, key=tops.__getitem__)[:-4:-1]
        )
        amount = f"{counted(len(self.sizes), 'file')} and {format_size(total)}"
        return f"{self.root} has {amount} to upload. Largest: {largest}."

    def check_venv(self, venv: str | None) -> None:
        """Raises if the job would look for its venv in the snapshot, and not find it."""
        if not venv or venv.startswith(("/", "~")) or ".." in venv.split("/"):
            return
        activate = Path(venv, "bin/activate")
        # A symlink may stand for one of its folders.
        if self.sizes.keys().isdisjoint(map(str, (activate, *activate.parents))):
            why = (
                "[code] leaves it out"
                if (self.root / activate).exists()
                else f"{self.root} has no {activate}"
            )
            raise UsageError(
                f"The job would not find the venv {venv}, as {why}",
                "The job runs in a snapshot of the code, and a relative path starts there.",
                'Give the whole path of a venv on the cluster, such as venv = "~/venvs/project".',
            )


async def scan_code(folder: str, needed: Sequence[str] = (), include: Sequence[str] = ()) -> Code:
    """Lists the files to upload: `needed` even if ignored, `include` even if it looks like a credential."""
    return await _with_local_files(_Scan(Path(folder)).run, needed, include)


class CodeCopy:
    """The code as it was at one moment, so that every cluster gets the same whatever is edited meanwhile.

    It has the digest of each file, and a local copy of those that have to be sent.
    """

    def __init__(self, code: Code, tag: str) -> None:
        self._code = code
        self._tag = tag
        self.folder = Path(tempfile.gettempdir(), f"slurmtui-code-{tag}")
        """The copy's folder. It is named beforehand, so that it is found again after a kill."""
        self._is_made = False
        self._is_discarded = False
        """Stops the threads, which a submit that was interrupted leaves running."""
        self._mode = 0o700
        self._files: dict[str, WantedFile] = {}
        self._versions: dict[str, tuple[int, ...]] = {}
        self._copied: set[str] = set()
        self._reusable: dict[Cluster, Reusable] = {}
        self._reading: asyncio.Future[None] | None = None

    def read_ahead(self) -> None:
        """Starts on the digests, so that they are ready after the login. `make` notices later edits."""

        def read() -> None:
            with suppress(OSError):
                self._read()

        self._reading = asyncio.get_running_loop().run_in_executor(None, read)

    async def make(self, clusters: Collection[Cluster] = ()) -> dict[str, UploadedFile]:
        """Makes the copy, less what all the clusters have. Returns the files by their paths from the root."""
        try:
            self.folder.mkdir(mode=0o700)
        except OSError as error:
            raise ActionFailed(
                f"There is no place for a copy of the code: {error.strerror}",
                hint="Free some space in the temporary folder, or set TMPDIR to another.",
            ) from None
        self._is_made = True
        if self._reading:
            await self._reading
        await _with_local_files(self._read)
        self._reusable = {cluster: await find_reusable(cluster, self._files) for cluster in clusters}
        have = [reusable.modified for reusable in self._reusable.values()] or [{}]
        await _with_local_files(self._make_folders)
        await _with_local_files(self._copy, {name for had in have for name in self._files.keys() - had})
        self._files[PROOF_FILE] = await _with_local_files(self._write_proof)
        return {name: file.uploaded for name, file in self._files.items() if name != PROOF_FILE}

    async def upload(
        self, cluster: Cluster, folder: str, watch: Callable[[TransferReport], None]
    ) -> list[str]:
        """Fills `folder` from earlier snapshots and uploads the rest. Returns notes for the user."""
        reusable = self._reusable.get(cluster, Reusable())
        missing = await fill_from_earlier(cluster, folder, reusable, self._files, self.folder, self._mode)
        if not missing:
            return []
        before = dict(self._files)
        await _with_local_files(self._copy, missing - self._copied)
        for name in missing:
            if self._files[name].uploaded.digest != before[name].uploaded.digest:
                raise ActionFailed(
                    f"{name} was edited during the upload, so nothing was submitted to {cluster.name}",
                    hint="Submit it again.",
                )
        sources = await asyncio.to_thread(sorted, self.folder.iterdir())

        def create() -> Upload:
            upload = _CodeUpload(cluster, sources, folder, self._mode, missing)
            watch(upload.report)
            return upload

        report = await Resuming(create, lambda _: None).run()
        if not report.complete:
            detail = "\n".join(first_few(report.problems, 5))
            raise ActionFailed(
                f"Not all of the code was uploaded to {cluster.name}, so nothing was submitted there", detail
            )
        return first_few(report.notes, 5)

    async def discard(self) -> None:
        self._is_discarded = True
        if self._is_made:
            self._is_made = False
            await asyncio.to_thread(shutil.rmtree, self.folder, ignore_errors=True)

    def _read(self) -> None:
        """Describes each file that has changed since it was last described."""
        root = self._code.root
        for name in self._code.sizes:
            if self._is_discarded:
                break
            if (version := _version_of(f"{root}/{name}")) != self._versions.get(name):
                self._files[name] = self._describe(name, root)
                self._versions[name] = version

    def _describe(self, name: str, folder: Path) -> WantedFile:
        """Returns the file as it is in `folder`, which is the root or the copy."""
        path, root = folder / name, self._code.root
        mask, found = 0o777, path.lstat()
        # A link to a file goes as that file, which is all that the job needs of it.
        if stat.S_ISLNK(found.st_mode) and path.is_file():
            path = path.resolve()
            mask, found = _access_mask(path, root.resolve()), path.stat()
        uploaded = UploadedFile(found.st_size, found.st_mtime, digest_of(path))
        return WantedFile(uploaded, found.st_mode & mask | 0o600)

    def _make_folders(self) -> None:
        root = self._code.root
        self._mode = root.stat().st_mode & 0o777 | 0o700
        for folder in folders_of(self._files):
            (self.folder / folder).mkdir(exist_ok=True)
            (self.folder / folder).chmod((root / folder).stat().st_mode & 0o777 | 0o700)

    def _copy(self, names: Collection[str]) -> None:
        for name in names:
            if self._is_discarded:
                break
            copy, source, file = self.folder / name, self._code.root / name, self._files[name]
            shutil.copy2(source, copy, follow_symlinks=not file.is_link)
            if not file.is_link:
                copy.chmod(file.mode)
            if _version_of(str(source)) != self._versions[name]:
                self._files[name] = self._describe(name, self.folder)
            self._copied.add(name)

    def _write_proof(self) -> WantedFile:
        (self.folder / PROOF_FILE).write_text(self._tag)
        self._copied.add(PROOF_FILE)
        return self._describe(PROOF_FILE, self.folder)


class _CodeUpload(Upload):
    """An upload of these files of a copy of the code. No symlink is followed, and none is skipped."""

    def __init__(
        self, cluster: Cluster, sources: Sequence[Path], folder: str, mode: int, names: Collection[str]
    ) -> None:
        super().__init__(cluster, sources, folder, overwrite=True)
        self._destination_mode = mode
        self._names = names

    async def _scan(self) -> list[FileEntry]:
        tree = await self._source.walk(os.path.dirname(self._paths[0]))
        self.report.problems += tree.problems
        return [entry for entry in tree.entries if is_folder(entry) or entry.name in self._names]


async def _with_local_files(work: Callable[..., _Result], *arguments: object) -> _Result:
    try:
        return await asyncio.to_thread(work, *arguments)
    except OSError as error:
        raise _unreadable(error) from None


def _version_of(path: str) -> tuple[int, ...]:
    """Returns numbers that change whenever the file does, or a symlink's file."""
    found = os.lstat(path)
    if stat.S_ISLNK(found.st_mode) and os.path.isfile(path):
        found = os.stat(path)
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


def _access_mask(file: Path, root: Path) -> int:
    """Returns the mode mask of those who can get from the code's folder to a symlink's target."""
    mask = 0o777
    for folder in file.parents:
        if not root.is_relative_to(folder):
            mask &= permission_mask(folder.stat().st_mode)
    return mask


def digest_of(path: Path) -> str:
    """Returns a file's SHA-256, or a symlink's target, as in `UploadedFile.digest`."""
    if path.is_symlink():
        return f"-> {os.readlink(path)}"
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class _Scan:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._real_root = Path(os.path.realpath(root))
        self._real_folder: Callable[[str], str] = cache(os.path.realpath)
        self._warnings: list[str] = []
        self._tracked: set[str] = set()
        self._named: set[str] = set()
        """The files that `include` lists."""
        self._paths: dict[str, Path] = {}

    def run(self, needed: Sequence[str], include: Sequence[str]) -> Code:
        for path, is_tracked in git_files(self._root, self._warnings):
            name = self._add(path)
            if is_tracked:
                self._tracked.add(name)
        dropped = self._drop_what_jobs_left()
        for pattern in include:
            self._include(pattern)
        if not self._paths and not include and not dropped and any(files_under(self._root)):
            raise UsageError(
                f"Every file in {self._root} is ignored, so there is no code to upload",
                "A .gitignore in or above it, info/exclude or the global excludes file lists them.",
                "List what the job needs in `include` under [code].",
            )
        inputs = {self._add(self._root / name) for name in needed if (self._root / name).is_file()}
        sizes = self._sizes(inputs)
        left_out = dict.fromkeys(shown for name, shown in dropped.items() if name not in self._paths)
        self._warn("they look like jobs' results, logs or snapshots", sorted(left_out), 3)
        return Code(self._root, sizes, tuple(self._warnings))

    def _drop_what_jobs_left(self) -> dict[str, str]:
        """Drops untracked logs, results and snapshots. Returns their files, each with the name to show."""
        untracked = self._paths.keys() - self._tracked
        snapshots = {name.removesuffix(PROOF_FILE) for name in untracked if name.endswith(f"/{PROOF_FILE}")}
        # The marker itself may be ignored, so it is looked for on the disk.
        snapshots |= {
            f"{name}/" for name in folders_of(untracked) if os.path.exists(self._root / name / RESULTS_MARKER)
        }
        dropped = {name: name for name in untracked if is_named_like_a_job_log(name)}
        for folder in sorted(snapshots, reverse=True):
            dropped |= {name: folder for name in untracked if name.startswith(folder)}
        for name in dropped:
            del self._paths[name]
        return dropped

    def _warn(self, why: str, names: list[str], most: int = _MOST_NAMED) -> None:
        if names:
            fix = "To send one, add it to `include` under [code]."
            self._warnings.append(
                f"Left out of the code, as {why}: {', '.join(first_few(names, most))}. {fix}"
            )

    def _sizes(self, inputs: set[str]) -> dict[str, int]:
        """Returns the size of each file to upload. Warns of any left out, or raises if it is in `inputs`."""
        # What lies under a link to a folder goes in a real folder, or it would be written through the link.
        folders = set(folders_of(self._paths))
        sizes, secret, leading_out = {}, [], []
        for name, path in sorted(self._paths.items()):
            if name in folders or path.name == PROOF_FILE or any(map(partial_of, name.split("/"))):
                continue
            if not path.is_file():
                if leads_out(f"code/{name}", target := os.readlink(path)) or target.startswith("/"):
                    leading_out.append(f"{name} -> {target}")
                else:
                    sizes[name] = 0
            elif name in self._named or not self._is_secret(name, path):
                sizes[name] = path.stat().st_size
            elif name in inputs:
                raise UsageError(
                    f"The sweep needs {name}, which looks like a credential",
                    hint="To upload it, list it in `include` under [code].",
                )
            else:
                secret.append(name)
        self._warn("they look like credentials", secret)
        self._warn("they are symlinks to outside it", leading_out)
        return sizes

    def _add(self, path: Path) -> str:
        name = str(path).removeprefix(f"{self._root}/")
        # relpath is slow, and only a path that the user wrote needs it.
        if ".." in name or name.startswith("/"):
            name = os.path.relpath(path, self._root)
            path = self._root / name
        self._paths[name] = path
        if len(self._paths) > _MOST_FILES:
            raise UsageError(
                f"{self._root} has more than {_MOST_FILES:,} files to upload",
                hint="List data and environments in .gitignore.",
            )
        return name

    def _include(self, pattern: str) -> None:
        literal = self._root / pattern
        matches = [literal] if literal.exists() else list(filter(Path.exists, matching(pattern, self._root)))
        if not matches:
            raise UsageError(
                f"code.include: no file matches {pattern}", hint=f"The pattern starts at {self._root}."
            )
        for match in matches:
            if match.is_file():
                self._named.add(self._add(match))
            elif match.is_dir():
                # To list a folder of data is not to list a key that lies in it.
                is_meant = is_named_like_a_credential(f"{os.path.relpath(match, self._root)}/")
                names = [self._add(path) for path in files_under(match)]
                self._named.update(names if is_meant else ())

    def _is_secret(self, name: str, path: Path) -> bool:
        """Whether a file looks like a credential. A symlink's name and target count, each unless tracked."""
        folder, base = os.path.split(path)
        link = os.readlink(path) if os.path.islink(path) else None
        real = os.path.realpath(path) if link else os.path.join(self._real_folder(folder), base)
        target = real.removeprefix(f"{self._real_root}/")
        if target in self._tracked:
            return False
        # The first symlink of a chain may be the only one with a revealing name.
        names = {name, target, link or name} - self._tracked
        return any(map(is_named_like_a_credential, names)) or holds_a_private_key(path)


def _unreadable(error: OSError) -> ActionFailed:
    return ActionFailed(
        f"The code cannot be copied: {error.filename}: {error.strerror}",
        hint="Fix that, or list it in .gitignore.",
    )
