"""Shared logins as the user sees them: keeping one open, listing them, and ending them."""

import asyncio
from collections.abc import Collection
from contextlib import suppress

from msgspec import Struct

from slurmtui.base.text import counted
from slurmtui.base.units import format_span
from slurmtui.errors import UsageError
from slurmtui.remote.openssh.mux import MasterGone
from slurmtui.remote.sharing import sockets
from slurmtui.remote.sharing.borrower import Request, Status, tell
from slurmtui.services.cluster import Cluster
from slurmtui.services.workspace import Workspace


class Login(Struct, frozen=True):
    """A login that a process on this machine shares."""

    path: str
    status: Status | None
    """None if its holder is frozen."""

    def __str__(self) -> str:
        if not (status := self.status):
            return "a slurmtui that shares a login does not answer; if you stopped it with Ctrl-Z, use `fg`"
        holder = "in the background" if status.in_background else f"by {status.program}"
        facts = [f"{'held' if status.state == 'ready' else 'being made'} {holder} (process {status.pid})"]
        if status.borrowers:
            facts.append(f"used by {counted(status.borrowers, 'other')}")
        if status.kept_for:
            facts.append(f"kept until unused for {format_span(status.kept_for)}")
        return f"{', '.join(status.clusters)}: {', '.join(facts)}"


def logs_in(cluster: Cluster) -> bool:
    return not cluster.local or cluster.config.files_host is not None


def use_lasting_logins(workspace: Workspace) -> None:
    """Makes this process borrow only from holders that can stay after their program ends."""
    workspace.transports.sharing.must_stay = True


async def keep_login(cluster: Cluster, seconds: int) -> None:
    """Logs in to a cluster and its files host. The logins stay until nobody has used them for so long."""
    if not cluster.config.share_login:
        raise UsageError(
            f"{cluster.name} does not share its login", hint="Remove share_login = false from its config."
        )
    sockets.socket_folder()
    for host in await cluster.connect_all():
        if host.shared:
            await host.shared.keep(seconds)


async def shared_logins() -> list[Login]:
    """Returns those of every config and release. Raises UnusableFolder."""
    asked = (_ask(path, Request.STATUS) for path in sockets.sockets_in(sockets.socket_folder()))
    return sorted((login for login in await asyncio.gather(*asked) if login), key=str)


async def log_out(clusters: Collection[Cluster]) -> list[Login]:
    """Ends the background logins to these clusters, or all. Returns them, and those that are still held."""
    names = {host.name for cluster in clusters for host in cluster.hosts}

    async def end(login: Login) -> Login | None:
        if not login.status:
            return login
        is_meant = not names or not names.isdisjoint(login.status.clusters)
        return await _ask(login.path, Request.LOG_OUT) if is_meant else None

    return [login for login in await asyncio.gather(*map(end, await shared_logins())) if login]


async def _ask(path: str, request: Request) -> Login | None:
    with suppress(MasterGone):
        try:
            return Login(path, await tell(path, request))
        except TimeoutError:
            return Login(path, None)
    return None
