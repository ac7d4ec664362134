"""The process that makes a sandbox's folder, starts its daemons and removes all of it in the end.

It prints one JSON line about the folder, then answers each JSON line on stdin with the id of a new
process. Stdin closes however the owner ends, SIGKILL included, and that starts the clean-up.
It runs as a script, so it imports nothing from the package.
"""

import contextlib
import ctypes
import json
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36
CLONE_NEWUTS = 0x04000000
ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def make_root() -> Path:
    parent = Path(tempfile.gettempdir()).resolve()
    # The sandbox's users must be able to reach their homes, and socket paths have a length limit.
    if len(str(parent)) > 40 or not all(p.stat().st_mode & 0o001 for p in (parent, *parent.parents)):
        parent = Path("/tmp")
    root = parent / f"slurmtui-{secrets.token_hex(3)}"
    root.mkdir()
    return root


def spawn(argv: list[str], env: dict[str, str], log: str) -> int:
    streams = [
        (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
        (os.POSIX_SPAWN_OPEN, 1, log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o644),
        (os.POSIX_SPAWN_DUP2, 1, 2),
    ]
    # Python ignores these two, and jobs would inherit that.
    defaults = (signal.SIGPIPE, signal.SIGXFSZ)
    return os.posix_spawnp(argv[0], argv, env, file_actions=streams, setsid=True, setsigdef=defaults)


def reap(*_: object) -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def processes(uids: set[int]) -> list[int]:
    """This process's children, and the live processes of these users."""
    found = []
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            lines = Path("/proc", pid, "status").read_text(errors="replace").splitlines()
        except OSError:
            continue
        status = {key: value.split() for key, _, value in (line.partition(":") for line in lines)}
        is_child = int(status["PPid"][0]) == os.getpid()
        if is_child or (int(status["Uid"][0]) in uids and status["State"][0] != "Z"):
            found.append(int(pid))
    return found


def end_processes(uids: set[int]) -> None:
    # Orphans become children of this process, so each round reaches one generation further.
    deadline = time.monotonic() + 30
    while (pids := processes(uids)) and time.monotonic() < deadline:
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.005)
        reap()


def remove_cgroups(record: Path) -> bool:
    """Those that a daemon has listed there. The kernel frees one a moment after its last process."""
    groups = record.read_text().splitlines() if record.exists() else []
    deadline = time.monotonic() + 30
    while (groups := list(filter(os.path.isdir, groups))) and time.monotonic() < deadline:
        for folder in [folder for group in groups for folder, _, _ in os.walk(group, topdown=False)]:
            with contextlib.suppress(OSError):
                os.rmdir(folder)
        time.sleep(0.02)
    return not groups


def clean_up(root: Path) -> bool:
    users = [user for user in pwd.getpwall() if Path(user.pw_dir).is_relative_to(root)]
    end_processes({user.pw_uid for user in users})
    failures = [subprocess.call(["userdel", "--force", user.pw_name]) for user in users]
    for service in Path("/etc/pam.d").glob(f"{root.name}-*"):
        service.unlink()
    failures.append(not remove_cgroups(root / "cgroups"))
    shutil.rmtree(root, ignore_errors=True)
    return not any(failures) and not root.exists()


def main() -> None:
    libc = ctypes.CDLL(None)
    # Daemons, job steps and SSH sessions all detach themselves. This keeps them below us.
    libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    # Slurm listens on the address of the host's name, so give our descendants a name of their own.
    renamed = libc.unshare(CLONE_NEWUTS) == 0
    if renamed:
        socket.sethostname("localhost")
    os.umask(0o022)
    signal.signal(signal.SIGCHLD, reap)
    for number in ENDING_SIGNALS:
        signal.signal(number, lambda *_: sys.exit())
    root = make_root()
    try:
        os.write(1, json.dumps({"root": str(root), "renamed": renamed}).encode() + b"\n")
        for line in sys.stdin:
            os.write(1, b"%d\n" % spawn(**json.loads(line)))
    except BrokenPipeError:
        pass
    finally:
        for number in ENDING_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        if not clean_up(root):
            sys.exit(f"Could not remove all of the sandbox {root}.")


if __name__ == "__main__":
    main()
