"""Ports of real jobs, each with a real HTTP server."""

import asyncio
import os
import re
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest

from slurmtui.services.attach.forward import is_own_connection
from tests.sandbox import wait_until
from tests.sandbox.ports import accepts
from tests.support.driver import eventually
from tests.support.inside import (
    SERVER,
    fetch,
    fetch_as,
    forwarding,
    open_url,
    running,
    serving,
    steps,
    user_with_tools,
)

long = pytest.mark.long
HELLO = b"hello from the job"


def behind_its_own_loopback(sandbox, server="alpha", **tools):
    """The sandbox's nodes are this machine, so Slurm is made to give an address on which nothing listens."""
    user = user_with_tools(sandbox, sinfo="/usr/bin/sinfo \"$@\" | sed 's/ localhost$/ 127.0.0.2/'", **tools)
    sandbox.add_alias("odd", sandbox.servers[server], user=user)
    return user


@pytest.mark.parametrize(
    "settings",
    [
        {"host": "alpha", "transport": "openssh"},
        pytest.param({"host": "single"}, marks=long),
        pytest.param({"host": "single", "transport": "openssh"}, marks=long),
    ],
)
def test_the_port_in_the_log_comes_to_loopback_until_the_job_ends(sandbox, laptop, settings):
    job, _, _ = serving(sandbox)
    with forwarding(laptop.configure(site=settings), job) as (process, url):
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/hello\?token=abc", url)
        assert (fetch(url), steps(sandbox, job)) == (HELLO, [])
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.2", urlsplit(url).port))
        sandbox.run("alpha", "scancel", job)
        assert process.wait(60) == 0
        assert b"the forward is closed" in process.stderr.read()


def test_another_user_of_the_laptop_cannot_connect(sandbox, laptop):
    job, _, _ = serving(sandbox)
    with forwarding(laptop.configure("alpha"), job) as (process, url):
        # Java, for one, reaches 127.0.0.1 from an IPv6 socket.
        for host in ("127.0.0.1", *["::ffff:127.0.0.1"] * os.path.exists("/proc/net/tcp6")):
            assert fetch_as(sandbox.other_user.uid, url, host) == b""
            assert fetch_as(os.getuid(), url, host).endswith(HELLO)
        wait_until(lambda: b"Refused a connection" in process.stderr.readline())


def test_a_connection_is_the_users_own_only_while_it_is_open(sandbox, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        program = f"import socket, sys; s = socket.create_connection({address}); sys.stdin.read()"
        argv = ["/usr/bin/python3", "-c", program]
        with subprocess.Popen(argv, user=sandbox.user.uid, cwd="/", stdin=subprocess.PIPE):
            near, peer = listener.accept()
            assert not is_own_connection(peer, address)
            monkeypatch.setattr(os, "geteuid", lambda: sandbox.user.uid)
            assert is_own_connection(peer, address)
        # Linux now lists it as root's.
        with near:
            assert not is_own_connection(peer, address)


@pytest.mark.long
@pytest.mark.parametrize("transport", ["asyncssh", pytest.param("openssh", marks=long)])
def test_a_server_on_the_nodes_own_loopback_is_reached_through_one_step(sandbox, laptop, transport):
    job, folder, port = serving(sandbox, behind_its_own_loopback(sandbox))
    (folder / "data").write_bytes(data := os.urandom(300_000))
    with (folder / "huge").open("wb") as file:
        file.truncate(1 << 30)
    with forwarding(laptop.configure("odd", odd={"transport": transport}), job, port) as (process, url):
        root = url.partition("/hello")[0]
        # A download that nobody reads holds up no other.
        with open_url(f"{root}/huge"), ThreadPoolExecutor(12) as pool:
            assert list(pool.map(fetch, [f"{root}/data"] * 12)) == [data] * 12
        assert (fetch(url), steps(sandbox, job)) == (HELLO, ["slurmtui"])
        process.send_signal(signal.SIGINT)
        assert (process.wait(30), b"Traceback" in process.stderr.read()) == (130, False)
    wait_until(lambda: not steps(sandbox, job))


@long
def test_a_server_that_forbids_forwarding_and_a_connection_that_drops(sandbox, laptop):
    link = sandbox.link(sandbox.add_server("noforward", "AllowTcpForwarding no"))
    sandbox.add_alias("odd", link)
    job, _, _ = serving(sandbox)

    def answers():
        try:
            return fetch(url) == HELLO
        except OSError:
            return False

    with forwarding(laptop.configure("odd"), job) as (_, url):
        assert answers()
        link.drop()
        wait_until(answers, timeout=60)


@long
def test_with_one_session_the_relay_is_refused_with_the_fix(sandbox, laptop):
    job, _, _ = serving(sandbox, behind_its_own_loopback(sandbox, "single"))
    with forwarding(laptop.configure("odd"), job) as (process, _):
        sandbox.clusters["alpha"].admin("scancel", job)
        said = process.communicate(timeout=60)[1].decode()
    assert "allows no more SSH sessions" in said
    assert "--ip=0.0.0.0" in said


@long
def test_a_server_may_start_later_and_bad_ports_are_explained(sandbox, laptop):
    job, _ = running(sandbox)
    assert "mentions no port" in laptop.run("forward", f"alpha:{job}", code=2).stderr
    assert "is not a port" in laptop.run("forward", f"alpha:{job}", "70000", code=2).stderr
    with socket.socket() as later, socket.create_server(("127.0.0.1", 0)) as taken:
        later.bind(("127.0.0.1", 0))
        port, busy = later.getsockname()[1], taken.getsockname()[1]
        assert "already in use" in laptop.run("forward", f"alpha:{job}", f"{port}:{busy}", code=1).stderr
        with forwarding(laptop, f"alpha:{job}", f"{port}:0") as (process, url):
            assert b"Nothing is listening" in process.stderr.readline()
            later.listen()
            later.settimeout(30)
            with (
                socket.create_connection(("127.0.0.1", urlsplit(url).port)) as near,
                later.accept()[0] as far,
            ):
                near.sendall(b"question")
                near.shutdown(socket.SHUT_WR)
                assert far.makefile("rb").read() == b"question"
                far.sendall(b"answer")
                assert near.recv(6) == b"answer"


@pytest.mark.long
async def test_the_app_offers_the_logs_port_and_closes_it_on_request_and_at_the_end(sandbox, laptop):
    job, _, port = serving(sandbox)
    async with laptop.configure("alpha").app((80, 24)) as user:
        await user.go_to(f"alpha:{job}")

        async def forward():
            user.app.copy_to_clipboard("")
            await user.press("B")
            await user.see(f"The log mentions {port}.")
            await user.press("enter")
            url = await user.until(lambda: user.app.clipboard)
            assert await asyncio.to_thread(fetch, url) == HELLO
            return urlsplit(url).port

        local = await forward()
        await user.until(lambda: f"⇄ {port}" in user.cursor_row)
        await user.press("q")
        await user.see(f"Quitting closes 1 forwarded port: {port} of alpha:{job}.")
        await user.press("n")
        assert accepts(local) and not user.has_ended
        await user.press("B")
        await user.see("Open now", f"127.0.0.1:{local}")
        await user.type("stop")
        await user.press("enter")
        await eventually(lambda: not accepts(local))
        await user.see_no("⇄")
        local = await forward()
        await user.press("c", "y")
        await user.see(f"as alpha:{job} no longer runs there")
        await eventually(lambda: not accepts(local))
        await user.press("q")
        await user.until(lambda: user.has_ended)


@long
async def test_a_job_arrays_row_and_only_one_of_its_tasks_show_a_forwarded_port(sandbox, laptop):
    job = sandbox.sbatch("alpha", "sleep 300", "--array=1-2", cwd=sandbox.folder("array"))
    async with laptop.configure("alpha").app((80, 24)) as user:
        await user.until(lambda: job in user.cursor_row and "2 running" in user.cursor_row)
        await user.press("B")
        await user.see("PORT:LOCAL_PORT")
        await user.type("8888")
        await user.press("enter")
        await user.until(lambda: "⇄ 8888" in user.cursor_row)
        await user.press("right")
        await user.until(lambda: len(user.app.view.grid.rows) > 2 and user.screen.count("⇄ 8888") == 2)


@long
def test_a_plain_process_has_a_shell_and_a_port(offline_laptop, tmp_path):
    laptop = offline_laptop.configure(box={"scheduler": "process"})
    (folder := tmp_path / "a folder").mkdir()
    (folder / "hello").write_bytes(HELLO)
    job = laptop.run(
        "submit", laptop.file("a.sh", f"#!/bin/sh\n{SERVER}\n"), "--workdir", folder
    ).stdout.strip()
    try:
        wait_until(lambda: any("token" in log.read_text() for log in folder.glob("*.out")))
        with laptop.start("shell", job, stdin=subprocess.PIPE, env={"SHELL": "/bin/sh"}) as process:
            assert (*process.communicate(b"cat hello; exit 9"), process.wait()) == (HELLO, b"", 9)
        with forwarding(laptop, job) as (_, url):
            assert fetch(url) == HELLO
    finally:
        laptop.run("cancel", job, "--yes")
