"""The Python API's surface, and what it refuses before it reaches any cluster."""

import asyncio
import dataclasses
import inspect
import pickle
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import tomli_w

import slurmtui
from slurmtui import AsyncClient, AsyncJob, Client, Job, ScriptText, UsageError
from slurmtui.api.blocking import LoopThread
from slurmtui.model import job as model
from slurmtui.model.attempt_list import restarts_json
from slurmtui.model.explanation import Explanation
from slurmtui.model.job_report import as_json
from slurmtui.model.launch import Launch

MANUAL = (Path(__file__).parents[3] / "docs/python.md").read_text()
HERE = {"here": {"scheduler": "process"}}

# People's programs depend on each of these. Add, but never change or remove.
CLIENT = {
    "attach": "(ref, /, *more)",
    "close": "()",
    "clusters": None,
    "jobs": "(filter='', *, since='7d', cluster=None)",
    "upload": "(*paths, to, overwrite=False)",
    "submit": "(job, *, cluster=None, workdir=None, code=None, arguments=(), native_options=(), "
    "allow_large_code=False, allow_cost=False, replace=False, skip_unreachable=False)",
}
JOB = {
    "cancel": "()",
    "cluster": None,
    "curves": "(*metrics, over=(), file=None, stderr=False)",
    "download": "(*paths, to=None, overwrite=False)",
    "follow": "(*, stderr=False, lines=None)",
    "id": None,
    "info": "()",
    "log_bytes": "(*, stderr=False, lines=None)",
    "logs": "(*, stderr=False, lines=None)",
    "pull": "(*, timeout=None)",
    "ranking": "(metric, *, by='last', best=None, over=(), file=None, stderr=False)",
    "refs": None,
    "rerun": "(*, failed=False, code=None, more=False, native_options=(), inexact=False, "
    "allow_large_code=False, allow_cost=False)",
    "status": "()",
    "tasks": "(*, metrics=True, file=None, stderr=False)",
    "upload": "(*paths, to='.', overwrite=False)",
    "wait": "(*, timeout=None, progress=False)",
}
MADE_WITH = {
    "AsyncClient": "(*, config=None, clusters=None, ask=None, show=None)",
    "Client": "(*, config=None, clusters=None, ask=None, show=None)",
    "Downloaded": "(*, folder, paths, copied)",
    "LogChunk": "(*, id, data, text)",
    "Question": "(*, host, prompt, instructions, kind, target='', banner='')",
    "LoginMessage": "(*, host, target, text)",
    "RemoteScript": "(path)",
    "ScriptText": "(text, *, name='job.sh')",
    "Attempt": "(*, cluster, id, state, native_state, start, end)",
    "Uploaded": "(*, folders, copied)",
}
ROWS = {
    "CurvePoint": "configuration parameters metric axis x mean std min max runs",
    "Ranked": "rank configuration parameters value std last best complete remarks tasks folder",
    "Task": "task ref state parameters metrics explanation exit_code start elapsed folder",
}
JOB_INFO = """cluster id name user state native_state reason explanation partition node_list node_count cpus
gpus submit start end elapsed cpu_time time_limit exit_code signal restarts consumed_energy workdir stdout
stderr run task parameters command resources git note facts events estimated_start queue_position causes
tasks attempts total_elapsed"""
STATES = "PENDING RUNNING SUSPENDED COMPLETED FAILED CANCELLED TIMEOUT OUT_OF_MEMORY UNKNOWN"
ERRORS = {
    "SlurmtuiError": "Exception",
    **dict.fromkeys(
        ("ActionFailed", "LoginRefused", "NotFound", "Unreachable", "UsageError", "WaitTimedOut"),
        "SlurmtuiError",
    ),
    **dict.fromkeys(("HostKeyNotTrusted", "KeyRefused", "LoginNeeded"), "LoginRefused"),
    "Uncertain": "Unreachable",
}


def shape(function):
    if isinstance(function, property):
        return None
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(bare))


def test_the_names_are_pinned_and_documented():
    assert slurmtui.__all__ == sorted([*MADE_WITH, *ROWS, *ERRORS, "AsyncJob", "Job", "JobInfo", "State"])
    assert {name: shape(getattr(slurmtui, name)) for name in MADE_WITH} == MADE_WITH
    assert {name: " ".join(getattr(slurmtui, name).__annotations__) for name in ROWS} == ROWS
    assert [name for name in slurmtui.__all__ if not re.search(rf"`{name}\b", MANUAL)] == []
    assert [name for name in dir(slurmtui) if not name.startswith("_")] == slurmtui.__all__
    assert (slurmtui.Job, slurmtui.State) == (Job, model.State) and Job is not model.Job
    assert not hasattr(slurmtui, "Tracker")


@pytest.mark.parametrize(
    ("kind", "pinned"), [(Client, CLIENT), (AsyncClient, CLIENT), (Job, JOB), (AsyncJob, JOB)]
)
def test_the_members_are_pinned_and_documented(kind, pinned):
    members = {name: member for name, member in vars(kind).items() if not name.startswith("_")}
    assert {name: shape(member) for name, member in members.items()} == pinned
    assert all(member.__doc__ for member in (kind, *members.values()))
    listed = [f"`{name}{(written or '').replace(' /,', '')}`" for name, written in pinned.items()]
    assert [each for each in listed if each not in MANUAL] == []


@pytest.mark.parametrize(("name", "parent"), ERRORS.items())
def test_errors_are_as_documented_and_cross_processes(name, parent):
    kind = getattr(slurmtui, name)
    assert kind.__base__.__name__ == parent
    assert f"| `{name}` | `{parent}` |" in MANUAL
    assert str(pickle.loads(pickle.dumps(kind("title", "detail", "hint")))) == "title\ndetail\nhint"


def test_job_info_has_the_fields_of_the_json():
    job = model.Job(cluster="a", id="1", name="n", state=model.State.RUNNING)
    fields = {field.name for field in dataclasses.fields(slurmtui.JobInfo)}
    assert (
        fields
        == {
            *as_json(job),
            *Explanation().as_json(),
            *Launch().as_json(),
            *restarts_json(job, []),
            "attempts",
            "tasks",
        }
        == set(JOB_INFO.split())
    )


def test_the_states_are_pinned():
    assert {state.name: state for state in slurmtui.State} == {word: word for word in STATES.split()}


def test_importing_loads_nothing_and_the_api_no_textual():
    program = (
        "import sys; before = set(sys.modules); import slurmtui; print(set(sys.modules) - before)\n"
        "from slurmtui import *; print({'textual', 'click', 'asyncssh'} & set(sys.modules))"
    )
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert printed.stdout == "{'slurmtui'}\nset()\n"


@pytest.mark.parametrize(
    "description",
    [
        {},
        {"comand": "true"},
        {"command": "true", "cpus": 2},
        {"command": "true", "version": 2},
        {"command": "true", "resources": {"cpus": 1.5}},
        {"command": "true", "resources": {"memory": "lots"}},
        {"command": "echo {sed}", "sweep": {"parameters": {"seed": [1, 2]}}},
        {"command": "true", "results": {"clean_up": True}},
    ],
)
async def test_a_description_is_refused_as_its_job_file_is(description, tmp_path):
    (file := tmp_path / "job.toml").write_text(tomli_w.dumps(description))
    said = []
    async with AsyncClient(clusters=HERE) as client:
        for job in (file, description):
            with pytest.raises(UsageError) as caught:
                await client.submit(job)
            said.append(caught.value.title)
    assert said[0].replace(str(file), "job").replace("[code]", '"code"') == said[1]


@pytest.mark.parametrize(
    "clusters",
    [
        {"a": {"hots": "x"}},
        {"a": {"host": "x", "port": 0}},
        {"a": {"host": "-oProxyCommand=x"}},
        {"a": {"user": "me"}},
        {"a b": {}},
        {"a": {"host": "x", "identity_file": "/no/such/key"}},
    ],
)
def test_a_cluster_in_code_is_refused_as_in_the_config(clusters, tmp_path):
    (file := tmp_path / "config.toml").write_text(tomli_w.dumps({"clusters": clusters}))
    with pytest.raises(UsageError) as from_file:
        Client(config=file)
    with pytest.raises(UsageError) as from_code:
        Client(clusters=clusters)
    assert from_file.value.title.replace(str(file), "Client") == from_code.value.title


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: Client(clusters={}), "is empty"),
        (lambda _: Client(clusters={"a": {"host": None}}), "Leave the key out"),
        (lambda _: Client(clusters=HERE, config="x"), "Keep one"),
        (lambda _: Client(config="/no/such.toml"), "given as config"),
        (lambda client: client.submit("#!/bin/sh\ntrue"), "ScriptText"),
        (lambda client: client.submit(ScriptText("true")), "#!/bin/bash"),
        (lambda client: client.submit(ScriptText(b"#!/bin/sh")), "not text"),
        (lambda client: client.submit(7), "cannot be submitted"),
        (lambda client: client.submit(""), "cannot be ''"),
        (lambda client: client.submit({"command": {"a"}}), "job: command: "),
        (lambda client: client.submit({"command": "x", "arguments": range(10**12)}), "up to 100,000"),
        (lambda client: client.submit({"command": "x"}, arguments=["a"]), "for a script"),
        (lambda client: client.submit({"command": "x"}, native_options="--hold"), "not a list"),
        (lambda client: client.submit({"command": "x"}, cluster="her"), 'Did you mean "here"'),
        (lambda client: client.attach("127.0.0.1:1:5"), "no cluster '127.0.0.1:1'"),
        (lambda client: client.attach("here:"), "is not a job id"),
        (lambda client: client.attach(5), "as text"),
    ],
)
def test_bad_input_names_its_fix(call, message):
    with Client(clusters=HERE) as client, pytest.raises(UsageError, match=re.escape(message)):
        call(client)


def test_large_code_needs_permission(tmp_path):
    with (tmp_path / "weights").open("wb") as file:
        file.truncate(101 << 20)
    with Client(clusters=HERE) as client, pytest.raises(UsageError, match="allow_large_code"):
        client.submit({"command": "true", "code": {"path": tmp_path}})


def test_an_async_client_stays_in_its_loop():
    client = AsyncClient(clusters=HERE)
    with pytest.raises(UsageError, match="missing"):
        asyncio.run(client.submit({}))
    with pytest.raises(UsageError, match="another event loop"):
        asyncio.run(client.submit({}))


def test_ctrl_c_is_noticed_when_another_thread_gets_the_signal():
    cancelled = threading.Event()

    async def interrupted():
        signal.pthread_kill(threading.get_ident(), signal.SIGINT)
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    thread = LoopThread()
    thread.start(lambda: asyncio.sleep(0))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            thread.call(interrupted)
        assert cancelled.wait(10)
        assert thread.call(lambda: asyncio.sleep(0, "usable")) == "usable"
    finally:
        signal.signal(signal.SIGINT, before)
        thread.stop()
