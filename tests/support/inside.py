"""Running jobs to get into, and ways to ask them something."""

import os
import re
import shlex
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

# Run by the system's Python, which has Tornado for Jupyter.
_RUN_CELL = """
import asyncio, json, sys
from tornado import httpclient, websocket

async def main(url, code):
    base, _, query = url.partition("?")
    made = await httpclient.AsyncHTTPClient().fetch(
        f"{base}api/kernels?{query}", method="POST", body="{}", request_timeout=120
    )
    address = f"ws{base[4:]}api/kernels/{json.loads(made.body)['id']}/channels?{query}"
    socket = await websocket.websocket_connect(httpclient.HTTPRequest(address, request_timeout=120))
    header = {"msg_id": "cell", "msg_type": "execute_request", "session": "test", "version": "5.3"}
    request = {"header": header, "parent_header": {}, "metadata": {}, "channel": "shell"}
    await socket.write_message(json.dumps(request | {"content": {"code": code, "silent": False}}))
    while True:
        message = json.loads(await socket.read_message())
        if message["msg_type"] in ("execute_result", "error"):
            return print(message["content"].get("data", {}).get("text/plain") or message["content"])

asyncio.run(main(*sys.argv[1:]))
"""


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


def ssh_config_for(laptop, job, *options, env=None):
    """Returns a file for `ssh -F`, in which the host `job` is that job."""
    return laptop.file("job.ssh", laptop.run("proxy", job, "--ssh-config", *options, env=env).stdout)


def ssh(config, *arguments, code=0, **options):
    """Runs the real ssh with no terminal, as in `ssh(config, "job", "hostname")`."""
    options = {"input": "", "cwd": "/", "start_new_session": True} | options
    argv = ["ssh", "-F", config, *arguments]
    result = subprocess.run(argv, capture_output=True, text=True, timeout=120, **options)
    assert result.returncode == code and "Traceback" not in result.stderr, result.stderr
    return result


@contextmanager
def connected(config, command, *options):
    """Yields an ssh into the host `job`, once its command has begun."""
    argv = ["ssh", "-F", config, *options, "job", f"echo up; {command}"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(argv, start_new_session=True, **pipes) as process:
        try:
            assert process.stdout.readline() == b"up\n", process.stderr.read()
            yield process
        finally:
            process.kill()


def recorder(folder, name):
    """Returns a PATH that begins with a program of this name, and the file that gets its arguments."""
    program, record = folder / "recorders" / name, folder / f"{name}.arguments"
    program.parent.mkdir(exist_ok=True)
    part, whole = shlex.quote(f"{record}.part"), shlex.quote(str(record))
    program.write_text(f'#!/bin/sh\nprintf "%s\\n" "$@" >{part} && mv {part} {whole}\n')
    program.chmod(0o755)
    return f"{program.parent}:{os.environ['PATH']}", record


@contextmanager
def notebook(laptop, *arguments, env=None):
    """Yields `slurmtui notebook` and its link, once Jupyter answers. Without `env` it opens no browser."""
    with laptop.start("notebook", *(() if env else ("--no-browser",)), *arguments, env=env) as process:
        url = process.stdout.readline().decode().strip()
        assert url, process.stderr.read().decode()
        yield process, url


def run_cell(url, code):
    """Returns the value of a cell, as a new kernel of the Jupyter at this link shows it."""
    argv = ["/usr/bin/python3", "-c", _RUN_CELL, url, code]
    return subprocess.run(argv, stdout=subprocess.PIPE, text=True, check=True, timeout=150).stdout.strip()


def command_lines():
    """Returns those of all processes, which any user can read."""
    return subprocess.run(["ps", "-eww", "-o", "args"], capture_output=True, check=True).stdout.decode(
        errors="replace"
    )
