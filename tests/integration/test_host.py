"""Commands on kept shells, over real sshd and on this machine."""

import asyncio
from pathlib import Path

import pytest

from slurmtui.errors import TimedOut
from slurmtui.remote.command import NO_SUCH_PROGRAM, Command, script
from slurmtui.remote.shell_pool import Lane
from tests.support.driver import eventually
from tests.support.site import is_running, unique_sleep


@pytest.fixture(params=["alpha", "noisy", "single", "local"])
async def host(request, laptop):
    async with laptop.configure("alpha", "noisy", "single").workspace() as workspace:
        cluster = workspace.cluster(request.param)
        await cluster.connect()
        yield cluster.host


async def test_bytes_status_and_both_outputs_come_back_exactly(host):
    data = bytes(range(256)) * 300
    args = ("it's!", "a\nb", "$HOME", "12_[1-3]")
    result = await host.run(Command(script("echo", 'cat; printf "%s|" "$@" >&2; exit 7', *args), input=data))
    assert (result.status, result.stdout, result.stderr) == (7, data, b"it's!|a\nb|$HOME|12_[1-3]|")
    assert (await host.run(Command(("no-such-program",)))).status == NO_SUCH_PROGRAM


async def test_a_command_cannot_swallow_or_change_the_next(host):
    assert (await host.run(Command(("cat",), cwd="/", env={"LEFT": "over"}))).stdout == b""
    assert (await host.run(Command(script("look", 'echo "$PWD ${LEFT-clean}"')))).output.endswith("clean\n")


async def test_a_prefetched_reply_is_used_once_and_only_by_the_next_command(host):
    counter = (await host.run(Command(("mktemp",)))).output.strip()
    count = Command(script("count", 'echo >>"$1"; wc -l <"$1"', counter))
    host.prefetch(count)
    assert (await host.run(Command(("echo", "first")))).output == "first\n"
    await eventually(lambda: Path(counter).stat().st_size)
    assert [int((await host.run(count)).stdout) for _ in range(2)] == [1, 2]
    host.prefetch(count)
    for word in ("one", "two"):
        assert (await host.run(Command(("echo", word)))).output == f"{word}\n"
    assert int((await host.run(count)).stdout) == 4
    Path(counter).unlink()


async def test_many_at_once_each_get_their_own_reply(host):
    lanes = list(Lane) * 5
    replies = await asyncio.gather(
        *(host.run(Command(("echo", str(n))), lane) for n, lane in enumerate(lanes))
    )
    assert [int(reply.stdout) for reply in replies] == list(range(len(lanes)))


async def test_a_command_that_hangs_times_out_and_is_ended(host):
    hanging = Command(tuple(unique_sleep().split()), timeout=0.5)
    with pytest.raises(TimedOut):
        await host.run(hanging)
    assert (await host.run(Command(("echo", "still here")))).output == "still here\n"
    await eventually(lambda: not is_running(str(hanging)))


async def test_closing_ends_what_runs(host):
    hanging = Command(tuple(unique_sleep().split()))
    running = asyncio.create_task(host.run(hanging))
    await eventually(lambda: is_running(str(hanging)))
    await host.close()
    await asyncio.gather(running, return_exceptions=True)
    await eventually(lambda: not is_running(str(hanging)))
