"""Capabilities for telling what a job uses, and what a cluster has free."""

from collections.abc import Mapping, Sequence
from typing import Protocol, runtime_checkable

from slurmtui.model.job import Job
from slurmtui.model.nodes import FairShare, Room
from slurmtui.model.usage import Measured


@runtime_checkable
class Measures(Protocol):
    async def measure(self, jobs: Sequence[Job]) -> Mapping[str, Measured]:
        """By id, for each of these jobs, which have started. Raises Unreachable if nothing answers."""


@runtime_checkable
class Nodes(Protocol):
    async def list_nodes(self) -> Room: ...

    async def fair_shares(self) -> Sequence[FairShare]:
        """The user's own. Raises ActionFailed where the cluster keeps none."""
