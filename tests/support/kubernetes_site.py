"""The Kubernetes sandbox as fixtures, and as a kind of site for the contract tests."""

import json
from collections.abc import Iterator

import pytest
import tomli_w

from tests.sandbox import wait_until
from tests.sandbox.kubernetes import KubernetesSandbox
from tests.support.dialects import SBATCH, Dialect, Lack
from tests.support.laptop import Laptop
from tests.support.skipping import started_or_skipped
from tests.support.twins import FOLDER

DATA = {
    "pod": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]},
    "container": {"volumeMounts": [{"name": "data", "mountPath": "/data"}], "workingDir": "/data"},
}
DIALECT = Dialect(
    task_index="SLURMTUI_TASK_ID",
    refused_options=SBATCH.refused_options,
    not_granted=("Insufficient cpu",),
    lacks=frozenset({Lack.LOG_FILES, Lack.TASK_CHANGES, Lack.OWNERS}),
)


@pytest.fixture(scope="session")
def kubernetes() -> Iterator[KubernetesSandbox]:
    with started_or_skipped("Kubernetes", KubernetesSandbox()) as started:
        yield started


class Team:
    """A namespace of its own, and a laptop that knows it as the cluster `k`."""

    def __init__(self, cluster: KubernetesSandbox, laptop: Laptop) -> None:
        self.cluster, self.laptop = cluster, laptop
        self.namespace = cluster.namespace()
        self.storage = self.namespace.storage
        self.configure()

    def settings(self, *, over_ssh=False, files=True, **further):
        return self.cluster.settings(self.namespace, over_ssh=over_ssh, files=files) | further

    def configure(self, **options):
        self.laptop.configure(k=self.settings(**options))

    def admin(self, *args, **options):
        return self.cluster.admin(f"--namespace={self.namespace.name}", *args, **options)

    def objects(self, kind):
        return json.loads(self.admin("get", kind, "--output=json"))["items"]

    def manifest(self, name, command, *, job=(), pod=(), container=()):
        """Each of the keywords is further fields for that level."""
        main = {
            "name": "main",
            "image": self.cluster.image,
            "command": ["sh", "-c", command],
            **dict(container),
        }
        pod = {
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "containers": [main],
            **dict(pod),
        }
        spec = {"backoffLimit": 0, "template": {"spec": pod}, **dict(job)}
        return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}

    def create(self, *objects):
        """Behind slurmtui's back."""
        self.admin("create", "-f-", input=json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))

    def job_file(self, name, command, **tables):
        return self.laptop.file(f"{name}.toml", tomli_w.dumps({"name": name, "command": command} | tables))

    def submit(self, file, *options):
        return self.laptop.run("submit", "-c", "k", file, *options).stdout.strip()

    def until_log(self, ref, text):
        def log():
            with self.laptop.start("logs", ref) as process:
                return process.communicate()[0].decode()

        return wait_until(lambda: text in (found := log()) and found, 60, f"{text!r} in the log of {ref}")


@pytest.fixture
def team(kubernetes, tmp_path, monkeypatch) -> Iterator[Team]:
    for name, value in kubernetes.environment.items():
        monkeypatch.setenv(name, value)
    made = Team(kubernetes, Laptop(tmp_path))
    yield made
    kubernetes.empty(made.namespace)


def prepare(kind, request, tmp_path):
    made = request.getfixturevalue("team")
    (folder := made.storage / FOLDER).mkdir()
    same_path = {str(made.storage): str(made.storage)}
    made.laptop.configure(site=made.settings(files=False, volumes=same_path, files_paths=same_path))
    return made.laptop, made.cluster.user.own(folder)
