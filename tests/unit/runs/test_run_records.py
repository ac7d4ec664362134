"""Two machines that share a cluster. The cluster is a folder here, and runs plain processes."""

import asyncio
import json
import os
import stat

import pytest

from slurmtui.base.versioned_json import from_json, to_json
from slurmtui.model.job import Job, State
from slurmtui.model.run import Part, PullSpec, PullState, Run, SubmitState
from slurmtui.model.run_record import ANOTHER_CLUSTER, RunRecord
from slurmtui.model.submission import Submission
from slurmtui.model.sweep import Sweep, TaskRange
from slurmtui.services.workspace import Workspace, config_from_table
from tests.support.laptop import NobodyToAsk
from tests.support.recordings import RECORDINGS

SWEEP = Sweep({"lr": ("0.1", "0.2", "0.3", "0.4")})
RESULTS = PullSpec(pull=("{out}",), out_stem="out/lr-", clean_up=True)
RUN = Run(tag="r", name="lr", created_at=1000, sweep=SWEEP, results=RESULTS, code_copy="/laptop/copy-r")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cluster/slurmtui/runs-1"


@pytest.fixture
async def machine(tmp_path, monkeypatch):
    """Opens a machine by its name, and returns the cluster under the name that it has there."""
    opened = []

    async def open_machine(name, cluster, state="cluster", **keys):
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / name))
        setup = f"export XDG_STATE_HOME={tmp_path / state}"
        table = {"scheduler": "process", "setup": setup, "login_shell": False, **keys}
        config = config_from_table(tmp_path, {"clusters": {cluster: table}})
        opened.append(workspace := Workspace(config, tmp_path, NobodyToAsk()))
        await workspace.cluster(cluster).connect()
        return workspace.cluster(cluster)

    yield open_machine
    for workspace in opened:
        await workspace.close()


async def submit(cluster, /, job_id="7", submit="r", run=RUN, **fields):
    address = cluster.runs.address._asdict()
    part = Part(**{
        "tag": f"{submit}-{job_id}", "run": "r", "submit": submit, "cluster": cluster.name, "workdir": "/w",
        "array": "0-3", "share": TaskRange(0, 4), "sent": SubmitState.ACCEPTED, "job_id": job_id,
        "sent_between": (1000, 1001), "download_dir": "/laptop", "destination": "/laptop/alpha-7",
        "pull": PullState.TO_PULL, **address, **fields,
    })  # fmt: skip
    sent = Submission(script=b"#!/bin/sh\n", file_name="lr.sh", workdir="/work", tag=part.tag)
    await cluster.runs.store.save(run, part, submissions=[sent])
    return await cluster.runs.records.write("r")


async def seen(cluster, job_id="7_2", **fields):
    job = Job(cluster=cluster.name, id=job_id, name="lr", state=State.FAILED, **{"submit": 1000} | fields)
    return (await cluster.runs.with_runs([job]))[0]


def count_commands(cluster, monkeypatch):
    commands, run = [], cluster.host.run
    monkeypatch.setattr(cluster.host, "run", lambda command: commands.append(command) or run(command))
    return commands


async def test_another_machine_gets_the_run_and_nothing_local(machine, folder):
    assert await submit(await machine("laptop", "alpha"))
    (file,) = folder.iterdir()
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, file)] == [0o700, 0o600]
    assert "/laptop" not in file.read_text()
    desktop = await machine("desktop", "big")
    job = await seen(desktop)
    assert (job.run, job.parameters) == ("r", (("lr", "0.3"),))
    run, part = await desktop.runs.run_of(job)
    assert (run.results, run.code_copy, part.ref, part.destination) == (None, None, "big:7", "")
    assert (await desktop.runs.store.submission(part.tag)).script == b"#!/bin/sh\n"
    assert await desktop.runs.store.parts_to_pull() == []


async def test_a_rerun_from_the_other_machine_joins_and_leaves_our_own_part_alone(machine, folder):
    laptop, desktop = await machine("laptop", "alpha"), await machine("desktop", "big")
    await submit(laptop)
    (own,) = await laptop.runs.store.parts_of("r")
    run, _ = await desktop.runs.run_of(await seen(desktop))
    await submit(desktop, "9", "again", run, array="2", sent_between=(2000, 2001), pull=PullState.NONE)
    await seen(laptop)
    first, rerun = await laptop.runs.store.parts_of("r")
    assert (first, rerun.ref, rerun.indexes, rerun.destination) == (own, "alpha:9", [2], "")
    assert (await laptop.runs.store.runs(["r"]))["r"].results == RESULTS
    await laptop.runs.records.write("r")
    assert len(os.listdir(folder)) == 2


async def test_round_trips(machine, monkeypatch):
    laptop, desktop = await machine("laptop", "alpha"), await machine("desktop", "big")
    commands = count_commands(laptop, monkeypatch)
    await submit(laptop)
    assert len(commands) == 1
    for cluster, expected in ((desktop, 2), (await machine("desktop", "big"), 1), (laptop, 1)):
        commands = count_commands(cluster, monkeypatch)
        for minute in range(3):
            monkeypatch.setattr(cluster.host, "clock_ahead", 60 * minute)
            assert (await seen(cluster)).run == "r"
        assert len(commands) == expected


async def test_a_record_that_comes_after_its_job_is_found(machine):
    laptop, desktop = await machine("laptop", "alpha"), await machine("desktop", "big")
    now = int(desktop.host.now())
    assert (await seen(desktop, submit=now)).run is None
    await submit(laptop, sent_between=(now, now))
    desktop.host.clock_ahead = 10
    assert (await seen(desktop, submit=now)).run == "r"


async def test_another_job_with_the_id_gets_no_run(machine):
    await submit(await machine("laptop", "alpha"))
    desktop = await machine("desktop", "big")
    for other in ({"submit": 1100}, {"tag": "another"}):
        assert (await seen(desktop, **other)).run is None
    assert await desktop.runs.store.parts_of("r") is None


@pytest.mark.parametrize("differs", [{"workdir": "/on-beta"}, {"array": "4-7"}])
async def test_clusters_that_share_a_home_and_an_id_each_get_their_own_part(machine, differs):
    await submit(await machine("laptop", "alpha"))
    await submit(await machine("other", "beta"), tag="r-on-beta", **differs)
    for _ in range(2):
        desktop = await machine("desktop", "big")
        await seen(desktop, workdir="/real/w")
        assert [part.tag for part in await desktop.runs.store.parts_of("r")] == ["r-7"]


async def test_the_records_of_a_split_sweep_are_read_from_both_clusters_at_once(machine):
    alpha, beta = await machine("laptop", "alpha"), await machine("laptop", "beta", "far", port=1)
    await submit(alpha)
    await submit(beta, "3")
    await alpha.runs.records.write("r")
    big, small = await machine("desktop", "big"), await machine("desktop", "small", "far", port=1)
    await asyncio.gather(seen(big), seen(small, "3_0"))
    assert [part.ref for part in await big.runs.store.parts_of("r")] == ["big:7", "small:3"]


async def test_a_part_on_another_cluster_is_counted_and_has_no_name_to_connect_to(machine):
    laptop = await machine("laptop", "alpha")
    await submit(laptop, "3", cluster="beta", identity="b", place="b")
    await submit(laptop, "4", sent=SubmitState.UNCERTAIN)
    await submit(laptop)
    await seen(desktop := await machine("desktop", "big"))
    assert [(part.cluster, part.sent) for part in await desktop.runs.store.parts_of("r")] == [
        (ANOTHER_CLUSTER, SubmitState.ACCEPTED), ("big", SubmitState.NEVER), ("big", SubmitState.ACCEPTED),
    ]  # fmt: skip
    assert await desktop.runs.store.submission("r-3") is None


async def test_a_read_only_cluster_is_read_and_never_written(machine, folder):
    await submit(await machine("laptop", "alpha"))
    desktop = await machine("desktop", "big", read_only=True)
    assert (await seen(desktop)).run == "r"
    assert not await desktop.runs.records.write("r") and len(os.listdir(folder)) == 1


async def test_a_state_folder_that_cannot_be_made_is_no_error(machine, tmp_path):
    (tmp_path / "a-file").touch()
    laptop = await machine("laptop", "alpha", state="a-file")
    assert not await submit(laptop)
    assert (await seen(laptop)).run == "r"


DAMAGE = {
    "cut short": lambda text: text[:-9],
    "newer": lambda text: text.replace('"version":1', '"version":2'),
    "no values": lambda text: text.replace('["0.1","0.2","0.3","0.4"]', "[]"),
    "unknown axis": lambda text: text.replace('"drawn_together":[]', '"drawn_together":["x"]'),
    "endless": lambda text: text.replace('"0-3"', '"0-9999999999"'),
    "a path for a tag": lambda text: text.replace('"submit":"r"', '"submit":"../r"'),
    "a path for a name": lambda text: text.replace('"lr.sh"', '"../../.bashrc"'),
    "another run's part": lambda text: text.replace('"run":"r"', '"run":"other"'),
}


@pytest.mark.parametrize("damage", DAMAGE)
async def test_a_damaged_record_is_ignored(machine, folder, damage):
    await submit(await machine("laptop", "alpha"))
    (file,) = folder.iterdir()
    file.write_text(DAMAGE[damage](file.read_text()))
    assert (await seen(await machine("desktop", "big"))).run is None


async def test_local_paths_and_pulls_in_a_record_are_dropped(machine, folder):
    await submit(await machine("laptop", "alpha"))
    (file,) = folder.iterdir()
    record = json.loads(file.read_text())
    record["run"] = json.loads(to_json(RUN))
    record["parts"][0] |= {"destination": "/x", "download_dir": "/x", "pull": "owed", "is_from_record": False}
    record["parts"].append(record["parts"][0] | {"tag": "r-8", "sent": "in doubt"})
    file.write_text(json.dumps(record))
    desktop = await machine("desktop", "big")
    run, part = await desktop.runs.run_of(await seen(desktop))
    assert (run.results, run.code_copy, part.destination, part.download_dir) == (None, None, "", "")
    assert part.is_from_record
    assert await desktop.runs.store.parts_to_pull() == await desktop.runs.store.unresolved_parts() == []


async def test_the_sample_of_version_1(machine, folder):
    (sample,) = (RECORDINGS / "run-record-v1").iterdir()
    folder.mkdir(parents=True)
    (folder / sample.name).write_bytes(sample.read_bytes())
    (part,) = from_json(sample.read_bytes(), RunRecord).parts
    job = await seen(await machine("desktop", "big"), f"{part.job_id}_1", submit=part.sent_between[0])
    assert (job.run, job.parameters) == (part.run, (("n", "2"),))
