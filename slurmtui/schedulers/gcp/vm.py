"""The program that copies a task's folder from the bucket to its VM, and its log and new files back.

It goes along in each job's definition, so it needs only the standard library of Python 3.9.
Each object that it writes names its writer, so that a later process can tell what is already there.
"""

from __future__ import annotations

import base64
import contextlib
import glob
import hashlib
import http.client
import json
import os
import re
import shutil
import signal
import stat
import sys
import time
import urllib.request
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, urlencode

HOME = "/var/tmp/slurmtui"
NOT_DOWNLOADED, NOT_UPLOADED = 197, 198
"""Its exit codes, which are all that Batch tells of a task that cannot write to the bucket."""
# The first three keys of an object's metadata are those of gcloud and gcsfuse.
MODIFIED, MODE, LINK = "goog-reserved-file-mtime", "goog-reserved-posix-mode", "gcsfuse_symlink_target"
SHA256 = "slurmtui-sha256"
TASK = "slurmtui-task"
"""On what a task of an array wrote: a word for its sweep, a space, and its index."""
TASK_SUFFIX = ".task-"
"""With the task's index, the end of a file's name where another has that name already."""

_WRITER, _STAMP, _SENT = "slurmtui-writer", "slurmtui-stamp", "slurmtui-sent"
_TASK_VARIABLES = ("SLURMTUI_TASK_ID", "SLURM_ARRAY_TASK_ID")
_WORK, _LOG = Path(HOME, "work"), Path(HOME, "log")
_TRIES, _AT_ONCE, _BLOCK, _LOG_PIECE = 8, 16, 1 << 20, 32 << 20
_FAILURES = (OSError, http.client.HTTPException)

Object = dict[str, Any]


def log_name(job_id: str) -> str:
    return f"{job_id}.out"


def _piece_of(name: str) -> str:
    """Returns the name for what is being appended. It is that of a partial file, which no download takes."""
    return f".slurmtui-1-{hashlib.md5(name.encode()).hexdigest()}-0.part"


class Bucket:
    """One folder of the bucket, through Storage's JSON API. Names are relative to the folder."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        self._objects = f"storage/v1/b/{settings['bucket']}/o"
        self._prefix = settings["submission"]["workdir"].strip("/") + "/"
        self._token = ""

    def _ask(
        self,
        method: str,
        path: str,
        query: dict[str, Any],
        body: Callable[[], Iterable[bytes]] | None = None,
        headers: dict[str, str] | None = None,
        read: Callable[[Any], Any] = json.load,
    ) -> Any:
        url = f"{self._settings['endpoint']}/{path}?{urlencode(query)}"
        tries = 0
        while True:
            tries += 1
            try:
                sent = {**(headers or {}), **self._authorization()}
                request = urllib.request.Request(url, body() if body else None, sent, method=method)
                with urllib.request.urlopen(request, timeout=60) as reply:
                    return read(reply)
            except _FAILURES as error:
                code = error.code if isinstance(error, HTTPError) else 500
                if tries == _TRIES or (code < 500 and code not in (401, 408, 429)):
                    raise
                self._token = "" if code == 401 else self._token
            time.sleep(0.1 * 2**tries)

    def _authorization(self) -> dict[str, str]:
        """Returns the header with the VM's own token, which is kept only in memory."""
        if self._settings["needs_token"] and not self._token:
            host = os.environ.get("GCE_METADATA_HOST", "metadata.google.internal")
            url = f"http://{host}/computeMetadata/v1/instance/service-accounts/default/token"
            request = urllib.request.Request(url, headers={"Metadata-Flavor": "Google"})
            with urllib.request.urlopen(request, timeout=10) as reply:
                self._token = json.load(reply)["access_token"]
        return {"Authorization": f"Bearer {self._token}"} if self._token else {}

    def _path(self, name: str) -> str:
        return f"{self._objects}/{quote(self._prefix + name, safe='')}"

    def list(self) -> dict[str, Object]:
        found: dict[str, Object] = {}
        query = {"prefix": self._prefix}
        while True:
            page = self._ask("GET", self._objects, query)
            found.update((item["name"][len(self._prefix) :], item) for item in page.get("items", ()))
            if not page.get("nextPageToken"):
                return found
            query["pageToken"] = page["nextPageToken"]

    def get(self, name: str) -> Object:
        """Returns the object's record. A missing one has the generation 0, as in a precondition."""
        with _unless(404):
            return dict(self._ask("GET", self._path(name), {}))
        return {"generation": 0}

    def download(self, name: str, item: Object, path: Path) -> None:
        def save(reply: Any) -> None:
            with path.open("wb") as file:
                shutil.copyfileobj(reply, file, _BLOCK)
            md5, sha256 = _digests(path, size := path.stat().st_size)
            stated = (int(item["size"]), item.get("md5Hash", md5), _meta(item).get(SHA256, sha256))
            if stated != (size, md5, sha256):
                raise OSError(f"{name} was damaged on its way")

        # Or Storage would unpack an object that is stored with gzip.
        query, headers = {"alt": "media", "generation": item["generation"]}, {"Accept-Encoding": "gzip"}
        self._ask("GET", self._path(name), query, None, headers, save)

    def upload(
        self, name: str, item: Object, size: int, content: Callable[[], Iterable[bytes]], generation: Any
    ) -> Object:
        """Writes the object, if its generation is this or that is None. Storage checks `md5Hash`."""
        line = f"--{os.urandom(16).hex()}"
        record = json.dumps({**item, "name": self._prefix + name})
        part = f"{line}\r\nContent-Type: application/"
        head = f"{part}json\r\n\r\n{record}\r\n{part}octet-stream\r\n\r\n".encode()
        tail = f"\r\n{line}--".encode()
        headers = {
            "Content-Type": f"multipart/related; boundary={line[2:]}",
            "Content-Length": str(len(head) + size + len(tail)),
        }

        def body() -> Iterator[bytes]:
            yield head
            yield from content()
            yield tail

        query = {
            "uploadType": "multipart",
            **({} if generation is None else {"ifGenerationMatch": generation}),
        }
        return dict(self._ask("POST", f"upload/{self._objects}", query, body, headers))

    def append(self, name: str, generation: Any, data: bytes, metadata: dict[str, str]) -> None:
        item = {"metadata": metadata, "contentType": "text/plain"}
        checked = {**item, "md5Hash": _text(hashlib.md5(data))}
        if not generation:
            self.upload(name, checked, len(data), lambda: [data], 0)
            return
        piece = _piece_of(name)
        written = self.upload(piece, checked, len(data), lambda: [data], None)["generation"]
        sources = [{"name": self._prefix + name}, {"name": self._prefix + piece, "generation": written}]
        body = json.dumps({"sourceObjects": sources, "destination": item}).encode()
        headers = {"Content-Type": "application/json", "Content-Length": str(len(body))}
        try:
            self._ask(
                "POST",
                f"{self._path(name)}/compose",
                {"ifGenerationMatch": generation},
                lambda: [body],
                headers,
            )
        finally:
            self.delete(piece, written)

    def delete(self, name: str, generation: Any) -> None:
        with _unless(404, 412):
            self._ask("DELETE", self._path(name), {"ifGenerationMatch": generation}, read=bool)


class Task:
    """The task that this VM runs."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings
        self._bucket = Bucket(settings)
        spans = re.findall(r"(\d+)(?:-(\d+))?(?::(\d+))?", settings["tasks"])
        indexes = [
            n for low, high, step in spans for n in range(int(low), int(high or low) + 1, int(step or 1))
        ]
        self._index = str(indexes[int(os.environ["BATCH_TASK_INDEX"])]) if indexes else ""
        self._id = settings["job_id"] + (f"_{self._index}" if indexes else "")
        sent = settings["submission"]
        # A rerun has the same script and arguments, and its tasks have their indexes from before.
        self._sweep = hashlib.md5(json.dumps([sent["script"], sent["arguments"]]).encode()).hexdigest()
        self._task = f"{self._sweep} {self._index}" if indexes else ""
        self._suffix = TASK_SUFFIX + (self._index or self._id)
        self._attempt = os.environ.get("BATCH_TASK_RETRY_ATTEMPT", "0")
        self._known: dict[str, Object] = {}
        """By its local name, each file's object, with the object's `key` and the `stamp` of the file."""
        self._seen: dict[str, str] = {}

    # Before the job

    def prepare(self) -> None:
        variables = {"SLURMTUI_JOB_ID": self._settings["job_id"], "PYTHONUNBUFFERED": "1"}
        variables.update(dict.fromkeys(_TASK_VARIABLES if self._index else (), self._index))
        Path(HOME, "variables").write_text(
            "".join(f"export {name}={text}\n" for name, text in variables.items())
        )
        Path(HOME, "run.sh").write_bytes(self._settings["run"].encode(errors="surrogateescape"))
        Path(HOME, "script").write_bytes(base64.b64decode(self._settings["submission"]["script"]))
        _LOG.touch()
        _WORK.mkdir()
        if self._attempt != "0":
            _say(f"restart {self._attempt}, on a new VM after a preemption")
        try:
            wanted = self._objects()
            # Links last, so that nothing is written through one.
            with ThreadPoolExecutor(_AT_ONCE) as pool:
                list(pool.map(self._fetch, (pair for pair in wanted.items() if LINK not in _meta(pair[1]))))
            for pair in sorted((pair for pair in wanted.items() if LINK in _meta(pair[1])), reverse=True):
                self._fetch(pair)
            Path(HOME, "fetched.json").write_text(json.dumps(self._known))
        except _FAILURES as error:
            _say(f"Error: the job's folder could not be downloaded: {error}")
            raise
        finally:
            self._send_log()

    def _objects(self) -> dict[str, Object]:
        """Returns the objects that this task may see, by local name. Those of other tasks are left out."""
        found = {}
        # In order, so that this task's own version of a file comes after the common one.
        for key, item in sorted(self._bucket.list().items()):
            meta = _meta(item)
            is_unsafe = {"", ".", ".."} & set(key.removesuffix("/").split("/"))
            if not (is_unsafe or self._is_a_siblings(item) or _SENT in meta):
                name = key.removesuffix(self._suffix) if self._is_own(item) else key
                found[name] = {**item, "key": key}
        # Where a job has put a file or a link in place of a folder, or the reverse, the newer counts.
        for name, item in list(found.items()):
            for leaf in (name[:at] for at, letter in enumerate(name) if letter == "/" and name[:at] in found):
                found.pop(leaf if int(found[leaf]["generation"]) < int(item["generation"]) else name, None)
        return found

    def _is_own(self, item: Object) -> bool:
        """Whether this task wrote it, in any attempt. Outside an array, whether any such job did."""
        return _WRITER in _meta(item) and _meta(item).get(TASK, "") == self._task

    def _is_a_siblings(self, item: Object) -> bool:
        return (
            bool(self._task) and _meta(item).get(TASK, "").startswith(self._sweep) and not self._is_own(item)
        )

    def _fetch(self, pair: tuple[str, Object]) -> None:
        name, item = pair
        path, meta = _WORK / name, _meta(item)
        (path if name.endswith("/") else path.parent).mkdir(parents=True, exist_ok=True)
        if LINK in meta:
            path.symlink_to(meta[LINK])
        elif not name.endswith("/"):
            self._bucket.download(item["key"], item, path)
            path.chmod(int(meta.get(MODE, "644"), 8) & 0o777)
            os.utime(path, (time.time(), float(meta.get(MODIFIED, time.time()))))
        self._known[name] = {**item, "stamp": _stamp(path.lstat())}

    # While it runs, and after it

    def upload(self) -> None:
        Path(HOME, "uploader").write_text(str(os.getpid()))
        self._known = json.loads(Path(HOME, "fetched.json").read_text())
        # In a thread of its own, so that a large checkpoint does not hold up the log.
        ThreadPoolExecutor().submit(self._follow_log)
        while True:
            began = time.monotonic()
            with contextlib.suppress(Exception):
                self._send_files(is_last=False)
            time.sleep(max(0.1, began + self._settings["files_interval"] - time.monotonic()))

    def _follow_log(self) -> None:
        sent = 0
        while True:
            with contextlib.suppress(Exception):
                sent = self._send_log() if _LOG.stat().st_size != sent else sent
            # A bucket with soft delete keeps, and bills, each version of a long log.
            time.sleep(
                min(self._settings["log_interval"] * (1 + sent / _BLOCK), self._settings["files_interval"])
            )

    def finish(self) -> None:
        with contextlib.suppress(OSError, ValueError):
            os.kill(int(Path(HOME, "uploader").read_text()), signal.SIGKILL)
        _end_processes_with(f"SLURMTUI_JOB_ID={self._settings['job_id']}")
        if not Path(HOME, "fetched.json").exists():
            return
        if not Path(HOME, "began").exists():
            _say("Error: the container did not start. Check its name, that it has sh, and who may pull it")
        try:
            self._known = json.loads(Path(HOME, "fetched.json").read_text())
            for name, item in self._objects().items():
                is_new = item["generation"] != self._known.get(name, {}).get("generation")
                if is_new and _meta(item).get(_WRITER) == self._id:
                    self._known[name] = {**item, "stamp": _meta(item).get(_STAMP)}
            self._send_files(is_last=True)
        except _FAILURES as error:
            _say(f"Error: the job's files could not be uploaded: {error}")
            raise
        finally:
            self._send_log()
        # The uploader may have been ended half way.
        if generation := self._bucket.get(piece := _piece_of(log_name(self._id)))["generation"]:
            self._bucket.delete(piece, generation)

    def _send_log(self) -> int:
        """Appends what the bucket's log lacks, and returns the local log's size."""
        name = log_name(self._id)
        while True:
            item = self._bucket.get(name)
            attempt, _, sent = _meta(item).get(_SENT, "").partition(" ")
            offset = int(sent) if attempt == self._attempt else 0
            with _LOG.open("rb") as file:
                file.seek(offset)
                data = file.read(_LOG_PIECE)
            # After a lost answer, the generation has moved on and the next round sees what arrived.
            with _unless(404, 412):
                if data or not item["generation"]:
                    metadata = {_SENT: f"{self._attempt} {offset + len(data)}"}
                    self._bucket.append(name, item["generation"], data, metadata)
                if len(data) < _LOG_PIECE:
                    return offset + len(data)

    def _send_files(self, *, is_last: bool) -> None:
        found = dict(_files_under(_WORK))
        writing = set() if is_last else _open_for_writing()
        before, self._seen = self._seen, {name: _stamp(entry) for name, entry in found.items()}

        changed = [name for name in found if self._seen[name] != self._known.get(name, {}).get("stamp")]
        in_flux = {
            name
            for name in changed
            if (found[name].st_dev, found[name].st_ino) in writing and before.get(name) != self._seen[name]
        }

        def send(name: str) -> str:
            """Returns what kept the file from being sent, which stops no other."""
            try:
                return "" if self._send_file(name, found[name], name in in_flux) else f"{name} keeps changing"
            except (*_FAILURES, EOFError) as error:
                return f"{name}: {error}" if os.path.lexists(_WORK / name) else ""

        with ThreadPoolExecutor(_AT_ONCE) as pool:
            failures = list(filter(None, pool.map(send, changed)))
        if failures:
            raise OSError("; ".join(failures[:5]))
        # So that an old checkpoint stays until the one after it is whole.
        busy = set(map(os.path.dirname, in_flux))
        for name in self._known.keys() - found.keys():
            if os.path.dirname(name) not in busy and self._is_own(item := self._known.pop(name)):
                self._bucket.delete(item["key"], item["generation"])

    def _send_file(self, name: str, entry: os.stat_result, is_in_flux: bool) -> bool:
        """Uploads a file, a link or an empty folder, and returns whether it did."""
        path, old = _WORK / name, self._known.get(name, {"generation": 0})
        size = entry.st_size if stat.S_ISREG(entry.st_mode) else 0
        md5, sha256 = _digests(path, size)
        # A checkpoint that is half written must not replace a whole one. A table that has grown may.
        may_be_torn = old["generation"] and (is_in_flux or _stamp(path.lstat()) != _stamp(entry))
        if may_be_torn and _digests(path, min(size, int(old["size"])))[0] != old.get("md5Hash"):
            return False
        meta = {_WRITER: self._id, _STAMP: _stamp(entry), SHA256: sha256, MODIFIED: str(int(entry.st_mtime))}
        meta[MODE] = f"{entry.st_mode & 0o777:o}"
        meta.update({TASK: self._task} if self._task else {})
        if stat.S_ISLNK(entry.st_mode):
            target = os.readlink(path)
            meta[LINK] = os.path.relpath(target, path.parent) if target.startswith(f"{_WORK}/") else target
        # Storage takes neither a line break in a name, nor a byte that is not UTF-8.
        key = old.get("key") or re.sub("[\r\n\udc80-\udcff]", lambda odd: f"%{ord(odd[0]) & 255:02X}", name)
        # The tasks of an array all read the common files, so none may replace one.
        generation = old["generation"] if not self._task or TASK in _meta(old) else 0
        for _ in range(_TRIES):
            with _unless(412):
                item = self._bucket.upload(
                    key, {"metadata": meta, "md5Hash": md5}, size, lambda: _blocks(path, size), generation
                )
                break
            item = self._bucket.get(key)
            if _meta(item).get(_WRITER) == self._id or key.endswith(self._suffix) or not item["generation"]:
                generation = item["generation"]
            # What another task wrote may yet change, even if it is the same now.
            elif key.endswith("/") or (item.get("md5Hash"), *map(_meta(item).get, (LINK, TASK))) == (
                md5,
                meta.get(LINK),
                None,
            ):
                break
            else:
                _say(f"{key} is not this task's alone, so its version is saved as {key}{self._suffix}")
                key, generation = key + self._suffix, 0
        else:
            return False
        self._known[name] = {**item, "key": key, "stamp": _stamp(entry)}
        return True


@contextlib.contextmanager
def _unless(*codes: int) -> Iterator[None]:
    """Ends the block quietly at an answer with one of these codes."""
    try:
        yield
    except HTTPError as error:
        if error.code not in codes:
            raise


def _files_under(folder: Path, start: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Yields each file and link, and each empty folder with a slash after its name."""
    with contextlib.suppress(FileNotFoundError):
        entries = [entry for entry in os.scandir(folder) if entry.name != "__pycache__"]
        if start and not entries:
            yield start, folder.lstat()
        for entry in entries:
            with contextlib.suppress(FileNotFoundError):
                if entry.is_dir(follow_symlinks=False):
                    yield from _files_under(folder / entry.name, f"{start}{entry.name}/")
                elif entry.is_symlink() or entry.is_file():
                    yield start + entry.name, entry.stat(follow_symlinks=False)


def _open_for_writing() -> set[tuple[int, int]]:
    """Returns the device and inode of each file that any process has open for writing."""
    found = set()
    for link in glob.glob("/proc/[0-9]*/fd/*"):
        with contextlib.suppress(OSError):
            if os.lstat(link).st_mode & stat.S_IWUSR:
                entry = os.stat(link)
                found.add((entry.st_dev, entry.st_ino))
    return found


def _end_processes_with(variable: str) -> None:
    """Kills what the job left running, so that its files hold still."""
    for file in glob.glob("/proc/[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if variable.encode() in Path(file).read_bytes().split(b"\0"):
                os.kill(int(file.split("/")[2]), signal.SIGKILL)


def _blocks(path: Path, size: int) -> Iterator[bytes]:
    if size:
        with path.open("rb") as file:
            while size:
                if not (data := file.read(min(size, _BLOCK))):
                    raise EOFError(path)
                size -= len(data)
                yield data


def _digests(path: Path, size: int) -> tuple[str, str]:
    """Returns the MD5 that Storage checks and the SHA-256 that a clean-up does, of the file's start."""
    md5, sha256 = hashlib.md5(), hashlib.sha256()
    for data in _blocks(path, size):
        md5.update(data)
        sha256.update(data)
    return _text(md5), sha256.hexdigest()


def _text(digest: Any) -> str:
    return base64.b64encode(digest.digest()).decode()


def _stamp(entry: os.stat_result) -> str:
    return "folder" if stat.S_ISDIR(entry.st_mode) else f"{entry.st_size} {entry.st_ctime_ns}"


def _meta(item: Object) -> dict[str, str]:
    return dict(item.get("metadata") or {})


def _say(text: str) -> None:
    with contextlib.suppress(OSError), _LOG.open("ab") as file:
        file.write(f"slurmtui: {text}\n".encode(errors="replace"))


if __name__ == "__main__":
    try:
        getattr(Task(json.loads(Path(HOME, "settings.json").read_text())), sys.argv[1])()
    except _FAILURES:
        sys.exit(NOT_DOWNLOADED if sys.argv[1] == "prepare" else NOT_UPLOADED)
