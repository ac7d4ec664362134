"""A scheduler takes a job whose log has no folder, and then fails to start it."""

from collections.abc import Iterable

from slurmtui.base.text import encode
from slurmtui.errors import ActionFailed
from slurmtui.remote.command import Command, script
from slurmtui.remote.host import Host
from slurmtui.schedulers.once import through_outages

_MAKE_FOLDERS = script("make-log-folders", "xargs -0 mkdir -p --")


async def make_log_folders(host: Host, folders: Iterable[str], option: str, *, log_in: bool = True) -> None:
    """`option` is the one by which a job names its log."""
    if not (listing := b"".join(encode(folder) + b"\0" for folder in folders)):
        return
    command = Command(_MAKE_FOLDERS, input=listing, env={"LC_ALL": "C"})
    result = await (through_outages(host, lambda: host.run(command)) if log_in else host.run(command))
    if result.status:
        raise ActionFailed(
            f"The job's log folder cannot be made on {host.name}",
            result.complaint,
            f"Without it the job would fail at once. Choose another with {option}.",
        )
