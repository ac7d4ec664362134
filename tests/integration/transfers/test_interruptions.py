"""Transfers that are cancelled, cut off, short of space, or whose source changes."""

import asyncio
import filecmp
import os

import pytest

from slurmtui.errors import ConnectionLost, Unreachable
from slurmtui.model.question import attended
from slurmtui.remote import reconnect
from slurmtui.remote.command import Command, script
from slurmtui.remote.files.writing import NoSpace
from slurmtui.remote.shell import Feed, discard
from slurmtui.remote.shell_pool import Lane
from slurmtui.services.browse.edit import replace_file
from tests.support.disk import small_disk
from tests.support.driver import eventually
from tests.support.late_quota import late_quota
from tests.support.transfers import BIG, MAIN_WAYS, both_directions, in_mid_copy, open_route, settings_for
from tests.support.twins import files_under


def on(*routes):
    return pytest.mark.parametrize("route", routes, indirect=True)


@pytest.fixture(autouse=True)
def short_turns(set_timings):
    """Or a file would be read whole before a test could interfere."""
    set_timings(transfer_chunk=0.001)


async def interrupt(route):
    running = asyncio.create_task(in_mid_copy(route.transfer(), lambda: running.cancel(), 3 << 20).run())
    await asyncio.wait([running])
    assert (running.cancelled(), (route.arrived / "big").exists()) == (True, False)
    (partial,) = route.partials()
    return partial


@on(*both_directions(*MAIN_WAYS, "one session", "openssh"))
async def test_a_cancelled_copy_resumes(route):
    route.write("big", os.urandom(BIG))
    await interrupt(route)
    report = await route.copy()
    assert (report.resumed_bytes > 1 << 20, report.done_bytes, report.total_bytes) == (True, BIG, BIG)
    assert files_under(route.arrived) == files_under(route.source)


@pytest.mark.long
@on(*both_directions("shell", "sftp"))
@pytest.mark.parametrize("modified", [1e9, 2e9], ids=["same time", "new time"])
async def test_a_source_that_changed_since_starts_over(route, modified):
    route.write("big", os.urandom(BIG))
    await interrupt(route)
    route.write("big", os.urandom(BIG), modified)
    assert (await route.copy()).resumed_bytes == 0
    assert files_under(route.arrived) == files_under(route.source)


@on("get: shell", "put: shell")
async def test_a_partial_file_that_was_damaged_is_not_trusted(route):
    route.write("big", os.urandom(BIG))
    with (await interrupt(route)).open("r+b") as partial:
        partial.seek(1 << 20)
        partial.write(bytes(100))
    await route.copy()
    assert files_under(route.arrived) == files_under(route.source)


@on(*both_directions(*MAIN_WAYS))
async def test_partial_files_do_not_pile_up(route, sandbox):
    route.write("big", os.urandom(BIG))
    await interrupt(route)
    (route.source / "big").unlink()
    paused, abandoned = (route.target / f".slurmtui-1-{key}-0.part" for key in "ab")
    paused.touch()
    abandoned.touch()
    os.utime(abandoned, (1e9, 1e9))
    await route.copy()
    assert route.partials() == [paused]


@on(*both_directions("shell", "sftp"))
@pytest.mark.parametrize("change", ["shrank", "rewritten", "replaced by a longer one"])
async def test_a_source_that_changes_in_mid_copy_does_not_arrive(route, change):
    route.write("big", os.urandom(BIG))
    size = {"shrank": 3 << 20, "rewritten": BIG}.get(change, BIG + 5)
    report = await in_mid_copy(route.transfer(), lambda: route.write("big", os.urandom(size), 2e9)).run()
    assert ["while it was copied" in problem for problem in report.problems] == [True]
    assert (files_under(route.arrived), report.done_bytes, report.total_bytes) == ({}, 0, 0)


@on("get: shell", "get: sftp")
async def test_a_growing_file_arrives_as_it_began_and_is_reported(route):
    content = os.urandom(BIG)
    path = route.write("big", content)

    def append():
        with path.open("ab") as file:
            file.write(b"more")

    report = await in_mid_copy(route.transfer(), append).run()
    assert ("grew" in report.notes[0], files_under(route.arrived)) == (True, {"big": content})
    assert (await route.copy()).complete
    assert files_under(route.arrived) == {"big": content + b"more"}


@pytest.mark.long
@pytest.mark.parametrize("name", both_directions("shell", "openssh", "files host"))
async def test_a_dropped_connection_raises_and_a_new_transfer_resumes(sandbox, laptop, name):
    with sandbox.link("alpha") as link:
        sandbox.add_alias("transfer-link", link)
        setting = "files_host" if "files host" in name else "host"
        async with open_route(name, sandbox, laptop, **{setting: "transfer-link"}) as route:
            route.write("big", os.urandom(BIG))

            def cut():
                # A files host that drops between two commands would be logged in to again, unnoticed.
                link.refuse()
                link.drop()

            with pytest.raises(ConnectionLost):
                await in_mid_copy(route.transfer(), cut, 3 << 20).run()
            assert not (route.arrived / "big").exists()
            await (route.cluster if setting == "host" else route.cluster.files).host.wait_lost()
            link.refuse(False)
            await route.cluster.connect()
            assert (await route.copy()).resumed_bytes > 0
            assert files_under(route.arrived) == files_under(route.source)


@pytest.mark.parametrize("name", ["get: files host", "get: sftp"])
async def test_a_files_host_that_is_down_is_a_lost_connection_once_it_has_answered(sandbox, laptop, name):
    with sandbox.link(settings_for(name.removeprefix("get: "), sandbox)["files_host"]) as link:
        sandbox.add_alias("transfer-link", link)
        async with open_route(name, sandbox, laptop, files_host="transfer-link") as route:
            link.refuse()
            with pytest.raises(Unreachable) as never_reached:
                await route.copy()
            link.refuse(False)
            with attended():
                await route.cluster.connect()
            assert (await route.copy()).complete
            link.refuse()
            link.drop()
            await route.cluster.files.host.wait_lost()
            with pytest.raises(Unreachable) as gone:
                await route.copy()
    assert (never_reached.type, gone.type, str(gone.value)) == (
        Unreachable,
        ConnectionLost,
        str(never_reached.value),
    )


@pytest.mark.parametrize("is_under_way", [False, True], ids=["failed", "about to fail"])
async def test_connecting_forgets_an_earlier_login_to_the_files_host(
    sandbox, laptop, monkeypatch, is_under_way
):
    with sandbox.link("alpha") as link:
        sandbox.add_alias("transfer-link", link)
        async with open_route("get: files host", sandbox, laptop, files_host="transfer-link") as route:
            files, was_refused, may_end = route.cluster.files, asyncio.Event(), asyncio.Event()
            connect = files.host.connect

            async def slow_to_fail():
                try:
                    await connect()
                except Unreachable:
                    was_refused.set()
                    await may_end.wait()
                    raise

            monkeypatch.setattr(files.host, "connect", slow_to_fail)
            monkeypatch.setattr(reconnect, "backoff", lambda *_: 3600)
            link.refuse()
            earlier = asyncio.create_task(files.stat("/"))
            await was_refused.wait()
            link.refuse(False)
            if not is_under_way:
                may_end.set()
                await asyncio.wait([earlier])
                with pytest.raises(Unreachable):
                    await files.stat("/")
                assert link.dials == 0
            await route.cluster.connect()
            may_end.set()
            assert await files.stat("/")
            with pytest.raises(Unreachable):
                await earlier


async def test_a_use_that_waits_for_an_earlier_login_starts_none_after_the_close(offline_laptop, monkeypatch):
    offline_laptop.configure(a={"scheduler": "process", "files_host": "transfer"})
    logins = []

    async def never_answers():
        logins.append(asyncio.current_task())
        await asyncio.Event().wait()

    async with offline_laptop.workspace() as workspace:
        cluster = workspace.cluster("a")
        monkeypatch.setattr(cluster.files.host, "connect", never_answers)
        uses = [asyncio.create_task(cluster.files.stat("/"))]
        await eventually(lambda: logins)
        await cluster.connect()
        uses.append(asyncio.create_task(cluster.files.stat("/")))
        await asyncio.sleep(0)
    await eventually(lambda: len(logins) > 1 or all(use.done() for use in uses))
    assert len(logins) == 1


@pytest.mark.long
@on("get: shell", "put: shell", "put: sftp", "put: here")
@pytest.mark.parametrize("sizes", [[BIG], [300_000] * 10], ids=["one large", "many small"])
async def test_a_full_disk_says_so_and_the_transfer_resumes(route, sizes):
    for number, size in enumerate(sizes):
        route.write(str(number), os.urandom(size))
    with small_disk(route.target):
        with pytest.raises(NoSpace, match=r"no space left in .*run on"):
            await route.copy()
        whole = {name: data for name, data in files_under(route.arrived).items() if name.isdigit()}
        assert whole.items() <= files_under(route.source).items()
        growing = await asyncio.create_subprocess_exec("mount", "-o", "remount,size=20m", route.target)
        assert await growing.wait() == 0
        report = await route.copy()
        assert report.resumed_bytes or report.unchanged
        assert files_under(route.arrived) == files_under(route.source)


@pytest.mark.long
@on(*both_directions("shell", "sftp"), "put: here")
async def test_a_quota_that_shows_only_at_a_close_gives_no_damaged_file(route, tmp_path, monkeypatch):
    # One turn, so that the damage is far from the end, where a resume over SFTP looks.
    monkeypatch.setattr("slurmtui.services.transfers.upload._FIRST_TURN", BIG)
    for size in (300_000, BIG):
        source = route.write(str(size), os.urandom(size))
        with late_quota(route.target, tmp_path / f"disk {size}") as free:
            with pytest.raises(NoSpace, match="quota"):
                await route.copy(source)
            assert not (route.target / source.name).exists()
            free()
            assert (await route.copy(source)).complete
            assert filecmp.cmp(route.target / source.name, source, shallow=False)


@on("put: sftp")
async def test_an_edit_that_a_quota_refuses_at_the_close_leaves_the_file_as_it_was(route, tmp_path):
    with late_quota(route.target, tmp_path / "disk"):
        (file := route.target / "notes").write_bytes(b"before")
        with pytest.raises(NoSpace):
            await replace_file(route.cluster, str(file), b"x" * 300_000, expected=b"before")
        assert (file.read_bytes(), route.partials()) == (b"before", [])


@pytest.mark.long
@on("put: one session")
async def test_with_one_session_an_upload_and_polls_take_turns(route):
    route.write("big", bytes(4 * BIG))
    upload = route.transfer()
    running = asyncio.create_task(upload.run())
    await eventually(lambda: upload.report.copied_bytes)
    await route.cluster.scheduler.list_jobs()
    assert upload.report.copied_bytes < upload.report.total_bytes
    assert (await running).complete


@on("put: shell")
async def test_a_shell_that_reads_a_feed_itself_ends_before_running_any(route, monkeypatch):
    monkeypatch.setattr("slurmtui.remote.shell.to_fed_shell", lambda *_: b"true")
    sign = route.target / "ran"
    with pytest.raises(ConnectionLost):
        await route.cluster.host.stream(
            Command(("cat",)), discard, Lane.TRANSFER, Feed.of(f'touch "{sign}"; exit\n'.encode())
        )
    assert not sign.exists()


@on("put: shell", "put: no sftp")
async def test_data_that_a_command_does_not_take_is_never_run(route, sandbox):
    host, sign = route.cluster.host, route.target / "ran"
    data = f'\ntouch "{sign}"\n'.encode() * 20_000
    assert (
        await host.stream(Command(script("quit", "exit 7")), discard, Lane.TRANSFER, Feed.of(data))
    ).status == 7
    assert (await host.run(Command(("echo", "next")))).output == "next\n"

    broken = sandbox.folder("bin")
    sandbox.user.write(broken / "head", "#!/bin/sh\nexit 1\n", 0o755)
    async with host._pool.borrow(Lane.TRANSFER) as shell:
        shell.channel.write(f"PATH={broken}:$PATH\n".encode())
    with pytest.raises(ConnectionLost):
        await host.stream(Command(("cat",)), discard, Lane.TRANSFER, Feed.of(data))
    assert not sign.exists()
