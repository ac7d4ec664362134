"""Whole commands on the stand-in for Google Cloud, beside scripts that do the same with Google's clients.

The stand-in adds the round trip to each request. It says nothing of Google's own speed.
"""

import shutil
import sys
from statistics import median

import tomli_w

from benchmarks.parts.ranking import run
from benchmarks.report import Figure
from benchmarks.terminal import NotMeasured
from tests.sandbox import wait_until
from tests.sandbox.gcp import BUCKET, PROJECT, REGION, GoogleCloud

RTT_MS = 50
FILES, TASKS = 2000, 500

_CLIENTS = f"""
import pathlib, sys
from google.auth.credentials import AnonymousCredentials
options, anonymous = {{"api_endpoint": sys.argv[1]}}, AnonymousCredentials()
parent = "projects/{PROJECT}/locations/{REGION}"
"""
_STATUS = f"""{_CLIENTS}
from google.cloud.batch_v1 import BatchServiceClient
batch = BatchServiceClient(credentials=anonymous, transport="rest", client_options=options)
name = f"{{parent}}/jobs/{{sys.argv[2]}}"
print(batch.get_job(name=name).status.state)
print(len(list(batch.list_tasks({{"parent": f"{{name}}/taskGroups/group0", "page_size": 500}}))))
"""
_BUCKET = f"""{_CLIENTS}
from google.cloud.storage import Client, transfer_manager
bucket = Client("{PROJECT}", anonymous, client_options=options).bucket("{BUCKET}")
how = {{"raise_exception": True, "blob_name_prefix": sys.argv[2] + "/"}}
"""
_UPLOAD = f"""{_BUCKET}
names = [str(path.relative_to(sys.argv[3])) for path in pathlib.Path(sys.argv[3]).rglob("*.py")]
transfer_manager.upload_many_from_filenames(bucket, names, sys.argv[3], **how)
"""
_DOWNLOAD = f"""{_BUCKET}
names = [blob.name.partition("/")[2] for blob in bucket.list_blobs(prefix=sys.argv[2] + "/")]
transfer_manager.download_many_to_path(bucket, names, sys.argv[3], **how)
"""


def measure(stage):
    home = stage.new_folder()
    for number in range(FILES):
        (folder := home / f"code/{number % 40}").mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.py").write_bytes(b"%4d" % number * 1024)
    with GoogleCloud(page_size=1000, delay=RTT_MS / 1000) as cloud:
        (config := home / "config.toml").write_text(tomli_w.dumps({"clusters": {"cloud": cloud.settings}}))
        ours, theirs = [sys.executable, "-m", "slurmtui", "--config", config], [sys.executable, "-c"]

        def figure(what, mine, peers):
            rounds = range(stage.loads)
            pairs = [(run([*ours, *mine(n)], home)[0], run([*theirs, *peers(n)], home)[0]) for n in rounds]
            first, second = map(median, zip(*pairs, strict=True))
            return Figure(
                f"Stand-in for Google Cloud, {RTT_MS} ms: {what}", first, "s", "Google's client", second
            )

        cloud.batch.used_up_quota = "CPUS"
        (home / "job.toml").write_text(f'command = "true"\nresources.array = "1-{TASKS}"')
        job_id = run([*ours, "submit", home / "job.toml", "--yes"], home)[1][0].partition(":")[2]
        wait_until(lambda: cloud.batch.jobs[job_id].message.status.status_events)
        yield figure("`status`", lambda _: ["status", job_id], lambda _: [_STATUS, cloud.url, job_id])
        yield figure(
            f"upload {FILES:,} files of 4 KB",
            lambda n: ["put", f"cloud:/ours{n}", home / "code"],
            lambda n: [_UPLOAD, cloud.url, f"theirs{n}", home / "code"],
        )
        yield figure(
            "download them",
            lambda n: ["get", "cloud:/theirs0", "-o", home / f"got/ours{n}"],
            lambda n: [_DOWNLOAD, cloud.url, "theirs0", home / f"got/theirs{n}"],
        )
        if len(list(home.glob("got/**/*.py"))) != 2 * stage.loads * FILES:
            raise NotMeasured("Not all files arrived.")
        shutil.rmtree(home / "got")
