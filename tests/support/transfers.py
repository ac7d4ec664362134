"""Copies in either direction, by each way of reaching a cluster's files."""

import os
from contextlib import asynccontextmanager

from slurmtui.services.transfers.download import Download
from slurmtui.services.transfers.scan import SMALL_FILE
from slurmtui.services.transfers.upload import Upload

BIG = SMALL_FILE + 1_000_003
MAIN_WAYS = ("shell", "sftp", "here")
WAYS = (*MAIN_WAYS, "no sftp", "one session", "tcsh", "openssh", "files host")


def both_directions(*ways):
    return [f"{direction}: {way}" for way in ways for direction in ("get", "put")]


def settings_for(way, sandbox):
    if way == "sftp" and "only-sftp" not in sandbox.servers:
        server = sandbox.add_server("only-sftp", "ForceCommand internal-sftp", "MaxSessions 1")
        sandbox.add_alias("only-sftp", server)
    return {
        "shell": {"host": "alpha"},
        "sftp": {"host": "alpha", "files_host": "only-sftp"},
        "here": {"scheduler": "process"},
        "no sftp": {"host": "nosftp", "login_shell": False},
        "one session": {"host": "single"},
        "tcsh": {"host": "noisy"},
        "openssh": {"host": "alpha", "transport": "openssh"},
        "files host": {"host": "alpha", "files_host": "beta"},
    }[way]


class Route:
    """Copies the folder `source` into the folder `target`, where it is `arrived`."""

    def __init__(self, cluster, upload, remote, local):
        self.cluster, self.upload = cluster, upload
        self.source = (local if upload else remote) / "run"
        self.target = remote if upload else local
        self.arrived = self.target / "run"
        self.source.mkdir(parents=True)

    def transfer(self, *sources, **options):
        sources = sources or [self.source]
        if self.upload:
            return Upload(self.cluster, sources, str(self.target), **options)
        return Download(self.cluster, list(map(str, sources)), self.target, **options)

    async def copy(self, *sources, **options):
        return await self.transfer(*sources, **options).run()

    def write(self, name, content, modified=1e9):
        path = self.source / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        os.utime(path, (modified, modified))
        return path

    def partials(self):
        return list(self.target.rglob(".slurmtui-*"))


@asynccontextmanager
async def open_route(name, sandbox, laptop, **settings):
    direction, way = name.split(": ")
    laptop.configure(site=settings_for(way, sandbox) | settings)
    remote = sandbox.folder("it's remote", sandbox.csh_user if way == "tcsh" else None)
    async with laptop.workspace() as workspace:
        await workspace.cluster("site").connect()
        yield Route(workspace.cluster("site"), direction == "put", remote, laptop.folder / "local")


def in_mid_copy(transfer, action, after=1 << 20):
    """Calls `action` once, as soon as that many bytes have gone."""
    pending = [action]

    class Watched(type(transfer.report)):
        def advance(self, count):
            super().advance(count)
            if pending and self.copied_bytes >= after:
                pending.pop()()

    transfer.report = Watched(destination=transfer.report.destination, upload=transfer.report.upload)
    return transfer
