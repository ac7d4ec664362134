"""A disk that tells of a used-up quota only when a file is closed, as NFS does.

It is a FUSE file system over a plain folder. While the folder holds `over quota`, each write is accepted, the
bytes at `LOST` of a file never arrive, and closing that file fails. The layouts are those of linux/fuse.h.
"""

import ctypes
import errno
import os
import stat
import struct
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

LOST = range(100_000, 100_100)
_FLAG = "over quota"
_REQUEST = struct.Struct("IIQQII8x")
_OPERATIONS = {
    1: "lookup", 3: "getattr", 4: "setattr", 9: "mkdir", 10: "unlink", 11: "rmdir", 12: "rename", 14: "open",
    15: "read", 16: "write", 18: "release", 25: "flush", 26: "init", 27: "opendir", 28: "readdir",
    29: "release", 35: "create",
}  # fmt: skip
_UNANSWERED = (2, 36, 42)


@contextmanager
def late_quota(folder, backing):
    """Mounts one on the folder, or skips the test where that is not allowed. Gives what frees the quota."""
    for each in (folder, backing):
        each.mkdir(parents=True, exist_ok=True)
    backing.chmod(0o777)
    (backing / _FLAG).touch()
    # Its own process, since a thread would wait for the interpreter's lock that a caller holds.
    with subprocess.Popen(
        [sys.executable, "-P", __file__, folder, backing], stdout=subprocess.PIPE
    ) as server:
        if (said := server.stdout.readline()) != b"mounted\n":
            pytest.skip(f"FUSE cannot be mounted: {said.decode().strip()}")
        try:
            yield (backing / _FLAG).unlink
        finally:
            server.kill()
            subprocess.run(["umount", "--lazy", folder], check=True)


class _Disk:
    def __init__(self, backing):
        self.paths, self.flag, self.damaged = {1: backing}, backing / _FLAG, set()

    def named(self, path, data):
        return path / os.fsdecode(data.partition(b"\0")[0])

    def attributes(self, path):
        it = path.lstat()
        seconds, nanoseconds = divmod(it.st_mtime_ns, 10**9)
        times = (*[seconds] * 3, *[nanoseconds] * 3)
        return struct.pack("6Q7I12x", it.st_ino, it.st_size, it.st_blocks, *times, it.st_mode, 1, 0, 0)

    def entry(self, path):
        self.paths[node := path.lstat().st_ino + 1] = path
        return struct.pack("Q32x", node) + self.attributes(path)

    def init(self, path, data):
        big_writes = 1 << 5
        return struct.pack("4I4xI40x", 7, 26, 0, big_writes, 1 << 17)

    def lookup(self, path, data):
        return self.entry(self.named(path, data))

    def getattr(self, path, data):
        return bytes(16) + self.attributes(path)

    def setattr(self, path, data):
        given, size, seconds, nanoseconds, mode = struct.unpack_from("I12xQ16xQ12xI4xI", data)
        if given & 1:
            path.chmod(stat.S_IMODE(mode))
        if given & 8:
            os.truncate(path, size)
        if given & 32:
            os.utime(path, ns=(seconds * 10**9 + nanoseconds,) * 2)
        return self.getattr(path, data)

    def mkdir(self, path, data):
        (made := self.named(path, data[8:])).mkdir()
        return self.entry(made)

    def unlink(self, path, data):
        self.named(path, data).unlink()

    def rmdir(self, path, data):
        self.named(path, data).rmdir()

    def rename(self, path, data):
        old, _, new = data[8:].partition(b"\0")
        self.entry(
            self.named(path, old).rename(self.named(self.paths[struct.unpack_from("Q", data)[0]], new))
        )

    def open(self, path, data):
        return bytes(16)

    opendir = open

    def create(self, path, data):
        (made := self.named(path, data[16:])).touch()
        return self.entry(made) + self.open(made, data)

    def read(self, path, data):
        offset, size = struct.unpack_from("8xQI", data)
        with path.open("rb") as file:
            return os.pread(file.fileno(), size, offset)

    def write(self, path, data):
        offset, size = struct.unpack_from("8xQI", data)
        with path.open("r+b") as file:
            os.pwrite(file.fileno(), data[40:], offset)
            if self.flag.exists() and offset < LOST.stop <= offset + size:
                os.pwrite(file.fileno(), bytes(len(LOST)), LOST.start)
                self.damaged.add(path)
        return struct.pack("I4x", size)

    def flush(self, path, data):
        if path in self.damaged:
            self.damaged.remove(path)
            raise OSError(errno.EDQUOT, "")

    def release(self, path, data):
        pass

    def readdir(self, path, data):
        """All at once, so that removing entries meanwhile skips none."""
        names = [] if struct.unpack_from("8xQ", data)[0] else os.listdir(os.fsencode(path))
        return b"".join(
            struct.pack("QQI4x", 1, 1, len(name)) + name + bytes(-len(name) % 8) for name in names
        )


def _serve(folder, backing):
    try:
        device = os.open("/dev/fuse", os.O_RDWR)
        options = f"fd={device},rootmode=40000,user_id=0,group_id=0,allow_other".encode()
        if ctypes.CDLL(None, use_errno=True).mount(b"quota", os.fsencode(folder), b"fuse", 0, options):
            raise OSError(os.strerror(ctypes.get_errno()))
    except OSError as error:
        print(error)
        return
    print("mounted", flush=True)
    disk = _Disk(Path(backing))
    while request := os.read(device, 1 << 20):
        _, operation, number, node, _, _ = _REQUEST.unpack_from(request)
        if operation in _UNANSWERED:
            continue
        try:
            if operation not in _OPERATIONS:
                raise OSError(errno.ENOSYS, "")
            answer = getattr(disk, _OPERATIONS[operation])(disk.paths.get(node), request[_REQUEST.size :])
            code, answer = 0, answer or b""
        except OSError as error:
            code, answer = -error.errno, b""
        os.write(device, struct.pack("IiQ", 16 + len(answer), code, number) + answer)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
