"""Opens VS Code on a job's folder, inside the job."""

import asyncio
import hashlib
import re
import shutil
from collections.abc import Awaitable, Callable
from urllib.parse import quote

from slurmtui.base.text import encode
from slurmtui.errors import ActionFailed
from slurmtui.services.attach.node import JobNode
from slurmtui.services.attach.proxy import check_sshd
from slurmtui.services.attach.ssh_entry import UserSshConfig, ssh_entry, ssh_files_of
from slurmtui.services.local import start_program
from slurmtui.services.workspace import Workspace

# A Mac has no `code` on its PATH until the user asks VS Code for it.
_EDITORS = (
    "code",
    "/Applications/Visual Studio Code.app/Contents/Resources/app/bin/code",
    "code-insiders",
    "codium",
    "cursor",
)


def find_editor() -> str:
    """Returns the path of VS Code's command. Call it before a login, which may cost a two-factor code."""
    if found := next(filter(None, map(shutil.which, _EDITORS)), None):
        return found
    raise ActionFailed(
        "VS Code was not found on this machine",
        "There is no `code` on the PATH.",
        "Install it. For another editor, `slurmtui proxy JOB --ssh-config` prints what ssh needs.",
    )


async def open_editor(
    workspace: Workspace, editor: str, job_node: JobNode, may_include: Callable[[str], Awaitable[bool]]
) -> str:
    """Opens the editor, and returns what to tell the user.

    `may_include` is given the reason to change the user's ssh config, if that is needed.
    """
    ssh_files, host = ssh_files_of(workspace), _host_name(workspace, job_node)
    folder = job_node.cluster.folder_of(job_node.job)
    await check_sshd(job_node, ssh_files)
    await asyncio.to_thread(ssh_files.save_entry, host, ssh_entry(workspace, job_node, host))
    config = UserSshConfig(ssh_files)
    if not await asyncio.to_thread(config.includes_ours):
        reason = (
            f"VS Code finds the job through {config.path}, which needs one line at its top:\n{config.line}"
        )
        if not await may_include(reason):
            raise config.left_alone(f"VS Code was not opened, as it needs a line in {config.path}")
        await asyncio.to_thread(config.include_ours)
    address = f"vscode-remote://ssh-remote+{host}{quote(encode(folder))}"
    await start_program((editor, "--folder-uri", address), folder, f"The job is the ssh host {host}.")
    return (
        f"Opening VS Code in {job_node}, as the ssh host {host}.\n"
        "It needs its Remote - SSH extension, and installs its own server in ~/.vscode-server there."
    )


def _host_name(workspace: Workspace, job_node: JobNode) -> str:
    """Returns a name that no other job has, so that an old window never reconnects to a new job."""
    digest = hashlib.sha256(encode(ssh_entry(workspace, job_node, ""))).hexdigest()[:6]
    # VS Code turns a host's name into lower case.
    return re.sub(r"[^a-z0-9]+", "-", f"slurmtui-{job_node.job.ref[-60:]}-{digest}".lower())
