"""The entry in an ssh config that leads into a job, and the line by which the user's config includes ours."""

import os
import re
import sys
from pathlib import Path

from slurmtui.base.files import atomic_write
from slurmtui.base.text import decode, encode
from slurmtui.config.hosts import JOB_KEY_ALIAS
from slurmtui.config.paths import state_folder
from slurmtui.errors import ActionFailed
from slurmtui.remote.sharing.sockets import FOLDER_VARIABLE
from slurmtui.services.attach.node import JobNode
from slurmtui.services.workspace import Workspace
from slurmtui.store.ssh_files import SshFiles

# ssh has no escape for these.
_UNWRITABLE = re.compile(r"[\x00-\x1f\x7f]|\$\{")
# A backslash means the same to ssh and to every shell that it may use, which quotes do not.
_SPECIAL_IN_A_SHELL = re.compile(r"[^A-Za-z0-9_@%+=:,./\x80-\U0010ffff-]")
# Releases of ssh differ on whether Include expands these, so the wildcard for one character stands in.
_SPECIAL_IN_INCLUDE = re.compile(r"[\x00-\x1f\"#$%'*\[\\\]]")


def ssh_files_of(workspace: Workspace) -> SshFiles:
    return SshFiles(workspace.state_folder or state_folder())


def ssh_entry(workspace: Workspace, job_node: JobNode, host: str) -> str:
    """Returns the lines that make `host` lead to this node of this job, and to no later job with its id."""
    ssh_files, job = ssh_files_of(workspace), job_node.job
    submitted = job.first_submit or job.submit
    variables = [f"XDG_STATE_HOME={ssh_files.state_folder.parent}"]
    if sockets := os.environ.get(FOLDER_VARIABLE):
        variables.append(f"{FOLDER_VARIABLE}={os.path.abspath(sockets)}")
    # An editor starts ssh in any folder, with another environment. -P keeps that folder's modules out.
    proxy = [
        *("env", *variables, sys.executable, "-P", "-m", "slurmtui"),
        *([f"--config={workspace.config_path}"] if workspace.config_path.exists() else []),
        *("proxy", f"--node={job_node.node}"),
        *([f"--submitted={submitted}"] if submitted else []),
        *("--", job.ref),
    ]
    settings = {
        "User": _quoted(job_node.cluster.host.account.user),
        "ProxyCommand": " ".join(_SPECIAL_IN_A_SHELL.sub(r"\\\g<0>", _literal(word)) for word in proxy),
        "IdentityFile": _quoted(_literal(str(ssh_files.user_key))),
        "IdentitiesOnly": "yes",
        "PreferredAuthentications": "publickey",
        "HostKeyAlias": JOB_KEY_ALIAS,
        "UserKnownHostsFile": _quoted(_literal(str(ssh_files.known_hosts))),
        "StrictHostKeyChecking": "yes",
        "UpdateHostKeys": "no",
        # A master that is found by the host's name could still be in an earlier job.
        "ControlPath": "none",
    }
    return "".join([f"Host {host}\n", *(f"  {key} {value}\n" for key, value in settings.items())])


def _literal(text: str) -> str:
    if found := _UNWRITABLE.search(text):
        raise ActionFailed(
            f"An ssh config cannot hold the {found[0]!r} in {text}", hint="Give it another name."
        )
    return text.replace("%", "%%")


def _quoted(text: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", text) + '"'


class UserSshConfig:
    """The user's own ssh config, where an editor looks for hosts. Its methods block."""

    def __init__(self, ssh_files: SshFiles) -> None:
        self.path = Path.home() / ".ssh" / "config"
        self.line = f'Include "{_SPECIAL_IN_INCLUDE.sub("?", str(ssh_files.entries))}/*"'

    def includes_ours(self) -> bool:
        return self.line in map(str.strip, decode(self._read()).splitlines())

    def include_ours(self) -> None:
        # At the top, since further down it would belong to a Host, and the first value of a setting wins.
        content = encode(f"# The jobs that `slurmtui code` has opened\n{self.line}\n\n") + self._read()
        try:
            self.path.parent.mkdir(mode=0o700, exist_ok=True)
            with atomic_write(self.path) as file:
                file.write(content)
        except OSError as error:
            raise self.left_alone(f"Cannot change {self.path}: {error.strerror}") from None

    def left_alone(self, why: str) -> ActionFailed:
        return ActionFailed(
            why, hint=f"Put this line at the top of it yourself, then try again:\n{self.line}"
        )

    def _read(self) -> bytes:
        try:
            return self.path.read_bytes()
        except FileNotFoundError:
            return b""
        except OSError as error:
            raise ActionFailed(
                f"Cannot read {self.path}: {error.strerror}", hint="ssh needs it too."
            ) from None
