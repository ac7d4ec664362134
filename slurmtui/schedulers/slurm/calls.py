"""What each part of the Slurm scheduler may use of the whole."""

from abc import ABC, abstractmethod

from slurmtui.model.offer import Offer
from slurmtui.remote.command import Command, Result
from slurmtui.remote.host import Host
from slurmtui.schedulers.slurm.accounting import Accounting
from slurmtui.schedulers.slurm.partitions import Partitions
from slurmtui.schedulers.slurm.times import Times


class SlurmCalls(ABC):
    _host: Host
    _accounting: Accounting
    _partitions: Partitions
    _times: Times

    @abstractmethod
    async def _ask(self, command: Command) -> Result:
        """Raises only if Slurm is not installed, or the link is lost."""

    @abstractmethod
    async def _send(self, command: Command) -> Result:
        """Also raises if the controller does not answer."""

    @abstractmethod
    async def _cluster_name(self) -> str:
        """Slurm's own name for the cluster that our queries reach."""

    @abstractmethod
    async def offer(self) -> Offer: ...
