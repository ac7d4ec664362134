"""Files in the bucket: what a VM takes and gives back, downloads, uploads and the clean-up."""

import json
import os
import random

import pytest

from slurmtui.errors import ActionFailed, NotFound
from slurmtui.model.files import FileKind
from slurmtui.schedulers.gcp import definition
from tests.sandbox import wait_until
from tests.sandbox.gcp import DAMAGED, DROPPED, EMPTY, LOST
from tests.support.site import open_site
from tests.support.twins import files_under

pytestmark = pytest.mark.long

LARGE = random.Random(0).randbytes(13 << 20)
MEDIA = "laptop GET .* media"


def test_a_download_resumes_and_a_damaged_one_never_gets_its_name(cloud, cloud_user):
    cloud.storage.put("run/large", LARGE)
    cloud.storage.put("run/small", b"abc")
    cloud.inject("laptop GET .*large media", DAMAGED)
    cloud.inject("laptop GET .*small media", DAMAGED, DAMAGED)
    assert (
        "large: it changed while it was copied"
        in cloud_user.run("get", "cloud:/run", "-o", "got", code=1).stderr
    )
    assert files_under(cloud_user.folder / "got") == {"run/small": b"abc"}

    cloud.requests.clear()
    cloud.inject("laptop GET .*large media", lambda: None, 403)
    cloud_user.run("get", "cloud:/run", "-o", "got", code=1)
    cloud.requests.clear()
    cloud.inject(MEDIA, LOST, 503, 429)
    assert "resumed" in cloud_user.run("get", "cloud:/run", "-o", "got").stderr
    assert files_under(cloud_user.folder / "got") == {"run/small": b"abc", "run/large": LARGE}
    assert not [each for each in cloud.requests if each.headers["Range"] == f"bytes=0-{(4 << 20) - 1}"]


def test_a_folder_goes_up_runs_and_comes_back_the_same_through_a_faltering_service(cloud, cloud_user):
    (code := cloud_user.folder / "code/a dir/é%2F").mkdir(parents=True)
    (code / "large").write_bytes(LARGE)
    (code / "empty").touch()
    cloud_user.file("code/run.sh", '#!/bin/sh\ncp -r link/. "$1"; echo copied\n').chmod(0o755)
    (cloud_user.folder / "code/link").symlink_to("a dir")
    for sender in ("laptop", "vm"):
        cloud.inject(f"{sender} POST .*/compose", LOST, 429, LOST)
        cloud.inject(f"{sender} POST /upload", LOST, 503, DROPPED, LOST)
        cloud.inject(f"{sender} GET .*/o$", EMPTY, 503)
    cloud.inject("vm GET .*large media", DAMAGED)
    command = './run.sh {out}; cd {out}; ln -s "$PWD/é%2F/large" best; touch "$(printf \'a\\nb\\377\')"'
    file = cloud_user.job_file(command, code={"path": "code"}, results={"pull": "{out}", "to": "got"})
    assert cloud_user.run("submit", file, "--yes", "--follow").stdout.splitlines()[1:] == ["copied"]
    (out,) = (cloud_user.folder / "got").rglob("best")
    assert os.readlink(out) == "é%2F/large"
    assert files_under(out.parent / "é%2F") == {"large": LARGE, "empty": b""}
    assert (out.parent / "a%0Ab%FF").exists()
    assert not [name for name in cloud.storage.files() if name.endswith(".part")]


def test_tasks_that_write_one_name_lose_nothing_and_each_sees_only_its_own(cloud, cloud_user):
    (cloud_user.folder / "code").mkdir()
    cloud_user.file("code/settings", "as uploaded\n")
    command = (
        "ls -d out/*/*; cat settings; echo {n} >>table; echo {n} >settings; echo same >same; touch {out}/a"
    )
    sweep, results = {"max_running": 1, "parameters": {"n": [0, 1]}}, {"pull": ["table", "same"], "to": "got"}
    file = cloud_user.job_file(command, code={"path": "code"}, sweep=sweep, results=results)
    ref = cloud_user.run("submit", file, "--yes", "--follow").stdout.split()[0]
    got = files_under(cloud_user.folder / "got")
    assert got.pop("tasks.json") and got.pop(".slurmtui-results")
    assert got == {"table": b"0\n", "table.task-1": b"1\n", "same": b"same\n", "same.task-1": b"same\n"}
    log = cloud_user.run("logs", f"{ref}_1").stdout
    assert log.startswith(f"out/job-{ref.partition(':')[2]}/1\nas uploaded\n")
    assert "its version is saved as table.task-1" in log


def test_a_later_sweep_in_the_same_folder_sees_and_replaces_what_an_earlier_one_wrote(cloud, cloud_user):
    for word, values in (("first", ["a", "b"]), ("second", ["b", "a"])):
        tables = {"sweep": {"parameters": {"n": values}}, "results": {"pull": ["r{n}"], "to": word}}
        file = cloud_user.job_file(f"echo {word} >>r{{n}}", workdir="/shared", **tables)
        cloud_user.run("submit", file, "--yes", "--follow")
    got = {name: data for name, data in files_under(cloud_user.folder / "second").items() if name[0] == "r"}
    assert got == dict.fromkeys(("ra", "rb"), b"first\nsecond\n")


def test_a_rerun_finds_the_folder_as_the_attempt_before_left_it_and_can_delete_from_it(cloud, cloud_user):
    (cloud_user.folder / "code/data").mkdir(parents=True)
    cloud_user.file("code/data/README", "x")
    first = "rm -r data; ln -s /tmp data; echo 9 >old; exit 1"
    left_running = "(while :; do head -c 3000000 /dev/urandom >noise; done) >/dev/null 2>&1 & sleep 1"
    command = f"[ -e old ] || {{ {first}; }}; readlink data; rm old; echo 1 >new; {left_running}"
    job_id = cloud_user.submit(command, code={"path": "code"})
    workdir = cloud_user.until_state(job_id, "FAILED")["workdir"]
    assert cloud_user.run("rerun", f"cloud:{job_id}", "--yes", "--follow").stdout.endswith("\n/tmp\n")
    assert cloud.storage.files(workdir).keys() & {"old", "new", "data/README"} == {"new", "data/README"}


def test_a_half_written_checkpoint_never_replaces_a_whole_one(cloud, cloud_user):
    def wait(name):
        return f"until [ -e {cloud_user.folder}/{name} ]; do sleep 0.1; done"

    command = f"""echo whole >checkpoint; echo old >stale; {wait("go")}; rm stale
        exec 3>checkpoint 4>table
        until [ -e {cloud_user.folder}/end ]; do printf x >&3; echo row >&4; sleep 0.01; done
        exec 3>&-; echo next >checkpoint"""
    job_id = cloud_user.submit(command)
    workdir = cloud_user.json("info", f"cloud:{job_id}")["workdir"]
    wait_until(lambda: {"checkpoint", "stale"} <= cloud.storage.files(workdir).keys())
    cloud_user.file("go", "")
    seen = {}
    wait_until(
        lambda: seen.setdefault((now := cloud.storage.files(workdir)).get("table"), now) and len(seen) > 4
    )
    assert {(files["checkpoint"], files["stale"]) for files in seen.values()} == {(b"whole\n", b"old\n")}
    cloud_user.file("end", "")
    cloud_user.until_state(job_id, "COMPLETED")
    assert cloud.storage.files(workdir)["checkpoint"] == b"next\n" and "stale" not in cloud.storage.files(
        workdir
    )


def test_a_task_whose_results_did_not_arrive_has_not_succeeded(cloud, cloud_user):
    job_id = cloud_user.submit(f"until [ -e {cloud_user.folder}/go ]; do sleep 0.1; done; echo 1 >result")
    wait_until(lambda: any(name.endswith(".out") for name in cloud.storage.files()))
    cloud.inject("vm POST", *[403] * 100)
    cloud_user.file("go", "")
    assert "could not upload its results" in cloud_user.until_state(job_id, "FAILED")["explanation"]
    cloud.inject("vm GET", *[403] * 100)
    assert "could not download" in cloud_user.until_state(cloud_user.submit("true"), "FAILED")["explanation"]


def test_the_clean_up_removes_only_what_has_a_copy(cloud, cloud_user):
    (cloud_user.folder / "code").mkdir()
    cloud_user.file("code/large", LARGE)
    cloud_user.file("code/input", "1")
    tables = {"code": {"path": "code"}, "results": {"pull": ["{out}"], "clean_up": True}}
    file = cloud_user.job_file("echo a; sleep 0.5; echo loss 0.5 | tee {out}/n; mkdir empty", **tables)
    result = cloud_user.run("submit", file, "--yes", "--follow")
    assert "Removed cloud:/slurmtui-runs/" in result.stderr and cloud.storage.files() == {}
    assert cloud_user.run("logs", result.stdout.split()[0]).stdout == "a\nloss 0.5\n"

    file = cloud_user.job_file("echo 2 >input; echo 3 >unpulled; echo 4 >{out}/n", **tables)
    # One is replaced between the proof and the removal.
    cloud.inject(
        "laptop GET .*slurmtui-run media",
        lambda: None,
        lambda: [cloud.storage.put(name, b"5") for name in cloud.storage.files() if name.endswith("/n")],
    )
    said = cloud_user.run("submit", file, "--yes", "--follow").stderr
    assert "Kept 3 files" in said
    kept = {name.rpartition("/")[2]: data for name, data in cloud.storage.files().items()}
    assert kept.pop(".slurmtui-run") and kept == {"input": b"2\n", "unpulled": b"3\n", "n": b"5"}


async def test_a_vm_renews_its_own_token_and_shows_it_to_no_one(request, cloud, tmp_path, monkeypatch):
    # As with Google's own address. The stand-in plays the metadata server.
    monkeypatch.setattr(definition, "is_loopback", lambda _: False)
    cloud.batch.environment["GCE_METADATA_HOST"] = cloud.url.removeprefix("http://")
    cloud.token = "s3cr3t-first"
    cloud.inject("vm POST", lambda: None, lambda: setattr(cloud, "token", "s3cr3t-second"))
    async with open_site("gcp", request, tmp_path) as site:
        job_id = await site.start("env; sleep 1; cat ../*.json ../variables >copy", shared=False)
        await site.until(job_id, "COMPLETED")
    assert any(each.headers["Authorization"] == "Bearer s3cr3t-second" for each in cloud.requests)
    assert not any(each.headers["Authorization"] for each in cloud.requests if str(each).startswith("laptop"))
    kept = [*cloud.storage.files().values(), *files_under(site.laptop.state).values()]
    assert not any(b"s3cr3t" in data for data in kept)


async def test_objects_read_as_files_whatever_their_names(cloud, cloud_user):
    for name in ("top/a", "top/d/b", "top/e/", "top/../up", "top//x", "top/a/clash"):
        cloud.storage.put(name, b"" if name.endswith("/") else b"0123456789")
    for name, target in (("file", "d/b"), ("folder", "d"), ("loop", "loop")):
        cloud.storage.put(f"top/{name}", b"", {"metadata": {"gcsfuse_symlink_target": target}})
    cloud.storage.put(
        "top/odd", b"", {"metadata": {"goog-reserved-file-mtime": "9" * 99, "goog-reserved-posix-mode": "x"}}
    )
    async with cloud_user.workspace() as workspace:
        files = workspace.cluster("cloud").files
        assert {(entry.name, entry.kind) for entry in await files.list("/top")} == {
            *((name, FileKind.FILE) for name in ("a", "file", "odd")),
            *((name, FileKind.FOLDER) for name in ("a", "d", "e", "folder")),
            ("loop", FileKind.BROKEN_LINK),
        }
        assert await files.list("/top/e") == []
        assert [entry.name for entry in await files.list("/top/folder")] == ["b"]
        assert len((await files.walk("/top")).problems) == 3
        assert [(await files.read("/top/file", *span)).data for span in ((-3, 9), (2, 2), (10, 1))] == [
            b"789",
            b"23",
            b"",
        ]
        assert await files.read_many("/top", ["d/b", "file", "odd", "absent"]) == {
            "d/b": b"0123456789",
            "odd": b"",
        }
        many = [f"/top/d/{name}" for name in "abcdefghijklmnop"]
        assert (await files.stat_many([*many, "/top/file", "/top/e"])).keys() == {
            "/top/d/b",
            "/top/file",
            "/top/e",
        }
        for path in ("/top/absent", "/top/d/b"):
            with pytest.raises(NotFound):
                await files.list(path)
        with pytest.raises(ActionFailed):
            await files.read("/top/d", 0, 1)
    assert json.dumps(cloud_user.json("ls", "cloud:/top/odd"))
    cloud_user.run("get", "cloud:/top", "-o", "got/inner", code=1)
    assert os.listdir(cloud_user.folder / "got") == ["inner"]
