"""Every way of reading files behaves alike, against real sshd and on this machine."""

import asyncio
import os
import shutil
import signal
import subprocess
from contextlib import AsyncExitStack, contextmanager, suppress

import pytest

from slurmtui.config.schema import ClusterConfig
from slurmtui.errors import ActionFailed, ConnectionLost, NotFound, PermissionDenied, TimedOut, Unreachable
from slurmtui.model.command_log import CommandLog
from slurmtui.model.files import FileKind
from slurmtui.remote.files.local import LocalFiles
from slurmtui.remote.files.sftp.files import SftpFiles
from slurmtui.remote.files.shell import ShellFiles
from slurmtui.remote.transports import Transports
from slurmtui.services.cluster import Cluster
from tests.support.driver import eventually
from tests.support.laptop import NobodyToAsk

NAMES = ("-rf", "two words", "new\nline", "back\\slash", "it's é", "bad\udcff", "*", "a: b", "...", "x" * 255)
GNU_ONLY = {"find": "-printf", "stat": "-c", "dd": "iflag=*", "tar": "--hard-dereference"}
BIG = 20_000_003


class Hosts:
    """Connects to the sandbox's aliases, and closes it all after the test."""

    def __init__(self, sandbox, exits):
        self._sandbox = sandbox
        self._exits = exits
        self._transports = Transports(NobodyToAsk())
        exits.push_async_callback(self._transports.close)

    def _config(self, alias, **settings):
        return ClusterConfig(host=alias, ssh_config=str(self._sandbox.ssh_config), **settings)

    async def cluster(self, alias, **settings):
        config = self._config(alias, login_shell=False, **settings) if alias else ClusterConfig()
        cluster = Cluster(alias or "local", config, self._transports, CommandLog())
        self._exits.push_async_callback(cluster.close)
        await cluster.connect()
        return cluster

    async def sftp(self, alias, **options):
        transport = self._transports.create(alias, self._config(alias))
        await transport.connect(may_ask=False)
        files = SftpFiles(alias, transport, **options)
        self._exits.push_async_callback(files.close)
        return files

    async def lacking(self, *tools, alias="alpha"):
        """A cluster on whose PATH these tools refuse a GNU option, as those of a Mac do."""
        folder = self._sandbox.folder("bin")
        for tool in tools:
            refuse = f'case $word in {GNU_ONLY[tool]}) echo "{tool}: illegal option" >&2; exit 1;; esac'
            text = f'#!/bin/sh\nfor word; do {refuse}; done\nexec {shutil.which(tool)} "$@"\n'
            self._sandbox.user.write(folder / tool, text, 0o755)
        return await self.cluster(alias, setup=f"PATH={folder}:$PATH")


@pytest.fixture
async def hosts(sandbox):
    tasks_before = asyncio.all_tasks()
    async with AsyncExitStack() as exits:
        yield Hosts(sandbox, exits)
    assert [task for task in asyncio.all_tasks() - tasks_before if "SFTP" in task.get_name()] == []


@pytest.fixture(scope="module")
def sftp_only(sandbox):
    server = sandbox.add_server("sftponly", "ForceCommand internal-sftp", "MaxSessions 1")
    sandbox.add_alias("sftponly", server)
    return "sftponly"


@pytest.fixture(params=["local", "shell", "sftp"])
async def files(request, hosts):
    if request.param == "sftp":
        return await hosts.sftp("alpha")
    return (await hosts.cluster("alpha" if request.param == "shell" else None)).files


@pytest.fixture
def folder(sandbox):
    return sandbox.folder("run")


@pytest.fixture(scope="module")
def big(sandbox):
    path = sandbox.folder("big") / "big"
    path.write_bytes(os.urandom(BIG))
    return path


@contextmanager
def as_user(user):
    """For this machine's files, since nothing is unreadable to root."""
    os.seteuid(user.uid)
    try:
        yield
    finally:
        os.seteuid(0)


async def copied(files, path, offset=0, length=1 << 40, after_first=None):
    chunks = []

    async def sink(data):
        chunks.append(data)
        if after_first and len(chunks) == 1:
            await after_first()

    await files.copy(str(path), offset, length, sink)
    return b"".join(chunks)


async def failure(action):
    with pytest.raises(Exception) as caught:
        await action
    return caught.type


def by_name(entries):
    return {entry.name: entry for entry in entries}


def sftp_servers(user):
    found = subprocess.run(["pgrep", "-u", user.name, "-x", "sftp-server"], capture_output=True)
    return {int(pid) for pid in found.stdout.split()}


# All three


async def test_any_name_can_be_listed_and_read(files, folder):
    contents = {name: os.fsencode(name) for name in NAMES}
    inner = folder / "it's\n\udcfe"
    inner.mkdir()
    for name, data in contents.items():
        (inner / name).write_bytes(data)
    assert {entry.name: entry.size for entry in await files.list(str(inner))} == {
        name: len(data) for name, data in contents.items()
    }
    assert await files.read_many(str(inner), NAMES) == contents
    paths = [f"{inner}/{name}" for name in NAMES]
    found = await files.stat_many([*paths, f"{inner}/gone\n", f"{paths[0]}/below"])
    assert found == {path: await files.stat(path) for path in paths}
    for name, data in contents.items():
        assert (await files.stat(f"{inner}/{name}")).name == name
        assert (await files.read(f"{inner}/{name}", 0, 1000)).data == data
        assert await copied(files, inner / name) == data


async def test_entries_give_kind_size_time_mode_and_target(files, folder):
    (folder / "sub/empty").mkdir(parents=True)
    (folder / "sub/run.sh").write_text("12345")
    (folder / "sub/run.sh").chmod(0o755)
    os.utime(folder / "sub/run.sh", (1, 1e9))
    os.mkfifo(folder / "pipe")
    links = {"file": "sub/run.sh", "dir": "sub", "broken": "\udcff", "loop": "loop", "past": "sub/run.sh/x"}
    for name, target in links.items():
        (folder / name).symlink_to(target)

    listed = by_name(await files.list(str(folder)))
    assert {name: (entry.kind, entry.link_target) for name, entry in listed.items()} == {
        "sub": (FileKind.FOLDER, None),
        "pipe": (FileKind.OTHER, None),
        "file": (FileKind.FILE, "sub/run.sh"),
        "dir": (FileKind.FOLDER, "sub"),
        **{name: (FileKind.BROKEN_LINK, links[name]) for name in ("broken", "loop", "past")},
    }
    walked = by_name((tree := await files.walk(f"{folder}/")).entries)
    assert (set(walked), tree.problems) == ({*listed, "sub/empty", "sub/run.sh"}, [])
    assert list(walked).index("sub") < list(walked).index("sub/empty")
    for entry in (walked["sub/run.sh"], await files.stat(f"{folder}/file")):
        attributes = (entry.kind, entry.size, entry.modified, entry.mode, entry.link_target)
        assert attributes == (FileKind.FILE, 5, 1e9, 0o755, None)
    assert set(by_name(await files.list(f"{folder}/dir"))) == {"empty", "run.sh"}
    assert set(by_name((await files.walk(f"{folder}/dir")).entries)) == {"empty", "run.sh"}
    assert await files.list(f"{folder}/sub/empty") == []
    assert (await files.read(f"{folder}/file", 0, 9)).data == b"12345"
    assert (await files.stat("/")).kind is FileKind.FOLDER
    found = await files.stat_many([f"{folder}/{name}" for name in listed])
    assert found[f"{folder}/file"] == await files.stat(f"{folder}/file")
    assert {entry.kind for entry in found.values()} >= {FileKind.FILE, FileKind.FOLDER}
    assert not any(entry.kind is FileKind.BROKEN_LINK or entry.link_target for entry in found.values())
    assert await files.read_many(str(folder), [*listed, "gone", "sub/run.sh"]) == {"sub/run.sh": b"12345"}


async def test_what_is_absent_or_no_file_is_refused_at_once(files, folder):
    (folder / "file").touch()
    (folder / "broken").symlink_to("gone")
    (folder / "loop").symlink_to("loop")
    os.mkfifo(folder / "pipe")
    for name in ("gone", "broken", "loop", "file/below", "file\0"):
        path = f"{folder}/{name}"
        actions = (files.stat(path), files.list(path), files.walk(path), files.read(path, 0, 1))
        assert [await failure(action) for action in (*actions, copied(files, path))] == [NotFound] * 5, name
    for name in ("file", "pipe"):
        assert await failure(files.list(f"{folder}/{name}")) is NotFound
    for path in (f"{folder}/pipe", str(folder), "/dev/zero"):
        assert await failure(files.read(path, 0, 1)) is ActionFailed
        assert await failure(copied(files, path, 0, 1)) is ActionFailed
    assert await failure(files.stat(f"{folder}/{'x' * 256}")) is ActionFailed
    assert await files.read_many(f"{folder}/gone", ["a", "b"]) == await files.read_many(str(folder), []) == {}


async def test_what_may_not_be_read_costs_only_itself(files, folder, sandbox):
    (folder / "open").write_text("data")
    (folder / "secret").touch(0o600)
    for name, mode in {"private": 0o700, "unsearchable": 0o744}.items():
        (folder / name).mkdir(mode)
        (folder / name / "inside").touch()
    (folder / "link").symlink_to("private/inside")
    with as_user(sandbox.user):
        refused = [
            files.read(f"{folder}/secret", 0, 1),
            copied(files, folder / "secret", 0, 0),
            files.stat(f"{folder}/private/inside"),
            files.stat(f"{folder}/link"),
            files.list(f"{folder}/private"),
            files.walk(f"{folder}/private"),
            files.list(f"{folder}/unsearchable"),
        ]
        assert [await failure(action) for action in refused] == [PermissionDenied] * len(refused)
        assert by_name(await files.list(str(folder)))["link"].kind is FileKind.OTHER
        assert await files.read_many(str(folder), ["secret", "open"]) == {"open": b"data"}
        tree = await files.walk(str(folder))
    assert set(by_name(tree.entries)) == {"open", "secret", "private", "unsearchable", "link"}
    for name in ("private", "unsearchable"):
        assert any(f"{folder}/{name}" in line and "Permission denied" in line for line in tree.problems)


async def test_ranges(files, folder):
    (folder / "digits").write_text("0123456789")
    (folder / "empty").touch()
    for name, offset, length, start, data in [
        ("digits", 0, 10, 0, b"0123456789"),
        ("digits", 3, 4, 3, b"3456"),
        ("digits", 8, 1 << 40, 8, b"89"),
        ("digits", 4, 0, 4, b""),
        ("digits", 10, 5, 10, b""),
        ("digits", 1 << 60, 5, 1 << 60, b""),
        ("digits", -3, 2, 7, b"78"),
        ("digits", -99, 2, 0, b"01"),
        ("empty", 0, 5, 0, b""),
        ("empty", -5, 5, 0, b""),
    ]:
        piece = await files.read(f"{folder}/{name}", offset, length)
        assert (piece.offset, piece.data, piece.file_size) == (start, data, (folder / name).stat().st_size)
        assert await copied(files, folder / name, offset, length) == data
    assert await files.read_many(str(folder), ["empty"]) == {"empty": b""}


async def test_big_files_and_folders(files, folder, big):
    data = big.read_bytes()
    assert await copied(files, big) == data
    assert (await files.read(str(big), 12_345, 1 << 20)).data == data[12_345:][: 1 << 20]
    with (folder / "sparse").open("wb") as sparse:
        sparse.seek(5 << 30)
        sparse.write(b"end")
    piece = await files.read(f"{folder}/sparse", -3, 9)
    assert (piece.data, piece.offset) == (b"end", 5 << 30)

    contents = {str(number): data[: 30 * number] for number in range(500)}
    for name, content in contents.items():
        (folder / name).write_bytes(content)
    assert sorted(entry.name for entry in await files.list(str(folder))) == sorted([*contents, "sparse"])
    assert await files.read_many(str(folder), list(contents)) == contents


async def test_identity_outlasts_growth_but_not_replacement(files, folder):
    log = folder / "log"
    identities = set()
    for more in ("", "one\n", "two\n" * 5000, "three\n"):
        with log.open("a") as file:
            file.write(more)
        identities.add((await files.read(str(log), -4, 4)).identity)
    assert len(identities) == 1
    (folder / "new").write_text("other\n" * 5000)
    (folder / "new").replace(log)
    assert (await files.read(str(log), 20_000, 4)).identity not in identities


async def test_a_stalled_copy_delays_no_read_and_can_be_cancelled(files, big):
    stalled = asyncio.Event()

    async def stall():
        stalled.set()
        await asyncio.Future()

    copying = asyncio.create_task(copied(files, big, after_first=stall))
    await stalled.wait()
    assert len((await files.read(str(big), 0, 5)).data) == 5
    copying.cancel()
    await asyncio.wait([copying])
    assert len(await copied(files, big, -100_000)) == 100_000


# The choice


async def test_this_machine_needs_no_tools(hosts):
    assert isinstance((await hosts.cluster(None)).files, LocalFiles)


async def test_a_gnu_host_is_read_through_the_shell_at_no_extra_cost(hosts, big, monkeypatch):
    cluster = await hosts.cluster("nosftp")
    commands, run = [], cluster.host.run
    monkeypatch.setattr(cluster.host, "run", lambda *given: commands.append(given) or run(*given))
    assert await failure(cluster.files.stat(f"{big}.gone")) is NotFound
    assert (await cluster.files.stat(str(big))).size == BIG
    assert (type(cluster.files.chosen), len(commands)) == (ShellFiles, 2)


@pytest.mark.parametrize("tools", [*GNU_ONLY, "find stat dd tar"])
async def test_a_host_that_lacks_any_gnu_tool_is_read_through_sftp(hosts, folder, sandbox, tools):
    (folder / "log").write_text("text")
    cluster = await hosts.lacking(*tools.split())
    data, entries = await asyncio.gather(
        copied(cluster.files, folder / "log"), cluster.files.list(str(folder))
    )
    assert (data, list(by_name(entries)), type(cluster.files.chosen)) == (b"text", ["log"], SftpFiles)
    await cluster.close()
    await eventually(lambda: not sftp_servers(sandbox.user))


async def test_a_server_with_no_session_left_for_sftp_says_so(hosts, set_timings):
    set_timings(sftp_retries=(0.01,))
    with pytest.raises(Unreachable, match="MaxSessions"):
        await (await hosts.lacking("find", alias="single")).files.stat("/")


# SFTP


async def test_one_session_of_nothing_but_sftp_is_enough(hosts, sftp_only, sandbox, big):
    files = await hosts.sftp(sftp_only)
    assert await files.start_folder() == str(sandbox.user.home)

    async def read_meanwhile():
        assert (await files.read(str(big), -5, 5)).data == big.read_bytes()[-5:]

    assert await copied(files, big, after_first=read_meanwhile) == big.read_bytes()


@pytest.mark.parametrize(
    ("alias", "message"),
    [("nosftp", "does not offer SFTP"), ("noisy", "prints text that breaks SFTP\nScratch . 93% full")],
)
async def test_sftp_that_does_not_start_says_why(hosts, alias, message):
    with pytest.raises(ActionFailed, match=message):
        await (await hosts.sftp(alias)).stat("/")


async def test_a_silent_sftp_server_times_out_and_is_replaced(hosts, sandbox):
    await eventually(lambda: not sftp_servers(sandbox.user))
    files = await hosts.sftp("alpha", timeout=1)
    await files.stat("/")
    (server,) = sftp_servers(sandbox.user)
    os.kill(server, signal.SIGSTOP)
    try:
        assert await failure(files.stat("/")) is TimedOut
    finally:
        with suppress(ProcessLookupError):
            os.kill(server, signal.SIGCONT)
    assert (await files.stat("/")).kind is FileKind.FOLDER


@pytest.mark.parametrize("lacking", [(), ("find",)], ids=["shell", "sftp"])
async def test_a_dropped_connection_is_reported_and_a_reconnect_restores_it(hosts, sandbox, folder, lacking):
    (folder / "log").write_text("text")
    # More than any buffer on the way holds.
    os.truncate(folder / "log", 1 << 30)
    with sandbox.link("alpha") as link:
        sandbox.add_alias("files-link", link)
        cluster = await hosts.lacking(*lacking, alias="files-link")
        before = await cluster.files.read(f"{folder}/log", 0, 4)

        async def drop():
            link.drop()

        assert await failure(copied(cluster.files, folder / "log", after_first=drop)) is ConnectionLost
        await cluster.host.wait_lost()
        assert await failure(cluster.files.stat("/")) is ConnectionLost
        await cluster.connect()
        assert await cluster.files.read(f"{folder}/log", 0, 4) == before
        assert await copied(cluster.files, folder / "log", 0, 4) == b"text"
