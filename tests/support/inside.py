"""Running jobs to get into, and ways to ask them something."""

import re
import subprocess
import urllib.request
from contextlib import contextmanager
from urllib.parse import urlsplit

from tests.sandbox import wait_until

# Like Jupyter, it picks its port and prints a link with a token.
SERVER = """exec /usr/bin/python3 -u -c '
import http.server as h
s = h.ThreadingHTTPServer(("127.0.0.1", 0), h.SimpleHTTPRequestHandler)
print("Open http://127.0.0.1:%d/hello?token=abc" % s.server_port)
s.serve_forever()'"""


def running(sandbox, *options, script="sleep 300", user=None):
    folder = sandbox.folder("it's a job!", user)
    job = sandbox.sbatch("alpha", script, *options, cwd=folder, user=user)
    sandbox.wait_for("alpha", job, "RUNNING")
    return job, folder


def serving(sandbox, user=None):
    job, folder = running(sandbox, script=SERVER, user=user)
    (folder / "hello").write_text("hello from the job")
    log = folder / f"slurm-{job}.out"
    return job, folder, int(wait_until(lambda: log.exists() and re.search(r":(\d+)/", log.read_text()))[1])


def steps(sandbox, job):
    listed = sandbox.run("alpha", "squeue", "--steps", "--noheader", "--format=%j", f"--jobs={job}")
    return [name for name in listed.split() if name != "batch"]


def user_with_tools(sandbox, **tools):
    """One whose login PATH begins with these scripts."""
    files = {f"bin/{name}": f"#!/bin/sh\n{text}\n" for name, text in tools.items()}
    user = sandbox.add_user("bash", files | {".bash_profile": 'PATH="$HOME/bin:$PATH"\n'})
    for name in tools:
        (user.home / "bin" / name).chmod(0o755)
    return user


def open_url(url):
    return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=30)


def fetch(url):
    with open_url(url) as reply:
        return reply.read()


@contextmanager
def forwarding(laptop, *arguments):
    with laptop.start("forward", *arguments) as process:
        url = process.stdout.readline().decode().strip()
        assert url, process.stderr.read().decode()
        yield process, url


def fetch_as(user, url, host="127.0.0.1"):
    """What another user of this machine is sent, if anything."""
    parts = urlsplit(url)
    request = f"GET {parts.path} HTTP/1.0\r\n\r\n"
    program = f"""import socket, sys
s = socket.create_connection(({host!r}, {parts.port}))
try: s.sendall({request.encode()!r}); sys.stdout.buffer.write(s.makefile("rb").read())
except ConnectionError: pass"""
    argv = ["/usr/bin/python3", "-c", program]
    return subprocess.run(argv, user=user, cwd="/", capture_output=True, check=True, timeout=30).stdout
