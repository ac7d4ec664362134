"""Runs `python -m slurmtui` in forks of an interpreter that has already imported the libraries.

Importing them is most of a short command's cost. A fork is still a process of its own, with its own
session, environment, pipes and exit status, and it imports slurmtui's own modules as a new one would.
This file is also the script of that interpreter, so it imports nothing from the tests.
"""

import atexit
import functools
import gc
import importlib
import json
import os
import re
import runpy
import select
import selectors
import signal
import socket
import subprocess
import sys
import time
import warnings
from contextlib import suppress
from pathlib import Path

LIBRARIES = ("asyncio", "asyncssh", "click", "msgspec", "platformdirs", "sqlite3", "tomllib")
# Python or a library reads these as it starts.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_", "OPENSSL_", "COVERAGE_")
_LONGEST_MESSAGE = 1 << 20


def _start_settings(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}


# Before any test changes it.
_ENVIRONMENT = dict(os.environ)


@functools.cache
def _has_pidfds():
    try:
        os.close(os.pidfd_open(os.getpid()))
    except (AttributeError, OSError):
        return False
    return True


def can_fork(env):
    """Whether a fork would behave as a new process does in this environment."""
    return _has_pidfds() and _start_settings(env) == _start_settings(_ENVIRONMENT)


def run(arguments, cwd, env, timeout, timings=()):
    """Returns the exit status, stdout and stderr of a command that has no stdin and no terminal."""
    reports, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    (stdout, their_stdout), (stderr, their_stderr) = os.pipe(), os.pipe()
    with reports, open(stdout, "rb", 0) as stdout, open(stderr, "rb", 0) as stderr:
        handed = [theirs.detach(), their_stdout, their_stderr]
        try:
            request = {"arguments": arguments, "cwd": cwd, "env": env, "umask": _umask(), "timings": timings}
            socket.send_fds(_server(), [json.dumps(request, default=os.fspath).encode()], handed)
        finally:
            _close(*handed)
        # Closing `reports` kills a command that is still running.
        *output, status = _read_to_end([stdout, stderr, reports], arguments, timeout)
    return int(status), *output


def _umask():
    """Read without setting it, since other threads may be making files."""
    return int(re.search(r"Umask:\s*(\d+)", Path("/proc/self/status").read_text())[1], 8)


def _read_to_end(files, arguments, timeout):
    deadline, read = time.monotonic() + timeout, [bytearray() for _ in files]
    with selectors.DefaultSelector() as selector:
        for file, data in zip(files, read, strict=True):
            selector.register(file, selectors.EVENT_READ, data)
        while selector.get_map():
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(arguments, timeout, *map(bytes, read[:2]))
            for key, _ in selector.select(deadline - time.monotonic()):
                if chunk := os.read(key.fd, 1 << 16):
                    key.data.extend(chunk)
                else:
                    selector.unregister(key.fileobj)
    return map(bytes, read)


@functools.cache
def _server():
    """The socket of the warm interpreter, which ends when that closes."""
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with theirs:
        argv = [sys.executable, "-P", __file__, str(theirs.fileno())]
        # Python sets its streams up for what they are as it starts, so these are pipes too.
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(
            argv, env=_ENVIRONMENT, pass_fds=[theirs.fileno()], start_new_session=True, **streams
        )
    atexit.register(process.communicate)
    atexit.register(ours.close)
    return ours


def _serve(requests):
    """Returns only in a fork, with its request."""
    signal.signal(signal.SIGCHLD, _reap)
    while True:
        message, handed, _, _ = socket.recv_fds(requests, _LONGEST_MESSAGE, 3)
        if not message:
            sys.exit()
        if not os.fork():
            requests.close()
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            _fork_watched(*handed)
            return json.loads(message)
        _close(*handed)


def _reap(*_):
    """Ignoring SIGCHLD would do too, but would hide the commands from `time`."""
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass


def _fork_watched(reports, stdout, stderr):
    """Returns only in a fork. This process stays to report its status, or to kill it once nobody waits."""
    if not (pid := os.fork()):
        os.dup2(stdout, 1)
        os.dup2(stderr, 2)
        return _close(reports, stdout, stderr)
    try:
        _close(stdout, stderr)
        select.select([reports, os.pidfd_open(pid)], [], [])
        os.kill(pid, signal.SIGKILL)
        os.write(reports, b"%d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    finally:
        os._exit(0)


def _close(*descriptors):
    for descriptor in descriptors:
        os.close(descriptor)


def _become(arguments, cwd, env, umask, timings):
    os.setsid()
    os.chdir(cwd)
    os.umask(umask)
    os.environ.clear()
    os.environ.update(env)
    time.tzset()
    sys.path.insert(0, os.getcwd())
    sys.argv[1:] = arguments
    from slurmtui.timings import Timings, using_timings

    with using_timings(Timings(*timings)):
        runpy.run_module("slurmtui", run_name="__main__", alter_sys=True)


def _import_libraries():
    with warnings.catch_warnings(action="ignore"):
        for name in LIBRARIES:
            importlib.import_module(name)


if __name__ == "__main__":
    _import_libraries()
    # A collection in a fork would copy every page that holds an object.
    gc.freeze()
    _become(**_serve(socket.socket(fileno=int(sys.argv[1]))))
