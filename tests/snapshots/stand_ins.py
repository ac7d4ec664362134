"""Clusters with fixed contents, so that a screen is the same on every run."""

from pathlib import Path

from slurmtui.config.schema import ClusterConfig, Config, NotificationsConfig
from slurmtui.errors import LoginRefused
from slurmtui.model.change import Verb
from slurmtui.model.files import FileChunk, FileEntry, FileKind
from slurmtui.model.job import Job, State
from slurmtui.model.launch import Launch
from slurmtui.model.limits import ClusterLimits, Partition
from slurmtui.model.log_file import LogFile
from slurmtui.remote.files.access import search_by_reading
from slurmtui.remote.host import Account
from slurmtui.schedulers.base import Listing
from slurmtui.schedulers.capabilities import SupportsExec
from slurmtui.services.workspace import Workspace

NOW = 1_772_360_000

LOG = (
    b"\x1b[1mFine-tuning on gpu-07\x1b[0m\n\x1b[33mWARNING\x1b[0m 14 images were left out\n"
    b"epoch 11  loss 0.412\nepoch 12:  10%\repoch 12  loss 0.398\nepoch 13:  64%|\xe2\x96\x88\xe2\x96\x88  |"
)

CODE = b'import math\n\n\ndef loss(x):\n    # Never negative.\n    return math.log(1 + x) or "none"\n'

FILES = [
    FileEntry("checkpoints", FileKind.FOLDER, 4096, NOW - 60),
    FileEntry("latest", FileKind.FILE, 9, NOW - 60, link_target="checkpoints/12.pt"),
    FileEntry("train [v2].py", FileKind.FILE, 5300, NOW - 90_000),
    FileEntry(".env", FileKind.FILE, 20, NOW - 90_000),
]

REFUSAL = LoginRefused(
    "beta refused the login of me@login.beta.example.org",
    "Keys tried: /home/me/.ssh/id_ed25519",
    "The SSH key may be wrong. Check identity_file.",
)


def _job(cluster, job_id, name, state, age, **fields):
    started = {} if state == "PENDING" else {"start": NOW - age + 5, "elapsed": age // 3, "node_count": 1}
    usual = {"user": "me", "partition": "gpu", "submit": NOW - age, "workdir": "/scratch/me/it's a run"}
    return Job(cluster=cluster, id=job_id, name=name, state=State(state), **usual | started | fields)


JOBS = [
    _job(
        "alpha",
        "48213",
        "train|a [/x] é",
        "RUNNING",
        13_000,
        gpus=4,
        node_list="gpu-[07-08]",
        time_limit=9000,
    ),
    _job("alpha", "48190_24", "lr-sweep", "RUNNING", 20_000, gpus=1, node_list="gpu-02", time_limit=7000),
    _job("alpha", "48190_[25-50%2]", "lr-sweep", "PENDING", 20_000, note="waiting for a slot in its array"),
    _job("beta", "9912", "評価-eval", "PENDING", 700, note="will never start: its dependency failed"),
    _job("beta", "9907", "preprocess", "OUT_OF_MEMORY", 800),
    _job("beta", "9901", "a-name-that-goes-on-and-on-for-longer-than-fits", "FAILED", 9000, exit_code=3),
    _job("alpha", "48101", "tokenize", "COMPLETED", 400_000),
    _job("alpha", "48100", "tokenize", "CANCELLED", 400_100),
]


@SupportsExec.register
class FixedCluster:
    """Serves as a cluster's host, scheduler and files."""

    verbs = frozenset(Verb)
    unused_resources = frozenset()
    clock_ahead = 0
    shared = None
    account = Account("me", "/home/me", "/home/me")

    def __init__(self, jobs, refusal):
        self.jobs, self.refusal = jobs, refusal
        self.connected = False

    async def connect(self):
        if self.refusal:
            raise self.refusal

    async def close(self):
        pass

    async def cluster_limits(self):
        return ClusterLimits(
            partitions=(Partition(name="gpu", is_default=True, time=14400, gpus={"a100": 4}),)
        )

    async def list_jobs(self):
        return Listing(self.jobs)

    async def launch_of(self, job):
        return Launch(command=job.command)

    async def locate_log(self, job, *, stderr):
        return [LogFile("/dev/null" if stderr else f"{job.workdir}/logs/{job.id}.out")]

    async def stat(self, path):
        return FileEntry(path, FileKind.FILE, len(LOG), NOW)

    async def inspect(self, question):
        return await question(self)

    async def real_path(self, path):
        return path

    async def search(self, path, pattern, span, *, last):
        return await search_by_reading(self, path, pattern, span, last=last)

    async def read(self, path, offset, length):
        start, content = max(0, offset), CODE if path.endswith(".py") else LOG
        return FileChunk(content[start:][:length], start, len(content))

    async def list(self, folder, limit=None):
        return FILES


def workspace_of(jobs, refusal=None, kind=FixedCluster):
    def open_workspace(prompter):
        # A notification would arrive just before the picture is taken, or just after.
        silent = NotificationsConfig(events=[])
        config = Config(clusters={"alpha": ClusterConfig(), "beta": ClusterConfig()}, notifications=silent)
        workspace = Workspace(config, Path("/home/me/.config/slurmtui/config.toml"), prompter, remember=False)
        for cluster in workspace.clusters:
            own = [job for job in jobs if job.cluster == cluster.name]
            fixed = kind(own, refusal if cluster.name == "beta" else None)
            cluster.host = cluster.scheduler = cluster.files = fixed
        return workspace

    return open_workspace
