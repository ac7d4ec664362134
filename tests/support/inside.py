"""Running jobs to get into, and ways to ask them something."""

import re
import urllib.request
from contextlib import contextmanager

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
