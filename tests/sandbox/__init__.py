"""Two real Slurm clusters behind real OpenSSH servers, on loopback, in a temporary folder."""

from tests.sandbox.commands import SandboxError
from tests.sandbox.link import Link
from tests.sandbox.release import slurm_release, slurm_version
from tests.sandbox.requirements import KernelUnfit, Unavailable
from tests.sandbox.sandbox import Sandbox
from tests.sandbox.sshd import SshServer
from tests.sandbox.users import User
from tests.sandbox.waiting import wait_until

__all__ = [
    "KernelUnfit",
    "Link",
    "Sandbox",
    "SandboxError",
    "SshServer",
    "Unavailable",
    "User",
    "slurm_release",
    "slurm_version",
    "wait_until",
]
