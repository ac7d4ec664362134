"""Uploads over several channels at once, to a host that is far enough away for that."""

import asyncio
import os
from contextlib import asynccontextmanager

import pytest

from slurmtui.errors import ActionFailed, ConnectionLost
from slurmtui.remote.command import Command
from slurmtui.remote.files.shell_writer import ShellWriter
from slurmtui.remote.files.writing import CUT_SHORT
from slurmtui.remote.shell import Feed, discard
from slurmtui.remote.shell_pool import MOST_STREAMS, Lane
from slurmtui.services.transfers import upload
from tests.support.driver import eventually
from tests.support.transfers import BIG, MAIN_WAYS, in_mid_copy, open_route
from tests.support.twins import files_under

SIZE = 30 << 20
OTHER_WAYS = ("openssh", "no sftp", "tcsh", "files host", "sftp")


def on(*routes):
    return pytest.mark.parametrize("route", routes, indirect=True)


@pytest.fixture(autouse=True)
def far_away(monkeypatch, set_timings):
    """Any host counts as distant and any link as fast, and a file has many pieces."""
    monkeypatch.setattr(upload, "_DISTANT", 0)
    monkeypatch.setattr(upload, "_LARGEST_PIECE", 1 << 20)
    set_timings(transfer_chunk=600)


@pytest.fixture
def at_once(monkeypatch):
    """The number of commands that were being fed, at the start of each."""
    counts, running, run = [], [], ShellWriter._run

    async def counting(writer, argv, feed=None):
        if not feed:
            return await run(writer, argv)
        running.append(feed)
        counts.append(len(running))
        try:
            return await run(writer, argv, feed)
        finally:
            running.pop()

    monkeypatch.setattr(ShellWriter, "_run", counting)
    return counts


@asynccontextmanager
async def limited_to(sessions, sandbox, laptop, **settings):
    if (name := f"streams-{sessions}") not in sandbox.servers:
        sandbox.add_server(name, f"MaxSessions {sessions}")
    sandbox.add_alias(name, sandbox.servers[name])
    async with open_route("put: shell", sandbox, laptop, host=name, **settings) as route:
        yield route


@on("put: shell", *(pytest.param(f"put: {way}", marks=pytest.mark.long) for way in OTHER_WAYS))
async def test_large_and_small_files_arrive_over_several_streams(route, at_once, request):
    for number, size in enumerate([SIZE, BIG, BIG, *[300_000] * 40]):
        route.write(f"{number % 3}/{number}", os.urandom(size))
    report = await route.copy()
    assert (report.complete, report.copied, report.copied_bytes) == (True, 43, report.total_bytes)
    assert (files_under(route.arrived), route.partials()) == (files_under(route.source), [])
    assert not at_once if "put: sftp" in request.node.name else max(at_once) >= MOST_STREAMS


@on("put: shell")
async def test_a_near_host_gets_one_stream(route, at_once, monkeypatch):
    monkeypatch.setattr(upload, "_DISTANT", 600)
    route.write("big", bytes(SIZE))
    assert ((await route.copy()).complete, max(at_once)) == (True, 1)


@pytest.mark.parametrize(("sessions", "transport"), [(1, "asyncssh"), (2, "openssh"), (4, "asyncssh")])
async def test_under_a_low_limit_it_leaves_a_session_to_polls_or_takes_turns(
    sandbox, laptop, at_once, sessions, transport
):
    async with limited_to(sessions, sandbox, laptop, transport=transport) as route:
        route.write("big", os.urandom(SIZE))
        running = asyncio.create_task((transfer := route.transfer()).run())
        await eventually(lambda: transfer.report.copied_bytes)
        await route.cluster.host.run(Command(("true",)), Lane.POLL)
        assert not running.done()
        assert (await running).complete
        assert files_under(route.arrived) == files_under(route.source)
        at_once.clear()
        route.write("big", os.urandom(SIZE), 2e9)
        assert ((await route.copy()).copied, max(at_once)) == (1, max(1, sessions - 1))


@on("put: one session")
async def test_a_poll_goes_ahead_of_the_writes_that_wait_for_a_shell(route):
    host, order = route.cluster.host, []

    async def run(lane):
        await host.run(Command(("true",)), lane)
        order.append(lane)

    async with host._pool.borrow(Lane.ACTION):
        lanes = [Lane.WRITE, Lane.WRITE, Lane.POLL, Lane.LOG]
        running = asyncio.gather(*map(run, lanes))
        await eventually(lambda: len(host._pool._waiting) == len(lanes))
    await running
    assert order == [Lane.POLL, Lane.LOG, Lane.WRITE, Lane.WRITE]


@on("put: shell")
async def test_the_further_shells_are_closed_afterwards(route):
    route.write("big", bytes(SIZE))
    pool, sizes = route.cluster.host._pool, []
    await in_mid_copy(route.transfer(), lambda: sizes.append(pool.size), SIZE).run()
    await eventually(lambda: pool.size <= 3)
    assert sizes[0] > 3


@on("put: shell", "put: openssh")
@pytest.mark.parametrize("is_cut_short", [False, True], ids=["slow", "cut short"])
async def test_a_write_never_passes_the_one_before_it(route, is_cut_short):
    writer, partial = await route.cluster.files.writer(), route.target / "partial"
    may_go_on, is_sent = asyncio.Event(), asyncio.Event()
    await writer.write(str(partial), 0, Feed.of(b"a"), 0o600)

    async def stalling():
        yield b"b" * BIG
        await may_go_on.wait()
        if is_cut_short:
            raise KeyError
        yield b"b"

    async def more_than_a_window():
        yield b"c" * BIG
        is_sent.set()
        yield b"d"

    first = asyncio.create_task(writer.write(str(partial), 1, Feed(BIG + 1, stalling()), 0o600))
    second = asyncio.create_task(
        writer.write(str(partial), BIG + 2, Feed(BIG + 1, more_than_a_window()), 0o600)
    )
    await is_sent.wait()
    assert b"c" not in partial.read_bytes()
    may_go_on.set()
    outcome = (await asyncio.gather(first, second, return_exceptions=True))[1]
    if is_cut_short:
        assert (type(outcome), outcome.detail, b"c" in partial.read_bytes()) == (
            ActionFailed,
            CUT_SHORT,
            False,
        )
    else:
        assert (outcome, partial.read_bytes()) == (None, b"a" + b"b" * (BIG + 1) + b"c" * BIG + b"d")


@pytest.mark.parametrize("transport", ["asyncssh", "openssh"])
async def test_a_cut_link_leaves_a_beginning_of_the_file_to_resume(sandbox, laptop, transport):
    with sandbox.link("alpha") as link:
        sandbox.add_alias("streams", link)
        async with open_route("put: shell", sandbox, laptop, host="streams", transport=transport) as route:
            content = route.write("big", os.urandom(SIZE)).read_bytes()
            with pytest.raises(ConnectionLost):
                await in_mid_copy(route.transfer(), link.drop, SIZE // 2).run()
            (partial,) = route.partials()
            assert content.startswith(kept := partial.read_bytes())
            await route.cluster.host.wait_lost()
            await route.cluster.connect()
            report = await route.copy()
            assert (report.resumed_bytes >= len(kept) > 0, report.done_bytes) == (True, SIZE)
            assert files_under(route.arrived) == {"big": content}


@on("put: shell")
async def test_nothing_more_is_queued_while_the_network_takes_no_more(route):
    host, taken = route.cluster.host, []
    writable = host._transport._connection.patched.writable

    async def pieces():
        for _ in range(3):
            taken.append(b"x")
            yield b"x"

    # Only the flag, so that commands still pass, as they do on a link that is merely slow.
    writable.clear()
    feeding = asyncio.create_task(host.stream(Command(("cat",)), discard, Lane.WRITE, Feed(3, pieces())))
    await eventually(lambda: taken)
    for _ in range(5):
        await host.run(Command(("true",)), Lane.POLL)
    assert len(taken) == 1
    writable.set()
    assert ((await feeding).status, len(taken)) == (0, 3)


@on("put: shell")
async def test_a_file_that_fails_beside_others_takes_only_its_own_bytes_from_the_progress(route):
    for name in "abc":
        route.write(name, os.urandom(SIZE // 2))
    transfer = route.transfer()

    def change_one():
        route.write(min(transfer._moved, key=transfer._moved.get).removeprefix("run/"), b"changed")

    report = await in_mid_copy(transfer, change_one, 3 * SIZE // 4).run()
    assert (len(report.problems), report.copied, report.done_bytes, report.total_bytes) == (1, 2, SIZE, SIZE)


@on("put: shell", "put: no sftp")
async def test_a_batch_that_goes_ahead_of_the_folders_makes_them_as_private(route, monkeypatch):
    for number in range(8):
        route.write(f"it's closed/$(open)/{number}", bytes(1 << 20))
    (route.source / "it's closed").chmod(0o700)
    route.source.parent.chmod(0o750)
    route.target, route.arrived = route.target / "new", route.target / "new/run"
    folders = [route.target, route.arrived / "it's closed", route.arrived / "it's closed/$(open)"]
    make_folders = ShellWriter.make_folders

    async def late(*arguments):
        await eventually((folders[-1] / "0").exists)
        return await make_folders(*arguments)

    monkeypatch.setattr(ShellWriter, "make_folders", late)
    report = await route.copy()
    assert (report.complete, report.copied, report.done_bytes) == (True, 8, report.total_bytes)
    assert [folder.stat().st_mode & 0o777 for folder in folders] == [0o750, 0o700, 0o755]


@on("put: shell")
async def test_batches_for_a_folder_that_cannot_be_made_give_one_problem(route):
    for number in range(8):
        route.write(str(number), bytes(1 << 20))
    os.chown(route.target, 0, 0)
    report = await route.copy()
    assert (report.problems, report.total_bytes) == ([f"{route.target}: Permission denied"], 0)


@on(*(f"put: {way}" for way in MAIN_WAYS))
async def test_a_small_file_that_appears_before_its_batch_is_kept(route):
    for name in ("taken", "free"):
        route.write(name, b"ours")
    report = await in_mid_copy(
        route.transfer(), lambda: (route.arrived / "taken").write_text("mine"), 0
    ).run()
    assert (len(report.kept), report.copied, report.done_bytes, report.total_bytes) == (1, 1, 4, 4)
    assert (files_under(route.arrived), route.partials()) == ({"taken": b"mine", "free": b"ours"}, [])
