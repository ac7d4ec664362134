"""The async API against real Slurm."""

import asyncio
import dataclasses
import gc
import re
import shutil
import subprocess
import sys
from datetime import datetime
from pathlib import Path

import pytest

from slurmtui import (
    ActionFailed,
    AsyncClient,
    NotFound,
    RemoteScript,
    ScriptText,
    State,
    Unreachable,
    UsageError,
    WaitTimedOut,
)
from slurmtui.services.runs.pull import claim_pending_pulls
from tests.sandbox import Sandbox
from tests.sandbox.waiting import wait_until
from tests.support.notifications import KEEP, delivered, notify
from tests.support.runs import results, watch

HELD = ["--hold"]


def script(body):
    return ScriptText(f"#!/bin/sh\n{body}\n")


def gated(before="", after=""):
    return script(f"{before}\nuntil [ -e go ]; do sleep 0.05; done\n{after}")


def in_code(sandbox, host="alpha", **keys):
    return AsyncClient(clusters={"alpha": {"host": host, "ssh_config": sandbox.ssh_config, **keys}})


async def until(condition):
    await asyncio.to_thread(wait_until, condition)


async def test_every_kind_of_submit_and_what_its_handle_gives(sandbox, laptop, monkeypatch):
    folder = sandbox.folder("api kinds")
    (folder / "there.sh").write_text("#!/bin/sh\necho there\n")
    monkeypatch.chdir(laptop.folder)
    (laptop.folder / "code").mkdir()
    laptop.file("code/data.txt", "uploaded\n")
    failing = script(r"printf 'a\n\377\n'; echo 1 > r.txt; echo 'ValueError: no' >&2; exit 3")
    described = {"command": "cat data.txt; echo $LR", "code": {"path": "code"}}
    async with AsyncClient(config=laptop.config) as client:
        assert client.clusters == ("alpha", "beta")
        with pytest.raises(UsageError, match="cluster='alpha' or cluster='beta'"):
            await client.submit(failing)
        where = {"cluster": "alpha", "workdir": str(folder)}
        jobs = await asyncio.gather(
            client.submit(laptop.file("local.sh", '#!/bin/sh\necho "$1"\n'), arguments=["a b"], **where),
            client.submit(RemoteScript(str(folder / "there.sh")), cluster="alpha"),
            client.submit(str(laptop.file("job.toml", 'command = "echo file"')), **where),
            client.submit(described | {"environment": {"variables": {"LR": 1e-5}}}, **where),
            client.submit(failing, native_options=["--error=%j.err"], **where),
        )
        ended = await asyncio.gather(*(job.wait(timeout=60) for job in jobs))
        assert [info.state for info in ended] == [*[State.COMPLETED] * 4, State.FAILED]
        logs = ["a b\n", "there\n", "file\n", "uploaded\n1e-05\n", "a\n\ufffd\n"]
        assert [await job.logs() for job in jobs] == logs

        job = await client.attach(*jobs[-1].refs)
        assert (job.cluster, job.id, await job.status()) == ("alpha", ended[-1].id, "FAILED")
        assert await job.log_bytes(lines=1) == b"\xff\n"
        assert await job.logs(stderr=True) == "ValueError: no\n"
        info = await job.info()
        assert (info.exit_code, info.explanation, info.name) == (3, "ValueError: no", "job.sh")
        printed = await asyncio.to_thread(laptop.json, "info", *job.refs)
        assert (info.end, info.stdout) == (datetime.fromisoformat(printed["end"]), printed["stdout"])
        with pytest.raises(dataclasses.FrozenInstanceError):
            info.state = State.COMPLETED
        assert await job.cancel() is False

        got = await job.download("r.*")
        assert (got.paths, got.copied) == ((laptop.downloads / f"alpha-{job.id}" / "r.txt",), 1)
        got.paths[0].write_text("edited")
        with pytest.raises(ActionFailed, match="overwrite=True"):
            await job.download("r.txt")
        assert got.paths[0].read_text() == "edited"
        assert (await job.download("r.txt", overwrite=True)).paths[0].read_text() == "1\n"
        for absent in (job.download("absent"), client.attach("alpha:999999"), client.attach("999999")):
            with pytest.raises(NotFound):
                await absent
        for wrong in (
            job.pull(),
            job.wait(timeout=-1),
            job.logs(lines=-1),
            client.attach("alpha:1", "beta:1", "2"),
        ):
            with pytest.raises(UsageError):
                await wrong


async def test_a_time_out_and_a_close_leave_the_job_alone(sandbox):
    async with in_code(sandbox) as client:
        job = await client.submit(script("true"), native_options=HELD)
        with pytest.raises(WaitTimedOut, match=f"alpha:{job.id}"):
            await job.wait(timeout=0.1)
        with pytest.raises(NotFound, match="has not started"):
            await job.logs()
        under_way = asyncio.gather(job.wait(), anext(job.follow()), return_exceptions=True)
        assert await job.status() is State.PENDING
    assert [error.title for error in await under_way] == ["The client is closed"] * 2
    with pytest.raises(UsageError, match="closed"):
        await job.status()
    async with in_code(sandbox, read_only=True) as client:
        for change in ((await client.attach(job.id)).cancel(), client.submit(script("true"))):
            with pytest.raises(ActionFailed, match="read-only"):
                await change
    assert sandbox.state("alpha", job.id) == "PENDING"


@pytest.mark.long
async def test_wait_and_follow_ride_out_a_lost_connection_and_report_no_end_in_it(sandbox, caplog):
    link, folder = sandbox.link("alpha"), sandbox.folder("api link")
    sandbox.add_alias("api-link", link)
    async with in_code(sandbox, "api-link") as client:
        job = await client.submit(gated(r"printf 'caf\303'", r"printf '\251\n'; exit 4"), workdir=str(folder))
        chunks = job.follow()
        first = await anext(chunks)
        assert (first.id, first.data, first.text) == (job.id, b"caf\xc3", "caf")
        early = asyncio.create_task(job.wait())
        await job.status()
        link.refuse()
        link.drop()
        (folder / "go").touch()
        await asyncio.to_thread(sandbox.wait_for, "alpha", job.id, "FAILED")
        late = asyncio.create_task(job.wait())
        await until(lambda: caplog.text.count("trying again") >= 3)
        with pytest.raises(WaitTimedOut, match="not connected"):
            await job.wait(timeout=0.3)
        with pytest.raises(Unreachable):
            await job.status()
        assert not early.done() and not late.done()
        link.refuse(False)
        assert [(await each).exit_code for each in (early, late)] == [4, 4]
        assert [chunk.text async for chunk in chunks] == ["é\n"]


@pytest.mark.long
async def test_many_handles_cost_the_controller_no_more_than_one(sandbox):
    folder = sandbox.folder("api calls")
    calls = folder / "calls"
    for program in ("squeue", "scancel"):
        (folder / program).write_text(
            f'#!/bin/sh\n[ "$1" = --version ] || echo {program} >> "{calls}"\nexec /usr/bin/{program} "$@"\n'
        )
        (folder / program).chmod(0o755)
    ids = [sandbox.sbatch("alpha", "true", "--hold") for _ in range(20)]

    def count(program):
        return calls.read_text().split().count(program)

    async with in_code(sandbox, setup=f'PATH="{folder}:$PATH"') as client:
        jobs = await asyncio.gather(*map(client.attach, ids))
        assert set(await asyncio.gather(*(job.status() for job in jobs))) == {State.PENDING}
        assert count("squeue") == 2
        # One by one, so that no two are due at the same moment.
        waits = []
        for job in jobs:
            waits.append(asyncio.create_task(job.wait()))
            await job.status()
        clock, before = asyncio.get_running_loop().time, count("squeue")
        began = clock()
        await until(lambda: count("squeue") >= before + 3)
        assert clock() - began > 4
        before = count("squeue")
        assert await asyncio.gather(*(job.cancel() for job in jobs)) == [True] * 20
        assert {info.state for info in await asyncio.gather(*waits)} == {State.CANCELLED}
        assert count("scancel") == 1 and count("squeue") - before < 10


@pytest.mark.long
async def test_a_split_sweep_is_one_handle_and_accounting_may_fail(sandbox, caplog):
    sweep = {
        "command": "echo task {n}; echo {n} > {out}/n",
        "sweep": {"parameters": {"n": range(6)}},
        "results": {"pull": "{out}"},
    }
    with Sandbox(slurm_conf="MaxArraySize=4") as small:
        async with in_code(small) as client:
            job = await client.submit(sweep)
            assert len(job.refs) == 2 and "allows 4 tasks per array" in caplog.text
            followed = sorted([chunk.text async for chunk in job.follow()])
            assert followed == [f"task {n}\n" for n in range(6)]
            pulled = await job.pull(timeout=60)
            assert [(pulled.folder / f"{n}/n").read_text() for n in range(6)] == [f"{n}\n" for n in range(6)]
            again = await client.attach(*job.refs)
            info = await again.wait()
            assert (info.id, info.state) == (job.id, State.COMPLETED)
            assert [task.parameters for task in info.tasks] == [{"n": str(n)} for n in range(6)]
            assert re.findall(r"==> alpha:\d+_\d <==\ntask (\d)", await again.logs()) == list("012345")

            held = await client.submit(sweep, native_options=HELD)
            assert await held.cancel()
            assert (await held.wait(timeout=30)).state is State.CANCELLED

            live = await client.submit(script("true"), native_options=HELD)
            with small.accounting_down():
                asked = live.status(), client.attach("999999")
                state, unknown = await asyncio.gather(*asked, return_exceptions=True)
            assert state is State.PENDING and isinstance(unknown, Unreachable)


async def test_results_that_are_not_pulled_are_left_to_the_app(laptop):
    described = {"command": "echo 1 > {out}/x", "results": {"pull": "{out}"}}
    async with AsyncClient(config=laptop.config) as client:
        job = await client.submit(described, cluster="alpha", native_options=HELD)
        job_id = job.id
        async with laptop.workspace() as app:
            assert await claim_pending_pulls(app) == []
            del job
            gc.collect()
            (pull,) = await claim_pending_pulls(app)
            assert [part.job_id for part in pull.parts] == [job_id]


async def test_a_client_takes_only_its_own_pulls_and_sends_no_notification(laptop):
    notify(laptop, command=KEEP)
    described = {"results": {"pull": "{out}"}}
    async with AsyncClient(config=laptop.config) as earlier:
        left = (await earlier.submit(described | {"command": "echo left > {out}/x"}, cluster="alpha")).id
    gc.collect()
    async with AsyncClient(config=laptop.config) as client:
        own = await client.submit(described | {"command": "echo own > {out}/x"}, cluster="alpha")
        await (await client.attach(f"alpha:{left}")).wait(timeout=60)
        await own.pull(timeout=60)
        async with laptop.workspace() as app:
            assert [pull.parts[0].job_id for pull in await claim_pending_pulls(app)] == [left]
    assert results(laptop, "x") == ["own"] and delivered(laptop) == []


@pytest.mark.long
async def test_a_job_that_vanishes_has_no_known_end(tmp_path, set_timings):
    set_timings(unknown_outcome=0)
    async with AsyncClient(clusters={"here": {"scheduler": "process"}}) as client:
        job = await client.submit(gated("echo began"), workdir=str(tmp_path))
        try:
            await anext(job.follow())
            waiting = asyncio.create_task(job.wait())
            assert await job.status() is State.RUNNING
            (record,) = Path.home().rglob("job.json")
            shutil.rmtree(record.parent)
            info = await waiting
        finally:
            (tmp_path / "go").touch()
    assert (info.state, info.exit_code) == (State.UNKNOWN, None)


@pytest.mark.long
async def test_follow_reads_no_further_ahead_than_it_is_taken(sandbox):
    size = 40 << 20
    async with in_code(sandbox) as client:
        job = await client.submit(script(f"truncate -s {size} /dev/stdout"))
        await asyncio.to_thread(sandbox.wait_for, "alpha", job.id, "COMPLETED")
        chunks = job.follow()
        data = (await anext(chunks)).data
        # As long as it takes to read all of it, had nothing held that back.
        assert await job.log_bytes() == bytes(size)
        with open((await job.info()).stdout, "r+b") as log:
            log.seek(size - 3)
            log.write(b"new")
        assert data + b"".join([chunk.data async for chunk in chunks]) == bytes(size - 3) + b"new"


async def test_the_results_of_a_job_that_was_forgotten_unseen_are_pulled(tmp_path, monkeypatch, set_timings):
    set_timings(unknown_outcome=0)
    monkeypatch.chdir(tmp_path)
    described = {"command": "echo 1 > {out}/x", "results": {"pull": "{out}/x"}}
    async with AsyncClient(clusters={"here": {"scheduler": "process"}}) as client:
        job = await client.submit(described, workdir=str(tmp_path))
        (done,) = wait_until(lambda: list(Path.home().glob(".local/state/slurmtui/jobs/*/*/done")))
        # Its supervisor may still be tidying up in there.
        done.parent.rename(tmp_path / "forgotten")
        assert ((await job.pull()).folder / "x").read_text() == "1\n"


@pytest.mark.long
def test_more_handles_than_file_descriptors_lose_no_pull(offline_laptop):
    laptop = offline_laptop.configure(here={"scheduler": "process"})
    program = f"""
import resource, slurmtui
resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))
described = {{"command": "echo 1 > {{out}}/x", "results": {{"pull": "{{out}}/x"}}}}
with slurmtui.Client(config={str(laptop.config)!r}) as client:
    jobs = [client.submit(described) for _ in range(60)]
    jobs[-1].pull()
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=laptop.folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    with watch(laptop) as watching:
        watching.expect("results of", 59)
    assert results(laptop, "x") == ["1"] * 60
