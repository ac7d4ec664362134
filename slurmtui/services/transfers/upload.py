"""Uploads files and folders."""

import asyncio
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from slurmtui.model.transfer import TransferReport
from slurmtui.remote.command import Command, script
from slurmtui.services.cluster import Cluster

_PUT = """[ -z "$2" ] && [ -e "$1" ] && exit 9
mkdir -p -- "${1%/*}" && cat >"$1.$$" && mv -f -- "$1.$$" "$1" """


class Upload:
    """Each source arrives in `folder` under its last name. `report` shows how far it is."""

    def __init__(
        self, cluster: Cluster, sources: Sequence[Path], folder: str, *, overwrite: bool = False
    ) -> None:
        self.report = TransferReport(destination=PurePosixPath(folder), upload=True)
        self.sources = list(dict.fromkeys(sources))
        self.cluster = cluster
        self._overwrite = overwrite

    async def run(self) -> TransferReport:
        self.cluster.refuse_if_read_only()
        for source in self.sources:
            for path in filter(Path.is_file, [source, *source.rglob("*")]):
                content = await asyncio.to_thread(path.read_bytes)
                target = self.report.destination / path.relative_to(source.parent)
                argv = script("put-file", _PUT, target, "yes" if self._overwrite else "")
                result = await self.cluster.host.run(Command(argv, input=content))
                if result.status == 9:
                    self.report.kept.append(target)
                elif result.status:
                    self.report.problems.append(f"{target}: {result.complaint}")
                else:
                    self.report.copied += 1
                    self.report.total_bytes += len(content)
                    self.report.advance(len(content))
        return self.report
