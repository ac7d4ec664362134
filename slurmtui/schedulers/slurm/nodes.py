"""What a Slurm cluster has free. Its parsers are imported late, for a quick start."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from slurmtui.errors import ActionFailed, Unreachable
from slurmtui.schedulers.capabilities import Nodes
from slurmtui.schedulers.slurm.calls import SlurmCalls
from slurmtui.schedulers.slurm.records import has_failed, new_token

if TYPE_CHECKING:
    from slurmtui.model.nodes import FairShare, Room


class SlurmNodes(SlurmCalls, Nodes):
    async def list_nodes(self) -> "Room":
        from slurmtui.schedulers.slurm import sinfo

        token = new_token()
        result = await self._send(sinfo.command(token))
        if has_failed(result):
            raise Unreachable(
                f"Slurm on {self._host.name} did not list its nodes",
                result.complaint[-2000:],
                "Try `sinfo` there. Some sites keep nodes private (PrivateData).",
            )
        return await sinfo.parse(result.stdout, token, await self._times.reader("sinfo", result))

    async def fair_shares(self) -> Sequence["FairShare"]:
        from slurmtui.schedulers.slurm import sinfo

        result = await self._send(sinfo.shares_command(self._host.account.user))
        if shares := sinfo.parse_shares(result.output):
            return shares
        raise ActionFailed(result.complaint.partition("\n")[0][:200] or "sshare lists none for you")
