"""A real one-node Kubernetes cluster, with a login host and a storage host behind OpenSSH."""

import itertools
import json
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tests.sandbox.commands import BASE_ENVIRONMENT, PATH, output
from tests.sandbox.kubernetes_files import ADDRESS, API_PORT, IMAGE, NODE, Authority, steps_to_start
from tests.sandbox.requirements import KernelUnfit, Unavailable, check_machine, check_namespaces
from tests.sandbox.site import Site, write_file
from tests.sandbox.ssh_client import SshFiles
from tests.sandbox.sshd import start_server
from tests.sandbox.users import create_user
from tests.sandbox.waiting import wait_until

GPU_TYPE = "A100"
MOUNT = "/data"
_RIGHTS = {
    "batch": ["jobs"],
    # Not secrets, so a test fails if they are ever asked for.
    "": ["pods", "pods/log", "pods/exec", "pods/portforward", "events", "configmaps"],
}
_RBAC = "rbac.authorization.k8s.io"


def check_kernel() -> None:
    memory = Path("/sys/fs/cgroup/memory")
    if not (memory / "tasks").exists() or not os.access(memory, os.W_OK):
        raise KernelUnfit("This kernel offers no cgroup v1 that can be written to.")
    check_namespaces("--net", "--mount", "--pid", "--cgroup", "--fork")


def find_programs() -> Path:
    """The conda prefix that holds Kubernetes."""
    server = shutil.which("kube-apiserver")
    if not server or not all(shutil.which(name, path=PATH) for name in ("containerd", "runc")):
        raise Unavailable(
            "The programs of Kubernetes are not installed.",
            "Run `scripts/kubernetes-programs DIR`, and add DIR/bin to the end of PATH.",
        )
    return Path(server).resolve().parents[1]


@dataclass(frozen=True)
class Namespace:
    name: str
    storage: Path
    """What its claim `data` holds."""


class KubernetesSandbox:
    """Use as `with KubernetesSandbox() as cluster:`. Its user has rights only in the namespaces made here."""

    image = IMAGE

    def __enter__(self) -> Self:
        check_machine()
        check_kernel()
        self._programs = find_programs()
        self._numbers = itertools.count(1)
        self._site = Site()
        self.root = self._site.root
        try:
            self._start()
        except BaseException:
            self._site.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._site.close()

    def _start(self) -> None:
        site, folder = self._site, self._site.directory("kubernetes", 0o700)
        self.user = create_user(site, "kim")
        self._authority, self.port = Authority(folder), site.ports.take()
        self._admin = self.kubeconfig("CN=admin,O=system:masters")
        plan = {
            "root": str(site.root),
            "folder": str(folder),
            "node": NODE,
            "address": ADDRESS,
            "inner_port": API_PORT,
            "outer_port": self.port,
            "steps": steps_to_start(folder, self._programs, self._authority, self.user),
        }
        program = Path(__file__).with_name("kubernetes_node.py")
        argv = [sys.executable, "-I", program, write_file(folder / "plan", json.dumps(plan))]
        # A copy, since the user may not be able to reach the prefix.
        shutil.copy(self._programs / "bin/kubectl", site.directory("bin"))
        self.environment = {"PATH": f"{site.root}/bin:{PATH}", "KUBECONFIG": str(self.kubeconfig("CN=kim"))}
        self._start_logins()
        site.start("node", argv, (folder / "started").exists)
        wait_until(self._node_is_ready, 90, "the node to be ready")
        self.admin("label", "node", NODE, f"nvidia.com/gpu.product={GPU_TYPE}")
        gpus = {"status": {"capacity": {"nvidia.com/gpu": "4"}, "allocatable": {"nvidia.com/gpu": "4"}}}
        self.admin("patch", "node", NODE, "--subresource=status", f"--patch={json.dumps(gpus)}")

    def _start_logins(self) -> None:
        ssh = SshFiles(self._site)
        self.ssh_config = ssh.config
        for alias, environment in (("gateway", self.environment), ("storage", {"LANG": "C.UTF-8"})):
            server = start_server(
                self._site,
                alias,
                (),
                host_key=ssh.host_key,
                authorized_keys=ssh.key.with_suffix(".pub"),
                environment=environment,
                sftp=True,
                pam=None,
            )
            ssh.trust(server.port)
            ssh.add_host(alias, server.port, self.user.name, ssh.key, ())
        # Debian's /etc/profile sets PATH anew.
        self.user.write(".profile", f"PATH={self.environment['PATH']}\n")

    def _node_is_ready(self) -> bool:
        template = '--output=jsonpath={.status.conditions[?(@.type=="Ready")].status}{.spec.taints}'
        return self.admin("get", "node", NODE, template, check=False) == "True"

    def kubeconfig(self, subject: str, *, expired: bool = False) -> Path:
        text = self._authority.kubeconfig(subject, self.port, expired=expired)
        return self.user.write(f"kubeconfig-{next(self._numbers)}", text, 0o600)

    def admin(self, *args: str, input: str | None = None, check: bool = True) -> str:
        """Runs kubectl with every right."""
        options = (f"--kubeconfig={self._admin}", f"--cache-dir={self.root}/cache")
        return output(
            self.root / "bin/kubectl", *options, *args, input=input, check=check, env=BASE_ENVIRONMENT
        )

    def namespace(self) -> Namespace:
        """A fresh one, with a claim named `data`."""
        name = f"team-{next(self._numbers)}"
        (storage := self.user.home / "export" / name).mkdir(parents=True)
        self.user.own(storage)
        own = {"name": "data", "namespace": name}
        size, modes = {"storage": "1Gi"}, {"accessModes": ["ReadWriteMany"]}
        rules = [
            {"apiGroups": [group], "resources": kinds, "verbs": ["*"]} for group, kinds in _RIGHTS.items()
        ]
        volume = {"capacity": size, "hostPath": {"path": str(storage)}, "claimRef": own}
        claim = {"resources": {"requests": size}, "volumeName": name}
        binding = {"roleRef": {"kind": "Role", "name": "data"}, "subjects": [{"kind": "User", "name": "kim"}]}
        items = [
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}},
            {
                "apiVersion": "v1",
                "kind": "PersistentVolume",
                "metadata": {"name": name},
                "spec": volume | modes,
            },
            {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": own, "spec": claim | modes},
            {"apiVersion": f"{_RBAC}/v1", "kind": "Role", "metadata": own, "rules": rules},
            {"apiVersion": f"{_RBAC}/v1", "kind": "RoleBinding", "metadata": own} | binding,
        ]
        everything = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        self.admin("create", "--validate=false", "--filename=-", input=everything)
        return Namespace(name, storage)

    def empty(self, namespace: Namespace) -> None:
        self.admin("delete", "jobs,pods", "--all", "--grace-period=1", "--wait=false", "-n", namespace.name)

    def settings(self, namespace: Namespace, *, over_ssh: bool = False, files: bool = True) -> dict:
        """A cluster's table for the config. Without `over_ssh`, slurmtui needs `environment`."""
        table: dict = {"scheduler": "kubernetes", "namespace": namespace.name, "image": IMAGE}
        if over_ssh:
            table |= {"host": "gateway", "ssh_config": str(self.ssh_config)}
        if files:
            table |= {
                "volumes": {MOUNT: "data"},
                "files_host": "storage",
                "files_paths": {MOUNT: str(namespace.storage)},
                "ssh_config": str(self.ssh_config),
            }
        return table
