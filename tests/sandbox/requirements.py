"""Whether this machine can run the sandbox, and the fix if it cannot."""

import os
import shutil
import sys
from pathlib import Path

from tests.sandbox.commands import PATH, SandboxError, execute, output


class Unavailable(SandboxError):
    """This machine lacks something that the sandbox needs."""

    def __init__(self, reason: str, fix: str) -> None:
        super().__init__(f"{reason} {fix}")
        self.reason = reason
        self.fix = fix


class KernelUnfit(Unavailable):
    """No installation would help, so the tests are skipped even where they are required."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason, "Use a machine with cgroup v1, on which root may make namespaces.")


def check_namespaces(*options: str) -> None:
    """`options` are those of unshare."""
    if (tried := execute("unshare", *options, "true")).returncode:
        raise KernelUnfit(f"This kernel gives no namespaces ({tried.stderr.strip()}).")


def missing_packages(*, gridengine: bool = False) -> list[str]:
    lines = Path(__file__).with_name("packages.txt").read_text().splitlines()
    wanted = [line for line in lines if line and not line.startswith("#")]
    wanted = [name for name in wanted if gridengine or not name.startswith("gridengine-")]
    known = output("dpkg-query", "-W", "-f", "${Package}=${db:Status-Status}\n", *wanted, check=False).split()
    return [name for name in wanted if f"{name}=installed" not in known]


def check_machine(*, gridengine: bool = False) -> None:
    if sys.platform != "linux" or not shutil.which("dpkg-query", path=PATH):
        raise Unavailable(
            "The sandbox needs Debian or Ubuntu.",
            "Run `make test` as root in a Debian or Ubuntu container or virtual machine.",
        )
    if os.geteuid() != 0:
        raise Unavailable(
            "The sandbox needs root, to add users and run jobs as them.",
            "Run `make test` as root, preferably in a container or virtual machine.",
        )
    if missing := missing_packages(gridengine=gridengine):
        raise Unavailable(
            f"The sandbox needs packages that are not installed: {' '.join(missing)}.",
            "Run `make system-packages`.",
        )
